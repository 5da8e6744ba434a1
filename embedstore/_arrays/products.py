"""A lazy feature times a thin matrix, from either side, in one pass."""

from collections.abc import Iterator
from itertools import product

import numpy as np

from .floats import as_float64, check_finite
from .lazy import Block, LazyFeature, row_slices

_TILE = 1 << 17  # values in a tile
_TALL = 256  # rows that make a tile worth a sweep over the thin matrix


def project(X: LazyFeature, axes: np.ndarray, *, scale: np.ndarray | None = None) -> np.ndarray:
    """Return ``(X / scale) @ axes.T``, float64 ``(n, k)``, for ``axes`` of shape ``(k, n_columns)``."""
    result = np.zeros((len(X), len(axes)))
    for rows, columns, values in float64_tiles(X):
        check_finite(values)
        if scale is not None:
            values /= scale[columns]
        result[rows] += values @ axes[:, columns].T
    return result


def add_weighted_rows(out: np.ndarray, weights: np.ndarray, X: LazyFeature) -> None:
    """Add ``weights.T @ X`` to ``out``, for ``weights`` of shape ``(n, k)`` and ``out`` of ``(k, n_columns)``."""
    for rows, columns, values in float64_tiles(X):
        out[:, columns] += weights[rows].T @ values


def float64_tiles(X: LazyFeature) -> Iterator[Block]:
    """Yield float64 copies of the blocks, in pieces that stay in the cache."""
    for rows, columns, values in X.blocks():
        height = min(len(rows), max(_TALL, _TILE // max(1, values.shape[1])))
        width = _TILE // max(_TALL, height)
        for down, across in product(row_slices(len(rows), height), row_slices(values.shape[1], width)):
            span = slice(columns.start + across.start, columns.start + across.stop)
            yield Block(rows[down], span, as_float64(values[down, across]))
