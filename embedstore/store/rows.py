"""The table of rows as Parquet. The rows that were skipped travel in its metadata, so the two always agree."""

import base64
import json

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from ..errors import InputError

REASON = "skip_reason"
_SKIPPED_KEY = b"embedstore.skipped"
_SKIPPED_VERSION = 1


def to_parquet(rows: pd.DataFrame, skipped: pd.DataFrame | None = None) -> bytes:
    """A table as the bytes of a Parquet file. Refuses a table that would not read back as it is."""
    if not isinstance(rows, pd.DataFrame) or rows.empty:
        raise InputError("A store's rows are a pandas DataFrame with at least one row and one column.")
    if not rows.columns.is_unique or not all(isinstance(name, str) for name in rows.columns):
        raise InputError(f"Each column needs a name of its own, as text. These are {list(rows.columns)}.")
    sink = pa.BufferOutputStream()
    try:
        table = pa.Table.from_pandas(rows, preserve_index=False)
        if skipped is not None and len(skipped):
            listed = {"version": _SKIPPED_VERSION, "parquet": base64.b64encode(to_parquet(skipped)).decode()}
            table = table.replace_schema_metadata(table.schema.metadata | {_SKIPPED_KEY: json.dumps(listed)})
        pq.write_table(table, sink)
    except (pa.ArrowException, OverflowError, UnicodeError) as error:
        raise InputError(f"The table cannot be stored: {error}. Give each column one plain type.") from None
    return sink.getvalue().to_pybytes()


def from_parquet(data: bytes) -> pd.DataFrame:
    return _file(data).read().to_pandas()


def skipped_from_parquet(data: bytes, store: object) -> pd.DataFrame:
    """The skipped rows, with the table's columns and a reason. Errors name ``store``."""
    schema = _file(data).schema_arrow
    if _SKIPPED_KEY not in (schema.metadata or {}):
        return schema.empty_table().to_pandas().assign(**{REASON: ""})
    listed = json.loads(schema.metadata[_SKIPPED_KEY])
    if listed["version"] > _SKIPPED_VERSION:
        raise InputError(
            f"{store} lists its skipped rows in version {listed['version']}, and this embedstore reads versions up "
            f"to {_SKIPPED_VERSION}. Upgrade to a newer embedstore."
        )
    return from_parquet(base64.b64decode(listed["parquet"]))


def _file(data: bytes) -> pq.ParquetFile:
    # Millions of skipped rows would pass the default limit on metadata.
    return pq.ParquetFile(pa.BufferReader(data), thrift_string_size_limit=min(max(len(data), 1 << 20), (1 << 31) - 1))
