"""The catalogue: an open store's rows, features and views, as the rest of the project uses them.

:class:`~embedstore.Store` is its public face, and ``store.catalogue_of`` leads from one to the other.
"""

import math
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain, islice
from typing import TYPE_CHECKING, Any

import numpy as np

from .._arrays.lazy import LazyFeature
from .._errors import DamagedStoreError, IncompleteFeatureError, InputError, UnknownFeatureError
from .._names import POOLINGS, SPANS, VIEWS, pooling_of, split_reduction
from ._backends import BadBytes, LocalBackend
from ._format import BLOCK_BYTES, DTYPES, ROW_ARRAYS, FeatureRecord, Layout
from ._forms import FolderForm, Form
from ._manifest import Manifest, TablePart
from ._reader import BlockReader, StoredFeature
from ._views import assemble, stored_parts
from ._writer import Writer, writing

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa

    from ._rows import Frames

# So much of the table is read on opening, from its end, and stays readable whatever other jobs do to the store.
_CACHED_TABLE_BYTES = 64 << 20
# The one column of a copy whose source had lost its table.
ROW_NUMBER = "row_in_lost_table"


class Catalogue:
    """A store as it was when opened, plus the changes made through this object. Threads may share it."""

    def __init__(self, form: Form, writable: bool = False) -> None:
        self.form, self._writable = form, writable
        self._writer: Writer | None = None
        # Threads take turns to write. Other processes are kept out by the store's lock file.
        self._turn = threading.RLock()
        self._cached_parts: dict[TablePart, bytes] = {}
        # The parts of the table, and the table as parsed from them.
        self._parsed: tuple[list[TablePart], pd.DataFrame] | None = None
        self._look()

    def __getstate__(self) -> dict[str, Any]:
        snapshot = self.snapshot._replace(manifest=self.manifest)
        return vars(self) | {"snapshot": snapshot, "_writer": None, "_turn": None, "_parsed": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _turn=threading.RLock())

    def _look(self) -> None:
        """See the store as it is now, again if another job replaced a part of the table meanwhile."""
        snapshot = self.form.snapshot()
        while not self._hold_parts(snapshot.manifest):
            snapshot, earlier = self.form.snapshot(), snapshot
            if snapshot.manifest.generation == earlier.manifest.generation:
                break  # the damage is reported to whoever asks for the table
        self.snapshot = snapshot

    def _hold_parts(self, manifest: Manifest) -> bool:
        """Keep the end of the table in memory. Returns whether it could be read."""
        cached: dict[TablePart, bytes] = {}
        for part in reversed(manifest.parts):
            if sum(map(len, cached.values())) > _CACHED_TABLE_BYTES:
                break
            try:
                cached[part] = self._cached_parts.get(part) or self.form.read_part(part)
            except BadBytes:
                return False
        self._cached_parts = cached
        return True

    @property
    def manifest(self) -> Manifest:
        writer = self._writer  # read once, as another thread may be ending it
        return writer.manifest if writer else self.snapshot.manifest

    @property
    def records(self) -> dict[str, FeatureRecord]:
        """The record of each stored feature, by name."""
        return self.manifest.features

    def part_bytes(self, part: TablePart) -> bytes:
        """A part of the table as it is stored, in Parquet."""
        try:
            return self._cached_parts.get(part) or self.form.read_part(part)
        except BadBytes as fault:
            replaced = part not in self.form.snapshot().manifest.parts
            cure = "Another job has changed it: open the store again" if replaced else "Run `embedstore repair`"
            raise DamagedStoreError(f"{self.form.address}: the table of rows ({part.file}) {fault}. {cure}.") from None

    def lost_parts(self) -> list[TablePart]:
        """The parts of the table that have no intact copy."""
        lost = []
        for part in self.manifest.parts:
            try:
                self.part_bytes(part)
            except DamagedStoreError:
                lost.append(part)
        return lost

    def row_batches(self, columns: Sequence[str] | None = None) -> Iterator["pa.Table"]:
        """Yield the table's parts in order, with those of ``columns`` that each has."""
        from ._rows import read_part

        for part in self.manifest.table:
            yield read_part(self.part_bytes(part), columns)

    def columns(self) -> list[str]:
        """The names of the table's columns. New rows have them all, so the last part knows."""
        from ._rows import column_names

        return column_names(self.part_bytes(self.manifest.table[-1]))

    def rows(self, columns: Sequence[str] | None = None) -> "pd.DataFrame":
        """A copy of the table, or of some of its columns."""
        from ._rows import joined

        if columns is not None:
            return joined([batch.to_pandas() for batch in self.row_batches(columns)])
        parsed = self._parsed
        while parsed is None or parsed[0] != self.manifest.table:
            parts = self.manifest.table
            try:
                parsed = self._parsed = (parts, joined([batch.to_pandas() for batch in self.row_batches()]))
            except DamagedStoreError:
                if parts == self.manifest.table:  # or else another thread has just replaced the table
                    raise
        return parsed[1].copy()

    def skipped(self) -> "pd.DataFrame":
        """The rows that were left out, each with its reason."""
        from ._rows import read_part, skipped_from_parquet

        manifest = self.manifest
        if manifest.skipped:
            return read_part(self.part_bytes(manifest.skipped)).to_pandas()
        return skipped_from_parquet(self.part_bytes(manifest.table[-1]), self.form.address)

    def has(self, name: str) -> bool:
        """Whether everything behind a feature, view or join is stored, and whatever it pools is a sequence."""
        if not all(part in self.records for part in stored_parts(name, self.records)):
            return False
        try:
            self.assembled(name)
        except UnknownFeatureError:
            return False
        return True

    def views(self) -> list[str]:
        """The names of the views that can be read."""
        return [view for view in VIEWS if self.has(view) and view not in self.records]

    def parts(self, name: str) -> list[str]:
        """The stored features behind a feature, view or join. Refuses if one is absent."""
        if not isinstance(name, str):
            raise InputError(f"A feature is given by its name, such as 'bert-mean' or 'bert-mean+vit', not {name!r}.")
        parts = stored_parts(name, self.records)
        for part in parts:
            if part not in self.records:
                choices = ", ".join([*self.records, *self.views()]) or "none"
                needed = "" if len(parts) == 1 else f", which '{name}' needs"
                raise UnknownFeatureError(
                    f"{self.form.address} has no feature '{part}'{needed}. It has: {choices}. {self._cure(part)}"
                )
        return parts

    def _cure(self, part: str) -> str:
        """What to do about a name that is not stored."""
        base = split_reduction(part)[0]
        if self.has(part):
            return "Only a stored sequence can be pooled, and this is a view."
        if "@" in base and not pooling_of(base):
            return (
                f"To pool a sequence, end its name with one of @{', @'.join(POOLINGS)}. "
                f"A span goes before that: @{', @'.join(SPANS)} or @START..STOP."
            )
        return f"Choose one of those, or store it with `embedstore {'reduce' if '@' in part else 'embed'}`."

    def reader(self, name: str) -> BlockReader:
        """The reader of a stored feature's blocks and small arrays."""
        return BlockReader(self.form, self.records[name])

    def feature(self, name: str) -> LazyFeature:
        """A feature, view or join, with all the table's rows. Refuses a stale reduction."""
        n_rows = self.manifest.n_rows
        for part in self.parts(name):
            if self.manifest.is_stale(part):
                raise IncompleteFeatureError(
                    f"{self.form.address}: '{part}' is stale. It was computed for {self.records[part].n_rows:,} "
                    f"rows (the table has {n_rows:,}), and its source has changed since. "
                    "Run `embedstore reduce` again."
                )
        return self.assembled(name, n_rows)

    def assembled(self, name: str, n_rows: int = 0) -> LazyFeature:
        """The first rows of a feature, view or join whose parts are stored, stale or not. Nothing is read yet."""
        return assemble(name, self.records, lambda part: StoredFeature(self.reader(part), np.arange(n_rows)))

    def photo_digests(self) -> np.ndarray | None:
        """The digest of each row's photo, as ``(n, 16)`` uint8, or None if no feature read photos.

        They cover only the first ``n`` rows, if later ones were added without reading photos.
        """
        records = [record for record in self.records.values() if "image_keys" in record.arrays]
        if not records:
            return None
        return self.reader(max(records, key=lambda record: record.n_rows).name).array("image_keys")

    def photo_groups(self) -> np.ndarray | None:
        """A number for each row, which rows with identical photos share. A photo that was never read has its own."""
        digests = self.photo_digests()
        if digests is None:
            return None
        _, groups = np.unique(digests, axis=0, return_inverse=True)
        return np.concatenate([groups, np.arange(len(digests), self.manifest.n_rows)])

    def needs_tidying(self) -> bool:
        """Whether a job died before its last step, or the files for plain zarr or h5py are wrong."""
        return self.snapshot.interrupted or bool(self.form.metadata_problems(self.manifest))

    @contextmanager
    def writing(self) -> Iterator[Writer]:
        """Hold the lock, see the store as it now is, and yield its writer. Calls may nest."""
        form = self.form
        if not (self._writable and isinstance(form, FolderForm) and isinstance(form.backend, LocalBackend)):
            raise InputError(f"{form.address} was opened read-only. To write, use embedstore.open(path, 'r+').")
        with self._turn:
            if self._writer:
                yield self._writer
                return
            with writing(form, form.backend) as writer:
                self._look()
                self._writer = writer
                try:
                    yield writer
                finally:
                    self.snapshot, self._writer = self.snapshot._replace(manifest=writer.manifest), None

    def put_rows(
        self,
        rows: "Frames",
        skipped: "pd.DataFrame | None" = None,
        records: list[FeatureRecord] | None = None,
        start: int = 0,
    ) -> None:
        """Replace the table from row ``start`` on, in one step.

        ``skipped``, if given, replaces the list of skipped rows, and ``records`` replace all features.
        """
        from ._rows import SHORT_PART_ROWS, each_frame, format_1_file, joined, read_part, skipped_file, table_files

        with self.writing() as writer:
            manifest, frames = writer.manifest, iter(each_frame(rows))
            table: list[TablePart] = []
            # The parts before ``start`` stay. The rows of one that is cut, or is last and short, join the new ones.
            for part in manifest.table:
                takes_more = manifest.version == 1 or (part.n_rows == start < SHORT_PART_ROWS)
                if part.n_rows <= start and not takes_more:
                    table.append(part)
                elif start > 0:
                    earlier = read_part(self.part_bytes(part)).to_pandas()[:start]
                    frames = chain([joined([earlier, *islice(frames, 1)])], frames)
                start -= part.n_rows
            listed = manifest.skipped
            if manifest.version == 1:
                table = [writer.put_part(*format_1_file(frames, self.skipped() if skipped is None else skipped))]
            else:
                table += [writer.put_part(*file) for file in table_files(frames)]
                if skipped is not None:
                    listed = writer.put_part(*file) if (file := skipped_file(skipped)) else None
            writer.put_table(table, listed, records)
            self._hold_parts(writer.manifest)

    def put_array(self, name: str, array: Any, **fields: Any) -> None:
        """Store an ``(n_rows, ...)`` array, in place of any feature called ``name``. ``fields`` go in its record."""
        with self.writing() as writer:
            n_rows = self.manifest.n_rows
            array = _checked_array(name, array, n_rows)
            layout = Layout(tuple(map(int, array.shape[1:])), array.dtype.name)
            n_blocks = math.ceil(n_rows / max(1, BLOCK_BYTES // layout.entry_bytes))
            capacity = math.ceil(n_rows / n_blocks)
            starts = range(0, n_rows, capacity)
            writer.add(
                FeatureRecord(name, layout, capacity, [None] * len(starts), **fields),
                {"index": np.stack([np.arange(n_rows, dtype=np.int64), np.ones(n_rows, np.int64)], axis=1)},
                (np.ascontiguousarray(array[start : start + capacity], layout.dtype) for start in starts),
            )


class PrunedCatalogue(Catalogue):
    """A store as it will be with only the ``kept`` rows, for a job to plan on. :meth:`commit` makes it so.

    Blocks never change: only each feature's row arrays get shorter.
    """

    def __init__(self, whole: Catalogue, kept: np.ndarray) -> None:
        super().__init__(whole.form)
        self._whole, self._kept = whole, kept
        self._arrays: dict[str, dict[str, np.ndarray]] = {}
        for name, record in whole.records.items():
            mask = kept[: record.n_rows]
            if mask.any():
                shortened = [array for array in ROW_ARRAYS if array in record.arrays and not mask.all()]
                self._arrays[name] = {array: whole.reader(name).array(array)[mask] for array in shortened}
        records = {name: whole.records[name].with_arrays(arrays) for name, arrays in self._arrays.items()}
        records = {name: replace(r, planned_rows=int(kept[: r.planned_rows].sum())) for name, r in records.items()}
        # The new table has no file yet, and only its length is asked of the manifest.
        manifest = replace(whole.manifest, table=[TablePart("", int(kept.sum()))], features=records)
        self.snapshot = self.snapshot._replace(manifest=manifest)

    def row_batches(self, columns: Sequence[str] | None = None) -> Iterator["pa.Table"]:
        start = 0
        for batch in self._whole.row_batches(columns):
            yield batch.filter(self._kept[start : start + len(batch)])
            start += len(batch)

    def columns(self) -> list[str]:
        return self._whole.columns()

    def skipped(self) -> "pd.DataFrame":
        return self._whole.skipped()

    def reader(self, name: str) -> BlockReader:
        return BlockReader(self.form, self.records[name], self._arrays[name])

    def commit(self, rows: "Frames", skipped: "pd.DataFrame") -> None:
        """Change the whole store's table and features in one step. ``rows`` starts with the kept ones."""
        with self._whole.writing() as writer:
            pruned = [writer.with_arrays(record, self._arrays[name]) for name, record in self.records.items()]
            self._whole.put_rows(rows, skipped, pruned)


class NumberedCatalogue(Catalogue):
    """A store whose table is lost, with each row's number in its place, so that its features can be copied."""

    def __init__(self, damaged: Catalogue) -> None:
        import pandas as pd

        from ._rows import table_files

        super().__init__(damaged.form)
        self._cached_parts = dict(table_files(pd.DataFrame({ROW_NUMBER: np.arange(damaged.manifest.n_rows)})))
        manifest = replace(damaged.manifest, table=list(self._cached_parts), skipped=None)
        self.snapshot = self.snapshot._replace(manifest=manifest)


def _checked_array(name: str, array: Any, n_rows: int) -> Any:
    """Refuse what cannot be a feature. Memmaps and lazy features are returned unread."""
    if not isinstance(getattr(array, "dtype", None), np.dtype) or hasattr(array, "iloc"):
        array = np.asarray(array)
    if hasattr(array, "toarray"):
        raise InputError(f"'{name}' is a sparse matrix, and a store is dense. Pass its toarray().")
    if np.ma.is_masked(array):
        raise InputError(f"'{name}' has masked values, and a store keeps no mask. Fill them first.")
    if array.dtype.name not in DTYPES:
        raise InputError(f"'{name}' holds {array.dtype}, and a feature holds numbers. Convert it first.")
    if array.shape[:1] != (n_rows,) or 0 in array.shape:
        raise InputError(f"'{name}' has shape {array.shape}; it needs values for the {n_rows:,} rows.")
    return array
