"""Folders of photos: bare, sorted into classes, with caption files beside them, or with Hugging Face's metadata."""

import warnings
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from ..._errors import DataWarning, InputError
from ..._io.urls import Location
from ...photos._names import is_photo
from .._columns import SPLIT_SIDES, split_in_name
from .._shards import METADATA_FILES
from .._table import Origin, Piece
from ._base import ReadOptions, numbered_batches
from ._samples import CAPTION_EXTENSIONS, file_content, samples_piece, text_extensions


def metadata_files(folder: Location, names: Sequence[str]) -> list[str]:
    """Return the metadata files among a folder's ``names``, except those beneath another's folder."""
    places: dict[str, str] = {}
    for name in sorted(
        (name for name in names if name.rpartition("/")[2] in METADATA_FILES), key=lambda name: name.count("/")
    ):
        place = name[: name.rfind("/") + 1]
        if place in places:
            raise InputError(f"There are both {folder / places[place]} and {folder / name}. Name one of them.")
        if above := next((places[each] for each in places if place.startswith(each)), None):
            advice = "If it has other rows, name it too."
            warnings.warn(
                f"{folder / name} is not read, because {folder / above} is. {advice}", DataWarning, stacklevel=2
            )
        else:
            places[place] = name
    covered = tuple(places)
    if places and (left_out := [name for name in names if is_photo(name) and not name.startswith(covered)]):
        unlisted = sorted({name[: name.rfind("/") + 1] or f"{folder}/" for name in left_out})
        warnings.warn(
            f"The photos in {', '.join(unlisted[:10])} are left out ({len(left_out):,} in all): unlike "
            f"{covered[0]}, they have no metadata file. Add one, or name each folder as an input.",
            DataWarning,
            stacklevel=2,
        )
    return sorted(places.values())


def subfolder_columns(subfolder: str) -> dict[str, str]:
    """Return the split of the rows in a subfolder's metadata file. Hugging Face names the subfolder after it."""
    split = split_in_name(subfolder) if "/" in subfolder else subfolder
    return {"split": split} if split else {}


def one_photo(path: Location) -> Piece:
    return Piece(pd.DataFrame({"image": [path.name]}), np.array([1]), Origin(str(path), "a photo", "photo"))


def read_folder(folder: Location, names: Sequence[str], options: ReadOptions) -> Iterator[Piece]:
    """Yield a row for each photo among a folder's ``names``, with the text of the files beside it."""
    photos = [name for name in names if is_photo(name)]
    if not photos:
        raise InputError(f"{folder} holds no photo and no metadata.jsonl. To read a table in it, name that file.")
    sidecars = _sidecars(photos, names, options)
    captions = next((name for name in CAPTION_EXTENSIONS if any(name in files for files in sidecars)), None)
    places = _folder_columns(photos)
    origin = Origin(str(folder), "a folder of photos", "photo")
    for lines, batch in numbered_batches(enumerate(zip(photos, sidecars, strict=True), 1), options.chunk_size):
        contents = [
            {kind: file_content(folder, name, (folder / name).read_bytes(), options) for kind, name in files.items()}
            for _, files in batch
        ]
        piece = samples_piece([photo for photo, _ in batch], contents, captions, lines, origin, options)
        if captions and 2 * sum("\n" in files.get(captions, "").strip() for files in contents) > len(contents):
            warnings.warn(
                f"Most .{captions} files in {folder} have several lines, and each file is read as one caption. If each "
                "line is a caption of its own, list them in a table, with a row for each.",
                DataWarning,
                stacklevel=2,
            )
        yield piece.with_columns({name: cells[lines[0] - 1 : lines[-1]] for name, cells in places.items()})


def _sidecars(photos: Sequence[str], names: Sequence[str], options: ReadOptions) -> list[dict[str, str]]:
    """Return for each photo the files to read beside it, by extension. They are named NAME.txt or NAME.jpg.txt."""
    extensions = text_extensions(options)
    # JSON beside a photo is often a labelling tool's own, so it is read only for a column that the user names.
    kinds = {name.rpartition(".")[2].lower() for name in names}
    if any(name.lower() not in {*kinds, "image", "folder", "split"} for name in options.columns.values()):
        extensions.append("json")
    by_stem: dict[str, dict[str, str]] = {}
    for name in names:
        stem, _, extension = name.rpartition(".")
        if extension.lower() in extensions:
            by_stem.setdefault(stem, {})[extension.lower()] = name
    return [by_stem.get(photo, {}) | by_stem.get(photo.rpartition(".")[0], {}) for photo in photos]


def _folder_columns(photos: Sequence[str]) -> dict[str, list[str]]:
    """Return the columns ``folder`` and ``split`` for paths such as train/cat/1.jpg, unless they would be blank."""
    places = [photo.rpartition("/")[0] for photo in photos]
    parts = {place: place.split("/") if place else [] for place in set(places)}
    depth = next((n for n in range(3) if _are_splits({each[n] for each in parts.values() if len(each) > n})), None)
    cells = {}
    for place, names in parts.items():
        if depth is None or len(names) <= depth:
            cells[place] = place, ""
        else:
            cells[place] = "/".join(names[depth + 1 :] or names[:depth]), split_in_name(names[depth]) or names[depth]
    columns = {"folder": [cells[place][0] for place in places], "split": [cells[place][1] for place in places]}
    return {name: column for name, column in columns.items() if any(column)}


def _are_splits(names: set[str]) -> bool:
    """Return whether sibling folders are splits. Beside bus/ and car/, train/ is a class."""
    sides = {SPLIT_SIDES[name.lower()] for name in names if name.lower() in SPLIT_SIDES}
    return len(sides) > 1 or (bool(names) and all(map(split_in_name, names)))
