"""The table of rows as Parquet."""

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from ..errors import InputError


def to_parquet(rows: pd.DataFrame) -> bytes:
    if not isinstance(rows, pd.DataFrame) or rows.empty:
        raise InputError("A store's rows are a pandas DataFrame with at least one row and one column.")
    if not rows.columns.is_unique or not all(isinstance(name, str) for name in rows.columns):
        raise InputError(f"Each column needs a name of its own, as text. These are {list(rows.columns)}.")
    sink = pa.BufferOutputStream()
    try:
        pq.write_table(pa.Table.from_pandas(rows, preserve_index=False), sink)
    except (pa.ArrowException, OverflowError, UnicodeError) as error:
        raise InputError(f"The table cannot be stored: {error}. Give each column one plain type.") from None
    return sink.getvalue().to_pybytes()


def from_parquet(data: bytes) -> pd.DataFrame:
    return pq.ParquetFile(pa.BufferReader(data)).read().to_pandas()
