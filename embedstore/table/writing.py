"""Output files that appear whole, and CSV in which text stays text when a spreadsheet opens it."""

import os
import re
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import pandas as pd

from ..errors import InputError

# A cell that a spreadsheet would run, behind any number of protecting quotes.
_FORMULA = re.compile(r"'*\s*[=+@-]|'*[\t\r]")
_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?")


@contextmanager
def whole_file(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a draft to write. It replaces ``path`` once it is safe on disk, and vanishes on any failure."""
    draft = Path(f"{path}.{os.getpid()}.partial")
    try:
        yield draft
        with draft.open("r+b") as file:
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def check_writable(path: str | os.PathLike[str], argument: str) -> None:
    """Raise an InputError that names ``argument`` if ``path`` cannot be written. Call it before the work starts."""
    path = Path(path)
    try:
        if path.exists() and not path.is_file():
            raise InputError(f"{path} is not a plain file. Give {argument} the name of a file.")
        tempfile.TemporaryFile(dir=path.parent).close()
    except OSError as error:
        raise InputError(
            f"{path} cannot be written: {error.strerror}. Give {argument} a file in a writable folder."
        ) from None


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
            safe[name] = safe[name].astype(object).map(_quote_formula)
    return safe.rename(columns=_quote_formula).to_csv(index=False, header=header, lineterminator="\r\n")


def _quote_formula(cell: object) -> object:
    """Put ``'`` before text that a spreadsheet would run as a formula."""
    runs = isinstance(cell, str) and _FORMULA.match(cell) and not _NUMBER.fullmatch(cell)
    return f"'{cell}" if runs else cell


def unquote_formula(cell: str) -> str:
    """Remove a leading ``'``, but only where `csv_text` would have put it."""
    return cell[1:] if cell.startswith("'") and _quote_formula(cell[1:]) == cell else cell


def unquote_formulas(rows: pd.DataFrame) -> pd.DataFrame:
    """Apply `unquote_formula` to the header and the cells of a table of text."""
    rows = rows.set_axis([unquote_formula(name) for name in rows], axis=1)
    for number in range(rows.shape[1]):
        if (quoted := rows.iloc[:, number].str.startswith("'").to_numpy()).any():
            rows.iloc[quoted, number] = [unquote_formula(cell) for cell in rows.iloc[quoted, number]]
    return rows
