"""Parquet files, whose columns keep their types."""

from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from ...errors import InputError
from ..table import Origin, Piece
from .base import ReadOptions


def read(path: Path, binary: BinaryIO, options: ReadOptions) -> Iterator[Piece]:
    try:
        file = pq.ParquetFile(binary)
        start, names = 0, _columns(file)
        for batch in file.iter_batches(options.chunk_size, columns=names) if options.chunk_size else [file.read(names)]:
            rows = pd.concat([_column(column) for column in batch.columns], axis=1, keys=batch.schema.names)
            yield Piece(rows, start + 1 + np.arange(len(rows)), Origin(str(path), "Parquet", "row"))
            start += len(rows)
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{path} is not a readable Parquet file ({error}). Get or write it again.") from None


def _columns(file: pq.ParquetFile) -> list[str]:
    """Return the columns to read: all but pandas' row numbers and the photos' bytes in a Hugging Face file."""
    names = []
    for field in file.schema_arrow:
        is_photo = pa.types.is_struct(field.type) and {part.name for part in field.type} == {"bytes", "path"}
        if not field.name.startswith("__index_level_"):
            names.append(f"{field.name}.path" if is_photo else field.name)
    return names


def _column(values: pa.Array | pa.ChunkedArray) -> pd.Series:
    if pa.types.is_nested(values.type):
        return pd.Series(values.to_pylist(), dtype=object)
    # Beside missing cells, plain integers would become floats and lose their last digits.
    has_gaps = pa.types.is_integer(values.type) and values.null_count
    nullable = {values.type: pd.UInt64Dtype() if values.type == pa.uint64() else pd.Int64Dtype()} if has_gaps else {}
    return values.to_pandas(types_mapper=nullable.get)
