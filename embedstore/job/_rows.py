"""A job's rows: the input, laid over the stored rows, without those that are skipped.

With ``on_error="skip"``, rows whose photo cannot be used leave the table and are listed beside it. No feature ever
has a place for such a row, so no reader needs to know of it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd
from tqdm import tqdm

from .._errors import InputError, more
from .._io.urls import Location
from ..encoders._registry import Request
from ..photos._photos import BadPhotoError, PhotoFolders, check_folders, each_photo, identify, thumbnail
from ..store._pruning import PrunedStore
from ..store._rows import REASON
from ..store._store import Store
from ..table._inputs import Inputs
from ..table._merging import Merged, merge, related_rows
from ..table._table import Table, as_text, is_text, stack

# A store of fewer rows is always read and checked whole, which takes it no time.
LARGE_STORE_ROWS = 10_000


@dataclass(frozen=True)
class JobRows:
    """The rows that a job holds in memory: all that the store will have, or for an append, those that bear on it."""

    merged: Merged
    # The store's number for each of those rows. The new ones come last.
    numbers: np.ndarray
    # The store to plan on. It is a pruned one if rows that it has now must go.
    store: Store | None = None
    # The rows that the store will list as skipped.
    skipped: pd.DataFrame | None = None
    # Whether the table or that list differs from the stored one.
    changed: bool = True
    notes: list[str] = field(default_factory=list)

    @property
    def table(self) -> Table:
        return self.merged.table

    @cached_property
    def input(self) -> Table:
        """The rows to describe to the user, which of an append to a large store are only the input's."""
        return self.table if self.is_whole else self.table.keeping(self.merged.in_input)

    @property
    def n_rows(self) -> int:
        """The number of rows that the store will have."""
        return int(self.numbers[-1]) + 1

    @property
    def is_whole(self) -> bool:
        return len(self.numbers) == self.n_rows

    def write(self, store: Store) -> None:
        """Put the rows into the store that they were merged with."""
        planned = self.store or store
        if isinstance(planned, PrunedStore):
            planned.commit(self.table.rows, self.skipped)
        elif not self.is_whole:
            planned.put_rows(self.table.rows.iloc[-self.merged.n_new :], self.skipped, start=len(store))
        elif self.changed:
            planned.put_rows(self.table.rows, self.skipped)


@dataclass(frozen=True)
class Skipping:
    """What to do about bad photos."""

    reads_photos: bool
    # The folders that the user named, if any.
    folders: Sequence[Location]
    skip: bool
    progress: bool


def job_rows(
    inputs: Inputs, store: Store | None, wanted: Sequence[Request], skipping: Skipping, overwrite: bool
) -> JobRows:
    """Merge the input with the store's rows, and set aside those whose photo is bad."""
    if store is None:
        return _without_bad_rows(merge(None, inputs.table(), ""), None, np.arange(0), skipping)
    if _may_append(inputs, store, wanted):
        related = related_rows((part.to_pandas() for part in store.row_batches()), inputs.frames)
        rows = _over_stored(inputs, store, related, skipping, overwrite)
        if rows.merged.n_new and not rows.merged.corrections and rows.table.rows.dtypes.equals(related.dtypes):
            return rows
    return _over_stored(inputs, store, store.rows, skipping, overwrite)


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


def _over_stored(inputs: Inputs, store: Store, stored: pd.DataFrame, skipping: Skipping, overwrite: bool) -> JobRows:
    """Lay the input over ``stored``, which is some or all of the store's rows, indexed by their numbers."""
    numbers, known, skipped = stored.index.to_numpy(), stored.reset_index(drop=True), store.skipped
    if not skipped.empty:
        # The skipped rows take part too, so that none is added again. A column may have been given another type since.
        same = [name for name in known if name in skipped and is_text(known[name]) == is_text(skipped[name])]
        known = stack([known, skipped[same]])
    merged = merge(known, inputs.table(known), str(store.path), len(store) - len(stored), overwrite)
    absent = np.flatnonzero(~merged.in_input[: len(numbers)])
    merged.table.lines[absent] = numbers[absent]
    rows = _without_bad_rows(merged, store, numbers, skipping)
    for name, count in merged.withheld.items():
        rows.notes.append(
            f"{count:,} stored rows keep their '{name}', though the input differs. `overwrite=True` replaces it."
        )
    return rows


def _without_bad_rows(merged: Merged, store: Store | None, stored: np.ndarray, skipping: Skipping) -> JobRows:
    """Split the merged rows into those to keep and those to skip. The first are the store's rows ``stored``."""
    table, n_stored, n_before = merged.table, len(stored), len(store) if store else 0
    earlier = store.skipped if store else pd.DataFrame({REASON: []})
    if earlier.empty and not (skipping.skip and skipping.reads_photos):
        numbers = np.concatenate([stored, n_before + np.arange(merged.n_new)])
        return JobRows(merged, numbers, store, earlier, bool(merged.n_new or merged.corrections))
    reasons = _reasons(merged, store, stored, earlier[REASON].to_numpy(object), skipping)
    kept, out = reasons == "", np.flatnonzero(reasons != "")
    first = f"{table.where(out[0])}, '{table.rows['image'][out[0]]}': {reasons[out[0]]}" if len(out) else ""
    if not kept.any():
        raise InputError(f"Every row would be skipped ({first}). Pass the right folder as `images`.")
    skipped = table.rows.iloc[out].assign(**{REASON: reasons[out]}).reset_index(drop=True)
    left = replace(merged, table=table.keeping(kept), in_input=merged.in_input[kept], n_new=int(kept[n_stored:].sum()))
    numbers = np.concatenate([stored, n_before + np.arange(left.n_new)])
    if store and not kept[:n_stored].all():
        _check_loses_nothing(store, merged, out[out < n_stored])
        store, numbers = PrunedStore(store, kept[:n_stored]), np.arange(kept.sum())
    same_list = kept[:n_stored].all() and reasons[out].tolist() == earlier[REASON].tolist()
    notes = [f"{len(out):,} rows are skipped, and listed in the store (the first: {first})."] if len(out) else []
    return JobRows(left, numbers, store, skipped, bool(left.n_new or merged.corrections or not same_list), notes)


def _reasons(
    merged: Merged, store: Store | None, stored: np.ndarray, earlier: np.ndarray, skipping: Skipping
) -> np.ndarray:
    """Why each row stays out, or "". A skipped row is tried again when an input restates it."""
    names, listed = as_text(merged.table.rows["image"]), slice(len(stored), len(stored) + len(earlier))
    faults = dict(zip(names[listed], earlier, strict=True))
    recheck = merged.in_input.copy()
    recheck[: len(stored)] = bool(skipping.skip and skipping.reads_photos) & ~encoded_digests(store, stored).any(axis=1)
    if skipping.reads_photos:
        tried = names[recheck & (skipping.skip | names.isin(faults))].unique().tolist()
        faults = _photo_faults(tried, check_folders(skipping.folders or merged.table.folders), skipping)
    elif store and not any("image_keys" in record.arrays for record in store.records.values()):
        faults = {}
    reasons = np.full(len(names), "", object)
    reasons[listed] = earlier
    reasons[recheck] = [faults.get(name, "") for name in names[recheck]]
    return reasons


def _photo_faults(names: Sequence[str], folders: PhotoFolders, skipping: Skipping) -> dict[str, str]:
    """Decode these photos, and say what is wrong with each bad one. Unless it is skipped, a bad file is an error."""

    def fault(name: str) -> str:
        try:
            if files := folders.files(name):
                thumbnail(identify(name, files), 8)
        except BadPhotoError as error:
            if not skipping.skip:
                raise
            return error.reason
        return "" if files or not skipping.skip else "it was not found" if name else "the row names no image"

    faults = tqdm(each_photo(fault, names), "Checking", len(names), disable=not skipping.progress, delay=2)
    return {name: reason for name, reason in zip(names, faults, strict=True) if reason}


def encoded_digests(store: Store | None, numbers: np.ndarray) -> np.ndarray:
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


def _check_loses_nothing(store: Store, merged: Merged, rows: np.ndarray) -> None:
    for name, record in store.records.items():
        if not record.identity and not record.sources and rows[0] < record.n_rows:
            raise InputError(
                f"{merged.table.where(rows[0])}: the image '{merged.table.rows['image'][rows[0]]}' cannot be used"
                f"{more(len(rows), 'rows like it')}, and to skip it would lose its values of your own feature "
                f"'{name}'. Replace the photo, remove that feature, or embed into a new store."
            )
