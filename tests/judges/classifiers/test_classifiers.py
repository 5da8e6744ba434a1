"""What holds for several families of judges alike."""

import pickle
import shutil
import tracemalloc
from functools import partial

import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import balanced_accuracy_score
from sklearn.utils.estimator_checks import check_estimator

from embedstore._arrays.lazy import ArrayFeature
from embedstore.pca._gram import gram_matrix
from judges import DNN, DecisionTree, LinearSVM, NaiveBayes, PolySVM
from judges.classifiers._approximation import shuffled_chunks
from judges.classifiers._registry import JUDGES
from judges.classifiers._rows import MemoryRows, WithGram, copy_to_memory
from judges.training._splitting import hold_out
from tests.judges.classifiers.samples import TEST, TRAIN, flat
from tests.judges.samples import make_rows, make_store, make_values

FEW_TREES = {"forest": {"n_estimators": 5}, "boosting": {"n_estimators": 6, "learning_rate": 0.5}}
# The judges with tests of their own for all of this are left to those.
NAMES = ["linear-svm", "poly-svm", "naive-bayes", "dnn", "tree", "forest", "boosting"]
ALL = [pytest.param(partial(JUDGES[name], **FEW_TREES.get(name, {})), id=name) for name in NAMES]


@pytest.mark.parametrize("judge", [*ALL, JUDGES["kernel-svm"], JUDGES["logistic"]])
@pytest.mark.slow
def test_estimator_checks(judge):
    # It asks for seven digits, where solvers stop sooner or draw at random. test_sample_weight.py stands in for it.
    excused = {"check_sample_weight_equivalence_on_dense_data": "as for scikit-learn's SVC and forests"}
    results = check_estimator(judge(), expected_failed_checks=excused, on_fail=None, on_skip=None)
    assert len(results) > 40
    assert {result["check_name"]: result["exception"] for result in results if result["status"] == "failed"} == {}


@pytest.mark.parametrize("judge", ALL)
@pytest.mark.slow
def test_lazy_dense_and_shared_gram_agree(padded, judge):
    X, rows = padded
    y = rows["label"].to_numpy()
    forms = [X, WithGram(X, gram_matrix(X, 10**8), np.arange(len(X)))]
    expected = judge().fit(X[TRAIN], y[TRAIN]).decision_function(X[TEST])
    for form in forms:
        scores = judge().fit(form.take(TRAIN), y[TRAIN]).decision_function(form.take(TEST))
        np.testing.assert_allclose(scores, expected, rtol=1e-2, atol=1e-2)


def test_validation_rows_are_held_out_by_group_and_leave_every_class_to_train_on():
    groups = np.arange(200) // 4
    codes = np.where(groups == 7, 2, np.arange(200) % 2)
    for seed in range(30):
        train, validation = hold_out(codes, groups, 0.3, np.random.default_rng(seed))
        assert not set(groups[train]) & set(groups[validation])
        assert len(train) + len(validation) == 200 and len(validation) in (56, 60)
        assert set(codes[train]) == {0, 1, 2}


@pytest.mark.parametrize("judge", ALL)
@pytest.mark.parametrize("shape", [(12,), (30, 70)])
def test_a_fitted_judge_outlives_its_store(tmp_path, judge, shape):
    rows = make_rows(20)
    values = make_values(rows, shape)
    X = make_store(tmp_path / "gone.zarr", rows, x=values)["x"]
    fitted = judge().fit(X, rows["label"])
    expected = fitted.decision_function(X)
    shutil.rmtree(tmp_path / "gone.zarr")
    np.testing.assert_allclose(pickle.loads(pickle.dumps(fitted)).decision_function(values), expected, atol=1e-8)


@pytest.mark.parametrize("judge", ALL)
@pytest.mark.slow
def test_padding_is_never_made_dense(judge):
    rng = np.random.default_rng(0)
    n, width = 1500, 50_000  # 300 MB in float32
    y = np.arange(n) % 2
    values = (rng.standard_normal((n, 40)) + y[:, None]).astype(np.float16)
    X = MemoryRows(np.arange(n), np.full(n, 40), values.ravel(), width)
    tracemalloc.start()
    try:
        accuracy = judge(**{"hidden": 16} if judge.func is DNN else {}).fit(X, y).score(X, y)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert accuracy > (0.75 if judge.func is DecisionTree else 0.95) and peak < 100e6


@pytest.mark.parametrize("judge", [LinearSVM, PolySVM, DNN])
@pytest.mark.parametrize(("width", "target"), [(300, "label"), (300, "source"), (2100, "label")])
@pytest.mark.slow
def test_in_little_memory_judges_are_approximate_and_nearly_as_good(judge, width, target):
    rows = make_rows(400).sort_values(target)  # the order that is worst for minibatches
    X, y = make_values(rows, (width,), gap=4), rows[target].to_numpy()
    train, test = np.arange(len(X)) % 2 == 0, np.arange(len(X)) % 2 == 1
    little = "3MB" if width == 300 else "8MB"
    exact, rough = (judge(memory=memory).fit(X[train], y[train]) for memory in ("1GB", little))
    assert rough.approximate_ and not exact.approximate_
    scores = [balanced_accuracy_score(y[test], fitted.predict(X[test])) for fitted in (exact, rough)]
    assert scores[0] > 0.9 and scores[1] > scores[0] - 0.025


def test_chunks_give_every_row_once_and_mix_a_sorted_table():
    X = ArrayFeature(np.arange(5000.0)[:, None])
    chunks = list(shuffled_chunks(X, np.arange(0, 5000, 2), np.asarray, 1000, 1, np.random.default_rng(0)))
    assert sorted(np.concatenate([rows for rows, _ in chunks])) == list(range(0, 5000, 2))
    for rows, values in chunks:
        assert (values[:, 0] == rows).all() and len(rows) <= 1000 and 0.3 < (rows < 2500).mean() < 0.7


def test_rows_copied_to_memory_are_the_same_rows(padded):
    rows = [5, 3, 3, 200, 0]
    np.testing.assert_array_equal(copy_to_memory(padded[0]).take(rows), flat(padded[0].take(rows)))


@pytest.mark.parametrize("judge", [LinearSVM, PolySVM, DNN])
def test_the_cap_on_iterations_warns(store, judge):
    with pytest.warns(ConvergenceWarning) as caught:
        fitted = judge(max_iter=2).fit(store["narrow"], store.rows["label"])
    assert "Raise `max_iter`" in str(caught[-1].message) and fitted.n_iter_ == 2


@pytest.mark.parametrize("judge", ALL)
@pytest.mark.parametrize("width", [3, 2100])
def test_constant_rows_give_finite_scores(judge, width):
    X = np.full((40, width), 0.1)
    assert np.isfinite(judge().fit(X, np.arange(40) % 2).decision_function(X + 1)).all()


@pytest.mark.parametrize("judge", ALL)
def test_lazy_input_is_checked_too(store, judge):
    y = store.rows["label"]
    fitted = judge().fit(store["narrow"], y)
    with pytest.raises(ValueError, match=r"2100 features.*expecting 12"):
        fitted.predict(store["wide"])
    with pytest.raises(ValueError, match="NaN"):
        fitted.predict(ArrayFeature(np.full((2, 12), np.nan)))
    with pytest.raises(ValueError, match="inconsistent"):
        judge().fit(store["narrow"], y[:10])


@pytest.mark.parametrize("width", [12, 2100])
@pytest.mark.parametrize("judge", [LinearSVM, PolySVM, NaiveBayes])
def test_a_column_far_from_zero_changes_nothing(judge, width):
    rows = make_rows(20)
    X = make_values(rows, (width,)).astype(np.float64)
    moved = X + 1.7e9 * (np.arange(width) == 2)
    near, far = (judge().fit(A[:70], rows["label"][:70]).decision_function(A[70:]) for A in (X, moved))
    np.testing.assert_allclose(far, near, atol=0.01)


def test_groups_may_have_missing_values():
    """The rows without a group make one more, which sorts last."""
    rows = make_rows(20)
    X, missing = make_values(rows, (5,)), rows["image"].mask(rows.index < 3)
    choices = (missing, missing.fillna("last"), None)
    blank, named, ungrouped = (DNN(4).fit(X, rows["label"], groups).decision_function(X) for groups in choices)
    np.testing.assert_array_equal(blank, named)
    assert not np.allclose(blank, ungrouped)
