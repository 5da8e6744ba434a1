"""The table of rows as Parquet files, each with some consecutive rows."""

import base64
import json
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeAlias

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from .._errors import InputError
from ._manifest import TablePart

REASON = "skip_reason"
PART_ROWS = 1 << 17
# New rows join a last part that is shorter than this, so that small appends do not leave many small files.
SHORT_PART_ROWS = 1 << 13

Frames: TypeAlias = pd.DataFrame | Iterable[pd.DataFrame]
# A part of the table, and the bytes of its file.
PartFile = tuple[TablePart, bytes]


def each_frame(rows: Frames) -> Iterable[pd.DataFrame]:
    """The DataFrames in ``rows``. Anything else is passed on whole, for :func:`table_files` to refuse."""
    return rows if isinstance(rows, Iterator | list | tuple) and rows else [rows]


def table_files(rows: Frames) -> Iterator[PartFile]:
    """Cut rows into parts. Refuses a table that would not read back as it is."""
    for frame in each_frame(rows):
        # Converted whole, so that each column has one type in all the parts. Most columns are not copied.
        table = _to_arrow(frame)
        for start in range(0, len(table), PART_ROWS):
            yield _part_file(table.slice(start, PART_ROWS))


def skipped_file(skipped: pd.DataFrame | None) -> PartFile | None:
    """The file that lists the skipped rows, if there are any."""
    return None if skipped is None or skipped.empty else _part_file(_to_arrow(skipped), "skipped")


def joined(frames: Sequence[pd.DataFrame]) -> pd.DataFrame:
    return frames[0] if len(frames) == 1 else pd.concat(frames, ignore_index=True)


def read_part(data: bytes, columns: Sequence[str] | None = None) -> pa.Table:
    """A part's rows, with those of ``columns`` that it has."""
    file = _file(data)
    return file.read(None if columns is None else [name for name in columns if name in file.schema_arrow.names])


def column_names(data: bytes) -> list[str]:
    return _file(data).schema_arrow.names


def _to_arrow(rows: pd.DataFrame) -> pa.Table:
    if not isinstance(rows, pd.DataFrame) or rows.empty:
        raise InputError("A store's rows are a pandas DataFrame with at least one row and one column.")
    if not rows.columns.is_unique or not all(isinstance(name, str) for name in rows.columns):
        raise InputError(f"Each column needs a name of its own, as text. These are {list(rows.columns)}.")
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
