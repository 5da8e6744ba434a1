"""Parquet files, whose columns keep their types. A column of photos is read as their names, without their bytes."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from itertools import compress
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import xxhash

from ..._errors import InputError, warn
from ..._io.urls import Location
from ...photos._names import member_name
from .._columns import same_name
from .._files import is_decompressed, open_input, temporary_copy
from .._table import Origin, Piece, as_frame
from ._base import ReadOptions, RecordVerdicts, unclashed

FORM = "Parquet"
# The name of a photo that has no path of its own.
ROW_NAME = r"row-\d+"
_ROWS_AT_ONCE = 400
# About the most that one piece holds.
_BATCH_BYTES = 1 << 26
_BUFFER_BYTES = 1 << 20
_CODECS = {"UNCOMPRESSED": "none", "LZ4_RAW": "lz4", "UNKNOWN": "lz4"}  # Arrow has no name for the older LZ4
_PHOTO_COLUMNS = ("image", "img", "photo", "jpg", "jpeg", "png", "webp", "image_bytes", "image_data", "bytes")


class PhotoCell(NamedTuple):
    """Where a photo's bytes are: a column, a row group, and a row in that group."""

    column: str
    group: int
    row: int


class _PhotoColumn(NamedTuple):
    """A column of photos: Hugging Face's struct of bytes and path, a list of those, or plain bytes."""

    name: str
    bytes_leaf: str
    path_leaf: str | None


def read(path: Location, binary: BinaryIO, options: ReadOptions) -> Iterator[Piece]:
    with opened(path, binary) as file:
        origin, photos = Origin(str(path), FORM, "row"), _photo_columns(file)
        named = options.columns.get("image", "")
        chosen = next((column for column in photos if same_name(column.name, named)), photos[0] if photos else None)
        # Neither pandas' row numbers nor the bytes of any photo are read.
        others = {column.name for column in photos if column == chosen or not column.path_leaf}
        fields = [f for f in file.schema_arrow if not f.name.startswith("__index_level_") and f.name not in others]
        # If none is needed, the error that follows lists them all.
        fields = [field for field in fields if options.needs(field.name)] or fields
        leaves = [parts.get("path") if (parts := _photo_leaves(file, field)) else field.name for field in fields]
        names = _photo_names(file, chosen, chosen == photos[0]) if chosen and options.needs("image") else None
        start = 0
        for table in _tables(file, list(filter(None, leaves)), options.chunk_size):
            rows = as_frame(with_class_names(table, file.schema_arrow))
            piece = Piece(rows, start + 1 + np.arange(len(rows)), origin)
            if chosen and names is not None:
                rows = piece.rows.rename(columns={"image": "original_image"})
                rows.insert(0, "image", pd.Series(names[start : start + len(rows)], dtype=str))
                renamed = {} if chosen.name == "image" else {"image": chosen.name}
                piece = piece._replace(rows=rows, archive=path.name, original_names=renamed)
            yield piece
            start += len(rows)


def with_class_names(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """Replace the numbers of classes by the names that Hugging Face gives them in a file's ``schema``."""
    try:
        features = dict(json.loads(schema.metadata[b"huggingface"])["info"]["features"])
    except (TypeError, KeyError, ValueError):  # it has no such notes
        return table
    for number, name in enumerate(table.column_names):
        if '"names": [' in json.dumps(features.get(name)):
            table = table.set_column(number, name, _class_names(table[number].combine_chunks(), features[name]))
    return table


def _class_names(values: pa.Array, feature: Any) -> pa.Array:
    """Return values with their classes named, in lists and structs too."""
    if isinstance(feature, list) or {"_type", "feature"} <= set(feature):
        return _class_names(values, feature[0] if isinstance(feature, list) else feature["feature"])
    if pa.types.is_struct(values.type):
        parts = {part.name: _class_names(values.field(part.name), feature.get(part.name, {})) for part in values.type}
        return pa.StructArray.from_arrays(list(parts.values()), list(parts), mask=values.is_null())
    if hasattr(values.type, "value_field"):
        offsets = np.cumsum([0, *pc.list_value_length(values).fill_null(0).to_numpy()], dtype=np.int32)
        return pa.ListArray.from_arrays(offsets, _class_names(values.flatten(), feature), mask=values.is_null())
    if not pa.types.is_integer(values.type) or not feature.get("names"):
        return values
    # A row without a class has -1. A number without a name stays, as text.
    codes, names = values.cast(pa.int64()), pa.array(["", *map(str, feature["names"])])
    named = names.take(pc.index_in(codes, pa.array(range(-1, len(names) - 1), pa.int64())))
    return pc.coalesce(named, codes.cast(pa.string()))


def photo_cells(path: Location, binary: BinaryIO) -> dict[str, PhotoCell]:
    """Return the place of each photo in a file, by the name that `read` gives it."""
    cells: dict[str, PhotoCell] = {}
    with opened(path, binary) as file:
        sizes = [file.metadata.row_group(group).num_rows for group in range(file.num_row_groups)]
        places = [(group, row) for group, size in enumerate(sizes) for row in range(size)]
        for number, column in enumerate(_photo_columns(file)):
            for name, place in zip(_photo_names(file, column, not number), places, strict=True):
                cells.setdefault(member_name(name), PhotoCell(column.bytes_leaf, *place))
    return cells


def read_photos(path: Location, binary: BinaryIO, cell: PhotoCell) -> pa.ChunkedArray:
    """Return the bytes of the photos in a cell's row group, which can only be decoded together."""
    with opened(path, binary) as file:
        batches = file.iter_batches(256, [cell.group], [cell.column], use_threads=False)
        return pa.chunked_array([_leaf_by_row(batch) for batch in batches])


@contextmanager
def opened(path: Location, binary: BinaryIO, unit: str = "us") -> Iterator[pq.ParquetFile]:
    try:
        # With a buffer, a column is read a page at a time, and not a whole row group's worth at once.
        # In nanoseconds, which are the default, Spark's INT96 dates wrap around outside the years 1677 to 2262.
        with temporary_copy(binary) if is_decompressed(binary) else nullcontext(binary) as source:
            yield pq.ParquetFile(source, buffer_size=_BUFFER_BYTES, pre_buffer=False, coerce_int96_timestamp_unit=unit)
    except MemoryError:
        raise
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{path} is not a readable Parquet file ({error}). Get or write it again.") from None


def _tables(file: pq.ParquetFile, leaves: list[str], size: int | None) -> Iterator[pa.Table]:
    """Yield the rows in tables of at most ``size`` rows, and fewer where the rows are long."""
    # The footer does not say how large rows are once decoded, so they are decoded a few at a time.
    step, batches, n_bytes = min(size or _ROWS_AT_ONCE, _ROWS_AT_ONCE), [], 0
    for batch in file.iter_batches(step, columns=leaves, use_threads=False):
        batches.append(batch)
        n_bytes += batch.get_total_buffer_size()
        if n_bytes > _BATCH_BYTES or (size and (len(batches) + 1) * step > size):
            yield pa.Table.from_batches(batches).combine_chunks()
            batches, n_bytes = [], 0
    if batches:
        yield pa.Table.from_batches(batches).combine_chunks()


def _leaf_by_row(batch: pa.RecordBatch | pa.Table) -> Any:
    """Return each row's value in a batch that holds one leaf of a column of photos. Of a list, that is the first."""
    values = batch.column(0)
    if hasattr(values.type, "value_type"):
        lengths = pc.list_value_length(values).fill_null(0).to_numpy()
        values = pc.list_flatten(values).take(pa.array(np.cumsum(lengths) - lengths, mask=lengths == 0))
    return values.flatten()[0] if pa.types.is_struct(values.type) else values


def _photo_leaves(file: pq.ParquetFile, field: pa.Field) -> dict[str, str]:
    """Return the paths to the ``bytes`` and any ``path`` in a column of Hugging Face's photos, or of lists of those."""
    kind = getattr(field.type, "value_type", field.type)
    if not pa.types.is_struct(kind) or {part.name for part in kind} - {"path"} != {"bytes"}:
        return {}
    return {leaf.name: leaf.path for leaf in file.schema if leaf.path.startswith(f"{field.name}.")}


def _photo_columns(file: pq.ParquetFile) -> list[_PhotoColumn]:
    """Return the columns that hold the bytes of photos, the likeliest to be the image first."""
    columns = []
    for field in file.schema_arrow:
        leaves = _photo_leaves(file, field)
        if leaves and not field.name.startswith(("audio", "video")) and not _is_all_null(file, leaves["bytes"]):
            columns.append(_PhotoColumn(field.name, leaves["bytes"], leaves.get("path")))
        elif field.type in (pa.binary(), pa.large_binary()) and field.name.lower() in _PHOTO_COLUMNS:
            columns.append(_PhotoColumn(field.name, field.name, None))
    return sorted(columns, key=lambda column: (*_PHOTO_COLUMNS, column.name.lower()).index(column.name.lower()))


def _is_all_null(file: pq.ParquetFile, leaf: str) -> bool:
    number = [column.path for column in file.schema].index(leaf)
    chunks = (file.metadata.row_group(group).column(number) for group in range(file.num_row_groups))
    return file.schema.column(number).logical_type.type == "UNKNOWN" or all(
        chunk.statistics is not None and chunk.statistics.null_count == chunk.num_values for chunk in chunks
    )


def _photo_names(file: pq.ParquetFile, column: _PhotoColumn, is_first: bool) -> list[str]:
    """Return a name for each row's photo: its path, unless it has none or a different photo has the same."""
    paths = [""] * file.metadata.num_rows
    if column.path_leaf:
        table = file.read([column.path_leaf])
        paths = [(path or "").strip() for path in _leaf_by_row(table).to_pylist()]
        if is_first and hasattr(table[0].type, "value_type") and len(pc.list_flatten(table[0])) > len(paths):
            warn(f"Rows have several photos in '{column.name}'. Only each row's first is used.")
    keys = [member_name(path) for path in paths]
    unusable = {""}
    if repeated := {key for key, count in Counter(keys).items() if key and count > 1}:
        batches = file.iter_batches(64, columns=[column.bytes_leaf], use_threads=False)
        photos = (photo for batch in batches for photo in _leaf_by_row(batch).to_pylist())
        digests = (xxhash.xxh3_128_digest(photo or b"") for photo in photos)
        distinct = {(key, digest) for key, digest in zip(keys, digests, strict=True) if key in repeated}
        unusable |= {key for key, count in Counter(key for key, _ in distinct).items() if count > 1}
    folder = "" if is_first else f"{column.name}/"
    pairs = enumerate(zip(paths, keys, strict=True), 1)
    return [folder + (f"row-{row}" if key in unusable else path) for row, (path, key) in pairs]


def rewrite(path: Location, sink: pa.NativeFile, verdicts: RecordVerdicts, constants: Mapping[str, Any]) -> None:
    """Write what `kept_rows` yields, with the pages compressed as the file's own are."""
    with _reopened(path) as file:
        codec = file.metadata.row_group(0).column(0).compression if file.num_row_groups else "snappy"
    tables = kept_rows(path, verdicts, constants)
    with pq.ParquetWriter(sink, next(tables).schema, compression=_CODECS.get(codec, codec)) as writer:
        for table in filter(len, tables):
            writer.write_table(table)


def kept_rows(path: Location, verdicts: RecordVerdicts, constants: Mapping[str, Any]) -> Iterator[pa.Table]:
    """Yield an empty table, and then each row group's kept rows, with their verdicts and any ``constants`` it lacks."""
    with _reopened(path) as file:
        schema, ids = _copied_schema(file, verdicts.columns.column_names)
        values = {name: pa.scalar(value) for name, value in constants.items() if name not in schema.names}
        fields = [*schema, *(pa.field(name, value.type) for name, value in values.items()), *verdicts.columns.schema]
        schema, start = pa.schema(fields, schema.metadata), 1
        yield schema.empty_table()
        for group in range(file.num_row_groups):
            about = file.metadata.row_group(group)
            size = min(max(1, _BATCH_BYTES * about.num_rows // (about.total_byte_size + 1)), 1 << 16)
            for batch in file.iter_batches(size, [group], use_threads=False):
                first, last = np.searchsorted(verdicts.lines, [start, start + len(batch)])
                rows, kept = np.full(len(batch), -1), np.full(len(batch), verdicts.keeps_unlisted)
                listed = verdicts.lines[first:last] - start
                rows[listed], kept[listed] = np.arange(last - first), verdicts.kept[first:last]
                index = [] if ids is None else [pa.array(ids[start - 1 :][: len(batch)], pa.int64())]
                own = [_filtered(column, kept) for column in batch.columns + index]
                own += [pa.repeat(value, int(kept.sum())) for value in values.values()]
                cells = verdicts.columns[first:last].take(pa.array(rows[kept], mask=rows[kept] < 0))
                yield pa.Table.from_arrays(own + cells.columns, schema=schema)
                start += len(batch)


@contextmanager
def _reopened(path: Location) -> Iterator[pq.ParquetFile]:
    """Open a file to copy it. Its INT96 dates are in nanoseconds only if they need them, and fit their range."""
    with open_input(path) as binary, opened(path, binary) as file, opened(path, binary, "ns") as finer:
        leaves, is_finer = [column.path for column in file.schema if column.physical_type == "INT96"], False
        with suppress(pa.ArrowInvalid):
            is_finer = bool(leaves) and not file.read(leaves).cast((exact := finer.read(leaves)).schema).equals(exact)
        yield finer if is_finer else file


def _copied_schema(file: pq.ParquetFile, added: Sequence[str]) -> tuple[pa.Schema, range | None]:
    """Return the schema with room for the columns ``added``, and the ids of any index that has become its last column.

    pandas saves a named index of consecutive ids only as its first and last, which would not outlast the loss of a row.
    """
    schema, ids = file.schema_arrow, None
    about, notes = schema.pandas_metadata, dict(schema.metadata or {})
    match about and about.get("index_columns"):
        case [{"kind": "range", "name": str(name), "start": start, "stop": stop, "step": step}]:
            if name not in schema.names and len(range(start, stop, step)) == file.metadata.num_rows:
                column = {"name": name, "field_name": name, "pandas_type": "int64", "numpy_type": "int64"}
                about |= {"index_columns": [name], "columns": [*about["columns"], column | {"metadata": None}]}
                schema, ids = schema.append(pa.field(name, pa.int64())), range(start, stop, step)
    # Spark would take its own copy of the old schema for the file's, and those of the others must follow a new name.
    notes.pop(b"org.apache.spark.sql.parquet.row.metadata", None)
    notes |= {b"pandas": json.dumps(about).encode()} if about else {}
    names = unclashed(schema.names, added)
    for old, new in zip(schema.names, names, strict=True):
        for key in notes.keys() & {b"pandas", b"huggingface"} if old != new else ():
            notes[key] = notes[key].replace(json.dumps(old).encode(), json.dumps(new).encode())
    return pa.schema(map(pa.Field.with_name, schema, names), notes), ids


def _filtered(column: pa.Array, kept: np.ndarray) -> pa.Array:
    try:
        return column.filter(kept)
    except pa.ArrowNotImplementedError:  # Arrow cannot filter every type, such as string views
        return pa.array(compress(column, kept), column.type)
