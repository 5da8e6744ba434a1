"""Excel workbooks. Every cell is read as text, as in a CSV."""

import re
import warnings
import zipfile
from collections.abc import Iterator
from datetime import datetime, time
from itertools import takewhile
from typing import Any, BinaryIO

import openpyxl
import pandas as pd
from openpyxl.cell.read_only import ReadOnlyCell
from openpyxl.utils.escape import unescape
from openpyxl.worksheet._reader import WorkSheetParser

from ..._arrays.ranges import format_size
from ..._errors import InputError
from ..._io.urls import Location
from .._table import Origin, Piece
from ._base import CAPTION_CHARACTERS, HEAD_LINES, ReadOptions, no_header_error, numbered_batches
from ._delimited import Header, find_header

WORKBOOK_BYTES = 2 * 10**9  # the most that a workbook may unpack to


def read(path: Location, binary: BinaryIO, options: ReadOptions) -> Iterator[Piece]:
    """Yield the rows of the one visible sheet that has a table."""
    try:
        sheet, header = _table_sheet(path, _sheets(path, binary), options)
        origin = Origin(str(path), f"Excel, sheet '{sheet.title}'{header.remark}", "row")
        names = {column: name for column, name in enumerate(header.names) if name}
        records = (row for row in _rows(sheet, path) if row[0] > header.line and not _repeats(row[1], names))
        for lines, batch in numbered_batches(records, options.chunk_size):
            yield Piece(_frame(batch, names), lines, origin)
    except (InputError, MemoryError):
        raise
    except Exception as error:  # openpyxl passes on whatever its zip and XML parsers raise
        raise InputError(f"{path} is not a readable Excel workbook ({error}). Save it as .xlsx or as CSV.") from None


def _sheets(path: Location, binary: BinaryIO) -> list[Any]:
    """Return a workbook's visible sheets, after checking its unpacked size."""
    with zipfile.ZipFile(binary) as archive:
        size = sum(member.file_size for member in archive.infolist() if member.filename.endswith(".xml"))
    if size > WORKBOOK_BYTES:
        raise InputError(
            f"{path} unpacks to {format_size(size)}, over the limit of {format_size(WORKBOOK_BYTES)}. Save it as CSV."
        )
    # Its warnings are about styles and extensions that it would not write back.
    with warnings.catch_warnings(action="ignore"):
        book = openpyxl.load_workbook(binary, read_only=True, data_only=True)
    return [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]


def _table_sheet(path: Location, sheets: list[Any], options: ReadOptions) -> tuple[Any, Header]:
    """Return the one sheet that has a table, and its header."""
    heads = [_head(sheet, path) for sheet in sheets]
    headers = [find_header(((line, cells, "") for line, cells in head), options.columns) for head in heads]
    tables = [(sheet, header) for sheet, header in zip(sheets, headers, strict=True) if header]
    if not tables:
        raise no_header_error(path, next((",".join(cells) for head in heads for _, cells in head if cells), None))
    if len(tables) > 1:
        raise InputError(
            f"{path} has tables on the sheets {' and '.join(repr(sheet.title) for sheet, _ in tables)}. "
            "Hide all but one, or save each as a file of its own."
        )
    return tables[0]


def _head(sheet: Any, path: Location) -> list[tuple[int, list[str]]]:
    """Return the number and all the cells of each of a sheet's first rows."""
    rows = takewhile(lambda row: row[0] <= HEAD_LINES, _rows(sheet, path))
    return [(line, [cells.get(column, "") for column in range(max(cells) + 1)]) for line, cells in rows]


def _rows(sheet: Any, path: Location) -> Iterator[tuple[int, dict[int, str]]]:
    """Yield the number of each row that is not empty, and its filled cells by their column, which counts from 0."""
    # `iter_rows` would make up every cell before a row's last, and a formatted one in column XFD is the 16,384th.
    book = sheet.parent
    with sheet._get_source() as source:
        parser = WorkSheetParser(
            source, sheet._shared_strings, True, book.epoch, book._date_formats, book._timedelta_formats
        )
        for line, row in parser.parse():
            cells = {c["column"] - 1: _text(ReadOnlyCell(sheet, **c)) for c in row if c["value"] not in (None, "")}
            if any(len(cell) > CAPTION_CHARACTERS for cell in cells.values()):
                raise InputError(
                    f"{path}, row {line}: a cell is over the limit of {CAPTION_CHARACTERS:,} characters. Shorten it."
                )
            if any(cell.strip() for cell in cells.values()):
                yield line, cells


def _repeats(cells: dict[int, str], names: dict[int, str]) -> bool:
    """Return whether a row is the header again, as in tables that were pasted end to end."""
    return len(names) > 1 and all(cells.get(n, "").strip().lower() == name.lower() for n, name in names.items())


def _frame(records: list[dict[int, str]], names: dict[int, str]) -> pd.DataFrame:
    """Return the records under the header's names. A column without a name is kept only if it holds something."""
    columns = sorted(set(names).union(*records))
    rows = pd.DataFrame([[cells.get(column, "") for column in columns] for cells in records], dtype=str)
    return rows.set_axis([names.get(column, f"column {column + 1}") for column in columns], axis=1)


def _text(cell: Any) -> str:
    """Return the text that the sheet shows for a cell, but without rounding."""
    value = cell.value
    if value is None or isinstance(value, str):
        return unescape(value or "")
    if isinstance(value, datetime) and value.time() == time():
        return value.date().isoformat()
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return str(value).zfill(len(cell.number_format) if re.fullmatch("0+", cell.number_format) else 0)
