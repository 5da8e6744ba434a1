"""JSON Lines, and JSON documents of any common layout.

The JSON layouts of published data sets: COCO's annotations, Karpathy's splits and the Turing study's.

Records of JSON values as a table.
"""

import json
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from ...errors import InputError
from ..columns import role_of
from ..image_names import stem
from ..table import Origin, Piece, as_text
from .base import TextFile, Wanted, numbered_batches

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
            return coco_annotations(document, file.origin("COCO annotations", "annotation"))
        if isinstance(document, dict) and _are_records(images := document.get("images")) and _has_sentences(images):
            return karpathy(document, file.origin("Karpathy's JSON", "image"))
    except (KeyError, TypeError, AttributeError) as error:
        fault = f"lacks {error}" if isinstance(error, KeyError) else "has a value of the wrong type"
        raise InputError(
            f"{file.path} looks like COCO's or Karpathy's JSON, but an entry of 'images' {fault}. Correct it."
        ) from None
    records = _records(document, file, wanted)
    piece = records_piece(records, np.arange(1, len(records) + 1), file.origin("JSON", "record"))
    return turing(piece) if set(piece.rows) >= _TURING else piece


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


def coco_annotations(document: dict[str, Any], origin: Origin) -> Piece:
    annotations = document["annotations"]
    piece = records_piece(annotations, np.arange(1, len(annotations) + 1), origin, without=["id"])
    if "image_id" not in piece.rows or "image" in piece.rows:
        return piece
    if "bbox" in piece.rows and "caption" not in piece.rows:
        raise InputError(f"{origin} holds COCO's objects, and no captions. Give the file named captions_*.json.")
    files = _files_by_id(document.get("images") or [], origin)
    codes, distinct = pd.factorize(piece.rows["image_id"], use_na_sentinel=False)
    ids = [_id(number) for number in as_text(pd.Series(distinct)).tolist()]
    images = _images([files.get(number) or number for number in ids], ids).iloc[codes].reset_index(drop=True)
    return piece._replace(rows=_beside(images, piece.rows.drop(columns="image_id")))


def karpathy(document: dict[str, Any], origin: Origin) -> Piece:
    images = document["images"]
    codes = np.repeat(np.arange(len(images)), [len(image["sentences"]) for image in images])
    names = ["/".join(filter(None, [image.get("filepath"), image["filename"]])) for image in images]
    ids = [_id(image.get("cocoid", image.get("imgid", name))) for image, name in zip(images, names, strict=True)]
    about = _images(names, ids).assign(split=column([image.get("split") for image in images]))
    captions = [s["raw"] if "raw" in s else " ".join(s["tokens"]) for image in images for s in image["sentences"]]
    rows = _beside(about.iloc[codes].reset_index(drop=True), pd.DataFrame({"caption": column(captions)}))
    return Piece(rows, codes + 1, origin)


def turing(piece: Piece) -> Piece:
    """The study's records, in which a person's source is ``human``."""
    rows = piece.rows
    system = as_text(rows["machine_groundtruth"])
    columns = {
        "image": rows["imageID"],
        "caption": rows["response"],
        "label": rows["groundtruth"],
        "source": system.where(system != "", "human"),
        "participant": rows["human_groundtruth"],
    }
    return piece._replace(rows=pd.DataFrame(columns))


def _files_by_id(images: list[dict[str, Any]], origin: Origin) -> dict[str, str | None]:
    files: dict[str, str | None] = {}
    for image in images:
        number, name = _id(image["id"]), image.get("file_name")
        if files.setdefault(number, name) != name:
            raise InputError(
                f"{origin} gives the id {number} to both '{files[number]}' and '{name}', so its captions could "
                "belong to either. Give each image an id of its own."
            )
    return files


def _id(value: object) -> str:
    return str(value).removesuffix(".0")


def _images(names: list[str], ids: list[str]) -> pd.DataFrame:
    """Results files name images by id, so ids are kept unless the names hold them."""
    images = pd.DataFrame({"image": column(names)})
    pairs = zip(names, ids, strict=True)
    # COCO's own spelling is tried first, which is several times quicker.
    if any(stem(name) != number for name, number in pairs if name not in (number, f"{number:0>12}.jpg")):
        images["image_id"] = column(ids)
    return images


def _beside(images: pd.DataFrame, rest: pd.DataFrame) -> pd.DataFrame:
    return pd.concat([images[["image"]], rest, images.drop(columns="image")], axis=1)


def records_piece(records: Sequence[Any], lines: np.ndarray, origin: Origin, without: Collection[str] = ()) -> Piece:
    """A record is an object, or a bare caption."""
    kinds = set(map(type, records))
    if kinds == {str}:
        records = [{"caption": record} for record in records]
    elif kinds - {dict}:
        row = next(row for row, record in enumerate(records) if not isinstance(record, dict))
        raise InputError(
            f"{origin}, {origin.unit} {lines[row]}: {json.dumps(records[row])[:80]} is not a record such as "
            '{"image": "1.jpg", "caption": "a dog"}. Correct or delete it.'
        )
    names = [name for name in dict.fromkeys(chain.from_iterable(records)) if name not in without]
    rows = pd.DataFrame({name: column([record.get(name) for record in records]) for name in names})
    return Piece(rows, lines, origin)


def column(values: list[Any]) -> pd.Series:
    """In the values' own type if they share one. Integers never become floats."""
    kinds = set(map(type, values))
    gaps, kinds = type(None) in kinds, kinds - {type(None)}
    if kinds <= {str}:
        return pd.Series(values, dtype=str).fillna("")
    if kinds == {int}:
        with suppress(OverflowError, TypeError):  # too large: they become text
            return pd.Series(np.array(values, np.int64) if not gaps else pd.array(values, "Int64"))
    if kinds == {bool}:
        return pd.Series(values, dtype="boolean" if gaps else "bool")
    return pd.Series(values, dtype="float64" if kinds == {float} else object)
