"""Excel workbooks. Every cell is read as text, as in a CSV."""

import re
import warnings
import zipfile
from collections.abc import Iterator
from datetime import datetime, time
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO

import openpyxl
from openpyxl.utils.escape import unescape

from ..._arrays.ranges import format_size
from ...errors import InputError
from ..table import Origin, Piece
from ._delimited import Header, find_header
from .base import HEAD_LINES, ReadOptions, no_header_error, numbered_batches

WORKBOOK_BYTES = 2 * 10**9  # the most that a workbook may unpack to


def read(path: Path, binary: BinaryIO, options: ReadOptions) -> Iterator[Piece]:
    """Yield the rows of the one visible sheet that has a table."""
    try:
        sheet, header = _table_sheet(path, _sheets(path, binary), options)
        origin = Origin(str(path), f"Excel, sheet '{sheet.title}'{header.remark}", "row")
        body = islice(_rows(sheet), header.line, None)
        records = ((line, cells) for line, cells in body if header.is_data(cells))
        for lines, batch in numbered_batches(records, options.chunk_size):
            yield Piece(header.frame(batch), lines, origin)
    except InputError:
        raise
    except Exception as error:  # openpyxl passes on whatever its zip and XML parsers raise
        raise InputError(f"{path} is not a readable Excel workbook ({error}). Save it as .xlsx or as CSV.") from None


def _sheets(path: Path, binary: BinaryIO) -> list[Any]:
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


def _table_sheet(path: Path, sheets: list[Any], options: ReadOptions) -> tuple[Any, Header]:
    """Return the one sheet that has a table, and its header."""
    heads = [list(islice(_rows(sheet), HEAD_LINES)) for sheet in sheets]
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


def _rows(sheet: Any) -> Iterator[tuple[int, list[str]]]:
    """Yield each row's number, and its cells up to the last that is filled."""
    # Some programs state a wrong size, and rows past it would be lost.
    sheet.reset_dimensions()
    for line, row in enumerate(sheet.iter_rows(), 1):
        cells = [_text(cell) for cell in row]
        while cells and not cells[-1]:
            cells.pop()
        yield line, cells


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
