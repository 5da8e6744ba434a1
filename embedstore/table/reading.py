"""Files that are labelled as a whole: ``--human [NAME=]FILE`` and ``--machine [NAME=]FILE``.

Reading people's files: whole, or in chunks.

An input table that remembers where each row came from, and how several files become one.
"""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, TypeAlias

import pandas as pd

from ..errors import InputError
from .columns import check_agrees, check_roles, read_labels, understood
from .diagnostics import common_rows
from .formats.base import Wanted
from .image_names import renamed, shared_names
from .sources import Naming, Source, folder_of, pieces_of
from .table import Piece, Table, as_text, comparable, is_text

Sources: TypeAlias = Source | Sequence[Source]
NamedSources: TypeAlias = Sources | Mapping[str, Source]


class Given(NamedTuple):
    source: Source
    label: str | None = None
    name: str | None = None

    @property
    def default_name(self) -> str | None:
        return self.label if isinstance(self.source, pd.DataFrame) else Path(self.source).absolute().stem


def listed(sources: Sources) -> list[Source]:
    if isinstance(sources, pd.DataFrame | str | os.PathLike) or not hasattr(sources, "__iter__"):
        return [sources]
    return list(sources)


def given_as(label: str, sources: NamedSources) -> list[Given]:
    if isinstance(sources, Mapping):
        return [Given(source, label, str(name)) for name, source in sources.items()]
    return [_parsed(source, label) for source in listed(sources)]


def labelled(piece: Piece, given: Given) -> Piece:
    """The source is the NAME, or else what the file says, or else the file's name."""
    rows = piece.rows
    if given.label and "label" in rows:
        check_agrees(rows["label"], given.label, piece.where)
        if "original_label" not in rows and not understood(rows["label"]):
            rows = rows.assign(original_label=rows["label"])
    source = given.name or given.default_name
    if not given.name and "source" in rows:
        source = as_text(rows["source"]).replace("", source)
    return piece._replace(rows=rows.assign(label=given.label, source=source))


def with_split(rows: pd.DataFrame, tables: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """A results file names no split, and a judge needs its rows on the same side as their references."""
    known = [table[["image", "split"]].apply(as_text) for table in tables if {"image", "split"} <= set(table)]
    if "split" in rows or "image" not in rows or not known:
        return rows
    pairs = pd.concat(known).drop_duplicates()
    splits = pairs[(pairs != "").all(axis=1)].set_index("image")["split"]
    return rows.assign(split=as_text(rows["image"].map(splits))) if splits.index.is_unique else rows


def check_names(read: Sequence[tuple[Given, Piece]]) -> None:
    """blip/results.json and ofa/results.json must not become one source unasked."""
    first: dict[str | None, Given] = {}
    for given, piece in read:
        if _named_by_file(given, piece) and first.setdefault(given.default_name, given) is not given:
            raise InputError(
                f"{first[given.default_name].source} and {given.source} would both be the source "
                f"'{given.default_name}'. Name them, alike or not: --{given.label} NAME={given.source}"
            )


def check_stored_name(given: Given, piece: Piece, rows: pd.DataFrame, stored: pd.DataFrame) -> None:
    """Nor may they in two commands. ``rows`` are the piece's, with the store's names for their images."""
    if not _named_by_file(given, piece) or not {"source", "caption"} <= set(stored) & set(rows):
        return
    old, new = stored[as_text(stored["source"]) == given.default_name], rows
    if "image" in old and "image" in new:
        old, new = old[old["image"].isin(new["image"])], new[new["image"].isin(old["image"])]
    if 2 * comparable(new["caption"]).isin(comparable(old["caption"])).sum() < min(len(old), len(new)):
        raise InputError(
            f"{given.source} would be the source '{given.default_name}', which the store has with other captions. "
            f"Name it, alike or not: --{given.label} NAME={given.source}"
        )


def _named_by_file(given: Given, piece: Piece) -> bool:
    return bool(given.label) and not (given.name or "source" in piece.rows or isinstance(given.source, pd.DataFrame))


def _parsed(source: Source, label: str) -> Given:
    if isinstance(source, str) and not os.path.exists(source) and (named := re.fullmatch(r"([^=]+)=(.+)", source)):
        return Given(named[2], label, named[1].strip())
    return Given(source, label)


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
    """One row for each caption in these files, folders or DataFrames, as ``embed`` would store them.

    The rows of ``data`` come first. ``human`` and ``machine`` label whole files: each is a file, ``"NAME=FILE"``,
    a list of those, or a mapping from the source's name to its file. ``columns`` gives your names for ours, and
    ``machine_label`` the machine's value in a column such as 0 and 1. ``common_images`` keeps the images that every
    source covers. With ``check_labels=False``, a label column stays as it is. For example::

        read_table(human="coco=captions_val2017.json", machine={"blip": "results.json"})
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


def read_chunks(
    data: Sources, size: int = 20_000, *, columns: Mapping[str, str] | None = None, encoding: str | None = None
) -> Iterator[Table]:
    """At most ``size`` rows at a time, all with the same columns. Labels and image names stay as given.

    The input is read twice, so that a fault in its last line shows before any work is spent on the first.
    """
    sources, wanted = listed(data), Wanted(encoding, columns or {}, size)
    check_roles(wanted.columns)
    if not sources:
        raise InputError("No table was given. Name a file or a folder.")

    def read(source: Source) -> Iterator[tuple[Piece, dict[str, str]]]:
        return pieces_of(source, wanted, Naming(labels="none"))

    held = {n: list(read(source)) for n, source in enumerate(sources) if not _can_be_reread(source)}
    shapes = [
        (_shape(piece), roles) for n, source in enumerate(sources) for piece, roles in held.get(n) or read(source)
    ]
    check_columns(wanted.columns, shapes)
    blanks = {name: "" if is_text(piece.rows[name]) else None for piece, _ in shapes for name in piece.rows}
    for number, source in enumerate(sources):
        for piece, _ in held.get(number) or read(source):
            rows = piece.rows.assign(**{name: blanks[name] for name in blanks if name not in piece.rows})[list(blanks)]
            for start in range(0, len(rows), size):
                part = slice(start, start + size)
                yield Table.of(
                    [Piece(rows[part].reset_index(drop=True), piece.lines[part], piece.origin)], [folder_of(source)]
                )


def _can_be_reread(source: Source) -> bool:
    return isinstance(source, str | os.PathLike) and (os.path.isfile(source) or os.path.isdir(source))


def _shape(piece: Piece) -> Piece:
    """Its first row alone, which holds on to no other."""
    return Piece(piece.rows.take([0]), piece.lines.take([0]), piece.origin)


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
    """As ``read_table``. ``stored`` has the rows of the store that these are for, whose names they then follow."""
    if isinstance(data, Table):
        return data
    inputs = [*map(Given, listed(data)), *given_as("human", human), *given_as("machine", machine)]
    if not inputs:
        raise InputError("No table was given. Name a file or a folder, alone or after --human or --machine.")
    wanted, known = Wanted(encoding, columns or {}), pd.DataFrame() if stored is None else stored
    check_roles(wanted.columns)
    naming = Naming("none" if not check_labels else "words" if machine_label is None else "any", frozenset(known))
    read = [(given, *each) for given in inputs for each in pieces_of(given.source, wanted, naming)]
    check_columns(wanted.columns, [(piece, roles) for _, piece, roles in read])
    check_names([(given, piece) for given, piece, _ in read])
    pieces = [
        labelled(piece, given) if given.label else _with_labels(piece, machine_label) if check_labels else piece
        for given, piece, _ in read
    ]
    pieces = _matched(pieces, known, [bool(given.label) for given, _, _ in read])
    for (given, as_read, _), piece in zip(read, pieces, strict=True):
        check_stored_name(given, as_read, piece.rows, known)
    table = Table.of(pieces, [folder_of(given.source) for given in inputs])
    table = replace(table, notes=tuple(_note(piece, roles) for _, piece, roles in read))
    return _only_common(table) if common_images else table


def check_columns(named: Mapping[str, str], read: Sequence[tuple[Piece, dict[str, str]]]) -> None:
    """A column that the user named is in some file, and either all files have captions or none."""
    first = read[0][0]
    for role, name in named.items():
        if not any(roles.get(role, "").strip().lower() == name.strip().lower() for _, roles in read):
            had = dict.fromkeys(read[0][1].get(column, column) for column in first.rows)
            raise InputError(f"{first.origin} has no column '{name}' for --{role}-column. It has: {', '.join(had)}.")
    for piece, _ in read:
        if ("caption" in piece.rows) != ("caption" in first.rows):
            raise InputError(
                f"Only one of {first.origin} and {piece.origin} has the column 'caption'. Add it to the other, "
                "or name it with --caption-column. A folder of photos for the captions goes after --images."
            )


def _with_labels(piece: Piece, machine_label: str | int | None) -> Piece:
    if "label" not in piece.rows:
        return piece
    labels = read_labels(piece.rows["label"], None if machine_label is None else str(machine_label), piece.where)
    return piece._replace(rows=piece.rows.assign(label=labels))


def _matched(pieces: Sequence[Piece], stored: pd.DataFrame, as_a_whole: Sequence[bool]) -> list[Piece]:
    """With one name for each image. A file that was labelled as a whole also takes its images' split."""
    tables = [piece.rows for piece in pieces] if stored.empty else [stored, *(piece.rows for piece in pieces)]
    names = shared_names(tables)
    tables = [renamed(rows, names) for rows in tables]
    return [
        piece._replace(rows=with_split(rows, tables) if whole else rows)
        for piece, rows, whole in zip(pieces, tables[-len(pieces) :], as_a_whole, strict=True)
    ]


def _note(piece: Piece, roles: Mapping[str, str]) -> str:
    taken = "".join(f"; {role} from '{name}'" for role, name in roles.items())
    return f"Read {piece.origin} ({piece.origin.form}): {len(piece.rows):,} rows{taken}"


def _only_common(table: Table) -> Table:
    common = common_rows(table.rows)
    images = table.rows["image"]
    note = (
        f"--common-images keeps {images[common].nunique():,} of {images.nunique():,} images, "
        f"and {common.sum():,} of {len(common):,} rows"
    )
    return replace(table.keeping(common), notes=(*table.notes, note))
