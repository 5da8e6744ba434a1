"""Samples that are stored as several files of one name, in a folder or a tar: a photo, and text files beside it.

Each kind of file gives a column, which is named after its extension, and a JSON file gives one for each of its keys.
"""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..._errors import InputError
from ..._io.urls import Location
from .._table import Origin, Piece
from ._base import ReadOptions
from ._json import records_piece

# The first of these that a data set has is its caption. Beside NAME.caption, NAME.txt holds tags.
CAPTION_EXTENSIONS = ("caption", "txt", "text")


def text_extensions(options: ReadOptions) -> list[str]:
    """Return the extensions of the files to read as text: the usual ones, and any that the user named as a column."""
    named = [name.lower().lstrip(".") for role, name in options.columns.items() if role != "image"]
    others = [name for name in ("tags", "cls") if options.needs(name)]
    return list(dict.fromkeys([*CAPTION_EXTENSIONS, *others, *(name for name in named if name != "json")]))


def file_content(place: Location, name: str, content: bytes, options: ReadOptions) -> Any:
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


def samples_piece(
    images: Sequence[str] | None,
    contents: Sequence[Mapping[str, Any]],
    captions: str | None,
    lines: np.ndarray,
    origin: Origin,
    options: ReadOptions,
) -> Piece:
    """Return a row for each sample, from its photo's name and the ``contents`` of its other files by extension.

    ``captions`` is the extension of the files that hold the captions, if there are any.
    """
    # A path such as json.captions.short needs the JSON whole.
    keeps_json = any(name.lower().startswith(("json.", "json[")) for name in options.columns.values())
    records = []
    for number, files in enumerate(contents):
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
