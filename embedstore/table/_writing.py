"""Output files that appear whole, and CSV in which text stays text when a spreadsheet opens it."""

import csv
import json
import os
import re
from collections.abc import Iterable, Sequence
from functools import partial

import numpy as np
import pandas as pd

from .._io.atomic import whole_file

# A cell that a spreadsheet would run, behind any number of protecting quotes.
_FORMULA = re.compile(r"'*\s*[=+@-]|'*[\t\r]")
_ROW = re.compile(r'(?:[^"\r]++|"[^"]*+")*+\r\n')
_ALL_QUOTED = re.compile(r'(?:"[^"]*+",?)++\s*')
_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?")


def write_csv(frames: pd.DataFrame | Iterable[pd.DataFrame], path: str | os.PathLike[str]) -> None:
    """Write one table, or its chunks as they come, in UTF-8."""
    with whole_file(path) as draft, draft.open("w", encoding="utf-8", newline="") as file:
        for number, frame in enumerate([frames] if isinstance(frames, pd.DataFrame) else frames):
            file.write(csv_text(frame, header=not number))


def csv_text(frame: pd.DataFrame, header: bool = True) -> str:
    """Return a table as CSV, with ``'`` before any text that would run as a formula.

    A row that gains such a mark has all its cells in double quotes, by which `has_our_quotes` tells it from a user's.
    """
    safe, is_marked = frame.rename(columns=quote_formula), np.zeros(len(frame), bool)
    for number, (_, column) in enumerate(frame.items()):
        if not pd.api.types.is_numeric_dtype(column):
            if column.dtype == object:
                safe.isetitem(number, column := pd.Series([*map(list_as_json, column)], column.index, object))
            marked = np.array([quote_formula(cell) is not cell for cell in column.tolist()], bool)
            if marked.any():
                safe.isetitem(number, column.astype(object).map(quote_formula))
                is_marked |= marked
    as_csv = partial(pd.DataFrame.to_csv, index=False, lineterminator="\r\n")
    if not is_marked.any():
        return as_csv(safe, header=header)
    # Both texts have the same rows, and a line break outside quotes ends one.
    plain, quoted = (_ROW.findall(as_csv(safe, header=False, quoting=q)) for q in (csv.QUOTE_MINIMAL, csv.QUOTE_ALL))
    return as_csv(safe[:0], header=header) + "".join(
        np.where(is_marked, np.array(quoted, object), np.array(plain, object))
    )


def list_as_json(cell: object) -> object:
    """Return a cell that holds a list, such as a row's labels, as text that any program can read back."""
    items = cell.tolist() if isinstance(cell, np.ndarray) else cell
    return json.dumps(items, ensure_ascii=False, default=str) if isinstance(items, list) else cell


def has_our_quotes(cells: Sequence[str], row: str, header: str) -> bool:
    """Return whether the text of a ``row`` is as `csv_text` writes one that it marked, and as no spreadsheet would."""
    quoted = ",".join('"' + cell.replace('"', '""') + '"' for cell in cells) + "\r\n"
    has_needless_quotes = any(not re.search(r'[",\r\n]', cell) for cell in cells)
    return row == quoted and has_needless_quotes and bool(header) and not _ALL_QUOTED.fullmatch(header)


def quote_formula(cell: object) -> object:
    """Put ``'`` before text that a spreadsheet would run as a formula."""
    runs = isinstance(cell, str) and _FORMULA.match(cell) and not _NUMBER.fullmatch(cell)
    return f"'{cell}" if runs else cell


def unquote_formula(cell: str) -> str:
    """Remove a leading ``'``, but only where `csv_text` would have put it."""
    return cell[1:] if cell.startswith("'") and quote_formula(cell[1:]) == cell else cell
