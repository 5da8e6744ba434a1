"""Output files that appear whole, and CSV in which text stays text when a spreadsheet opens it."""

import os
import re
from collections.abc import Iterable

import pandas as pd

from .._io.atomic import whole_file

# A cell that a spreadsheet would run, behind any number of protecting quotes.
_FORMULA = re.compile(r"'*\s*[=+@-]|'*[\t\r]")
_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?")


def write_csv(frames: pd.DataFrame | Iterable[pd.DataFrame], path: str | os.PathLike[str]) -> None:
    """Write one table, or its chunks as they come, in UTF-8."""
    with whole_file(path) as draft, draft.open("w", encoding="utf-8", newline="") as file:
        for number, frame in enumerate([frames] if isinstance(frames, pd.DataFrame) else frames):
            file.write(csv_text(frame, header=not number))


def csv_text(frame: pd.DataFrame, header: bool = True) -> str:
    """Return a table as CSV, with ``'`` before any text that would run as a formula."""
    safe = frame.copy()
    for name in safe.columns:
        if not pd.api.types.is_numeric_dtype(safe[name]):
            safe[name] = safe[name].astype(object).map(quote_formula)
    return safe.rename(columns=quote_formula).to_csv(index=False, header=header, lineterminator="\r\n")


def quote_formula(cell: object) -> object:
    """Put ``'`` before text that a spreadsheet would run as a formula."""
    runs = isinstance(cell, str) and _FORMULA.match(cell) and not _NUMBER.fullmatch(cell)
    return f"'{cell}" if runs else cell


def unquote_formula(cell: str) -> str:
    """Remove a leading ``'``, but only where `csv_text` would have put it."""
    return cell[1:] if cell.startswith("'") and quote_formula(cell[1:]) == cell else cell


def unquote_formulas(rows: pd.DataFrame) -> pd.DataFrame:
    """Apply `unquote_formula` to the header and the cells of a table of text."""
    rows = rows.set_axis([unquote_formula(name) for name in rows], axis=1)
    for number in range(rows.shape[1]):
        if (quoted := rows.iloc[:, number].str.startswith("'").to_numpy()).any():
            rows.iloc[quoted, number] = [unquote_formula(cell) for cell in rows.iloc[quoted, number]]
    return rows
