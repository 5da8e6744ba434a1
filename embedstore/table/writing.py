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
FORMULA = re.compile(r"'*\s*[=+@-]|'*[\t\r]")
_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?")


def protect(cell: object) -> object:
    runs = isinstance(cell, str) and FORMULA.match(cell) and not _NUMBER.fullmatch(cell)
    return f"'{cell}" if runs else cell


def unprotect(cell: str) -> str:
    """A quote goes only where we would have put it."""
    return cell[1:] if cell.startswith("'") and protect(cell[1:]) == cell else cell


def restored(rows: pd.DataFrame) -> pd.DataFrame:
    """Undo ``protect`` on a table of text."""
    rows = rows.set_axis([unprotect(name) for name in rows], axis=1)
    for number in range(rows.shape[1]):
        if (quoted := rows.iloc[:, number].str.startswith("'").to_numpy()).any():
            rows.iloc[quoted, number] = [unprotect(cell) for cell in rows.iloc[quoted, number]]
    return rows


def csv_text(frame: pd.DataFrame, header: bool = True) -> str:
    """With ``'`` before any text that would run as a formula."""
    safe = frame.copy()
    for name in safe.columns:
        if not pd.api.types.is_numeric_dtype(safe[name]):
            safe[name] = safe[name].astype(object).map(protect)
    return safe.rename(columns=protect).to_csv(index=False, header=header, lineterminator="\r\n")


def write_csv(frames: pd.DataFrame | Iterable[pd.DataFrame], path: str | os.PathLike[str]) -> None:
    """Write one table, or its chunks as they come, in UTF-8."""
    with whole_file(path) as draft, draft.open("w", encoding="utf-8", newline="") as file:
        for number, frame in enumerate([frames] if isinstance(frames, pd.DataFrame) else frames):
            file.write(csv_text(frame, header=not number))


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


def check_writable(path: str | os.PathLike[str], flag: str) -> None:
    """Fail before the work, and not after it."""
    path = Path(path)
    try:
        if path.exists() and not path.is_file():
            raise InputError(f"{path} is not a plain file. Give {flag} the name of a file.")
        tempfile.TemporaryFile(dir=path.parent).close()
    except OSError as error:
        raise InputError(
            f"{path} cannot be written: {error.strerror}. Give {flag} a file in a writable folder."
        ) from None
