"""Tables in memory: rows that remember which file and line they came from, so that an error can name both.

A reader yields each file as one or more `Piece`s, and `Table.of` stacks them. The functions at the end work on single
columns and DataFrames.
"""

import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from types import MappingProxyType
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from .._errors import MissingColumnError
from .._io.urls import Location
from ._writing import unquote_formula

# A table of pandas or Arrow, or one that Arrow can take, as it can those of polars.
Frame: TypeAlias = pd.DataFrame | pa.Table


@dataclass(frozen=True)
class Origin:
    """A file's name, the format that it was read as, and what its positions count, such as "line" or "record"."""

    name: str
    form: str
    unit: str
    # Given the open file and its `RecordVerdicts`, yields the file's new bytes. Not every format can be written again.
    rewrite: Callable[[Any, Any], Iterator[bytes]] | None = field(default=None, compare=False, repr=False)

    def __str__(self) -> str:
        return self.name


DATAFRAME = Origin("the table", "a DataFrame", "row")


class Piece(NamedTuple):
    """Consecutive rows of one file."""

    rows: pd.DataFrame
    # Each row's position in the file, in the origin's unit.
    lines: np.ndarray
    origin: Origin
    # The file's own name for each column that was renamed to image, caption, label or source.
    original_names: Mapping[str, str] = MappingProxyType({})
    # The name of the tar or the Parquet file that holds the rows' photos, if one does.
    archive: str = ""
    # Where the rows' photos are looked for, unless the user names other folders.
    folders: tuple[Location, ...] = ()

    def where(self, row: int) -> str:
        """Return a row's place for a message, such as "captions.csv, line 12"."""
        return f"{self.origin}, {self.origin.unit} {self.lines[row]}"

    def with_columns(self, columns: Mapping[str, Any]) -> Self:
        """Return the piece with those of ``columns`` that it lacks. Each is one value, or one for each row."""
        return self._replace(rows=self.rows.assign(**{n: cells for n, cells in columns.items() if n not in self.rows}))


@dataclass(frozen=True)
class Table:
    """The rows of all input files, with the place that each came from."""

    rows: pd.DataFrame
    # For each row, its file (an Origin) or the store's name, and its position there.
    origins: np.ndarray
    lines: np.ndarray
    folders: tuple[Location, ...]
    # Each file's rows, and the columns that it really had.
    files: tuple[tuple[slice, list[str]], ...] = ()
    # How the files were read, for the user to check.
    notes: tuple[str, ...] = ()
    # Where cells are not as the files have them, which the user is told even if nothing else is shown.
    changes: tuple[str, ...] = ()

    @classmethod
    def of(cls, pieces: Sequence[Piece]) -> Self:
        """Stack pieces into a table."""
        ends = np.cumsum([len(piece.rows) for piece in pieces])
        return cls(
            stack([piece.rows for piece in pieces]),
            np.concatenate([np.full(len(piece.rows), piece.origin, object) for piece in pieces]),
            np.concatenate([piece.lines for piece in pieces]),
            tuple(dict.fromkeys(folder for piece in pieces for folder in piece.folders)),
            tuple((slice(end - len(p.rows), end), list(p.rows)) for p, end in zip(pieces, ends, strict=True)),
        )

    def where(self, row: int) -> str:
        """Return a row's place for a message, such as "captions.csv, line 12"."""
        return f"{self.origins[row]}, {getattr(self.origins[row], 'unit', 'row')} {self.lines[row]}"

    def require(self, column: str, feature: str) -> None:
        """Raise an error if the table lacks a column that ``feature`` is computed from."""
        if column not in self.rows:
            raise MissingColumnError(
                f"{self.origins[-1]} has no '{column}' column, which '{feature}' needs. Its columns are: "
                f"{', '.join(self.rows.columns)}. Name one, or a path into one such as COLUMN.KEY, with "
                f"{column_argument(column)}."
            )

    def keeping(self, kept: np.ndarray) -> Self:
        """Return a table of the rows for which the boolean mask ``kept`` is true."""
        before = np.concatenate([[0], np.cumsum(kept)])
        return replace(
            self,
            rows=self.rows[kept].reset_index(drop=True),
            origins=self.origins[kept],
            lines=self.lines[kept],
            files=tuple((slice(before[part.start], before[part.stop]), columns) for part, columns in self.files),
        )


def is_frame(data: object) -> bool:
    """Return whether something is a table of pandas, polars or Arrow, and not one column of it."""
    return isinstance(data, pd.DataFrame) or (hasattr(data, "__arrow_c_stream__") and hasattr(data, "schema"))


def as_frame(data: Any) -> pd.DataFrame:
    """Return a table of pandas, polars or Arrow as a DataFrame, in which no integer has lost a digit."""
    if isinstance(data, pd.DataFrame):
        return data
    table = pa.table(data)
    rows = pd.DataFrame(dict(enumerate(map(_as_series, table.columns))), index=pd.RangeIndex(len(table)))
    return rows.set_axis(table.column_names, axis=1)


def _as_series(values: pa.ChunkedArray) -> pd.Series:
    if pa.types.is_nested(values.type) or pa.types.is_date(values.type) or pa.types.is_time(values.type):
        try:
            return pd.Series(values.to_pylist(), dtype=object)
        except (OverflowError, ValueError):  # Python has no date before the year 1 or after 9999
            return pd.Series(values.cast(_with_dates_as_text(values.type)).to_pylist(), dtype=object)
    if pa.types.is_string_view(values.type):
        values = values.cast(pa.large_string())
    # Beside missing cells, plain integers would become floats.
    if pa.types.is_integer(values.type) and values.null_count:
        nullable = pd.UInt64Dtype() if values.type == pa.uint64() else pd.Int64Dtype()
        return values.to_pandas(types_mapper=lambda _: nullable)
    # By way of a table, pandas 3 keeps text in Arrow, and makes no Python string of any cell.
    return pa.table([values], ["cells"]).to_pandas(use_threads=False)["cells"]


def _with_dates_as_text(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(_with_dates_as_text(field.type)) for field in kind])
    if pa.types.is_map(kind):
        return pa.map_(_with_dates_as_text(kind.key_type), _with_dates_as_text(kind.item_type))
    if pa.types.is_nested(kind):
        return pa.large_list(_with_dates_as_text(kind.value_type))
    return pa.string() if pa.types.is_temporal(kind) else kind


def is_text(column: pd.Series) -> bool:
    return pd.api.types.infer_dtype(column, skipna=True) == "string"


def as_text(column: pd.Series) -> pd.Series:
    """Return a column as strings, with an empty string for each missing cell."""
    if isinstance(column.dtype, pd.StringDtype):
        # Filling copies the column, which may be large.
        return (column.fillna("") if column.hasnans else column).astype(str)
    return column.astype(object).where(column.notna(), "").astype(str)


def comparable(column: pd.Series) -> pd.Series:
    """Return a column as text that is equal however a file composed its accents or quoted its formulas."""
    text = as_text(column)
    unusual = ~np.asarray(pc.string_is_ascii(pa.array(text, pa.large_string()))) | text.str.startswith("'").to_numpy()
    if unusual.any():
        text = text.copy()
        text[unusual] = [unicodedata.normalize("NFC", unquote_formula(cell)) for cell in text[unusual].tolist()]
    return text


def stack(frames: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Concatenate frames, so that no cell changes its value. A column is blank where a frame lacks it."""
    if len(frames) == 1:
        return frames[0]
    starts = np.cumsum([0, *map(len, frames)])
    frames = [frame.set_axis(pd.RangeIndex(*starts[n : n + 2])) for n, frame in enumerate(frames)]
    index, names = pd.RangeIndex(starts[-1]), dict.fromkeys(name for frame in frames for name in frame)
    return pd.DataFrame({name: _stacked([f[name] for f in frames if name in f], index) for name in names}, index)


def _stacked(parts: list[pd.Series], index: pd.Index) -> pd.Series:
    """Join the parts of a column, each indexed by its rows. If one is text, or no type of number fits, all are."""
    if len({part.dtype for part in parts}) > 1:
        # A part without a value has no type of its own.
        parts = [part for part in parts if (part != "" if is_text(part) else part.notna()).any()] or parts[:1]
    # A float would lose the last digits of a long integer.
    has_long = any(part.dtype.kind in "iu" and (part.astype(float).abs() >= 2**53).any() for part in parts)
    if has_long and len({part.dtype for part in parts}) > 1:
        parts = [part.convert_dtypes() for part in parts]
    if any(map(is_text, parts)) or (has_long and pd.concat([part[:1] for part in parts]).dtype.kind not in "iu"):
        return as_text(pd.concat(map(as_text, parts)).reindex(index))
    column = pd.concat(parts)
    needs_blanks = len(column) < len(index) and column.dtype.kind in "iub"
    return (column.convert_dtypes() if needs_blanks else column).reindex(index)


def column_argument(role: str) -> str:
    """Return the argument that names the column for ``role``, as an error message quotes it."""
    return f'`columns={{"{role}": ...}}`'
