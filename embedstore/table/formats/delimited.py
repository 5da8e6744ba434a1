"""CSV and its relatives. Every cell is read as text, so "None" and "007" stay what they are."""

import csv
import re
from collections.abc import Iterator, Sequence
from itertools import islice

from ...errors import InputError
from ..columns import OWN_COLUMNS
from ..image_ids import PHOTO_SUFFIX
from ..limits import CAPTION_CHARACTERS
from ..writing import restored
from .grid import Header, find_header, padded
from .pieces import Piece, Wanted, numbered_batches
from .text import TextFile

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
