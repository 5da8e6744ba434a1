"""Workbooks, as Excel and LibreOffice save them. Every cell is read as text, as in a CSV."""

from collections.abc import Iterator
from typing import BinaryIO

from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from ..._errors import InputError
from ..._io.urls import Location
from .._table import Origin, Piece
from .._writing import unquote_formula
from ._base import HEAD_LINES, ReadOptions, no_header_error, numbered_batches
from ._delimited import find_header


def read(path: Location, binary: BinaryIO, options: ReadOptions) -> Iterator[Piece]:
    """Yield the rows of the one visible sheet that has a table."""
    sheets = _visible_sheets(path, binary)
    heads = {name: [(line, line, cells, "") for line, cells in rows[:HEAD_LINES]] for name, rows in sheets.items()}
    tables = {name: header for name, head in heads.items() if (header := find_header(head, options))}
    keyed = {name: h for name, h in tables.items() if options.key and options.key.lower() in map(str.lower, h.names)}
    if not (tables := keyed or tables):
        raise no_header_error(path, next((",".join(rows[0][1]) for rows in sheets.values() if rows), None))
    if len(tables) > 1:
        raise InputError(
            f"{path} has tables on the sheets {' and '.join(map(repr, tables))}. "
            "Hide all but one, or save each as a file of its own."
        )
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
