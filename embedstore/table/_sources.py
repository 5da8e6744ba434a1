"""Reading one file, folder, glob or DataFrame as checked rows, with the image and the caption as text."""

import json
import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeAlias

import numpy as np
import pandas as pd

from .._errors import InputError
from .._io.urls import Location
from ._columns import guessed_columns, named_columns, rename_to_roles, same_name, tidy_name
from ._diagnostics import caption_warnings
from ._nested import CAPTION_KEYS, assistant_turns, follow_paths, one_caption_each, text_paths, unwrapped, written_lists
from ._shards import Shard, root_folder, shards_of
from ._table import Origin, Piece, as_text, column_argument
from .formats._base import CAPTION_CHARACTERS, CSV, ReadOptions, no_header_error
from .formats._choosing import read_path

Source: TypeAlias = pd.DataFrame | str | os.PathLike[str]
_DATAFRAME = Origin("the table", "a DataFrame", "row")
# Where an object stands for a photo or a caption, the keys that may hold its text.
_TEXT_KEYS = {"image": ("path",), "caption": CAPTION_KEYS}


@dataclass(frozen=True)
class ColumnGuessing:
    """Limits on taking a column for the image, caption, label or source because of its name."""

    # Which column may be the label: one that holds only "known" labels, "any" with a common name, or "none".
    labels: Literal["known", "any", "none"] = "known"
    # The columns of the store that the rows are for. A column that it holds under its own name keeps that name.
    stored: frozenset[str] = frozenset()

    def allows(self, role: str, name: str) -> bool:
        if role == "label" and self.labels == "none":
            return False
        # A store without images cannot gain them.
        return not self.stored or role in self.stored or (name not in self.stored and role != "image")


def read_source(source: Source | Shard, options: ReadOptions, guessing: ColumnGuessing) -> Iterator[Piece]:
    """Yield the rows of a source in one or more pieces, none of them empty."""
    if isinstance(source, pd.DataFrame):
        raw = Piece(source.reset_index(drop=True), np.arange(len(source)), _DATAFRAME)
        pieces, name = _checked(iter([raw]), _DATAFRAME, options, guessing), str(_DATAFRAME)
    elif isinstance(source, Shard):
        pieces, name = shard_pieces(source, options, guessing), str(source.path)
    elif isinstance(source, str | os.PathLike):
        pieces = (piece for shard in shards_of(source) for piece in shard_pieces(shard, options, guessing))
        name = str(source)
    else:
        raise InputError(f"A table is a file, a folder or a DataFrame, not {type(source).__name__}.")
    if (first := next(pieces, None)) is None:
        raise InputError(f"{name} has no rows. Give it a line for each caption.")
    yield first
    del first
    yield from pieces


def shard_pieces(shard: Shard, options: ReadOptions, guessing: ColumnGuessing) -> Iterator[Piece]:
    """Yield the rows of one shard, with their images named from the data set's folder."""
    for piece in _checked(read_path(shard.path, options), shard.path, options, guessing):
        if piece.archive:
            piece = _under(shard.name, piece)._replace(archive=shard.name)
        elif piece.subfolder:
            # Hugging Face names the subfolder after the split.
            piece = _with_split(piece.subfolder, _under(piece.subfolder, piece))
        elif piece.origin.unit == "photo" and "/" in shard.name:
            piece = _under(shard.name.rpartition("/")[0], piece)
        elif "/" in shard.name:
            piece = piece._replace(folders=(shard.path.parent,))
        yield _with_split(shard.split, piece)


def _checked(pieces: Iterator[Piece], name: object, options: ReadOptions, guessing: ColumnGuessing) -> Iterator[Piece]:
    """Yield a file's pieces that have rows, with their columns under our names and their cells as text."""
    try:
        for number, piece in enumerate(piece for piece in pieces if len(piece.lines)):
            piece = assistant_turns(follow_paths(piece, options.columns, not number), options.columns)
            # A piece that had only empty lists of captions has no rows left.
            if len(piece.lines):
                piece = _cells_to_text(_needed_columns(_rename_columns(piece, options, guessing), options))
            if len(piece.lines):
                if not number and piece.origin is not _DATAFRAME:
                    for warning in caption_warnings(piece, "caption" in options.columns):
                        warnings.warn(warning, stacklevel=2)
                yield piece
    except RecursionError:
        raise InputError(f"{name} is nested hundreds of levels deep, which no table is. Check the file.") from None
    except UnicodeEncodeError as error:
        raise InputError(
            f"{name}: {error.object[max(0, error.start - 40) : error.end]!a} ends in half a character, as when an "
            "emoji is cut in two or a file's name is not in UTF-8. Correct it."
        ) from None
    except MemoryError:
        raise InputError(
            f"There is not enough memory to read {name}. Allow more, or split it into smaller files. A JSON document "
            "takes about ten times its size, and JSON Lines or Parquet far less."
        ) from None


def check_columns(named: Mapping[str, str], pieces: Sequence[Piece]) -> None:
    """Check that each column that the user named is in some file, and that all files or none have captions."""
    first = pieces[0]
    for role, name in named.items():
        if not any(same_name(piece.original_names.get(role, ""), name) for piece in pieces):
            names = dict.fromkeys(first.original_names.get(column, column) for column in first.rows)
            raise InputError(
                f"{first.origin} has no column '{name}' for {column_argument(role)}. It has: {', '.join(names)}."
            )
    for piece in pieces:
        if ("caption" in piece.rows) != ("caption" in first.rows):
            raise InputError(
                f"Only one of {first.origin} and {piece.origin} has the column 'caption'. Add it to the other, "
                f"or name it with {column_argument('caption')}. Give a folder of photos for the captions as `images`."
            )


def folder_of(source: Source | Shard) -> Location:
    """Return the folder in which a source's photos are looked for, unless the user names others."""
    if isinstance(source, Shard):
        return source.folder
    return Path() if isinstance(source, pd.DataFrame) else root_folder(source)


def _rename_columns(piece: Piece, options: ReadOptions, guessing: ColumnGuessing) -> Piece:
    """Rename the columns that the user named, and those with common names, to their roles."""
    rows = piece.rows.set_axis([tidy_name(str(name)) for name in piece.rows], axis=1)
    if not rows.columns.is_unique:
        twice = rows.columns[rows.columns.duplicated()][0]
        raise InputError(f"{piece.origin} has two columns named '{twice}'. Rename one.")
    named = named_columns(rows.columns, options.columns)
    guessed = guessed_columns(rows, named, any_label=guessing.labels == "any")
    guessed = {role: name for role, name in guessed.items() if guessing.allows(role, name)}
    has_own_names = "image" in rows or "caption" in rows
    if not has_own_names and not {"image", "caption"} & {*named, *guessed} and piece.origin is not _DATAFRAME:
        if nested := [path for path in text_paths(rows) if path not in rows]:
            raise InputError(
                f"{piece.origin} has no 'caption' or 'image' column, but has text at: {', '.join(nested)}. Give the "
                f"path of the caption, as in `columns={{'caption': {nested[0]!r}}}`, and any of the image likewise."
            )
        raise no_header_error(piece.origin, ",".join(rows))
    # A table that is already laid out for us loses no column: scripts and stores may know it by that name.
    keep_names = piece.origin is _DATAFRAME or (has_own_names and piece.origin.form.startswith(CSV))
    rows = rename_to_roles(rows, guessed | named, kept=list(guessed.values()) if keep_names else [])
    archive = piece.archive if named.get("image", "image") == "image" else ""
    return piece._replace(rows=rows, original_names={**piece.original_names, **guessed, **named}, archive=archive)


def _needed_columns(piece: Piece, options: ReadOptions) -> Piece:
    """Drop the columns that are not needed. Without a caption all stay, so that an error can list them."""
    if options.only is None or "caption" not in piece.rows:
        return piece
    needed = [name for name in piece.rows if options.needs(name) or options.needs(piece.original_names.get(name, name))]
    return piece._replace(rows=piece.rows[needed])


def _cells_to_text(piece: Piece) -> Piece:
    """Return the piece with one caption in each row, and with text in place of whatever else is nested."""
    if "caption" in piece.rows:
        captions = piece.rows["caption"]
        if piece.origin is not _DATAFRAME and (lists := written_lists(captions)) is not captions:
            piece = piece._replace(rows=piece.rows.assign(caption=lists))
        piece = one_caption_each(piece)
    rows = piece.rows.copy(deep=False)
    for name in rows:
        if name in _TEXT_KEYS:
            rows[name] = _image_or_caption(piece, name)
        elif rows[name].dtype == object and piece.origin is not _DATAFRAME:
            rows[name] = _flatten(rows[name])
    if "image" in rows:
        rows["image"] = rows["image"].str.strip()
    if "caption" in rows and piece.origin is not _DATAFRAME:
        sizes = rows["caption"].str.len()
        if sizes.max() > CAPTION_CHARACTERS:
            raise InputError(
                f"{piece.where(sizes.argmax())}: the caption has {sizes.max():,} characters, over the limit of "
                f"{CAPTION_CHARACTERS:,}. Shorten or delete it."
            )
    return piece._replace(rows=rows)


def _image_or_caption(piece: Piece, name: str) -> pd.Series:
    """Return the image or the caption column as text."""
    cells = piece.rows[name]
    if name == "image" and cells.dtype.kind == "f" and piece.origin is not _DATAFRAME:
        return as_text(cells).str.removesuffix(".0")
    if cells.dtype != object or piece.origin is _DATAFRAME:
        return as_text(cells)
    inner = [unwrapped(cell, _TEXT_KEYS[name]) for cell in cells]
    for row, cell in enumerate(inner):
        if isinstance(cell, dict | list):
            raise InputError(
                f"{piece.where(row)}: the {name} is {_json(cell)[:80]}, and not text. Correct it, or name another "
                f"column, or a path such as COLUMN.KEY, with {column_argument(name)}."
            )
    return as_text(pd.Series([c.decode(errors="replace") if isinstance(c, bytes) else c for c in inner], dtype=object))


def _flatten(cells: pd.Series) -> pd.Series:
    """Give a column of mixed values one type: float if all are numbers that a float holds exactly, or else text."""
    kind = pd.api.types.infer_dtype(cells, skipna=True)
    if kind == "mixed-integer-float" and all(abs(cell) <= 2**53 for cell in cells if isinstance(cell, int)):
        return cells.astype(float)
    if not kind.startswith(("mixed", "integer")):
        return cells
    return as_text(pd.Series([_json(c) if isinstance(c, dict | list) else c for c in cells], dtype=object))


def _json(cell: Any) -> str:
    return json.dumps(cell, ensure_ascii=False, default=str)


def _under(folder: str, piece: Piece) -> Piece:
    """Put a folder's or an archive's name before the piece's image names."""
    if "image" not in piece.rows:
        return piece
    names = piece.rows["image"]
    return piece._replace(rows=piece.rows.assign(image=(f"{folder}/" + names).where(names != "", "")))


def _with_split(split: str, piece: Piece) -> Piece:
    return piece._replace(rows=piece.rows.assign(split=split)) if split and "split" not in piece.rows else piece
