"""Lazy features that judges make for themselves: rows copied into memory, and rows with their Gram matrix."""

from collections.abc import Iterator

import numpy as np

from embedstore._arrays.lazy import Block, Join, LazyFeature

from ._base import State, nested, section


class MemoryRows(LazyFeature):
    """Rows in memory, without their padding, so that a fitted judge outlives the store.

    ``blocks`` hold each distinct row once. Row ``i`` of this feature is the one that they number ``items[i]``.
    """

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
        return MemoryRows(self._blocks, self._items[rows], self.n_columns, self.dtype)

    def distinct(self) -> tuple[LazyFeature, np.ndarray]:
        _, first, inverse = np.unique(self._items, return_index=True, return_inverse=True)
        return self._take(first), inverse


def copy_to_memory(X: LazyFeature) -> LazyFeature:
    """A copy of ``X`` that reads nothing from disk. It keeps the stored dtype, and repeated rows once."""
    parts = []
    for part in X.parts():
        unique, inverse = part.distinct()
        blocks = [Block(rows, columns, np.array(values)) for rows, columns, values in unique.blocks()]
        parts.append(MemoryRows(blocks, inverse, part.n_columns, part.dtype))
    return Join(parts, X.dtype)


def rows_state(X: LazyFeature) -> State:
    """The rows as arrays to save: for each part, its distinct rows end to end, without their padding."""
    parts = X.parts()
    state: State = {"widths": [part.n_columns for part in parts]}
    for number, part in enumerate(parts):
        unique, items = part.distinct()
        lengths = np.zeros(len(unique), np.int64)
        for rows, columns, _ in unique.blocks():
            lengths[rows] = np.maximum(lengths[rows], columns.stop)
        starts, values = np.cumsum(lengths) - lengths, np.zeros(lengths.sum(), part.dtype)
        for rows, columns, block in unique.blocks():
            for start, row in zip(starts[rows], block, strict=True):
                values[start + columns.start : start + columns.stop] = row
        state |= nested(str(number), {"items": items.astype(np.int64), "lengths": lengths, "values": values})
    return state


def restored_rows(state: State) -> LazyFeature:
    """The feature that ``rows_state`` saved."""
    parts = []
    for number, width in enumerate(state["widths"]):
        part = section(str(number), state)
        lengths, values = part["lengths"], part["values"]
        entries, blocks = np.split(values, np.cumsum(lengths)[:-1]), []
        for length in np.unique(lengths[lengths > 0]):
            rows = np.flatnonzero(lengths == length)
            blocks.append(Block(rows, slice(0, int(length)), np.stack([entries[row] for row in rows])))
        parts.append(MemoryRows(blocks, part["items"], width, values.dtype))
    return Join(parts)


class WithGram(LazyFeature):
    """Some ``rows`` of a feature, with the Gram matrix of all of it.

    This is how ``evaluate`` shares one such matrix among its judges. Any judge can read it as a plain feature.
    """

    def __init__(self, whole: LazyFeature, gram: np.ndarray, rows: np.ndarray) -> None:
        self._whole, self.gram, self.rows = whole, gram, rows
        self.shape, self.dtype = (len(rows), *whole.shape[1:]), whole.dtype

    def blocks(self) -> Iterator[Block]:
        return self._whole.take(self.rows).blocks()

    def _take(self, rows: np.ndarray) -> LazyFeature:
        return WithGram(self._whole, self.gram, self.rows[rows])

    def parts(self) -> list[LazyFeature]:
        return self._whole.take(self.rows).parts()
