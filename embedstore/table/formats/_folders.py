"""Folders of photos: bare, sorted into classes, with Hugging Face's metadata, or with text files beside each photo.

A photo and the files of its name are a sample, in a tar too. Each kind of file gives a column, which is named after its
extension, and a JSON file gives one for each of its keys.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ..._errors import InputError, warn
from ..._io.urls import Location
from ...photos._names import is_photo
from .._columns import SPLIT_SIDES, split_in_name
from .._shards import METADATA_FILES
from .._table import Origin, Piece
from ._base import ReadOptions, numbered_batches
from ._json import records_piece

# The first of these that a data set has is its caption. Beside NAME.caption, NAME.txt holds tags.
CAPTION_EXTENSIONS = ("caption", "txt", "text")


def metadata_files(folder: Location, names: Sequence[str]) -> list[str]:
    """Return the metadata files among a folder's ``names``, except those beneath another's folder."""
    places: dict[str, str] = {}
    listings = [name for name in names if name.rpartition("/")[2] in METADATA_FILES]
    for name in sorted(listings, key=lambda name: name.count("/")):
        place = name[: name.rfind("/") + 1]
        if place in places:
            raise InputError(f"There are both {folder / places[place]} and {folder / name}. Name one of them.")
        if above := next((places[each] for each in places if place.startswith(each)), None):
            warn(f"{folder / name} is not read, because {folder / above} is. If it has other rows, name it too.")
        else:
            places[place] = name
    covered = tuple(places)
    if places and (left_out := [name for name in names if is_photo(name) and not name.startswith(covered)]):
        unlisted = sorted({name[: name.rfind("/") + 1] or f"{folder}/" for name in left_out})
        warn(
            f"The photos in {', '.join(unlisted[:10])} are left out ({len(left_out):,} in all): unlike "
            f"{covered[0]}, they have no metadata file. Add one, or name each folder as an input."
        )
    return sorted(places.values())


def read_folder(folder: Location, names: Sequence[str], options: ReadOptions) -> Iterator[Piece]:
    """Yield a row for each photo among a folder's ``names``, with the text of NAME.txt, NAME.jpg.txt and their like."""
    photos, extensions = [name for name in names if is_photo(name)], text_extensions(options)
    # JSON beside a photo is often a labelling tool's own, so it is read only for a column that the user names.
    kinds = {name.rpartition(".")[2].lower() for name in names}
    if any(name.lower() not in {*kinds, "image", "folder", "split"} for name in options.columns.values()):
        extensions.append("json")
    by_stem: dict[str, dict[str, str]] = {}
    for name in names:
        stem, _, extension = name.rpartition(".")
        if extension.lower() in extensions:
            by_stem.setdefault(stem, {})[extension.lower()] = name
    beside = {photo: by_stem.get(photo, {}) | by_stem.get(photo.rpartition(".")[0], {}) for photo in photos}
    captions = next((kind for kind in CAPTION_EXTENSIONS if any(kind in files for files in beside.values())), None)
    places, origin = _folder_columns(photos), Origin(str(folder), "a folder of photos", "photo")
    for lines, batch in numbered_batches(enumerate(photos, 1), options.chunk_size):
        files = [{kind: (name, (folder / name).read_bytes()) for kind, name in beside[p].items()} for p in batch]
        piece = samples_piece(batch, files, captions, lines, origin, options)
        if captions and 2 * sum("\n" in str(text).strip() for text in piece.rows["caption"]) > len(batch):
            warn(
                f"Most .{captions} files in {folder} have several lines, and each file is read as one caption. If each "
                "line is a caption of its own, list them in a table, with a row for each."
            )
        yield piece.with_columns({name: cells[lines[0] - 1 : lines[-1]] for name, cells in places.items()})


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


def text_extensions(options: ReadOptions) -> list[str]:
    """Return the extensions of the files to read as text: the usual ones, and any that the user named as a column."""
    named = [name.lower().lstrip(".") for role, name in options.columns.items() if role != "image"]
    others = [name for name in ("tags", "cls") if options.needs(name)]
    return list(dict.fromkeys([*CAPTION_EXTENSIONS, *others, *(name for name in named if name != "json")]))


def samples_piece(
    images: Sequence[str] | None,
    samples: Sequence[Mapping[str, tuple[str, bytes]]],
    captions: str | None,
    lines: np.ndarray,
    origin: Origin,
    options: ReadOptions,
) -> Piece:
    """Return a row for each sample, from its photo's name, and the name and the bytes of its other files by extension.

    ``captions`` is the extension of the files that hold the captions, if there are any.
    """
    # A path such as json.captions.short needs the JSON whole.
    keeps_json = any(name.lower().startswith(("json.", "json[")) for name in options.columns.values())
    records = []
    for number, sample in enumerate(samples):
        files = {kind: _content(origin, name, data, options) for kind, (name, data) in sample.items()}
        record: dict[str, Any] = {"image": images[number]} if images else {}
        fields = files["json"] if isinstance(files.get("json"), dict) else {}
        if captions:
            record["caption"] = files.get(captions, fields.get("caption", ""))
        for name, content in files.items():
            if name != captions and (content is not fields or keeps_json):
                record[name] = content
        for name, value in fields.items():
            if record.setdefault(name, value) != value and not keeps_json:
                record[f"json.{name}"] = value
        records.append(record)
    original_names = {"caption": captions} if captions and captions != "caption" else {}
    named = options.columns.get("image", "")
    if named and any(image.lower().endswith(f".{named.lower()}") for image in images or ()):
        original_names["image"] = named
    return records_piece(records, lines, origin)._replace(original_names=original_names)


def _content(place: Origin, name: str, content: bytes, options: ReadOptions) -> Any:
    """Return the text of the file ``name`` in a folder or a tar, or the value of its JSON."""
    encoding = options.encoding or "utf-8"
    try:
        text = content.decode(encoding).removeprefix("\ufeff")
        return json.loads(text, strict=False) if name.lower().endswith(".json") else text.rstrip("\r\n")
    except (UnicodeError, LookupError) as error:
        line = content.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise InputError(
            f'{place}: {name!r}, line {line} is not {encoding} text. Name its encoding, as in `encoding="cp1252"`.'
        ) from None
    except ValueError as error:
        raise InputError(f"{place}: {name!r} is not valid JSON ({error}). Correct it, or write it again.") from None
