"""A lazy feature times a thin matrix, from either side, in one pass."""

from collections.abc import Iterator
from itertools import groupby, product

import numpy as np

from .floats import as_float64, check_finite
from .lazy import Block, LazyFeature, gathered, row_slices

_TILE = 1 << 17  # values in a tile
_TALL = 256  # rows that make a tile worth a sweep over the thin matrix
_JOINED_BYTES = 32 << 20


def project(X: LazyFeature, axes: np.ndarray, *, scale: np.ndarray | None = None) -> np.ndarray:
    """Return ``(X / scale) @ axes.T``, float64 ``(n, k)``, for ``axes`` of shape ``(k, n_columns)``."""
    result = np.zeros((len(X), len(axes)))
    for rows, columns, values in float64_tiles(X, len(axes)):
        check_finite(values)
        if scale is not None:
            values /= scale[columns]
        result[rows] += values @ axes[:, columns].T
    return result


def add_weighted_rows(out: np.ndarray, weights: np.ndarray, X: LazyFeature) -> None:
    """Add ``weights.T @ X`` to ``out``, for ``weights`` of shape ``(n, k)`` and ``out`` of ``(k, n_columns)``."""
    for rows, columns, values in float64_tiles(X, len(out)):
        out[:, columns] += weights[rows].T @ values


def _joined_blocks(X: LazyFeature, k: int) -> Iterator[Block]:
    """Yield the blocks, with short ones joined: under ``k`` rows cost less than a sweep over the thin matrix does."""
    for columns, run in groupby(X.blocks(), lambda block: block.columns):
        least = min(k, _JOINED_BYTES // max(1, (columns.stop - columns.start) * X.dtype.itemsize))
        # A view that waits would keep its whole stored block alive.
        batches = ((rows, values.copy() if len(rows) < least else values) for rows, _, values in run)
        for rows, values in gathered(batches, least):
            yield Block(rows, columns, values)


def float64_tiles(X: LazyFeature, k: int = 1) -> Iterator[Block]:
    """Yield float64 copies of the blocks, in pieces that stay in the cache, for a product with ``k`` vectors."""
    for rows, columns, values in _joined_blocks(X, k):
        height = min(len(rows), max(_TALL, _TILE // max(1, values.shape[1])))
        width = _TILE // max(_TALL // 4, height)
        for down, across in product(row_slices(len(rows), height), row_slices(values.shape[1], width)):
            span = slice(columns.start + across.start, columns.start + across.stop)
            yield Block(rows[down], span, as_float64(values[down, across]))
