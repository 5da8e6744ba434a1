import numpy as np
import pytest

from embedstore import InputError
from embedstore._arrays.lazy import Join, as_lazy
from embedstore._arrays.moments import column_moments
from embedstore.pca._eigen import top_eigenpairs
from embedstore.pca._gram import gram_matrix, pca_scores

from .samples import FEATURES, assert_close, decaying, flat, peak_bytes


@pytest.mark.parametrize("memory", [20_000, 200_000, 10**9])
@pytest.mark.parametrize("kind", FEATURES)
def test_products_match_the_dense_array(kind, memory):
    X = FEATURES[kind]()
    expected = flat(X) @ flat(X).T
    assert_close(gram_matrix(X, memory), expected, 1e-13)
    some, others = np.arange(80, 10, -1), [3, 3, 89, 0, *range(20, 70)]
    assert_close(gram_matrix(X.take(some), memory, X.take(others)), expected[some][:, others], 1e-13)
    assert_close(gram_matrix(as_lazy(flat(X)[some]), memory, X), expected[some], 1e-13)


def test_no_rows_and_bad_values():
    X = decaying(5, 4)
    assert gram_matrix(as_lazy(X[:0]), 10**6, as_lazy(X)).shape == (0, 5)
    X[2, 1] = np.inf
    for work in lambda X: gram_matrix(X, 10**6), column_moments:
        with pytest.raises(InputError, match="NaN or infinity"):
            work(as_lazy(X))


@pytest.mark.slow
def test_gram_keeps_to_its_memory():
    wide = as_lazy(np.ones((1000, 4000), np.float32))
    X = Join([wide, wide])
    assert peak_bytes(lambda: gram_matrix(X, 4_000_000)) < 8 * 1000**2 + 4_400_000


@pytest.mark.parametrize(("n_rows", "n_train"), [(200, 150), (1400, 1100), (2300, 1100)])
def test_scores_are_those_of_the_training_rows_alone(n_rows, n_train):
    random = np.random.default_rng(0)
    X = random.normal(size=(n_rows, 300)) + 50
    train = random.permutation(n_rows)[:n_train]
    centred = X - X[train].mean(axis=0)
    expected = centred @ np.linalg.svd(centred[train], full_matrices=False)[2][:40].T
    scores = pca_scores(X @ X.T, train, 40)
    assert_close(scores * np.sign((scores * expected).sum(axis=0)), expected, 1e-6)


@pytest.mark.parametrize("n_rows", [30, 1100])
@pytest.mark.parametrize(("rank", "mean"), [(0, 0), (0, 7), (3, 7)])
def test_scores_beyond_the_rank_are_zero(n_rows, rank, mean):
    X = np.hstack([np.random.default_rng(0).normal(size=(n_rows, rank)), np.zeros((n_rows, 1))]) + mean
    scores = pca_scores(X @ X.T, np.arange(n_rows), 10)
    assert not scores[:, rank:].any()
    np.testing.assert_allclose(scores.var(axis=0).sum(), X.var(axis=0).sum(), atol=1e-9)


@pytest.mark.slow
def test_every_copy_of_a_repeated_eigenvalue_is_found():
    spectrum = np.concatenate([np.full(45, 2.0), np.linspace(1.5, 0, 1055) ** 4 / 4])
    values, vectors = top_eigenpairs(np.diag(spectrum), 50)
    assert_close(values, spectrum[:50], 1e-9)
    assert_close(vectors @ vectors.T, np.eye(50), 1e-9)
