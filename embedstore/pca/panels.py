"""Reading a feature by columns, although it is stored by rows."""

import numpy as np

from ..lazy import Block, LazyFeature
from .floats import as_float32
from .rescaled import Rescaled


class ColumnPanels:
    """Dense float64 column ranges of a feature, holding only the rows that reach them.

    Rows are sorted longest first (``order``), so those that reach a column are always the first few.
    One pass keeps as many columns as fit ``memory``; asking for later ones starts another.
    """

    def __init__(self, X: LazyFeature, memory: int) -> None:
        self._X = X
        # Rescaling a panel at a time lets a pass keep the narrower stored values.
        self._raw = X.raw if isinstance(X, Rescaled) else X
        self._capacity = memory // self._raw.dtype.itemsize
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
        panel = assemble(self._blocks, self.rank, height, slice(start, stop))
        if isinstance(self._X, Rescaled):
            panel -= self._X.shift[start:stop]
            panel /= self._X.scale[start:stop]
        return panel

    def _keep(self, start: int, stop: int) -> None:
        self._kept = range(start, stop)
        self._blocks: list[Block] = []
        for rows, columns, values in self._raw.blocks():
            self._reach[rows] = np.maximum(self._reach[rows], columns.stop)
            first, last = max(start, columns.start), min(stop, columns.stop)
            if first < last:
                # A view would keep its whole block alive.
                piece = values[:, first - columns.start : last - columns.start].copy()
                self._blocks.append(Block(rows, slice(first, last), piece))


def assemble(blocks: list[Block], rank: np.ndarray, height: int, span: slice) -> np.ndarray:
    """The columns ``span`` of ``blocks`` as one float64 array, with each row at ``rank[row]``."""
    panel = np.zeros((height, span.stop - span.start))
    for rows, columns, values in blocks:
        first, last = max(span.start, columns.start), min(span.stop, columns.stop)
        if first < last:
            piece = values[:, first - columns.start : last - columns.start]
            piece = as_float32(piece) if piece.dtype == np.float16 else piece
            panel[rank[rows], first - span.start : last - span.start] = piece
    return panel
