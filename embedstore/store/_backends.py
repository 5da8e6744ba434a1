"""Back ends: places that keep bytes under keys, and know nothing of what the bytes mean.

A key is a relative name with forward slashes, such as ``coco.zarr/records/manifest.json``. Both back ends get, put and
list by key, which is enough to read a store and to write a whole new one. Changing a store in place also needs renames,
appends and a lock, which only :class:`LocalBackend` has. Both are safe on several threads, and picklable.
"""

import errno
import io
import os
import shutil
import stat
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

import numpy as np

from .._arrays.cache import cached
from .._arrays.ranges import format_size
from .._errors import InputError
from .._io.atomic import sync_folder
from .._io.locks import locked
from .._io.urls import AccessDeniedError, ObjectInfo, Url
from ._format import checksum
from ._manifest import JOURNAL

MISMATCH = "does not match its checksum (damaged, or swapped with another)"

Pieces = Iterable[bytes | memoryview]


class BadBytes(Exception):
    """A part of the store is missing or damaged. The text completes a sentence such as "block 3 ...".

    A job recomputes what raises this, so a passing failure, such as a lack of rights, must raise something else.
    """


class LocalBackend:
    """The files under a folder.

    The first part of a key, which names a store, may be a link. Below it, no link is followed out of the store.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        # Resolving takes as long as reading a small block, so each folder that is read from is resolved once.
        self._checked_folders: set[str] = set()

    def address(self, key: str) -> str:
        """The full name of a key, as the user would write it."""
        return os.path.join(self._folder, key)

    def size(self, key: str) -> int:
        """The number of bytes under a key. Raises BadBytes if the key is missing."""
        folder = key.rpartition("/")[0]
        try:
            status = os.lstat(self.address(key))
            if stat.S_ISLNK(status.st_mode) or folder not in self._checked_folders:
                if folder and (self._leads_out(folder) or self._leads_out(key)):
                    raise BadBytes("is a link that leads out of the store")
                self._checked_folders.add(folder)
                status = os.stat(self.address(key))
        except (FileNotFoundError, NotADirectoryError):
            raise BadBytes("is missing") from None
        if not stat.S_ISREG(status.st_mode):
            raise BadBytes("is not a file")
        return status.st_size

    def get(self, key: str, start: int = 0, size: int | None = None) -> bytes:
        """The bytes from ``start`` on, up to ``size`` of them. Raises BadBytes if the key is missing."""
        with self._reading(key, start) as (file, left):
            return file.read(left if size is None else min(size, left))

    def get_into(self, key: str, start: int, buffer: memoryview, expected: str | None = None) -> None:
        """Fill ``buffer`` from ``start`` on. The caller checks it: ``expected`` is only for a back end that caches."""
        with self._reading(key, start) as (file, _):
            if file.readinto(buffer) != len(buffer):
                raise BadBytes("is cut short")

    def put(self, key: str, pieces: Pieces) -> None:
        """Store the pieces, end to end, under a new key."""
        self.make_folder(key.rpartition("/")[0])
        self.create(key, pieces)

    def list(self, prefix: str) -> list[str]:
        """The names one level below ``prefix``. A prefix that does not exist has none."""
        try:
            return os.listdir(self.address(prefix))
        except (FileNotFoundError, NotADirectoryError):
            return []

    def create(self, key: str, pieces: Pieces) -> None:
        """Write a new file in a folder that exists, and sync it."""
        with open(self.address(key), "xb") as file:
            file.writelines(pieces)
            file.flush()
            os.fsync(file.fileno())

    def append(self, key: str, data: bytes) -> None:
        """Add to the end of a file. It outlasts a power cut only after :meth:`sync`."""
        with open(self.address(key), "ab") as file:
            file.write(data)

    def sync(self, key: str) -> None:
        """Make what was added to a file, or the renames in a folder, outlast a power cut."""
        if os.path.isdir(self.address(key)):
            sync_folder(self.address(key))
        else:
            with open(self.address(key), "ab") as file:
                os.fsync(file.fileno())

    def rename(self, targets: dict[str, str], sync: bool = True) -> None:
        """Give each file its target's key, in order, in place of any file there."""
        folders = {target.rpartition("/")[0] for target in targets.values()}
        for folder in folders:
            self.make_folder(folder)
        for source, target in targets.items():
            os.replace(self.address(source), self.address(target))
        for folder in folders if sync else ():
            self.sync(folder)

    def exists(self, key: str) -> bool:
        return self._inside(key).exists()

    def delete(self, key: str) -> None:
        """Delete a file or a whole folder, if it is there."""
        if (path := self._inside(key)).is_dir():
            shutil.rmtree(path, ignore_errors=True)
        elif path.exists():
            path.unlink()

    def make_folder(self, key: str) -> None:
        path = self._inside(key)
        if not path.is_dir():
            if key:
                self.make_folder(key.rpartition("/")[0])
            path.mkdir(exist_ok=True)
            sync_folder(path.parent)

    def lock(self, key: str, store: str) -> AbstractContextManager[None]:
        """Hold the lock file ``key``. Errors name ``store``."""
        self.make_folder(key.rpartition("/")[0])
        return locked(self._inside(key), store)

    @contextmanager
    def _reading(self, key: str, start: int) -> Iterator[tuple[io.BufferedReader, int]]:
        """Yield the file, open at ``start``, and the number of bytes left in it."""
        self.size(key)
        try:
            with open(self.address(key), "rb") as file:
                file.seek(start)
                # Asked of the open file, as a writer may have replaced the one that was just checked.
                yield file, max(0, os.fstat(file.fileno()).st_size - start)
        except FileNotFoundError:
            raise BadBytes("is missing") from None
        except OSError as error:
            # A bad sector is damage. A lack of rights or of file descriptors is not.
            if error.errno != errno.EIO:
                raise
            raise BadBytes(f"cannot be read ({error.strerror})") from None

    def _leads_out(self, key: str) -> bool:
        store = self._folder / key.partition("/")[0]
        return not (self._folder / key).resolve().is_relative_to(store.resolve())

    def _inside(self, key: str) -> Path:
        """The path of a key, unless writing there would follow a link out of the store."""
        if self._leads_out(key):
            raise InputError(
                f"{self.address(key)} is a link that leads out of the store. Replace it with what it names."
            )
        return self._folder / key


class RemoteBackend:
    """The objects below a URL. Keys in ``uploaded`` were put by an earlier run of the same copy, and are skipped.

    No object that is put has many more than ``most_bytes``, which decides the size of an upload's parts.
    """

    def __init__(self, folder: Url, uploaded: frozenset[str] = frozenset(), most_bytes: int = 0) -> None:
        self._folder, self._uploaded, self._most_bytes = folder, uploaded, most_bytes
        self._objects: dict[str, ObjectInfo] = {}
        self._listed: set[str] = set()

    def address(self, key: str) -> str:
        return str(self._folder / key)

    def size(self, key: str) -> int:
        return self._info(key).size

    def get(self, key: str, start: int = 0, size: int | None = None) -> bytes:
        with _missing_as_damage(key):
            if not start and size is None:
                return (self._folder / key).read_bytes()
            stop = self.size(key) if size is None else min(start + size, self.size(key))
            return (self._folder / key).read_range(start, stop, self._info(key)) if start < stop else b""

    def get_into(self, key: str, start: int, buffer: memoryview, expected: str | None = None) -> None:
        """Fill ``buffer`` from the cache on disk, or else fetch it. Only bytes with the expected checksum are kept."""

        def fetch() -> np.ndarray:
            if len(data := self.get(key, start, len(buffer))) != len(buffer):
                raise BadBytes("is cut short")
            if expected not in (checksum(data), None):
                raise BadBytes(MISMATCH)
            return np.frombuffer(data, np.uint8)

        # With the object's version in the key, the cache cannot hide that the object has changed since.
        entry = ("block", self.address(key), self._info(key), start, expected)
        buffer[:] = cached(entry, (len(buffer),), np.uint8, fetch).data

    def put(self, key: str, pieces: Pieces) -> None:
        if key not in self._uploaded:
            # Pieces that are in memory already go in one request. Others stream, as the parts of one upload.
            (self._folder / key).write(b"".join(pieces) if isinstance(pieces, list) else pieces, self._most_bytes)

    def list(self, prefix: str) -> list[str]:
        if not self._folder.has_folders:
            return []
        return sorted({name.partition("/")[0] for name, _ in (self._folder / prefix).walk()})

    def _info(self, key: str) -> ObjectInfo:
        """An object's size and version. One listing answers for all the blocks of a feature."""
        folder = key.rpartition("/")[0]
        if self._folder.has_folders and folder.endswith("/values") and folder not in self._listed:
            with suppress(AccessDeniedError):  # the right to read need not include that to list
                self._objects.update({f"{folder}/{name}": info for name, info in (self._folder / folder).walk()})
            self._listed.add(folder)
        if key not in self._objects:
            with _missing_as_damage(key):
                self._objects[key] = (self._folder / key).info()
        return self._objects[key]


Backend = LocalBackend | RemoteBackend


@contextmanager
def _missing_as_damage(key: str) -> Iterator[None]:
    try:
        yield
    except (FileNotFoundError, AccessDeniedError) as error:
        # Some servers deny a key that is not there, and a store at rest has no journal.
        if isinstance(error, AccessDeniedError) and not key.endswith(f"/{JOURNAL}"):
            raise
        raise BadBytes("is missing") from None


def check_space(path: str | Path, needed: int) -> int:
    """Return the free bytes on the disk where ``path`` is or will be. Refuses if they are fewer than ``needed``."""
    path = Path(path)
    nearest = next(place for place in (path, *path.parents) if place.exists())
    if nearest != path and not nearest.is_dir():
        raise InputError(f"{path} cannot be made, as {nearest} is a file. Choose another place.")
    free = shutil.disk_usage(nearest).free
    if needed > free:
        raise InputError(
            f"{path} needs {format_size(needed)} more, and its disk has {format_size(free)} free. "
            "Free some space, choose another place, or store fewer features."
        )
    return free
