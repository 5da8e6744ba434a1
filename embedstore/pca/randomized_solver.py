"""Approximate PCA of many wide rows, by subspace iteration from a random start."""

import numpy as np
import scipy.linalg

from ..lazy import LazyFeature
from .eigen import signed
from .moments import column_moments
from .products import add_weighted_rows, project, row_chunks
from .rescaled import column_scale
from .solution import Solution

_ITERATIONS = 8
_SETTLED = 1e-10  # a relative change in every variance, below which iterating stops early
_BYTES = 24  # for each column and vector: the basis, its image, and a share for the rows being read


def least_memory(n_rows: int, n_columns: int, k: int) -> int:
    return _BYTES * n_columns * (k + 10)


def solve(X: LazyFeature, k: int, standardize: bool, memory: int, random: np.random.RandomState) -> Solution:
    moments = column_moments(X)
    scale = column_scale(moments.variance, standardize)
    size = min(X.n_columns, k + int(np.clip(memory // (_BYTES * X.n_columns) - k, 10, max(20, k // 2))))
    image = random.standard_normal((size, X.n_columns))
    previous = np.zeros(k)
    for _ in range(_ITERATIONS):
        basis = scipy.linalg.qr(image.T, mode="economic", overwrite_a=True, check_finite=False)[0].T
        image = np.zeros_like(basis)
        offset, totals = basis @ (moments.mean / scale), np.zeros(size)
        for _, chunk in row_chunks(X, memory // (64 * size)):
            scores = project(chunk, basis, memory // 4, scale)
            scores -= offset
            add_weighted_rows(image, scores, chunk, memory // 4)
            totals += scores.sum(axis=0)
        for row, total in zip(image, totals, strict=True):
            row -= total * moments.mean
        image /= scale
        values, rotation = np.linalg.eigh(basis @ image.T)
        squares = np.maximum(values[::-1][:k], 0)
        if np.allclose(squares, previous, rtol=_SETTLED, atol=1e-14 * squares[0]):
            break
        previous = squares
    del image
    return Solution("randomized", moments, signed(rotation.T[::-1][:k].copy() @ basis), squares)
