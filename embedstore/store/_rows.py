"""The table of rows as Parquet files, each with some consecutive rows."""

import base64
import io
import json
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from .._arrays.lazy import row_slices
from .._errors import InputError
from ..table._table import Frame, as_frame, as_text, is_frame, stack
from ._format import checksum
from ._manifest import TablePart

REASON = "skip_reason"
PART_ROWS = 1 << 17
# New rows join a last part that is shorter than this, so that small appends do not leave many small files.
SHORT_PART_ROWS = 1 << 13


def table_parts(rows: pd.DataFrame, files: dict[str, bytes], kind: str = "rows") -> list[TablePart]:
    """Cut rows into parts, whose bytes go in ``files``. Rows of the kind "skipped" are one part, or none."""
    parts = []
    try:
        # Converted whole, so that each column has one type in all the parts. Most columns are not copied.
        table = pa.Table.from_pandas(rows, preserve_index=False)
        for span in row_slices(len(table), PART_ROWS if kind == "rows" else len(table)):
            pq.write_table(table[span], sink := io.BytesIO())
            files[name := f"{kind}-{checksum(sink.getvalue())}.parquet"] = sink.getvalue()
            parts.append(TablePart(name, span.stop - span.start))
    except (pa.ArrowException, OverflowError, UnicodeError) as error:
        raise InputError(f"The table cannot be stored: {error}. Give each column one plain type.") from None
    return parts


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
    """A 64-bit digest of each row's cells, whatever the order of the columns and the types of their numbers."""
    digests = np.zeros(len(rows), np.uint64)
    for name in sorted(rows):
        is_numeric = rows[name].dtype.kind in "biuf"
        cells = pd.util.hash_pandas_object(rows[name] if is_numeric else as_text(rows[name]), False, categorize=False)
        if is_numeric:  # As floats, long integers would lose their last digits.
            floats = rows[name].to_numpy(float, na_value=np.nan)
            cells = cells.where(np.abs(floats) >= 2**53, pd.util.hash_array(floats))
        digests = digests * np.uint64(1_000_003) + cells.to_numpy()
    return digests


def index_digest(source: object) -> str:
    """A digest of the pandas index of a table or column, or of a list of them. It is "" if none has one of its own."""
    tables = source if isinstance(source, list | tuple) else [source]
    indexes = [table.index for table in tables if isinstance(table, pd.Series | pd.DataFrame)]
    own = [index for index in indexes if not index.equals(pd.RangeIndex(len(index)))]
    return "".join(checksum(pd.util.hash_pandas_object(index).to_numpy()) for index in own)


def read_part(data: bytes, columns: Sequence[str] | None = None) -> pa.Table:
    """A part's rows, with those of ``columns`` that it has."""
    file = parquet_file(data)
    return file.read(None if columns is None else [name for name in columns if name in file.schema_arrow.names])


def skipped_from_parquet(data: bytes) -> pd.DataFrame:
    """The skipped rows that format 1 lists in a part's metadata, if any, with the table's columns and a reason."""
    schema = parquet_file(data).schema_arrow
    if listed := (schema.metadata or {}).get(b"embedstore.skipped"):
        return read_part(base64.b64decode(json.loads(listed)["parquet"])).to_pandas()
    return schema.empty_table().to_pandas().assign(**{REASON: ""})


def parquet_file(data: bytes) -> pq.ParquetFile:
    # Millions of skipped rows would pass the default limit on metadata.
    return pq.ParquetFile(pa.BufferReader(data), thrift_string_size_limit=min(max(len(data), 1 << 20), (1 << 31) - 1))
