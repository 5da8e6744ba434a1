"""A lazy feature times a thin matrix, from either side, in one pass."""

from collections.abc import Iterator

import numpy as np

from .floats import as_float32, as_float64, check_finite
from .lazy import Block, LazyFeature, row_slices

_TILE = 1 << 19  # values in a tile
_TALL = 256  # rows that make a tile worth a sweep over the thin matrix


def project(X: LazyFeature, axes: np.ndarray, memory: int, scale: np.ndarray | None = None) -> np.ndarray:
    """Return ``(X / scale) @ axes.T``, float64 ``(n, k)``, for ``axes`` of shape ``(k, n_columns)``."""
    result = np.zeros((len(X), len(axes)))
    for rows, columns, values in _tiles(X, memory):
        check_finite(values)
        if scale is not None:
            values /= scale[columns]
        result[rows] += values @ axes[:, columns].T
    return result


def add_weighted_rows(out: np.ndarray, weights: np.ndarray, X: LazyFeature, memory: int) -> None:
    """Add ``weights.T @ X`` to ``out``, for ``weights`` of shape ``(n, k)`` and ``out`` of ``(k, n_columns)``."""
    for rows, columns, values in _tiles(X, memory):
        out[:, columns] += weights[rows].T @ values


def assemble(blocks: list[Block], rank: np.ndarray, height: int, span: slice) -> np.ndarray:
    """Return the columns ``span`` of ``blocks`` as a float64 array of ``height`` rows, each at ``rank[row]``."""
    panel = np.zeros((height, span.stop - span.start))
    for rows, columns, values in blocks:
        first, last = max(span.start, columns.start), min(span.stop, columns.stop)
        if first < last:
            piece = values[:, first - columns.start : last - columns.start]
            piece = as_float32(piece) if piece.dtype == np.float16 else piece
            panel[rank[rows], first - span.start : last - span.start] = piece
    return panel


def _tiles(X: LazyFeature, memory: int) -> Iterator[Block]:
    """Yield float64 copies of the blocks. Blocks of few, long rows are gathered and cut into column ranges."""
    waiting: list[Block] = []
    size = height = 0
    for rows, columns, values in X.blocks():
        if len(rows) >= _TALL:
            for chosen in row_slices(len(rows), max(_TALL, _TILE // max(1, values.shape[1]))):
                yield Block(rows[chosen], columns, as_float64(values[chosen]))
            continue
        waiting.append(Block(rows, columns, values.copy()))
        size, height = size + values.nbytes, height + len(rows)
        if height >= _TALL or size >= memory // 2:
            yield from _column_ranges(waiting)
            waiting, size, height = [], 0, 0
    if waiting:
        yield from _column_ranges(waiting)


def _column_ranges(blocks: list[Block]) -> Iterator[Block]:
    """Yield the rows of ``blocks`` together, one range of columns at a time. Ranges of only padding are left out."""
    rows = np.unique(np.concatenate([block.rows for block in blocks]))
    blocks = [block._replace(rows=np.searchsorted(rows, block.rows)) for block in blocks]
    width = _TILE // max(_TALL, len(rows))
    end = max(block.columns.stop for block in blocks)
    for start in range(min(block.columns.start for block in blocks), end, width):
        span = slice(start, min(start + width, end))
        if any(block.columns.start < span.stop and start < block.columns.stop for block in blocks):
            yield Block(rows, span, assemble(blocks, np.arange(len(rows)), len(rows), span))
