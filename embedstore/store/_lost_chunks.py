"""Working out a chunk of a small array that has no intact copy, such as a damaged index in a format 1 store.

Everything here is a guess, and counts only if it matches the checksum in the manifest.
"""

from collections.abc import Iterator
from contextlib import suppress
from itertools import chain

import numpy as np

from .._errors import DamagedStoreError
from ._backends import BadBytes
from ._catalogue import Catalogue
from ._format import Chunk, FeatureRecord, as_bytes, checksum, fill_value
from ._forms import FolderForm
from ._guessing import corrected
from ._reader import BlockReader

_BYTES_IN_A_ROW = 16


def recovered_chunk(form: FolderForm, record: FeatureRecord, chunk: Chunk, digest: str) -> np.ndarray | None:
    """The values with the checksum ``digest``, or None if no guess has it. The cheapest guesses come first."""
    catalogue = Catalogue(form)
    indexes = _vector_indexes(catalogue, record) if chunk.array == "index" else ()
    guesses = chain(
        _twins(catalogue, digest),
        (index[chunk.start : chunk.start + chunk.shape[0]] for index in indexes),
        _corrected_remains(catalogue, form, record, chunk, digest),
    )
    right = next((guess for guess in guesses if checksum(guess) == digest), None)
    return None if right is None else np.frombuffer(as_bytes(right), chunk.dtype).reshape(chunk.shape)


def _twins(catalogue: Catalogue, digest: str) -> Iterator[np.ndarray]:
    """Yield the intact chunks with this checksum. Features of the same captions or photos often share arrays."""
    for chunk, its_digest in catalogue.manifest.small_chunks().items():
        if its_digest == digest:
            with suppress(BadBytes):
                yield catalogue.form.read(chunk, digest)


def _vector_indexes(catalogue: Catalogue, record: FeatureRecord) -> Iterator[np.ndarray]:
    """Yield the indexes that a feature with one entry for each distinct item may have."""
    if record.layout.positions is not None:
        return
    lengths = np.ones(record.n_rows, np.int64)
    yield np.stack([np.arange(record.n_rows, dtype=np.int64), lengths], axis=1)
    with suppress(DamagedStoreError):
        offsets = _used_offsets(catalogue.reader(record.name))
        for items in _item_numberings(catalogue, record.n_rows):
            if len(items) == record.n_rows and items.max() < len(offsets):
                yield np.stack([offsets[items], lengths], axis=1)


def _used_offsets(reader: BlockReader) -> np.ndarray:
    """The offsets of the entries that are not in a block's unused tail. A block yet to be written counts as full."""
    record = reader.record
    used = np.ones((len(record.blocks), record.capacity), bool)
    fill = np.full(record.layout.entry_shape, fill_value(record.layout.dtype)).reshape(-1).view(np.uint8)
    for number in record.committed:
        used[number] = (reader.block(number).reshape(record.capacity, -1).view(np.uint8) != fill).any(axis=1)
    return np.flatnonzero(used)


def _item_numberings(catalogue: Catalogue, n_rows: int) -> Iterator[np.ndarray]:
    """Yield, for each order in which a job may have encoded the distinct items, the number of each row's item."""
    import pandas as pd

    from ..table._table import as_text
    from ..text._captions import normalise

    for name, other in catalogue.records.items():
        with suppress(DamagedStoreError):
            # Features with one tokeniser have their items in one order.
            yield np.unique(catalogue.reader(name).index[:n_rows, 0], return_inverse=True)[1]
        if "image_keys" in other.arrays:
            with suppress(DamagedStoreError):
                photos = np.unique(catalogue.reader(name).array("image_keys")[:n_rows], axis=0, return_inverse=True)[1]
                yield pd.factorize(photos.reshape(-1))[0]
    if "caption" in catalogue.columns():
        captions = as_text(catalogue.rows(["caption"])["caption"][:n_rows])
        for texts in (captions, captions.map(normalise)):
            # Without a tokeniser, the caption with the most characters goes first.
            items, distinct = pd.factorize(texts)
            yield np.argsort(np.argsort(-distinct.str.len().to_numpy(), kind="stable"))[items]


def _corrected_remains(
    catalogue: Catalogue, form: FolderForm, record: FeatureRecord, chunk: Chunk, digest: str
) -> Iterator[np.ndarray]:
    """Yield what is left of the chunk with one wrong byte undone, if that is all that happened to it."""
    try:
        # The values end the file, after any header of HDF5's.
        remains = form.backend.get(form.chunk_key(chunk))[-chunk.nbytes :]
    except BadBytes:
        return
    if len(remains) < chunk.nbytes:
        return
    rows = np.empty(0, np.int64)
    if chunk.array == "index":
        index = np.frombuffer(remains, np.int64).reshape(-1, 2)
        rows = np.append(_misfits(index, record.capacity), _strangers(catalogue, index, chunk.start))
    suspects = rows[:, None] * _BYTES_IN_A_ROW + np.arange(_BYTES_IN_A_ROW)
    if data := corrected(remains, digest, suspects.reshape(-1).tolist()):
        yield np.frombuffer(data, np.uint8)


def _misfits(index: np.ndarray, capacity: int) -> np.ndarray:
    """The rows whose entries do not lie end to end with their neighbours'. Those before a block's tail come last."""
    places, rows = np.unique(index, axis=0, return_index=True)
    starts, gaps = places[:, 0], places[1:, 0] - places[:-1].sum(axis=1)
    is_tail = (starts[1:] % capacity == 0) & (gaps >= 0) & (gaps < capacity)
    is_break = (gaps != 0) & ~is_tail
    beside_break = np.r_[True, is_break] | np.r_[is_break, True]
    return np.append(rows[beside_break], rows[:-1][is_tail])


def _strangers(catalogue: Catalogue, index: np.ndarray, start: int) -> np.ndarray:
    """The rows that share their entries with others, and their caption and image with none of those."""
    try:
        table = catalogue.rows(["caption", "image"])[start : start + len(index)]
    except DamagedStoreError:
        return np.empty(0, np.int64)
    rows = table.astype(str).assign(offset=index[:, 0])
    is_stranger = rows.duplicated("offset", keep=False)
    for column in table.columns:
        is_stranger &= ~rows.duplicated(["offset", column], keep=False)
    return np.flatnonzero(is_stranger)
