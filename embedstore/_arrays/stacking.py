"""Batches of rows that have to be kept, in memory or in a temporary file, and read as one feature."""

import tempfile
import weakref
from collections.abc import Iterator
from functools import cached_property
from typing import IO

import numpy as np

from .lazy import ArrayFeature, Block, LazyFeature


class Stack(LazyFeature):
    """Features of one width, one below the other."""

    def __init__(self, batches: list[LazyFeature], rows: np.ndarray | None = None) -> None:
        self._batches = batches
        self._edges = np.cumsum([0, *map(len, batches)])
        self._rows = np.arange(self._edges[-1]) if rows is None else rows
        self.shape = (len(self._rows), batches[0].n_columns)
        self.dtype = np.result_type(*{batch.dtype for batch in batches})

    def blocks(self) -> Iterator[Block]:
        order = np.argsort(self._rows)
        groups = np.split(order, np.searchsorted(self._rows[order], self._edges[1:-1]))
        for batch, first, places in zip(self._batches, self._edges, groups, strict=False):
            if len(places):
                for rows, columns, values in batch.take(self._rows[places] - first).blocks():
                    yield Block(places[rows], columns, values)

    def _take(self, rows: np.ndarray) -> LazyFeature:
        return Stack(self._batches, self._rows[rows])


class Spool:
    """Copies of arrays, whose owner may overwrite them: in memory up to ``memory`` bytes, then on disk."""

    def __init__(self, memory: int) -> None:
        self._room = memory

    @cached_property
    def file(self) -> IO[bytes]:
        file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, file.close)
        return file

    def copy(self, X: LazyFeature) -> LazyFeature:
        size = len(X) * X.n_columns * X.dtype.itemsize
        if size <= self._room:
            self._room -= size
            return ArrayFeature(np.asarray(X))
        offset = self.file.seek(0, 2)
        for block in X.blocks():
            self.file.write(block.values.tobytes())
        self.file.flush()
        return _Spooled(self, offset, (len(X), X.n_columns), X.dtype, np.arange(len(X)))


class _Spooled(LazyFeature):
    """Mapped only while it is read, since each mapping holds a file descriptor."""

    def __init__(self, spool: Spool, offset: int, stored: tuple[int, int], dtype: np.dtype, rows: np.ndarray) -> None:
        self._spool, self._offset, self._stored, self._rows = spool, offset, stored, rows
        self.shape, self.dtype = (len(rows), stored[1]), dtype

    def blocks(self) -> Iterator[Block]:
        mapped = np.memmap(self._spool.file, self.dtype, "r", self._offset, self._stored)
        return ArrayFeature(mapped, self._rows).blocks()

    def _take(self, rows: np.ndarray) -> LazyFeature:
        return _Spooled(self._spool, self._offset, self._stored, self.dtype, self._rows[rows])
