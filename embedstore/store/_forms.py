"""Forms: how a store's records and chunks lie under a back end's keys. Zarr is here, and HDF5 in ``_hdf5``."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from functools import lru_cache
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from .._arrays.threads import cpu_count, map_ahead
from .._errors import DamagedStoreError
from ._backends import Backend, BadBytes
from ._format import FORMAT_VERSION, ROW_ARRAYS, Chunk, FeatureRecord, Kept, as_bytes, checksum, fill_value
from ._manifest import JOURNAL, MANIFEST, MIRROR, Manifest, TablePart, sealed_json

# A writing thread mostly waits for the disk, so even a small machine has four.
WRITE_THREADS = min(max(4, cpu_count()), 16)
MISMATCH = "does not match its checksum (damaged, or swapped with another)"

ChunkSource = Callable[[Chunk], np.ndarray]
PartSource = Callable[[TablePart], bytes]


class Extent(NamedTuple):
    """A range of the bytes under a key."""

    key: str
    start: int
    size: int


class Form(ABC):
    """The store called ``name`` on a back end. Subclasses say where things lie, and this class checks what is read."""

    # What `info` calls the form.
    label: str

    def __init__(self, backend: Backend, name: str) -> None:
        self.backend, self.name = backend, name
        self.address = backend.address(name)
        # Files among the records that are only in memory so far, by name. They are read as if they were stored.
        self.unwritten: dict[str, bytes] = {}

    @abstractmethod
    def read_record(self, name: str) -> bytes:
        """A file among the records, such as the manifest, by its name. Raises BadBytes."""

    @abstractmethod
    def _extent(self, chunk: Chunk) -> Extent:
        """Where a chunk's values lie, and how many bytes are there. Raises BadBytes."""

    @abstractmethod
    def write_new(self, manifest: Manifest, read_part: PartSource, read_chunk: ChunkSource) -> None:
        """Write a whole new store, with ``put`` alone. The two functions give its contents, on any thread."""

    def outdated_metadata(self, manifest: Manifest, only: Collection[str] | None = None) -> dict[str, bytes]:
        """The files for plain zarr or h5py that are missing or wrong, each with the bytes that it should have.

        The files of features that are not in ``only`` need not be checked.
        """
        return {}

    def locate(self, chunk: Chunk) -> Extent:
        """Check a chunk's presence and size, without reading it. Raises BadBytes."""
        extent = self._extent(chunk)
        if extent.size < chunk.nbytes:
            raise BadBytes(f"has {extent.size:,} bytes instead of {chunk.nbytes:,}")
        return extent

    def read(self, chunk: Chunk, digest: str | None) -> np.ndarray:
        """A chunk's values, if their checksum is ``digest``. Raises BadBytes."""
        key, start, size = self.locate(chunk)
        # Row arrays only grow, so a reader that opened the store earlier can use the start of a longer one.
        if size > chunk.nbytes and chunk.array not in ROW_ARRAYS:
            raise BadBytes(f"has {size:,} bytes instead of {chunk.nbytes:,}")
        values = np.empty(chunk.shape, chunk.dtype)
        if self.backend.get_into(key, start, as_bytes(values), digest) != digest:
            raise BadBytes(MISMATCH)
        return values

    def read_kept(self, chunk: Chunk, kept: Kept) -> np.ndarray:
        """A block as it was before it gained entries, whether or not it has them yet. Raises BadBytes."""
        key, start, _ = self.locate(chunk)
        values = np.empty(chunk.shape, chunk.dtype)
        self.backend.get_into(key, start, as_bytes(values))
        values[kept.n_entries :] = fill_value(chunk.dtype)
        if checksum(values) != kept.checksum:
            raise BadBytes(MISMATCH)
        return values

    def read_small(self, chunk: Chunk, digest: str, version: int = FORMAT_VERSION) -> np.ndarray:
        """A chunk of a small array, from whichever place has it intact. Raises BadBytes."""
        if version == 1:
            # In format 1, the next version of a small array waited as its chunk 1, where a killed job may have left it.
            with suppress(BadBytes):
                return self.read(chunk._replace(number=1), digest)
        try:
            return self.read(chunk, digest)
        except BadBytes:
            data = self.record_or_none(f"{MIRROR}/{digest}")
            if data is None or len(data) != chunk.nbytes or checksum(data) != digest:
                raise
        return np.frombuffer(data, chunk.dtype).reshape(chunk.shape).copy()

    def read_array(self, record: FeatureRecord, name: str, start: int, stop: int | None) -> np.ndarray:
        """The rows from ``start`` to ``stop`` of a small array. Raises BadBytes."""
        array = record.arrays[name]
        pieces, stop = [np.empty((0, *array.shape[1:]), array.dtype)], array.shape[0] if stop is None else stop
        for chunk, digest in record.array_chunks(name).items():
            if start < chunk.start + chunk.shape[0] and chunk.start < stop:
                values = self.read_small(chunk, digest, record.version)
                pieces.append(values[max(0, start - chunk.start) : stop - chunk.start])
        return np.concatenate(pieces)

    def read_part(self, part: TablePart) -> bytes:
        """A part of the table as Parquet, from whichever place has it intact. Raises BadBytes."""
        fault = "is missing"
        for name in (part.file, f"{MIRROR}/{part.file}"):
            if (data := self.record_or_none(name)) is not None:
                if checksum(data) == part.checksum:
                    return data
                fault = "does not match its checksum"
        raise BadBytes(fault)

    def hold_part(self, part: TablePart, data: bytes) -> TablePart:
        """Make a part of the table readable without writing it."""
        self.unwritten[part.file] = data
        return part

    def hold_arrays(self, record: FeatureRecord, arrays: Mapping[str, np.ndarray]) -> FeatureRecord:
        """A copy of ``record`` that lists these small arrays, which are made readable without writing them."""
        record = record.with_arrays(arrays)
        for name, array in arrays.items():
            for chunk, digest in record.array_chunks(name).items():
                self.unwritten[f"{MIRROR}/{digest}"] = array[chunk.start :][: chunk.capacity].tobytes()
        return record

    def record_or_none(self, name: str) -> bytes | None:
        try:
            return self.unwritten.get(name) or self.read_record(name)
        except BadBytes:
            return None

    def read_manifest(self) -> Manifest:
        """Read the manifest and the journal, again if a running job replaced the manifest meanwhile."""
        data, previous = self._manifest_bytes(), None
        while data != previous:
            manifest = Manifest.from_bytes(data, self.address)
            journals = {self.record_or_none(name) for name in manifest.copies(JOURNAL)}
            data, previous = self._manifest_bytes(known=data), data
        for journal in filter(None, journals):
            manifest.replay(journal)
        manifest.interrupted = journals != {None}
        return manifest

    def _manifest_bytes(self, known: bytes | None = None) -> bytes:
        """The manifest, or its mirror if only that is intact. ``known`` needs no second check."""
        data = self.record_or_none(MANIFEST)
        if data is None or (data != known and not sealed_json(data)):
            mirrored = self.record_or_none(f"{MIRROR}/{MANIFEST}")
            data = data if mirrored is None else mirrored
        if data is None:
            raise DamagedStoreError(
                f"{self.address} is not a store, or only part of one: its manifest is missing. "
                "If it was copied here, copy all of it again. `embedstore repair` says what can still be read."
            )
        return data


class FolderForm(Form):
    """A form with one key for each record and chunk, all under ``root``. Only such a form can be changed."""

    def __init__(self, backend: Backend, name: str, root: str) -> None:
        super().__init__(backend, name)
        self.root, self.records, self.features = root, f"{root}/records", f"{root}/features"

    @abstractmethod
    def chunk_key(self, chunk: Chunk) -> str: ...

    def unfinished_metadata(self, manifest: Manifest) -> list[str]:
        """The keys that must not exist, as they would show an unfinished feature to plain zarr or h5py."""
        return []

    @abstractmethod
    def encode(self, chunk: Chunk, values: np.ndarray) -> list[bytes | memoryview]:
        """The pieces of a chunk's file: any header, and then the values."""

    def read_record(self, name: str) -> bytes:
        return self.backend.get(f"{self.records}/{name}")

    def has_bytes(self, key: str, data: bytes) -> bool:
        """Whether the file ``key`` holds exactly ``data``."""
        try:
            return self.backend.get(key, 0, len(data) + 1) == data
        except BadBytes:
            return False

    def has_chunk(self, chunk: Chunk, values: np.ndarray) -> bool:
        """Whether a chunk's file holds exactly ``values``. Any intact header will do, as each h5py writes its own."""
        try:
            key, start, _ = self._extent(chunk)
            return self.backend.get(key, start) == bytes(self.encode(chunk, values)[-1])
        except BadBytes:
            return False

    def _extent(self, chunk: Chunk) -> Extent:
        key = self.chunk_key(chunk)
        return Extent(key, 0, self.backend.size(key))

    def write_new(self, manifest: Manifest, read_part: PartSource, read_chunk: ChunkSource) -> None:
        # Chunks with the same values share one file in the mirror.
        by_checksum = {digest: chunk for chunk, digest in manifest.small_chunks().items()}
        mirrored = {chunk: digest for digest, chunk in by_checksum.items()}

        def put(chunk: Chunk) -> None:
            values = read_chunk(chunk)
            self.backend.put(self.chunk_key(chunk), self.encode(chunk, values))
            if chunk in mirrored:
                self.backend.put(f"{self.records}/{MIRROR}/{mirrored[chunk]}", [as_bytes(values)])

        list(map_ahead(put, manifest.chunks(), WRITE_THREADS))
        for key, data in self.outdated_metadata(manifest).items():
            self.backend.put(key, [data])
        # The manifest comes last: without it, nothing takes the rest for a store.
        records = ((part.file, read_part(part)) for part in manifest.parts)
        for name, data in chain(records, [(MANIFEST, manifest.to_bytes())]):
            for copy in reversed(manifest.copies(name)):
                self.backend.put(f"{self.records}/{copy}", [data])


class ZarrFolder(FolderForm):
    """Uncompressed Zarr 3 arrays, with one Zarr chunk for each block."""

    label = "zarr"

    def __init__(self, backend: Backend, name: str) -> None:
        super().__init__(backend, name, root=name)

    def chunk_key(self, chunk: Chunk) -> str:
        return f"{self.features}/{chunk.folder}/{chunk.array}/c.{chunk.number}{'.0' * (len(chunk.shape) - 1)}"

    def encode(self, chunk: Chunk, values: np.ndarray) -> list[bytes | memoryview]:
        return [as_bytes(chunk.padded(values))]

    def outdated_metadata(self, manifest: Manifest, only: Collection[str] | None = None) -> dict[str, bytes]:
        nodes = {self.records: _zarr_group({}), self.features: _zarr_group({})}
        for record in (each for each in manifest.finished if only is None or each.name in only):
            folder, layout = f"{self.features}/{record.folder}", record.layout
            arrays = {name: (array.shape, array.capacity, array.dtype) for name, array in record.arrays.items()}
            arrays["values"] = (record.values_shape, record.capacity, layout.dtype)
            for name, (shape, capacity, dtype) in arrays.items():
                axes = {"dimension_names": _dimension_names(name, len(shape))} if manifest.version > 1 else {}
                nodes[f"{folder}/{name}"] = _zarr_array(shape, (capacity, *shape[1:]), dtype) | axes
            nodes[folder] = _zarr_group({"positions": layout.positions or 0, "trailing": layout.trailing})
        folders = {record.name: f"features/{record.folder}" for record in manifest.finished}
        nodes[self.root] = _zarr_group({"embedstore_format": manifest.version, "features": folders})
        return {
            f"{node}/zarr.json": json.dumps(document, indent=1).encode()
            for node, document in nodes.items()
            if self._read_metadata(node) != document
        }

    def unfinished_metadata(self, manifest: Manifest) -> list[str]:
        folders = [f"{self.features}/{record.folder}" for record in manifest.features.values() if not record.finished]
        arrays = [f"{folder}/{array}" for folder in folders for array in self.backend.list(folder)]
        return [f"{node}/zarr.json" for node in folders + arrays]

    def _read_metadata(self, node: str) -> dict[str, Any] | None:
        try:
            return json.loads(self.backend.get(f"{node}/zarr.json"))
        except (BadBytes, ValueError):
            return None


def _dimension_names(array: str, n_axes: int) -> list[str]:
    """The names of an array's axes, for xarray. Within a feature, axes of one name have one length."""
    first = "row" if array in ROW_ARRAYS else "entry" if array == "values" else f"{array}_0"
    return [first, *(f"{array}_{axis}" for axis in range(1, n_axes))]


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
