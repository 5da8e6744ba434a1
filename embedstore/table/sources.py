"""One file, folder or DataFrame as checked rows under our column names."""

import json
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from ..errors import InputError
from .columns import guessed_columns, named_columns, tidy, with_roles
from .formats import _delimited as delimited
from .formats import read_file
from .formats._delimited import no_header
from .formats._folders import metadata_files, read_folder
from .formats.base import CAPTION_CHARACTERS, Wanted
from .table import Origin, Piece, as_text

Source: TypeAlias = pd.DataFrame | str | os.PathLike[str]
_FRAME = Origin("the table", "a DataFrame", "row")
# Where an object stands for a photo or a caption, the keys that may hold its text.
_INNER = {"image": ("path",), "caption": ("caption", "raw", "text")}


@dataclass(frozen=True)
class Naming:
    """How far columns are taken by their common names."""

    # "words" for a column of labels that we understand, "any" for any with a likely name, or "none".
    labels: str = "words"
    # The columns of the store that the rows are for. What it holds under another name stays so.
    stored: frozenset[str] = frozenset()

    def allows(self, role: str, name: str) -> bool:
        if role == "label" and self.labels == "none":
            return False
        # A store without images cannot gain them.
        return not self.stored or role in self.stored or (name not in self.stored and role != "image")


def pieces_of(source: Source, wanted: Wanted, naming: Naming) -> Iterator[tuple[Piece, dict[str, str]]]:
    """At least one piece, each with the names that its columns had, by role."""
    if not isinstance(source, pd.DataFrame | str | os.PathLike):
        raise InputError(f"A table is a file, a folder or a DataFrame, not {type(source).__name__}.")
    name, empty = _FRAME if isinstance(source, pd.DataFrame) else source, True
    try:
        for raw, subfolder in _raw_pieces(source, wanted):
            if len(raw.lines):
                piece, roles = _with_our_names(raw, wanted, naming)
                if len((piece := _as_text(piece)).lines):
                    empty = False
                    yield _inside(piece, subfolder), roles
    except RecursionError:
        raise InputError(f"{name} is nested hundreds of levels deep, which no table is. Check the file.") from None
    except UnicodeEncodeError as error:
        raise InputError(
            f"{name}: {error.object[max(0, error.start - 40) : error.end]!a} ends in half a character, as when an "
            "emoji is cut in two or a file's name is not in UTF-8. Correct it."
        ) from None
    if empty:
        raise InputError(f"{name} has no rows. Give it a line for each caption.")


def folder_of(source: Source) -> Path:
    """Where its photos are, unless the user says otherwise."""
    path = Path() if isinstance(source, pd.DataFrame) else Path(source).expanduser()
    return path if path.is_dir() else path.parent


def _raw_pieces(source: Source, wanted: Wanted) -> Iterator[tuple[Piece, str]]:
    if isinstance(source, pd.DataFrame):
        yield Piece(source.reset_index(drop=True), np.arange(len(source)), _FRAME), ""
    elif not (path := Path(source).expanduser()).is_dir():
        yield from ((piece, "") for piece in read_file(path, wanted))
    elif files := metadata_files(path):
        for file in files:
            yield from ((piece, "" if file.parent == path else file.parent.name) for piece in read_file(file, wanted))
    else:
        yield from ((piece, "") for piece in read_folder(path, wanted))


def _with_our_names(piece: Piece, wanted: Wanted, naming: Naming) -> tuple[Piece, dict[str, str]]:
    rows = piece.rows.set_axis([tidy(str(name)) for name in piece.rows], axis=1)
    if not rows.columns.is_unique:
        twice = rows.columns[rows.columns.duplicated()][0]
        raise InputError(f"{piece.origin} has two columns named '{twice}'. Rename one.")
    named = named_columns(rows.columns, wanted.columns)
    guessed = {
        role: name
        for role, name in guessed_columns(rows, named, naming.labels == "any").items()
        if naming.allows(role, name)
    }
    has_ours = "image" in rows or "caption" in rows
    if not has_ours and not {"image", "caption"} & {*named, *guessed} and piece.origin is not _FRAME:
        raise no_header(piece.origin, ",".join(rows))
    # A table that is already laid out for us loses no column: scripts and stores may know it by that name.
    laid_out = piece.origin is _FRAME or (has_ours and piece.origin.form.startswith(delimited.FORM))
    return piece._replace(rows=with_roles(rows, guessed | named, list(guessed.values()) * laid_out)), guessed | named


def _as_text(piece: Piece) -> Piece:
    """A row for each caption of a list, and text in place of whatever else is nested."""
    piece = _one_caption_each(piece)
    rows = piece.rows.copy(deep=False)
    for name in rows:
        if name in _INNER:
            rows[name] = _own_text(piece, name)
        elif rows[name].dtype == object and piece.origin is not _FRAME:
            rows[name] = _flat(rows[name])
    if "image" in rows:
        rows["image"] = rows["image"].str.strip()
    if (
        "caption" in rows
        and piece.origin is not _FRAME
        and (sizes := rows["caption"].str.len()).max() > CAPTION_CHARACTERS
    ):
        raise InputError(
            f"{piece.where(sizes.argmax())}: the caption has {sizes.max():,} characters, over the limit of "
            f"{CAPTION_CHARACTERS:,}. Shorten or delete it."
        )
    return piece._replace(rows=rows)


def _one_caption_each(piece: Piece) -> Piece:
    if "caption" not in piece.rows or piece.rows["caption"].dtype != object:
        return piece
    lists = [cell if isinstance(cell, list) else [cell] for cell in piece.rows["caption"]]
    taken = np.repeat(np.arange(len(lists)), [len(captions) for captions in lists])
    captions = pd.Series([caption for captions in lists for caption in captions], dtype=object)
    return Piece(
        piece.rows.iloc[taken].reset_index(drop=True).assign(caption=captions), piece.lines[taken], piece.origin
    )


def _own_text(piece: Piece, name: str) -> pd.Series:
    cells = piece.rows[name]
    if name == "image" and cells.dtype.kind == "f" and piece.origin is not _FRAME:
        return as_text(cells).str.removesuffix(".0")
    if cells.dtype != object or piece.origin is _FRAME:
        return as_text(cells)
    inner = [next((c[key] for key in _INNER[name] if key in c), c) if isinstance(c, dict) else c for c in cells]
    for row, cell in enumerate(inner):
        if isinstance(cell, dict | list):
            raise InputError(
                f"{piece.where(row)}: the {name} is {_json(cell)[:80]}, and not text. Correct it, or name another "
                f"column with --{name}-column."
            )
    return as_text(pd.Series([c.decode(errors="replace") if isinstance(c, bytes) else c for c in inner], dtype=object))


def _flat(cells: pd.Series) -> pd.Series:
    kind = pd.api.types.infer_dtype(cells, skipna=True)
    if kind == "mixed-integer-float" and all(abs(cell) <= 2**53 for cell in cells if isinstance(cell, int)):
        return cells.astype(float)
    if not kind.startswith(("mixed", "integer")):
        return cells
    return as_text(pd.Series([_json(c) if isinstance(c, dict | list) else c for c in cells], dtype=object))


def _json(cell: Any) -> str:
    return json.dumps(cell, ensure_ascii=False, default=str)


def _inside(piece: Piece, subfolder: str) -> Piece:
    """Hugging Face keeps each split in a folder, with metadata that names the photos from there."""
    if not subfolder or "image" not in piece.rows:
        return piece
    rows = piece.rows.assign(image=f"{subfolder}/" + piece.rows["image"])
    return piece._replace(rows=rows if "split" in rows else rows.assign(split=subfolder))
