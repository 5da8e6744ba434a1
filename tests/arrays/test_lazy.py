import numpy as np
import pandas as pd
import pytest

import embedstore
from embedstore._arrays.lazy import Join, Ones, Spool, Stack, as_lazy, stacked, whole_rows
from tests.pca.samples import FEATURES, decaying, flat, ragged


@pytest.mark.parametrize("rows", [slice(None), [199, 0, 90, 90, 89], [3, 1], []])
def test_a_stack_is_the_concatenation_of_its_sources(rows):
    sources = [ragged(), ragged().take([]), as_lazy(decaying(20, 480).reshape(20, 12, 40)), ragged(seed=1)]
    X, expected = Stack(sources).take(rows), np.concatenate([np.asarray(source) for source in sources])[rows]
    unique, inverse = X.distinct()
    np.testing.assert_array_equal(np.asarray(X), expected, strict=True)
    np.testing.assert_array_equal(np.asarray(unique)[inverse], expected)


def test_stacked_joins_keep_their_parts_and_repeats():
    upper, lower = (Join([ragged(n_items=10, seed=seed), Ones(90, 3)]) for seed in (0, 1))
    X = stacked(upper, lower)
    np.testing.assert_array_equal(np.asarray(X), np.vstack([np.asarray(upper), np.asarray(lower)]))
    assert [len(part.distinct()[0]) for part in X.parts()] == [20, 2]


def test_a_stacks_fingerprint_follows_its_values_and_rows(tmp_path):
    store = embedstore.create(tmp_path / "s.zarr", pd.DataFrame({"id": range(3)}))
    store.add("a", np.eye(3))
    store.add("b", 2 * np.eye(3))
    a, b = store["a"], store["b"]
    different = [stacked(a, b), stacked(b, a), stacked(a, b).take([0, 3]), stacked(a, b).take([3, 0])]
    assert len({X.fingerprint() for X in different}) == 4
    assert stacked(a, b).fingerprint() == different[0].fingerprint()
    assert stacked(a, as_lazy(np.eye(3))).fingerprint() is None


def test_a_spooled_copy_outlives_changes_to_the_array():
    array, spool = decaying(9, 4), Spool()
    expected = [array.astype(np.float16), array.copy()]
    for batch in (array.astype(np.float16), array):
        spool.add(batch)
    array[:] = 0
    np.testing.assert_equal(spool.batches(), expected)


@pytest.mark.parametrize("kind", FEATURES)
def test_whole_rows_gives_every_row_once(kind):
    X = FEATURES[kind]()
    rows, values = map(np.concatenate, zip(*whole_rows(X, 20_000), strict=True))
    assert sorted(rows) == list(range(len(X)))
    np.testing.assert_array_equal(values, flat(X)[rows])
