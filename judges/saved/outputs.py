"""Checking ``-o`` before any work is done."""

from collections.abc import Sequence
from pathlib import Path

from embedstore.errors import InputError
from embedstore.table.writing import check_writable


def is_store(name: str | Path) -> bool:
    return Path(name).suffix.lower() in (".zarr", ".h5")


def checked_output(name: str, inputs: Sequence[str | None]) -> Path:
    """The path, if it can be written, and is neither an input nor inside a store that is read."""
    path = Path(name).expanduser()
    check_writable(path, "-o")
    for source in (Path(given).expanduser() for given in inputs if given is not None):
        inside = is_store(source) and source.resolve() in path.resolve().parents
        if inside or (path.exists() and source.exists() and path.samefile(source)):
            raise InputError(f"-o {name} would write {'into' if inside else 'over'} {source}. Choose another name.")
    return path
