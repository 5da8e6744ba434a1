"""A job's plan: its features, checked against the store, and each encoder's first wave. Nothing is written here."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain

import numpy as np

from .._errors import InputError
from .._io.urls import Location
from .._names import split_reduction
from ..encoders._interface import Encoder, Feature
from ..encoders._registry import Request, build_features
from ..store._format import BLOCK_BYTES, FeatureRecord, Layout
from ..store._reader import BlockReader
from ..store._store import Store
from ..table._table import Table
from ._items import ItemSource
from ._photos import row_photos
from ._rows import JobRows
from ._waves import Stream, Target, Wave

# A block is also the most work that an interruption loses.
VECTORS_PER_BLOCK = 512
TOKENS_PER_BLOCK = 1 << 15
# What a row adds to a feature's index and keys, at most.
_ROW_ARRAY_BYTES = 48
_BLANK, _CUT = "have no words", "are too long, and only their start is encoded"


@dataclass
class Size:
    """How much of a feature there is to do."""

    # The distinct items to encode, and the rows that wait for them.
    n_items: int = 0
    n_rows: int = 0
    # The blocks to write, those that the feature will have, and the bytes to write.
    n_pending: int = 0
    n_blocks: int = 0
    nbytes: int = 0
    # An estimate takes every row after the first wave for a new item.
    is_estimate: bool = False


@dataclass
class Task:
    """What one encoder has to do. Its first wave is planned, and the others are planned as they are asked for."""

    stream: Stream
    first: Wave
    later: Iterator[Wave]

    @property
    def needs_model(self) -> bool:
        return bool(self.first.work.outputs or self.first.n_later_rows)

    @property
    def noun(self) -> str:
        columns = self.stream.columns
        return "captions" if "image" not in columns else "pairs" if "caption" in columns else "photos"


class CaptionNotes:
    """Counts the captions that have no words or are cut short, as the waves go by."""

    def __init__(self, table: Table) -> None:
        self._table = table
        # The number of such rows and the first of them, by encoder and by what is wrong.
        self._found: dict[tuple[Encoder, str], tuple[int, int]] = {}

    def count(self, wave: Wave) -> Wave:
        """Count a wave's captions, and return it."""
        for rows, what in ((wave.blank_rows, _BLANK), (wave.cut_rows, _CUT)):
            if len(rows):
                count, first = self._found.get((wave.work.encoder, what), (0, rows[0]))
                self._found[wave.work.encoder, what] = (count + len(rows), first)
        return wave

    def lines(self, only_cut: bool = False) -> list[str]:
        lines = [
            f"{count:,} of the captions {what} (the first: {self._table.where(first)})."
            for (_, what), (count, first) in self._found.items()
            if what == _CUT or not only_cut
        ]
        return list(dict.fromkeys(lines))


@dataclass
class Plan:
    """The rows, each encoder's task, and each feature's target and size by name."""

    rows: JobRows
    tasks: list[Task]
    notes: CaptionNotes
    sizes: dict[str, Size] = field(default_factory=dict)

    @property
    def targets(self) -> dict[str, Target]:
        return {name: target for task in self.tasks for name, target in task.stream.targets.items()}

    @property
    def nbytes(self) -> int:
        return sum(size.nbytes for size in self.sizes.values())

    @property
    def is_estimate(self) -> bool:
        return any(size.is_estimate for size in self.sizes.values())

    def count_exactly(self) -> None:
        """Replace the estimates by planning every wave, which takes as long as tokenising the whole table."""
        self.notes = CaptionNotes(self.rows.table)
        for task in self.tasks:
            waves = task.stream.waves() if task.first.n_later_rows else [task.first]
            self.sizes |= _sizes(task.stream, map(self.notes.count, waves))

    def later_waves(self, task: Task) -> Iterator[Wave]:
        """The task's waves after the first. Their captions are counted in `notes`, unless that has been done."""
        return map(self.notes.count, task.later) if self.is_estimate else task.later


def make_plan(
    rows: JobRows, wanted: Sequence[Request], folders: Sequence[Location], normalise: bool, first_size: int = 0
) -> Plan:
    """Plan the ``wanted`` features for the rows. What their store has committed is not encoded again."""
    table, store = rows.table, rows.store
    for request in wanted:
        for column in request.columns:
            table.require(column, request.name)
    stored = {r.name: _checked_reader(store, r.name, rows) for r in wanted if store and r.name in store.features}
    photos = None
    if names := [request.name for request in wanted if "image" in request.columns]:
        needed = np.any([_rows_to_do(stored[n][0] if n in stored else None, rows) for n in names], axis=0)
        photos = row_photos(rows.merged, folders or table.folders, store, rows.numbers, needed)

    identities = {name: reader.record.identity for name, (reader, _) in stored.items()}
    features = build_features(wanted, normalise, identities)
    groups: dict[tuple[Encoder, tuple[str, ...]], dict[str, Target]] = {}
    for request in wanted:
        feature = features[request.name]
        if store and request.name in stored:
            target = _stored_target(store, request, feature, *stored[request.name])
        else:
            capacity = _capacity(feature.layout)
            record = FeatureRecord(request.name, feature.layout, capacity, identity=feature.identity)
            target = Target(feature, record)
        groups.setdefault((feature.encoder, request.columns), {})[request.name] = target

    n_normalising = sum(encoder.normalise and "caption" in columns for encoder, columns in groups)
    source = ItemSource(table, photos, shared=n_normalising > 1)
    plan = Plan(rows, [], CaptionNotes(table))
    for (encoder, columns), targets in groups.items():
        task = _task(Stream(encoder, columns, targets, source, rows), first_size)
        plan.tasks.append(task)
        plan.sizes |= _sizes(task.stream, [plan.notes.count(task.first)])
        if task.first.n_later_rows:
            _add_estimates(plan.sizes, task)
    return plan


def _checked_reader(store: Store, name: str, rows: JobRows) -> tuple[BlockReader, int]:
    """A stored feature's reader, to which its damaged blocks are pending, and the number of those."""
    reader = store.reader(name)
    if not reader.record.identity:
        raise InputError(
            f"{store.path} has a '{name}' that was not made by `embed`. Remove it, or to store both, "
            "give this one another name with the option name=NEW."
        )
    damaged = [number for number, fault in reader.faults() if fault] if rows.is_whole else []
    reader.record = reader.record.without_blocks(damaged)
    return reader, len(damaged)


def _rows_to_do(reader: BlockReader | None, rows: JobRows) -> np.ndarray:
    """A mask of the table's rows that a feature has no values for."""
    to_do = rows.numbers >= (reader.record.n_rows if reader else 0)
    if reader:
        to_do[reader.lacking()] = True
    return to_do


def _stored_target(store: Store, request: Request, feature: Feature, reader: BlockReader, n_damaged: int) -> Target:
    """Refuse to mix values of two kinds under one name, and go on with the stored projection if there is one."""
    old, new = reader.record.identity, feature.identity
    if changes := [f"{key} {old.get(key)} (now {new.get(key)})" for key in old | new if old.get(key) != new.get(key)]:
        pinned = {"revision": old["revision"]} if old.get("model", "local") != "local" else {}
        same = request.spelled(**pinned, name=split_reduction(request.name)[0])
        both = request.spelled(name="NEW")
        raise InputError(
            f"{store.path} holds '{request.name}' made with a different {'; '.join(changes)}. To go on with it, use "
            f"the stored settings under its name: `features={same!r}`. To store both: `features={both!r}`."
        )
    if request.token_dims is not None:
        feature = replace(feature, projection=(reader.array("mean"), reader.array("components")))
    return Target(feature, reader.record, reader, n_damaged, reader.lacking())


def _capacity(layout: Layout) -> int:
    most = VECTORS_PER_BLOCK if layout.positions is None else TOKENS_PER_BLOCK
    return max(layout.positions or 1, min(most, BLOCK_BYTES // layout.entry_bytes))


def _task(stream: Stream, first_size: int) -> Task:
    """Plan the first wave. It is made longer until each feature has a block, without which none can be stored."""
    later = stream.waves(first_size)
    first = next(later)
    if empty := [growth.name for growth in first.growths if not growth.n_blocks]:
        if first.n_later_rows:
            return _task(stream, 4 * first.n_rows)
        raise InputError(f"Every caption is blank, so '{empty[0]}' has nothing to encode. Check the column.")
    return Task(stream, first, later)


def _sizes(stream: Stream, waves: Iterable[Wave]) -> dict[str, Size]:
    """Add up what these waves do to each feature."""
    sizes = {name: Size() for name in stream.targets}
    pending: dict[str, set[int]] = {name: set() for name in stream.targets}
    for growth in chain.from_iterable(wave.growths for wave in waves):
        size = sizes[growth.name]
        size.n_items += growth.n_items
        size.n_rows += growth.n_rows
        size.n_blocks = growth.n_blocks
        size.nbytes += sum(array.nbytes for array in growth.arrays.values())
        pending[growth.name].update(growth.blocks, growth.unused)
    for name, size in sizes.items():
        size.n_pending = len(pending[name])
        size.nbytes += size.n_pending * stream.targets[name].record.block(0).nbytes
    return sizes


def _add_estimates(sizes: dict[str, Size], task: Task) -> None:
    """Add the rows after the first wave. A sequence is taken to be as long as those so far, for its characters."""
    stream, first = task.stream, task.first
    characters, end = stream.source.characters(), len(stream.numbers) - first.n_later_rows
    longer = max(1.0, characters[end:].mean() / max(1.0, characters[max(0, end - first.n_rows) : end].mean()))
    for growth in first.growths:
        size, target = sizes[growth.name], stream.targets[growth.name]
        layout = target.record.layout
        n_rows = int((stream.numbers[end:] >= target.n_covered).sum())
        entries = min(layout.positions or 1, longer * growth.counts.mean() if len(growth.counts) else np.inf)
        size.n_items += n_rows
        size.n_rows += n_rows
        size.nbytes += int(n_rows * (entries * layout.entry_bytes + _ROW_ARRAY_BYTES))
        size.is_estimate = True
