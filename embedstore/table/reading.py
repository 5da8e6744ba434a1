"""Reading people's files: whole, or in chunks."""

import os
from collections.abc import Iterator, Mapping

import pandas as pd

from ..errors import InputError
from .cells import is_text
from .columns import check_roles
from .formats.pieces import Piece, Wanted
from .labelled import NamedSources, Sources, listed
from .sources import Naming, Source, folder_of, pieces_of
from .table import Table, check_columns, load_table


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
