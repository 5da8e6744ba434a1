"""An open store: its rows, its features and their views, and the changes that can be made to them."""

import os
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike

from .._arrays.lazy import LazyFeature
from .._errors import DamagedStoreError, IncompleteFeatureError, InputError, UnknownFeatureError
from .._io.urls import locate
from .._names import POOLINGS, SPANS, VIEWS, pooling_of
from ._batches import Batches
from ._format import FeatureRecord
from ._forms import FolderForm, Form
from ._locations import SUFFIXES, PathLike, new_form, open_form, store_location, store_path
from ._manifest import Manifest, TablePart
from ._pooling import Pooled
from ._reader import BlockReader, StoredFeature
from ._views import assemble, stored_parts
from ._writer import Writer, writing

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa

    from ..table._table import Frame

# So much of the table is read on opening, from its end, and stays readable whatever other jobs do to the store.
_CACHED_TABLE_BYTES = 64 << 20
_POOLING_ADVICE = (
    f"`embedstore reduce` stores a reduction. Only a stored sequence can be pooled: end its name with one of "
    f"@{', @'.join(POOLINGS)}. A span goes before that: @{', @'.join(SPANS)} or @START..STOP."
)


class Store:
    """A table of rows, and features aligned to it. Get one from :func:`open` or :func:`create`.

    It shows the store as it was when opened, plus its own changes. It holds no open file, and
    takes the lock only while it writes. Threads may share it, and take turns to write.
    ``len(store)`` is the number of rows, and ``name in store``
    says whether ``store[name]`` exists.

    Attributes
    ----------
    path : pathlib.Path
        Where the store is, as an absolute path. For a store at a URL, ``str(store.path)`` is that URL.

    Examples
    --------
    >>> import embedstore, pandas as pd
    >>> store = embedstore.create("pets.zarr", pd.DataFrame({"caption": ["a cat", "a dog"]}))
    >>> store.add("legs", [[4], [4]])
    >>> store.add("sounds", [[1, 0], [0, 1]])
    >>> store["legs+sounds"][1]
    array([4, 0, 1])
    >>> store.set_column("label", ["human", "machine"])
    >>> store.remove("legs")
    >>> store.features, list(store.rows.columns)
    (['sounds'], ['caption', 'label'])
    """

    def __init__(self, form: Form, writable: bool = False) -> None:
        self.form, self.path, self._writable = form, locate(form.address), writable
        self._writer: Writer | None = None
        # Threads take turns to write. Other processes are kept out by the store's lock file.
        self._turn = threading.RLock()
        self._cached_parts: dict[TablePart, bytes] = {}
        # The parts of the table, and the table as parsed from them.
        self._parsed: tuple[list[TablePart], pd.DataFrame] | None = None
        self._look(form.read_manifest())

    @property
    def rows(self) -> "pd.DataFrame":
        """The table, in input order. Changing this DataFrame changes nothing: see :meth:`set_column`."""
        parsed = self._parsed
        while parsed is None or parsed[0] != self.manifest.table:
            parts = self.manifest.table
            try:
                parsed = self._parsed = (parts, self.read_columns(None))
            except DamagedStoreError:
                if parts == self.manifest.table:  # or else another thread has just replaced the table
                    raise
        return parsed[1].copy()

    @property
    def skipped(self) -> "pd.DataFrame":
        """The rows that ``on_error="skip"`` left out, each with its ``skip_reason``. No feature has them."""
        from ._rows import read_part, skipped_from_parquet

        manifest = self.manifest
        if manifest.skipped:
            return read_part(self.part_bytes(manifest.skipped[0])).to_pandas()
        return skipped_from_parquet(self.part_bytes(manifest.table[-1]))

    @property
    def features(self) -> list[str]:
        """The names of the stored features. Views and joins of them can be read too."""
        return list(self.records)

    def __len__(self) -> int:
        return self.manifest.n_rows

    def __iter__(self) -> Iterator[str]:
        return iter(self.features)

    def __contains__(self, name: str) -> bool:
        if not all(part in self.records for part in stored_parts(name, self.records)):
            return False
        try:
            self._assembled(name)
        except UnknownFeatureError:  # it pools something other than a sequence
            return False
        return True

    def __getitem__(self, name: str) -> LazyFeature:
        """A lazy ``(n_rows, ...)`` feature: a stored one, a view, or several joined by ``+``."""
        for part in self.parts(name):
            if self.manifest.is_stale(part):
                raise IncompleteFeatureError(
                    f"{self.path}: '{part}' is stale. It was computed for {self.records[part].n_rows:,} "
                    f"rows (the table has {len(self):,}), and its source has changed since. "
                    "Run `embedstore reduce` again."
                )
        return self._assembled(name, len(self))

    def batches(
        self,
        names: str | Sequence[str],
        batch_size: int = 256,
        shuffle: bool = True,
        seed: int = 0,
        *,
        rows: ArrayLike | slice | None = None,
        drop_last: bool = False,
        rank: int = 0,
        world_size: int = 1,
        memory: int | str = "256MB",
    ) -> Batches:
        """Features and columns in batches for a training loop, with every row once.

        Parameters
        ----------
        names : str or list of str
            Features, views, joins and columns of the table. ``"row"`` gives the rows' numbers, unless it is one of
            those. A stored sequence comes padded, with its lengths under ``NAME_lengths``.
        batch_size : int, default 256
            The rows in each batch but the last.
        shuffle : bool, default True
            Whether the order is random.
        seed : int, default 0
            Decides the order, with :meth:`Batches.set_epoch`. Every rank must pass the same one.
        rows : array of int, array of bool, or slice, optional
            The rows to use. By default, all.
        drop_last : bool, default False
            Whether to leave out the rows that do not fill a last batch.
        rank, world_size : int, default 0 and 1
            This process's number in distributed training, and the count of processes. Each gets other rows, in equally
            many batches. Do not count a DataLoader's workers, which divide a rank's batches by themselves.
        memory : int or str, default "256MB"
            The buffer in which features are shuffled, in each worker. The named columns are held whole.

        Returns
        -------
        Batches
            An iterable of dicts, with an array of shape ``(batch_size, ...)`` and of the stored type for each name.

        Examples
        --------
        >>> import embedstore, numpy as np, pandas as pd
        >>> store = embedstore.create("pets.zarr", pd.DataFrame({"label": ["cat", "dog", "cat"]}))
        >>> store.add("vectors", np.eye(3))
        >>> for batch in store.batches(["vectors", "label"], batch_size=2, shuffle=False):
        ...     print(batch["vectors"].shape, batch["label"])
        (2, 3) ['cat' 'dog']
        (1, 3) ['cat']
        """
        names = [names] if isinstance(names, str) else names
        return Batches(self, names, batch_size, shuffle, seed, rows, drop_last, rank, world_size, memory)

    def add(self, name: str, array: ArrayLike | LazyFeature) -> None:
        """Store an array as a feature, a few megabytes at a time.

        Parameters
        ----------
        name : str
            A name that the store does not have yet, without ``+``.
        array : array-like of shape (n_rows, ...)
            An array, memmap or LazyFeature, or a table or column of pandas, polars or Arrow. Rows of pandas are matched
            as in :meth:`set_column`. The dtype is kept. NaN and infinity are refused, and then nothing is stored.
        """
        from ._values import as_array, feature_name

        with self.writing() as writer:
            stored_as = feature_name(name)
            # An array may take the name of a pooled view, which saves pooling it at each read.
            if name in self and (not pooling_of(name) or stored_as in self.features):
                raise InputError(f"{self.path} has '{name}' already. Choose another name, or remove it first.")
            writer.add_array(stored_as, as_array(name, array, range(len(self)), self.manifest.source_index))

    def append(self, rows: "Frame", features: Mapping[str, ArrayLike] | None = None) -> None:
        """Add rows at the end, with their values. A failure or a kill leaves the store as it was.

        Encoded features cover the new rows once ``embed`` runs again, and reductions once ``reduce`` does.

        Parameters
        ----------
        rows : DataFrame of pandas or polars, or Arrow table
            The new rows. A column that only they or only the stored rows have is blank in the others.
        features : dict of array-like, optional
            Their values for each feature that came from :meth:`add` or ``import``, in its shape and dtype.

        Examples
        --------
        >>> import embedstore, pandas as pd
        >>> store = embedstore.create("pets.zarr", pd.DataFrame({"name": ["cat"]}))
        >>> store.add("size", [[30.0, 4.5]])
        >>> store.append(pd.DataFrame({"name": ["dog"]}), {"size": [[60.0, 20.0]]})
        >>> store["size"].shape
        (2, 2)
        """
        from ._values import append_rows, given_rows

        with self.writing() as writer:
            append_rows(writer, given_rows(rows, {} if features is None else features, writer.manifest))

    def remove(self, name: str) -> None:
        """Delete a stored feature. Its reductions stay, unless they were stale.

        Parameters
        ----------
        name : str
            One of :attr:`features`.
        """
        with self.writing() as writer:
            parts = self.parts(name)
            if len(parts) > 1 or isinstance(self._assembled(name), Pooled):
                raise InputError(f"'{name}' is a view and takes no space. Remove its parts: {', '.join(parts)}.")
            writer.remove(parts[0])

    def set_column(self, name: str, values: ArrayLike) -> None:
        """Add or correct a column of the table. Nothing is encoded again.

        Parameters
        ----------
        name : str
            The column. ``caption`` and ``image`` cannot change once features were encoded.
        values : array-like of shape (n_rows,)
            One value for each row. A pandas Series is matched by its index, which holds the rows' numbers or is that of
            the DataFrame that the store was made from. An index that could be either, or is neither, is refused.
        """
        from ._values import as_column

        with self.writing():
            rows = self.rows
            if name in ("caption", "image") and any(record.identity for record in self.records.values()):
                raise InputError(f"Features were encoded from '{name}'. To change it, embed into a new store.")
            rows[name] = as_column(name, values, len(rows), self.manifest.source_index)
            self.put_rows(rows)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        """There is nothing to close."""

    def __repr__(self) -> str:
        return f"<store {self.path}: {len(self):,} rows; {', '.join(self.features) or 'no features'}>"

    # The rest of the project uses the methods below. They are not in the manual, and may change with any release.

    @property
    def manifest(self) -> Manifest:
        writer = self._writer  # read once, as another thread may be ending it
        return writer.manifest if writer else self._manifest

    @property
    def records(self) -> dict[str, FeatureRecord]:
        """The record of each stored feature, by name."""
        return self.manifest.features

    def part_bytes(self, part: TablePart) -> bytes:
        """A part of the table as it is stored, in Parquet."""
        return self._cached_parts.get(part) or self.form.read_part(part)

    def row_batches(self, columns: Sequence[str] | None = None) -> Iterator["pa.Table"]:
        """Yield the table's parts in order, with those of ``columns`` that each has."""
        from ._rows import read_part

        for part in self.manifest.table:
            yield read_part(self.part_bytes(part), columns)

    def columns(self) -> list[str]:
        """The names of the table's columns. New rows have them all, so the last part knows."""
        from ._rows import parquet_file

        return parquet_file(self.part_bytes(self.manifest.table[-1])).schema_arrow.names

    def read_columns(self, columns: Sequence[str] | None) -> "pd.DataFrame":
        """Some columns of the table, or with None all of them."""
        from ._rows import joined, to_frame

        return joined([to_frame(batch) for batch in self.row_batches(columns)])

    def parts(self, name: str) -> list[str]:
        """The stored features behind a feature, view or join. Refuses if one is absent."""
        if not isinstance(name, str):
            raise InputError(f"A feature is given by its name, such as 'bert-mean' or 'bert-mean+vit', not {name!r}.")
        parts = stored_parts(name, self.records)
        for part in parts:
            if part not in self.records:
                choices = ", ".join([*self.records, *self.views()]) or "none"
                needed = "" if len(parts) == 1 else f", which '{name}' needs"
                cure = _POOLING_ADVICE if "@" in part else "Choose one of those, or store it with `embedstore embed`."
                raise UnknownFeatureError(f"{self.path} has no feature '{part}'{needed}. It has: {choices}. {cure}")
        return parts

    def views(self) -> list[str]:
        """The names of the views that can be read."""
        return [view for view in VIEWS if view in self and view not in self.records]

    def reader(self, name: str) -> BlockReader:
        """The reader of a stored feature's blocks and small arrays."""
        return BlockReader(self.form, self.records[name])

    def photo_digests(self) -> np.ndarray | None:
        """The digest of each row's photo, as ``(n, 16)`` uint8, or None if no feature read photos.

        They cover only the first ``n`` rows, if later ones were added without reading photos.
        """
        records = [record for record in self.records.values() if "image_keys" in record.arrays]
        return self.reader(max(records, key=lambda each: each.n_rows).name).array("image_keys") if records else None

    def needs_tidying(self) -> bool:
        """Whether a job died before its last step, or the files for plain zarr or h5py are wrong."""
        form, manifest = self.form, self._manifest
        return manifest.interrupted or (isinstance(form, FolderForm) and bool(form.outdated_metadata(manifest)))

    @contextmanager
    def writing(self) -> Iterator[Writer]:
        """Hold the lock, see the store as it now is, and yield its writer. Calls may nest."""
        if not self._writable:
            raise InputError(f"{self.path} was opened read-only. To write, use embedstore.open(path, 'r+').")
        with self._turn:
            if self._writer:
                yield self._writer
                return
            with writing(self.form) as writer:
                # Nothing else can change the store now, so the writer's manifest will do, unless it is an upgrade.
                self._look(self.form.read_manifest() if self.form.unwritten else writer.manifest)
                self._writer = writer
                try:
                    yield writer
                finally:
                    if writer.has_begun:
                        self._look(replace(writer.manifest, interrupted=False))
                    self._writer = None

    def put_rows(self, rows: "pd.DataFrame", skipped: "pd.DataFrame | None" = None, start: int = 0) -> None:
        """In one step, replace the table from row ``start`` on, and the list of skipped rows if that is given."""
        with self.writing() as writer:
            listed = writer.manifest.skipped if skipped is None else writer.put_parts(skipped, "skipped")
            writer.publish(table=writer.put_rows([rows], start), skipped=listed)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_manifest": self.manifest, "_writer": None, "_turn": None, "_parsed": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _turn=threading.RLock())

    def _look(self, manifest: Manifest) -> None:
        """See the store as this manifest lists it, and keep the end of its table in memory."""
        cached: dict[TablePart, bytes] = {}
        try:
            for part in reversed(manifest.parts):
                if sum(map(len, cached.values())) <= _CACHED_TABLE_BYTES:
                    cached[part] = self.part_bytes(part)
        except DamagedStoreError:
            # Another job may have just replaced the table. Real damage is reported to whoever asks for it.
            if (now := self.form.read_manifest()).generation != manifest.generation:
                return self._look(now)
        self._manifest, self._cached_parts = manifest, cached

    def _assembled(self, name: str, n_rows: int = 0) -> LazyFeature:
        """The first rows of a feature, view or join whose parts are stored, stale or not. Nothing is read yet."""
        return assemble(name, self.records, lambda part: StoredFeature(self.reader(part), np.arange(n_rows)))


def open(path: PathLike, mode: str = "r") -> Store:
    """Open a store. This reads its manifest and up to 64 MB of its table, and no values.

    Parameters
    ----------
    path : str or path
        A name that ends in ``.zarr`` or ``.h5``. A store that is only read may be at a URL.
    mode : {"r", "r+"}, default "r"
        Read-only, or ``"r+"`` to change the store. A packed HDF5 file can only be read.

    Returns
    -------
    Store

    Examples
    --------
    >>> import embedstore, pandas as pd
    >>> _ = embedstore.create("pets.h5", pd.DataFrame({"caption": ["a cat", "a dog"]}))
    >>> embedstore.open("pets.h5", "r+").add("weight", [4.5, 20.0])
    >>> embedstore.open("pets.h5")["weight"][:]
    array([ 4.5, 20. ])
    """
    if mode not in ("r", "r+"):
        raise InputError(f"`mode` is 'r' or 'r+', not {mode!r}. embedstore.create starts a new store.")
    form = open_form(store_location(path) if mode == "r" else store_path(path))
    if mode != "r" and not isinstance(form, FolderForm):
        raise InputError(
            f"{form.address} is a packed file, which is read-only. Write to a copy of it: "
            f"`embedstore copy {form.name} NEW.zarr`."
        )
    return Store(form, writable=mode != "r")


def create(path: PathLike, rows: "Frame") -> Store:
    """Start a store with a table of rows and no features.

    Parameters
    ----------
    path : str or path
        A name that ends in ``.zarr`` or ``.h5``, and that nothing has yet.
    rows : DataFrame of pandas or polars, or Arrow table
        At least one row and one column. The rows are numbered from 0, whatever a DataFrame's index.

    Returns
    -------
    Store
        The new store, open for writing.

    Examples
    --------
    >>> import embedstore, pandas as pd
    >>> store = embedstore.create("pets.zarr", pd.DataFrame({"caption": ["a cat", "a dog"]}))
    >>> len(store), store.features
    (2, [])
    """
    from ._rows import checked_frame

    return start(path, checked_frame(rows), None, rows)


def start(path: PathLike, rows: "pd.DataFrame", skipped: "pd.DataFrame | None", source: object = None) -> Store:
    """Create a store, and list some skipped rows in it. ``source`` is what the user gave for the rows."""
    from ._rows import index_digest, table_parts

    with new_form(store_path(path)) as form:
        listed = [] if skipped is None else table_parts(skipped, form.unwritten, "skipped")
        manifest = Manifest(table_parts(rows, form.unwritten), listed, generation=1, source_index=index_digest(source))
        form.write_new(manifest, form.read_part, lambda chunk: form.read(chunk, None))
    return open(path, "r+")


def as_store(source: object) -> Store | None:
    """The store that ``source`` is or names, or None if it is something else."""
    if isinstance(source, str | os.PathLike) and Path(source).suffix in SUFFIXES:
        return open(source)
    return source if isinstance(source, Store) else None
