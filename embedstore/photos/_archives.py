"""Photos inside tars and Parquet files, which are named as if the file were a folder: ``00000.tar/000123.jpg``.

Each process keeps the index of the last few archives that it opened, so that a photo costs one read.
"""

import threading
from collections.abc import Callable, Hashable, Mapping
from functools import lru_cache
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import pyarrow as pa

from .._errors import InputError
from .._io.urls import Location, ObjectInfo, Url
from ..table._files import format_suffix, is_decompressed, open_input, open_raw, stamp, temporary_copy
from ..table.formats import _parquet as parquet
from ..table.formats import _tar as tar
from ._names import is_photo

_INDEXES = 32
# Row groups and decompressed copies are dropped, the oldest first, once they take more than this.
_KEPT_BYTES = 1 << 28
# A remote tar is read in pieces of this size, which take little longer than the smallest.
_SPAN_BYTES = 1 << 20
_LOCK = threading.RLock()
_kept: dict[Hashable, Any] = {}


class Archive(NamedTuple):
    """A file that may hold photos, with its `stamp`. Threads may share it, and it can be sent to workers."""

    path: Location
    version: tuple[int, Any]
    compressed: bool

    @classmethod
    def at(cls, path: Location) -> "Archive":
        with open_input(path) as binary:
            return cls(path.absolute(), stamp(path), is_decompressed(binary))

    @property
    def photos(self) -> Mapping[str, tar.Member | parquet.Cell]:
        """Where each photo lies. A file that is no archive has none, and a damaged one raises an InputError."""
        with _LOCK:
            return _index(self)

    def read(self, name: str) -> bytes:
        """Return the bytes of one of its photos."""
        if isinstance(place := self.photos[name], tar.Member):
            if isinstance(self.path, Url) and not self.compressed:
                return _remote_bytes(self.path, ObjectInfo(*self.version), place.offset, place.offset + place.size)
            with _opened(self) as file:
                return place.read(file)

        def row_group() -> pa.ChunkedArray:
            with _opened(self) as file:
                return parquet.read_photos(self.path, file, place)

        return _keep((self, place.column, place.group), row_group)[place.row].as_py() or b""


class ArchivedPhoto(NamedTuple):
    """A photo in an archive."""

    archive: Archive
    name: str

    def __str__(self) -> str:
        return str(self.archive.path / self.name)


@lru_cache(_INDEXES)
def _index(archive: Archive) -> Mapping[str, tar.Member | parquet.Cell]:
    with open_input(path := archive.path) as binary:
        if binary.read(4) == b"PAR1":
            with _opened(archive) as file:
                return parquet.photo_cells(path, file)
        members = tar.members(path, binary) if format_suffix(path.name) == ".tar" or tar.is_tar(binary) else []
    photos: dict[str, tar.Member] = {}
    for member in members:
        if is_photo(member.name.rpartition("/")[2]) and photos.setdefault(member.name, member) is not member:
            raise InputError(f"{path} has two members named {member.name!r}. Give each photo a name of its own.")
    return photos


def _remote_bytes(url: Url, info: ObjectInfo, start: int, stop: int) -> bytes:
    """Read some bytes with one request, or with none if a neighbour's request has brought them along."""
    first = start - start % _SPAN_BYTES
    if stop > first + _SPAN_BYTES:
        return url.read_range(start, stop, info)
    return _span(url, first, min(first + _SPAN_BYTES, info.size), info)[start - first : stop - first]


_span = lru_cache(_KEPT_BYTES // _SPAN_BYTES)(Url.read_range)


def _opened(archive: Archive) -> BinaryIO:
    """Open an archive to be read in any order. A compressed one is read from a temporary copy."""

    def decompressed() -> np.ndarray:
        with open_input(archive.path) as binary, temporary_copy(binary) as copy:
            return np.memmap(copy, mode="r")

    return pa.BufferReader(_keep(archive, decompressed)) if archive.compressed else open_raw(archive.path)


def _keep(key: Hashable, make: Callable[[], Any]) -> Any:
    """Return the array that is kept under ``key``. If there is none, ``make`` gives it."""
    with _LOCK:
        _kept[key] = _kept.pop(key) if key in _kept else make()
        # Four always stay, because hashing and decoding may each be at a border between two row groups.
        while len(_kept) > 4 and sum(array.nbytes for array in _kept.values()) > _KEPT_BYTES:
            del _kept[next(iter(_kept))]
        return _kept[key]
