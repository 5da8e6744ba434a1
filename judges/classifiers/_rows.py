"""Lazy features that judges make for themselves: rows copied into memory, and rows with what their splits share."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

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

    @classmethod
    def copy_of(cls, X: LazyFeature) -> Self:
        unique, items = X.distinct()
        blocks = [block._replace(values=block.values.copy()) for block in unique.blocks()]  # views keep more alive
        lengths = np.zeros(len(unique), np.int64)
        for rows, columns, _ in blocks:
            lengths[rows] = np.maximum(lengths[rows], columns.stop)
        starts, values = np.cumsum(lengths) - lengths, np.zeros(lengths.sum(), X.dtype)
        for rows, columns, block in blocks:
            sliding_window_view(values, block.shape[1], writeable=True)[starts[rows] + columns.start] = block
        return cls(items.astype(np.int64), lengths, values, X.n_columns)

    def blocks(self) -> Iterator[Block]:
        starts, lengths = (np.cumsum(self.lengths) - self.lengths)[self.items], self.lengths[self.items]
        for length in np.unique(lengths[lengths > 0]).tolist():
            alike = np.flatnonzero(lengths == length)
            for some in row_slices(len(alike), BLOCK_BYTES // (length * self.dtype.itemsize)):
                yield Block(
                    alike[some], slice(0, length), sliding_window_view(self.values, length)[starts[alike[some]]]
                )

    def _take(self, rows: np.ndarray) -> LazyFeature:
        return replace(self, items=self.items[rows])

    def distinct(self) -> tuple[LazyFeature, np.ndarray]:
        _, first, inverse = np.unique(self.items, return_index=True, return_inverse=True)
        return self._take(first), inverse


def copy_to_memory(X: LazyFeature) -> LazyFeature:
    """A copy of ``X`` that reads nothing from disk. It keeps the stored dtype, and repeated rows once."""
    return Join([MemoryRows.copy_of(part) for part in X.parts()], X.dtype)


def rows_state(X: LazyFeature) -> State:
    """The result of ``copy_to_memory``, as arrays to save."""
    state = {f"{number}/{name}": getattr(part, name) for number, part in enumerate(X.parts()) for name in _SAVED}
    return {"widths": [part.n_columns for part in X.parts()], **state}


def restored_rows(state: State) -> LazyFeature:
    """The feature that ``rows_state`` saved."""
    return Join(
        [MemoryRows(width=width, **section(str(number), state)) for number, width in enumerate(state["widths"])]
    )


class SharedRows(LazyFeature):
    """Some ``rows`` of a feature, with something worked out once for all of it. Any judge can read it as it is."""

    def __init__(self, whole: LazyFeature, rows: np.ndarray) -> None:
        self._whole, self.rows = whole, rows
        self.shape, self.dtype = (len(rows), *whole.shape[1:]), whole.dtype

    def blocks(self) -> Iterator[Block]:
        return self._whole.take(self.rows).blocks()

    def parts(self) -> list[LazyFeature]:
        return self._whole.take(self.rows).parts()

    def distinct(self) -> tuple[LazyFeature, np.ndarray]:
        return self._whole.take(self.rows).distinct()

    def fingerprint(self) -> str | None:
        return self._whole.take(self.rows).fingerprint()


class WithGram(SharedRows):
    """Rows with the Gram matrix of their whole feature."""

    def __init__(self, whole: LazyFeature, gram: np.ndarray, rows: np.ndarray) -> None:
        super().__init__(whole, rows)
        self.gram = gram

    def _take(self, rows: np.ndarray) -> LazyFeature:
        return WithGram(self._whole, self.gram, self.rows[rows])
