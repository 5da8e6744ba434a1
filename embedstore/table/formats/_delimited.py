"""Cells under a header, as CSV files and spreadsheets both have them.

CSV and its relatives. Every cell is read as text, so "None" and "007" stay what they are.
"""

import csv
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import NamedTuple

import pandas as pd

from ...errors import InputError
from ..columns import OWN_COLUMNS, role_of, tidy
from ..image_names import PHOTO_SUFFIX
from ..table import Piece
from ..writing import restored
from .base import CAPTION_CHARACTERS, TextFile, Wanted, numbered_batches


class Header(NamedTuple):
    line: int
    names: list[str]
    # What each column is likely to hold.
    roles: list[str | None]
    separator: str = ""

    def is_data(self, cells: Sequence[str]) -> bool:
        """Not an empty row, nor the header again, as in files that were joined end to end."""
        if not "".join(cells).strip():
            return False
        if len(self.names) < 2 or cells[0].strip("\ufeff ").lower() != self.names[0].lower():
            return True
        return [cell.strip().lower() for cell in cells[1:]] != [name.lower() for name in self.names[1:]]

    @property
    def remark(self) -> str:
        """Lines that were passed over as a title might have been rows, so the user is told."""
        return f" with its header on line {self.line}" * (self.line > 1)

    def frame(self, records: list[list[str]]) -> pd.DataFrame:
        """A column without a name is kept only if it holds something."""
        width = max(len(self.names), *map(len, records))
        names, rows = padded(self.names, width), pd.DataFrame([padded(cells, width) for cells in records], dtype=str)
        kept = [number for number, name in enumerate(names) if name or (rows[number] != "").any()]
        return rows[kept].set_axis([names[n] or f"column {n + 1}" for n in kept], axis=1)


def padded(cells: list[str], width: int) -> list[str]:
    return cells if len(cells) >= width else cells + [""] * (width - len(cells))


def find_header(readings: Iterable[tuple[int, Sequence[str], str]], named: Mapping[str, str]) -> Header | None:
    """Of these ``(line, cells, separator)``, the first that names most of our columns."""
    headers = [
        Header(line, [tidy(cell.strip()) for cell in cells], [role_of(cell, named) for cell in cells], separator)
        for line, cells, separator in readings
    ]
    best = None
    for header in headers:
        if ("image" in header.roles or "caption" in header.roles) and (best is None or _is_better(header, best)):
            best = header
    return best


def no_header(name: object, first: str | None) -> InputError:
    return InputError(
        f"{name} has no 'caption' or 'image' column: it {f'starts {first.strip()[:80]!r}' if first else 'is empty'}. "
        f"Name yours with --caption-column or --image-column, or give it a header such as {','.join(OWN_COLUMNS)}."
    )


def _is_better(later: Header, earlier: Header) -> bool:
    """A row under a header in our own names is data, even if it says "photo,text"."""
    _, own, width = _merit(earlier)
    if width > 1 and _merit(later)[1] < 2 and _is_row_under(later, earlier):
        return False
    if own and (width > 1 or _merit(later)[1]):
        return _merit(later)[1] > own
    return _merit(later) > _merit(earlier)


def _is_row_under(row: Header, header: Header) -> bool:
    """Whether it has words, a number or a file where the header has its caption or image."""
    return (row.separator, len(row.names)) == (header.separator, len(header.names)) and any(
        role in ("image", "caption") and not its_role and re.search(r"[\s\d.]", cell)
        for role, cell, its_role in zip(header.roles, row.names, row.roles, strict=True)
    )


def _merit(header: Header) -> tuple[int, int, int]:
    """Its roles, our own names, and its width, which tells a header from a title such as "Captions"."""
    return len(set(header.roles) - {None}), len(set(header.names) & set(OWN_COLUMNS)), sum(map(bool, header.names))


SEPARATORS = ",;\t|"
FORM = "CSV"


def split_line(line: str, separator: str) -> list[str]:
    return next(csv.reader([line[:100_000]], delimiter=separator, skipinitialspace=True), [])


def delimited_header(head: Sequence[str], wanted: Wanted) -> Header | None:
    readings = ((n, split_line(line, mark), mark) for n, line in enumerate(head, 1) for mark in SEPARATORS)
    return find_header(readings, wanted.columns)


def read_delimited(file: TextFile, header: Header, wanted: Wanted) -> Iterator[Piece]:
    """``header.line`` is 0 for names that the file itself lacks."""
    typed = file.head()[header.line - 1] if header.line else ""
    ending = "\r\n" if typed.endswith("\r\n") else ""
    # Only if the header is typed "a, b, c": otherwise a leading space is part of the caption.
    spaced = 0 < typed.count(header.separator) == typed.count(f"{header.separator} ")
    like_ours = header.line == 1 and header.separator == "," and bool(ending)
    for lines, records in numbered_batches(_records(file, header, spaced, ending), wanted.size):
        rows = header.frame(records)
        yield Piece(restored(rows) if like_ours else rows, lines, file.origin(FORM + header.remark))


def _records(file: TextFile, header: Header, spaced: bool, ending: str) -> Iterator[tuple[int, list[str]]]:
    """Each row's first line, and a cell for each name."""
    body = islice(file.lines(), header.line, None)
    reader = csv.reader(body, delimiter=header.separator, skipinitialspace=spaced, strict=True)
    line, width = header.line + 1, 0
    names = {name.lower() for name in header.names if name}
    try:
        for cells in reader:
            last = header.line + reader.line_num
            if header.is_data(cells):
                if last > line:
                    _check_quotes(cells, header.separator, ending)
                if len(names) > 1 and cells[0].strip("\ufeff ").lower() in names:
                    _check_order(cells, names, f"{file.path}, line {line}")
                width = width or max(len(cells), len(header.names))
                yield line, cells if len(cells) == width == len(header.names) else _fitted(cells, header, width)
            line = last + 1
    except csv.Error as error:
        too_long = f"a cell is over the limit of {CAPTION_CHARACTERS:,} characters, or a quote is never closed"
        raise InputError(
            f"{file.path}, line {line}: {too_long if 'field limit' in str(error) else error}. A cell that holds "
            f'{header.separator!r}, a quote or a line break needs "quotes" around it, and its own quotes doubled.'
        ) from None


def _check_quotes(cells: list[str], separator: str, ending: str) -> None:
    """Two stray quotes make one cell of the rows between them. It holds their separators and line endings."""
    mark = re.escape(separator)
    swallowed = re.compile(
        rf"({mark}(human|machine)|{PHOTO_SUFFIX})({mark}|\r|\n)|\n(human|machine){mark}", re.IGNORECASE
    )
    least = max(1, len(cells) - 1)
    if any(ending in cell and cell.count(separator) >= least and swallowed.search(cell) for cell in cells):
        raise csv.Error("a quote opens here, and runs on over what look like other rows")


def _check_order(cells: list[str], names: set[str], where: str) -> None:
    if {cell.strip("\ufeff ").lower() for cell in cells if cell} == names:
        raise InputError(f"{where} is the header again, in another order. Give the tables as separate files.")


def _fitted(cells: list[str], header: Header, width: int) -> list[str]:
    """A row may stop after our last column. Blank cells past the header are fine if all rows have ``width``."""
    names = header.names
    ours = [number for number, name in enumerate(names) if name in OWN_COLUMNS]
    needed = 1 + max(ours or [number for number, role in enumerate(header.roles) if role])
    surplus = max(len(cells), width) > len(names) and len(cells) != width
    if len(cells) < needed or surplus or "".join(cells[len(names) :]).strip():
        first = f", and {width} on the first row" * (width > len(names))
        raise csv.Error(f"{len(cells)} cells under {len(names)} column names{first}")
    return padded(cells, len(names))[: len(names)]
