"""An input table that remembers where each row came from, and how several files become one.

Columns as text, and tables stacked without harm to their types.
"""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from ..errors import InputError
from .writing import unprotect


@dataclass(frozen=True)
class Origin:
    """A file, what it was read as, and what its positions count."""

    name: str
    form: str
    unit: str

    def __str__(self) -> str:
        return self.name


class Piece(NamedTuple):
    """Rows under the file's own column names, and the position of each."""

    rows: pd.DataFrame
    lines: np.ndarray
    origin: Origin

    def where(self, row: int) -> str:
        return f"{self.origin}, {self.origin.unit} {self.lines[row]}"


@dataclass(frozen=True)
class Table:
    rows: pd.DataFrame
    # For each row, its file (an Origin) or the store's name, and its position there.
    origins: np.ndarray
    lines: np.ndarray
    folders: tuple[Path, ...]
    # Each file's rows, and the columns that it really had.
    files: tuple[tuple[slice, list[str]], ...] = ()
    # How the files were understood, for the user to check.
    notes: tuple[str, ...] = ()

    @classmethod
    def of(cls, pieces: Sequence[Piece], folders: Sequence[Path]) -> Self:
        ends = np.cumsum([len(piece.rows) for piece in pieces])
        return cls(
            stack([piece.rows for piece in pieces]),
            np.concatenate([np.full(len(piece.rows), piece.origin, object) for piece in pieces]),
            np.concatenate([piece.lines for piece in pieces]),
            tuple(dict.fromkeys(folders)),
            tuple((slice(end - len(p.rows), end), list(p.rows)) for p, end in zip(pieces, ends, strict=True)),
        )

    def where(self, row: int) -> str:
        return f"{self.origins[row]}, {getattr(self.origins[row], 'unit', 'row')} {self.lines[row]}"

    def require(self, column: str, feature: str) -> None:
        if column not in self.rows:
            raise InputError(
                f"{self.origins[-1]} has no '{column}' column, which '{feature}' needs. Its columns are: "
                f"{', '.join(self.rows.columns)}. Name one with --{column}-column, or choose another feature."
            )

    def keeping(self, kept: np.ndarray) -> Self:
        """Only the rows that are marked."""
        before = np.concatenate([[0], np.cumsum(kept)])
        return replace(
            self,
            rows=self.rows[kept].reset_index(drop=True),
            origins=self.origins[kept],
            lines=self.lines[kept],
            files=tuple((slice(before[part.start], before[part.stop]), columns) for part, columns in self.files),
        )


def is_text(column: pd.Series) -> bool:
    return pd.api.types.infer_dtype(column, skipna=True) == "string"


def as_text(column: pd.Series) -> pd.Series:
    if isinstance(column.dtype, pd.StringDtype):
        return column.fillna("").astype(str)
    return column.astype(object).where(column.notna(), "").astype(str)


def comparable(column: pd.Series) -> pd.Series:
    """As text that is equal however a file composed its accents or guarded its formulas."""
    cells = [unicodedata.normalize("NFC", unprotect(cell)) for cell in as_text(column).tolist()]
    return pd.Series(cells, column.index, dtype=str)


def stack(frames: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Rows under rows. A column that is text in one frame becomes text, blank where it was absent."""
    if len(frames) == 1:
        return frames[0]
    text = list(dict.fromkeys(name for frame in frames for name in frame if is_text(frame[name])))
    frames = [frame.assign(**{n: as_text(frame[n]) if n in frame else "" for n in text}) for frame in frames]
    # Beside missing cells, plain integers would become floats and lose their last digits.
    everywhere = set.intersection(*(set(frame) for frame in frames))
    frames = [
        frame.assign(
            **{n: frame[n].convert_dtypes() for n in frame if n not in everywhere and frame[n].dtype.kind in "iub"}
        )
        for frame in frames
    ]
    return pd.concat(frames, ignore_index=True)
