"""A command's files as one whole table, with their labels checked and one name for each image."""

import glob
import os
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from itertools import compress, groupby
from typing import NamedTuple, TypeAlias

import pandas as pd

from .._errors import InputError
from .._io.urls import locate
from ..photos._names import rename_images, shared_names
from ._columns import are_known_labels, check_file_label, has_own_classes, read_labels
from ._diagnostics import with_common_images
from ._files import uncompressed_name
from ._reading import Source, Sources, as_list, as_sources, check_columns, read_pieces
from ._shards import is_pattern, root_folder
from ._table import Piece, Table, as_text, comparable, is_text, stack
from .formats import _parquet as parquet
from .formats._base import ReadOptions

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
        The encoding of text files. It is needed for any but UTF-8.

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
    inputs = Inputs(
        data,
        human=human,
        machine=machine,
        columns=columns,
        machine_label=machine_label,
        common_images=common_images,
        check_labels=check_labels,
        encoding=encoding,
    )
    return inputs.table().rows


class Inputs:
    """A command's files, read whole. The arguments are `read_table`'s, and the columns of any store that they join."""

    def __init__(
        self,
        data: Sources = (),
        *,
        human: NamedSources = (),
        machine: NamedSources = (),
        columns: Mapping[str, str] | None = None,
        machine_label: str | int | None = None,
        common_images: bool = False,
        check_labels: bool = True,
        encoding: str | None = None,
        stored_columns: Collection[str] = (),
    ) -> None:
        files = [*map(_Input, as_sources(data)), *_labelled("human", human), *_labelled("machine", machine)]
        if not files:
            raise InputError("No table was given. Name a file or a folder, alone or as `human` or `machine`.")
        options = ReadOptions(encoding, columns or {}, stored_columns=stored_columns, may_lack_columns=True)
        if check_labels:
            options = replace(options, label_column="known" if machine_label is None else "any")
        self._read = [(file, piece) for file in files for piece in read_pieces(file.source, options)]
        if not self._read:
            raise InputError("None of the files has rows. Give them a line for each caption.")
        check_columns(options.columns, [piece for _, piece in self._read])
        self._machine_label, self._common_images, self._check_labels = machine_label, common_images, check_labels

    @property
    def frames(self) -> list[pd.DataFrame]:
        """The rows of each piece, with the source that they will have."""
        return [file.with_source(piece.rows) if file.label else piece.rows for file, piece in self._read]

    def has(self, column: str) -> bool:
        return any(column in piece.rows for _, piece in self._read)

    def table(self, stored: pd.DataFrame | None = None) -> Table:
        """Return the rows as one table, whose names and kind of label agree with those of the ``stored`` rows."""
        stored = pd.DataFrame() if stored is None else stored
        read = self._with_labels(_with_plain_photo_names(self._read, stored), stored)
        # A file may have come in several pieces.
        files = groupby(read, lambda pair: (id(pair[0]), pair[1].origin))
        names = [stack([piece.rows.filter(["image", "image_id"]) for _, piece in pieces]) for _, pieces in files]
        new_names = shared_names(names if stored.empty else [stored, *names])
        read = [(file, piece._replace(rows=rename_images(piece.rows, new_names))) for file, piece in read]
        if any(file.label for file, _ in read):
            by_name = [file.is_named_by_file(piece) for file, piece in self._read]
            _check_source_names(list(compress(read, by_name)), stored)
            read = _with_splits(read, rename_images(stored, new_names))
        notes, changes = tuple(_reading_notes(read)), tuple(_label_changes(self._read, read))
        if self._machine_label is not None:  # the user asked for it
            notes, changes = (*notes, *changes), ()
        table = replace(Table.of([piece for _, piece in read]), notes=notes, changes=changes)
        return with_common_images(table) if self._common_images else table

    def _with_labels(self, read: "_Read", stored: pd.DataFrame) -> "_Read":
        """Check each piece's own labels, or give it the label and the source of its whole file."""
        is_about_machines = self._machine_label is not None or any(file.label for file, _ in read)
        columns = [piece.rows["label"] for _, piece in read if "label" in piece.rows and self._check_labels]
        own_classes = not is_about_machines and has_own_classes(columns, stored.get("label"))
        labelled = []
        for file, piece in read:
            rows, labels = piece.rows, piece.rows.get("label")
            if file.label:
                if labels is not None:
                    check_file_label(labels, file.label, piece.where)
                    if "original_label" not in rows and not are_known_labels(labels):
                        rows = rows.assign(original_label=labels)
                rows = file.with_source(rows.assign(label=file.label))
            elif labels is not None and self._check_labels and not own_classes:
                rows = rows.assign(label=read_labels(labels, self._machine_label, piece.where))
            elif labels is not None and self._check_labels and is_text(labels):
                rows = rows.assign(label=as_text(labels).str.strip())
            labelled.append((file, piece._replace(rows=rows)))
        return labelled


class _Input(NamedTuple):
    """A source, with the label and the source name that the user gave to all of its rows, if any."""

    source: Source
    label: str | None = None
    name: str | None = None

    @property
    def default_name(self) -> str | None:
        if not isinstance(self.source, str | os.PathLike):
            return self.label
        path = root_folder(self.source) if is_pattern(self.source) else locate(self.source)
        return os.path.splitext(uncompressed_name(path.absolute().name))[0]

    def is_named_by_file(self, piece: Piece) -> bool:
        """Return whether the piece's rows get the file's name for their source, for lack of any other."""
        is_file = isinstance(self.source, str | os.PathLike)
        return is_file and bool(self.label) and not self.name and "source" not in piece.rows

    def with_source(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Return the rows of a file that was given as ``human`` or ``machine``, with their source."""
        source = self.name or self.default_name
        if not self.name and "source" in rows:
            source = as_text(rows["source"]).replace("", source)
        return rows.assign(source=source)


# Each piece of a command's files, with the input that it came from.
_Read: TypeAlias = list[tuple[_Input, Piece]]


def _labelled(label: str, sources: NamedSources) -> Iterator[_Input]:
    """Parse the ``human`` or the ``machine`` argument. A file or a URL whose name holds ``=`` wins over "NAME=FILE"."""
    if isinstance(sources, Mapping):
        yield from (_Input(source, label, str(name)) for name, source in sources.items())
        return
    for source in as_list(sources):
        named = re.fullmatch(r"([^=]+)=(.+)", source) if isinstance(source, str) else None
        if named and "://" not in named[1] and not os.path.exists(named[0]) and not glob.glob(named[0]):
            yield _Input(named[2], label, named[1].strip())
        else:
            yield _Input(source, label)


def _with_plain_photo_names(read: _Read, stored: pd.DataFrame) -> _Read:
    """Leave the file's name out of the names of a Parquet file's photos, where no other file's could be meant.

    That is so if the user named this one file, or if the store has its rows under those names already.
    """
    n_archives, is_plain, renamed = len({piece.origin for _, piece in read if piece.archive}), {}, []
    for file, piece in read:
        if piece.archive and piece.origin.form == parquet.FORM:
            names = piece.rows["image"]
            own = names.str.removeprefix(f"{piece.archive}/")
            # A row's number says nothing without its file.
            rows = piece.rows.assign(image=names.where(own.str.fullmatch(parquet.ROW_NAME), own))
            if "image" not in stored:
                is_named = isinstance(file.source, str | os.PathLike) and str(locate(file.source)) == piece.origin.name
                is_plain[piece.origin] = n_archives == 1 and is_named
            elif piece.origin not in is_plain and len(changed := rows[rows["image"] != names]):
                keys = stored.columns.intersection(["image", "caption"]).intersection(rows.columns)
                is_plain[piece.origin] = (stored[keys] == changed[keys].iloc[0]).all(axis=1).any()
            if is_plain.get(piece.origin):
                piece = piece._replace(rows=rows, folders=(*piece.folders, locate(piece.origin.name)))
        renamed.append((file, piece))
    return renamed


def _with_splits(read: _Read, stored: pd.DataFrame) -> _Read:
    """Give labelled files the split that other tables give their images, so results stay with their references."""
    tables = [stored, *(piece.rows for _, piece in read)]
    if not (known := [rows[["image", "split"]].apply(as_text) for rows in tables if {"image", "split"} <= set(rows)]):
        return read
    pairs = pd.concat(known).drop_duplicates()
    splits = pairs[(pairs != "").all(axis=1)].set_index("image")["split"]

    def with_split(piece: Piece) -> Piece:
        if "split" in piece.rows or "image" not in piece.rows or not splits.index.is_unique:
            return piece
        return piece._replace(rows=piece.rows.assign(split=as_text(piece.rows["image"].map(splits))))

    return [(file, with_split(piece) if file.label else piece) for file, piece in read]


def _check_source_names(read: _Read, stored: pd.DataFrame) -> None:
    """Refuse files, such as blip/results.json and ofa/results.json, whose names would make them one source.

    A stored source of that name is another file's if most of their captions of the same images differ.
    """
    first: dict[str | None, _Input] = {}
    for _, group in groupby(read, lambda pair: id(pair[0])):
        files, pieces = zip(*group, strict=True)
        file, name = files[0], files[0].default_name
        advice = f"alike or not: give `{file.label}` as NAME={file.source}"
        if first.setdefault(name, file) is not file:
            both = f"{first[name].source} and {file.source}"
            raise InputError(f"{both} would both be the source '{name}'. Name them, {advice}")
        if not {"source", "caption"} <= set(stored) & set(pieces[0].rows):
            continue
        old, new = stored[as_text(stored["source"]) == name], stack([piece.rows for piece in pieces])
        if "image" in old and "image" in new:
            old, new = old[old["image"].isin(new["image"])], new[new["image"].isin(old["image"])]
        if 2 * comparable(new["caption"]).isin(comparable(old["caption"])).sum() < min(len(old), len(new)):
            raise InputError(
                f"{file.source} would be the source '{name}', which the store has with other captions. "
                f"Name it, {advice}"
            )


def _label_changes(before: _Read, after: _Read) -> Iterator[str]:
    """Yield a line that says which of the files' own labels are stored under another word, if any are."""
    changes: dict[str, str] = {}
    for (file, old), (_, new) in zip(before, after, strict=True):
        if "label" in old.rows and not file.label:
            words = as_text(old.rows["label"].drop_duplicates()).str.strip()
            changes |= zip(words, as_text(new.rows["label"][words.index]), strict=True)
    if read_as := [f"{word!r} as {label!r}" for word, label in changes.items() if word.lower() != label.lower()]:
        yield f"The labels are read: {', '.join(read_as)}."


def _reading_notes(read: _Read) -> Iterator[str]:
    """Yield a line for each file that was read, or one for the shards of an input that were read alike."""
    for _, group in groupby(read, lambda pair: (id(pair[0]), pair[1].origin.form, dict(pair[1].original_names))):
        pieces = [piece for _, piece in group]
        first, others = pieces[0], len({piece.origin for piece in pieces}) - 1
        files = f"{first.origin} and {others:,} more" if others else first.origin
        renamed = "".join(f"; {role} from '{name}'" for role, name in first.original_names.items())
        yield f"Read {files} ({first.origin.form}): {sum(len(piece.rows) for piece in pieces):,} rows{renamed}"
