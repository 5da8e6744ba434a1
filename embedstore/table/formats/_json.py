"""JSON Lines, and JSON documents of any common layout, among them COCO's, Karpathy's and the Turing study's."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from ..._errors import InputError
from ...photos._names import stem
from .._columns import path_steps, role_of
from .._table import Origin, Piece, as_text
from ._base import ReadOptions, RecordVerdicts, TextFile, numbered_batches, unclashed

_START_CHARACTERS = 1 << 16
# A longer list is parsed a record at a time, because Python's objects take ten times the memory of their text.
_WHOLE_CHARACTERS = 1 << 24
_LIST_START = re.compile(r"\s*\[\s*(?=[^\s\]])")
_AFTER_ITEM = re.compile(r"\s*(?:,\s*|(\]\s*\Z))")
# An escaped backslash, a pair of surrogates, or one alone.
_ESCAPE = re.compile(r"\\\\|\\ud[89ab]\w\w\\ud[c-f]\w\w|(?P<half>\\ud[89a-f]\w\w)", re.IGNORECASE)
_IMAGE_KEY = re.compile(r"[\d./]")
_TURING = {"imageID": "image", "response": "caption", "groundtruth": "label"}
_TURING |= {"machine_groundtruth": "source", "human_groundtruth": "participant"}
# Not strict: people's scripts and editors leave tabs and line breaks inside strings.
_DECODER = json.JSONDecoder(strict=False)


def read_json(file: TextFile, options: ReadOptions) -> Iterator[Piece]:
    """Yield the rows of JSON Lines or of a long list in pieces, and those of any other JSON document in one."""
    # Half a character is no reason to stop a stream, but rows that are read whole, to be stored, are refused for it.
    prepared = _without_halves if options.chunk_size else str
    if _is_json_lines(file):
        records = ((number, _parse(prepared(line), file, number)) for number, line in file.filled_lines())
        for lines, batch in numbered_batches(records, options.chunk_size):
            yield records_piece(batch, lines, file.origin("JSON Lines", rewrite=_rewrite_lines))
    elif len(text := prepared(file.text())) > _WHOLE_CHARACTERS and (start := _LIST_START.match(text)):
        for lines, batch in numbered_batches(enumerate(_list_items(text, start.end(), file), 1), options.chunk_size):
            yield _rename_turing(records_piece(batch, lines, file.origin("JSON", "record", _rewrite_document)))
    else:
        document = _parse(text, file, 1)
        del text
        yield _read_document(document, file, options)


def _without_halves(text: str) -> str:
    """Return JSON text with U+FFFD for each lone surrogate, which an emoji leaves when it is cut in two."""
    if "\\ud" not in text and "\\uD" not in text:
        return text
    return _ESCAPE.sub(lambda escape: "\ufffd" if escape["half"] else escape[0], text)


def _list_items(text: str, position: int, file: TextFile) -> Iterator[Any]:
    """Yield the items of a document that is one list, whose first item starts at ``position``."""
    try:
        while True:
            item, position = _DECODER.raw_decode(text, position)
            yield item
            if not (after := _AFTER_ITEM.match(text, position)):
                raise json.JSONDecodeError("Expecting ',' or the end of the list", text, position)
            if after[1]:
                return
            position = after.end()
    except ValueError as error:
        raise _syntax_error(error, file, 1) from None


def _is_json_lines(file: TextFile) -> bool:
    """Return whether more follows a first value of one line. Too deep a nesting fails here, before much is read."""
    start = file.text(_START_CHARACTERS).lstrip()
    with suppress(ValueError):
        value, end = _DECODER.raw_decode(start)
        if "\n" in start[:end] or isinstance(value, list):
            return False
        if start[end:].strip():
            return True
    return file.suffix in (".jsonl", ".ndjson") and not start.startswith("[")


def _parse(text: str, file: TextFile, line: int) -> Any:
    """Return the value of JSON text that starts on a file's line ``line``."""
    try:
        return _DECODER.decode(text)
    except ValueError as error:
        raise _syntax_error(error, file, line) from None


def _syntax_error(error: ValueError, file: TextFile, line: int) -> InputError:
    if not isinstance(error, json.JSONDecodeError):
        return InputError(f"{file.path} holds a number with thousands of digits. Put it in quotes.")
    return InputError(
        f"{file.path}, line {line + error.lineno - 1}, column {error.colno} is not valid JSON ({error.msg}). "
        "Correct it, or if the file was cut short, get it again."
    )


def _read_document(document: Any, file: TextFile, options: ReadOptions) -> Piece:
    # A path may start at the top of the document, which is then one record.
    first, *rest = path_steps(options.columns.get("caption", ""))
    if rest and isinstance(document, dict) and first in document:
        record = {name: value for name, value in document.items() if role_of(name, options.columns)}
        return records_piece([record], np.array([1]), file.origin("JSON", "record"))
    try:
        if isinstance(document, dict) and isinstance(document.get("annotations"), list):
            return _read_coco(document, file.origin("COCO annotations", "annotation", _rewrite_document))
        images: Any = document.get("images") if isinstance(document, dict) else None
        if _are_records(images) and {"sentences", "filename"} <= set(images[0]):
            return _read_karpathy(document, file.origin("Karpathy's JSON", "image"))
    except (KeyError, TypeError, AttributeError) as error:
        fault = f"lacks {error}" if isinstance(error, KeyError) else "has a value of the wrong type"
        raise InputError(
            f"{file.path} looks like COCO's or Karpathy's JSON, but an entry of 'images' {fault}. Correct it."
        ) from None
    records = _find_records(document, file, options)
    origin = file.origin("JSON", "record", _rewrite_document if records is document else None)
    return _rename_turing(records_piece(records, np.arange(1, len(records) + 1), origin))


def records_piece(records: Sequence[Any], lines: np.ndarray, origin: Origin, without: str | None = None) -> Piece:
    """Return records as rows. Either all are objects, or all are bare captions."""
    kinds = set(map(type, records))
    if kinds == {str}:
        records = [{"caption": record} for record in records]
    elif kinds - {dict}:
        expected = str if isinstance(records[0], str) else dict
        row = next(row for row, record in enumerate(records) if not isinstance(record, expected))
        raise InputError(
            f"{origin}, {origin.unit} {lines[row]}: {json.dumps(records[row])[:80]} is not a record such as "
            '{"image": "1.jpg", "caption": "a dog"}. Correct or delete it.'
        )
    names = [name for name in dict.fromkeys(chain.from_iterable(records)) if name != without]
    columns = {name: _typed_column([record.get(name) for record in records]) for name in names}
    return Piece(pd.DataFrame(columns, pd.RangeIndex(len(records))), lines, origin)


def _typed_column(values: list[Any]) -> pd.Series:
    """Return values as a column of the type that they share, if any. Integers never become floats."""
    kinds = set(map(type, values))
    has_gaps, kinds = type(None) in kinds, kinds - {type(None)}
    if kinds <= {str}:
        return pd.Series(values, dtype=str).fillna("")
    if kinds == {int}:
        with suppress(OverflowError, TypeError):  # too large: they become text
            return pd.Series(np.array(values, np.int64) if not has_gaps else pd.array(values, "Int64"))
    if kinds == {bool}:
        return pd.Series(values, dtype="boolean" if has_gaps else "bool")
    return pd.Series(values, dtype="float64" if kinds == {float} else object)


def _find_records(document: Any, file: TextFile, options: ReadOptions) -> list[Any]:
    """Return a document's records: a list, a list under a key such as "data", columns, or captions by image."""
    if not isinstance(document, dict):
        return document if isinstance(document, list) else [document]
    names = list(document)[:100]
    roles = {role_of(name, options.columns) for name in names if not _are_records(document[name])}
    # A key that is a word, and no image's name or id, holds the records. Any others then describe the file.
    listed = [name for name in names if _are_records(document[name]) and not _IMAGE_KEY.search(name)]
    listed = [name for name in listed if _has_role(document[name][0], "caption", options)] or listed
    if len(listed) > 1:
        raise InputError(f"{file.path} has records under both '{listed[0]}' and '{listed[1]}'. Save each on its own.")
    if listed and "image" not in roles:
        return document[listed[0]]
    if {"image", "caption"} & roles:
        return _from_columns(document)
    # Each image's name holds a caption, an object, or a list of those.
    records = []
    for image, value in document.items():
        for entry in (value or [None]) if isinstance(value, list) else [value]:
            record = {"caption": entry} if isinstance(entry, str | None) else entry
            is_whole = not isinstance(record, dict) or (record is entry and _has_role(record, "image", options))
            records.append(record if is_whole else {"image": image, **record})
    return records


def _from_columns(document: dict[str, Any]) -> list[Any]:
    """Return the records of columns: lists of one length, or pandas' default JSON. Anything else is one record."""
    columns = list(document.values())
    if all(isinstance(column, dict) for column in columns):
        rows = dict.fromkeys(row for column in columns for row in column)
        return [{name: column.get(row) for name, column in document.items()} for row in rows]
    if all(isinstance(column, list) and len(column) == len(columns[0]) for column in columns):
        return [dict(zip(document, cells, strict=True)) for cells in zip(*columns, strict=True)]
    return [document]


def _are_records(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], dict)


def _has_role(record: dict[str, Any], role: str, options: ReadOptions) -> bool:
    return any(role_of(name, options.columns) == role for name in record)


def _read_coco(document: dict[str, Any], origin: Origin) -> Piece:
    """Return a row for each of COCO's annotations, with its image's file name in place of the id."""
    annotations = document["annotations"]
    piece = records_piece(annotations, np.arange(1, len(annotations) + 1), origin, without="id")
    if "image_id" not in piece.rows or "image" in piece.rows:
        return piece
    if "bbox" in piece.rows and "caption" not in piece.rows:
        raise InputError(f"{origin} holds COCO's objects, and no captions. Give the file named captions_*.json.")
    files: dict[str, str | None] = {}
    for image in document.get("images") or []:
        number, name = _id_text(image["id"]), image.get("file_name")
        if files.setdefault(number, name) != name:
            raise InputError(f"{origin} gives the id {number} to both '{files[number]}' and '{name}'. Change one.")
    codes, distinct = pd.factorize(piece.rows["image_id"], use_na_sentinel=False)
    ids = [_id_text(number) for number in as_text(pd.Series(distinct)).tolist()]
    images = _image_columns([files.get(number) or number for number in ids], ids).iloc[codes].reset_index(drop=True)
    return piece._replace(rows=images.join(piece.rows.drop(columns="image_id")))


def _read_karpathy(document: dict[str, Any], origin: Origin) -> Piece:
    """Return a row for each sentence of Karpathy's JSON, with its image and split."""
    images = document["images"]
    codes = np.repeat(np.arange(len(images)), [len(image["sentences"]) for image in images])
    names = ["/".join(filter(None, [image.get("filepath"), image["filename"]])) for image in images]
    ids = [_id_text(image.get("cocoid", image.get("imgid", name))) for image, name in zip(images, names, strict=True)]
    about = _image_columns(names, ids).assign(split=_typed_column([image.get("split") for image in images]))
    captions = [s["raw"] if "raw" in s else " ".join(s["tokens"]) for image in images for s in image["sentences"]]
    rows = about.iloc[codes].reset_index(drop=True).assign(caption=_typed_column(captions))
    return Piece(rows, codes + 1, origin)


def _rename_turing(piece: Piece) -> Piece:
    """Give the Turing study's records, if these are, the usual column names. A person's source is ``human``."""
    if not set(piece.rows) >= set(_TURING):
        return piece
    rows = piece.rows[list(_TURING)].rename(columns=_TURING)
    return piece._replace(rows=rows.assign(source=as_text(rows["source"]).replace("", "human")))


def _id_text(value: object) -> str:
    return str(value).removesuffix(".0")


def _image_columns(names: list[str], ids: list[str]) -> pd.DataFrame:
    """Return the image column, with ``image_id`` unless the names hold the ids. Results files name images by id."""
    images = pd.DataFrame({"image": _typed_column(names)})
    pairs = zip(names, ids, strict=True)
    # COCO's own spelling is tried first, which is several times quicker.
    if any(stem(name) != number for name, number in pairs if name not in (number, f"{number:0>12}.jpg")):
        images["image_id"] = _typed_column(ids)
    return images


def _rewrite_lines(file: TextFile, verdicts: RecordVerdicts) -> Iterator[str]:
    """Yield the kept lines of JSON Lines. Where it can, an object stays as it is spelt, and gains keys at its end."""
    for line, cells in verdicts.select(enumerate(file.lines(), 1)):
        body = line.rstrip()
        if not cells:
            yield line
            continue
        record = _DECODER.decode(body.lstrip("\ufeff"))
        if isinstance(record, dict) and record and not record.keys() & cells:
            yield f"{body[:-1]}, {json.dumps(cells)[1:]}{line[len(body) :]}"
        else:
            yield json.dumps(_with_cells(record, cells, verdicts)) + line[len(body) :]


def _rewrite_document(file: TextFile, verdicts: RecordVerdicts) -> Iterator[str]:
    """Yield a list of records, or COCO's annotations, with only the kept ones."""
    document = _parse(file.text(), file, 1)
    records = document if isinstance(document, list) else document["annotations"]
    records[:] = [_with_cells(record, cells, verdicts) for record, cells in verdicts.select(enumerate(records, 1))]
    yield json.dumps(document)


def _with_cells(record: Any, cells: dict[str, Any], verdicts: RecordVerdicts) -> Any:
    """Return a record with its verdict. A bare caption becomes an object for that, unless it is only being filtered."""
    if isinstance(record, str):
        return record if verdicts.is_filtered else {"caption": record} | cells
    return dict(zip(unclashed(list(record), list(cells)), record.values(), strict=True)) | cells
