"""The catalogue: an open store's rows, features and views, as the rest of the project uses them.

:class:`~embedstore.Store` is its public face, and ``store.catalogue_of`` leads from one to the other.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from .._arrays.lazy import LazyFeature
from ..errors import DamagedStoreError, IncompleteFeatureError, InputError, UnknownFeatureError
from ..names import VIEWS
from .backends import BadBytes, LocalBackend
from .format import BLOCK_BYTES, DTYPES, ROW_ARRAYS, FeatureRecord, Layout, Manifest
from .forms import FolderForm, Form
from .reader import BlockReader, StoredFeature
from .views import assemble, stored_parts
from .writer import Writer, writing

if TYPE_CHECKING:
    import pandas as pd


class Catalogue:
    """A store as it was when opened, plus the changes made through this object."""

    def __init__(self, form: Form, writable: bool = False) -> None:
        self.form, self.snapshot = form, form.snapshot()
        self._writable = writable
        self._writer: Writer | None = None
        # The table's checksum, and the table as parsed.
        self._parsed: tuple[str, pd.DataFrame] | None = None

    @property
    def manifest(self) -> Manifest:
        return self._writer.manifest if self._writer else self.snapshot.manifest

    @property
    def records(self) -> dict[str, FeatureRecord]:
        """The record of each stored feature, by name."""
        return self.manifest.features

    def table_bytes(self) -> bytes:
        """The table as it is stored, in Parquet."""
        if isinstance(self.snapshot.table, BadBytes):
            raise DamagedStoreError(
                f"{self.form.address}: the table of rows ({self.manifest.table_file}) {self.snapshot.table}. "
                "Copy the store again from where it came."
            )
        return self.snapshot.table

    def rows(self) -> "pd.DataFrame":
        """A copy of the table."""
        from .rows import from_parquet

        digest = self.snapshot.manifest.table_checksum
        if self._parsed is None or self._parsed[0] != digest:
            self._parsed = (digest, from_parquet(self.table_bytes()))
        return self._parsed[1].copy()

    def has(self, name: str) -> bool:
        """Whether everything behind a feature, view or join is stored."""
        return all(part in self.records for part in stored_parts(name, self.records))

    def views(self) -> list[str]:
        """The names of the views that can be read."""
        return [view for view in VIEWS if self.has(view) and view not in self.records]

    def parts(self, name: str) -> list[str]:
        """The stored features behind a feature, view or join. Refuses if one is absent."""
        parts = stored_parts(name, self.records)
        for part in parts:
            if part not in self.records:
                choices = ", ".join([*self.records, *self.views()]) or "none"
                needed = "" if len(parts) == 1 else f", which '{name}' needs"
                command = "reduce" if "@" in part else "embed"
                raise UnknownFeatureError(
                    f"{self.form.address} has no feature '{part}'{needed}. It has: {choices}. "
                    f"Choose one of those, or store it with `embedstore {command}`."
                )
        return parts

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
        if self._writer:
            yield self._writer
            return
        form = self.form
        if not (self._writable and isinstance(form, FolderForm) and isinstance(form.backend, LocalBackend)):
            raise InputError(f"{form.address} was opened read-only. To write, use embedstore.open(path, 'r+').")
        with writing(form, form.backend) as writer:
            self.snapshot, self._writer = form.snapshot(), writer
            try:
                yield writer
            finally:
                self.snapshot, self._writer = self.snapshot._replace(manifest=writer.manifest), None

    def put_rows(
        self, rows: "pd.DataFrame", skipped: "pd.DataFrame", records: list[FeatureRecord] | None = None
    ) -> None:
        """Replace the table and the list of skipped rows. ``records``, if given, replace all features at once."""
        from .rows import to_parquet

        with self.writing() as writer:
            table = to_parquet(rows, skipped)
            writer.put_table(table, len(rows), records)
            self.snapshot = self.snapshot._replace(manifest=replace(writer.manifest), table=table)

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
        manifest = replace(whole.manifest, n_rows=int(kept.sum()), features=records)
        self.snapshot = self.snapshot._replace(manifest=manifest)

    def rows(self) -> "pd.DataFrame":
        return self._whole.rows()[self._kept].reset_index(drop=True)

    def reader(self, name: str) -> BlockReader:
        return BlockReader(self.form, self.records[name], self._arrays[name])

    def commit(self, rows: "pd.DataFrame", skipped: "pd.DataFrame") -> None:
        """Change the whole store's table and features in one step. ``rows`` starts with the kept ones."""
        with self._whole.writing() as writer:
            pruned = [writer.with_arrays(record, self._arrays[name]) for name, record in self.records.items()]
            self._whole.put_rows(rows, skipped, pruned)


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
