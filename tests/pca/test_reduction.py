import numpy as np
import pandas as pd
import pytest

import embedstore
from embedstore import InputError, reduce
from embedstore.pca import _reduction as reduction
from embedstore.store._derived import current_details

from .samples import assert_close, decaying, flat, peak_bytes, ragged, svd_pca, token_reference

pytestmark = pytest.mark.slow


def new_store(path, **features):
    store = embedstore.create(path, pd.DataFrame({"id": range(len(next(iter(features.values()))))}))
    for name, array in features.items():
        store.add(name, array)
    return store


def files(store):
    return {path: path.read_bytes() for path in store.path.rglob("*") if path.is_file()}


@pytest.fixture
def store(tmp_path):
    return new_store(tmp_path / "s.zarr", vectors=decaying(90, 30), tokens=np.asarray(ragged(mean=1)))


@pytest.fixture
def fits(monkeypatch):
    """The sizes that each fit of rows was for."""
    calls, scores = [], reduction._scores
    monkeypatch.setattr(reduction, "_scores", lambda *args: calls.append(args[1]) or scores(*args))
    return calls


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("name", ["vectors", "tokens", "tokens+vectors"])
def test_one_fit_gives_every_size(store, fits, name, standardize):
    assert reduce(store.path, name, [5, 2, 5], standardize=standardize) == [f"{name}@5", f"{name}@2"]
    store = embedstore.open(store.path)
    expected, _, variances = svd_pca(store[name], 5, standardize)
    for size in 2, 5:
        assert store[f"{name}@{size}"].dtype == np.float32
        assert_close(store[f"{name}@{size}"], expected[:, :size])
    share = current_details(store, f"{name}@2")["explained_variance"]
    assert share == pytest.approx(variances[:2].sum() / variances.sum())
    assert fits == [[5, 2]]


@pytest.mark.parametrize("suffix", ["zarr", "h5"])
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float16, 1e-3), (np.float32, 1e-5)])
def test_two_stages_match_numpy(tmp_path, suffix, dtype, tolerance):
    X = np.asarray(ragged(dtype=dtype, mean=5))
    store = new_store(tmp_path / f"s.{suffix}", x=X)
    assert reduce(store, "x", [3], token_dims=4, progress=False) == ["x@tokens4", "x@3"]
    tokens = np.asarray(store["x@tokens4"])
    assert tokens.dtype == dtype
    assert_close(tokens, token_reference(X, 4), tolerance)
    assert not tokens[~X.any(axis=-1)].any()
    assert_close(store["x@3"], svd_pca(tokens, 3)[0])
    assert current_details(store, "x@3")["method"] == "two-stage pca"


def test_only_what_is_missing_or_different_is_done(store, fits):
    reduce(store, "tokens", [2, 3])
    before = files(store)
    reduce(store, "tokens", [3, 2])
    assert files(store) == before
    reduce(store, "tokens", [2, 4])
    reduce(store, "tokens", [2], standardize=True)
    reduce(store, "tokens", [3], token_dims=5)
    reduce(store, "tokens", [3], token_dims=5)
    reduce(store, "tokens", [3], token_dims=6)
    assert fits == [[2, 3], [4], [2], [3], [3]]


def test_a_changed_source_is_reduced_again(store):
    reduce(store, "tokens", 3, token_dims=4)
    store.remove("tokens")
    store.add("tokens", other := np.asarray(ragged(seed=5)))
    reduce(store, "tokens", 3, token_dims=4)
    assert_close(store["tokens@3"], svd_pca(token_reference(other, 4), 3)[0], 5e-3)


def test_the_reduced_tokens_alone_are_enough(store):
    assert reduce(store, "tokens", [], token_dims=4) == ["tokens@tokens4"]
    store.remove("tokens")
    reduce(store, "tokens", [3], token_dims=4)
    assert_close(store["tokens@3"], svd_pca(store["tokens@tokens4"], 3)[0])


def test_an_approximate_result_gives_way_to_an_exact_one(tmp_path):
    store = new_store(tmp_path / "s.zarr", x=decaying(500, 400))
    for memory, solver in ("1MB", "randomized"), ("1GB", "covariance"), ("1MB", "covariance"):
        reduce(store, "x", 4, memory=memory)
        assert current_details(store, "x@4")["solver"] == solver
        assert_close(store["x@4"], svd_pca(store["x"], 4)[0])


def test_scores_that_outgrow_the_memory(tmp_path):
    store = new_store(tmp_path / "s.zarr", x=decaying(5000, 8))
    reduce(store, "x", [2, 6], memory="100kB")
    assert_close(store["x@6"], svd_pca(store["x"], 6)[0])


def test_components_that_outgrow_the_memory_are_never_made(tmp_path):
    X = decaying(40, 300_000, rate=0.9).astype(np.float16)
    store = new_store(tmp_path / "s.zarr", x=X)
    assert peak_bytes(lambda: reduce(store, "x", 39, memory="20MB")) < 8 * 39 * X.shape[1] * 0.7
    centred = flat(X) - flat(X).mean(axis=0)
    scores = flat(store["x@39"])
    assert_close(scores @ scores.T, centred @ centred.T)


@pytest.mark.parametrize(
    ("feature", "options", "message"),
    [
        ("nothing", {}, "no feature 'nothing'"),
        ("nothing", {"token_dims": 2}, "no feature 'nothing'"),
        ("vectors", {"dims": [2, 31]}, "at most 30"),
        ("tokens", {"dims": [91], "token_dims": 20}, "at most 90"),
        ("tokens", {"dims": [25], "token_dims": 2}, "at most 24"),
        ("tokens", {"dims": [2], "token_dims": 41}, "width 40"),
        ("tokens", {"dims": [2], "token_dims": 0}, "whole number"),
        ("vectors", {"dims": [2], "token_dims": 2}, "no tokens"),
        ("vectors", {"dims": [2, 2.5]}, "whole number"),
        ("vectors", {"dims": []}, "at least one size"),
        ("vectors", {"dims": [2], "memory": "lots"}, "amount of memory"),
        ("vectors", {"dims": [2, 7]}, "did not make"),
    ],
)
def test_a_bad_request_changes_nothing(store, feature, options, message):
    store.add("vectors@7", np.ones((90, 7)))
    before = files(store)
    with pytest.raises(InputError, match=message):
        reduce(store, feature, **options)
    assert files(store) == before


def test_progress_goes_to_standard_error(store, capsys):
    reduce(store, "vectors", 2, progress=False)
    assert capsys.readouterr() == ("", "")
    reduce(store, "vectors", 3)
    out, err = capsys.readouterr()
    assert not out and "vectors: PCA" in err
