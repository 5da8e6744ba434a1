"""Tables as spreadsheets save them, in CSV and its relatives or in a workbook: a header, and rows of cells under it.

Every cell is read as text, so "None" and "007" stay what they are.
"""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial, reduce
from itertools import islice, product, tee
from typing import Any, BinaryIO, NamedTuple, Self

import pandas as pd
from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from ..._errors import InputError, more, warn
from ..._io.urls import Location
from ...photos._names import PHOTO_SUFFIX
from .._columns import OWN_COLUMNS, role_of, same_name, tidy_name
from .._table import Origin, Piece
from .._writing import has_our_quotes, quote_formula, unquote_formula
from ._base import HEAD_LINES, ReadOptions, RecordVerdicts, TextFile, no_header_error, numbered_batches, unclashed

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
    # Its lines as the file spells them.
    text: str = ""

    @classmethod
    def of(cls, line: int, cells: Sequence[str], options: ReadOptions) -> Self:
        names = [tidy_name(unquote_formula(cell.strip())) for cell in cells]
        return cls(line, line, names, [role_of(name, options.columns) for name in names])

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
    def is_spaced(self) -> bool:
        """Whether it is written "a, b, c". Otherwise a space at the start of a cell is part of the caption."""
        return 0 < self.text.count(self.separator) == self.text.count(f"{self.separator} ")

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
    headers = []
    for start, separator in product(range(len(head)), SEPARATORS):
        reader = csv.reader(head[start:], delimiter=separator, skipinitialspace=True)
        with suppress(csv.Error):  # a cell that is too long for a name
            header, last = Header.of(start + 1, next(reader), options), start + reader.line_num
            headers.append(header._replace(last=last, separator=separator, text="".join(head[start:last])))
    return _find_header(headers, options)


def _find_header(headers: Sequence[Header], options: ReadOptions) -> Header | None:
    """Return the likeliest of these to be the header: it has the key, an image or a caption."""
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
    origin = file.origin(f"CSV{header.remark}", rewrite=partial(_rewrite, header))
    for lines, batch in numbered_batches(_records(file, header), options.chunk_size):
        yield Piece(header.frame(batch), lines, origin)


def kept_text(rows: Iterable[tuple[int, str]], verdicts: RecordVerdicts) -> Iterator[str]:
    """Yield the text of all ``(line, text)`` but the records that are left out, for a file without a header."""
    if not verdicts.is_filtered:
        raise verdicts.refusal("has no place for a verdict. Pass `keep` to filter it, or")
    return (text for text, _ in verdicts._replace(keeps_unlisted=True).select(rows))


def _rewrite(header: Header, file: TextFile, verdicts: RecordVerdicts) -> Iterator[str]:
    """Yield the header and the kept rows, as they are spelt, with the verdict's cells after their own."""
    if not header.line:
        yield from kept_text(((line, text) for line, text, _ in _spelt_rows(file, header)), verdicts)
        return
    separator, names = header.separator + " " * header.is_spaced, verdicts.columns.column_names
    needs_quotes = re.compile(rf'[{header.separator}"\r\n]')

    def joined(cells: Iterable[Any], quote_all: bool = False) -> str:
        texts = ("" if cell is None else str(cell) for cell in cells)
        return separator.join(
            '"' + t.replace('"', '""') + '"' if quote_all or needs_quotes.search(t) else t for t in texts
        )

    yield from file.head()[: header.line - 1]
    own = next(csv.reader([header.text], delimiter=header.separator, skipinitialspace=header.is_spaced))
    yield joined([*unclashed(own, names), *names]) + header.text[len(header.text.rstrip("\r\n")) :]
    rows = ((line, (text, cells)) for line, text, cells in _spelt_rows(file, header) if header.is_data(cells))
    for (text, cells), added in verdicts.select(rows):
        body, missing = text.rstrip("\r\n"), len(own) - len(cells)
        is_marked = "'" in text and has_our_quotes(cells, text, header.text)
        new = joined((quote_formula(added.get(name)) for name in names), is_marked)
        yield (body + separator * missing if missing >= 0 else joined(cells[: len(own)])) + separator + new
        yield text[len(body) :]


def _spelt_rows(file: TextFile, header: Header) -> Iterator[tuple[int, str, list[str]]]:
    """Yield the number of the first line, the text and the cells of each row under the header."""
    dialect: dict[str, Any] = {"delimiter": header.separator, "skipinitialspace": header.is_spaced, "strict": True}
    if header.separator in "\t|" and _has_literal_quotes(file, header):
        dialect["quoting"] = csv.QUOTE_NONE
    parsed, raw = tee(islice(file.lines(), header.last, None))
    reader, done = csv.reader(parsed, **dialect), 0
    try:
        for cells in reader:
            text = next(raw) if reader.line_num == done + 1 else "".join(islice(raw, reader.line_num - done))
            yield header.last + done + 1, text, cells
            done = reader.line_num
    except csv.Error as error:
        spark = ", with no backslash: Spark does so with the option escape='\"'" if '\\"' in next(raw, "") else ""
        raise _row_error(file, header.last + done + 1, error, spark) from None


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
    """Yield the number of each row's first line, and its cells.

    A row may stop after the last column that has a role. Blank cells past the header are allowed if all rows have them.
    """
    names, n_names, is_review = {name.lower() for name in header.names if name}, len(header.names), header.is_review
    own = [number for number, name in enumerate(header.names) if name in OWN_COLUMNS]
    fewest = 1 + max(own or [number for number, role in enumerate(header.roles) if role] or [0])
    width, doubtful = 0, []
    for line, text, cells in _spelt_rows(file, header):
        if not header.is_data(cells):
            continue
        if "\n" in text[:-1] and _may_hold_rows(cells, header, file, line):
            doubtful.append((line, line + text[:-1].count("\n")))
        is_name = len(names) > 1 and cells[0].strip("\ufeff ").lower() in names
        if is_name and {cell.strip("\ufeff ").lower() for cell in cells if cell} == names:
            raise InputError(f"{file.path}, line {line} is the header again, in another order. Split the file there.")
        if "'" in text and (is_review or has_our_quotes(cells, text, header.text)):
            cells = list(map(unquote_formula, cells))
        width = width or max(len(cells), n_names)
        if not len(cells) == width == n_names:
            is_uneven = len(cells) != width and max(len(cells), width) > n_names
            if is_uneven or len(cells) < fewest or "".join(cells[n_names:]).strip():
                first = f", and {width} on the first row" if width > n_names else ""
                raise _row_error(file, line, f"{len(cells)} cells under {n_names} column names{first}")
            del cells[n_names:]
        yield line, cells
    if doubtful:
        warn(
            f"{file.path}, lines {doubtful[0][0]} to {doubtful[0][1]} are read as one row{more(len(doubtful), 'too')}, "
            "as a quote opens on the first and closes on the last. If they are several rows, double those quotes."
        )


def _may_hold_rows(cells: list[str], header: Header, file: TextFile, line: int) -> bool:
    """Return whether a cell may hold whole rows, as happens between two stray quotes. Refuse one that surely does."""
    ending, mark = "\r\n" if header.text.endswith("\r\n") else "\n", re.escape(header.separator)
    suspects = [cell for cell in cells if ending in cell and cell.count(header.separator) >= max(1, len(cells) - 1)]
    if not suspects:
        return False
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
        raise _row_error(file, line, "a quote opens here, and runs on over what look like other rows")
    # In prose, a space follows a separator.
    between_cells = re.compile(rf"{mark}(?![ \r\n]|\d{{3}}\b)")
    return any(0 < cell.count(ending) * (len(cells) - 1) <= len(between_cells.findall(cell)) for cell in suspects)


def _row_error(file: TextFile, line: int, fault: object, hint: str = "") -> InputError:
    return InputError(
        f'{file.path}, line {line}: {fault}. A cell that holds the separator, a quote or a line break needs "quotes" '
        f"around it, and its own quotes doubled{hint}."
    )


def _padded(cells: list[str], width: int) -> list[str]:
    return cells if len(cells) >= width else cells + [""] * (width - len(cells))


def read_workbook(path: Location, binary: BinaryIO, options: ReadOptions) -> Iterator[Piece]:
    """Yield the rows of the one visible sheet that has a table."""
    sheets = _visible_sheets(path, binary)
    heads = {name: [Header.of(*row, options) for row in rows[:HEAD_LINES]] for name, rows in sheets.items()}
    tables = {name: header for name, head in heads.items() if (header := _find_header(head, options))}
    keyed = {name: h for name, h in tables.items() if options.key and options.key.lower() in map(str.lower, h.names)}
    if not (tables := keyed or tables):
        raise no_header_error(path, next((",".join(rows[0][1]) for rows in sheets.values() if rows), None))
    if len(tables) > 1:
        raise InputError(f"{path} has tables on the sheets {' and '.join(map(repr, tables))}. Hide all but one.")
    name, header = tables.popitem()
    origin = Origin(str(path), f"Excel, sheet '{name}'{header.remark}", "row")
    records = ((line, cells) for line, cells in sheets[name] if line > header.line and header.is_data(cells))
    for lines, batch in numbered_batches(records, options.chunk_size):
        rows = header.frame(batch)
        yield Piece(rows.map(unquote_formula) if header.is_review else rows, lines, origin)


def _visible_sheets(path: Location, binary: BinaryIO) -> dict[str, list[tuple[int, list[str]]]]:
    """Return the number and the cells of each row that is not empty, for each sheet by its name."""
    try:
        book = CalamineWorkbook.from_filelike(binary)
        sheets = {
            sheet.name: book.get_sheet_by_name(sheet.name, load_merged_cells=False).to_python(skip_empty_area=False)
            for sheet in book.sheets_metadata
            if sheet.visible == SheetVisibleEnum.Visible and sheet.typ == SheetTypeEnum.WorkSheet
        }
    except CalamineError as error:
        raise InputError(f"{path} is not a readable Excel workbook ({error}). Save it as .xlsx or as CSV.") from None
    return {
        name: [(line, list(map(_text, cells))) for line, cells in enumerate(rows, 1) if cells.count("") < len(cells)]
        for name, rows in sheets.items()
    }


def _text(cell: object) -> str:
    # A workbook holds every number as a float.
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)
