"""What every back end offers: records by name, and chunks as runs of bytes that are checked on read."""

import errno
import io
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
import xxhash

from ..errors import DamagedStoreError
from .format import JOURNAL, MANIFEST, ROW_ARRAYS, Chunk, Manifest, as_bytes, checksum

_PIECE = 512 << 10


class BadBytes(Exception):
    """A part of the store cannot be used. The text completes a sentence such as "block 3 ..."."""


class Extent(NamedTuple):
    file: Path
    offset: int
    size: int


class Snapshot(NamedTuple):
    """A store at one moment. ``table`` is Parquet, or else why it cannot be read."""

    manifest: Manifest
    table: bytes | BadBytes
    interrupted: bool


class Backend(ABC):
    def __init__(self, path: Path) -> None:
        self.path = path

    @abstractmethod
    def _record_extent(self, name: str) -> Extent: ...

    @abstractmethod
    def _chunk_extent(self, chunk: Chunk) -> Extent: ...

    def outside_problems(self, manifest: Manifest) -> list[str]:
        """Faults in the files that only plain zarr or h5py reads."""
        return []

    def locate(self, chunk: Chunk) -> Extent:
        """Check a chunk's presence and size, without reading it."""
        extent = self._chunk_extent(chunk)
        # Row arrays only grow, so a reader that opened the store earlier can use the start of a longer one.
        may_be_longer = chunk.array in ROW_ARRAYS and chunk.number == 0
        if extent.size < chunk.nbytes or (extent.size > chunk.nbytes and not may_be_longer):
            raise BadBytes(f"has {extent.size:,} bytes instead of {chunk.nbytes:,}")
        return extent

    def read(self, chunk: Chunk, digest: str | None) -> np.ndarray:
        extent = self.locate(chunk)
        values = np.empty(chunk.shape, chunk.dtype)
        if _read_into(as_bytes(values), extent) != digest:
            raise BadBytes("does not match its checksum (damaged, or swapped with another)")
        return values

    def read_record(self, name: str) -> bytes:
        extent = self._record_extent(name)
        data = bytearray(extent.size)
        _read_into(memoryview(data), extent)
        return bytes(data)

    def snapshot(self) -> Snapshot:
        """Read the records, again if a running job replaced the manifest meanwhile."""
        data, previous = self._manifest_bytes(), None
        while data != previous:
            manifest = Manifest.from_bytes(data, self.path)
            journal, table = self._attempt(JOURNAL), self._attempt(manifest.table_file)
            data, previous = self._manifest_bytes(), data
        if isinstance(journal, bytes):
            manifest.replay(journal)
        if isinstance(table, bytes) and checksum(table) != manifest.table_checksum:
            table = BadBytes("does not match its checksum")
        return Snapshot(manifest, table, interrupted=isinstance(journal, bytes))

    def _attempt(self, name: str) -> bytes | BadBytes:
        try:
            return self.read_record(name)
        except BadBytes as fault:
            return fault

    def _manifest_bytes(self) -> bytes:
        data = self._attempt(MANIFEST)
        if isinstance(data, BadBytes):
            raise DamagedStoreError(
                f"{self.path} is not a store, or only part of one: its manifest {data}. "
                "If it was copied here, copy all of it again."
            )
        return data


@contextmanager
def reading(path: Path) -> Iterator[io.BufferedReader]:
    try:
        with path.open("rb") as file:
            yield file
    except FileNotFoundError:
        raise BadBytes("is missing") from None
    except OSError as error:
        # A bad sector is damage. A lack of rights or of file descriptors is not, and must not cause a repair.
        if error.errno not in (errno.EIO, errno.EISDIR):
            raise
        raise BadBytes(f"cannot be read ({error.strerror})") from None


def _read_into(buffer: memoryview, extent: Extent) -> str:
    """Returns the checksum, taken piece by piece while each is still in the CPU's cache."""
    digest = xxhash.xxh3_64()
    with reading(extent.file) as file:
        file.seek(extent.offset)
        for start in range(0, len(buffer), _PIECE):
            piece = buffer[start : start + _PIECE]
            if file.readinto(piece) != len(piece):
                raise BadBytes("is cut short")
            digest.update(piece)
    return digest.hexdigest()
