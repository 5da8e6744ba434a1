"""Forms: how a store's records and chunks lie under a back end's keys. Zarr is here, and HDF5 in ``_hdf5``."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from .._arrays.threads import map_ahead
from ..errors import DamagedStoreError
from .backends import Backend, BadBytes
from .format import FORMAT_VERSION, JOURNAL, MANIFEST, ROW_ARRAYS, Chunk, Manifest, as_bytes, checksum, fill_value

WRITE_THREADS = 4

ChunkSource = Callable[[Chunk], np.ndarray]


class Extent(NamedTuple):
    """A range of the bytes under a key."""

    key: str
    start: int
    size: int


class Snapshot(NamedTuple):
    """A store's records at one moment."""

    manifest: Manifest
    # The table as Parquet, or else why it cannot be read.
    table: bytes | BadBytes
    # Whether a job is running, or died before its last step.
    interrupted: bool


class Form(ABC):
    """The store called ``name`` on a back end. Subclasses say where things lie, and this class checks what is read."""

    # What `info` calls the form.
    label: str

    def __init__(self, backend: Backend, name: str) -> None:
        self.backend, self.name = backend, name
        self.address = backend.address(name)

    @abstractmethod
    def read_record(self, name: str) -> bytes:
        """The manifest, the journal or the table, by its file name. Raises BadBytes."""

    @abstractmethod
    def _extent(self, chunk: Chunk) -> Extent:
        """Where a chunk's values lie, and how many bytes are there. Raises BadBytes."""

    @abstractmethod
    def write_new(self, manifest: Manifest, table: bytes, read: ChunkSource) -> None:
        """Write a whole new store, with ``put`` alone. ``read`` gives each chunk's values, on any thread."""

    def metadata_problems(self, manifest: Manifest) -> list[str]:
        """The faults in the files that only plain zarr or h5py reads."""
        return []

    def locate(self, chunk: Chunk) -> Extent:
        """Check a chunk's presence and size, without reading it. Raises BadBytes."""
        extent = self._extent(chunk)
        # Row arrays only grow, so a reader that opened the store earlier can use the start of a longer one.
        may_be_longer = chunk.array in ROW_ARRAYS and chunk.number == 0
        if extent.size < chunk.nbytes or (extent.size > chunk.nbytes and not may_be_longer):
            raise BadBytes(f"has {extent.size:,} bytes instead of {chunk.nbytes:,}")
        return extent

    def read(self, chunk: Chunk, digest: str | None) -> np.ndarray:
        """A chunk's values, if their checksum is ``digest``. Raises BadBytes."""
        key, start, _ = self.locate(chunk)
        values = np.empty(chunk.shape, chunk.dtype)
        if self.backend.get_into(key, start, as_bytes(values)) != digest:
            raise BadBytes("does not match its checksum (damaged, or swapped with another)")
        return values

    def snapshot(self) -> Snapshot:
        """Read the records, again if a running job replaced the manifest meanwhile."""
        data, previous = self._read_manifest(), None
        while data != previous:
            manifest = Manifest.from_bytes(data, self.address)
            journal, table = self._record_or_fault(JOURNAL), self._record_or_fault(manifest.table_file)
            data, previous = self._read_manifest(), data
        if isinstance(journal, bytes):
            manifest.replay(journal)
        if isinstance(table, bytes) and checksum(table) != manifest.table_checksum:
            table = BadBytes("does not match its checksum")
        return Snapshot(manifest, table, interrupted=isinstance(journal, bytes))

    def _record_or_fault(self, name: str) -> bytes | BadBytes:
        try:
            return self.read_record(name)
        except BadBytes as fault:
            return fault

    def _read_manifest(self) -> bytes:
        try:
            return self.read_record(MANIFEST)
        except BadBytes as fault:
            raise DamagedStoreError(
                f"{self.address} is not a store, or only part of one: its manifest {fault}. "
                "If it was copied here, copy all of it again."
            ) from None


class FolderForm(Form):
    """A form with one key for each record and chunk, all under ``root``. Only such a form can be changed."""

    def __init__(self, backend: Backend, name: str, root: str) -> None:
        super().__init__(backend, name)
        self.root, self.records, self.features = root, f"{root}/records", f"{root}/features"

    @abstractmethod
    def chunk_key(self, chunk: Chunk) -> str: ...

    @abstractmethod
    def outdated_metadata(self, manifest: Manifest) -> dict[str, bytes]:
        """The files for plain zarr or h5py that are missing or wrong, each with the bytes that it should have."""

    def unfinished_metadata(self, manifest: Manifest) -> list[str]:
        """The keys that must not exist, as they would show an unfinished feature to plain zarr or h5py."""
        return []

    def encode(self, chunk: Chunk, values: np.ndarray) -> list[bytes | memoryview]:
        """The pieces of a chunk's file."""
        return [as_bytes(values)]

    def read_record(self, name: str) -> bytes:
        return self.backend.get(f"{self.records}/{name}")

    def _extent(self, chunk: Chunk) -> Extent:
        key = self.chunk_key(chunk)
        return Extent(key, 0, self.backend.size(key))

    def write_new(self, manifest: Manifest, table: bytes, read: ChunkSource) -> None:
        def put(chunk: Chunk) -> None:
            self.backend.put(self.chunk_key(chunk), self.encode(chunk, read(chunk)))

        list(map_ahead(put, manifest.chunks(), WRITE_THREADS))
        files = {f"{self.records}/{manifest.table_file}": table, **self.outdated_metadata(manifest)}
        # The manifest comes last: without it, nothing takes the rest for a store.
        files[f"{self.records}/{MANIFEST}"] = manifest.to_bytes()
        for key, data in files.items():
            self.backend.put(key, [data])


class ZarrFolder(FolderForm):
    """Uncompressed Zarr 3 arrays, with one Zarr chunk for each block."""

    label = "zarr"

    def __init__(self, backend: Backend, name: str) -> None:
        super().__init__(backend, name, root=name)

    def chunk_key(self, chunk: Chunk) -> str:
        return f"{self.features}/{chunk.folder}/{chunk.array}/c.{chunk.number}{'.0' * (len(chunk.shape) - 1)}"

    def outdated_metadata(self, manifest: Manifest) -> dict[str, bytes]:
        nodes = {self.records: _zarr_group({}), self.features: _zarr_group({})}
        for record in manifest.finished:
            folder, layout = f"{self.features}/{record.folder}", record.layout
            nodes[f"{folder}/values"] = _zarr_array(record.values_shape, record.block(0).shape, layout.dtype)
            for name, array in record.arrays.items():
                nodes[f"{folder}/{name}"] = _zarr_array(array.shape, array.shape, array.dtype)
            nodes[folder] = _zarr_group({"positions": layout.positions or 0, "trailing": layout.trailing})
        folders = {record.name: f"features/{record.folder}" for record in manifest.finished}
        nodes[self.root] = _zarr_group({"embedstore_format": FORMAT_VERSION, "features": folders})
        return {
            f"{node}/zarr.json": json.dumps(document, indent=1).encode()
            for node, document in nodes.items()
            if self._read_metadata(node) != document
        }

    def unfinished_metadata(self, manifest: Manifest) -> list[str]:
        folders = [f"{self.features}/{record.folder}" for record in manifest.features.values() if not record.finished]
        arrays = [f"{folder}/{array}" for folder in folders for array in self.backend.list(folder)]
        return [f"{node}/zarr.json" for node in folders + arrays]

    def metadata_problems(self, manifest: Manifest) -> list[str]:
        return [f"{key.partition('/')[2]} is damaged or missing" for key in self.outdated_metadata(manifest)]

    def _read_metadata(self, node: str) -> dict[str, Any] | None:
        try:
            return json.loads(self.backend.get(f"{node}/zarr.json"))
        except (BadBytes, ValueError):
            return None


def _zarr_group(attributes: dict[str, Any]) -> dict[str, Any]:
    return {"zarr_format": 3, "node_type": "group", "attributes": attributes}


@lru_cache(256)
def _zarr_array(shape: tuple[int, ...], chunks: tuple[int, ...], dtype: str) -> dict[str, Any]:
    """Zarr's own metadata for an array, less the optional keys that differ between its versions."""
    import zarr

    files: dict[str, Any] = {}
    zarr.create_array(
        files,
        shape=shape,
        chunks=chunks,
        dtype=dtype,
        fill_value=fill_value(dtype),
        compressors=None,
        chunk_key_encoding={"name": "default", "separator": "."},
        zarr_format=3,
    )
    document = json.loads(files["zarr.json"].to_bytes())
    required = "zarr_format node_type shape data_type chunk_grid chunk_key_encoding fill_value"
    # Zarr versions differ on naming the byte order of one-byte types.
    codecs = [{"name": "bytes", "configuration": {"endian": "little"}}]
    return {key: document[key] for key in required.split()} | {"codecs": codecs}
