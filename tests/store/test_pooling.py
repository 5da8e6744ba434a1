"""Pooled views of stored sequences, against plain NumPy on each row."""

import numpy as np
import pandas as pd
import pytest

import embedstore
import judges
from embedstore import InputError
from embedstore._names import canonical
from embedstore._recipe import Recipe
from embedstore.store import _pooling as pooling
from tests import fakes

POOL = {"first": lambda x: x[0], "last": lambda x: x[-1], "mean": lambda x: x.mean(0), "max": lambda x: x.max(0)}
SPANS = {"": slice(None), "@1..-1": slice(1, -1), "@..3": slice(3), "@-2..": slice(-2, None), "@-4..5": slice(-4, 5)}


def plain(sequences, method, span=slice(None)):
    rows = [np.float64([token for token in row if token.any()][span]) for row in sequences]
    return np.array([POOL[method](row) if len(row) else np.zeros(sequences.shape[-1]) for row in rows])


@pytest.fixture
def store(tmp_path, small_blocks):
    embedstore.embed(fakes.table(80), tmp_path / "s.zarr", ["fake", "fake-mean"])
    return embedstore.open(tmp_path / "s.zarr", "r+")


def test_every_pooling_of_every_span_of_any_rows(store, monkeypatch):
    monkeypatch.setattr(pooling, "BLOCK_BYTES", 500)
    sequences, rows = fakes.expected(store.rows["caption"]), [79, 5, 1, 5, 40]
    for suffix, span in SPANS.items():
        for method in POOL:
            X, expected = store[f"fake{suffix}@{method}"], plain(sequences, method, span)
            assert (X.shape, X.dtype) == ((80, 8), np.float32)
            np.testing.assert_allclose(X, expected, atol=1e-6)
            np.testing.assert_allclose(X[rows], expected[rows], atol=1e-6)
            unique, inverse = X.distinct()
            np.testing.assert_allclose(unique[inverse], expected, atol=1e-6)
    assert len(list(X.blocks())) > 1


@pytest.mark.parametrize("dtype", ["float16", "float64", "int8", "uint64", "bool"])
def test_an_added_sequence_with_padding_anywhere(path, dtype):
    random = np.random.default_rng(0)
    grids = (random.integers(0, 99, (30, 2, 3, 4)) * random.integers(0, 2, (30, 2, 3, 1))).astype(dtype)
    grids[3] = 0
    store = embedstore.create(path, pd.DataFrame({"id": range(30)}))
    store.add("grid", grids)
    for method in POOL:
        expected = plain(grids.reshape(30, 6, 4), method, slice(1, None))
        np.testing.assert_allclose(store[f"grid@1..@{method}"], expected, rtol=1e-6)


def test_joined_reduced_copied_and_exported(store, tmp_path):
    first, mean = (plain(store["fake"][:], method) for method in ("first", "mean"))
    np.testing.assert_allclose(store["fake@first+fake@mean"], np.hstack([first, mean]), atol=1e-6)
    assert embedstore.reduce(store, "fake@first", 3, progress=False) == ["fake@first@3"]
    axes, lengths, _ = np.linalg.svd(first - first.mean(axis=0), full_matrices=False)
    np.testing.assert_allclose(abs(store["fake@first@3"][:]), abs(axes * lengths)[:, :3], atol=1e-4)
    embedstore.reduce(store, "fake", [], token_dims=4, progress=False)
    np.testing.assert_allclose(store["fake@tokens4@mean"], plain(store["fake@tokens4"][:], "mean"), atol=1e-6)
    embedstore.copy(store.path, tmp_path / "copy.h5", "fake@first")
    np.testing.assert_array_equal(embedstore.open(tmp_path / "copy.h5")["fake@first"], first)
    embedstore.copy(store.path, tmp_path / "first.npy", "fake@first")
    np.testing.assert_array_equal(np.load(tmp_path / "first.npy"), first)


def test_views_of_one_sequence_never_share_a_cache_key(store):
    names = ["fake", "fake@mean", "fake@max", "fake@1..@mean", "fake@..1@mean"]
    assert len({store[name].fingerprint() for name in names}) == len(names)


def test_a_saved_judge_pools_stores_and_raw_rows_alike(store, tmp_path):
    store.set_column("label", np.where(store["fake@first"][:, 0] > 0, "human", "machine"))
    judges.train(store, "fake@1..@mean+fake@first", "naive-bayes").save(tmp_path / "pooled.judge")
    judge, table = judges.load(tmp_path / "pooled.judge"), fakes.table(20, seed=1)
    sequences = fakes.expected(table["caption"])
    expected = judge.predict_proba(np.hstack([plain(sequences, "mean", slice(1, None)), plain(sequences, "first")]))
    assert np.ptp(expected[:, 0]) > 0.01
    other = embedstore.embed(table, tmp_path / "other.zarr", "fake:name=renamed@first")
    assert other.features == ["renamed"]
    for X in (table, other, other["renamed@1..@mean+renamed@first"]):
        np.testing.assert_allclose(judge.predict_proba(X), expected, atol=1e-4)
    with pytest.raises(InputError, match=r"pooled by @mean, @first, not by @1..@mean, @first"):
        judge.predict_proba(other["renamed@mean+renamed@first"])
    with pytest.raises(InputError, match="another identity"):
        Recipe.of(store, "fake-mean").check(store["fake@mean"])
    # Raw rows are encoded in chunks that are sized by the whole sequence.
    assert Recipe.of(store, "fake@mean").n_encoded_columns == 12 * 8


def test_removing_a_view_leaves_its_sequence(store):
    with pytest.raises(InputError, match="is a view"):
        store.remove("fake@mean")
    store.add("fake@mean", np.ones((80, 2)))
    assert store["fake@mean+fake@max"].shape == (80, 10)
    with pytest.raises(InputError, match="already"):
        store.add("fake@mean", np.ones((80, 2)))
    store.remove("fake@mean")
    assert store["fake@mean"].shape == (80, 8)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("fake-mean@max", "no tokens to pool"),
        ("fake@text@mean", "Only combined-vit has the span 'text'"),
        ("fake@3..3@mean", "holds none of the 12 positions"),
        ("fake@12..@mean", "holds none of the 12 positions"),
        ("fake@average", "end its name with one of @first"),
        ("fake@1..3", "end its name with one of @first"),
        ("fake@mean@max", "Only a stored sequence can be pooled"),
        ("bert@first", "no feature 'bert'.*embedstore embed"),
        ("fake@mean@2", "embedstore reduce"),
    ],
)
def test_a_name_that_cannot_be_pooled_says_why(store, name, message):
    assert name not in store
    with pytest.raises(InputError, match=message):
        store[name]


def test_options_come_before_the_suffixes_in_any_order():
    assert canonical("bert:length=9,layer=6@tokens4@-2..@max@3") == "bert:layer=6,length=9@tokens4@-2..@max@3"
    with pytest.raises(InputError, match="Only combined-vit"):
        embedstore.encode(fakes.table(2), "fake@patches@mean")
