"""Reading a feature by columns, although it is stored by rows."""

import numpy as np

from ..lazy import Block, LazyFeature
from .floats import as_float32


class ColumnPanels:
    """Dense float64 column ranges of a feature, holding only the rows that reach them.

    Rows are sorted longest first (``order``), so those that reach a column are always the first few.
    One pass keeps as many columns as fit ``memory``; asking for later ones starts another.
    """

    def __init__(self, X: LazyFeature, memory: int) -> None:
        self._X = X
        self._capacity = memory // X.dtype.itemsize
        self._reach = np.zeros(len(X), np.int64)
        self._keep(0, self._capacity // max(1, len(X)))
        self.order = np.argsort(-self._reach, kind="stable")
        self.rank = np.argsort(self.order)
        self.reach = self._reach[self.order]

    def rows_reaching(self, column: int) -> int:
        return int(np.count_nonzero(self.reach > column))

    def read(self, start: int, stop: int) -> np.ndarray:
        """Columns ``start:stop`` of the first ``rows_reaching(start)`` rows of ``order``."""
        height = self.rows_reaching(start)
        if start < self._kept.start or stop > self._kept.stop:
            self._keep(start, max(stop, start + self._capacity // max(1, height)))
        panel = np.zeros((height, stop - start))
        for rows, columns, values in self._blocks:
            first, last = max(start, columns.start), min(stop, columns.stop)
            if first < last:
                piece = values[:, first - columns.start : last - columns.start]
                piece = as_float32(piece) if piece.dtype == np.float16 else piece
                panel[self.rank[rows], first - start : last - start] = piece
        return panel

    def _keep(self, start: int, stop: int) -> None:
        self._kept = range(start, stop)
        self._blocks: list[Block] = []
        for rows, columns, values in self._X.blocks():
            self._reach[rows] = np.maximum(self._reach[rows], columns.stop)
            first, last = max(start, columns.start), min(stop, columns.stop)
            if first < last:
                # A view would keep its whole block alive.
                piece = values[:, first - columns.start : last - columns.start].copy()
                self._blocks.append(Block(rows, slice(first, last), piece))
