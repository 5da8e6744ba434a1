"""Objects at ``s3://``, ``gs://``, ``hf://`` and ``https://`` addresses, named and read as files are.

The requests are made by ``buckets`` or by ``hub``, which have the same functions for reading.
"""

import io
import os
import re
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from importlib import import_module
from pathlib import Path, PurePosixPath
from types import ModuleType
from typing import Any, BinaryIO, Literal, NamedTuple
from urllib.parse import unquote

from .._errors import EmbedstoreError, InputError

_URL = re.compile(r"([a-z][a-z0-9+]+)://([^/]*)(.*)", re.IGNORECASE | re.DOTALL)
_SCHEMES, _WEB_SCHEMES = ("s3", "gs", "hf", "https", "http"), ("https", "http")
_LEAST_READ_BYTES, _MOST_READ_BYTES = 64 << 10, 8 << 20


class RemoteError(EmbedstoreError):
    """A request to a bucket or a server was refused, or got no answer."""


class AccessDeniedError(RemoteError):
    """A server refused a key. Some, such as S3 and CloudFront, answer the same for an object that is not there."""


class ObjectInfo(NamedTuple):
    """An object's size in bytes, and a text that changes whenever the object is written again."""

    size: int
    version: str


@dataclass(frozen=True, order=True)
class Url:
    """An object, or a folder of objects, with those parts of `pathlib.Path`'s interface that have a meaning there."""

    scheme: str
    # A bucket, a web server, or "datasets" on the hub.
    host: str
    key: str
    # A local copy of the object, which is read in its place, and what the server said of the object.
    copy: tuple[Path, ObjectInfo] | None = field(default=None, compare=False)

    def __str__(self) -> str:
        key = self.key if self.has_folders else self.key.replace("%", "%25").replace("?", "%3F")
        return f"{self.scheme}://{self.host}/{key}".removesuffix("/")

    __fspath__ = __str__

    def __truediv__(self, name: str | os.PathLike[str]) -> "Url":
        return Url(self.scheme, self.host, _clean_key(f"{self.key}/{os.fspath(name)}"))

    @property
    def name(self) -> str:
        return self.key.rpartition("/")[2]

    @property
    def stem(self) -> str:
        return PurePosixPath(self.key).stem

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.key).suffix

    @property
    def parent(self) -> "Url":
        return Url(self.scheme, self.host, self.key.rpartition("/")[0])

    @property
    def parents(self) -> list["Url"]:
        return [self.parent, *self.parent.parents] if self.key else []

    @property
    def in_bucket(self) -> bool:
        """Whether objects can be written here."""
        return self.scheme in ("s3", "gs")

    @property
    def has_folders(self) -> bool:
        """Whether folders can be listed here, which a web server does not allow."""
        return self.scheme not in _WEB_SCHEMES

    def with_name(self, name: str) -> "Url":
        return self.parent / name

    def relative_to(self, folder: str | os.PathLike[str]) -> PurePosixPath:
        return PurePosixPath(str(self)).relative_to(os.fspath(folder))

    def absolute(self) -> "Url":
        return self

    resolve = absolute

    def exists(self) -> bool:
        return self.is_file() or self.is_dir()

    def is_file(self) -> bool:
        with suppress(FileNotFoundError):
            return bool(self.info())
        return False

    def is_dir(self) -> bool:
        return self.has_folders and not self.copy and self._service.has_objects(self)

    def info(self) -> ObjectInfo:
        """The object's size and version. Like every read, raises FileNotFoundError if there is no such object."""
        return self.copy[1] if self.copy else self._service.info(self)

    def walk(self) -> Iterator[tuple[str, ObjectInfo]]:
        """Yield the relative name of each object below this folder, at any depth, with its size and version."""
        return ((name, info) for name, info in self._listing(recursive=True).items() if info)

    def glob(self, pattern: str) -> Iterator[tuple[str, bool]]:
        """Yield the relative name of each match, and whether it is a folder.

        ``**`` spans folders. Up to that, only the folders that can hold a match are listed.
        """
        first, _, rest = pattern.partition("/")
        if first == "**":
            files = {tuple(name.split("/")) for name, _ in self.walk()}
            paths = {parts[:depth] for parts in files for depth in range(1, len(parts) + 1)}
            yield from (("/".join(path), path not in files) for path in paths if _matches(path, pattern.split("/")))
            return
        for name, info in self._listing(recursive=False).items():
            if fnmatchcase(name, first) and not rest:
                yield name, info is None
            elif fnmatchcase(name, first) and info is None:
                yield from ((f"{name}/{inner}", is_folder) for inner, is_folder in (self / name).glob(rest))

    def read_range(self, start: int, stop: int, info: ObjectInfo) -> bytes:
        """The bytes from ``start`` up to ``stop``, at least one, of the object that ``info`` described."""
        # Some servers answer a range of the whole object as if none had been asked for, which obstore refuses.
        if self._service.fetch(self, file := io.BytesIO(), (start, stop) if stop - start < info.size else None) != info:
            raise RemoteError(f"{self} changed while it was being read. Run the same command again.")
        return file.getvalue()

    def read_bytes(self) -> bytes:
        self._service.fetch(self, file := io.BytesIO(), None)
        return file.getvalue()

    def open(self, mode: Literal["rb"] = "rb") -> BinaryIO:
        """Open the object to read it. Only the parts that are read are fetched."""
        return self.copy[0].open("rb") if self.copy else io.BufferedReader(_ObjectFile(self))

    @contextmanager
    def downloaded(self) -> Iterator["Url"]:
        """Fetch the whole object in one request, and yield this URL as one that then opens without any."""
        with tempfile.TemporaryDirectory() as folder:
            with (path := Path(folder, "object")).open("wb") as file:
                info = self._service.fetch(self, file, None)
            yield replace(self, copy=(path, info))

    def write(self, content: bytes | Path | Iterable[bytes | memoryview], size: int = 0) -> None:
        """Store bytes, a local file, or pieces of about ``size`` bytes in all. The object appears only when whole."""
        self.require_bucket()
        self._service.write(self, content, content.stat().st_size if isinstance(content, Path) else size)

    def unlink(self) -> None:
        self._service.delete(self)

    def require_bucket(self) -> None:
        if not self.in_bucket:
            raise InputError(f"{self} can only be read. Write to a local path, or to s3:// or gs://.")

    def _listing(self, recursive: bool) -> dict[str, ObjectInfo | None]:
        if not self.has_folders:
            raise InputError(f"{self} cannot be listed, as a web server has no folders. Name each file.")
        return self._service.listing(self, recursive)

    @property
    def _service(self) -> ModuleType:
        return import_module(".hub" if self.scheme == "hf" else ".buckets", __package__)


# A file or a folder, on disk or at a URL.
Location = Path | Url


def locate(name: str | os.PathLike[str]) -> Location:
    """The path or the URL that a user's name stands for. Nothing is asked of the disk or the network."""
    if isinstance(name, Url):
        return name
    if not isinstance(name, str) or not (match := _URL.match(name)):
        path = Path(name).expanduser()
        if path.parts and path.parts[0] in [f"{scheme}:" for scheme in _SCHEMES]:
            raise InputError(f"A URL needs two slashes after '{path.parts[0]}'. Give it as text: a Path drops one.")
        return path
    scheme, host, key = match[1].lower(), match[2], match[3]
    if scheme not in _SCHEMES:
        raise InputError(f"A URL starts with s3://, gs://, hf:// or https://, not with {scheme}://.")
    # Such a URL is not quoted, here or later, since stores and reports record the names that they were given.
    if not re.fullmatch(r"[\w.-]*(:\d+)?|\[[\da-f:]+\](:\d+)?", host) or (scheme in _WEB_SCHEMES and "?" in name):
        raise InputError(
            f"A {scheme}:// URL cannot hold a user name, a password or a query, which may be secret. "
            "Give a bucket's keys in the environment, or download the file first."
        )
    if not host or (scheme == "hf" and (host != "datasets" or "/" not in key.strip("/"))):
        raise InputError(f"{name} names no bucket, server or data set, as s3://BUCKET and hf://datasets/OWNER/NAME do.")
    return Url(scheme, host, _clean_key(unquote(key) if scheme in _WEB_SCHEMES else key))


def local_path(name: str | os.PathLike[str], what: str) -> Path:
    """The path that a user's name stands for. ``what`` is something that cannot be at a URL, such as "A judge"."""
    if isinstance(path := locate(name), Url):
        raise InputError(f"{what} must be on a local disk, and {path} is a URL. Give a local path.")
    return path


def _clean_key(key: str) -> str:
    parts = [part for part in key.split("/") if part not in ("", ".")]
    if ".." in parts:
        raise InputError(f"'{key}' cannot be part of a URL, as it goes up a folder with '..'.")
    return "/".join(parts)


def _matches(parts: Sequence[str], patterns: Sequence[str]) -> bool:
    if patterns and patterns[0] == "**":
        return any(_matches(parts[start:], patterns[1:]) for start in range(len(parts) + 1))
    if not parts or not patterns:
        return not parts and not patterns
    return fnmatchcase(parts[0], patterns[0]) and _matches(parts[1:], patterns[1:])


class _ObjectFile(io.RawIOBase):
    """An object as a seekable file. Requests grow while it is read in order, as each one costs a round trip."""

    def __init__(self, url: Url) -> None:
        self._url, self._info = url, url.info()
        self._position, self._fetched_from, self._fetched = 0, 0, memoryview(b"")

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._info.size}[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        if self._position >= self._info.size:
            return 0
        offset = self._position - self._fetched_from
        if not 0 <= offset < len(self._fetched):
            # A tar's headers lie between its photos, and reading through one costs less than another request.
            skip = _MOST_READ_BYTES if self._url.suffix == ".tar" else _LEAST_READ_BYTES
            in_order = 0 <= offset - len(self._fetched) < skip
            ahead = min(2 * len(self._fetched), _MOST_READ_BYTES) if in_order else 0
            stop = min(self._info.size, self._position + max(len(buffer), ahead, _LEAST_READ_BYTES))
            self._fetched = memoryview(self._url.read_range(self._position, stop, self._info))
            self._fetched_from, offset = self._position, 0
        piece = self._fetched[offset : offset + len(buffer)]
        buffer[: len(piece)] = piece
        self._position += len(piece)
        return len(piece)
