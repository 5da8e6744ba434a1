"""Photos inside tars and Parquet files, which are named as if the file were a folder: ``00000.tar/000123.jpg``.

Each process keeps the index of the last few archives that it opened, so that a photo costs one read.
"""

import re
import threading
from collections.abc import Callable, Hashable, Mapping
from functools import lru_cache
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import pyarrow as pa

from .._errors import InputError
from .._io.urls import Location, Url
from ..table._files import first_bytes, format_suffix, is_decompressed, is_file, open_input, stamp, temporary_copy
from ..table._shards import ARCHIVE_SUFFIXES
from ..table.formats import _parquet as parquet
from ..table.formats import _tar as tar
from ._names import is_photo

# Row groups, decompressed copies and spans of remote tars are dropped, the oldest first, once they take more than this.
_KEPT_BYTES = 1 << 28
_LEAST_SPAN_BYTES, _MOST_SPAN_BYTES = 1 << 20, 1 << 24
_kept: dict[Hashable, Any] = {}
# Threads that need the same thing wait for the first of them to get it.
_lock_for = lru_cache(1024)(lambda key: threading.Lock())
_EVICTING = threading.Lock()


class Archive(NamedTuple):
    """A file that may hold photos, with its `stamp`. Threads may share it, and it can be sent to workers."""

    path: Location
    version: Any
    compressed: bool

    @classmethod
    def at(cls, path: Location) -> "Archive | None":
        """The file at ``path``, if there is one. A server is asked only about names such as archives have."""
        if (isinstance(path, Url) and format_suffix(path.name) not in ARCHIVE_SUFFIXES) or not is_file(path):
            return None
        with open_input(path) as binary:
            return cls(path.absolute(), stamp(path), is_decompressed(binary))

    @property
    def photos(self) -> Mapping[str, tar.Member | parquet.PhotoCell]:
        """Where each photo lies. A file that is no archive has none, and a damaged one raises an InputError."""
        with _lock_for((self, "index")):
            return _index(self)

    def open(self) -> BinaryIO:
        """Open it to be read in any order. A compressed one is read from a temporary copy."""
        return pa.BufferReader(_keep(_decompressed, self)) if self.compressed else self.path.open("rb")


class ArchivedPhoto(NamedTuple):
    """A photo in an archive."""

    archive: Archive
    name: str

    def __str__(self) -> str:
        return str(self.archive.path / self.name)

    def read_bytes(self) -> bytes:
        archive, place = self.archive, self.archive.photos[self.name]
        if isinstance(place, parquet.PhotoCell):
            return _keep(_row_group, archive, place._replace(row=0))[place.row].as_py() or b""
        if not isinstance(archive.path, Url) or archive.compressed:
            with archive.open() as file:
                return place.read(file)
        # A remote tar is fetched in spans of several photos, so that neighbours share a request.
        step = min(max(_LEAST_SPAN_BYTES, 4 * archive.version.size // len(archive.photos)), _MOST_SPAN_BYTES)
        start, stop = place.offset, place.offset + place.size
        spans = {at: _keep(_span, archive, at, at + step) for at in range(start - start % step, stop, step)}
        return b"".join(span[max(0, start - at) : stop - at] for at, span in spans.items())


@lru_cache(32)
def _index(archive: Archive) -> Mapping[str, tar.Member | parquet.PhotoCell]:
    with open_input(path := archive.path) as binary:
        if (start := first_bytes(binary)).startswith(b"PAR1"):
            with archive.open() as file:
                return parquet.photo_cells(path, file)
        is_tar = format_suffix(path.name) == ".tar" or re.match(tar.SIGNATURE, start)
        members = tar.members(path, binary) if is_tar else []
    photos: dict[str, tar.Member] = {}
    for member in members:
        if is_photo(member.name.rpartition("/")[2]) and photos.setdefault(member.name, member) is not member:
            raise InputError(f"{path} has two members named {member.name!r}. Give each photo a name of its own.")
    return photos


def _span(archive: Any, start: int, stop: int) -> memoryview:
    return memoryview(archive.path.read_range(start, min(stop, archive.version.size), archive.version))


def _row_group(archive: Archive, cell: parquet.PhotoCell) -> pa.ChunkedArray:
    with archive.open() as file:
        return parquet.read_photos(archive.path, file, cell)


def _decompressed(archive: Archive) -> np.ndarray:
    with open_input(archive.path) as binary, temporary_copy(binary) as copy:
        return np.memmap(copy, mode="r")


def _keep(make: Callable[..., Any], *key: Hashable) -> Any:
    """Return the array ``make(*key)``, which is kept for the next call."""
    with _lock_for(key):
        if (array := _kept.get(key)) is None:
            array = make(*key)
        with _EVICTING:
            _kept[key] = _kept.pop(key, array)
            # Four always stay, because hashing and decoding may each be at a border between two row groups.
            while len(_kept) > 4 and sum(each.nbytes for each in _kept.values()) > _KEPT_BYTES:
                del _kept[next(iter(_kept))]
    return array
