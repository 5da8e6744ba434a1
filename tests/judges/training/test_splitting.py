import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from embedstore import InputError
from judges.training._splitting import group_folds, hold_out, hold_out_every_class, trial_fold


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(2, 30)), max_size=60), st.integers(0, 99))
def test_folds_hold_each_row_out_once_with_its_group_and_train_on_every_class(rows, seed):
    codes, groups = np.array([(code, group) for code in range(3) for group in (0, 1)] + rows).T
    folds = group_folds(codes, groups, seed)
    assert sorted(np.concatenate([test for _, test in folds])) == list(range(len(codes)))
    for train, test in folds:
        assert len(train) + len(test) == len(codes) and len(test)
        assert not set(groups[train]) & set(groups[test]) and set(codes[train]) == {0, 1, 2}


def test_a_class_in_one_group_cannot_be_held_out():
    with pytest.raises(InputError, match="too few groups"):
        group_folds(np.array([0, 0, 0, 1, 1]), np.array([0, 1, 2, 3, 3]), 0)


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 30)), max_size=60), st.integers(0, 99))
def test_validation_rows_are_whole_groups(rows, seed):
    codes, names = np.array([(code, code) for code in range(3)] + rows).T
    groups = np.unique(names, return_inverse=True)[1]
    train, validation = hold_out(codes, groups, 0.3, np.random.default_rng(seed))
    assert set(codes[train]) == {0, 1, 2}
    assert len(train) == len(codes) or not set(groups[train]) & set(groups[validation])
    mask = hold_out_every_class(codes, groups, 0.3, np.random.default_rng(seed))
    assert set(codes[mask]) == {0, 1, 2} and not set(groups[mask]) & set(groups[~mask])


def test_a_seed_draws_the_groups_that_it_drew_in_the_first_release():
    codes, groups = np.arange(24) % 2, np.arange(24) // 2

    def drawn(rows):
        return np.unique(groups[rows]).tolist()

    assert [drawn(trial_fold(codes, groups, ["a", "b"], trial, 7)[1]) for trial in (0, 1)] == [[0, 3, 6], [4, 9, 10]]
    assert [drawn(test) for _, test in group_folds(codes, groups, 7)] == [
        [2, 7, 8],
        [6, 9, 11],
        [1, 4],
        [3, 5],
        [0, 10],
    ]
    assert drawn(hold_out(codes, groups, 0.25, np.random.default_rng(7))[1]) == [3, 4, 8]
