"""A job's plan: its rows and its features, checked against the store, and what it says of them. It writes nothing.

The rows are the input, laid over the stored ones. With ``on_error="skip"``, those whose photo cannot be used leave the
table and are listed beside it. No feature ever has a place for such a row, so no reader needs to know of it.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from tqdm import tqdm

from .._arrays.ranges import format_size
from .._errors import InputError, differences, more
from .._io.urls import Location
from .._names import split_reduction
from ..encoders._interface import Feature
from ..encoders._registry import Request, build_features
from ..photos._photos import BadPhotoError, check_folders, each_photo, identify, thumbnail
from ..store._backends import check_space
from ..store._format import BLOCK_BYTES, FeatureRecord
from ..store._pruning import PrunedStore
from ..store._rows import REASON
from ..store._store import Store
from ..table._diagnostics import coverage_lines, table_warnings
from ..table._inputs import Inputs
from ..table._merging import merge, related_rows
from ..table._table import as_text, is_text, stack
from ._items import RowPhotos, TableItems, require_columns
from ._waves import EncoderTask, FeatureBefore, Wave

# A store of fewer rows is always read and checked whole, which takes it no time.
LARGE_STORE_ROWS = 10_000
# A block is also the most work that an interruption loses.
VECTORS_PER_BLOCK = 512
TOKENS_PER_BLOCK = 1 << 15
# What a row adds to a feature's index and keys, at most.
_ROW_ARRAY_BYTES = 48


class JobRows:
    """The rows that a job holds in memory: all that the store will have, or for an append, those that bear on it.

    ``numbers`` has the store's number for each, the new ones last. ``store`` is a pruned one if some of its rows must
    go, and ``skipped`` has the rows that it will list as left out.
    """

    def __init__(
        self, store: Store | None, wanted: Sequence[Request], folders: Sequence[Location], skip: bool, progress: bool
    ) -> None:
        self.store, self.wanted, self.folders, self._skip, self._progress = store, wanted, folders, skip, progress

    def read(self, inputs: Inputs, overwrite: bool) -> None:
        """Merge the input with the store's rows, and set aside those whose photo is bad."""
        store = self.store
        self._reads_photos = inputs.has("image") and any("image" in request.columns for request in self.wanted)
        if store and _may_append(inputs, store, self.wanted):
            related = related_rows((part.to_pandas() for part in store.row_batches()), inputs.frames)
            self._merge(inputs, related, overwrite)
            if self.merged.n_new and not self.merged.corrections and self.table.rows.dtypes.equals(related.dtypes):
                return
        self._merge(inputs, pd.DataFrame() if store is None else store.rows, overwrite)

    def write(self, store: Store) -> None:
        """Put the rows into the store that they were merged with."""
        if isinstance(self.store, PrunedStore):
            self.store.commit(self.table.rows, self.skipped)
        elif not self.is_whole:
            store.put_rows(self.table.rows.iloc[-self.merged.n_new :], self.skipped, start=len(store))
        elif self.merged.n_new or self.merged.corrections or self._list_changed:
            store.put_rows(self.table.rows, self.skipped)

    def _merge(self, inputs: Inputs, stored: pd.DataFrame, overwrite: bool) -> None:
        """Lay the input over ``stored``, which is some or all of the store's rows, indexed by their numbers."""
        store, numbers, known = self.store, stored.index.to_numpy(), stored.reset_index(drop=True)
        self.skipped = skipped = pd.DataFrame({REASON: []}) if store is None else store.skipped
        if not skipped.empty:
            # The skipped rows take part too, so that none is added again. A column may have another type by now.
            same = [name for name in known if name in skipped and is_text(known[name]) == is_text(skipped[name])]
            known = stack([known, skipped[same]])
        if store is None:
            self.merged = merge(None, inputs.table(), "")
        else:
            self.merged = merge(known, inputs.table(known), str(store.path), len(store) - len(stored), overwrite)
        absent = np.flatnonzero(~self.merged.in_input[: len(numbers)])
        self.merged.table.lines[absent] = numbers[absent]
        self.notes = [
            f"{count:,} stored rows keep their '{name}', though the input differs. `overwrite=True` replaces it."
            for name, count in self.merged.withheld.items()
        ]
        self._list_changed = False
        if not skipped.empty or (self._skip and self._reads_photos):
            numbers = self._set_aside(numbers)
        self.table, self.n_rows = self.merged.table, len(self.store or ()) + self.merged.n_new
        self.numbers = np.concatenate([numbers, np.arange(self.n_rows - self.merged.n_new, self.n_rows)])
        self.is_whole = len(self.numbers) == self.n_rows

    def _set_aside(self, stored: np.ndarray) -> np.ndarray:
        """Move the bad rows to ``skipped``. The first rows are the store's ``stored``; returns their new numbers."""
        merged, table, reasons = self.merged, self.merged.table, self._reasons(stored)
        kept, out = reasons == "", np.flatnonzero(reasons != "")
        first = f"{table.where(out[0])}, '{table.rows['image'][out[0]]}': {reasons[out[0]]}" if len(out) else ""
        if not kept.any():
            raise InputError(f"Every row would be skipped ({first}). Pass the right folder as `images`.")
        if first:
            self.notes.append(f"{len(out):,} rows are skipped, and listed in the store (the first: {first}).")
        self._list_changed = reasons[out].tolist() != self.skipped[REASON].tolist()
        self.skipped = table.rows.iloc[out].assign(**{REASON: reasons[out]}).reset_index(drop=True)
        n_new = int(kept[len(stored) :].sum())
        self.merged = replace(merged, table=table.keeping(kept), in_input=merged.in_input[kept], n_new=n_new)
        if not self.store or kept[: len(stored)].all():
            return stored
        for name, record in self.store.records.items():
            if not record.identity and not record.sources and out[0] < record.n_rows:
                raise InputError(
                    f"{first}{more(int((out < len(stored)).sum()), 'rows like it')}. To skip it would lose its values "
                    f"of your own feature '{name}'. Replace the photo, remove that feature, or embed into a new store."
                )
        self.store = PrunedStore(self.store, kept[: len(stored)])
        return np.arange(len(self.store))

    def _reasons(self, stored: np.ndarray) -> np.ndarray:
        """Why each row stays out, or "". A skipped row is tried again when an input restates it."""
        names, listed = as_text(self.merged.table.rows["image"]), slice(len(stored), len(stored) + len(self.skipped))
        reasons, recheck = np.full(len(names), "", object), self.merged.in_input.copy()
        reasons[listed] = self.skipped[REASON].to_numpy(object)
        faults = dict(zip(names[listed], reasons[listed], strict=True))
        recheck[: len(stored)] = (self._skip and self._reads_photos) & ~_encoded_digests(self.store, stored).any(axis=1)
        if self._reads_photos:
            faults = self._photo_faults(names[recheck & (self._skip | names.isin(faults))].unique().tolist())
        elif self.store and not any("image_keys" in record.arrays for record in self.store.records.values()):
            faults = {}
        reasons[recheck] = [faults.get(name, "") for name in names[recheck]]
        return reasons

    def _photo_faults(self, names: Sequence[str]) -> dict[str, str]:
        """Decode these photos, and say what is wrong with each, or "". Unless it is skipped, a bad file is an error."""
        folders = check_folders(self.folders or self.merged.table.folders)

        def fault(name: str) -> str:
            try:
                if files := folders.files(name):
                    thumbnail(identify(name, files), 8)
            except BadPhotoError as error:
                if not self._skip:
                    raise
                return error.reason
            return "" if files or not self._skip else "it was not found" if name else "the row names no image"

        faults = tqdm(each_photo(fault, names), "Checking", len(names), disable=not self._progress, delay=2)
        return dict(zip(names, faults, strict=True))


class Plan:
    """The wanted features for the rows. What their store has committed is not encoded again."""

    def __init__(self, rows: JobRows, normalise: bool) -> None:
        table, store, wanted, photos = rows.table, rows.store, rows.wanted, None
        stored = {r.name: _stored(store, r.name, rows.is_whole) for r in wanted if store and r.name in store.features}
        # The rows that each feature has no values for.
        to_do = {request.name: rows.numbers >= 0 for request in wanted}
        for name, each in stored.items():
            to_do[name] = rows.numbers >= each.n_placed
            to_do[name][each.lacking] = True
        if require_columns(table, wanted):
            needed = np.any([to_do[request.name] for request in wanted if "image" in request.columns], axis=0)
            photos = RowPhotos(table, rows.folders, _encoded_digests(store, rows.numbers), needed, rows.merged.in_input)
        features = build_features(wanted, normalise, {name: each.record.identity for name, each in stored.items()})
        features |= {r.name: _continued(store, r, features[r.name]) for r in wanted if store and r.name in stored}
        before = {name: stored.get(name) or _new(name, feature) for name, feature in features.items()}
        self.rows, self.items = rows, TableItems(table, photos, wanted, features)
        self.tasks = [
            EncoderTask(encoder, {name: before[name] for name in names}, self.items, rows.numbers)
            for encoder, names in self.items.features.items()
        ]
        self.n_to_do = max(int(mask.sum()) for mask in to_do.values())
        # The rows to describe to the user, which of an append to a large store are only the input's.
        self._described = table if rows.is_whole else table.keeping(rows.merged.in_input)

    def announce(self, path: Path, exact: bool) -> list[str]:
        """Check that the disk has room, and return the lines that say what will be written.

        Sizes are estimated from the first waves, unless they must be ``exact`` or the disk has little room to spare.
        Then every wave is planned, which takes as long as tokenising the whole table.
        """
        rows, merged, lines, total, estimated = self.rows, self.rows.merged, [], 0, False
        for task in self.tasks:
            estimated |= bool(task.n_later_rows) and not exact
            waves = task.waves() if task.n_later_rows and exact else [task.first]
            for name, (n_items, nbytes) in _sizes(task, waves).items():
                layout, n_damaged = task.before[name].record.layout, task.before[name].n_damaged
                to_do = f"{n_items:,} distinct {task.noun} to encode, {format_size(nbytes)}"
                to_do += f" ({n_damaged:,} damaged)" if n_damaged else ""
                lines.append(f"  {name} {(rows.n_rows, *layout.row_shape)} {layout.dtype}: {to_do}")
                total += nbytes
        if estimated and 2 * total > check_space(path, 0):
            return self.announce(path, exact=True)
        free, size = check_space(path, total), f"{'up to about ' if estimated else ''}{format_size(total)}"
        head = [*self._described.notes, *coverage_lines(self._described.rows)]
        head.append(f"{path}: {rows.n_rows:,} rows, {merged.n_new:,} of them new")
        head += [f"  column '{name}': set in {count:,} stored rows" for name, count in merged.corrections.items()]
        if absent := rows.n_rows - int(merged.in_input.sum()):
            head.append(f"  {absent:,} stored rows are not in this input, and stay")
        return [*head, *lines, f"It will write {size}; the disk has {format_size(free)} free."]

    def warnings(self) -> list[str]:
        """What is amiss in the rows, as far as the waves that were planned show."""
        store, notes = self.rows.store, [*self.items.caption_notes(), *self.rows.notes]
        names = {name for task in self.tasks for name in task.features}
        if store and self.rows.merged.n_new and (others := [name for name in store.features if name not in names]):
            notes.append(f"These features are not extended to the new rows: {', '.join(others)}.")
        return [*notes, *table_warnings(self._described)]


def _may_append(inputs: Inputs, store: Store, wanted: Sequence[Request]) -> bool:
    """Whether a small input meets a large store, whose features need nothing but the new rows."""
    if len(store) < max(LARGE_STORE_ROWS, 4 * sum(map(len, inputs.frames))):
        return False
    for column in {"image", "caption"}.intersection(store.columns()):
        if any(column not in rows for rows in inputs.frames):
            return False
    for request in wanted:
        record = store.records.get(request.name)
        if not (record and record.finished and record.n_rows == len(store) and "item_keys" in record.arrays):
            return False
        if any(fault for _, fault in store.reader(request.name).faults(record.unsealed)):
            return False
    return True


def _encoded_digests(store: Store | None, numbers: np.ndarray) -> np.ndarray:
    """The digests of the photos of the store's rows ``numbers``, as ``(n, 16)`` uint8.

    They are zeros for a photo that is in no committed block, and so may still be replaced.
    """
    digests = np.zeros((len(numbers), 16), np.uint8)
    for reader in map(store.reader, store.features) if store else ():
        if "image_keys" in reader.record.arrays:
            rows = np.flatnonzero((numbers < reader.record.n_rows) & ~digests.any(axis=1))
            rows = rows[reader.record.holds(reader.take("index", numbers[rows])[:, 0])]
            digests[rows] = reader.take("image_keys", numbers[rows])
    return digests


def _stored(store: Store, name: str, check: bool) -> FeatureBefore:
    """A stored feature, with the damaged blocks that a ``check`` finds taken as pending."""
    reader = store.reader(name)
    if not reader.record.identity:
        raise InputError(
            f"{store.path} has a '{name}' that was not made by `embed`. Remove it, or to store both, "
            "give this one another name with the option name=NEW."
        )
    damaged = [number for number, fault in reader.faults() if fault] if check else []
    reader.record = reader.record.without_blocks(damaged)
    return FeatureBefore(reader.record, reader, len(damaged), reader.record.n_rows, reader.lacking())


def _new(name: str, feature: Feature) -> FeatureBefore:
    layout = feature.layout
    most = VECTORS_PER_BLOCK if layout.positions is None else TOKENS_PER_BLOCK
    capacity = max(layout.positions or 1, min(most, BLOCK_BYTES // layout.entry_bytes))
    return FeatureBefore(FeatureRecord(name, layout, capacity, identity=feature.identity))


def _continued(store: Store, request: Request, feature: Feature) -> Feature:
    """Refuse to mix values of two kinds under one name, and go on with the stored projection if there is one."""
    reader = store.reader(request.name)
    old = reader.record.identity
    if changes := differences(old, feature.identity):
        changed = {key for key in old | feature.identity if old.get(key) != feature.identity.get(key)}
        if changed & {"masking", "preprocessing"} and not changed & {"feature", "revision"}:  # no option sets those two
            raise InputError(
                f"{store.path} holds '{request.name}' with the wrong values that an earlier version gave this model "
                f"({changes}). Take it out with `embedstore remove`, embed it again, and train its judges again."
            )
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
        if n_rows := (task.numbers[wave.stop :] >= before.n_placed).sum():
            entries = 1.0
            if layout.positions:
                # A sequence is taken to be as long as those so far, for its characters.
                characters, lengths = task.items.characters(), task.encoder.lengths(wave.distinct.items)
                longer = characters[wave.stop :].mean() / max(1, characters[wave.distinct.first_rows].mean())
                entries = min(layout.positions, max(1, longer) * lengths.mean())
            sizes[name] += n_rows, n_rows * (entries * layout.entry_bytes + _ROW_ARRAY_BYTES)
    return {name: (int(n_items), int(nbytes)) for name, (n_items, nbytes) in sizes.items()}
