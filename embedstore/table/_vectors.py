"""Reading tables whose columns hold vectors: Parquet, Arrow, Hugging Face's saved data sets, and ``.npy``."""

import json
import math
import os
import re
from collections.abc import Callable, Iterator
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from .._arrays.lazy import row_slices
from .._errors import InputError
from .._io.urls import local_path, locate
from ._files import first_bytes, open_input
from ._reading import Source, Sources, as_list, read_pieces
from ._respelling import with_type
from ._shards import Shard, data_files, shards_of
from ._table import Table, as_frame
from .formats import _parquet as parquet
from .formats._base import ReadOptions

BATCH_BYTES = 16 << 20
# In a Parquet file that `copy` wrote, the metadata under this key gives the shape of a row of each feature.
SHAPES_KEY = b"embedstore.shapes"
_MOST_BATCH_ROWS = 1 << 13
# The other Arrow files of a saved data set are what its `map` and `filter` left behind.
_SAVED_SHARD = re.compile(r"([^/]+/)?(data-\d+-of-\d+|dataset)\.arrow")


class RowBatch(NamedTuple):
    """Some rows, their values for each feature, and their places in the input."""

    rows: pd.DataFrame
    values: dict[str, np.ndarray]
    origin: str
    places: np.ndarray

    def where(self, row: int) -> str:
        return f"{self.origin}, row {self.places[row]} (counting from 0)"


def read_vectors(
    data: Sources, rows: Source | None, name: str | None, default_name: str | None, encoding: str | None
) -> Iterator[RowBatch]:
    """Return the input in batches that are never empty. The other arguments are for ``.npy`` files."""
    sources = [each for source in as_list(data) for each in _shards(source)]
    arrays = [each.path for each in sources if isinstance(each, Shard) and each.path.suffix == ".npy"]
    if arrays and len(arrays) == len(sources):
        files = [local_path(path, "An .npy file") for path in arrays]
        batches = _npy_batches(files, rows, name or default_name or files[0].stem, encoding)
    elif rows is not None or name is not None:
        raise InputError("`rows` and `name` are for .npy files. Any other input has its own rows and names.")
    else:
        batches = (batch for source in sources for batch in _table_batches(source))
    if (first := next(batches, None)) is None:
        raise InputError("The input has no rows in Parquet, Arrow or .npy. Check its path.")
    return chain([first], batches)


def dense(column: pa.ChunkedArray, where: Callable[[int], str]) -> np.ndarray:
    """Return a column of numbers, or of lists of any depth, as an array. ``where`` names a row for an error."""
    values, shape = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks(), [len(column)]
    while True:
        if isinstance(values.type, pa.FixedShapeTensorType) and not values.null_count:
            return values.to_numpy_ndarray()
        values, row_size = getattr(values, "storage", values), math.prod(shape[1:])
        if values.null_count:
            row = pc.index(values.is_null(), True).as_py() // row_size
            raise InputError(f"{where(row)}: a vector or one of its values is missing. Leave out such rows.")
        if not hasattr(values.type, "value_field") or not len(values):
            return values.to_numpy(zero_copy_only=False).reshape(shape)
        lengths = pc.list_value_length(values).to_numpy()
        width = int(np.quantile(lengths, 0.5, method="higher") if len(lengths) > 2 else lengths[0])
        if len(odd := np.flatnonzero((lengths != width) | (lengths == 0))):
            raise InputError(
                f"{where(odd[0] // row_size)}: a vector has {lengths[odd[0]]:,} values, and others have {width:,}. "
                "All need the same number, above 0. If this is no column of vectors, leave it out."
            )
        values, shape = values.flatten(), [*shape, width]


def _holds_vectors(kind: pa.DataType) -> bool:
    if not hasattr(kind := getattr(kind, "storage_type", kind), "value_field"):
        return False
    inner = kind.value_type
    return pa.types.is_floating(inner) or pa.types.is_integer(inner) or inner == pa.bool_() or _holds_vectors(inner)


def _shards(source: Source) -> list[Source]:
    """Return the files of vectors that a name stands for."""
    if not isinstance(source, str | os.PathLike):
        return [source]
    names = data_files(folder) if (folder := locate(source)).is_dir() else []
    if saved := [name for name in names if _SAVED_SHARD.fullmatch(name)]:
        has_splits = "dataset_dict.json" in names
        return [Shard(folder / name, name, folder, name.rpartition("/")[0] if has_splits else "") for name in saved]
    if names and not any(name.endswith(".parquet") for name in names):
        return [Shard(folder / name, name, folder) for name in names if name.endswith((".arrow", ".feather", ".npy"))]
    return [shard for shard in shards_of(source) if not names or shard.name.endswith(".parquet")]


def _table_batches(source: Source) -> Iterator[RowBatch]:
    origin, constants = (str(source.path), source.columns) if isinstance(source, Shard) else ("The table", {})
    start = 0
    tables = _arrow_tables(source) if isinstance(source, Shard) else [pa.table(source)]
    for table in (t[part] for t in tables for part in row_slices(len(t), BATCH_BYTES * len(t) // (t.nbytes + 1))):
        shapes = json.loads((table.schema.metadata or {}).get(SHAPES_KEY, "null"))
        names = [field.name for field in table.schema if _holds_vectors(field.type)]
        if shapes is None and not names:
            raise InputError(f"{origin} has no column of vectors, which are lists of numbers: {table.column_names}.")
        names = [name for name in names if shapes is None or name in shapes]
        rows = _cells(table.drop_columns(names), is_exported=shapes is not None)
        rows = rows.assign(**{key: value for key, value in constants.items() if key not in rows})
        places = start + np.arange(len(table))
        # pandas saves an index of consecutive ids only as a range.
        match (table.schema.pandas_metadata or {}).get("index_columns"):
            case [{"kind": "range", "name": str(key), "start": first, "step": step}] if key not in rows:
                rows.insert(0, key, first + step * places)
        batch = RowBatch(rows if len(rows.columns) else pd.DataFrame({"input_row": places}), {}, origin, places)
        for name in names:
            values = dense(table[name], lambda row: f"{batch.where(row)}, '{name}'")  # noqa: B023
            batch.values[name] = values.reshape(len(table), *shapes[name]) if shapes else values
        yield batch
        start += len(table)


def _cells(table: pa.Table, is_exported: bool) -> pd.DataFrame:
    """Return the columns beside the vectors, less pandas' row numbers and the bytes of Hugging Face's photos."""
    # The rows are kept for longer than the vectors, so they must not share a buffer with them.
    table = pa.table([pa.concat_arrays(column.chunks) for column in table.columns], schema=table.schema)
    if is_exported:
        return table.to_pandas(integer_object_nulls=True)
    table = parquet.with_class_names(table, table.schema)
    for number, field in enumerate(table.schema):
        if pa.types.is_struct(field.type) and {part.name for part in field.type} == {"bytes", "path"}:
            table = table.set_column(number, field.name, pc.struct_field(table[number], "path"))
    return as_frame(table.drop_columns([name for name in table.column_names if name.startswith("__index_level_")]))


def _arrow_tables(source: Shard) -> Iterator[pa.Table]:
    """Yield a Parquet file a few megabytes at a time, or an Arrow file as it was written."""
    with open_input(source.path) as binary:
        start = first_bytes(binary)[:6]
        if start.startswith(b"PAR1"):
            with parquet.opened(source.path, binary) as file:
                n_bytes = sum(file.metadata.row_group(group).total_byte_size for group in range(file.num_row_groups))
                size = min(_MOST_BATCH_ROWS, 1 + BATCH_BYTES * file.metadata.num_rows // (n_bytes + 1))
                yield from map(pa.table, file.iter_batches(size))
            return
        try:
            reader = pa.ipc.open_file(binary) if start == b"ARROW1" else pa.ipc.open_stream(binary)
            batches = map(reader.get_batch, range(reader.num_record_batches)) if start == b"ARROW1" else reader
            yield from map(pa.table, batches)
        except (pa.ArrowException, OSError) as error:
            raise InputError(f"{source.path} is not a whole Parquet or Arrow file ({error}). Check it.") from None


def _npy_batches(files: list[Path], rows: Source | None, name: str, encoding: str | None) -> Iterator[RowBatch]:
    """Yield the arrays in these files, one below the other, beside ``rows``."""
    lengths, start, table = [len(_mapped(file)) for file in files], 0, None
    if rows is not None:
        pieces = list(read_pieces(rows, ReadOptions(encoding=encoding, key="")))
        origin, table = pieces[0].origin, Table.of(pieces).rows
        table = pd.DataFrame({key: with_type(table[key]) for key in table}) if origin.unit == "line" else table
        if len(table) != sum(lengths):
            raise InputError(f"{origin} has {len(table):,} rows for {sum(lengths):,} vectors. Give one for each.")
    for file, length in zip(files, lengths, strict=True):
        for part in row_slices(length, BATCH_BYTES // _mapped(file)[:1].nbytes):
            places = np.arange(*part.indices(length))
            cells = pd.DataFrame({"input_row": places}) if table is None else table.iloc[start + places]
            # Mapped anew for each batch, since the pages of a mapping stay in memory while it lasts.
            yield RowBatch(cells, {name: _mapped(file)[part]}, str(file), places)
        start += length


def _mapped(file: Path) -> np.ndarray:
    try:
        array = np.lib.format.open_memmap(file, "r")
    except (OSError, ValueError) as error:
        raise InputError(f"{file} is not a whole .npy file of numbers ({error}). Check it.") from None
    if array.dtype.kind not in "biufc" or array.dtype.char in "gG" or not array.ndim or 0 in array.shape:
        raise InputError(f"{file} holds {array.dtype} of shape {array.shape}, and not a vector of numbers in each row.")
    return np.asarray(array)
