"""The store as users' programs see it."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import ArrayLike

from .._arrays.lazy import LazyFeature
from .._errors import InputError
from .._io.urls import locate
from .._names import canonical, pooling_of
from ._batches import Batches
from ._catalogue import ROW_NUMBER, Catalogue
from ._forms import FolderForm
from ._locations import SUFFIXES, PathLike, new_form, open_form, store_location, store_path
from ._manifest import Manifest, TablePart
from ._pooling import Pooled

if TYPE_CHECKING:
    import pandas as pd

    from ._rows import Frames, PartFile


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

    def __init__(self, catalogue: Catalogue) -> None:
        self._catalogue = catalogue
        self.path = locate(catalogue.form.address)

    @property
    def rows(self) -> "pd.DataFrame":
        """The table, in input order. Changing this DataFrame changes nothing: see :meth:`set_column`."""
        return self._catalogue.rows()

    @property
    def skipped(self) -> "pd.DataFrame":
        """The rows that ``on_error="skip"`` left out, each with its ``skip_reason``. No feature has them."""
        return self._catalogue.skipped()

    @property
    def features(self) -> list[str]:
        """The names of the stored features. Views and joins of them can be read too."""
        return list(self._catalogue.records)

    def __len__(self) -> int:
        return self._catalogue.manifest.n_rows

    def __iter__(self) -> Iterator[str]:
        return iter(self.features)

    def __contains__(self, name: str) -> bool:
        return self._catalogue.has(name)

    def __getitem__(self, name: str) -> LazyFeature:
        """A lazy ``(n_rows, ...)`` feature: a stored one, a view, or several joined by ``+``."""
        return self._catalogue.feature(name)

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
        return Batches(self._catalogue, names, batch_size, shuffle, seed, rows, drop_last, rank, world_size, memory)

    def add(self, name: str, array: ArrayLike | LazyFeature) -> None:
        """Store an array as a feature, a few megabytes at a time.

        Parameters
        ----------
        name : str
            A name that the store does not have yet, without ``+``.
        array : array-like, memmap or LazyFeature of shape (n_rows, ...)
            The dtype is kept. NaN and infinity are refused, and then nothing is stored.
        """
        if not isinstance(name, str) or not name.strip() or "+" in name:
            raise InputError(f"{name!r} cannot name a feature. Use some text without '+', which joins names.")
        with self._catalogue.writing():
            # An array may take the name of a pooled view, which saves pooling it at each read.
            if name in self and (not pooling_of(name) or canonical(name) in self.features):
                raise InputError(f"{self.path} has '{name}' already. Choose another name, or remove it first.")
            self._catalogue.put_array(canonical(name), array)

    def remove(self, name: str) -> None:
        """Delete a stored feature. Its reductions stay, unless they were stale.

        Parameters
        ----------
        name : str
            One of :attr:`features`.
        """
        with self._catalogue.writing() as writer:
            parts = self._catalogue.parts(name)
            if len(parts) > 1 or isinstance(self._catalogue.assembled(name), Pooled):
                raise InputError(f"'{name}' is a view and takes no space. Remove its parts: {', '.join(parts)}.")
            writer.remove(parts[0])

    def set_column(self, name: str, values: ArrayLike) -> None:
        """Add or correct a column of the table. Nothing is encoded again.

        Parameters
        ----------
        name : str
            The column. ``caption`` and ``image`` cannot change once features were encoded.
        values : array-like of shape (n_rows,)
            One value for each row, taken by position.
        """
        with self._catalogue.writing():
            rows = self.rows
            is_encoded = name in ("caption", "image") and any(r.identity for r in self._catalogue.records.values())
            was_lost = ROW_NUMBER in rows and name not in rows
            if is_encoded and not was_lost:
                raise InputError(f"Features were encoded from '{name}'. To change it, embed into a new store.")
            if np.shape(values) != (len(rows),):
                raise InputError(f"'{name}' needs {len(rows):,} values, and has shape {np.shape(values)}.")
            # By position: a Series would otherwise be aligned by its own index.
            rows[name] = getattr(values, "array", values)
            self._catalogue.put_rows(rows)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        """There is nothing to close."""

    def __repr__(self) -> str:
        return f"<store {self.path}: {len(self):,} rows; {', '.join(self.features) or 'no features'}>"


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
    return Store(Catalogue(form, writable=mode != "r"))


def create(path: PathLike, rows: "pd.DataFrame") -> Store:
    """Start a store with a table of rows and no features.

    Parameters
    ----------
    path : str or path
        A name that ends in ``.zarr`` or ``.h5``, and that nothing has yet.
    rows : pandas.DataFrame
        At least one row and one column. The DataFrame's index is not kept.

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
    return start(path, [rows], None)


def start(path: PathLike, rows: "Frames", skipped: "pd.DataFrame | None") -> Store:
    """Create a store from one DataFrame or a stream of them, and list some skipped rows in it."""
    from ._rows import skipped_file, table_files

    with new_form(store_path(path)) as form:
        assert isinstance(form, FolderForm)
        written: set[TablePart] = set()

        def put(file: "PartFile") -> TablePart:
            part, data = file
            if part not in written:  # parts with the same rows share a file
                form.put_record(part.file, data)
                written.add(part)
            return part

        table, listed = list(map(put, table_files(rows))), skipped_file(skipped)
        form.put_manifest(Manifest(table, put(listed) if listed else None, generation=1))
    return open(path, "r+")


def as_store(source: object) -> Store | None:
    """The store that ``source`` is or names, or None if it is something else."""
    if isinstance(source, str | os.PathLike) and Path(source).suffix in SUFFIXES:
        return open(source)
    return source if isinstance(source, Store) else None


def catalogue_of(store: Store) -> Catalogue:
    """The catalogue behind a store. This is the project's only way past a store's public methods."""
    return store._catalogue
