"""Rows copied into memory without their padding, so that a fitted judge outlives the store."""

from collections.abc import Iterator

import numpy as np

from embedstore.lazy import Block, Join, LazyFeature


def held(X: LazyFeature) -> LazyFeature:
    """A copy of ``X`` that reads nothing from disk. It keeps the stored dtype, and repeated rows once."""
    parts = []
    for part in X._parts():
        unique, inverse = part._distinct()
        blocks = [Block(rows, columns, np.array(values)) for rows, columns, values in unique.blocks()]
        parts.append(HeldRows(blocks, inverse, part.n_columns, part.dtype))
    return Join(parts, X.dtype)


class HeldRows(LazyFeature):
    """Row ``i`` is the row that ``blocks`` number ``items[i]``."""

    def __init__(self, blocks: list[Block], items: np.ndarray, n_columns: int, dtype: np.dtype) -> None:
        self._blocks, self._items = blocks, items
        self.shape, self.dtype = (len(items), n_columns), dtype

    def blocks(self) -> Iterator[Block]:
        for items, columns, values in self._blocks:
            rows = np.flatnonzero(np.isin(self._items, items))
            if len(rows):
                order = np.argsort(items)
                yield Block(rows, columns, values[order[np.searchsorted(items[order], self._items[rows])]])

    def _take(self, rows: np.ndarray) -> LazyFeature:
        return HeldRows(self._blocks, self._items[rows], self.n_columns, self.dtype)

    def _distinct(self) -> tuple[LazyFeature, np.ndarray]:
        _, first, inverse = np.unique(self._items, return_index=True, return_inverse=True)
        return self._take(first), inverse
