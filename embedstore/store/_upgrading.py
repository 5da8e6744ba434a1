"""What a copy of a store holds: the same rows and values, in the newest format.

In format 1 every append began a new block, so a store that grew in small steps is mostly unused tails. Its copy
packs the entries into as few blocks as one job would have written.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np

from ._catalogue import Catalogue
from ._format import FORMAT_VERSION, Chunk, FeatureRecord, checksum
from ._forms import ChunkSource, PartSource
from ._manifest import Manifest
from ._reader import BlockReader

BlockSource = Callable[[int], np.ndarray]


def upgraded(catalogue: Catalogue, names: Sequence[str]) -> tuple[Manifest, PartSource, ChunkSource]:
    """The manifest of a copy with these finished features, and the functions that give its contents."""
    manifest, readers = catalogue.manifest, [catalogue.reader(name) for name in names]
    read_part: PartSource = catalogue.part_bytes
    features: list[tuple[BlockReader, BlockSource]] = [(reader, reader.block) for reader in readers]
    if manifest.version < FORMAT_VERSION:
        from ._rows import skipped_file, table_files

        table, skipped = list(table_files(catalogue.rows())), skipped_file(catalogue.skipped())
        manifest = Manifest([part for part, _ in table], skipped[0] if skipped else None, generation=1)
        read_part = dict([*table, *filter(None, [skipped])]).__getitem__
        features = [_upgraded_feature(catalogue, reader) for reader in readers]
    by_folder = {reader.record.folder: (reader, read_block) for reader, read_block in features}

    def read_chunk(chunk: Chunk) -> np.ndarray:
        reader, read_block = by_folder[chunk.folder]
        if chunk.array == "values":
            return read_block(chunk.number)
        return reader.array(chunk.array, chunk.start, chunk.start + chunk.capacity)

    records = {reader.record.name: reader.record for reader, _ in features}
    return replace(manifest, features=records), read_part, read_chunk


def _upgraded_feature(catalogue: Catalogue, reader: BlockReader) -> tuple[BlockReader, BlockSource]:
    """A reader with the feature's new record and small arrays, and the function that gives its new blocks."""
    old, arrays = reader.record, {name: reader.array(name) for name in reader.record.arrays}
    has_values = reader.index[:, 1] > 0
    offsets, first_rows, items = np.unique(reader.index[has_values, 0], return_index=True, return_inverse=True)
    counts = reader.index[has_values, 1][first_rows]
    record, packed = replace(old, blocks=[], version=FORMAT_VERSION).place(counts)
    read_block: BlockSource = reader.block
    if 0 < len(record.blocks) < len(old.blocks):
        read_block = _packed_blocks(reader, record, offsets, packed, counts)
        # A packed file starts with its manifest, so these blocks are made twice: now for their checksums.
        record = replace(record, blocks=[checksum(read_block(number)) for number in range(len(record.blocks))])
        arrays["index"][~has_values, 0] = 0
        arrays["index"][has_values, 0] = packed[items]
    else:
        end = int(reader.index.sum(axis=1).max())
        record = replace(old, version=FORMAT_VERSION, end=end if _is_unused_from(reader, end) else None)
    record = record.with_arrays(arrays)
    # Reductions and saved judges know a feature by its digest, so that must outlast the new layout.
    record = replace(record, copy_of=[record.digest(), old.digest()])
    return BlockReader(catalogue.form, record, arrays), read_block


def _is_unused_from(reader: BlockReader, offset: int) -> bool:
    """Whether ``offset`` lies in the last block, and only the fill value follows it."""
    last = reader.record.block(len(reader.record.blocks) - 1)
    if offset <= last.start:
        return False
    return checksum(last.padded(reader.block(last.number)[: offset - last.start])) == reader.record.blocks[-1]


def _packed_blocks(
    reader: BlockReader, record: FeatureRecord, old_offsets: np.ndarray, offsets: np.ndarray, counts: np.ndarray
) -> BlockSource:
    """The function that gives each block of ``record``, whose items have moved from ``old_offsets`` to ``offsets``."""
    read_old, capacity = lru_cache(2)(reader.block), record.capacity

    def read_block(number: int) -> np.ndarray:
        inside = slice(*np.searchsorted(offsets, [number * capacity, (number + 1) * capacity]))
        moves = np.repeat(old_offsets[inside] - offsets[inside], counts[inside])
        sources = number * capacity + np.arange(len(moves)) + moves
        values = record.empty_block()
        for old_number in np.unique(sources // capacity).tolist():
            entries = np.flatnonzero(sources // capacity == old_number)
            values[entries] = read_old(old_number)[sources[entries] % capacity]
        return values

    return read_block
