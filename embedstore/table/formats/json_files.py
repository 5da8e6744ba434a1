"""JSON Lines, and JSON documents of any common layout."""

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from ...errors import InputError
from ..columns import role_of
from . import caption_sets
from .pieces import Piece, Wanted, numbered_batches
from .records import records_piece
from .text import TextFile

_START_CHARACTERS = 1 << 16
_WRAPPERS = ("data", "results", "rows", "records", "items", "predictions", "captions", "images")
_TURING = {"imageID", "response", "groundtruth", "human_groundtruth", "machine_groundtruth"}
# Not strict: people's scripts and editors leave tabs and line breaks inside strings.
_DECODER = json.JSONDecoder(strict=False)


def read_json(file: TextFile, wanted: Wanted) -> Iterator[Piece]:
    if _has_lines(file):
        records = ((number, _parsed(line, file, number)) for number, line in file.filled_lines())
        for lines, batch in numbered_batches(records, wanted.size):
            yield records_piece(batch, lines, file.origin("JSON Lines"))
    else:
        yield _document(_parsed(file.read(), file, 1), file, wanted)


def _has_lines(file: TextFile) -> bool:
    """Whether a line ends the first value, and more follows. Too deep a nesting shows here, before much is read."""
    start = file.read(_START_CHARACTERS).lstrip()
    with suppress(ValueError):
        value, end = _DECODER.raw_decode(start)
        if "\n" in start[:end] or isinstance(value, list):
            return False
        if start[end:].strip():
            return True
    return file.path.suffix.lower() in (".jsonl", ".ndjson") and not start.startswith("[")


def _parsed(text: str, file: TextFile, line: int) -> Any:
    try:
        return _DECODER.decode(text)
    except json.JSONDecodeError as error:
        raise InputError(
            f"{file.path}, line {line + error.lineno - 1}, column {error.colno} is not valid JSON ({error.msg}). "
            "Correct it, or if the file was cut short, get it again."
        ) from None
    except ValueError:
        raise InputError(f"{file.path} holds a number with thousands of digits. Put it in quotes.") from None


def _document(document: Any, file: TextFile, wanted: Wanted) -> Piece:
    try:
        if isinstance(document, dict) and isinstance(document.get("annotations"), list):
            return caption_sets.coco_annotations(document, file.origin("COCO annotations", "annotation"))
        if isinstance(document, dict) and _are_records(images := document.get("images")) and _has_sentences(images):
            return caption_sets.karpathy(document, file.origin("Karpathy's JSON", "image"))
    except (KeyError, TypeError, AttributeError) as error:
        fault = f"lacks {error}" if isinstance(error, KeyError) else "has a value of the wrong type"
        raise InputError(
            f"{file.path} looks like COCO's or Karpathy's JSON, but an entry of 'images' {fault}. Correct it."
        ) from None
    records = _records(document, file, wanted)
    piece = records_piece(records, np.arange(1, len(records) + 1), file.origin("JSON", "record"))
    return caption_sets.turing(piece) if set(piece.rows) >= _TURING else piece


def _records(document: Any, file: TextFile, wanted: Wanted) -> list[Any]:
    if not isinstance(document, dict):
        return document if isinstance(document, list) else [document]
    if len(wrapped := [name for name in _WRAPPERS if _are_records(document.get(name))]) == 1:
        if others := [name for name, value in document.items() if name != wrapped[0] and _has_captions(value)]:
            raise InputError(
                f"{file.path} has records under both '{wrapped[0]}' and '{others[0]}'. Save each as a file of its own."
            )
        return document[wrapped[0]]
    if any(role_of(name, wanted.columns) in ("image", "caption") for name in list(document)[:100]):
        return _from_columns(document)
    if len(document) == 1 and (name := next(iter(document))) in _WRAPPERS and isinstance(document[name], list):
        return document[name]
    return [record for image, value in document.items() for record in _of_image(image, value, wanted)]


def _from_columns(document: dict[str, Any]) -> list[Any]:
    """Lists of one length, or what pandas writes by default. Anything else is a single record."""
    columns = list(document.values())
    if all(isinstance(column, dict) for column in columns):
        rows = dict.fromkeys(row for column in columns for row in column)
        return [{name: column.get(row) for name, column in document.items()} for row in rows]
    if all(isinstance(column, list) and len(column) == len(columns[0]) for column in columns):
        return [dict(zip(document, cells, strict=True)) for cells in zip(*columns, strict=True)]
    return [document]


def _of_image(image: str, value: Any, wanted: Wanted) -> Iterator[Any]:
    """The records under an image's name: a caption or an object, or a list of those."""
    for entry in value if isinstance(value, list) else [value]:
        if isinstance(entry, dict):
            has_image = any(role_of(name, wanted.columns) == "image" for name in entry)
            yield entry if has_image else {"image": image, **entry}
        else:
            yield {"image": image, "caption": entry} if isinstance(entry, str | None) else entry


def _are_records(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], dict)


def _has_captions(value: Any) -> bool:
    return _are_records(value) and bool({"caption", "captions", "text"} & set(value[0]))


def _has_sentences(images: Any) -> bool:
    return "sentences" in images[0] and "filename" in images[0]
