"""The packed HDF5 back end: a whole store in one read-only file."""

import os
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from .backend import Backend, BadBytes, Extent
from .hdf5_header import annotate_features, build_header
from .manifest import MANIFEST, Manifest
from .records import Chunk, as_bytes


class Hdf5Packed(Backend):
    def __init__(self, path: Path, extents: dict[str, tuple[int, int]]) -> None:
        super().__init__(path)
        self._extents = extents

    def _record_extent(self, name: str) -> Extent:
        return self._within(f"records/{name}", 0, None)

    def _chunk_extent(self, chunk: Chunk) -> Extent:
        return self._within(_dataset(chunk), chunk.number * chunk.nbytes, chunk.nbytes)

    def _within(self, dataset: str, start: int, size: int | None) -> Extent:
        if dataset not in self._extents or start >= self._extents[dataset][1]:
            raise BadBytes("is missing")
        offset, whole = self._extents[dataset]
        extent = Extent(self.path, offset + start, whole if size is None else size)
        if extent.offset + extent.size > self.path.stat().st_size:
            raise BadBytes("is missing, as the file is cut short")
        return extent


def pack(path: Path, manifest: Manifest, table: bytes, chunks: Iterable[tuple[Chunk, np.ndarray]]) -> None:
    records = {f"records/{MANIFEST}": manifest.to_bytes(), f"records/{manifest.table_file}": table}
    arrays: dict[str, tuple[tuple[int, ...], str]] = {name: ((len(d),), "uint8") for name, d in records.items()}
    for record in manifest.features.values():
        arrays |= {_dataset(record.array(name)): (a.shape, a.dtype) for name, a in record.arrays.items()}
        arrays[_dataset(record.block(0))] = (record.values_shape, record.layout.dtype)
    header, extents = build_header({"kind": "packed"}, arrays, lambda file: annotate_features(file, manifest))
    with path.open("wb") as file:
        file.write(header)
        for name, data in records.items():
            file.seek(extents[name][0])
            file.write(data)
        for chunk, values in chunks:
            file.seek(extents[_dataset(chunk)][0] + chunk.number * chunk.nbytes)
            file.write(as_bytes(values))
        file.flush()
        os.fsync(file.fileno())


def _dataset(chunk: Chunk) -> str:
    return f"features/{chunk.folder}/{chunk.array}"
