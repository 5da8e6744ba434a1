"""CSV output in which text stays text when a spreadsheet opens it."""

import os
import re
from pathlib import Path

import pandas as pd

# A cell that a spreadsheet would run, behind any number of protecting quotes.
FORMULA = re.compile(r"'*\s*[=+@-]|'*[\t\r]")
_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?")


def protect(cell: object) -> object:
    runs = isinstance(cell, str) and FORMULA.match(cell) and not _NUMBER.fullmatch(cell)
    return f"'{cell}" if runs else cell


def write_csv(frame: pd.DataFrame, path: str | os.PathLike[str]) -> None:
    """Write UTF-8, whole or not at all, with ``'`` before any text that would run as a formula."""
    safe = frame.copy()
    for name in safe.columns:
        if not pd.api.types.is_numeric_dtype(safe[name]):
            safe[name] = safe[name].astype(object).map(protect)
    draft = Path(f"{path}.{os.getpid()}.partial")
    try:
        safe.rename(columns=protect).to_csv(draft, index=False, lineterminator="\r\n")
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
