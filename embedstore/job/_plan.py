"""A job's plan: its features, checked against the store, each encoder's first wave, and what it says of them."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from .._arrays.ranges import format_size
from .._errors import InputError, differences
from .._io.urls import Location
from .._names import split_reduction
from ..encoders._interface import Feature
from ..encoders._registry import Request, build_features
from ..photos._photos import check_folders
from ..store._backends import check_space
from ..store._format import BLOCK_BYTES, FeatureRecord
from ..store._store import Store
from ..table._diagnostics import coverage_lines, table_warnings
from ._items import RowPhotos, TableItems, require_columns
from ._rows import JobRows, encoded_digests
from ._waves import EncoderTask, FeatureBefore, Wave

# A block is also the most work that an interruption loses.
VECTORS_PER_BLOCK = 512
TOKENS_PER_BLOCK = 1 << 15
# What a row adds to a feature's index and keys, at most.
_ROW_ARRAY_BYTES = 48


class Plan:
    """The ``wanted`` features for the rows. What their store has committed is not encoded again. Nothing is written."""

    def __init__(self, rows: JobRows, wanted: Sequence[Request], folders: Sequence[Location], normalise: bool) -> None:
        table, store, photos = rows.table, rows.store, None
        stored = {r.name: _stored(store, r.name, rows) for r in wanted if store and r.name in store.features}
        if require_columns(table, wanted):
            needed = np.any([_rows_to_do(stored.get(r.name), rows) for r in wanted if "image" in r.columns], axis=0)
            digests = encoded_digests(store, rows.numbers)
            photos = RowPhotos(table, check_folders(folders or table.folders), digests, needed, rows.merged.in_input)
        features = build_features(wanted, normalise, {name: each.record.identity for name, each in stored.items()})
        for request in wanted:
            if store and request.name in stored:
                features[request.name] = _continued(store, request, features[request.name])
        before = {name: stored.get(name) or _new(name, feature) for name, feature in features.items()}
        self.rows, self.items = rows, TableItems(table, photos, wanted, features)
        self.tasks = [
            EncoderTask(encoder, {name: before[name] for name in names}, self.items, rows)
            for encoder, names in self.items.features.items()
        ]
        # The most rows that any feature has no values for.
        self.n_to_do = max(int(_rows_to_do(each, rows).sum()) for each in before.values())

    def announce(self, path: Path, exact: bool) -> list[str]:
        """Check that the disk has room, and return the lines that say what will be written.

        Sizes are estimated from the first waves, unless they must be ``exact`` or the disk has little room to spare.
        Then every wave is planned, which takes as long as tokenising the whole table.
        """
        rows, merged, lines, total, estimated = self.rows, self.rows.merged, [], 0, False
        for task in self.tasks:
            estimated |= (estimates := bool(task.n_later_rows) and not exact)
            waves = task.waves() if task.n_later_rows and exact else [task.first]
            for name, (n_items, nbytes) in _sizes(task, waves).items():
                layout, n_damaged = task.before[name].record.layout, task.before[name].n_damaged
                up_to, about = ("up to ", "about ") if estimates else ("", "")
                to_do = f"{up_to}{n_items:,} distinct {task.noun} to encode, {about}{format_size(nbytes)}"
                lines.append(
                    f"  {name} {(rows.n_rows, *layout.row_shape)} {layout.dtype}: "
                    f"{to_do if n_items else 'nothing to encode'}{f' ({n_damaged:,} damaged)' if n_damaged else ''}"
                )
                total += nbytes
        if estimated and 2 * total > check_space(path, 0):
            return self.announce(path, exact=True)
        free = check_space(path, total)
        head = [*rows.input.notes, *coverage_lines(rows.input.rows)]
        new = f", {merged.n_new:,} of them new" if rows.store else " in a new store"
        head += [f"{path}: {rows.n_rows:,} rows{new}"]
        head += [f"  column '{name}': set in {count:,} stored rows" for name, count in merged.corrections.items()]
        if absent := rows.n_rows - int(merged.in_input.sum()):
            head.append(f"  {absent:,} stored rows are not in this input, and stay")
        size = f"{'up to about ' if estimated else ''}{format_size(total)}"
        return [*head, *lines, f"It will write {size}; the disk has {format_size(free)} free."]

    def warnings(self) -> list[str]:
        """What is amiss in the rows, as far as the waves that were planned show."""
        store, notes = self.rows.store, [*self.items.caption_notes(), *self.rows.notes]
        names = {name for task in self.tasks for name in task.features}
        if store and self.rows.merged.n_new and (others := [name for name in store.features if name not in names]):
            notes.append(f"These features are not extended to the new rows: {', '.join(others)}.")
        return [*notes, *table_warnings(self.rows.input)]


def _stored(store: Store, name: str, rows: JobRows) -> FeatureBefore:
    """A stored feature, with its damaged blocks taken as pending."""
    reader = store.reader(name)
    if not reader.record.identity:
        raise InputError(
            f"{store.path} has a '{name}' that was not made by `embed`. Remove it, or to store both, "
            "give this one another name with the option name=NEW."
        )
    damaged = [number for number, fault in reader.faults() if fault] if rows.is_whole else []
    reader.record = reader.record.without_blocks(damaged)
    return FeatureBefore(reader.record, reader, len(damaged), reader.record.n_rows, reader.lacking())


def _new(name: str, feature: Feature) -> FeatureBefore:
    layout = feature.layout
    most = VECTORS_PER_BLOCK if layout.positions is None else TOKENS_PER_BLOCK
    capacity = max(layout.positions or 1, min(most, BLOCK_BYTES // layout.entry_bytes))
    return FeatureBefore(FeatureRecord(name, layout, capacity, identity=feature.identity))


def _rows_to_do(before: FeatureBefore | None, rows: JobRows) -> np.ndarray:
    """A mask of the table's rows that a feature has no values for."""
    to_do = rows.numbers >= (before.n_placed if before else 0)
    if before:
        to_do[before.lacking] = True
    return to_do


def _continued(store: Store, request: Request, feature: Feature) -> Feature:
    """Refuse to mix values of two kinds under one name, and go on with the stored projection if there is one."""
    reader = store.reader(request.name)
    old = reader.record.identity
    if changes := differences(old, feature.identity):
        pinned = {"revision": old["revision"]} if old.get("model", "local") != "local" else {}
        same = request.spelled(**pinned, name=split_reduction(request.name)[0])
        both = request.spelled(name="NEW")
        raise InputError(
            f"{store.path} holds '{request.name}' made with a different {changes}. To go on with it, use "
            f"the stored settings under its name: `features={same!r}`. To store both: `features={both!r}`."
        )
    if request.token_dims is None:
        return feature
    return replace(feature, projection=(reader.array("mean"), reader.array("components")))


def _sizes(task: EncoderTask, waves: Iterable[Wave]) -> dict[str, tuple[int, int]]:
    """The items to encode and the bytes to write for each feature. Each row after ``waves`` counts as a new item."""
    sizes, blocks = {name: np.zeros(2) for name in task.before}, {name: set[int]() for name in task.before}
    for wave in waves:
        for name, append in wave.appends.items():
            sizes[name] += (append.offsets >= 0).sum(), sum(array.nbytes for array in append.arrays.values())
            blocks[name].update(append.blocks)
    for name, before in task.before.items():
        layout = before.record.layout
        sizes[name][1] += len(blocks[name]) * before.record.block(0).nbytes
        if n_rows := (task.rows.numbers[wave.stop :] >= before.n_placed).sum():
            entries = 1.0
            if layout.positions:
                # A sequence is taken to be as long as those so far, for its characters.
                characters, lengths = task.items.characters(), task.encoder.lengths(wave.distinct.items)
                longer = characters[wave.stop :].mean() / max(1, characters[wave.distinct.first_rows].mean())
                entries = min(layout.positions, max(1, longer) * lengths.mean())
            sizes[name] += n_rows, n_rows * (entries * layout.entry_bytes + _ROW_ARRAY_BYTES)
    return {name: (int(n_items), int(nbytes)) for name, (n_items, nbytes) in sizes.items()}
