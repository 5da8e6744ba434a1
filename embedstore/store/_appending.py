"""Appending rows with their values to the features that a user added, in one step and in bounded memory.

Such a feature has one entry for each row, in the rows' order. The new blocks are moved into place before the manifest
lists them. Until it does, readers ignore what the last stored block has gained, and the next writer takes that out.
"""

import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from .._arrays.floats import first_not_finite
from .._arrays.lazy import row_slices
from .._arrays.threads import map_ahead
from .._errors import InputError
from ..table._table import Frame
from ..table._vectors import BATCH_BYTES, RowBatch
from ._format import BLOCK_BYTES, Chunk, FeatureRecord, Layout
from ._manifest import Manifest
from ._reader import BlockReader
from ._rows import cell_digests, checked_frame
from ._values import as_array, feature_name
from ._writer import STAGING_THREADS, Staged, Writer

_Blocks = list[tuple[Chunk, np.ndarray]]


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
    manifest, form, start = writer.manifest, writer.staging.form, writer.manifest.n_rows
    ends = {name: _FeatureEnd(BlockReader(form, manifest.features[name]), start) for name in own_features(manifest)}
    staged: list[Staged] = []
    digests: list[np.ndarray] = []

    def cut(batch: RowBatch) -> tuple[pd.DataFrame, _Blocks]:
        for name, values in batch.values.items() if not (start or digests) else ():
            record = FeatureRecord(name, Layout(values.shape[1:], values.dtype.name), capacity=1)
            ends[name] = _FeatureEnd(BlockReader(form, record), 0)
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

    batches = iter(batches)
    if (first := next(batches, None)) is None:
        return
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
