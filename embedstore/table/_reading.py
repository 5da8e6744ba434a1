"""The one path by which a user's rows are read: shards, then a format's reader, then pieces with named columns."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from .._errors import InputError, MissingColumnError
from ..photos._names import is_photo
from ._columns import OWN_COLUMNS, candidates, guessed_columns, named_columns, same_name, split_in_name, tidy_name
from ._nested import cells_as_text, chat_column, follow_paths, text_paths, with_plain_cells
from ._shards import Shard, data_files, shards_of, with_distinct_names
from ._table import DATAFRAME, Frame, Piece, as_frame, column_argument, is_frame, is_text
from .formats._base import ReadOptions, no_header_error
from .formats._choosing import read_file
from .formats._folders import metadata_files, read_folder

Source: TypeAlias = Frame | str | os.PathLike[str] | Shard
Sources: TypeAlias = Source | Sequence[Source]


def read_pieces(data: Sources, options: ReadOptions) -> Iterator[Piece]:
    """Yield the rows of files, folders, globs, shards or data frames, in pieces that are never empty.

    The image, caption, label and source are under those names, with one caption to a row. Labels stay as they are.
    The input is read once, so the pieces may differ in their columns.
    """
    if wrong := [role for role in options.columns if role not in OWN_COLUMNS]:
        raise InputError(f"`columns` maps {', '.join(OWN_COLUMNS)} to your names. {wrong[0]!r} is none of those.")
    for source in as_sources(data):
        if is_frame(source):
            rows = as_frame(source).reset_index(drop=True)
            pieces = _with_roles([Piece(rows, np.arange(len(rows)), DATAFRAME, folders=(Path(),))], DATAFRAME, options)
        else:
            pieces = chain.from_iterable(_shard_pieces(shard, options) for shard in find_shards(source))
        is_empty = True
        for piece in pieces:
            if not options.may_lack_columns:
                check_columns(options.columns, [piece])
            is_empty, size = False, options.chunk_size or len(piece.rows)
            for start in range(0, len(piece.rows), size):
                part = slice(start, start + size)
                yield piece._replace(rows=piece.rows[part].reset_index(drop=True), lines=piece.lines[part])
        if is_empty and not isinstance(source, Shard):
            raise InputError(f"{DATAFRAME if is_frame(source) else source} has no rows. Give it one for each caption.")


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


def check_columns(named: Mapping[str, str], pieces: Sequence[Piece]) -> None:
    """Check that each column that the user named is in some piece, and that all pieces or none have captions."""
    first = pieces[0]
    for role, name in named.items():
        if not any(same_name(piece.original_names.get(role, ""), name) for piece in pieces):
            names = dict.fromkeys(first.original_names.get(column, column) for column in first.rows)
            raise MissingColumnError(
                f"{first.origin} has no column '{name}' for {column_argument(role)}. It has: {', '.join(names)}."
            )
    for piece in pieces:
        if ("caption" in piece.rows) != ("caption" in first.rows):
            raise MissingColumnError(
                f"Only one of {first.origin} and {piece.origin} has the column 'caption'. Add it to the other, "
                f"or name it with {column_argument('caption')}. Give a folder of photos for the captions as `images`."
            )


def _shard_pieces(shard: Shard, options: ReadOptions) -> Iterator[Piece]:
    """Yield the rows of a file, of a folder's metadata files or of its photos, with images named from its folder."""
    names = data_files(shard.path) if shard.path.is_dir() else []
    listings = metadata_files(shard.path, names)
    for listing in listings or [""]:
        path = shard.path / listing if listing else shard.path
        subfolder = (shard.name if is_photo(shard.name) else listing).rpartition("/")[0]
        # Hugging Face names the subfolder of a metadata file after its split.
        split = (split_in_name(subfolder) or subfolder) if any(map(split_in_name, listings)) else shard.split
        columns = shard._replace(split=split).columns
        pieces = read_folder(path, names, options) if names and not listing else read_file(path, options)
        for piece in _with_roles((piece.with_columns(columns) for piece in pieces), path, options):
            rows, archive = piece.rows, shard.name if piece.archive and not listing else ""
            if (inside := archive or subfolder) and "image" in rows and is_text(rows["image"]):
                rows = rows.assign(image=(f"{inside}/" + rows["image"]).where(rows["image"] != "", ""))
            folders = (shard.folder, path.parent) if "/" in shard.name and not inside else (shard.folder,)
            yield piece._replace(rows=rows, archive=archive, folders=folders)


def _with_roles(pieces: Iterable[Piece], name: object, options: ReadOptions) -> Iterator[Piece]:
    """Yield a file's pieces that have rows, with their columns under our names and their cells as text."""
    try:
        for number, piece in enumerate(piece for piece in pieces if len(piece.lines)):
            if (key := options.key) is not None:
                rows = _with_names(piece, [key if same_name(str(name), key) else str(name) for name in piece.rows])
                if key and key not in rows:
                    raise MissingColumnError(f"{name} has no column '{key}'. It has: {', '.join(rows.columns)}.")
                yield with_plain_cells(piece._replace(rows=rows))
                continue
            piece = follow_paths(piece, options.columns, not number)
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


def _rename_columns(piece: Piece, options: ReadOptions) -> Piece:
    """Rename the columns that the user named, and those with common names, to their roles. Drop those not needed."""
    rows = _with_names(piece, [tidy_name(str(name)) for name in piece.rows])
    named = named_columns(rows.columns, options.columns)
    roles = guessed_columns(rows, named, options.label_column, options.stored_columns) | named
    if "caption" not in {*rows, *roles} and not candidates(rows, "caption") and (chats := chat_column(rows)):
        roles["caption"] = chats
    if not {"image", "caption"} & {*rows, *roles} and piece.origin is not DATAFRAME:
        if nested := [path for path in text_paths(rows) if path not in rows]:
            raise MissingColumnError(
                f"{piece.origin} has no 'caption' or 'image' column, but has text at: {', '.join(nested)}. Give the "
                f"path of the caption, as in `columns={{'caption': {nested[0]!r}}}`, and any of the image likewise."
            )
        raise no_header_error(piece.origin, ",".join(rows))
    if any(role != name for role, name in roles.items()):
        # A column that had the name of a role gives way, and the roles come first.
        columns = {f"original_{n}" if n in roles else n: rows[n] for n in rows if n not in roles.values()}
        columns |= {role: rows[name] for role, name in roles.items()}
        rows = pd.DataFrame({name: columns[name] for name in [*OWN_COLUMNS, *columns] if name in columns})
    original = {**piece.original_names, **roles}
    # Without a caption all columns stay, so that an error can list them.
    if options.only is not None and "caption" in rows:
        rows = rows[[name for name in rows if options.needs(name) or options.needs(original.get(name, name))]]
    archive = piece.archive if named.get("image", "image") == "image" else ""
    return piece._replace(rows=rows, original_names=original, archive=archive)
