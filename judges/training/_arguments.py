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

Sizes = int | str | Iterable[int | str | None] | None


def open_store(store: Store | PathLike) -> Store:
    """The store itself, or the one at a path."""
    return store if isinstance(store, Store) else embedstore.open(store)


def pca_sizes(pca: Sizes) -> list[int | None]:
    """Numbers of components without repeats, with None for no PCA, from ``10``, ``[None, 10]`` or ``"none,10"``."""
    listed = pca.split(",") if isinstance(pca, str) else pca if isinstance(pca, Iterable) else [pca]
    words = [str(size).strip().lower() for size in listed]
    if wrong := [word for word in words if word != "none" and not (word.isdecimal() and int(word))]:
        raise InputError(f"`pca` takes numbers of components or none, like none,10,50; not '{wrong[0]}'.")
    return list(dict.fromkeys(None if word == "none" else int(word) for word in words)) or [None]


def checked_output(name: PathLike, inputs: Sequence[PathLike | None], argument: str = "`output`") -> Location:
    """The path of an output file, if it can be written, and is no store and no part of the ``inputs``."""
    path = locate(name)
    check_writable(path, argument)
    for source in (locate(each) for each in inputs if each is not None):
        are_linked = os.path.exists(path) and os.path.exists(source) and os.path.samefile(path, source)
        if are_linked or path.resolve() == source.resolve():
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
