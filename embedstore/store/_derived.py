"""Storing features that are computed from stored ones. Each records its sources, so that it is never used stale."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from .._arrays.lazy import LazyFeature
from ._format import BLOCK_BYTES, FeatureRecord
from ._store import Store


def add_reduction(
    store: Store, name: str, array: np.ndarray | LazyFeature, *, source: str, details: dict[str, Any]
) -> None:
    """Store an ``(n_rows, k)`` projection of ``source``, in place of any earlier one."""
    with store.writing() as writer:
        writer.add_array(name, array, details=details, sources=_digests(store, source))


def add_token_reduction(
    store: Store,
    name: str,
    *,
    source: str,
    transform: Callable[[np.ndarray], np.ndarray],
    width: int,
    dtype: DTypeLike,
    details: dict[str, Any],
    arrays: Mapping[str, np.ndarray],
) -> None:
    """Store a copy of ``source`` with its last axis mapped to ``width``, one block at a time.

    ``transform`` gets each distinct caption's real tokens once, as ``(k, source width)``. For an
    array that a user added it gets whole rows, ``(k, positions, source width)``, zeros included.
    """
    with store.writing() as writer:
        (part,) = sources = _digests(store, source)
        reader = store.reader(part)
        old, index = reader.record, reader.entries(np.arange(len(store)))
        reader.require_finished()
        layout = replace(old.layout, entry_shape=(*old.layout.entry_shape[:-1], width), dtype=np.dtype(dtype).name)
        # Several source blocks go into one, tails and all, so the index stays as it is.
        n_blocks = math.ceil(len(old.blocks) / max(1, BLOCK_BYTES // (old.capacity * layout.entry_bytes)))
        merged = math.ceil(len(old.blocks) / n_blocks)
        ends = np.zeros(len(old.blocks), np.int64)
        np.maximum.at(ends, index[:, 0] // old.capacity, index[:, 0] % old.capacity + index[:, 1])

        def blocks() -> Iterator[np.ndarray]:
            for first in range(0, len(old.blocks), merged):
                block = np.zeros((merged, old.capacity, *layout.entry_shape), layout.dtype)
                for number in range(first, min(first + merged, len(old.blocks))):
                    with np.errstate(over="ignore"):  # the writer names the row
                        block[number - first, : ends[number]] = transform(reader.block(number)[: ends[number]])
                yield block.reshape(-1, *layout.entry_shape)

        pending: list[str | None] = [None] * math.ceil(len(old.blocks) / merged)
        record = FeatureRecord(name, layout, merged * old.capacity, pending, details=details, sources=sources)
        writer.add(record, {"index": index, **arrays}, blocks())


def current_details(store: Store, name: str) -> dict[str, Any] | None:
    """What was recorded with a reduction, or None if it is absent, unfinished or stale."""
    record = store.records.get(name)
    is_whole = record and record.finished and record.n_rows == len(store)
    return record.details if record and is_whole and not store.manifest.is_stale(name) else None


def projection_notes(store: Store, name: str) -> list[str]:
    """The notes that a score on this feature must carry: one for each part whose PCA saw the test rows."""
    notes = []
    for part in store.parts(name):
        record = store.records[part]
        if record.sources or "components" in record.arrays:
            seen = "all rows" if record.sources else "a sample of all rows"
            notes.append(f"'{part}' is a stored projection: its PCA saw {seen}, test rows included, but no labels.")
    return notes


def _digests(store: Store, source: str) -> dict[str, str]:
    return {part: store.records[part].digest() for part in store.parts(source)}
