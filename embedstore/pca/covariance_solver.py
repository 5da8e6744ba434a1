"""Exact PCA of narrow rows, from their scatter matrix."""

from collections.abc import Iterator

import numpy as np

from ..lazy import LazyFeature
from .eigen import signed, top_eigenpairs
from .moments import Moments
from .products import row_chunks
from .rescaled import column_scale
from .scatter import Scatter, gathered
from .solution import Solution


def least_memory(n_rows: int, n_columns: int, k: int) -> int:
    return 32 * n_columns**2  # the matrix, a batch's products, and the eigensolver's copies


def add_rows(scatter: Scatter, X: LazyFeature, memory: int) -> None:
    for rows in gathered(_whole_rows(X, memory)):
        scatter.add(rows)


def solve(scatter: Scatter, k: int, standardize: bool) -> Solution:
    variance = np.maximum(scatter.matrix.diagonal(), 0) / scatter.count
    matrix = scatter.matrix
    if standardize:
        scale = column_scale(variance, standardize)
        matrix = matrix / scale
        matrix /= scale[:, None]
    values, vectors = top_eigenpairs(matrix, k)
    return Solution("covariance", Moments(scatter.mean.copy(), variance), signed(vectors), np.maximum(values, 0))


def _whole_rows(X: LazyFeature, memory: int) -> Iterator[np.ndarray]:
    """Dense rows in any order: as stored where a block holds them whole, and put together otherwise."""
    done = np.zeros(len(X), bool)
    if len(X._parts()) == 1:
        for rows, _, values in X.blocks():
            if values.shape[1] == X.n_columns:
                done[rows] = True
                yield values
    if not done.all():
        for _, chunk in row_chunks(X.take(~done), memory // (8 * X.n_columns * X.dtype.itemsize)):
            yield np.asarray(chunk).reshape(len(chunk), -1)
