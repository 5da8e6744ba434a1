import pickle

import numpy as np
import pytest
from sklearn.decomposition import PCA
from sklearn.exceptions import NotFittedError
from sklearn.utils.estimator_checks import parametrize_with_checks

from embedstore import IncrementalPCA, InputError
from embedstore._arrays.lazy import Join, Ones, as_lazy

from .samples import Ragged, assert_close, decaying, flat, peak_bytes, ragged, svd_pca

SOLVERS = ["covariance", "gram", "randomized"]
FEATURES = {
    "tall": lambda: decaying(300, 40),
    "wide": lambda: decaying(50, 400).astype(np.float32),
    "large mean": lambda: decaying(80, 90) + 1e7,
    "ids": lambda: (decaying(80, 30) * 500 + 16000).astype(np.int32),
    "three axes": lambda: decaying(70, 120).reshape(70, 10, 12).astype(np.float16),
    "padded": lambda: ragged(n_items=22, width=10, mean=2),
    "join": lambda: Join([ragged(n_items=15, width=8), Ones(90, 5), as_lazy(decaying(90, 6) + 100)]),
}


def assert_matches_svd(pca, X, k, standardize=False):
    scores, components, variances = svd_pca(X, k, standardize)
    assert_close(pca.components_, components)
    assert_close(pca.transform(X), scores)
    assert_close(pca.mean_, flat(X).mean(axis=0), 1e-10)
    np.testing.assert_allclose(pca.explained_variance_, variances[:k], rtol=1e-6)
    np.testing.assert_allclose(pca.explained_variance_ratio_, variances[:k] / variances.sum(), rtol=1e-6)
    assert (pca.n_components_, pca.n_samples_seen_) == (k, len(X))


@parametrize_with_checks([IncrementalPCA(solver=solver) for solver in ["auto", "gram", "randomized"]])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("kind", FEATURES)
@pytest.mark.parametrize("solver", SOLVERS)
def test_fit_matches_a_full_svd(solver, kind, standardize):
    X = FEATURES[kind]()
    pca = IncrementalPCA(6, solver=solver, standardize=standardize).fit(X)
    assert pca.solver_ == solver
    assert_matches_svd(pca, X, 6, standardize)


@pytest.mark.parametrize("size", [1, 7, 50])
@pytest.mark.parametrize("kind", ["large mean", "join"])
@pytest.mark.parametrize("solver", SOLVERS)
def test_batch_size_and_order_do_not_matter(solver, kind, size):
    X = FEATURES[kind]()
    order = np.random.default_rng(size).permutation(len(X))
    pca = IncrementalPCA(6, solver=solver, memory="100kB")
    for start in range(0, len(X), size):
        rows = order[start : start + size]
        batch = X[rows] if isinstance(X, np.ndarray) else X.take(rows)
        pca.partial_fit(batch)
        if isinstance(batch, np.ndarray):
            batch[:] = 0  # as a reader that reuses its buffer would
    assert_matches_svd(pca, X, 6)


@pytest.mark.parametrize("solver", SOLVERS)
def test_a_fit_can_be_continued_and_survives_a_bad_batch(solver):
    X = decaying(60, 80)
    pca = IncrementalPCA(5, solver=solver).fit(X[:20]).partial_fit(X[20:40])
    assert_matches_svd(pca, X[:40], 5)
    for method in pca.partial_fit, pca.fit:
        with pytest.raises(InputError, match="NaN"):
            method(np.vstack([X, np.full(80, np.nan)]))
    assert_matches_svd(pca.partial_fit(X[40:]), X, 5)


def test_wide_rows_are_neither_pickled_nor_trusted_once_overwritten():
    X = decaying(60, 800)
    pca = IncrementalPCA(2).fit(X)
    saved = pickle.dumps(pca)
    assert len(saved) < X.nbytes / 10
    assert_matches_svd(pickle.loads(saved), X, 2)
    X[0] += 1
    for stale in pca, pickle.loads(saved):
        with pytest.raises(InputError, match="needs the earlier rows"):
            stale.partial_fit(X)


@pytest.mark.parametrize(
    ("shape", "memory", "solver"),
    [((500, 60), "1GB", "covariance"), ((60, 500), "1GB", "gram"), ((500, 400), "1MB", "randomized")],
)
def test_the_solver_follows_shape_and_memory(shape, memory, solver):
    X = decaying(*shape)
    pca, reference = IncrementalPCA(5, memory=memory).fit(X), PCA(5, svd_solver="full").fit(X)
    assert pca.solver_ == solver
    assert_close(pca.singular_values_, reference.singular_values_)
    assert_close(pca.inverse_transform(pca.transform(X)), reference.inverse_transform(reference.transform(X)))


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("rank", [0, 2])
@pytest.mark.parametrize("shape", [(12, 30), (30, 12), (1, 4)])
@pytest.mark.parametrize("solver", SOLVERS)
def test_rank_deficient_and_constant_data(solver, shape, rank, standardize):
    random = np.random.default_rng(0)
    X = random.normal(size=(shape[0], rank)) @ random.normal(size=(rank, shape[1])) + 0.1
    pca = IncrementalPCA(solver=solver, standardize=standardize).fit(X)
    assert_close(pca.components_ @ pca.components_.T, np.eye(min(shape)), 1e-9)
    assert_close(pca.inverse_transform(pca.transform(X)), X, 1e-9)
    assert pca.explained_variance_ratio_.sum() == pytest.approx(1 if rank and len(X) > 1 else 0)


@pytest.mark.parametrize(
    ("solver", "shape"),
    [("covariance", (400_000, 100)), ("gram", (400, 100_000)), ("randomized", (4000, 10_000))],
)
@pytest.mark.slow
def test_memory_stays_within_the_budget(solver, shape):
    random = np.random.default_rng(0)
    row = random.normal(size=shape[1]).astype(np.float32)
    X = np.lib.stride_tricks.as_strided(np.tile(row, 1 + shape[0] // shape[1] + 1), shape, (4, 4))  # 160 MB
    X = X if solver != "randomized" else np.broadcast_to(row, shape)
    pca = IncrementalPCA(3, memory="40MB")
    assert peak_bytes(lambda: pca.fit_transform(X)) < 40e6 + 8 * 3 * max(shape)
    assert pca.solver_ == solver


def test_padding_is_never_made_dense(monkeypatch):
    X = ragged(length=40)
    expected = svd_pca(X, 4)[0]
    monkeypatch.delattr("embedstore._arrays.lazy.LazyFeature.__array__")
    monkeypatch.setattr(Ragged, "__iter__", None)
    assert_close(IncrementalPCA(4).fit_transform(X), expected)


@pytest.mark.parametrize(
    ("options", "shape", "message"),
    [
        ({"n_components": 6}, (5, 9), "5 rows of 9 columns cannot give 6"),
        ({"n_components": 6}, (9, 5), "at most 5"),
        ({"n_components": 0}, (9, 5), "whole number"),
        ({"n_components": 0.9}, (9, 5), "whole number"),
        ({"solver": "arpack"}, (9, 5), "Choose from auto, covariance"),
        ({"memory": "plenty"}, (9, 5), "not an amount of memory"),
        ({"solver": "covariance"}, (2, 100_000), "Allow more memory"),
        ({}, (0, 5), "0 sample"),
        ({}, (5,), "Expected 2D"),
    ],
)
def test_bad_requests(options, shape, message):
    with pytest.raises(InputError, match=message):
        IncrementalPCA(**options).fit(np.ones(shape))


def test_bad_use_of_a_fit():
    with pytest.raises(NotFittedError):
        IncrementalPCA().transform(np.ones((2, 2)))
    with pytest.raises(InputError, match="2 rows of 8 columns cannot give 3"):
        IncrementalPCA(3).partial_fit(decaying(2, 8)).transform(decaying(2, 8))
    pca = IncrementalPCA(3).fit(decaying(20, 8))
    for method in pca.transform, pca.partial_fit:
        with pytest.raises(InputError, match="has 7 features"):
            method(np.ones((4, 7)))
    with pytest.raises(InputError, match=r"shape \(n, 3\)"):
        pca.inverse_transform(np.ones((4, 2)))


def test_narrow_rows_added_to_a_fit_of_few_are_not_kept():
    X = decaying(600, 40)
    pca = IncrementalPCA(5).fit(X[:20])
    assert pca.solver_ == "gram"
    pca.partial_fit(X[20:])
    assert (pca.solver_, pca.n_samples_seen_) == ("covariance", 600)
    np.testing.assert_allclose(pca.components_, IncrementalPCA(5).fit(X).components_, atol=1e-8)
