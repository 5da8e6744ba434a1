"""Checks of ``evaluate``'s plain arguments."""

import os
import tempfile
from collections.abc import Iterable
from numbers import Integral
from pathlib import Path
from typing import Any

from embedstore.errors import InputError

Names = str | Iterable[str] | None
Sizes = int | str | Iterable[int | str | None] | None
PathLike = str | os.PathLike[str]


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


def whole_number(flag: str, value: Any, least: int) -> int:
    if not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"{flag} must be a whole number from {least} up, not {value!r}.")
    return int(value)


def check_writable(flag: str, path: Path) -> None:
    try:
        if path.exists() and not path.is_file():
            raise InputError(f"{path} is not a plain file. Give {flag} the name of a file.")
        tempfile.TemporaryFile(dir=path.parent).close()
    except OSError as error:
        raise InputError(
            f"{path} cannot be written: {error.strerror}. Give {flag} a file in a writable folder."
        ) from None
