"""An input table that remembers where each row came from, and the checks that it must pass."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd

from ..errors import InputError
from .delimited import OWN_COLUMNS, read_delimited

LABELS = ("human", "machine")
Source: TypeAlias = pd.DataFrame | str | os.PathLike[str]


@dataclass(frozen=True)
class Table:
    rows: pd.DataFrame
    # For each row, its file and line, or a description such as "the table" and its position.
    origins: np.ndarray
    lines: np.ndarray
    folders: tuple[Path, ...]
    # Each file's rows, and the columns that it really had.
    files: tuple[tuple[slice, list[str]], ...] = ()

    def where(self, row: int) -> str:
        origin = self.origins[row]
        return f"{origin}, {'line' if isinstance(origin, Path) else 'row'} {self.lines[row]}"

    def require(self, column: str, feature: str) -> None:
        if column not in self.rows:
            raise InputError(
                f"{self.origins[-1]} has no '{column}' column, which '{feature}' needs. "
                f"Its columns are: {', '.join(self.rows.columns)}. Rename one, or choose another feature."
            )


def load_table(data: Source | Sequence[Source], encoding: str | None = None) -> Table:
    """Read and check CSV files or DataFrames, one after another."""
    sources = [data] if isinstance(data, pd.DataFrame | str | os.PathLike) else list(data)
    if not sources:
        raise InputError("No table was given. Pass a CSV file or a DataFrame.")
    tables = [_checked(_read(source, encoding)) for source in sources]
    for table in tables[1:]:
        if lacking := {"image", "caption"} & (set(table.rows) ^ set(tables[0].rows)):
            raise InputError(
                f"Only one of {tables[0].origins[0]} and {table.origins[0]} has the column '{min(lacking)}'. "
                "Add it to the other."
            )
    ends = np.cumsum([len(table.rows) for table in tables])
    return Table(
        stack([table.rows for table in tables]),
        np.concatenate([table.origins for table in tables]),
        np.concatenate([table.lines for table in tables]),
        tuple(dict.fromkeys(folder for table in tables for folder in table.folders)),
        tuple((slice(end - len(t.rows), end), list(t.rows)) for t, end in zip(tables, ends, strict=True)),
    )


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


def is_text(column: pd.Series) -> bool:
    return pd.api.types.infer_dtype(column, skipna=True) == "string"


def as_text(column: pd.Series) -> pd.Series:
    return column.astype(object).where(column.notna(), "").astype(str)


def _read(source: Source, encoding: str | None) -> Table:
    if isinstance(source, pd.DataFrame):
        rows, lines = source.reset_index(drop=True), np.arange(len(source))
        names = [str(name) for name in rows.columns]
        origin: Path | str = "the table"
        rows.columns = [name.strip().lower() if name.strip().lower() in OWN_COLUMNS else name for name in names]
    elif isinstance(source, str | os.PathLike):
        origin = Path(source).expanduser()
        rows, lines = read_delimited(origin, encoding)
    else:
        raise InputError(f"A table is a CSV file or a DataFrame, not {type(source).__name__}.")
    if rows.empty:
        raise InputError(f"{origin} has no rows. Give it a line for each caption.")
    if not rows.columns.is_unique:
        raise InputError(f"{origin} has two columns named '{rows.columns[rows.columns.duplicated()][0]}'. Rename one.")
    folder = origin.parent if isinstance(origin, Path) else Path()
    return Table(rows, np.full(len(rows), origin, object), lines, (folder,))


def _checked(table: Table) -> Table:
    rows = table.rows
    for name in ("image", "caption", "label"):
        if name in rows:
            rows[name] = as_text(rows[name])
    if "image" in rows:
        rows["image"] = rows["image"].str.strip()
    if "label" in rows:
        given, rows["label"] = rows["label"], rows["label"].str.strip().str.lower()
        if len(wrong := np.flatnonzero(~rows["label"].isin(LABELS))):
            raise InputError(
                f"{table.where(wrong[0])}: the label is {given[wrong[0]]!r}, not 'human' or 'machine'"
                f"{more(len(wrong), 'like it')}. Correct it. For classes of your own, give the column "
                "another name and pass that to `evaluate --target`."
            )
    return table


def more(count: int, what: str) -> str:
    return f" ({count - 1:,} more {what})" if count > 1 else ""
