"""The table of rows as Parquet files, each with some consecutive rows."""

import base64
import json
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from .._errors import InputError
from ..table._table import Frame, as_frame, as_text, is_frame, stack
from ._manifest import TablePart

REASON = "skip_reason"
PART_ROWS = 1 << 17
# New rows join a last part that is shorter than this, so that small appends do not leave many small files.
SHORT_PART_ROWS = 1 << 13

Frames: TypeAlias = pd.DataFrame | Iterable[pd.DataFrame]
# A part of the table, and the bytes of its file.
PartFile = tuple[TablePart, bytes]


def table_files(rows: Frames) -> Iterator[PartFile]:
    """Cut rows into parts. Refuses a table that would not read back as it is."""
    for frame in [rows] if isinstance(rows, pd.DataFrame) else rows:
        # Converted whole, so that each column has one type in all the parts. Most columns are not copied.
        table = _to_arrow(frame)
        for start in range(0, len(table), PART_ROWS):
            yield _part_file(table.slice(start, PART_ROWS))


def gathered(frames: Iterable[pd.DataFrame]) -> Iterator[pd.DataFrame]:
    """Join short frames into long ones. Each has the columns of those before it, so the last part names all."""
    waiting: list[pd.DataFrame] = []
    for frame in frames:
        if sum(map(len, waiting)) >= PART_ROWS // 2:
            yield (long := joined(waiting))
            waiting = [long[:0]]
        waiting.append(frame)
    if any(map(len, waiting)):
        yield joined(waiting)


def skipped_file(skipped: pd.DataFrame | None) -> PartFile | None:
    """The file that lists the skipped rows, if there are any."""
    return None if skipped is None or skipped.empty else _part_file(_to_arrow(skipped), "skipped")


def joined(frames: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Concatenate frames, so that no cell changes its value."""
    if len(frames) > 1 and all(frame.dtypes.equals(frames[0].dtypes) for frame in frames):
        return pd.concat(frames, ignore_index=True)  # which keeps missing text apart from empty text
    return stack(frames)


def to_frame(part: pa.Table) -> pd.DataFrame:
    """A part as the DataFrame that it was made of. As floats, Python's integers beside None would be rounded."""
    return part.to_pandas(integer_object_nulls=True)


def checked_frame(rows: Frame) -> pd.DataFrame:
    """A table of pandas, polars or Arrow as a DataFrame, if it can be a store's."""
    if not is_frame(rows) or (rows := as_frame(rows)).empty:
        raise InputError("A store's rows are a DataFrame or an Arrow table, with at least one row and one column.")
    if not rows.columns.is_unique or not all(isinstance(name, str) for name in rows.columns):
        raise InputError(f"Each column needs a name of its own, as text. These are {list(rows.columns)}.")
    return rows


def cell_digests(rows: pd.DataFrame) -> np.ndarray:
    """A 64-bit digest of each row's cells, whatever the order of the columns."""
    digests = np.zeros(len(rows), np.uint64)
    for name in sorted(rows):
        cells = rows[name] if pd.api.types.is_numeric_dtype(rows[name]) else as_text(rows[name])
        digests = digests * np.uint64(1_000_003) + pd.util.hash_pandas_object(cells, False, categorize=False).to_numpy()
    return digests


def read_part(data: bytes, columns: Sequence[str] | None = None) -> pa.Table:
    """A part's rows, with those of ``columns`` that it has."""
    file = _file(data)
    return file.read(None if columns is None else [name for name in columns if name in file.schema_arrow.names])


def column_names(data: bytes) -> list[str]:
    return _file(data).schema_arrow.names


def _to_arrow(rows: pd.DataFrame) -> pa.Table:
    try:
        return pa.Table.from_pandas(rows, preserve_index=False)
    except (pa.ArrowException, OverflowError, UnicodeError) as error:
        raise _unstorable(error) from None


def _part_file(table: pa.Table, kind: str = "rows") -> PartFile:
    sink = pa.BufferOutputStream()
    try:
        pq.write_table(table, sink)
    except pa.ArrowException as error:
        raise _unstorable(error) from None
    data = sink.getvalue().to_pybytes()
    return TablePart.of(data, len(table), kind), data


def _unstorable(error: Exception) -> InputError:
    return InputError(f"The table cannot be stored: {error}. Give each column one plain type.")


def skipped_from_parquet(data: bytes) -> pd.DataFrame:
    """The skipped rows that format 1 lists in a part's metadata, if any, with the table's columns and a reason."""
    schema = _file(data).schema_arrow
    if listed := (schema.metadata or {}).get(b"embedstore.skipped"):
        return read_part(base64.b64decode(json.loads(listed)["parquet"])).to_pandas()
    return schema.empty_table().to_pandas().assign(**{REASON: ""})


def _file(data: bytes) -> pq.ParquetFile:
    # Millions of skipped rows would pass the default limit on metadata.
    return pq.ParquetFile(pa.BufferReader(data), thrift_string_size_limit=min(max(len(data), 1 << 20), (1 << 31) - 1))
