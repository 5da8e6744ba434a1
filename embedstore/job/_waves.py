"""An encoder's work in *waves* of rows, so that the model starts at once and memory stays bounded.

For each wave, the rows become distinct items, and every item that is new to a feature gets a place in its blocks.
The first wave also takes in the stored rows that an earlier job left unfinished. Only `Commits` writes.
"""

import threading
from collections import defaultdict, deque
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from .._errors import InputError
from ..encoders._interface import Encoder
from ..store._format import FeatureRecord
from ..store._reader import BlockReader
from ..store._writer import Staged, Writer
from ._batches import Stopwatch, Work, entry_counts
from ._items import FIRST_WAVE_PHOTOS, DistinctItems, TableItems, as_strings

# Waves double from the first size to the last. Long captions make them shorter.
FIRST_WAVE_ROWS = 1 << 14
WAVE_ROWS = 1 << 16
_WAVE_CHARACTERS = 1 << 23
# Merging takes three times a run's memory, so longer runs of keys stay as they are.
_LONGEST_MERGED_RUN = 1 << 20
_Arrays = dict[str, np.ndarray]


class FeatureBefore(NamedTuple):
    """A feature that the job is to fill, as it is before the job."""

    # A stored feature's record lists its damaged blocks as pending. A new one's lists no block.
    record: FeatureRecord
    reader: BlockReader | None = None
    n_damaged: int = 0
    # The number of the store's rows that have a place already, and those of them that still wait for their values.
    n_placed: int = 0
    lacking: np.ndarray = np.zeros(0, np.int64)


class FeatureAppend(NamedTuple):
    """The index rows and blocks that one wave adds to a feature."""

    # The offset of each of the wave's items in the feature's values, or -1 if it need not be encoded.
    offsets: np.ndarray
    # The entries that its new items take up.
    entries: range
    # The row arrays, such as `index`, from the store's row `start` on.
    start: int
    arrays: _Arrays
    # The blocks that the model fills.
    blocks: list[int]


class Wave(NamedTuple):
    """The distinct items of the table's rows up to ``stop``, and how each feature grows by them."""

    distinct: DistinctItems
    appends: dict[str, FeatureAppend]
    stop: int


class EncoderTask:
    """What one encoder has to do for these ``rows`` of the store. Only its ``first`` wave is planned at once."""

    def __init__(self, encoder: Encoder, before: dict[str, FeatureBefore], items: TableItems, rows: np.ndarray) -> None:
        self.encoder, self.before, self.items, self.numbers = encoder, before, items, rows
        self.features, columns = items.features[encoder], items.columns[encoder]
        self.photos = items.photos if "image" in columns else None
        self.noun = "captions" if not self.photos else "pairs" if "caption" in columns else "photos"
        # The precision in which its features' latest rows were computed, or "" if they have none.
        used = (entry.get("precision") for each in before.values() for entry in each.record.provenance[::-1])
        self.stored_precision: str = next(filter(None, used), "")
        self._first_size = min(FIRST_WAVE_PHOTOS, FIRST_WAVE_ROWS) if self.photos else FIRST_WAVE_ROWS
        # The first wave is made longer until each feature has a block, without which none can be stored.
        while True:
            self.later = self.waves()
            self.first = next(self.later)
            self.n_later_rows = len(rows) - self.first.stop
            empty = [name for name, new in self.first.appends.items() if not (new.entries or before[name].reader)]
            if not empty:
                break
            if not self.n_later_rows:
                raise InputError(f"Every caption is blank, so '{empty[0]}' has nothing to encode. Check the column.")
            self._first_size *= 4

    def waves(self) -> Iterator[Wave]:
        """Plan one wave after another, from the beginning."""
        start = int(np.searchsorted(self.numbers, min(before.n_placed for before in self.before.values())))
        stops = self._stops(start)
        # Some stored rows go along, which shows whether they are still tokenised as they were.
        rows = np.arange(max(0, start - FIRST_WAVE_ROWS), stops[0])
        rows = np.unique(np.concatenate([rows, *(before.lacking for before in self.before.values())]))
        distinct = self.items.distinct(self.encoder, rows)
        placers = {name: _Placer(self, name, distinct.keys if len(stops) == 1 else None) for name in self.before}
        yield Wave(distinct, {name: each.grow(rows, stops[0], distinct) for name, each in placers.items()}, stops[0])
        for start, stop in pairwise(stops):
            distinct = self.items.distinct(self.encoder, rows := np.arange(start, stop))
            yield Wave(distinct, {name: each.grow(rows, stop, distinct) for name, each in placers.items()}, stop)

    def works(self, commits: "Commits", watch: Stopwatch, stopped: threading.Event) -> Generator[Work, None, None]:
        """Yield what the model has to do for each wave. The next is planned on a thread meanwhile."""
        wave: Wave | None = self.first
        blocks = {name: before.record.block(0) for name, before in self.before.items()}
        with ThreadPoolExecutor(1) as planner:
            while wave and not stopped.is_set():
                upcoming, rows = planner.submit(next, self.later, None), self.numbers[wave.distinct.first_rows]
                work = Work(self.encoder, self.features, wave.distinct.items, rows, {}, blocks, commits.add_wave(wave))
                work = work.placed({name: append.offsets for name, append in wave.appends.items()})
                watch.advance(len(wave.distinct.of_row) - len(work.items))  # repeats and stored rows need no model
                if work.features:
                    yield work
                with watch.stage("planning"):
                    wave = upcoming.result()

    def _stops(self, start: int) -> list[int]:
        """The row at which each wave ends."""
        n_rows, size = len(self.numbers), self._first_size
        stops = [start := min(start + size, n_rows)]
        characters = np.cumsum(self.items.characters()) if start < n_rows else np.zeros(0)
        while start < n_rows:
            size, most = min(2 * size, WAVE_ROWS), characters[start] + _WAVE_CHARACTERS
            stops.append(start := min(start + size, int(np.searchsorted(characters, most, "right"))))
        return stops


class _Placer:
    """Gives a feature's items their places, wave after wave. ``only_keys`` are all that it will meet, if known."""

    def __init__(self, task: EncoderTask, name: str, only_keys: np.ndarray | None) -> None:
        self._task, self._name, self._before, self._numbers = task, name, task.before[name], task.numbers
        self._record, self._reader, self._places = self._before.record, self._before.reader, Places()
        # The table's rows before this one have a place.
        self._placed = int(np.searchsorted(self._numbers, self._before.n_placed))
        # The rows whose photo was replaced while they waited for their turn. They give up their places.
        self._replaced = (lacking := self._before.lacking)[:0]
        if self._reader and self._task.photos:
            planned = self._reader.take("image_keys", self._numbers[lacking])
            self._replaced = lacking[(planned != self._task.photos.digests(lacking)).any(axis=1)]
        # A feature from the first release has no keys. It gains those of all its rows when it first grows.
        self._lacks_keys = "item_keys" not in self._record.arrays
        if self._reader and (self._placed < len(self._numbers) or len(self._replaced)):
            self._learn_stored_places(self._reader, only_keys)

    def grow(self, rows: np.ndarray, stop: int, distinct: DistinctItems) -> FeatureAppend:
        """Place the items of ``rows``, and extend the feature up to the table's row ``stop``."""
        counts = entry_counts(self._task.features[self._name], distinct.items)
        places = self._known_places(rows, distinct, counts)
        new = (places[:, 0] < 0) & (counts > 0)
        self._record, offsets = self._record.place(counts[new])
        places[new, 0], places[counts == 0, 0], places[:, 1] = offsets, 0, counts
        self._places.add(distinct.keys[new], places[new])
        wanted, waiting = new.copy(), distinct.of_row[np.isin(rows, self._before.lacking)]
        wanted[waiting] = ~self._record.holds(places[waiting, 0])
        entries = range(offsets[0], self._record.end or 0) if len(offsets) else range(0)
        start, arrays = self._row_arrays(rows, stop, places[distinct.of_row], distinct.keys[distinct.of_row])
        blocks = np.unique(places[wanted, 0] // self._record.capacity).tolist()
        return FeatureAppend(np.where(wanted, places[:, 0], -1), entries, start, arrays, blocks)

    def _known_places(self, rows: np.ndarray, distinct: DistinctItems, counts: np.ndarray) -> np.ndarray:
        """The offset and length of each item that has a place already, and -1 for the others."""
        places = self._places.find(distinct.keys)
        differ = ((places[:, 0] >= 0) & (places[:, 1] != counts)).any()
        if self._reader:
            stored = (self._numbers[rows] < self._before.n_placed) & ~np.isin(rows, self._replaced)
            items, index = distinct.of_row[stored], self._reader.take("index", self._numbers[rows[stored]])
            places[items, 0], places[items, 1] = index[:, 0], counts[items]
            differ |= not np.array_equal(places[items], index)
        if differ:
            raise InputError(
                f"The stored rows of '{self._name}' were tokenised differently than they are here. Use the library "
                "versions that `embedstore info --json` lists, or remove the feature and embed it again."
            )
        return places

    def _row_arrays(self, rows: np.ndarray, stop: int, index: np.ndarray, keys: np.ndarray) -> tuple[int, _Arrays]:
        """The store's first row whose arrays change, and the arrays from it on, given those of ``rows``."""
        start, replaced = self._placed, self._replaced
        added = (start <= rows) & (rows < stop)
        arrays = {"index": index[added], "item_keys": keys[added]}
        self._placed, self._replaced = max(start, stop), replaced[:0]
        if self._reader and (len(replaced) or (self._lacks_keys and added.any())):
            earlier = np.arange(start)
            stored = {"index": self._reader.take("index", earlier), "item_keys": self._keys(earlier)}
            stored["index"][replaced] = index[np.searchsorted(rows, replaced)]
            start, arrays = 0, {name: np.concatenate([stored[name], arrays[name]]) for name in arrays}
            self._lacks_keys = False
        if start == self._placed:
            return 0, {}
        if self._task.photos:
            arrays["image_keys"] = self._task.photos.digests(np.arange(start, self._placed))
        return int(self._numbers[start]), arrays

    def _keys(self, rows: np.ndarray) -> np.ndarray:
        """The keys of these rows' items, worked out a wave at a time."""
        parts = np.split(rows, range(WAVE_ROWS, len(rows), WAVE_ROWS))
        return np.concatenate([self._task.items.read(self._task.encoder, part)[1] for part in parts])

    def _learn_stored_places(self, reader: BlockReader, only_keys: np.ndarray | None) -> None:
        """Note where the stored rows' items are. For a small append, those that it repeats are enough."""
        for start in range(0, reader.record.n_rows, WAVE_ROWS):
            numbers = np.arange(start, stop := min(start + WAVE_ROWS, reader.record.n_rows))
            keys = self._keys(numbers) if self._lacks_keys else reader.array("item_keys", start, stop)
            useful = ~np.isin(numbers, self._replaced)
            if only_keys is not None:
                # Half of a key is quick to compare, and at worst lets a useless one through.
                useful &= pd.Index(keys.view(np.uint64)[:, 0]).isin(only_keys.view(np.uint64)[:, 0])
            self._places.add(keys[useful], reader.take("index", numbers[useful]))


class Places:
    """The offset and length in a feature's values of each item that has a place, by its key, in 32 bytes an item."""

    def __init__(self) -> None:
        # Sorted runs of keys with their places. Runs of like length are merged, so there are few.
        self._runs: list[tuple[np.ndarray, np.ndarray]] = []

    def add(self, keys: np.ndarray, places: np.ndarray) -> None:
        """Note the ``(n, 2)`` places of ``(n, 16)`` keys."""
        keys = as_strings(keys)
        while self._runs and len(self._runs[-1][0]) <= min(2 * len(keys), _LONGEST_MERGED_RUN):
            older_keys, older_places = self._runs.pop()
            keys, places = np.concatenate([older_keys, keys]), np.concatenate([older_places, places])
        if len(keys):
            order = np.argsort(keys, kind="stable")  # which merges sorted stretches in linear time
            self._runs.append((keys[order], places[order]))

    def find(self, keys: np.ndarray) -> np.ndarray:
        """The place of each key, or (-1, -1) if it has none."""
        found = np.full((len(keys), 2), -1, np.int64)
        order = np.argsort(as_strings(keys))  # sorted keys are found with fewer cache misses
        sought = as_strings(keys)[order]
        for run_keys, places in self._runs:
            nearest = np.searchsorted(run_keys, sought).clip(max=len(run_keys) - 1)
            same = run_keys[nearest] == sought
            found[order[same]] = places[nearest[same]]
        return found


def publish_first_waves(writer: Writer, tasks: list[EncoderTask], provenance: dict[Encoder, Any], tidy: bool) -> None:
    """List every feature with its first wave, so that from now on the store shows all that is unfinished.

    With ``tidy``, this completes a job that died in its last steps, even if nothing is new.
    """
    records, unused = [], []
    for task in tasks:
        for name, append in task.first.appends.items():
            record, used = task.before[name].record, provenance.get(task.encoder)
            if (append.blocks or task.n_later_rows) and used is not None and used not in record.provenance:
                record = replace(record, provenance=[*record.provenance, used])
            record = _grown(writer, record, append, task)
            if (projection := task.features[name].projection) is not None and not task.before[name].reader:
                record = writer.with_arrays(record, {"mean": projection[0], "components": projection[1]})
            if record.pending or record != writer.manifest.features.get(name):
                records.append(record)
            # No row needs such a block any longer, as its photos were replaced or skipped.
            unused += [(record, number) for number in set(record.pending) - set(append.blocks)]
    if records or tidy:
        writer.publish(*records)
    for record, number in unused:
        writer.put_block(record.name, number, record.empty_block())


class Commits:
    """Commits one task's blocks, from any thread and in any order. Its first wave must have been published.

    A wave goes on in the last block of the wave before it, so it is published only when all of that wave's blocks
    are committed. Blocks that are ready sooner wait here, staged, and the model does not wait at all.
    """

    def __init__(self, writer: Writer, task: EncoderTask, lock: "threading.Lock") -> None:
        # Tasks that run at the same time share the lock.
        self._writer, self._task, self._lock = writer, task, lock
        # The latest wave to be published, and how many of its blocks are still to come.
        self._wave, self._n_lacking = 0, sum(len(append.blocks) for append in task.first.appends.values())
        self._unpublished: deque[dict[str, FeatureAppend]] = deque()
        self._staged: dict[int, list[tuple[str, Staged]]] = defaultdict(list)

    def add_wave(self, wave: Wave) -> int:
        """Take the next wave, before any of its blocks. Returns the number under which those are to come."""
        with self._lock:
            if wave is not self._task.first:
                self._unpublished.append(wave.appends)
                self._advance()
            return self._wave + len(self._unpublished)

    def add_block(self, wave: int, name: str, block: Staged) -> None:
        with self._lock:
            self._staged[wave].append((name, block))
            self._advance()

    def _advance(self) -> None:
        writer = self._writer
        while True:
            for name, block in self._staged.pop(self._wave, []):
                writer.commit(name, block)
                self._n_lacking -= 1
            if self._n_lacking or not self._unpublished:
                return
            appends, records = self._unpublished.popleft(), writer.manifest.features
            # Should this fail, the count never reaches zero, and no later wave is published over the gap.
            self._n_lacking = -1
            writer.publish(*(_grown(writer, records[name], append, self._task) for name, append in appends.items()))
            self._wave, self._n_lacking = self._wave + 1, sum(len(append.blocks) for append in appends.values())


def _grown(writer: Writer, record: FeatureRecord, append: FeatureAppend, task: EncoderTask) -> FeatureRecord:
    """Write a wave's row arrays, and return the record that lists them and its blocks."""
    if append.entries:
        record = record.extended(append.entries.start, append.entries.stop)
    if append.arrays:
        record = writer.with_arrays(record, append.arrays, append.start)
    return replace(record, planned_rows=int(task.numbers[-1]) + 1 if record.n_rows <= task.numbers[-1] else 0)
