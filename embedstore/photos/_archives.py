"""Photos inside tars and Parquet files, which are named as if the file were a folder: ``00000.tar/000123.jpg``.

Each process keeps the index of the last few archives that it opened, so that a photo costs one read.
"""

import threading
import weakref
from collections.abc import Callable, Hashable, Mapping
from functools import lru_cache
from typing import Any, BinaryIO

from .._io.urls import Location
from ..table._files import format_suffix, is_decompressed, open_input, open_raw, stamp, temporary_copy
from ..table.formats import _parquet as parquet
from ..table.formats import _tar as tar
from ._names import is_photo, member_name

_INDEXES = 32
# Row groups and decompressed copies are dropped, the oldest first, once they take more than this.
_KEPT_BYTES = 1 << 28
_LOCK = threading.RLock()
_kept: dict[Hashable, tuple[Any, int]] = {}


def split_at_archive(path: Location) -> tuple[Location, str] | None:
    """Return the file that a path runs through, and the rest of the path. Returns None if there is no such file."""
    for parent in path.parents:
        if parent.is_file():
            return parent, member_name(str(path).removeprefix(str(parent)))
        if parent.is_dir():
            break
    return None


def open_archive(path: Location) -> "_Archive":
    """Return an archive's index. A file that is no archive has no photos, and a damaged one raises an InputError."""
    path = path.absolute()
    version = stamp(path)
    with _LOCK:
        return _indexed(path, version)


class _Archive:
    """The photos in one file. Threads may share it."""

    def __init__(self, path: Location, version: Hashable) -> None:
        self._path, self._key = path, (path, version)
        # A tar's Member, or the place of a cell in a Parquet file.
        self.photos: Mapping[str, tar.Member | parquet.Cell] = {}
        with open_input(path) as binary:
            self._compressed = is_decompressed(binary)
            is_parquet = binary.read(4) == b"PAR1"
            if is_parquet:
                self.photos = self._with_file(lambda file: parquet.photo_cells(path, file))
            elif format_suffix(path.name) == ".tar" or tar.is_tar(binary):
                self.photos = {m.name: m for m in tar.members(path, binary) if is_photo(m.name.rpartition("/")[2])}

    def read(self, name: str, most: int) -> bytes | None:
        """Return a photo's bytes, which are empty if the archive lacks them, or None for a member over ``most``."""
        place = self.photos.get(name)
        if isinstance(place, tar.Member):
            return self._with_file(place.read) if place.size <= most else None
        if place is None:
            return b""
        return _keep((self._key, place.column, place.group), lambda: self._row_group(place))[place.row].as_py() or b""

    def _row_group(self, cell: parquet.Cell) -> tuple[Any, int]:
        photos = self._with_file(lambda file: parquet.read_photos(self._path, file, cell))
        return photos, photos.nbytes

    def _with_file(self, action: Callable[[BinaryIO], Any]) -> Any:
        if not self._compressed:
            with open_raw(self._path) as file:
                return action(file)
        with _LOCK:
            return action(_keep(self._key, self._decompress).file)

    def _decompress(self) -> tuple["_Copy", int]:
        with open_input(self._path) as binary:
            copy = _Copy(temporary_copy(binary))
        return copy, copy.file.seek(0, 2)


class _Copy:
    """A temporary file that is closed when nothing refers to it any more."""

    def __init__(self, file: BinaryIO) -> None:
        self.file = file
        weakref.finalize(self, file.close)


_indexed = lru_cache(_INDEXES)(_Archive)


def _keep(key: Hashable, make: Callable[[], tuple[Any, int]]) -> Any:
    """Return what is kept under ``key``. If there is nothing, ``make`` gives it, with its size in bytes."""
    with _LOCK:
        entry = _kept.pop(key, None) or make()
        _kept[key] = entry
        # Two always stay, because threads work on both sides of the border between two row groups.
        while len(_kept) > 2 and sum(size for _, size in _kept.values()) > _KEPT_BYTES:
            del _kept[next(iter(_kept))]
        return entry[0]
