"""A command's files as one whole table, with their labels checked and one name for each image."""

import glob
import os
import re
from collections import ChainMap
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from .._errors import InputError, more
from .._io.urls import locate
from ..photos._names import rename_images, shared_names
from ._columns import are_known_labels, has_own_classes, label_meanings, read_labels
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
    return Inputs(data, human, machine, columns, machine_label, common_images, check_labels, encoding).table().rows


class Inputs:
    """A command's files, read whole. The arguments are `read_table`'s, and the columns of any store that they join."""

    def __init__(
        self,
        data: Sources = (),
        human: NamedSources = (),
        machine: NamedSources = (),
        columns: Mapping[str, str] | None = None,
        machine_label: str | int | None = None,
        common_images: bool = False,
        check_labels: bool = True,
        encoding: str | None = None,
        stored_columns: Collection[str] = (),
    ) -> None:
        options = ReadOptions(encoding, columns or {}, stored_columns=stored_columns, may_lack_columns=True)
        if check_labels:
            options = replace(options, label_column="known" if machine_label is None else "any")
        self._inputs = [_Input(source, _read_whole(source, options)) for source in as_sources(data)]
        for label, sources in {"human": human, "machine": machine}.items():
            self._inputs += [_Input(each, _read_whole(each, options), label, name) for name, each in _named(sources)]
        if not (files := [file for each in self._inputs for file in each.files]):
            raise InputError("No table with rows was given. Name a file or a folder, alone or as `human` or `machine`.")
        check_columns(options.columns, files)
        # The files that carry their own labels, if any, and those that were given as human or machine.
        self._plain = [file for each in self._inputs if not each.label for file in each.files]
        self._labelled = [each.labelled(file) for each in self._inputs if each.label for file in each.files]
        self._machine_label, self._common_images, self._check_labels = machine_label, common_images, check_labels

    @property
    def frames(self) -> list[pd.DataFrame]:
        """The rows of each file, with the source that they will have."""
        return [file.rows for file in self._plain + self._labelled]

    def has(self, column: str) -> bool:
        return any(column in rows for rows in self.frames)

    def table(self, stored: pd.DataFrame | None = None) -> Table:
        """Return the rows as one table, whose names and kind of label agree with those of the ``stored`` rows."""
        stored = pd.DataFrame() if stored is None else stored
        plain, changes = self._with_checked_labels(stored)
        files = [self._with_plain_photo_names(file, stored) for file in plain + self._labelled]
        new_names = shared_names([rows for rows in (stored, *(file.rows for file in files)) if not rows.empty])
        files = [file._replace(rows=rename_images(file.rows, new_names)) for file in files]
        if self._labelled:
            splits = _splits_by_image([rename_images(stored, new_names), *(file.rows for file in files)])
            for number, file in enumerate(files):
                if number >= len(plain) and splits is not None and "image" in file.rows:
                    files[number] = file.with_columns({"split": as_text(file.rows["image"].map(splits))})
        notes = tuple(note for each in self._inputs for note in each.notes())
        if self._machine_label is not None:  # the user asked for the change
            notes, changes = (*notes, *changes), ()
        table = replace(Table.of(files), notes=notes, changes=changes)
        self._check_source_names(table.rows, stored)
        return with_common_images(table) if self._common_images else table

    def _with_checked_labels(self, stored: pd.DataFrame) -> tuple[list[Piece], tuple[str, ...]]:
        """Return the files that carry their own labels, and a line on any label that is stored under another word."""
        columns = [file.rows["label"] for file in self._plain if "label" in file.rows and self._check_labels]
        is_about_machines = self._machine_label is not None or self._labelled
        own_classes = not is_about_machines and has_own_classes(columns, stored.get("label"))
        files, meanings = [], dict[str, str]()
        for file in self._plain:
            if "label" in file.rows and self._check_labels:
                labels = file.rows["label"]
                words = as_text(labels.drop_duplicates()).str.strip()
                if not own_classes:
                    labels = read_labels(labels, self._machine_label, file.where)
                    meanings |= zip(words, labels[words.index], strict=True)
                elif is_text(labels):
                    labels = as_text(labels).str.strip()
                file = file._replace(rows=file.rows.assign(label=labels))
            files.append(file)
        changed = ", ".join(f"{word!r} as {label!r}" for word, label in meanings.items() if word.lower() != label)
        return files, (f"The labels are read: {changed}.",) if changed else ()

    def _with_plain_photo_names(self, file: Piece, stored: pd.DataFrame) -> Piece:
        """Leave the file's name out of the names of a Parquet file's photos, where no other file's could be meant.

        That is so if the user named this one file, or if the store has its rows under those names already.
        """
        if not file.archive or file.origin.form != parquet.FORM:
            return file
        names = file.rows["image"]
        own = names.str.removeprefix(f"{file.archive}/")
        # A row's number says nothing without its file.
        rows = file.rows.assign(image=names.where(own.str.fullmatch(parquet.ROW_NAME), own))
        if "image" in stored:
            keys = stored.columns.intersection(["image", "caption"]).intersection(rows.columns)
            changed = rows.loc[rows["image"] != names, keys]
            is_plain = len(changed) and (stored[keys] == changed.iloc[0]).all(axis=1).any()
        else:
            is_named = any(each.path and str(locate(each.path)) == file.origin.name for each in self._inputs)
            is_plain = is_named and len({each.origin for each in self._plain + self._labelled if each.archive}) == 1
        return file._replace(rows=rows, folders=(*file.folders, locate(file.origin.name))) if is_plain else file

    def _check_source_names(self, rows: pd.DataFrame, stored: pd.DataFrame) -> None:
        """Refuse files, such as blip/results.json and ofa/results.json, whose names would make them one source.

        A stored source of that name is another file's if most of their captions of the same images differ.
        """
        first: dict[str, _Input] = {}
        for each in self._inputs:
            if not (each.label and each.path) or each.name or all("source" in file.rows for file in each.files):
                continue
            name, advice = each.default_name, f"alike or not: give `{each.label}` as NAME={each.path}"
            if first.setdefault(name, each) is not each:
                both = f"{first[name].path} and {each.path}"
                raise InputError(f"{both} would both be the source '{name}'. Name them, {advice}")
            if not {"source", "caption"} <= set(stored) & set(rows):
                continue
            old, new = (table[as_text(table["source"]) == name] for table in (stored, rows))
            if "image" in old and "image" in each.files[0].rows:
                old, new = old[old["image"].isin(new["image"])], new[new["image"].isin(old["image"])]
            if 2 * comparable(new["caption"]).isin(comparable(old["caption"])).sum() < min(len(old), len(new)):
                raise InputError(
                    f"{each.path} would be the source '{name}', which the store has with other captions. "
                    f"Name it, {advice}"
                )


class _Input(NamedTuple):
    """A source with a piece for each of its files, and any label and source name that the user gave to its rows."""

    source: Source
    files: list[Piece]
    label: str = ""
    name: str = ""

    @property
    def path(self) -> str:
        return os.fspath(self.source) if isinstance(self.source, str | os.PathLike) else ""

    @property
    def default_name(self) -> str:
        if not self.path:
            return self.label
        path = root_folder(self.path) if is_pattern(self.path) else locate(self.path)
        return os.path.splitext(uncompressed_name(path.absolute().name))[0]

    def labelled(self, file: Piece) -> Piece:
        """Return one of its files with the label and the source. A row's own label must not contradict that."""
        source = self.name or self.default_name
        if not self.name and "source" in file.rows:
            source = as_text(file.rows["source"]).replace("", source)
        if (own := file.rows.get("label")) is not None:
            if len(wrong := np.flatnonzero(label_meanings(own).fillna(self.label) != self.label)):
                raise InputError(
                    f"{file.where(wrong[0])}: the label is {own[wrong[0]]!r}{more(len(wrong), 'like it')}, but the "
                    f"file was given as `{self.label}`. Give it as an ordinary table to use its own labels."
                )
            file = file if are_known_labels(own) else file.with_columns({"original_label": own})
        return file._replace(rows=file.rows.assign(label=self.label, source=source))

    def notes(self) -> Iterator[str]:
        """Yield a line for each file that was read, or one for the shards that were read alike."""
        for (form, renamed), group in groupby(self.files, lambda file: (file.origin.form, file.original_names)):
            files = list(group)
            which = f"{files[0].origin} and {len(files) - 1:,} more" if files[1:] else files[0].origin
            columns = "".join(f"; {role} from '{name}'" for role, name in renamed.items())
            yield f"Read {which} ({form}): {sum(len(file.rows) for file in files):,} rows{columns}"


def _read_whole(source: Source, options: ReadOptions) -> list[Piece]:
    """Return one piece for each of a source's files that has rows."""
    files = []
    for _, group in groupby(read_pieces(source, options), lambda piece: piece.origin):
        pieces = list(group)
        rows, lines = stack([piece.rows for piece in pieces]), np.concatenate([piece.lines for piece in pieces])
        names = dict(ChainMap(*(dict(piece.original_names) for piece in pieces)))
        files.append(pieces[0]._replace(rows=rows, lines=lines, original_names=names))
    return files


def _named(sources: NamedSources) -> list[tuple[str, Source]]:
    """Parse the ``human`` or the ``machine`` argument. A file or a URL whose name holds ``=`` wins over "NAME=FILE"."""
    if isinstance(sources, Mapping):
        return [(str(name), source) for name, source in sources.items()]
    pairs = []
    for source in as_list(sources):
        named = re.fullmatch(r"([^=]+)=(.+)", source) if isinstance(source, str) else None
        is_named = named and "://" not in named[1] and not os.path.exists(source) and not glob.glob(source)
        pairs.append((named[1].strip(), named[2]) if named and is_named else ("", source))
    return pairs


def _splits_by_image(tables: list[pd.DataFrame]) -> pd.Series | None:
    """Return the split that tables give each image, if they agree, so that results can stay with their references."""
    if not (known := [rows[["image", "split"]].apply(as_text) for rows in tables if {"image", "split"} <= set(rows)]):
        return None
    pairs = pd.concat(known).drop_duplicates()
    splits = pairs[(pairs != "").all(axis=1)].set_index("image")["split"]
    return splits if splits.index.is_unique else None
