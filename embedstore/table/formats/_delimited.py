"""CSV and its relatives, and finding the header of a grid of cells, which spreadsheets need too.

Every cell is read as text, so "None" and "007" stay what they are.
"""

import csv
import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial, reduce
from itertools import islice, tee
from typing import Any, NamedTuple

import pandas as pd

from ..._errors import DataWarning, InputError
from ...photos._names import PHOTO_SUFFIX
from .._columns import OWN_COLUMNS, role_of, same_name, tidy_name
from .._table import Piece
from .._writing import has_our_quotes, quote_formula, unquote_formula
from ._base import ReadOptions, TextFile, numbered_batches
from ._copying import RecordVerdicts, unclashed
from ._lines import rewrite_lines

SEPARATORS = ",;\t|"
_QUOTED_CELL = re.compile(r'"(?:[^"]|"")*+"')


class Header(NamedTuple):
    """A table's column names, and where they were found."""

    # The first and the last line, counted from 1. They are 0 for names that the file itself lacks.
    line: int
    last: int
    names: list[str]
    # What each column is likely to hold.
    roles: list[str | None]
    separator: str = ""

    def is_data(self, cells: Sequence[str]) -> bool:
        """Return whether a row is neither empty nor the header again, as in files that were joined end to end."""
        if not "".join(cells).strip():
            return False
        if len(self.names) < 2 or cells[0].strip("\ufeff ").lower() != self.names[0].lower():
            return True
        return [cell.strip().lower() for cell in cells[1:]] != [name.lower() for name in self.names[1:]]

    @property
    def width(self) -> int:
        """The number of names, which tells a header from a title such as "Captions"."""
        return sum(map(bool, self.names))

    @property
    def remark(self) -> str:
        """Words that tell the user of lines skipped as a title, since those might have been rows."""
        return f" with its header on line {self.line}" if self.line > 1 else ""

    @property
    def is_review(self) -> bool:
        """Whether the file is one that ``review`` wrote, which a spreadsheet has saved since in its own way."""
        return {"row", "suggestion"} <= {name.lower() for name in self.names}

    def frame(self, records: list[list[str]]) -> pd.DataFrame:
        """Return the records under these names. A column without a name is kept only if it holds something."""
        width = max(len(self.names), *map(len, records))
        names, rows = _padded(self.names, width), pd.DataFrame([_padded(cells, width) for cells in records], dtype=str)
        kept = [number for number, name in enumerate(names) if name or (rows[number] != "").any()]
        return rows[kept].set_axis([names[n] or f"column {n + 1}" for n in kept], axis=1)


def delimited_header(head: Sequence[str], options: ReadOptions) -> Header | None:
    """Return the header in a file's first lines, trying each separator, or None."""
    candidates = []
    for start in range(len(head)):
        for separator in SEPARATORS:
            reader = csv.reader(head[start:], delimiter=separator, skipinitialspace=True)
            with suppress(csv.Error):  # a cell that is too long for a name
                cells = next(reader)
                candidates.append((start + 1, start + reader.line_num, cells, separator))
    return find_header(candidates, options)


def find_header(candidates: Iterable[tuple[int, int, Sequence[str], str]], options: ReadOptions) -> Header | None:
    """Return the likeliest header among ``(line, last, cells, separator)``: it has the key, an image or a caption."""
    headers = []
    for line, last, cells, separator in candidates:
        names = [tidy_name(unquote_formula(cell.strip())) for cell in cells]
        headers.append(Header(line, last, names, [role_of(name, options.columns) for name in names], separator))
    if (key := options.key) is not None:
        # Without the key, the first line of several names is taken, so that an error can list them.
        def rank(header: Header) -> tuple[bool, bool, int, int]:
            has_key = any(name and same_name(name, key) for name in header.names)
            return has_key, header.width > 1, -header.line, header.width

        return max((header for header in headers if header.width), key=rank, default=None)
    likely = [header for header in headers if {"image", "caption"} & set(header.roles)]
    return reduce(lambda best, later: later if _is_better(later, best) else best, likely) if likely else None


def _is_better(later: Header, earlier: Header) -> bool:
    """Return whether a later line is the likelier header. A row under a real header is data, even "photo,text"."""
    new, old = (len(set(header.names) & set(OWN_COLUMNS)) for header in (later, earlier))
    is_under = (later.separator, len(later.names)) == (earlier.separator, len(earlier.names)) and any(
        role in ("image", "caption") and not its_role and re.search(r"[\s\d.]", cell)
        for role, cell, its_role in zip(earlier.roles, later.names, later.roles, strict=True)
    )
    if earlier.width > 1 and new < 2 and is_under:
        return False
    if old and (earlier.width > 1 or new):
        return new > old
    return (len(set(later.roles) - {None}), new, later.width) > (len(set(earlier.roles) - {None}), old, earlier.width)


def read_delimited(file: TextFile, header: Header, options: ReadOptions) -> Iterator[Piece]:
    """Yield the rows under a header."""
    rewrite = partial(_rewrite, header) if header.line else rewrite_lines
    for lines, batch in numbered_batches(_records(file, header), options.chunk_size):
        yield Piece(header.frame(batch), lines, file.origin(f"CSV{header.remark}", rewrite=rewrite))


def _rewrite(header: Header, file: TextFile, verdicts: RecordVerdicts) -> Iterator[str]:
    """Yield the header and the kept rows, as they are spelt, with the verdict's cells after their own."""
    dialect, names = dialect_of(file, header), verdicts.columns.column_names
    separator = header.separator + " " * dialect["skipinitialspace"]
    needs_quotes = re.compile(rf'[{header.separator}"\r\n]')

    def joined(cells: Iterable[Any], quote_all: bool = False) -> str:
        texts = ("" if cell is None else str(cell) for cell in cells)
        return separator.join(
            '"' + t.replace('"', '""') + '"' if quote_all or needs_quotes.search(t) else t for t in texts
        )

    lines = file.lines()
    yield from islice(lines, header.line - 1)
    rows = _spelt_rows(lines, header.line, dialect)
    _, (top, own) = next(rows)
    yield joined([*unclashed(own, names), *names]) + top[len(top.rstrip("\r\n")) :]
    for (text, cells), added in verdicts.select(row for row in rows if header.is_data(row[1][1])):
        body, missing = text.rstrip("\r\n"), len(own) - len(cells)
        is_marked = "'" in text and has_our_quotes(cells, text, top)
        new = joined((quote_formula(added.get(name)) for name in names), is_marked)
        yield (body + separator * missing if missing >= 0 else joined(cells[: len(own)])) + separator + new
        yield text[len(body) :]


def _spelt_rows(
    lines: Iterator[str], first: int, dialect: dict[str, Any]
) -> Iterator[tuple[int, tuple[str, list[str]]]]:
    """Yield the number of each row's first line, counted from ``first``, with the row's text and its cells."""
    parsed, raw = tee(lines)
    reader, done = csv.reader(parsed, **dialect), 0
    for cells in reader:
        yield first + done, ("".join(islice(raw, reader.line_num - done)), cells)
        done = reader.line_num


def dialect_of(file: TextFile, header: Header) -> dict[str, Any]:
    """Return the arguments with which `csv.reader` reads a file."""
    top = "".join(file.head()[header.line - 1 : header.last])
    # Only if the header is written "a, b, c": otherwise a leading space is part of the caption.
    spaced = 0 < top.count(header.separator) == top.count(f"{header.separator} ")
    is_literal = header.separator in "\t|" and _has_literal_quotes(file, header)
    quoting = csv.QUOTE_NONE if is_literal else csv.QUOTE_MINIMAL
    return {"delimiter": header.separator, "skipinitialspace": spaced, "quoting": quoting}


def split_line(line: str, separator: str) -> list[str]:
    return next(csv.reader([line[:100_000]], delimiter=separator, skipinitialspace=True), [])


def _has_literal_quotes(file: TextFile, header: Header) -> bool:
    """Return whether quotes are mere characters, as in most TSV: each line is a whole row, and some quote is stray."""
    width, has_stray_quote = len(header.names), False
    for number, line in file.filled_lines():
        if number < header.line:
            continue
        if line.count(header.separator) != width - 1 or (number == header.line and line.startswith('"')):
            return False
        if not has_stray_quote and '"' in line:
            cells = line.split(header.separator)
            has_stray_quote = any(cell.startswith('"') and not _QUOTED_CELL.fullmatch(cell) for cell in cells)
    return has_stray_quote and width > 1


def _records(file: TextFile, header: Header) -> Iterator[tuple[int, list[str]]]:
    """Yield the number of each row's first line, and a cell for each of the header's names."""
    top = "".join(file.head()[header.line - 1 : header.last])
    dialect, ending = dialect_of(file, header), "\r\n" if top.endswith("\r\n") else "\n"
    parsed, raw = tee(islice(file.lines(), header.last, None))
    reader = csv.reader(parsed, strict=True, **dialect)
    line, width, has_warned = header.last + 1, 0, False
    names, is_review = {name.lower() for name in header.names if name}, header.is_review
    try:
        for cells in reader:
            last, text = header.last + reader.line_num, next(raw)
            if last > line:
                text += "".join(islice(raw, last - line))
                if _may_hold_rows(cells, header.separator, ending) and not has_warned:
                    has_warned = True
                    warnings.warn(
                        f"{file.path}, lines {line} to {last} are read as one row, as a quote opens on the first "
                        "and closes on the last. If they are several rows, double those quotes.",
                        DataWarning,
                        stacklevel=2,
                    )
            if header.is_data(cells):
                if len(names) > 1 and cells[0].strip("\ufeff ").lower() in names:
                    _check_order(cells, names, f"{file.path}, line {line}")
                if "'" in text and (is_review or has_our_quotes(cells, text, top)):
                    cells = list(map(unquote_formula, cells))
                width = width or max(len(cells), len(header.names))
                yield line, cells if len(cells) == width == len(header.names) else _fit_to_header(cells, header, width)
            line = last + 1
    except csv.Error as error:
        advice = f'A cell that holds {header.separator!r}, a quote or a line break needs "quotes" around it'
        spark = ", with no backslash: Spark does so with the option escape='\"'" if '\\"' in next(raw, "") else ""
        raise InputError(f"{file.path}, line {line}: {error}. {advice}, and its own quotes doubled{spark}.") from None


def _may_hold_rows(cells: list[str], separator: str, ending: str) -> bool:
    """Return whether a cell may hold whole rows, as happens between two stray quotes. Refuse one that surely does."""
    suspects = [cell for cell in cells if ending in cell and cell.count(separator) >= max(1, len(cells) - 1)]
    if not suspects:
        return False
    mark = re.escape(separator)
    # Another line that has a label, a photo or an address for a cell.
    signs = [rf"({mark}(human|machine)|{PHOTO_SUFFIX})({mark}|\r|\n)", rf"\n(human|machine){mark}"]
    signs.append(rf"{mark}https?://\S+\r?\n|\nhttps?://\S+{mark}")
    # Another line that starts as this row does, but for the digits. "2,000" would be a number in the text.
    if re.fullmatch(r"\S{0,40}\d\S{0,40}", cells[0]):
        like_id = r"\d+".join(map(re.escape, re.split(r"\d+", cells[0])))
        signs.append(rf"\n{like_id}{mark}(?![\d ])")
    # Another line that ends in this row's class.
    if cells[-1].isalpha():
        signs.append(rf"{mark}{cells[-1]}\r?\n")
    if any(re.search("|".join(signs), cell, re.IGNORECASE) for cell in suspects):
        raise csv.Error("a quote opens here, and runs on over what look like other rows")
    # In prose, a space follows a separator.
    between_cells = re.compile(rf"{mark}(?![ \r\n]|\d{{3}}\b)")
    return any(0 < cell.count(ending) * (len(cells) - 1) <= len(between_cells.findall(cell)) for cell in suspects)


def _check_order(cells: list[str], names: set[str], where: str) -> None:
    """Refuse a row that is the header again, with its columns in another order."""
    if {cell.strip("\ufeff ").lower() for cell in cells if cell} == names:
        raise InputError(f"{where} is the header again, in another order. Give the tables as separate files.")


def _fit_to_header(cells: list[str], header: Header, width: int) -> list[str]:
    """Pad or trim a row to the header's length, or refuse it.

    A row may stop after the last column that has a role. Blank cells past the header are allowed if all rows have
    ``width`` cells.
    """
    names = header.names
    own = [number for number, name in enumerate(names) if name in OWN_COLUMNS]
    needed = 1 + max(own or [number for number, role in enumerate(header.roles) if role] or [0])
    surplus = max(len(cells), width) > len(names) and len(cells) != width
    if len(cells) < needed or surplus or "".join(cells[len(names) :]).strip():
        first = f", and {width} on the first row" if width > len(names) else ""
        raise csv.Error(f"{len(cells)} cells under {len(names)} column names{first}")
    return _padded(cells, len(names))[: len(names)]


def _padded(cells: list[str], width: int) -> list[str]:
    return cells if len(cells) >= width else cells + [""] * (width - len(cells))
