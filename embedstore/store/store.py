"""The store as programs see it.

Arguments that may be a store, or something else.

A store as it will be without some rows. Blocks never change: only each feature's row arrays get shorter.
"""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from .._arrays.lazy import LazyFeature
from ..errors import DamagedStoreError, IncompleteFeatureError, InputError, UnknownFeatureError
from ..names import VIEWS, canonical
from .backend import Backend, BadBytes
from .folder import FolderBackend
from .format import BLOCK_BYTES, DTYPES, ROW_ARRAYS, ArrayRecord, FeatureRecord, Layout, Manifest
from .locations import PathLike, appearing, folder_backend, open_backend, store_path
from .reader import BlockReader, StoredFeature
from .views import assemble, stored_parts
from .writer import Writer, writing

if TYPE_CHECKING:
    import pandas as pd


class Store:
    """A table of rows, and features aligned to it. Get one from :func:`open` or :func:`create`.

    It shows the store as it was when opened, plus its own changes. It holds no open file, and
    takes the lock only while it writes.
    """

    def __init__(self, backend: Backend, writable: bool) -> None:
        self._backend, self._writable = backend, writable
        self._writer: Writer | None = None
        self._parsed: tuple[str, pd.DataFrame] | None = None
        self._snapshot = backend.snapshot()
        self.path = backend.path

    @property
    def rows(self) -> "pd.DataFrame":
        """The table, in input order. Changing this DataFrame changes nothing: see :meth:`set_column`."""
        from .rows import from_parquet

        digest = self._snapshot.manifest.table_checksum
        if self._parsed is None or self._parsed[0] != digest:
            self._parsed = (digest, from_parquet(self._table()))
        return self._parsed[1].copy()

    @property
    def skipped(self) -> "pd.DataFrame":
        """The rows that ``on_error="skip"`` left out, each with its ``skip_reason``. No feature has them."""
        from .rows import skipped_from_parquet

        return skipped_from_parquet(self._table(), self.path)

    @property
    def features(self) -> list[str]:
        """The names of the stored features. Views and joins of them can be read too."""
        return list(self._manifest.features)

    def __len__(self) -> int:
        return self._manifest.n_rows

    def __iter__(self) -> Iterator[str]:
        return iter(self.features)

    def __contains__(self, name: str) -> bool:
        return set(stored_parts(name, self.features)) <= set(self.features)

    def __getitem__(self, name: str) -> LazyFeature:
        """A lazy ``(n_rows, ...)`` feature: a stored one, a view, or several joined by ``+``."""
        self._parts(name)
        return assemble(name, self.features, self._read)

    def add(self, name: str, array: ArrayLike | LazyFeature) -> None:
        """Store any ``(n_rows, ...)`` array, memmap or lazy feature, a few megabytes at a time.

        The dtype is kept. NaN and infinity are refused, and then nothing is stored.
        """
        if not isinstance(name, str) or not name.strip() or "+" in name:
            raise InputError(f"{name!r} cannot name a feature. Use some text without '+', which joins names.")
        with self._writing():
            if name in self:
                raise InputError(f"{self.path} has '{name}' already. Choose another name, or remove it first.")
            self._add(canonical(name), array)

    def remove(self, name: str) -> None:
        """Delete a stored feature. Its reductions stay, unless they were stale."""
        with self._writing() as writer:
            if len(parts := self._parts(name)) > 1:
                raise InputError(f"'{name}' is a view and takes no space. Remove its parts: {', '.join(parts)}.")
            writer.remove(parts[0])

    def set_column(self, name: str, values: ArrayLike) -> None:
        """Add or correct a column, given one value for each row. Nothing is encoded again."""
        with self._writing():
            rows = self.rows
            if name in ("caption", "image") and any(r.identity for r in self._manifest.features.values()):
                raise InputError(f"Features were encoded from '{name}'. To change it, embed into a new store.")
            if np.shape(values) != (len(rows),):
                raise InputError(f"'{name}' needs {len(rows):,} values, and has shape {np.shape(values)}.")
            # By position: a Series would otherwise be aligned by its own index.
            rows[name] = getattr(values, "array", values)
            self._put_rows(rows, self.skipped)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        """There is nothing to close."""

    def __repr__(self) -> str:
        return f"<store {self.path}: {len(self):,} rows; {', '.join(self.features) or 'no features'}>"

    @property
    def _manifest(self) -> Manifest:
        return self._writer.manifest if self._writer else self._snapshot.manifest

    def _table(self) -> bytes:
        if isinstance(table := self._snapshot.table, BadBytes):
            raise DamagedStoreError(
                f"{self.path}: the table of rows ({self._manifest.table_file}) {table}. "
                "Copy the store again from where it came."
            )
        return table

    def _parts(self, name: str) -> list[str]:
        """The stored features behind a name."""
        parts = stored_parts(name, self.features)
        for part in parts:
            if part not in self._manifest.features:
                held = ", ".join(self.features + self._views()) or "none"
                needed = "" if len(parts) == 1 else f", which '{name}' needs"
                command = "reduce" if "@" in part else "embed"
                raise UnknownFeatureError(
                    f"{self.path} has no feature '{part}'{needed}. It has: {held}. "
                    f"Choose one of those, or store it with `embedstore {command}`."
                )
        return parts

    def _views(self) -> list[str]:
        return [view for view in VIEWS if view in self and view not in self.features]

    def _reader(self, name: str) -> BlockReader:
        return BlockReader(self._backend, self._manifest.features[name])

    def _read(self, name: str) -> LazyFeature:
        if self._manifest.is_stale(name):
            raise IncompleteFeatureError(
                f"{self.path}: '{name}' is stale. It was computed for {self._manifest.features[name].n_rows:,} "
                f"rows (the table has {len(self):,}), and its source has changed since. "
                "Run `embedstore reduce` again."
            )
        return StoredFeature(self._reader(name), np.arange(len(self)))

    def _image_keys(self) -> np.ndarray | None:
        """A number for each row's photo that its copies share. A row whose photo was never read has its own."""
        if (digests := self._digests_so_far()) is None:
            return None
        return np.concatenate([np.unique(digests, axis=0, return_inverse=True)[1], np.arange(len(digests), len(self))])

    def _image_digests(self) -> np.ndarray | None:
        """``(n_rows, 16)`` uint8: the digest of each row's photo."""
        digests = self._digests_so_far()
        return digests if digests is not None and len(digests) == len(self) else None

    def _digests_so_far(self) -> np.ndarray | None:
        """For the first rows only, if later ones were added without reading photos."""
        read = [record for record in self._manifest.features.values() if "image_keys" in record.arrays]
        return self._reader(max(read, key=lambda record: record.n_rows).name).array("image_keys") if read else None

    def _add(self, name: str, array: Any, **fields: Any) -> None:
        if not isinstance(getattr(array, "dtype", None), np.dtype) or hasattr(array, "iloc"):
            array = np.asarray(array)
        if hasattr(array, "toarray"):
            raise InputError(f"'{name}' is a sparse matrix, and a store is dense. Pass its toarray().")
        if np.ma.is_masked(array):
            raise InputError(f"'{name}' has masked values, and a store keeps no mask. Fill them first.")
        if array.dtype.name not in DTYPES:
            raise InputError(f"'{name}' holds {array.dtype}, and a feature holds numbers. Convert it first.")
        if array.shape[:1] != (len(self),) or 0 in array.shape:
            raise InputError(f"'{name}' has shape {array.shape}; it needs values for the {len(self):,} rows.")
        layout = Layout(tuple(map(int, array.shape[1:])), array.dtype.name)
        n_blocks = math.ceil(len(self) / max(1, BLOCK_BYTES // layout.entry_bytes))
        capacity = math.ceil(len(self) / n_blocks)
        starts = range(0, len(self), capacity)
        index = np.stack([np.arange(len(self), dtype=np.int64), np.ones(len(self), np.int64)], axis=1)
        with self._writing() as writer:
            writer.add(
                FeatureRecord(name, layout, capacity, [None] * len(starts), **fields),
                {"index": index},
                (np.ascontiguousarray(array[start : start + capacity], layout.dtype) for start in starts),
            )

    def _put_rows(
        self, rows: "pd.DataFrame", skipped: "pd.DataFrame", records: list[FeatureRecord] | None = None
    ) -> None:
        from .rows import to_parquet

        with self._writing() as writer:
            table = to_parquet(rows, skipped)
            writer.put_table(table, len(rows), records)
            self._snapshot = self._snapshot._replace(manifest=replace(writer.manifest), table=table)

    @contextmanager
    def _writing(self) -> Iterator[Writer]:
        """Hold the lock, and see the store as it now is. Calls may nest."""
        if self._writer:
            yield self._writer
            return
        if not self._writable or not isinstance(self._backend, FolderBackend):
            raise InputError(f"{self.path} was opened read-only. To write, use embedstore.open(path, 'r+').")
        with writing(self._backend) as writer:
            self._snapshot, self._writer = self._backend.snapshot(), writer
            try:
                yield writer
            finally:
                self._snapshot, self._writer = self._snapshot._replace(manifest=writer.manifest), None


def open(path: PathLike, mode: str = "r") -> Store:
    """Open a ``.zarr`` or ``.h5`` store: read-only, or with ``mode="r+"`` to change it."""
    if mode not in ("r", "r+"):
        raise InputError(f"mode is 'r' or 'r+', not {mode!r}. embedstore.create starts a new store.")
    backend = open_backend(store_path(path))
    if mode != "r" and not isinstance(backend, FolderBackend):
        raise InputError(
            f"{backend.path} is a packed file, which is read-only. Write to a copy of it: "
            f"`embedstore copy {backend.path.name} NEW.zarr`, or `NEW.h5 --writable`."
        )
    return Store(backend, writable=mode != "r")


def create(path: PathLike, rows: "pd.DataFrame") -> Store:
    """Start a writable store with these rows. The DataFrame's index is not kept."""
    return start(path, rows, None)


def start(path: PathLike, rows: "pd.DataFrame", skipped: "pd.DataFrame | None") -> Store:
    from .rows import to_parquet

    path, table = store_path(path), to_parquet(rows, skipped)
    with appearing(path) as draft, writing(folder_backend(draft), Manifest(0, "")) as writer:
        writer.put_table(table, len(rows))
    return open(path, "r+")


def as_store(given: object) -> Store | None:
    """The store that ``given`` is or names."""
    if isinstance(given, str | os.PathLike) and Path(given).suffix in (".zarr", ".h5"):
        return open(given)
    return given if isinstance(given, Store) else None


class Pruned(Store):
    """For planning. Nothing is written until :meth:`commit`."""

    def __init__(self, store: Store, kept: np.ndarray) -> None:
        super().__init__(store._backend, writable=False)
        self._whole, self._kept = store, kept
        self._arrays: dict[str, dict[str, np.ndarray]] = {}
        records = {}
        for name, record in store._manifest.features.items():
            mine = kept[: record.n_rows]
            if mine.any():
                shortened = [array for array in ROW_ARRAYS if array in record.arrays and not mine.all()]
                arrays = self._arrays[name] = {array: store._reader(name).array(array)[mine] for array in shortened}
                records[name] = replace(
                    record, arrays=record.arrays | {n: ArrayRecord.of(a) for n, a in arrays.items()}
                )
        manifest = replace(store._manifest, n_rows=int(kept.sum()), features=records)
        self._snapshot = self._snapshot._replace(manifest=manifest)

    @property
    def rows(self) -> pd.DataFrame:
        return self._whole.rows[self._kept].reset_index(drop=True)

    def commit(self, rows: pd.DataFrame, skipped: pd.DataFrame) -> None:
        """``rows`` starts with the kept ones. The table and all features change in one step."""
        with self._whole._writing() as writer:
            records = [writer.with_arrays(r, self._arrays[name]) for name, r in self._manifest.features.items()]
            self._whole._put_rows(rows, skipped, records)

    def _reader(self, name: str) -> BlockReader:
        return BlockReader(self._backend, self._manifest.features[name], self._arrays[name])
