"""Exact PCA of few, wide rows, from their Gram matrix."""

import numpy as np

from ..lazy import LazyFeature
from .eigen import is_small, orthonormal, signed
from .gram import centred_eigenpairs, gram_matrix
from .moments import Moments, column_moments
from .products import add_weighted_rows
from .rescaled import column_scale, rescaled
from .solution import Solution, variance_ratio


def least_memory(n_rows: int, n_columns: int, k: int) -> int:
    if is_small(n_rows, k):
        return 40 * n_rows**2
    return max(10 * n_rows**2, 8 * n_rows * (n_rows + 8 * k))


def solve(X: LazyFeature, k: int, standardize: bool, memory: int) -> Solution:
    moments = column_moments(X)
    squares, vectors = _eigenpairs(X, moments, k, standardize, memory)
    rank = np.count_nonzero(squares)
    components = np.zeros((k, X.n_columns))
    weights = np.ascontiguousarray(vectors[:rank].T)
    add_weighted_rows(components[:rank], weights, X, memory)
    scale = column_scale(moments.variance, standardize)
    for component, total in zip(components, weights.sum(axis=0), strict=False):
        component -= total * moments.mean
        component /= scale
        component /= np.linalg.norm(component)
    if rank < k:  # any directions that the data lacks will do
        components[rank:] = orthonormal(components[rank:], components[:rank], np.random.default_rng(0))
    return Solution("gram", moments, signed(components), squares)


def scores_only(X: LazyFeature, k: int, standardize: bool, memory: int) -> tuple[np.ndarray, np.ndarray]:
    """Scores ``(n, k)`` and shares of the variance, for rows so wide that no components can be held."""
    moments = column_moments(X)
    squares, vectors = _eigenpairs(X, moments, k, standardize, memory)
    return vectors.T * np.sqrt(squares), variance_ratio(squares, moments, len(X), standardize)


def _eigenpairs(
    X: LazyFeature, moments: Moments, k: int, standardize: bool, memory: int
) -> tuple[np.ndarray, np.ndarray]:
    spare = max(memory - 8 * len(X) ** 2, memory // 5)
    return centred_eigenpairs(gram_matrix(rescaled(X, moments, standardize), spare), np.arange(len(X)), k)
