"""Checks of ``evaluate``'s plain arguments."""

from collections.abc import Iterable
from pathlib import Path

from embedstore.errors import InputError
from embedstore.store.locations import PathLike

from ..outputs import checked_output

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
