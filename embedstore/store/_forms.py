"""Forms: how a store's records and chunks lie under a back end's keys. Zarr is here, and HDF5 in ``_hdf5``."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from contextlib import suppress
from itertools import chain
from typing import Any

import numpy as np

from .._arrays.threads import cpu_count, map_ahead
from .._errors import DamagedStoreError
from ._backends import MISMATCH, Backend, BadBytes
from ._format import FORMAT_VERSION, MIRROR, ROW_ARRAYS, Chunk, as_bytes, checksum, fill_value
from ._manifest import JOURNAL, MANIFEST, Manifest, TablePart, is_sealed

# A writing thread mostly waits for the disk, so even a small machine has four.
WRITE_THREADS = min(max(4, cpu_count()), 16)
BLOCKS_SUFFIX = ".blocks"

ChunkSource = Callable[[Chunk], np.ndarray]
PartSource = Callable[[TablePart], bytes]
# A key, and the start and size of a range of its bytes.
Extent = tuple[str, int, int]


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

    def locate(self, chunk: Chunk) -> Extent:
        """Check a chunk's presence and size, without reading it. Raises BadBytes."""
        key, start, size = self._extent(chunk)
        if size < chunk.nbytes:
            raise BadBytes(f"has {size:,} bytes instead of {chunk.nbytes:,}")
        return key, start, size

    def read(self, chunk: Chunk, digest: str | None, n_kept: int | None = None) -> np.ndarray:
        """A chunk's values, if their checksum is ``digest``. Raises BadBytes.

        With ``n_kept``, a block is read as it was with that many entries, whether or not it has gained more.
        """
        key, start, size = self.locate(chunk)
        values = np.empty(chunk.shape, chunk.dtype)
        self.backend.get_into(key, start, as_bytes(values), digest if n_kept is None else None)
        if n_kept is not None:
            values[n_kept:] = fill_value(chunk.dtype)
        # Row arrays only grow, so a reader that opened the store earlier can use the start of a longer one.
        elif size > chunk.nbytes and chunk.array not in ROW_ARRAYS:
            raise BadBytes(f"has {size:,} bytes instead of {chunk.nbytes:,}")
        if checksum(values) != digest:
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

    def read_part(self, part: TablePart) -> bytes:
        """A part of the table as Parquet, from whichever place has it intact."""
        for name in (part.file, f"{MIRROR}/{part.file}"):
            if (data := self.record_or_none(name)) and part.file.endswith(f"-{checksum(data)}.parquet"):
                return data
        raise DamagedStoreError(
            f"{self.address}: the table of rows ({part.file}) is damaged or missing. If another job has changed it, "
            "open the store again, and otherwise run `embedstore repair`."
        )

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
        for name in (MANIFEST, f"{MIRROR}/{MANIFEST}"):
            if (data := self.record_or_none(name)) and (data == known or is_sealed(data)):
                return data
        raise DamagedStoreError(
            f"{self.address} is not a store, or only part of one: its manifest is missing or damaged. "
            "If it was copied here, copy all of it again. `embedstore repair` says what can still be read."
        )


class FolderForm(Form):
    """A form with one key for each record and chunk, all under ``root``. Only such a form can be changed."""

    def __init__(self, backend: Backend, name: str) -> None:
        super().__init__(backend, name)
        self.root = name + BLOCKS_SUFFIX if name.endswith(".h5") else name
        self.records, self.features = f"{self.root}/records", f"{self.root}/features"

    @abstractmethod
    def chunk_key(self, chunk: Chunk) -> str: ...

    @abstractmethod
    def outdated_metadata(self, manifest: Manifest, only: Collection[str] | None = None) -> dict[str, bytes]:
        """The right bytes of the files for plain zarr or h5py that are wrong, if only for the features in ``only``."""

    def unfinished_metadata(self, manifest: Manifest) -> list[str]:
        """The keys that must not exist, as they would show an unfinished feature to plain zarr or h5py."""
        return []

    @abstractmethod
    def encode(self, chunk: Chunk, values: np.ndarray) -> list[bytes | memoryview]:
        """The pieces of a chunk's file: any header, and then the values."""

    def read_record(self, name: str) -> bytes:
        return self.backend.get(f"{self.records}/{name}")

    def has_chunk(self, chunk: Chunk, values: np.ndarray) -> bool:
        """Whether a chunk's file holds exactly ``values``. Any intact header will do, as each h5py writes its own."""
        try:
            key, start, _ = self._extent(chunk)
            return self.backend.get(key, start) == bytes(self.encode(chunk, values)[-1])
        except BadBytes:
            return False

    def _extent(self, chunk: Chunk) -> Extent:
        key = self.chunk_key(chunk)
        return key, 0, self.backend.size(key)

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
                # For xarray. Within a feature, axes of one name have one length.
                first = "row" if name in ROW_ARRAYS else "entry" if name == "values" else f"{name}_0"
                names = [first, *(f"{name}_{axis}" for axis in range(1, len(shape)))]
                axes = {"dimension_names": names} if manifest.version > 1 else {}
                nodes[f"{folder}/{name}"] = _zarr_array(shape, (capacity, *shape[1:]), dtype) | axes
            nodes[folder] = _zarr_group({"positions": layout.positions or 0, "trailing": layout.trailing})
        folders = {record.name: f"features/{record.folder}" for record in manifest.finished}
        nodes[self.root] = _zarr_group({"embedstore_format": manifest.version, "features": folders})
        for node in list(nodes):
            with suppress(BadBytes, ValueError):
                if json.loads(self.backend.get(f"{node}/zarr.json")) == nodes[node]:
                    del nodes[node]
        return {f"{node}/zarr.json": json.dumps(document, indent=1).encode() for node, document in nodes.items()}

    def unfinished_metadata(self, manifest: Manifest) -> list[str]:
        folders = [f"{self.features}/{record.folder}" for record in manifest.features.values() if not record.finished]
        arrays = [f"{folder}/{array}" for folder in folders for array in self.backend.list(folder)]
        return [f"{node}/zarr.json" for node in folders + arrays]


def _zarr_group(attributes: dict[str, Any]) -> dict[str, Any]:
    return {"zarr_format": 3, "node_type": "group", "attributes": attributes}


def _zarr_array(shape: tuple[int, ...], chunks: tuple[int, ...], dtype: str) -> dict[str, Any]:
    """The keys that Zarr 3 requires of an array's metadata."""
    return {
        "zarr_format": 3,
        "node_type": "array",
        "shape": list(shape),
        "data_type": dtype,
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": list(chunks)}},
        "chunk_key_encoding": {"name": "default", "configuration": {"separator": "."}},
        "fill_value": {"f": "NaN", "c": ["NaN", 0.0]}.get(np.dtype(dtype).kind, fill_value(dtype).item()),
        "codecs": [{"name": "bytes", "configuration": {"endian": "little"}}],
    }
