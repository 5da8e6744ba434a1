"""From format 1 to the newest: a store's first write upgrades its records in place, and a copy packs its blocks too.

In format 1 every append began a new block, so a store that grew in small steps is mostly unused tails. Its copy
packs the entries into as few blocks as one job would have written.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache

import numpy as np

from .._errors import DamagedStoreError
from ._backends import BadBytes, LocalBackend
from ._format import FORMAT_VERSION, FeatureRecord, checksum
from ._forms import FolderForm, Form
from ._manifest import Manifest
from ._reader import BlockReader
from ._rows import read_part, skipped_from_parquet, table_parts, to_frame

BlockSource = Callable[[int], np.ndarray]


def upgraded(form: Form, old: Manifest) -> Manifest:
    """The manifest in the newest format, whose new files ``form`` holds unwritten. Damaged ones stay as they are."""
    manifest = replace(old, version=FORMAT_VERSION, features={})
    with suppress(DamagedStoreError):
        data = form.read_part(old.table[0])
        manifest.table = table_parts(to_frame(read_part(data)), form.unwritten)
        manifest.skipped = table_parts(skipped_from_parquet(data), form.unwritten, "skipped")
    for name, record in old.features.items():
        arrays = {}
        for key in record.arrays:
            with suppress(DamagedStoreError):
                arrays[key] = BlockReader(form, record).array(key)
        new = replace(record, version=FORMAT_VERSION, blocks=list(record.blocks)).with_arrays(arrays, form.unwritten)
        manifest.features[name] = _with_digest_of(record, new)
    return manifest


def upgraded_in_place(form: FolderForm, backend: LocalBackend, old: Manifest) -> Manifest:
    """The same, for a writer. The few names that format 1 gave another folder, such as ``aux``, get its blocks."""
    manifest = upgraded(form, old)
    for before, record in zip(old.features.values(), manifest.features.values(), strict=True):
        for number in record.committed if record.folder != before.folder else ():
            backend.delete(key := form.chunk_key(record.block(number)))
            with suppress(BadBytes):
                backend.put(key, [backend.get(form.chunk_key(before.block(number)))])
    return manifest


def compacted(form: Form, old: FeatureRecord, record: FeatureRecord) -> tuple[FeatureRecord, BlockSource]:
    """For a copy: the upgraded ``record`` without unused tails, and the function that gives its blocks."""
    reader, capacity = BlockReader(form, old), old.capacity
    index, has_values, read_old = reader.array("index"), reader.index()[:, 1] > 0, lru_cache(2)(reader.block)
    old_offsets, first_rows, items = np.unique(index[has_values, 0], return_index=True, return_inverse=True)
    packed, offsets = replace(record, blocks=[]).place(counts := index[has_values, 1][first_rows])
    if not 0 < len(packed.blocks) < len(old.blocks):
        return record, reader.block

    def read_block(number: int) -> np.ndarray:
        inside = slice(*np.searchsorted(offsets, [number * capacity, (number + 1) * capacity]))
        moves = np.repeat(old_offsets[inside] - offsets[inside], counts[inside])
        blocks, entries = np.divmod(number * capacity + np.arange(len(moves)) + moves, capacity)
        pieces = [read_old(block)[entries[blocks == block]] for block in np.unique(blocks).tolist()]
        return packed.block(number).padded(np.concatenate(pieces))

    # A packed file starts with its manifest, so these blocks are made twice: now for their checksums.
    packed = replace(packed, blocks=[checksum(read_block(number)) for number in range(len(packed.blocks))])
    index[~has_values, 0], index[has_values, 0] = 0, offsets[items]
    return _with_digest_of(old, packed.with_arrays({"index": index}, form.unwritten)), read_block


def _with_digest_of(old: FeatureRecord, new: FeatureRecord) -> FeatureRecord:
    """Reductions and saved judges know a feature by its digest, so that must outlast a new layout."""
    return replace(new, copy_of=[replace(new, copy_of=[]).digest(), old.digest()])
