"""HDF5 files as a sealed header followed by raw arrays.

h5py only ever builds a header in memory, as a kill or a full disk in the library can cost the whole
file. The header's user block says where each array starts, so reading needs no HDF5 library either,
and cannot be led to another file by a link.

The writable HDF5 back end: one file for each block, under ``x.h5.blocks/``.

``x.h5`` itself joins them into virtual datasets, for plain h5py alone.

The packed HDF5 back end: a whole store in one read-only file.
"""

import io
import json
import math
import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from .backend import Backend, BadBytes, Extent, reading
from .folder import FolderBackend
from .format import FORMAT_VERSION, MANIFEST, Chunk, FeatureRecord, Manifest, as_bytes, checksum, fill_value

if TYPE_CHECKING:
    import h5py

_SEAL = 48
_MAGIC = b"embedstore "


class _HeaderOnly(io.BytesIO):
    """A file in memory that forgets whatever is written from ``limit`` on."""

    limit: float = math.inf

    def write(self, data: Any) -> int:
        return super().write(data) if self.tell() < self.limit else len(data)


def build_header(
    contents: dict[str, Any],
    arrays: Mapping[str, tuple[tuple[int, ...], str]],
    annotate: Callable[["h5py.File"], None] = lambda file: None,
) -> tuple[bytes, dict[str, tuple[int, int]]]:
    """A header that carries ``contents``, and the offset and size at which each array must be written."""
    import h5py

    listing = len(json.dumps(contents)) + sum(len(name) + 50 for name in arrays) + 2 * _SEAL
    user_block = max(512, 1 << listing.bit_length())
    memory, extents = _HeaderOnly(), {}
    with h5py.File(memory, "w", libver=("v110", "v110"), userblock_size=user_block) as file:
        datasets = {name: file.create_dataset(name, *form, fill_time="never") for name, form in arrays.items()}
        annotate(file)
        file.flush()
        # An array gets its place when first written to. By now all metadata has its own, in front.
        memory.limit = length = file.id.get_filesize()
        for name, dataset in datasets.items():
            dataset[(0,) * dataset.ndim] = 0
            extents[name] = (dataset.id.get_offset(), dataset.nbytes)
    if any(offset < length for offset, _ in extents.values()):
        raise RuntimeError("HDF5 placed an array among its metadata.")
    listed = json.dumps({**contents, "extents": extents}).encode() + b"\n"
    body = listed.ljust(user_block - _SEAL) + memory.getvalue().ljust(length, b"\0")[user_block:]
    return _seal(body) + body, extents


def read_header(path: Path) -> dict[str, Any]:
    """The ``contents`` given to :func:`build_header`, with its ``extents``."""
    with reading(path) as file, suppress(ValueError, IndexError):
        seal = file.read(_SEAL)
        length = int(seal.removeprefix(_MAGIC).split()[0])
        body = file.read(min(length, path.stat().st_size))
        if seal == _seal(body):
            return json.loads(body[: body.index(b"\n")])
    raise BadBytes("has no intact embedstore header")


def annotate_features(file: "h5py.File", manifest: Manifest) -> None:
    """The attributes that the plain h5py recipe reads."""
    file.attrs["embedstore_format"] = FORMAT_VERSION
    file.attrs["features"] = json.dumps({r.name: f"features/{r.folder}" for r in manifest.finished})
    for record in manifest.finished:
        attributes = file.require_group(f"features/{record.folder}").attrs
        attributes.update(positions=record.layout.positions or 0, trailing=record.layout.trailing)


def _seal(body: bytes) -> bytes:
    return (_MAGIC + f"{len(body)} {checksum(body)}".encode()).ljust(_SEAL - 1) + b"\n"


if TYPE_CHECKING:
    import h5py


def blocks_folder(path: Path) -> Path:
    return path.with_name(path.name + ".blocks")


class Hdf5Folder(FolderBackend):
    def __init__(self, path: Path) -> None:
        super().__init__(path, blocks_folder(path))

    def chunk_file(self, chunk: Chunk) -> Path:
        return self.features / chunk.folder / chunk.array / f"{chunk.number}.h5"

    def header(self, chunk: Chunk) -> bytes:
        return _block_header(chunk.shape, chunk.dtype)

    def _chunk_extent(self, chunk: Chunk) -> Extent:
        file, _, size = super()._chunk_extent(chunk)
        offset = read_header(file)["extents"]["data"][0]
        return Extent(file, offset, size - offset)

    def describe(self, manifest: Manifest) -> None:
        def link(file: "h5py.File") -> None:
            annotate_features(file, manifest)
            for record in manifest.finished:
                self._link(file, record)

        if self.outside_problems(manifest):
            self.put(self.path, build_header({"kind": "linked", "shows": self._shown(manifest)}, {}, link)[0])

    def outside_problems(self, manifest: Manifest) -> list[str]:
        try:
            if read_header(self.path).get("shows") == self._shown(manifest):
                return []
        except BadBytes as fault:
            return [f"{self.path.name} {fault}"]
        return [f"{self.path.name} was renamed, or is older than {self.root.name}"]

    def _shown(self, manifest: Manifest) -> str:
        return checksum(repr([self.path.name, [(r.name, r.digest()) for r in manifest.finished]]).encode())

    def _link(self, file: "h5py.File", record: FeatureRecord) -> None:
        import h5py

        layouts = {name: h5py.VirtualLayout(a.shape, a.dtype) for name, a in record.arrays.items()}
        layouts["values"] = h5py.VirtualLayout(record.values_shape, record.layout.dtype)
        for chunk, _ in record.chunks():
            # A relative path, so that the store can move. HDF5 reads "%" as a pattern.
            relative = blocks_folder(Path(self.path.name)) / self.chunk_file(chunk).relative_to(self.root)
            source = h5py.VirtualSource(relative.as_posix().replace("%", "%%"), "data", chunk.shape, chunk.dtype)
            start = chunk.number * chunk.shape[0]
            layouts[chunk.array][start : start + chunk.shape[0]] = source
        for name, layout in layouts.items():
            file.create_virtual_dataset(f"features/{record.folder}/{name}", layout, fill_value(layout.dtype))


@lru_cache(256)
def _block_header(shape: tuple[int, ...], dtype: str) -> bytes:
    return build_header({"kind": "block"}, {"data": (shape, dtype)})[0]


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
