"""Checks of the arguments that ``evaluate``, ``train`` and ``predict`` share, made before any work is done."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

import h5py

import embedstore
from embedstore import InputError, Store
from embedstore._io.atomic import check_writable
from embedstore._io.urls import Location, locate
from embedstore.store._locations import SUFFIXES, PathLike

Names = str | Iterable[str] | None
Sizes = int | str | Iterable[int | str | None] | None


def open_store(store: Store | PathLike) -> Store:
    """The store itself, or the one at a path."""
    return store if isinstance(store, Store) else embedstore.open(store)


def feature_names(names: Names) -> list[str]:
    """One name, several or none, as a list without repeats."""
    if names is None:
        return []
    listed = list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [names]
    for name in listed:
        if not isinstance(name, str):
            raise InputError(f"Give features by name, such as 'bert-mean', not as {name!r}.")
    return list(dict.fromkeys(listed))


def pca_sizes(pca: Sizes) -> list[int | None]:
    """Numbers of components without repeats, with None for no PCA, from ``10``, ``[None, 10]`` or ``"none,10"``."""
    if isinstance(pca, str):
        pca = pca.split(",")
    sizes: list[int | None] = []
    for size in pca if isinstance(pca, Iterable) else [pca]:
        text = str(size).strip().lower()
        if text != "none" and not (text.isdecimal() and int(text)):
            raise InputError(f"`pca` takes numbers of components or none, like none,10,50; not '{size}'.")
        sizes.append(None if text == "none" else int(text))
    return list(dict.fromkeys(sizes)) or [None]


def checked_output(name: PathLike, inputs: Sequence[PathLike | None], argument: str = "`output`") -> Location:
    """The path of an output file, if it can be written, and is no store and no part of the ``inputs``."""
    path = locate(name)
    check_writable(path, argument)
    for source in (locate(each) for each in inputs if each is not None):
        if path == source or (os.path.exists(path) and os.path.exists(source) and os.path.samefile(path, source)):
            raise InputError(f"{argument} {name} would write over {source}. Choose another name.")
        # A folder of photos keeps its table in metadata.csv.
        if (is_store(source) or path.stem == "metadata") and source.resolve() in path.resolve().parents:
            raise InputError(f"{argument} {name} would write into {source}. Choose another place.")
    if h5py.is_hdf5(path):
        raise InputError(f"{argument} {name} would write over an HDF5 file, which may be a store. Choose another name.")
    return path


def is_store(name: PathLike) -> bool:
    """Whether a name ends as a store's does."""
    return Path(name).suffix.lower() in SUFFIXES
