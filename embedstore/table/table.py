"""An input table that remembers where each row came from, and how several files become one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

from ..errors import InputError
from .cells import stack
from .columns import check_roles
from .coverage import common_rows
from .formats.pieces import Piece, Wanted
from .image_ids import renamed, shared_names
from .labelled import (
    Given,
    NamedSources,
    Sources,
    check_names,
    check_stored_name,
    given_as,
    labelled,
    listed,
    with_split,
)
from .labels import read_labels
from .sources import Naming, folder_of, pieces_of


@dataclass(frozen=True)
class Table:
    rows: pd.DataFrame
    # For each row, its file (an Origin) or the store's name, and its position there.
    origins: np.ndarray
    lines: np.ndarray
    folders: tuple[Path, ...]
    # Each file's rows, and the columns that it really had.
    files: tuple[tuple[slice, list[str]], ...] = ()
    # How the files were understood, for the user to check.
    notes: tuple[str, ...] = ()

    @classmethod
    def of(cls, pieces: Sequence[Piece], folders: Sequence[Path]) -> Self:
        ends = np.cumsum([len(piece.rows) for piece in pieces])
        return cls(
            stack([piece.rows for piece in pieces]),
            np.concatenate([np.full(len(piece.rows), piece.origin, object) for piece in pieces]),
            np.concatenate([piece.lines for piece in pieces]),
            tuple(dict.fromkeys(folders)),
            tuple((slice(end - len(p.rows), end), list(p.rows)) for p, end in zip(pieces, ends, strict=True)),
        )

    def where(self, row: int) -> str:
        return f"{self.origins[row]}, {getattr(self.origins[row], 'unit', 'row')} {self.lines[row]}"

    def require(self, column: str, feature: str) -> None:
        if column not in self.rows:
            raise InputError(
                f"{self.origins[-1]} has no '{column}' column, which '{feature}' needs. Its columns are: "
                f"{', '.join(self.rows.columns)}. Name one with --{column}-column, or choose another feature."
            )

    def keeping(self, kept: np.ndarray) -> Self:
        """Only the rows that are marked."""
        before = np.concatenate([[0], np.cumsum(kept)])
        return replace(
            self,
            rows=self.rows[kept].reset_index(drop=True),
            origins=self.origins[kept],
            lines=self.lines[kept],
            files=tuple((slice(before[part.start], before[part.stop]), columns) for part, columns in self.files),
        )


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
