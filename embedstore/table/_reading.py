"""Reading a user's files into one table: whole with `read_table` and `load_table`, or in parts with `read_chunks`."""

import glob
import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress, groupby
from typing import NamedTuple, TypeAlias

import pandas as pd

from .._errors import InputError
from .._io.urls import locate
from ..photos._names import rename_images, shared_names
from ._columns import are_known_labels, check_file_label, check_roles, has_own_classes, own_labels, read_labels
from ._diagnostics import common_rows
from ._files import compression_of, is_pipe, open_input, uncompressed_name
from ._shards import Shard, is_pattern, root_folder, shards_of, with_distinct_names
from ._sources import ColumnGuessing, Source, check_columns, folder_of, read_source, shard_pieces
from ._table import Piece, Table, as_text, comparable, is_text, stack
from .formats import _parquet as parquet
from .formats._base import ReadOptions

Sources: TypeAlias = Source | Sequence[Source]
NamedSources: TypeAlias = Sources | Mapping[str, Source]
_CHUNK_ROWS = 20_000
_ROWS_TO_TRY = 4096


def read_table(
    data: Sources = (),
    *,
    human: NamedSources = (),
    machine: NamedSources = (),
    columns: Mapping[str, str] | None = None,
    machine_label: str | int | None = None,
    common_images: bool = False,
    check_labels: bool = True,
    encoding: str | None = None,
) -> pd.DataFrame:
    """Read files, folders, globs or DataFrames into one row for each caption, as ``embed`` would store them.

    Parameters
    ----------
    data : path, DataFrame, or a list of those
        Tables that carry their own labels, if any. Their rows come first. A path is a file, a folder of photos, a
        folder of shards, or a glob such as ``"data/*.tar"``.
    human, machine : path, DataFrame, "NAME=FILE", a list of those, or a mapping from NAME to one
        Tables whose rows all have this label. Their source is NAME, or else their own ``source`` column, or else the
        file's name.
    columns : mapping, optional
        Your names for the columns ``image``, ``caption``, ``label`` and ``source``, as in ``{"caption": "Satz"}``.
        Common names, such as ``text`` and ``file_name``, are found without it.
    machine_label : str or int, optional
        The value that means machine, in a label column of values such as 0 and 1.
    common_images : bool, default False
        Keep only the images that every source covers.
    check_labels : bool, default True
        If false, a label column stays as it is, even if it misspells ``human`` or ``machine``.
    encoding : str, optional
        The encoding of text files. UTF-8, UTF-16 and Windows-1252 are recognised without it.

    Returns
    -------
    DataFrame
        The tables' rows and all their columns, with one name for each image.

    Examples
    --------
    >>> import pandas as pd
    >>> people = pd.DataFrame({"image": ["000000000042.jpg"], "caption": ["A dog asleep on some shoes."]})
    >>> blip = pd.DataFrame({"image": [42], "caption": ["a dog on a shoe rack"]})
    >>> read_table(human={"students": people}, machine={"blip": blip})
                  image                      caption    label    source
    0  000000000042.jpg  A dog asleep on some shoes.    human  students
    1  000000000042.jpg         a dog on a shoe rack  machine      blip
    """
    return load_table(
        data,
        encoding,
        human=human,
        machine=machine,
        columns=columns,
        machine_label=machine_label,
        common_images=common_images,
        check_labels=check_labels,
    ).rows


def load_table(
    data: Sources | Table,
    encoding: str | None = None,
    *,
    human: NamedSources = (),
    machine: NamedSources = (),
    columns: Mapping[str, str] | None = None,
    machine_label: str | int | None = None,
    common_images: bool = False,
    check_labels: bool = True,
    stored: pd.DataFrame | None = None,
) -> Table:
    """Read as `read_table` does, into a Table that knows where each row came from.

    If the rows are for an existing store, ``stored`` holds that store's rows, and names are made to agree with them.
    """
    if isinstance(data, Table):
        return data
    inputs = read_inputs(
        data,
        encoding,
        human=human,
        machine=machine,
        columns=columns,
        machine_label=machine_label,
        common_images=common_images,
        check_labels=check_labels,
        stored_columns=() if stored is None else stored.columns,
    )
    return inputs.table(stored)


def read_inputs(
    data: Sources,
    encoding: str | None,
    *,
    human: NamedSources,
    machine: NamedSources,
    columns: Mapping[str, str] | None,
    machine_label: str | int | None,
    common_images: bool,
    check_labels: bool = True,
    stored_columns: Iterable[str] = (),
) -> "Inputs":
    """Do the first half of `load_table`, which needs no more of a store than the names of its columns."""
    files = [*map(_Input, _sources(data)), *_labelled_inputs("human", human), *_labelled_inputs("machine", machine)]
    if not files:
        raise InputError("No table was given. Name a file or a folder, alone or as `human` or `machine`.")
    options = ReadOptions(encoding, columns or {})
    check_roles(options.columns)
    guessing = ColumnGuessing("known" if machine_label is None else "any", frozenset(stored_columns))
    if not check_labels:
        guessing = replace(guessing, labels="none")
    read = [(file, piece) for file in files for piece in read_source(file.source, options, guessing)]
    check_columns(options.columns, [piece for _, piece in read])
    return Inputs(files, read, machine_label, common_images, check_labels)


@dataclass(frozen=True)
class Inputs:
    """A command's files as they were read, before their labels are checked and their names are made to agree."""

    _files: list["_Input"]
    _read: list[tuple["_Input", Piece]]
    _machine_label: str | int | None
    _common_images: bool
    _check_labels: bool

    @property
    def frames(self) -> list[pd.DataFrame]:
        """The rows of each piece, with the source that they will have."""
        return [_with_source(piece.rows, file) if file.label else piece.rows for file, piece in self._read]

    def has(self, column: str) -> bool:
        return any(column in piece.rows for _, piece in self._read)

    def table(self, stored: pd.DataFrame | None = None) -> Table:
        """Return the rows as one table, whose names agree with those of the ``stored`` rows."""
        stored = pd.DataFrame() if stored is None else stored
        read = _with_plain_photo_names(self._read, stored)
        named_by_file = [file.is_named_by_file(piece) for file, piece in read]
        _check_distinct_names([file for file, _ in compress(read, named_by_file)])

        labels = [piece.rows["label"] for _, piece in read if "label" in piece.rows]
        has_labelled_files = any(file.label for file in self._files)
        is_about_machines = self._machine_label is not None or has_labelled_files
        own_classes = self._check_labels and not is_about_machines and has_own_classes(labels, stored.get("label"))
        tables = [_label_rows(p, file, self._check_labels, own_classes, self._machine_label) for file, p in read]
        names = _image_names_by_file(read)
        new_names = shared_names(names if stored.empty else [stored, *names])
        tables = [rename_images(rows, new_names) for rows in tables]
        everything = tables if stored.empty else [rename_images(stored, new_names), *tables]
        for file in self._files if len(stored) else ():
            named = compress(zip(read, tables, strict=True), named_by_file)
            if own := [rows for (each, _), rows in named if each is file]:
                _check_stored_name(file, stack(own), stored)
        splits = _splits_by_image(everything) if has_labelled_files else None
        pieces = [
            piece._replace(rows=_inherit_split(rows, splits) if file.label else rows)
            for (file, piece), rows in zip(read, tables, strict=True)
        ]

        table = Table.of(pieces, [folder_of(file.source) for file in self._files])
        table = replace(table, notes=tuple(_reading_notes(read)))
        return _keep_common_images(table) if self._common_images else table


def read_chunks(
    data: Sources,
    size: int = _CHUNK_ROWS,
    *,
    only: Collection[str] | None = None,
    columns: Mapping[str, str] | None = None,
    encoding: str | None = None,
) -> Iterator[Table]:
    """Yield tables of at most ``size`` rows, all with the same columns. Labels and image names stay as they are.

    The input is read twice, so that a fault in its last line shows before any work is spent on the first. With
    ``only``, columns that it does not name may be left out.
    """
    sources, options = _sources(data), _chunk_options(size, only, columns, encoding)
    if not sources:
        raise InputError("No table was given. Name a file or a folder.")
    guessing = ColumnGuessing(labels="none")
    kept = [list(read_source(source, options, guessing)) if is_pipe(source) else None for source in sources]

    def pieces() -> Iterator[tuple[Source | Shard, Piece]]:
        for source, in_memory in zip(sources, kept, strict=True):
            for piece in in_memory or read_source(source, options, guessing):
                is_alone = len(sources) == 1 and _is_parquet_file(source, piece)
                yield source, _without_archive(piece) if is_alone else piece

    # One row stands for all pieces with the same columns. `take` copies it, so that it keeps no other row in memory.
    examples: dict[object, Piece] = {}
    for _, piece in pieces():
        if (layout := (*piece.rows.dtypes.items(), *piece.original_names.items())) not in examples:
            examples[layout] = piece._replace(rows=piece.rows.take([0]), lines=piece.lines.take([0]))
    check_columns(options.columns, list(examples.values()))
    blanks = {name: "" if is_text(each.rows[name]) else None for each in examples.values() for name in each.rows}
    for source, piece in pieces():
        rows = piece.rows.assign(**{name: blanks[name] for name in blanks if name not in piece.rows})[list(blanks)]
        yield from _chunks(piece._replace(rows=rows), size, source)


def find_shards(data: Sources) -> list[Shard]:
    """Return the shards of files, folders and globs, without opening any. A folder of photos is one shard."""
    shards = []
    for source in _sources(data):
        if not isinstance(source, Shard | str | os.PathLike):
            raise InputError(f"Give files, folders or globs here, not {type(source).__name__}.")
        shards += [source] if isinstance(source, Shard) else shards_of(source)
    return shards


def read_shard(
    shard: Shard,
    size: int = _CHUNK_ROWS,
    *,
    only: Collection[str] | None = None,
    columns: Mapping[str, str] | None = None,
    encoding: str | None = None,
    for_copying: bool = False,
) -> Iterator[Table]:
    """Yield one shard's rows as `read_chunks` does, but in a single pass, so that their columns may differ."""
    options = replace(_chunk_options(size, only, columns, encoding), for_copying=for_copying)
    for piece in shard_pieces(shard, options, ColumnGuessing(labels="none")):
        check_columns(options.columns, [piece])
        yield from _chunks(piece, size, shard)


def count_rows(shard: Shard, columns: Mapping[str, str], encoding: str | None) -> int:
    """Return how many rows `read_shard` yields. Of Parquet with one caption to a row, only the start is read."""
    options, count = _chunk_options(_ROWS_TO_TRY, ["caption"], columns, encoding), 0
    for piece in shard_pieces(shard, options, ColumnGuessing(labels="none")):
        is_plain = piece.origin.form == parquet.FORM and piece.lines.tolist() == list(range(1, len(piece.rows) + 1))
        if not count and is_plain and shard.path.is_file() and not compression_of(shard.path):
            with open_input(shard.path) as binary:
                if stated := parquet.flat_row_count(shard.path, binary, options):
                    return stated
        count += len(piece.rows)
    return count


def _chunk_options(
    size: int, only: Collection[str] | None, columns: Mapping[str, str] | None, encoding: str | None
) -> ReadOptions:
    check_roles(columns or {})
    return ReadOptions(encoding, columns or {}, size, None if only is None else frozenset(only), replace_halves=True)


def _chunks(piece: Piece, size: int, source: Source | Shard) -> Iterator[Table]:
    folder = folder_of(source)
    for start in range(0, len(piece.rows), size):
        part = slice(start, start + size)
        yield Table.of(
            [piece._replace(rows=piece.rows[part].reset_index(drop=True), lines=piece.lines[part])], [folder]
        )


class _Input(NamedTuple):
    """A source, with the label and the source name that the user gave to all of its rows, if any."""

    source: Source | Shard
    label: str | None = None
    name: str | None = None

    @property
    def default_name(self) -> str | None:
        if isinstance(self.source, pd.DataFrame | Shard):
            return self.label
        path = root_folder(self.source) if is_pattern(self.source) else locate(self.source)
        return os.path.splitext(uncompressed_name(path.absolute().name))[0]

    def is_named_by_file(self, piece: Piece) -> bool:
        """Return whether the piece's rows get the file's name for their source, for lack of any other."""
        return bool(self.label) and not (self.name or "source" in piece.rows or isinstance(self.source, pd.DataFrame))


def _as_list(sources: Sources) -> list[Source]:
    if isinstance(sources, pd.DataFrame | str | os.PathLike) or not hasattr(sources, "__iter__"):
        return [sources]
    return list(sources)


def _sources(data: Sources) -> Sequence[Source | Shard]:
    """Return ``data`` as a list. Files of the same name, as a shell finds them in several folders, become shards."""
    sources = _as_list(data)
    paths = [source for source in sources if isinstance(source, str | os.PathLike)]
    return (len(paths) == len(sources) > 1 and with_distinct_names(paths)) or sources


def _image_names_by_file(read: list[tuple[_Input, Piece]]) -> list[pd.DataFrame]:
    """Return the names and ids of each file's images. A file may have come in several pieces."""
    files = groupby(read, lambda pair: (id(pair[0]), pair[1].origin))
    return [stack([piece.rows.filter(["image", "image_id"]) for _, piece in pieces]) for _, pieces in files]


def _with_plain_photo_names(read: list[tuple[_Input, Piece]], stored: pd.DataFrame) -> list[tuple[_Input, Piece]]:
    """Leave the file's name out of the names of a Parquet file's photos, where no other file's could be meant.

    That is so if the user named this one file, or if the store has its rows under those names already.
    """
    archives = {piece.origin for _, piece in read if piece.archive}
    is_plain: dict[object, bool] = {}
    for file, piece in read:
        if not piece.archive or piece.origin.form != parquet.FORM or piece.origin in is_plain:
            continue
        if "image" not in stored:
            is_plain[piece.origin] = len(archives) == 1 and _is_parquet_file(file.source, piece)
        else:
            plain = _without_archive(piece).rows
            if (changed := plain[plain["image"] != piece.rows["image"]]).empty:
                continue
            first = changed.iloc[0]
            same = stored[stored["image"] == first["image"]]
            if "caption" in same and "caption" in first:
                same = same[same["caption"] == first["caption"]]
            is_plain[piece.origin] = len(same) > 0
    return [(file, _without_archive(piece) if is_plain.get(piece.origin) else piece) for file, piece in read]


def _is_parquet_file(source: Source | Shard, piece: Piece) -> bool:
    """Return whether a source is itself the Parquet file that holds a piece's photos."""
    is_path = isinstance(source, str | os.PathLike) and str(locate(source)) == piece.origin.name
    return is_path and bool(piece.archive) and piece.origin.form == parquet.FORM


def _without_archive(piece: Piece) -> Piece:
    """Return a piece with its photos named from their archive, which becomes one of the folders to look in."""
    names = piece.rows["image"]
    # A row's number says nothing without its file.
    own = names.str.removeprefix(f"{piece.archive}/")
    rows = piece.rows.assign(image=names.where(own.str.fullmatch(parquet.ROW_NAME), own))
    return piece._replace(rows=rows, folders=(locate(piece.origin.name),))


def _labelled_inputs(label: str, sources: NamedSources) -> Iterator[_Input]:
    """Parse the ``human`` or the ``machine`` argument. A file whose name holds ``=`` wins over "NAME=FILE"."""
    if isinstance(sources, Mapping):
        yield from (_Input(source, label, str(name)) for name, source in sources.items())
        return
    for source in _as_list(sources):
        named = re.fullmatch(r"([^=]+)=(.+)", source) if isinstance(source, str) else None
        if named and not os.path.exists(named[0]) and not glob.glob(named[0]):
            yield _Input(named[2], label, named[1].strip())
        else:
            yield _Input(source, label)


def _label_rows(
    piece: Piece, file: _Input, check_labels: bool, own_classes: bool, machine_label: str | int | None
) -> pd.DataFrame:
    """Return the piece's rows with their own labels checked, or with the label and the source of their whole file."""
    rows = piece.rows
    if not file.label:
        if own_classes and "label" in rows:
            return rows.assign(label=own_labels(rows["label"]))
        if check_labels and "label" in rows:
            machine = None if machine_label is None else str(machine_label)
            return rows.assign(label=read_labels(rows["label"], machine, piece.where))
        return rows
    if "label" in rows:
        check_file_label(rows["label"], file.label, piece.where)
        if "original_label" not in rows and not are_known_labels(rows["label"]):
            rows = rows.assign(original_label=rows["label"])
    return _with_source(rows.assign(label=file.label), file)


def _with_source(rows: pd.DataFrame, file: _Input) -> pd.DataFrame:
    """Return the rows of a file that was given as ``human`` or ``machine``, with their source."""
    source = file.name or file.default_name
    if not file.name and "source" in rows:
        source = as_text(rows["source"]).replace("", source)
    return rows.assign(source=source)


def _splits_by_image(tables: Sequence[pd.DataFrame]) -> pd.Series | None:
    """Return each image's split, or None if the tables give none, or two for one image."""
    known = [table[["image", "split"]].apply(as_text) for table in tables if {"image", "split"} <= set(table)]
    if not known:
        return None
    pairs = pd.concat(known).drop_duplicates()
    splits = pairs[(pairs != "").all(axis=1)].set_index("image")["split"]
    return splits if splits.index.is_unique else None


def _inherit_split(rows: pd.DataFrame, splits: pd.Series | None) -> pd.DataFrame:
    """Give rows without a split the one that other tables give their images, so results stay with their references."""
    if "split" in rows or "image" not in rows or splits is None:
        return rows
    return rows.assign(split=as_text(rows["image"].map(splits)))


def _check_distinct_names(files: Sequence[_Input]) -> None:
    """Refuse two files, such as blip/results.json and ofa/results.json, whose names would make them one source."""
    first: dict[str | None, _Input] = {}
    for file in files:
        if first.setdefault(file.default_name, file) is not file:
            raise InputError(
                f"{first[file.default_name].source} and {file.source} would both be the source "
                f"'{file.default_name}'. Name them, alike or not: give `{file.label}` as NAME={file.source}"
            )


def _check_stored_name(file: _Input, rows: pd.DataFrame, stored: pd.DataFrame) -> None:
    """Refuse a file whose name is that of a stored source, if most of their captions of the same images differ."""
    if not {"source", "caption"} <= set(stored) & set(rows):
        return
    old, new = stored[as_text(stored["source"]) == file.default_name], rows
    if "image" in old and "image" in new:
        old, new = old[old["image"].isin(new["image"])], new[new["image"].isin(old["image"])]
    if 2 * comparable(new["caption"]).isin(comparable(old["caption"])).sum() < min(len(old), len(new)):
        raise InputError(
            f"{file.source} would be the source '{file.default_name}', which the store has with other captions. "
            f"Name it, alike or not: give `{file.label}` as NAME={file.source}"
        )


def _reading_notes(read: Iterable[tuple[_Input, Piece]]) -> Iterator[str]:
    """Yield a line for each file that was read, or one for the shards of an input that were read alike."""
    for _, group in groupby(read, lambda pair: (id(pair[0]), pair[1].origin.form, dict(pair[1].original_names))):
        pieces = [piece for _, piece in group]
        first, others = pieces[0], len({piece.origin for piece in pieces}) - 1
        files = f"{first.origin} and {others:,} more" if others else first.origin
        renamed = "".join(f"; {role} from '{name}'" for role, name in first.original_names.items())
        yield f"Read {files} ({first.origin.form}): {sum(len(piece.rows) for piece in pieces):,} rows{renamed}"


def _keep_common_images(table: Table) -> Table:
    common, images = common_rows(table.rows), table.rows["image"]
    note = (
        f"`common_images` keeps {images[common].nunique():,} of {images.nunique():,} images, "
        f"and {common.sum():,} of {len(common):,} rows"
    )
    return replace(table.keeping(common), notes=(*table.notes, note))
