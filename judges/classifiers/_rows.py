"""Lazy features that judges make for themselves: rows copied into memory, and rows with what their splits share."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from embedstore._arrays.lazy import BLOCK_BYTES, Block, Join, LazyFeature, row_slices

from ._base import State, section

_SAVED = ("items", "lengths", "values")


@dataclass(eq=False, repr=False)
class MemoryRows(LazyFeature):
    """Rows in memory, so that a fitted judge outlives the store.

    ``values`` holds the distinct rows end to end without their padding, and ``lengths`` how long each is.
    Row ``i`` of this feature is the distinct row ``items[i]``.
    """

    items: np.ndarray
    lengths: np.ndarray
    values: np.ndarray
    width: int

    def __post_init__(self) -> None:
        self.shape, self.dtype = (len(self.items), self.width), self.values.dtype

    def blocks(self) -> Iterator[Block]:
        starts, lengths = (np.cumsum(self.lengths) - self.lengths)[self.items], self.lengths[self.items]
        for length in np.unique(lengths[lengths > 0]).tolist():
            alike = np.flatnonzero(lengths == length)
            for some in row_slices(len(alike), BLOCK_BYTES // (length * self.dtype.itemsize)):
                rows = alike[some]
                yield Block(rows, slice(0, length), sliding_window_view(self.values, length)[starts[rows]])

    def _take(self, rows: np.ndarray) -> LazyFeature:
        return replace(self, items=self.items[rows])

    def distinct(self) -> tuple[LazyFeature, np.ndarray]:
        _, first, inverse = np.unique(self.items, return_index=True, return_inverse=True)
        return self._take(first), inverse


def copy_to_memory(X: LazyFeature) -> LazyFeature:
    """A copy of ``X`` that reads nothing from disk. It keeps the stored dtype, and repeated rows once."""
    copies = []
    for part in X.parts():
        unique, items = part.distinct()
        blocks = [block._replace(values=block.values.copy()) for block in unique.blocks()]  # views keep more alive
        lengths = np.zeros(len(unique), np.int64)
        for rows, columns, _ in blocks:
            lengths[rows] = np.maximum(lengths[rows], columns.stop)
        starts, values = np.cumsum(lengths) - lengths, np.zeros(lengths.sum(), part.dtype)
        for rows, columns, block in blocks:
            sliding_window_view(values, block.shape[1], writeable=True)[starts[rows] + columns.start] = block
        copies.append(MemoryRows(items.astype(np.int64), lengths, values, part.n_columns))
    return Join(copies, X.dtype)


def rows_state(X: LazyFeature) -> State:
    """The result of ``copy_to_memory``, as arrays to save."""
    state = {f"{number}/{name}": getattr(part, name) for number, part in enumerate(X.parts()) for name in _SAVED}
    return {"widths": [part.n_columns for part in X.parts()], **state}


def restored_rows(state: State) -> LazyFeature:
    """The feature that ``rows_state`` saved."""
    widths = enumerate(state["widths"])
    return Join([MemoryRows(width=width, **section(str(number), state)) for number, width in widths])


@dataclass(eq=False, repr=False)
class SharedRows(LazyFeature):
    """Some ``rows`` of a feature, with something worked out once for all of it. Any judge can read it as it is."""

    whole: LazyFeature
    shared: np.ndarray
    rows: np.ndarray

    def __post_init__(self) -> None:
        self.shape, self.dtype = (len(self.rows), *self.whole.shape[1:]), self.whole.dtype

    def _take(self, rows: np.ndarray) -> LazyFeature:
        return replace(self, rows=self.rows[rows])

    def blocks(self) -> Iterator[Block]:
        return self.whole.take(self.rows).blocks()

    def parts(self) -> list[LazyFeature]:
        return self.whole.take(self.rows).parts()

    def distinct(self) -> tuple[LazyFeature, np.ndarray]:
        return self.whole.take(self.rows).distinct()

    def fingerprint(self) -> str | None:
        return self.whole.take(self.rows).fingerprint()


class WithGram(SharedRows):
    """Rows that share the Gram matrix of their whole feature."""
