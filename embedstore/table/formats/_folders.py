"""Folders of photos: bare, with a caption file beside each photo, or with Hugging Face's metadata."""

import os
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd

from ...errors import InputError
from ..image_names import is_photo
from ..table import Origin, Piece
from .base import ReadOptions, TextFile, numbered_batches

_METADATA = ("metadata.jsonl", "metadata.csv", "metadata.parquet")


def metadata_files(folder: Path) -> list[Path]:
    """Return a folder's metadata file, or else the one in each subfolder that has one."""
    for places in ([folder], sorted(folder.glob("[!.]*"))):
        found = [[place / name for name in _METADATA if (place / name).is_file()] for place in places]
        for files in found:
            if len(files) > 1:
                raise InputError(f"{files[0].parent} has both {files[0].name} and {files[1].name}. Name one of them.")
        if any(found):
            return [files[0] for files in found if files]
    return []


def one_photo(path: Path) -> Piece:
    return Piece(pd.DataFrame({"image": [path.name]}), np.array([1]), Origin(str(path), "a photo", "photo"))


def read_folder(folder: Path, options: ReadOptions) -> Iterator[Piece]:
    """Yield a row for each photo under a folder. If any has a .txt file beside it, those hold the captions."""
    photos = sorted(_photos(folder))
    if not photos:
        raise InputError(f"{folder} holds no photo and no metadata.jsonl. To read a table in it, name that file.")
    captioned = any((folder / name).with_suffix(".txt").is_file() for name in photos)
    for lines, names in numbered_batches(enumerate(photos, 1), options.chunk_size):
        rows = pd.DataFrame({"image": names})
        if captioned:
            rows["caption"] = [_caption((folder / name).with_suffix(".txt"), options) for name in names]
        yield Piece(rows, lines, Origin(str(folder), "a folder of photos", "photo"))


def _photos(folder: Path) -> Iterator[str]:
    """Yield the relative path of each photo under a folder, outside hidden folders."""
    for place, folders, files in os.walk(folder, followlinks=True):
        # A link back to a folder on the way here would never end.
        above = {path.resolve() for path in (Path(place), *Path(place).absolute().parents)}
        folders[:] = [name for name in folders if name[0] != "." and Path(place, name).resolve() not in above]
        inside = Path(place).relative_to(folder)
        yield from ((inside / name).as_posix() for name in files if is_photo(name))


def _caption(path: Path, options: ReadOptions) -> str:
    if not path.is_file():
        return ""
    with path.open("rb") as binary, closing(TextFile(path, binary, options.encoding)) as file:
        return "".join(file.lines()).rstrip("\r\n")
