"""Checking an output file's name before any work is done.

Checks of ``evaluate``'s plain arguments.
"""

from collections.abc import Iterable, Sequence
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


Names = str | Iterable[str] | None
Sizes = int | str | Iterable[int | str | None] | None


def feature_names(names: Names) -> list[str]:
    listed = [names] if isinstance(names, str) or not isinstance(names, Iterable | None) else list(names or [])
    for name in listed:
        if not isinstance(name, str):
            raise InputError(f"Give features by name, such as 'bert-mean', not as {name!r}.")
    return list(dict.fromkeys(listed))


def pca_sizes(pca: Sizes) -> list[int | None]:
    listed = pca.split(",") if isinstance(pca, str) else pca if isinstance(pca, Iterable) else [pca]
    sizes: list[int | None] = []
    for size in listed:
        text = str(size).strip().lower()
        if text != "none" and not (text.isdecimal() and int(text)):
            raise InputError(f"--pca takes numbers of components or none, like none,10,50; not '{size}'.")
        sizes.append(None if text == "none" else int(text))
    return list(dict.fromkeys(sizes)) or [None]


def checked_outputs(
    predictions: PathLike | None, report: PathLike | None, folders: list[Path], stores: list[Path]
) -> tuple[Path | None, Path | None]:
    table = None if predictions is None else checked_output(predictions, stores, "--predictions")
    page = None if report is None else checked_output(report, stores, "--report")
    if table and page and table.resolve() == page.resolve():
        raise InputError(f"--predictions and --report both name {report}. Give each a file of its own.")
    if folders and report is None:
        raise InputError("--images only finds the photos for a report. Add --report FILE, or drop it.")
    for folder in folders:
        if not folder.is_dir():
            raise InputError(f"{folder} is not a folder. Give --images the folder that holds the photos.")
    return table, page
