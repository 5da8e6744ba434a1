"""The one path by which a user's rows are read: shards, then a format's reader, then pieces with named columns."""

import os
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from .._errors import InputError, MissingColumnError
from ._columns import check_roles, guessed_columns, named_columns, rename_to_roles, same_name, tidy_name
from ._nested import assistant_turns, cells_as_text, follow_paths, text_paths, with_plain_cells
from ._shards import Shard, shards_of, with_distinct_names
from ._table import DATAFRAME, Frame, Piece, as_frame, column_argument, is_frame, is_text
from .formats._base import ReadOptions, no_header_error
from .formats._choosing import read_path

Source: TypeAlias = Frame | str | os.PathLike[str] | Shard
Sources: TypeAlias = Source | Sequence[Source]


def read_pieces(data: Sources, options: ReadOptions) -> Iterator[Piece]:
    """Yield the rows of files, folders, globs, shards or data frames, in pieces that are never empty.

    The image, caption, label and source are under those names, with one caption to a row. Labels stay as they are.
    The input is read once, so the pieces may differ in their columns.
    """
    check_roles(options.columns)
    for source in as_sources(data):
        is_empty = True
        for piece in _source_pieces(source, options):
            if not options.may_lack_columns:
                check_columns(options.columns, [piece])
            is_empty, size = False, options.chunk_size or len(piece.rows)
            for start in range(0, len(piece.rows), size):
                part = slice(start, start + size)
                yield piece._replace(rows=piece.rows[part].reset_index(drop=True), lines=piece.lines[part])
        if is_empty and not isinstance(source, Shard):
            raise InputError(
                f"{DATAFRAME if is_frame(source) else source} has no rows. Give it a line for each caption."
            )


def as_list(data: Any) -> list[Any]:
    """Return one source, or several, as a list."""
    is_one = isinstance(data, str | os.PathLike | Shard) or is_frame(data) or not hasattr(data, "__iter__")
    return [data] if is_one else list(data)


def as_sources(data: Sources) -> Sequence[Source]:
    """Return ``data`` as a list. Files of the same name, as a shell finds them in several folders, become shards."""
    sources = as_list(data)
    paths = [source for source in sources if isinstance(source, str | os.PathLike)]
    return (len(paths) == len(sources) > 1 and with_distinct_names(paths)) or sources


def find_shards(data: Sources) -> list[Shard]:
    """Return the shards of files, folders and globs, without opening any. A folder of photos is one shard."""
    shards = []
    for source in as_sources(data):
        if not isinstance(source, Shard | str | os.PathLike):
            raise InputError(f"A table is a file, a folder or a DataFrame, not {type(source).__name__}.")
        shards += [source] if isinstance(source, Shard) else shards_of(source)
    return shards


def check_columns(named: Mapping[str, str], pieces: Sequence[Piece], keys: Mapping[str, str] | None = None) -> None:
    """Check that each column that the user named is in some piece, and that all pieces or none have captions.

    ``keys`` gives the key of ``columns`` by which the user named a role's column, where that is not the role itself.
    """
    first = pieces[0]
    for role, name in named.items():
        if not any(same_name(piece.original_names.get(role, ""), name) for piece in pieces):
            names = dict.fromkeys(first.original_names.get(column, column) for column in first.rows)
            argument = column_argument((keys or {}).get(role, role))
            raise MissingColumnError(
                f"{first.origin} has no column '{name}' for {argument}. It has: {', '.join(names)}."
            )
    for piece in pieces:
        if ("caption" in piece.rows) != ("caption" in first.rows):
            raise MissingColumnError(
                f"Only one of {first.origin} and {piece.origin} has the column 'caption'. Add it to the other, "
                f"or name it with {column_argument('caption')}. Give a folder of photos for the captions as `images`."
            )


def _source_pieces(source: Source, options: ReadOptions) -> Iterator[Piece]:
    if is_frame(source):
        rows = as_frame(source).reset_index(drop=True)
        whole = Piece(rows, np.arange(len(rows)), DATAFRAME, folders=(Path(),))
        return _with_roles(iter([whole]), DATAFRAME, options)
    return chain.from_iterable(_shard_pieces(shard, options) for shard in find_shards(source))


def _shard_pieces(shard: Shard, options: ReadOptions) -> Iterator[Piece]:
    """Yield the rows of one shard, with their images named from the data set's folder."""
    pieces = (piece.with_columns(shard.columns) for piece in read_path(shard.path, options))
    for piece in _with_roles(pieces, shard.path, options):
        rows, folders = piece.rows, [shard.folder]
        if piece.archive:
            piece, inside = piece._replace(archive=shard.name), shard.name
        else:
            inside = piece.subfolder or (shard.name.rpartition("/")[0] if piece.origin.unit == "photo" else "")
        if inside and "image" in rows and is_text(rows["image"]):
            rows = rows.assign(image=(f"{inside}/" + rows["image"]).where(rows["image"] != "", ""))
        elif "/" in shard.name:
            folders.append(shard.path.parent)
        yield piece._replace(rows=rows, folders=tuple(folders))


def _with_roles(pieces: Iterator[Piece], name: object, options: ReadOptions) -> Iterator[Piece]:
    """Yield a file's pieces that have rows, with their columns under our names and their cells as text."""
    try:
        for number, piece in enumerate(piece for piece in pieces if len(piece.lines)):
            if options.key is not None:
                yield with_plain_cells(_with_key(piece, options.key, options.only))
                continue
            piece = assistant_turns(follow_paths(piece, options.columns, not number), options.columns)
            # A path may have led to no caption in any of the piece's rows.
            if len(piece.lines):
                yield cells_as_text(_rename_columns(piece, options))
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


def _with_names(piece: Piece, names: list[str]) -> pd.DataFrame:
    if twice := next((name for name, count in Counter(names).items() if count > 1), None):
        raise InputError(f"{piece.origin} has two columns named '{twice}'. Rename one.")
    return piece.rows.set_axis(names, axis=1)


def _with_key(piece: Piece, key: str, only: Collection[str] | None) -> Piece:
    """Return the piece with its key column spelled as asked, and without the columns that are not needed."""
    rows = _with_names(piece, [key if same_name(str(name), key) else str(name) for name in piece.rows])
    if key and key not in rows:
        raise MissingColumnError(f"{piece.origin} has no column '{key}'. It has: {', '.join(rows.columns)}.")
    return piece._replace(rows=rows if only is None else rows.filter(items=list(only)))


def _rename_columns(piece: Piece, options: ReadOptions) -> Piece:
    """Rename the columns that the user named, and those with common names, to their roles. Drop those not needed."""
    rows = _with_names(piece, [tidy_name(str(name)) for name in piece.rows])
    named = named_columns(rows.columns, options.columns)
    roles = guessed_columns(rows, named, options.label_column, options.stored_columns) | named
    if not {"image", "caption"} & {*rows, *roles} and piece.origin is not DATAFRAME:
        if nested := [path for path in text_paths(rows) if path not in rows]:
            raise MissingColumnError(
                f"{piece.origin} has no 'caption' or 'image' column, but has text at: {', '.join(nested)}. Give the "
                f"path of the caption, as in `columns={{'caption': {nested[0]!r}}}`, and any of the image likewise."
            )
        raise no_header_error(piece.origin, ",".join(rows))
    rows, original = rename_to_roles(rows, roles), {**piece.original_names, **roles}
    # Without a caption all columns stay, so that an error can list them.
    if options.only is not None and "caption" in rows:
        rows = rows[[name for name in rows if options.needs(name) or options.needs(original.get(name, name))]]
    archive = piece.archive if named.get("image", "image") == "image" else ""
    return piece._replace(rows=rows, original_names=original, archive=archive)
