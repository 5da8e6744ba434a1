"""Columns as text, and tables stacked without harm to their types."""

import unicodedata
from collections.abc import Sequence

import pandas as pd

from .writing import unprotect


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
