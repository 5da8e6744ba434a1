"""Lazy features: arrays that are read block by block, with their padding left out, and ways to combine them."""

import math
import mmap
import tempfile
import weakref
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise, takewhile
from typing import Any, NamedTuple

import numpy as np
import xxhash
from numpy.typing import ArrayLike, DTypeLike

BLOCK_BYTES = 8 << 20


class Block(NamedTuple):
    """A rectangle of a feature whose rows are flattened.

    ``values[i, j]`` is column ``columns.start + j`` of row ``rows[i]``. It has the stored dtype and may be a
    view, so do not write to it.
    """

    rows: np.ndarray
    columns: slice
    values: np.ndarray


class LazyFeature(ABC):
    """An ``(n_rows, ...)`` array whose values stay on disk until asked for.

    ``store[name]`` returns one. ``X.take(rows)`` stays lazy, while ``X[rows]`` and ``np.asarray(X)`` read the
    values into an ndarray. PCA and the judges read it a block at a time, so it may be larger than memory.

    Attributes
    ----------
    shape : tuple of int
        The shape of the dense array, padding included.
    dtype : numpy.dtype
        The type of the values.

    Examples
    --------
    >>> import embedstore, numpy as np, pandas as pd
    >>> store = embedstore.create("example.zarr", pd.DataFrame({"id": range(4)}))
    >>> _ = store.add("vectors", np.arange(8, dtype=np.float32).reshape(4, 2))
    >>> X = store["vectors"].take([3, 0])
    >>> X.shape
    (2, 2)
    >>> X[0]
    array([6., 7.], dtype=float32)
    """

    shape: tuple[int, ...]
    dtype: np.dtype

    @abstractmethod
    def blocks(self) -> Iterator[Block]:
        """Yield every value once, in storage order, a few megabytes at a time. Cells left out are zero.

        Each block is ``(rows, columns, values)``: an array of row numbers, a slice of the flattened row's columns,
        and the ``(len(rows), width)`` values there, which must not be written to.
        """

    @abstractmethod
    def _take(self, rows: np.ndarray) -> "LazyFeature":
        """Return the rows with these numbers, which are in range and not negative."""

    def take(self, rows: ArrayLike | slice) -> "LazyFeature":
        """Return the chosen rows as a lazy feature, without reading them.

        Parameters
        ----------
        rows : array of int, array of bool, or slice
            Row numbers, which may repeat and come in any order, or a mask with one entry for each row.
        """
        if isinstance(rows, slice):
            return self._take(np.arange(*rows.indices(len(self))))
        rows = np.asarray(rows) if np.size(rows) else np.empty(0, np.intp)
        # Plain numbers are used as they are, so that a small batch of a large feature costs little.
        plain = rows.dtype == np.intp and rows.min(initial=0) >= 0 and rows.max(initial=-1) < len(self)
        return self._take(rows.flatten() if plain else np.arange(len(self))[rows].reshape(-1))

    def parts(self) -> "list[LazyFeature]":
        """Return the features that lie side by side in a row. Only a join has more than one."""
        return [self]

    def distinct(self) -> "tuple[LazyFeature, np.ndarray]":
        """Return ``(unique, inverse)`` with ``unique.take(inverse)`` equal to this, to work on repeated rows once."""
        return self, np.arange(len(self))

    def fingerprint(self) -> str | None:
        """Return a digest of these values and rows for use as a cache key, or None if none is recorded."""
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
        for rows in self._block_slices():
            yield from self[rows]

    def _block_slices(self) -> list[slice]:
        return row_slices(len(self), BLOCK_BYTES // max(1, self.n_columns * self.dtype.itemsize))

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
    """An ndarray or memmap as a lazy feature, limited to ``rows`` if they are passed."""

    def __init__(self, array: np.ndarray, rows: np.ndarray | None = None) -> None:
        self._array, self._rows = array, rows
        self.shape = (len(array if rows is None else rows), *array.shape[1:])
        self.dtype = array.dtype

    def blocks(self) -> Iterator[Block]:
        width = self.n_columns
        for chosen in self._block_slices():
            values = np.asarray(self._array[chosen if self._rows is None else self._rows[chosen]])
            yield Block(np.arange(chosen.start, chosen.stop), slice(0, width), values.reshape(len(values), width))

    def _take(self, rows: np.ndarray) -> LazyFeature:
        return ArrayFeature(self._array, rows if self._rows is None else self._rows[rows])


class Ones(ArrayFeature):
    """A feature whose values are all 1, which separates the image from the caption in a joined feature."""

    def __init__(self, n_rows: int, width: int) -> None:
        super().__init__(np.broadcast_to(np.float32(1), (n_rows, width)))

    def _take(self, rows: np.ndarray) -> LazyFeature:
        return Ones(len(rows), self.n_columns)

    def distinct(self) -> tuple[LazyFeature, np.ndarray]:
        return Ones(min(len(self), 1), self.n_columns), np.zeros(len(self), np.intp)

    def fingerprint(self) -> str:
        return f"ones{self.shape}"


class Join(LazyFeature):
    """Features flattened and laid side by side."""

    def __init__(self, parts: Sequence[LazyFeature], dtype: DTypeLike | None = None) -> None:
        self._joined = [leaf for part in parts for leaf in part.parts()]
        self.shape = (len(parts[0]), sum(part.n_columns for part in parts))
        self.dtype = np.result_type(*(part.dtype for part in parts)) if dtype is None else np.dtype(dtype)

    def blocks(self) -> Iterator[Block]:
        shift = 0
        for part in self._joined:
            for rows, columns, values in part.blocks():
                yield Block(rows, slice(columns.start + shift, columns.stop + shift), values)
            shift += part.n_columns

    def _take(self, rows: np.ndarray) -> LazyFeature:
        return Join([part.take(rows) for part in self._joined], self.dtype)

    def parts(self) -> list[LazyFeature]:
        return list(self._joined)

    def fingerprint(self) -> str | None:
        return _combined_digest([part.fingerprint() for part in self._joined])


class Stack(LazyFeature):
    """Features of one width, one below the other, limited to ``rows`` of the whole if they are passed."""

    def __init__(self, sources: Sequence[LazyFeature], rows: np.ndarray | None = None) -> None:
        self._sources = sources
        self._starts = np.cumsum([0, *map(len, sources)])
        self._rows = np.arange(self._starts[-1]) if rows is None else rows
        self.shape = (len(self._rows), *sources[0].shape[1:])
        self.dtype = np.result_type(*{source.dtype for source in sources})

    def blocks(self) -> Iterator[Block]:
        for places, source in self._by_source():
            for rows, columns, values in source.blocks():
                yield Block(places[rows], columns, values if source.dtype == self.dtype else values.astype(self.dtype))

    def _take(self, rows: np.ndarray) -> LazyFeature:
        return Stack(self._sources, self._rows[rows])

    def distinct(self) -> tuple[LazyFeature, np.ndarray]:
        uniques, inverse, start = [], np.empty(len(self), np.intp), 0
        for places, source in self._by_source():
            unique, within = source.distinct()
            uniques.append(unique)
            inverse[places] = start + within
            start += len(unique)
        return Stack(uniques) if uniques else self, inverse

    def fingerprint(self) -> str | None:
        digests = [source.fingerprint() for source in self._sources]
        return _combined_digest([*digests, xxhash.xxh3_64_hexdigest(self._rows.tobytes())])

    def _by_source(self) -> Iterator[tuple[np.ndarray, LazyFeature]]:
        """Yield, for each source in use, the places of its rows in the stack and those rows."""
        owners = np.searchsorted(self._starts, self._rows, side="right") - 1
        order = np.argsort(owners, kind="stable")
        numbers, firsts = np.unique(owners[order], return_index=True)
        for number, places in zip(numbers, np.split(order, firsts)[1:], strict=True):
            yield places, self._sources[number].take(self._rows[places] - self._starts[number])


class Spool:
    """Copies of batches of rows, in a temporary file that goes when they do."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._batches: list[tuple[tuple[int, ...], np.dtype, int]] = []

    def add(self, array: np.ndarray) -> None:
        self._batches.append((array.shape, array.dtype, self._file.tell()))
        np.ascontiguousarray(array).tofile(self._file)

    def batches(self) -> list[np.ndarray]:
        """Return the copies, mapped from the file."""
        mapped = mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ) if self._batches else None
        return [np.ndarray(shape, dtype, mapped, offset) for shape, dtype, offset in self._batches]


def as_lazy(X: LazyFeature | ArrayLike) -> LazyFeature:
    """Return ``X`` itself if it is lazy, or else a wrapper that copies nothing."""
    return X if isinstance(X, LazyFeature) else ArrayFeature(np.asarray(X))


def stacked(upper: LazyFeature, lower: LazyFeature) -> LazyFeature:
    """Return the rows of ``upper``, then those of ``lower``. Two joins are stacked part by part, and stay a join."""
    parts = [Stack(pair) for pair in zip(upper.parts(), lower.parts(), strict=True)]
    return parts[0] if len(parts) == 1 else Join(parts, upper.dtype)


def row_slices(n_rows: int, size: int) -> list[slice]:
    """Return consecutive runs of ``size`` rows, or of one row if ``size`` is 0."""
    return [slice(start, min(start + max(1, size), n_rows)) for start in range(0, n_rows, max(1, size))]


def sized_slices(sizes: np.ndarray, total: int) -> list[slice]:
    """Return consecutive runs of rows whose ``sizes`` add up to about ``total``."""
    runs = sizes.cumsum() // total
    cuts = np.flatnonzero(runs[1:] != runs[:-1]) + 1
    return [slice(*ends) for ends in pairwise([0, *cuts.tolist(), len(sizes)])]


def row_chunks(X: LazyFeature, size: int) -> Iterator[tuple[slice, LazyFeature]]:
    """Yield ``(rows, X.take(rows))`` for each of the ``row_slices``."""
    return ((rows, X if size >= len(X) else X.take(rows)) for rows in row_slices(len(X), size))


def whole_rows(X: LazyFeature, memory: int = 4 * BLOCK_BYTES) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield row numbers and their flattened values, which must not be written to, until every row has come once.

    Blocks that hold whole rows pass as they are. The rows of a join or a sequence are put together, about
    ``memory`` bytes at a time, in the order in which the widest part stores them, so that few blocks are read twice.
    """
    left = np.ones(len(X), bool)
    for rows, _, values in takewhile(lambda block: block.values.shape[1] == X.n_columns, X.blocks()):
        left[rows] = False
        yield rows, values
    if left.any():
        order = np.argsort(max(X.parts(), key=lambda part: part.n_columns).distinct()[1], kind="stable")
        order = order[left[order]]
        for chosen in row_slices(len(order), memory // max(1, X.n_columns * X.dtype.itemsize)):
            yield order[chosen], np.asarray(X.take(order[chosen])).reshape(-1, X.n_columns)


def gathered(batches: Iterable[tuple[np.ndarray, ...]], least: int = 1024) -> Iterator[tuple[np.ndarray, ...]]:
    """Yield batches of equally long arrays, with small ones joined until they have ``least`` rows."""
    waiting: list[tuple[np.ndarray, ...]] = []
    for batch in batches:
        waiting.append(batch)
        if sum(len(each[0]) for each in waiting) >= least:
            yield tuple(map(np.concatenate, zip(*waiting, strict=True))) if len(waiting) > 1 else batch
            waiting = []
    if any(len(each[0]) for each in waiting):
        yield tuple(map(np.concatenate, zip(*waiting, strict=True)))


def _combined_digest(digests: list[str | None]) -> str | None:
    return None if None in digests else xxhash.xxh3_128_hexdigest(repr(digests).encode())
