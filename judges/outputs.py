"""Checking an output file's name before any work is done."""

from collections.abc import Sequence
from pathlib import Path

import h5py

from embedstore.errors import InputError
from embedstore.store.locations import PathLike
from embedstore.table.writing import check_writable


def is_store(name: str | Path) -> bool:
    return Path(name).suffix.lower() in (".zarr", ".h5")


def checked_output(name: PathLike, inputs: Sequence[PathLike | None], flag: str = "-o") -> Path:
    """The path, if it can be written, and is no store and no part of the inputs."""
    path = Path(name).expanduser()
    check_writable(path, flag)
    for source in (Path(given).expanduser() for given in inputs if given is not None):
        if path.exists() and source.exists() and path.samefile(source):
            raise InputError(f"{flag} {name} would write over {source}. Choose another name.")
        # A folder of photos keeps its table in metadata.csv.
        if (is_store(source) or path.stem == "metadata") and source.resolve() in path.resolve().parents:
            raise InputError(f"{flag} {name} would write into {source}. Choose another place.")
    if h5py.is_hdf5(path):
        raise InputError(f"{flag} {name} would write over an HDF5 file, which may be a store. Choose another name.")
    return path
