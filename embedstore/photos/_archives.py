"""Photos inside tars and Parquet files, which are named as if the file were a folder: ``00000.tar/000123.jpg``.

Each process keeps the index of the last few archives that it opened, so that a photo costs one read.
"""

import threading
import weakref
from collections.abc import Callable, Hashable, Mapping
from functools import lru_cache
from typing import Any, BinaryIO, NamedTuple

from .._io.urls import Location
from ..table._files import format_suffix, is_decompressed, open_input, open_raw, stamp, temporary_copy
from ..table.formats import _parquet as parquet
from ..table.formats import _tar as tar
from ._names import is_photo

_INDEXES = 32
# Row groups and decompressed copies are dropped, the oldest first, once they take more than this.
_KEPT_BYTES = 1 << 28
_LOCK = threading.RLock()
_kept: dict[Hashable, tuple[Any, int]] = {}


class Archive(NamedTuple):
    """A file that may hold photos, with its `stamp`. Threads may share it, and it can be sent to workers."""

    path: Location
    version: Hashable

    @classmethod
    def at(cls, path: Location) -> "Archive":
        return cls(path.absolute(), stamp(path))

    @property
    def photos(self) -> Mapping[str, tar.Member | parquet.Cell]:
        """Where each photo lies. A file that is no archive has none, and a damaged one raises an InputError."""
        with _LOCK:
            return _index(self)[0]

    def read(self, name: str, most: int) -> bytes | None:
        """Return a photo's bytes, which are empty if the archive lacks them, or None for a member over ``most``."""
        with _LOCK:
            photos, compressed = _index(self)
        if (place := photos.get(name)) is None:
            return b""
        if isinstance(place, tar.Member):
            return _with_file(self, compressed, place.read) if place.size <= most else None

        def row_group() -> tuple[Any, int]:
            cells = _with_file(self, compressed, lambda file: parquet.read_photos(self.path, file, place))
            return cells, cells.nbytes

        return _keep((self, place.column, place.group), row_group)[place.row].as_py() or b""


class ArchivedPhoto(NamedTuple):
    """A photo in an archive."""

    archive: Archive
    name: str

    def __str__(self) -> str:
        return str(self.archive.path / self.name)


@lru_cache(_INDEXES)
def _index(archive: Archive) -> tuple[Mapping[str, tar.Member | parquet.Cell], bool]:
    """Return the places of an archive's photos, and whether it is compressed."""
    with open_input(path := archive.path) as binary:
        compressed = is_decompressed(binary)
        if binary.read(4) == b"PAR1":
            return _with_file(archive, compressed, lambda file: parquet.photo_cells(path, file)), compressed
        members = tar.members(path, binary) if format_suffix(path.name) == ".tar" or tar.is_tar(binary) else []
        return {member.name: member for member in members if is_photo(member.name.rpartition("/")[2])}, compressed


def _with_file(archive: Archive, compressed: bool, action: Callable[[BinaryIO], Any]) -> Any:
    """Call ``action`` with the archive's file, or if that is compressed, with a copy that can be read in any order."""

    def decompressed() -> tuple[_Copy, int]:
        with open_input(archive.path) as binary:
            copy = _Copy(temporary_copy(binary))
        return copy, copy.file.seek(0, 2)

    if not compressed:
        with open_raw(archive.path) as file:
            return action(file)
    with _LOCK:
        return action(_keep(archive, decompressed).file)


class _Copy:
    """A temporary file that is closed when nothing refers to it any more."""

    def __init__(self, file: BinaryIO) -> None:
        self.file = file
        weakref.finalize(self, file.close)


def _keep(key: Hashable, make: Callable[[], tuple[Any, int]]) -> Any:
    """Return what is kept under ``key``. If there is nothing, ``make`` gives it, with its size in bytes."""
    with _LOCK:
        entry = _kept.pop(key, None) or make()
        _kept[key] = entry
        # Two always stay, because threads work on both sides of the border between two row groups.
        while len(_kept) > 2 and sum(size for _, size in _kept.values()) > _KEPT_BYTES:
            del _kept[next(iter(_kept))]
        return entry[0]
