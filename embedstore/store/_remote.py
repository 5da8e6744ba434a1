"""The back end for stores at URLs: blocks are fetched as they are needed, and a copy to a bucket resumes."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

import numpy as np

from .._arrays.cache import cached
from .._errors import InputError
from .._io.urls import AccessDeniedError, ObjectInfo, Url
from ._backends import Backend, BadBytes, Pieces
from ._format import checksum
from ._manifest import JOURNAL


class RemoteBackend(Backend):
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

    def get_into(self, key: str, start: int, buffer: memoryview, expected: str | None = None) -> str:
        """Fill ``buffer`` from the cache on disk, or else fetch it. Only bytes with the expected checksum are kept."""

        def fetch() -> np.ndarray:
            if Backend.get_into(self, key, start, buffer) != expected and expected is not None:
                raise _NotAsExpected
            return np.frombuffer(buffer, np.uint8)

        # With the object's version in the key, the cache cannot hide that the object has changed since.
        entry = ("block", self.address(key), self._info(key), start, expected)
        with suppress(_NotAsExpected):
            buffer[:] = cached(entry, (len(buffer),), np.uint8, fetch).data
        return checksum(buffer)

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


class _NotAsExpected(Exception):
    """Fetched bytes have another checksum than the store recorded, so they must stay out of the cache."""


@contextmanager
def _missing_as_damage(key: str) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise BadBytes("is missing") from None
    except AccessDeniedError:
        # Some servers deny a key that is not there, and a store at rest has no journal.
        if not key.endswith(f"/{JOURNAL}"):
            raise
        raise BadBytes("is missing") from None


def unfinished_marker(url: Url) -> Url:
    """The object that stands beside a store while it is being copied to a bucket."""
    return url.with_name(f"{url.name}.partial")


@contextmanager
def uploading(url: Url, roots: list[Url], contents: str, size: int) -> Iterator[RemoteBackend]:
    """Yield the back end to write the store ``url`` with, whose objects will lie under ``roots``.

    A bucket cannot rename a draft into place. The store is written where it will stay, and counts as one once its
    manifest is there. Meanwhile a marker holds ``contents``, a digest of the whole copy, so only that copy resumes.
    """
    marker = unfinished_marker(url)
    if not marker.is_file():
        marker.write(contents.encode())
    elif marker.read_bytes() != contents.encode():
        raise InputError(
            f"{url} holds part of another copy. Choose another name, or delete all that starts with {url} first."
        )
    uploaded = {f"{root.name}/{name}" for root in roots for name, _ in root.walk()}
    yield RemoteBackend(url.parent, frozenset(uploaded), size)
    marker.unlink()
