"""Lazy features: arrays that are read block by block, with their padding left out."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import xxhash
from numpy.typing import ArrayLike, DTypeLike

BLOCK_BYTES = 8 << 20


class Block(NamedTuple):
    """``values[i, j]`` is column ``columns.start + j`` of row ``rows[i]``, with rows flattened.

    ``values`` has the stored dtype and may be a view: do not write to it.
    """

    rows: np.ndarray
    columns: slice
    values: np.ndarray


class LazyFeature(ABC):
    """An ``(n_rows, ...)`` array whose values stay on disk until asked for.

    ``X.take(rows)`` stays lazy. ``X[rows]`` and ``np.asarray(X)`` give a dense ndarray.
    """

    shape: tuple[int, ...]
    dtype: np.dtype

    @abstractmethod
    def blocks(self) -> Iterator[Block]:
        """Every value once, in storage order, a few megabytes at a time. Cells left out are zero."""

    @abstractmethod
    def _take(self, rows: np.ndarray) -> "LazyFeature": ...

    def take(self, rows: ArrayLike | slice) -> "LazyFeature":
        """The chosen rows (numbers, a mask or a slice), still lazy."""
        if not isinstance(rows, slice):
            rows = np.asarray(rows) if np.size(rows) else np.empty(0, np.intp)
        return self._take(np.arange(len(self))[rows].reshape(-1))

    def _parts(self) -> "list[LazyFeature]":
        """The features that lie side by side in a row."""
        return [self]

    def _distinct(self) -> "tuple[LazyFeature, np.ndarray]":
        """``(unique, inverse)`` with ``unique.take(inverse)`` equal to this, so repeats cost nothing."""
        return self, np.arange(len(self))

    def _fingerprint(self) -> str | None:
        """A digest of these very values and rows, or None where none is recorded."""
        return None

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def n_columns(self) -> int:
        """The width of a flattened row, padding included."""
        return math.prod(self.shape[1:])

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, key: Any) -> np.ndarray:
        first, *rest = key if isinstance(key, tuple) and key else (key,)
        if first is Ellipsis or first is None or (isinstance(first, tuple) and not first):
            return np.asarray(self)[key]
        values = np.asarray(self.take(first))
        if isinstance(first, slice):
            return values[(slice(None), *rest)]
        # Indexing the rows just read with the same shape keeps NumPy's rules for mixed keys.
        shape = (len(values),) if np.asarray(first).dtype == bool else np.shape(first)
        if not rest:
            return values.reshape(shape + self.shape[1:])[()]
        return values[(np.arange(len(values)).reshape(shape), *rest)]

    def __iter__(self) -> Iterator[np.ndarray]:
        step = _rows_per_block(self.n_columns, self.dtype)
        for start in range(0, len(self), step):
            yield from self[start : start + step]

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        if copy is False:
            raise ValueError("A lazy feature cannot become an array without a copy.")
        dense = np.zeros((len(self), self.n_columns), self.dtype if dtype is None else dtype)
        for rows, columns, values in self.blocks():
            dense[rows, columns] = values
        return dense.reshape(self.shape)

    def __repr__(self) -> str:
        return f"<lazy feature {self.shape} {self.dtype}>"


class ArrayFeature(LazyFeature):
    """An ndarray or memmap, made to look like a stored feature."""

    def __init__(self, array: np.ndarray, rows: np.ndarray | None = None) -> None:
        self._array, self._rows = array, rows
        self.shape = (len(array if rows is None else rows), *array.shape[1:])
        self.dtype = array.dtype

    def blocks(self) -> Iterator[Block]:
        step = _rows_per_block(self.n_columns, self.dtype)
        for start in range(0, len(self), step):
            chosen = slice(start, min(start + step, len(self)))
            values = np.asarray(self._array[chosen if self._rows is None else self._rows[chosen]])
            yield Block(
                np.arange(chosen.start, chosen.stop),
                slice(0, self.n_columns),
                values.reshape(len(values), self.n_columns),
            )

    def _take(self, rows: np.ndarray) -> LazyFeature:
        return ArrayFeature(self._array, rows if self._rows is None else self._rows[rows])


class Ones(ArrayFeature):
    """The separator in a view."""

    def __init__(self, n_rows: int, width: int) -> None:
        super().__init__(np.broadcast_to(np.float32(1), (n_rows, width)))

    def _take(self, rows: np.ndarray) -> LazyFeature:
        return Ones(len(rows), self.n_columns)

    def _distinct(self) -> tuple[LazyFeature, np.ndarray]:
        return Ones(min(len(self), 1), self.n_columns), np.zeros(len(self), np.intp)

    def _fingerprint(self) -> str:
        return f"ones{self.shape}"


class Join(LazyFeature):
    """Features flattened and laid side by side."""

    def __init__(self, parts: Sequence[LazyFeature], dtype: DTypeLike | None = None) -> None:
        self._joined = [leaf for part in parts for leaf in part._parts()]
        self.shape = (len(parts[0]), sum(part.n_columns for part in parts))
        self.dtype = np.result_type(*(part.dtype for part in parts)) if dtype is None else np.dtype(dtype)

    def blocks(self) -> Iterator[Block]:
        shift = 0
        for part in self._joined:
            for rows, columns, values in part.blocks():
                yield Block(rows, slice(columns.start + shift, columns.stop + shift), values)
            shift += part.n_columns

    def _take(self, rows: np.ndarray) -> LazyFeature:
        return Join([part._take(rows) for part in self._joined], self.dtype)

    def _parts(self) -> list[LazyFeature]:
        return list(self._joined)

    def _fingerprint(self) -> str | None:
        digests = [part._fingerprint() for part in self._joined]
        return None if None in digests else xxhash.xxh3_128_hexdigest(repr(digests).encode())


def as_lazy(X: LazyFeature | ArrayLike) -> LazyFeature:
    """``X`` itself if it is lazy, or else a wrapper that copies nothing."""
    return X if isinstance(X, LazyFeature) else ArrayFeature(np.asarray(X))


def _rows_per_block(n_columns: int, dtype: np.dtype) -> int:
    return max(1, BLOCK_BYTES // max(1, n_columns * dtype.itemsize))
