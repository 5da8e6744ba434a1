"""Batches of features and columns for a training loop, shuffled in bounded memory.

Reading one row costs as much as reading its whole block, so an epoch is shuffled in two steps. *Runs* of rows that are
stored together are put in a random order, in which any stretch draws evenly on all parts of the store. That order is
cut into *windows* that fit in memory, and the rows of each window are shuffled.
"""

import copy
import math
import multiprocessing
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import pairwise
from multiprocessing.context import get_spawning_popen
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from .._arrays.lazy import Block, LazyFeature
from .._arrays.ranges import parse_size, whole_number
from .._errors import InputError, UnknownFeatureError
from ._reader import BlockReader, StoredFeature

if TYPE_CHECKING:
    from ._store import Store

# A window draws on at least about this many places in the store.
_STRATA = 64


class Batches:
    """One epoch of batches, from :meth:`Store.batches`. It has a length, and can be iterated over again.

    ``DataLoader(batches, batch_size=None, num_workers=4)`` divides it among the workers, and gives tensors.
    """

    def __init__(
        self,
        store: "Store",
        names: Sequence[str],
        batch_size: int,
        shuffle: bool,
        seed: int,
        rows: ArrayLike | slice | None,
        drop_last: bool,
        rank: int,
        world_size: int,
        memory: int | str,
    ) -> None:
        batch_size = whole_number("`batch_size`", batch_size, 1)
        self._world_size = whole_number("`world_size`", world_size, 1)
        self._rank, self._seed = whole_number("`rank`", rank, 0, world_size), whole_number("`seed`", seed, 0)
        self._shuffle, self._epoch, self._names = shuffle, _SharedEpoch(0), list(names)
        if not self._names or not all(isinstance(name, str) for name in self._names):
            raise InputError(f"`names` takes the names of one or more features or columns, not {names!r}.")
        self._rows = np.empty(0, np.intp)
        with suppress(IndexError):
            chosen = slice(None) if rows is None else rows if isinstance(rows, slice) else np.asarray(rows)
            self._rows = np.arange(len(store))[chosen].reshape(-1)
        if not len(self._rows):
            raise InputError(f"`rows` must choose some of the {len(store):,} rows, by their numbers or by a mask.")
        in_table, others = store.columns(), [name for name in self._names if name not in store.records]
        self._columns = {name: store.read_columns([name])[name] for name in others if name in in_table}
        try:
            self._features = {n: store[n] for n in self._names if not (n in others and n in [*in_table, "row"])}
        except UnknownFeatureError as error:
            raise UnknownFeatureError(f"{error} Its columns are: {', '.join(in_table)}.") from None

        # The features that wait in a window without their padding.
        self._padded: set[str] = set()
        row_bytes = 0.0
        stored_bytes: dict[BlockReader, float] = {}
        for name, X in self._features.items():
            # This refuses now, and not in mid-epoch, rows that a feature lacks.
            readers = map(store.reader, store.parts(name))
            parts = {each: each.entries(self._rows)[:, 1].mean() * each.record.layout.entry_bytes for each in readers}
            stored_bytes |= parts
            size: float = X.n_columns * X.dtype.itemsize
            if sum(parts.values()) < size and any(reader.record.layout.positions for reader in parts):
                size = sum(parts.values())
                self._padded.add(name)
            row_bytes += size
        # The runs follow the blocks of the stored feature that costs most to read.
        self._largest = max(stored_bytes, key=stored_bytes.__getitem__, default=None)
        self._window_batches = max(1, int(parse_size(memory) / max(1, row_bytes) / batch_size))
        self._window_rows = self._window_batches * batch_size
        self._edges = _batch_edges(len(self._rows), batch_size, drop_last, rank, world_size)
        # The epoch that is being read with this rank's rows in its order, and the turn that would go on with it.
        self._order: tuple[int, np.ndarray] | None = None
        self._next_turn: int | None = None
        # The numbers of the batches that are in memory, and what `_read` gave for them.
        self._window: tuple[range, dict[str, Any]] = range(0), {}

    def set_epoch(self, epoch: int) -> None:
        """Choose another order for the next iteration. Every rank must pass the same number.

        A DataLoader's workers follow it, even if they are persistent.

        Parameters
        ----------
        epoch : int
            From 0, which is the order before any call.
        """
        self._epoch.set(whole_number("`epoch`", epoch, 0))
        self._next_turn = None

    def __len__(self) -> int:
        return len(self._edges) - 1

    def __iter__(self) -> Iterator[dict[str, np.ndarray]]:
        worker, n_workers = _worker()
        # A copy has an epoch of its own, and a window that is freed when the iteration ends.
        return map(copy.copy(self).__getitem__, range(worker, len(self), n_workers))

    def __getitem__(self, turn: int) -> dict[str, np.ndarray]:
        """The batch that is due at this turn. DataLoader's workers take turns, and each has a stretch of the epoch."""
        n_workers = _worker()[1]
        step, worker = divmod(range(len(self))[turn], n_workers)
        each, extra = divmod(len(self), n_workers)
        first, end = (place * each + min(place, extra) for place in (worker, worker + 1))
        number = first + step
        # A worker learns of a new epoch only between two passes, as a change within one would repeat some rows.
        if not self._order or (turn != self._next_turn and self._order[0] != self._epoch.get()):
            epoch = self._epoch.get()
            self._order, self._window = (epoch, self._rows_in_order(epoch)), (range(0), {})
        self._next_turn = turn + n_workers
        numbers, window = self._window  # read once, as another thread may replace it
        if number not in numbers:
            numbers, window = self._window = range(0), {}  # so that two windows are never in memory
            numbers = range(number, min(end, (number // self._window_batches + 1) * self._window_batches))
            edges = self._edges[numbers.start : numbers.stop + 1]
            window = self._read(self._order[1][edges[0] : edges[-1]], edges - edges[0])
            self._window = numbers, window
        start, stop = self._edges[number : number + 2] - self._edges[numbers.start]
        batch = {}
        for name, values in window.items():
            if name in self._padded:
                batch[name] = np.zeros((stop - start, *self._features[name].shape[1:]), self._features[name].dtype)
                for rows, columns, part in values[number - numbers.start]:
                    batch[name].reshape(stop - start, -1)[rows, columns] = part
            else:
                batch[name] = values[start:stop].copy()  # a view that the caller keeps would keep the whole window
        return batch

    def __getstate__(self) -> dict[str, Any]:
        """A copy keeps nothing that was read. It shares the epoch only if it is for a process that is spawned."""
        return vars(self) | {"_epoch": copy.copy(self._epoch), "_order": None, "_window": (range(0), {})}

    def _rows_in_order(self, epoch: int) -> np.ndarray:
        """This rank's rows, in the order of an epoch."""
        random, rows = np.random.default_rng([self._seed, epoch]), self._rows
        if self._shuffle:
            rows = random.permutation(rows)
            if self._largest and len(rows) > self._window_rows:
                window_rows = min(self._window_rows, math.ceil(len(rows) / self._world_size))
                rows = _by_runs(rows, self._largest, window_rows, random)
        rows = np.array_split(rows, self._world_size)[self._rank].copy()
        for start in range(0, len(rows) if self._shuffle else 0, self._window_rows):
            random.shuffle(rows[start : start + self._window_rows])
        return rows

    def _read(self, rows: np.ndarray, edges: np.ndarray) -> dict[str, Any]:
        """Read rows that ``edges`` cut into batches: an array for each name, or if padded, its blocks."""
        window: dict[str, Any] = dict.fromkeys(self._names, rows)  # which is right for "row"
        window |= {name: column.take(rows).to_numpy() for name, column in self._columns.items()}
        for name, X in self._features.items():
            window[name] = _blocks_by_batch(X.take(rows), edges) if name in self._padded else np.asarray(X.take(rows))
            if isinstance(X, StoredFeature) and X.reader.record.layout.positions:
                window[f"{name}_lengths"] = X.reader.entries(rows)[:, 1]
        return window


class _SharedEpoch:
    """The epoch's number in shared memory, where workers see it change after they were forked or spawned."""

    def __init__(self, number: int) -> None:
        self._memory, self._owner = multiprocessing.RawValue("Q", number), os.getpid()

    def get(self) -> int:
        return self._memory.value

    def set(self, number: int) -> None:
        # A process that sets an epoch of its own stops following its parent, and must not disturb it.
        if self._owner != os.getpid():
            self._memory, self._owner = multiprocessing.RawValue("Q"), os.getpid()
        self._memory.value = number

    def __reduce__(self) -> Any:
        """Only a process that is being spawned can be given the memory. Any other copy starts from the number."""
        return _SharedEpoch, (self.get(),), vars(self) if get_spawning_popen() else None


def _worker() -> tuple[int, int]:
    """This process's number among a DataLoader's workers, and their count. Torch is asked only if it is in use."""
    data = sys.modules.get("torch.utils.data")
    info = data.get_worker_info() if data else None
    return (info.id, info.num_workers) if info else (0, 1)


def _batch_edges(n_rows: int, batch_size: int, drop_last: bool, rank: int, world_size: int) -> np.ndarray:
    """Where each of a rank's batches starts among its rows, and where the last ends.

    Ranks wait for each other at every step, so they get equally many batches: one that is a row short divides its last.
    """
    if drop_last:
        return np.arange(n_rows // world_size // batch_size + 1) * batch_size
    n_batches = math.ceil(math.ceil(n_rows / world_size) / batch_size)
    if n_rows // world_size < n_batches:
        raise InputError(
            f"{n_rows:,} rows do not give {world_size} ranks equally many batches of up to {batch_size}. "
            "Pass `drop_last=True`, or a larger `batch_size`."
        )
    own, numbers = n_rows // world_size + (rank < n_rows % world_size), np.arange(n_batches + 1)
    return np.minimum(numbers * batch_size, own - (n_batches - numbers))


def _by_runs(rows: np.ndarray, reader: BlockReader, window_rows: int, random: np.random.Generator) -> np.ndarray:
    """``rows`` with those of each run together, and the runs in an order that visits every stratum in turn."""
    offsets, capacity = reader.entries(rows)[:, 0], reader.record.capacity
    n_blocks = np.count_nonzero(np.bincount(offsets // capacity))
    # A run is a block, or a share of one where a window holds too few blocks to mix well.
    shares = max(1, round(_STRATA * len(rows) / n_blocks / window_rows))
    runs = offsets // capacity * shares + np.arange(len(rows)) % shares
    used = np.flatnonzero(np.bincount(runs))
    times = np.zeros(used[-1] + 1)
    for stratum in np.array_split(used, min(_STRATA, len(used))):
        times[stratum] = (random.permutation(len(stratum)) + random.random(len(stratum))) / len(stratum)
    return rows[np.argsort(times[runs], kind="stable")]


def _blocks_by_batch(X: LazyFeature, edges: np.ndarray) -> list[list[Block]]:
    """The values of ``X`` without their padding, for each batch. A block's rows count from its batch's start."""
    batches: list[list[Block]] = [[] for _ in pairwise(edges)]
    for rows, columns, values in X.blocks():
        order = np.argsort(rows)
        rows, values = rows[order], values[order]
        cuts = np.searchsorted(rows, edges)
        for number in np.flatnonzero(np.diff(cuts)):
            inside = slice(cuts[number], cuts[number + 1])
            batches[number].append(Block(rows[inside] - edges[number], columns, values[inside]))
    return batches
