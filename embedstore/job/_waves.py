"""Planning an encoder's work in *waves* of rows, so that the model starts at once and memory stays bounded.

For each wave, the rows become distinct items, and every item that is new to a feature gets a place in its blocks.
The first wave also takes in the stored rows that an earlier job left unfinished. Nothing is written here.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import pairwise

import numpy as np

from .._errors import InputError
from ..encoders._interface import Encoder, Feature
from ..store._format import FeatureRecord
from ..store._reader import BlockReader
from ._items import DistinctItems, ItemSource, Places
from ._rows import JobRows
from ._work import Output, Work, entry_counts

# Waves double from the first size to the last. Long captions make them shorter.
FIRST_WAVE_ROWS = 1 << 14
WAVE_ROWS = 1 << 16
_WAVE_CHARACTERS = 1 << 23


@dataclass
class Target:
    """A feature that the job is to fill, as it is before the job."""

    feature: Feature
    # A stored feature's record lists its damaged blocks as pending. A new one's lists no block.
    record: FeatureRecord
    reader: BlockReader | None = None
    n_damaged: int = 0
    # The table's rows whose stored place still waits for its values.
    lacking: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))

    @property
    def n_covered(self) -> int:
        """The number of the store's rows that have a place already."""
        return self.record.n_rows if self.reader else 0


@dataclass(frozen=True)
class Growth:
    """What one wave does to one feature."""

    name: str
    # The number of entries of each new item, in the order of their places.
    counts: np.ndarray
    # The row arrays, such as `index`, from the store's row `start` on.
    start: int
    arrays: dict[str, np.ndarray]
    # The blocks that the model fills, and the pending ones that no row needs any longer.
    blocks: list[int]
    unused: list[int]
    # The blocks that the feature then has, the items to encode, and the rows that wait for them.
    n_blocks: int
    n_items: int
    n_rows: int


@dataclass(frozen=True)
class Wave:
    """An encoder's work on some rows, and how its features grow by it."""

    work: Work
    growths: list[Growth]
    # The number of rows in it, and the number that later waves will take.
    n_rows: int
    n_later_rows: int
    # The rows whose caption has no words, and those whose caption is cut short.
    blank_rows: np.ndarray
    cut_rows: np.ndarray


@dataclass(frozen=True)
class Stream:
    """The waves of one encoder, for all the features that it makes."""

    encoder: Encoder
    columns: tuple[str, ...]
    targets: dict[str, Target]
    source: ItemSource
    rows: JobRows

    @property
    def numbers(self) -> np.ndarray:
        """The store's number for each of the table's rows."""
        return self.rows.numbers

    def waves(self, first_size: int = 0) -> Iterator[Wave]:
        """Plan one wave after another. ``first_size`` gives the first another number of rows than usual."""
        start = int(np.searchsorted(self.numbers, min(target.n_covered for target in self.targets.values())))
        ends = self._ends(start, first_size or FIRST_WAVE_ROWS)
        # Some stored rows go along, which shows whether they are still tokenised as they were.
        stored = np.flatnonzero(self.rows.merged.in_input[:start] | self.rows.is_whole)[-FIRST_WAVE_ROWS:]
        lacking = [target.lacking for target in self.targets.values()]
        rows = np.unique(np.concatenate([stored, *lacking, np.arange(start, ends[0])]))
        distinct = self.source.distinct(self.encoder, self.columns, rows)
        placers = [_Placer(self, name, distinct.keys if len(ends) == 1 else None) for name in self.targets]
        yield self._wave(0, rows, ends[0], distinct, placers)
        for number, (first, stop) in enumerate(pairwise(ends), 1):
            rows = np.arange(first, stop)
            yield self._wave(number, rows, stop, self.source.distinct(self.encoder, self.columns, rows), placers)

    def keys(self, rows: np.ndarray) -> np.ndarray:
        """The keys of these rows' items, worked out a wave at a time."""
        parts = np.split(rows, range(WAVE_ROWS, len(rows), WAVE_ROWS))
        return np.concatenate([self.source.keys(self.encoder, self.columns, part) for part in parts])

    def _ends(self, start: int, first_size: int) -> list[int]:
        """The row at which each wave ends."""
        ends: list[int] = []
        n_rows, size = len(self.numbers), first_size
        characters = np.cumsum(self.source.characters()) if n_rows - start > size else None
        while not ends or start < n_rows:
            stop = min(start + size, n_rows)
            if characters is not None and ends:
                stop = min(stop, int(np.searchsorted(characters, characters[start] + _WAVE_CHARACTERS, "right")))
            ends.append(start := stop)
            size = min(2 * size, WAVE_ROWS)
        return ends

    def _wave(
        self, number: int, rows: np.ndarray, stop: int, distinct: DistinctItems, placers: list["_Placer"]
    ) -> Wave:
        outputs, growths = zip(*(placer.grow(rows, stop, distinct, number == 0) for placer in placers), strict=True)
        work = Work(self.encoder, distinct.items, self.numbers[distinct.first_rows], list(outputs), number)
        blank, cut = rows[distinct.blank[distinct.of_row]], rows[distinct.cut[distinct.of_row]]
        return Wave(work.wanted(), list(growths), len(rows), len(self.numbers) - stop, blank, cut)


class _Placer:
    """Gives a feature's items their places, wave after wave. ``only_keys`` are all that it will meet, if known."""

    def __init__(self, stream: Stream, name: str, only_keys: np.ndarray | None) -> None:
        self._stream, self._name, self._target = stream, name, stream.targets[name]
        self._record, self._places = self._target.record, Places()
        # The table's rows before this one have a place.
        self._covered = int(np.searchsorted(stream.numbers, self._target.n_covered))
        self._replaced = self._replaced_photos()
        # A feature that was copied from a format 1 store gains the keys of all its rows when it first grows.
        self._lacks_keys = self._record.version > 1 and "item_keys" not in self._record.arrays
        if self._target.reader and (self._covered < len(stream.numbers) or len(self._replaced)):
            self._learn_stored_places(self._target.reader, only_keys)

    def grow(self, rows: np.ndarray, stop: int, distinct: DistinctItems, is_first: bool) -> tuple[Output, Growth]:
        """Place the items of ``rows``, and extend the feature up to the table's row ``stop``."""
        counts = entry_counts(self._target.feature, distinct.items)
        places = self._known_places(rows, distinct, counts)
        new = (places[:, 0] < 0) & (counts > 0)
        self._record, offsets = self._record.place(counts[new])
        places[new, 0], places[counts == 0, 0], places[:, 1] = offsets, 0, counts
        self._places.add(distinct.keys[new], places[new])

        wanted = ~self._record.holds(places[:, 0]) & (counts > 0) if is_first and self._record.blocks else new
        blocks = np.unique(places[wanted, 0] // self._record.capacity).tolist()
        start, arrays = self._row_arrays(rows, stop, places[distinct.of_row], distinct.keys[distinct.of_row], is_first)
        growth = Growth(
            self._name,
            counts[new],
            start,
            arrays,
            blocks,
            unused=sorted(set(self._record.pending) - set(blocks)) if is_first else [],
            n_blocks=len(self._record.blocks),
            n_items=int(wanted.sum()),
            n_rows=int(wanted[distinct.of_row].sum()),
        )
        output = Output(self._name, self._target.feature, self._record.block(0), np.where(wanted, places[:, 0], -1))
        return output, growth

    def _known_places(self, rows: np.ndarray, distinct: DistinctItems, counts: np.ndarray) -> np.ndarray:
        """The offset and length of each item that has a place already, and -1 for the others."""
        places = self._places.find(distinct.keys)
        differ = ((places[:, 0] >= 0) & (places[:, 1] != counts)).any()
        if reader := self._target.reader:
            numbers = self._stream.numbers[rows]
            stored = (numbers < self._target.n_covered) & ~np.isin(rows, self._replaced)
            items, index = distinct.of_row[stored], reader.take("index", numbers[stored])
            places[items, 0], places[items, 1] = index[:, 0], counts[items]
            differ |= not np.array_equal(places[items], index)
        if differ:
            raise InputError(
                f"The stored rows of '{self._name}' were tokenised differently than they are here. Use the library "
                "versions that `embedstore info --json` lists, or remove the feature and embed it again."
            )
        return places

    def _row_arrays(
        self, rows: np.ndarray, stop: int, index: np.ndarray, keys: np.ndarray, is_first: bool
    ) -> tuple[int, dict[str, np.ndarray]]:
        """The store's first row whose arrays change, and the arrays from it on, given those of ``rows``."""
        stream, reader, start = self._stream, self._target.reader, self._covered
        added = (start <= rows) & (rows < stop)
        arrays = {"index": index[added], "item_keys": keys[added]}
        self._covered = max(start, stop)
        replaced = self._replaced if is_first else self._replaced[:0]
        if reader and (len(replaced) or (self._lacks_keys and added.any())):
            earlier = np.arange(start)
            stored = {"index": reader.take("index", earlier), "item_keys": stream.keys(earlier)}
            stored["index"][replaced] = index[np.searchsorted(rows, replaced)]
            start, arrays = 0, {name: np.concatenate([stored[name], arrays[name]]) for name in arrays}
            self._lacks_keys = False
        if start == self._covered:
            return 0, {}
        if "image" in stream.columns and (photos := stream.source.photos):
            arrays["image_keys"] = photos.digests(np.arange(start, self._covered))
        return int(stream.numbers[start]), arrays

    def _replaced_photos(self) -> np.ndarray:
        """The rows whose photo was replaced while they waited for their turn. They give up their places."""
        rows, reader, photos = self._target.lacking, self._target.reader, self._stream.source.photos
        if not (reader and photos and "image" in self._stream.columns):
            return rows[:0]
        return rows[(reader.take("image_keys", self._stream.numbers[rows]) != photos.digests(rows)).any(axis=1)]

    def _learn_stored_places(self, reader: BlockReader, only_keys: np.ndarray | None) -> None:
        """Note where the stored rows' items are. For a small append, those that it repeats are enough."""
        # A format 1 store's index is one chunk, however long.
        step = max(WAVE_ROWS, reader.record.arrays["index"].capacity)
        for start in range(0, reader.record.n_rows, step):
            numbers = np.arange(start, min(start + step, reader.record.n_rows))
            if "item_keys" in reader.record.arrays:
                keys = reader.array("item_keys", start, start + len(numbers))
            else:
                keys = self._stream.keys(numbers)
            useful = ~np.isin(numbers, self._replaced)
            if only_keys is not None:
                useful &= np.isin(_prefixes(keys), _prefixes(only_keys), kind="table")
            self._places.add(keys[useful], reader.take("index", numbers[useful]))


def _prefixes(keys: np.ndarray) -> np.ndarray:
    """The first 22 bits of each key, which are quick to compare, and tell nearly all keys of a wave apart."""
    return np.ascontiguousarray(keys).view(np.uint32)[:, 0] >> 10


def with_feature(wave: Wave, name: str, feature: Feature) -> Wave:
    """The wave, with ``feature`` in place of the one that its output ``name`` was planned with."""
    outputs = [replace(output, feature=feature) if output.name == name else output for output in wave.work.outputs]
    return replace(wave, work=replace(wave.work, outputs=outputs))
