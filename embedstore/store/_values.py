"""A user's own values: from what was passed to arrays in the rows' order, and appending them in bounded memory.

A feature of these has one entry for each row. An append moves its blocks into place before the manifest lists them.
Until it does, readers ignore what the last stored block has gained, and the next writer takes that out.
"""

import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from .._arrays.floats import first_not_finite
from .._arrays.lazy import row_slices
from .._arrays.threads import map_ahead
from .._errors import InputError
from .._names import canonical
from ..table._table import Frame, as_frame, is_frame
from ..table._vectors import BATCH_BYTES, RowBatch, dense
from ._format import BLOCK_BYTES, DTYPES, Chunk, FeatureRecord, Layout
from ._manifest import Manifest
from ._reader import BlockReader
from ._rows import cell_digests, checked_frame, index_digest
from ._writer import STAGING_THREADS, Staged, Writer

_Blocks = list[tuple[Chunk, np.ndarray]]


def feature_name(name: str) -> str:
    """The name under which a feature is stored. Refuses one that could not be read again."""
    if not isinstance(name, str) or not name.strip() or "+" in name:
        raise InputError(f"{name!r} cannot name a feature. Use some text without '+', which joins names.")
    return canonical(name)


def as_array(name: str, values: Any, index: pd.Index | range, source_index: str | None = "") -> Any:
    """A feature's values for the rows of ``index``. Memmaps and lazy features are returned unread."""
    values = _in_order(name, values, index, source_index)
    if is_frame(values):
        is_pandas = isinstance(values, pd.DataFrame)
        columns = [cells for _, cells in values.items()] if is_pandas else pa.table(values).columns
        values = np.column_stack([_column_values(name, column) for column in columns] or [np.empty(0)])
    elif isinstance(values, pd.Series | pa.Array) or hasattr(values, "__arrow_c_stream__"):
        values = _column_values(name, values)
    elif not isinstance(getattr(values, "dtype", None), np.dtype):
        is_ragged = isinstance(values, list) and len({np.shape(row) for row in values}) > 1
        values = _column_values(name, values) if is_ragged else np.asarray(values)
    if hasattr(values, "toarray") or np.ma.is_masked(values):
        raise InputError(f"'{name}' is sparse or has masked values. Pass a dense array, from toarray() or filled().")
    if values.dtype.name not in DTYPES:
        raise InputError(f"'{name}' holds {values.dtype}, and a feature holds numbers. Convert it first.")
    if values.shape[:1] != (len(index),) or 0 in values.shape:
        raise InputError(f"'{name}' has shape {values.shape}; it needs values for the {len(index):,} rows.")
    return values


def as_column(name: str, values: Any, n_rows: int, source_index: str | None) -> Any:
    """A column's cells for all of a store's rows."""
    if not isinstance(values, pd.Series) and not is_frame(values) and hasattr(values, "__arrow_c_stream__"):
        values = as_frame(pa.table({name: pa.chunked_array(values)}))[name]
    if np.shape(values) != (n_rows,):
        raise InputError(f"'{name}' needs {n_rows:,} values, and has shape {np.shape(values)}. `label` sets some rows.")
    return _in_order(name, values, range(n_rows), source_index)


def _column_values(name: str, column: Any) -> np.ndarray:
    """A column of numbers or of vectors, from pandas, polars or Arrow."""
    if isinstance(column, pd.Series) and isinstance(column.dtype, np.dtype) and column.dtype != object:
        return column.to_numpy()
    try:
        is_stream = hasattr(column, "__arrow_c_stream__") and not isinstance(column, pd.Series)
        return dense(pa.chunked_array(column if is_stream else [column]), lambda row: f"'{name}', row {row}")
    except pa.ArrowException as error:
        raise InputError(f"'{name}' does not hold numbers or vectors of one type: {error}.") from None


def _in_order(name: str, values: Any, index: pd.Index | range, source_index: str | None) -> Any:
    """Rows of pandas in the order of ``index``. Refuses them if their index could mean two orders.

    ``source_index`` is the manifest's. If a store was made from a shuffled DataFrame, shuffled numbers may be that
    frame's labels as well as the store's row numbers.
    """
    if not isinstance(values, pd.Series | pd.DataFrame) or len(values) != len(index):
        return values
    index, digest = pd.Index(index), index_digest(values)
    has_same_labels = index.is_unique and index.isin(values.index).all()
    if values.index.equals(index) or (not has_same_labels and digest in ("", source_index)):
        return values.reset_index(drop=True)
    if has_same_labels and digest and source_index == "":
        return values.reindex(index)
    raise InputError(
        f"The index of '{name}' does not plainly tell which row each value is for. If the values are in the rows' "
        "order, pass their to_numpy(). If the index holds the store's row numbers, pass their sort_index(). "
        "To match them on a column, use `label`."
    )


def own_features(manifest: Manifest) -> list[str]:
    """The features that need values for new rows: those that were neither encoded nor reduced, and cover all rows."""
    records = manifest.features.values()
    return [each.name for each in records if not (each.identity or each.sources) and each.n_rows == manifest.n_rows]


def given_rows(rows: Frame, features: Mapping[str, Any], manifest: Manifest) -> Iterator[RowBatch]:
    """The arguments of ``Store.append`` in batches."""
    rows, arrays = checked_frame(rows), {}
    if not isinstance(features, Mapping):
        raise InputError("`features` takes each feature's name and its values, as in {'x': vectors}.")
    for name, values in features.items():
        array, record = as_array(name, values, rows.index), manifest.features.get(name := feature_name(name))
        # Python's floats have no dtype of their own to keep.
        is_plain = isinstance(values, list | tuple) and array.dtype == float
        dtype = record.layout.dtype if is_plain and record else ""
        arrays[name] = array.astype(dtype) if "float" in dtype else array
    row_bytes = sum(math.prod(array.shape[1:]) * array.dtype.itemsize for array in arrays.values())
    for part in row_slices(len(rows), BATCH_BYTES // max(1, row_bytes)):
        values = {name: np.asarray(array[part]) for name, array in arrays.items()}
        yield RowBatch(rows.iloc[part], values, "The new rows", np.arange(len(rows))[part])


def append_rows(writer: Writer, batches: Iterable[RowBatch]) -> None:
    """Add these rows to a store. In one without rows, the first batch decides the features."""
    manifest, start, batches = writer.manifest, writer.manifest.n_rows, iter(batches)
    if (first := next(batches, None)) is None:
        return
    new = [FeatureRecord(name, Layout(each.shape[1:], each.dtype.name), 1) for name, each in first.values.items()]
    own = [manifest.features[name] for name in own_features(manifest)] if start else new
    ends = {record.name: _FeatureEnd(BlockReader(writer.staging.form, record), start) for record in own}
    staged, digests = list[Staged](), list[np.ndarray]()

    def cut(batch: RowBatch) -> tuple[pd.DataFrame, _Blocks]:
        if batch.values.keys() != ends.keys():
            raise InputError(
                f"{batch.origin}: there are values for {list(batch.values)}, and the store needs them for "
                f"{list(ends)}, which are its features that were neither encoded nor reduced. Give just those."
            )
        blocks = [block for end in ends.values() for block in end.full_blocks(batch)]
        digests.append(cell_digests(checked_frame(batch.rows)))
        writer.begin()
        return batch.rows, blocks

    def stage(item: tuple[pd.DataFrame, _Blocks]) -> pd.DataFrame:
        staged.extend([writer.staging.stage(*block) for block in item[1]])
        return item[0]

    with closing(map_ahead(stage, map(cut, chain([first], batches)), STAGING_THREADS)) as frames:
        table = writer.put_rows(frames, start)
    records, keys = [], np.concatenate(digests)
    index = np.stack([start + np.arange(len(keys), dtype=np.int64), np.ones(len(keys), np.int64)], axis=1)
    for end in ends.values():
        record, last = end.last_block()
        staged += [writer.staging.stage(*block) for block in last]
        blocks = dict(enumerate(record.blocks))
        blocks |= {block.chunk.number: block.checksum for block in staged if block.chunk.folder == record.folder}
        # The cells as they came let `import` know a row again after its labels were corrected.
        n_keyed = start if "item_keys" in record.arrays else 0
        record = writer.with_arrays(record, {"index": index}, start)
        record = writer.with_arrays(record, {"item_keys": np.pad(keys, (start - n_keyed, 0))}, n_keyed)
        records.append(replace(record, blocks=[blocks[number] for number in range(len(blocks))], end=None))
    writer.put_staged(staged)
    writer.publish(*records, table=table)


class _FeatureEnd:
    """Cuts the values that follow a feature's first ``n_rows`` into blocks."""

    def __init__(self, reader: BlockReader, n_rows: int) -> None:
        record = reader.record
        # A feature in one block has only as much room as it needs, so that block grows first.
        capacity = max(record.capacity, BLOCK_BYTES // record.layout.entry_bytes if len(record.blocks) < 2 else 1)
        self._record, (self._number, n_kept) = replace(record, capacity=capacity), divmod(n_rows, capacity)
        empty = np.empty((0, *record.layout.entry_shape), record.layout.dtype)
        self._waiting = reader.block(self._number)[:n_kept] if n_kept else empty

    def full_blocks(self, batch: RowBatch) -> _Blocks:
        """The blocks that the batch's values fill. The rest of them wait for more."""
        record, values, blocks = self._record, self._checked(batch), []
        while len(values) >= (room := record.capacity - len(self._waiting)):
            block = np.concatenate([self._waiting, values[:room]]) if len(self._waiting) else values[:room]
            blocks.append((record.block(self._number), block))
            self._number, self._waiting, values = self._number + 1, block[:0], values[room:]
        self._waiting = np.concatenate([self._waiting, values])
        return blocks

    def last_block(self) -> tuple[FeatureRecord, _Blocks]:
        """The record with its final capacity, and the block of the values that still wait, if any do."""
        record = self._record if self._number else replace(self._record, capacity=len(self._waiting))
        return record, [(record.block(self._number), self._waiting)] if len(self._waiting) else []

    def _checked(self, batch: RowBatch) -> np.ndarray:
        name, layout, values = self._record.name, self._record.layout, batch.values[self._record.name]
        if values.shape[1:] != layout.entry_shape:
            raise InputError(f"{batch.where(0)}: '{name}' has shape {values.shape[1:]}, not {layout.entry_shape}.")
        if (row := first_not_finite(values)) is not None:
            raise InputError(f"{batch.where(row)}: '{name}' has NaN or infinity. Nothing was stored.")
        with np.errstate(all="ignore"):
            stored = values.astype(layout.dtype, copy=False)
        if stored is not values and not np.array_equal(stored, values):
            raise InputError(f"{batch.origin}: storing '{name}' as {layout.dtype} would change its values. Convert it.")
        return stored
