"""Reading a user's files into one table: whole with `read_table` and `load_table`, or in parts with `read_chunks`."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import compress
from pathlib import Path
from typing import NamedTuple, TypeAlias

import pandas as pd

from ..errors import InputError
from .columns import are_known_labels, check_file_label, check_roles, read_labels
from .diagnostics import common_rows
from .formats.base import ReadOptions
from .image_names import rename_images, shared_names
from .sources import ColumnGuessing, Source, check_columns, folder_of, read_source
from .table import Piece, Table, as_text, comparable, is_text

Sources: TypeAlias = Source | Sequence[Source]
NamedSources: TypeAlias = Sources | Mapping[str, Source]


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
    """Read files, folders or DataFrames into one row for each caption, as ``embed`` would store them.

    Parameters
    ----------
    data : path, DataFrame, or a list of those
        Tables that carry their own labels, if any. Their rows come first.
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
        If false, a label column stays as it is, and need not say ``human`` or ``machine``.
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
    inputs = [*map(_Input, _as_list(data)), *_labelled_inputs("human", human), *_labelled_inputs("machine", machine)]
    if not inputs:
        raise InputError("No table was given. Name a file or a folder, alone or as `human` or `machine`.")
    options, stored = ReadOptions(encoding, columns or {}), pd.DataFrame() if stored is None else stored
    check_roles(options.columns)
    guessing = ColumnGuessing("known" if machine_label is None else "any", frozenset(stored))
    if not check_labels:
        guessing = replace(guessing, labels="none")

    read = [(file, piece) for file in inputs for piece in read_source(file.source, options, guessing)]
    check_columns(options.columns, [piece for _, piece in read])
    named_by_file = [file.is_named_by_file(piece) for file, piece in read]
    _check_distinct_names([file for file, _ in compress(read, named_by_file)])

    tables = [_label_rows(piece, file, check_labels, machine_label) for file, piece in read]
    new_names = shared_names(tables if stored.empty else [stored, *tables])
    tables = [rename_images(rows, new_names) for rows in tables]
    everything = tables if stored.empty else [rename_images(stored, new_names), *tables]
    pieces = []
    for (file, piece), rows, by_file in zip(read, tables, named_by_file, strict=True):
        if by_file:
            _check_stored_name(file, rows, stored)
        pieces.append(piece._replace(rows=_inherit_split(rows, everything) if file.label else rows))

    table = Table.of(pieces, [folder_of(file.source) for file in inputs])
    table = replace(table, notes=tuple(map(_reading_note, pieces)))
    return _keep_common_images(table) if common_images else table


def read_chunks(
    data: Sources, size: int = 20_000, *, columns: Mapping[str, str] | None = None, encoding: str | None = None
) -> Iterator[Table]:
    """Yield tables of at most ``size`` rows, all with the same columns. Labels and image names stay as they are.

    The input is read twice, so that a fault in its last line shows before any work is spent on the first.
    """
    sources, options = _as_list(data), ReadOptions(encoding, columns or {}, size)
    check_roles(options.columns)
    if not sources:
        raise InputError("No table was given. Name a file or a folder.")
    guessing = ColumnGuessing(labels="none")
    # A pipe can be read only once, so its rows are kept.
    kept = [None if _is_on_disk(source) else list(read_source(source, options, guessing)) for source in sources]

    def pieces() -> Iterator[tuple[Source, Piece]]:
        for source, in_memory in zip(sources, kept, strict=True):
            for piece in in_memory or read_source(source, options, guessing):
                yield source, piece

    # `take` copies, so that these first rows keep no other row in memory.
    first_rows = [piece._replace(rows=piece.rows.take([0]), lines=piece.lines.take([0])) for _, piece in pieces()]
    check_columns(options.columns, first_rows)
    blanks = {name: "" if is_text(piece.rows[name]) else None for piece in first_rows for name in piece.rows}
    for source, piece in pieces():
        rows = piece.rows.assign(**{name: blanks[name] for name in blanks if name not in piece.rows})[list(blanks)]
        for start in range(0, len(rows), size):
            part = slice(start, start + size)
            chunk = Piece(rows[part].reset_index(drop=True), piece.lines[part], piece.origin)
            yield Table.of([chunk], [folder_of(source)])


class _Input(NamedTuple):
    """A source, with the label and the source name that the user gave to all of its rows, if any."""

    source: Source
    label: str | None = None
    name: str | None = None

    @property
    def default_name(self) -> str | None:
        return self.label if isinstance(self.source, pd.DataFrame) else Path(self.source).absolute().stem

    def is_named_by_file(self, piece: Piece) -> bool:
        """Return whether the piece's rows get the file's name for their source, for lack of any other."""
        return bool(self.label) and not (self.name or "source" in piece.rows or isinstance(self.source, pd.DataFrame))


def _as_list(sources: Sources) -> list[Source]:
    if isinstance(sources, pd.DataFrame | str | os.PathLike) or not hasattr(sources, "__iter__"):
        return [sources]
    return list(sources)


def _is_on_disk(source: Source) -> bool:
    return isinstance(source, str | os.PathLike) and (os.path.isfile(source) or os.path.isdir(source))


def _labelled_inputs(label: str, sources: NamedSources) -> Iterator[_Input]:
    """Parse the ``human`` or the ``machine`` argument. A file whose name holds ``=`` wins over "NAME=FILE"."""
    if isinstance(sources, Mapping):
        yield from (_Input(source, label, str(name)) for name, source in sources.items())
        return
    for source in _as_list(sources):
        if isinstance(source, str) and not os.path.exists(source) and (named := re.fullmatch(r"([^=]+)=(.+)", source)):
            yield _Input(named[2], label, named[1].strip())
        else:
            yield _Input(source, label)


def _label_rows(piece: Piece, file: _Input, check_labels: bool, machine_label: str | int | None) -> pd.DataFrame:
    """Return the piece's rows with their own labels checked, or with the label and the source of their whole file."""
    rows = piece.rows
    if not file.label:
        if check_labels and "label" in rows:
            machine = None if machine_label is None else str(machine_label)
            return rows.assign(label=read_labels(rows["label"], machine, piece.where))
        return rows
    if "label" in rows:
        check_file_label(rows["label"], file.label, piece.where)
        if "original_label" not in rows and not are_known_labels(rows["label"]):
            rows = rows.assign(original_label=rows["label"])
    source = file.name or file.default_name
    if not file.name and "source" in rows:
        source = as_text(rows["source"]).replace("", source)
    return rows.assign(label=file.label, source=source)


def _inherit_split(rows: pd.DataFrame, tables: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Give rows without a split the one that other tables give their images, so results stay with their references."""
    known = [table[["image", "split"]].apply(as_text) for table in tables if {"image", "split"} <= set(table)]
    if "split" in rows or "image" not in rows or not known:
        return rows
    pairs = pd.concat(known).drop_duplicates()
    splits = pairs[(pairs != "").all(axis=1)].set_index("image")["split"]
    return rows.assign(split=as_text(rows["image"].map(splits))) if splits.index.is_unique else rows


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


def _reading_note(piece: Piece) -> str:
    renamed = "".join(f"; {role} from '{name}'" for role, name in piece.original_names.items())
    return f"Read {piece.origin} ({piece.origin.form}): {len(piece.rows):,} rows{renamed}"


def _keep_common_images(table: Table) -> Table:
    common, images = common_rows(table.rows), table.rows["image"]
    note = (
        f"`common_images` keeps {images[common].nunique():,} of {images.nunique():,} images, "
        f"and {common.sum():,} of {len(common):,} rows"
    )
    return replace(table.keeping(common), notes=(*table.notes, note))
