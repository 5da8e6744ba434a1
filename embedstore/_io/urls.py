"""Objects at ``s3://``, ``gs://`` and ``https://`` addresses, named and read as files are.

This is the only module that talks to object storage, which it does through obstore. The library finds credentials
itself. They never pass through here, and its errors, which can quote a key, are replaced by our own.
"""

import errno
import io
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import lru_cache
from pathlib import Path, PurePosixPath
from typing import Any, BinaryIO, NamedTuple
from urllib.parse import unquote

from .._errors import EmbedstoreError, InputError

_URL = re.compile(r"([a-z][a-z0-9+]+)://([^/]*)(.*)", re.IGNORECASE | re.DOTALL)
_BUCKET_SCHEMES, _WEB_SCHEMES = ("s3", "gs"), ("https", "http")
_RETRIES = {"max_retries": 7, "retry_timeout": timedelta(minutes=2)}
_CLIENT = {"allow_http": True, "connect_timeout": "10s", "read_timeout": "60s", "timeout": "1h"}
_LEAST_READ_BYTES, _MOST_READ_BYTES = 64 << 10, 8 << 20


class RemoteError(EmbedstoreError):
    """A request that was refused, or got no answer. It is no OSError, which readers take for a damaged file."""


class ObjectInfo(NamedTuple):
    """An object's size in bytes, and a text that changes whenever the object is written again."""

    size: int
    version: str


@dataclass(frozen=True, order=True)
class Url:
    """An object, or a folder of objects, with those parts of `pathlib.Path`'s interface that have a meaning there."""

    scheme: str
    # A bucket, or a web server.
    host: str
    key: str

    def __str__(self) -> str:
        key = self.key if self.in_bucket else self.key.replace("%", "%25").replace("?", "%3F")
        return f"{self.scheme}://{self.host}/{key}".removesuffix("/")

    __fspath__ = __str__

    def __truediv__(self, name: str | os.PathLike[str]) -> "Url":
        return replace(self, key=_clean_key(f"{self.key}/{os.fspath(name)}"))

    @property
    def name(self) -> str:
        return PurePosixPath(self.key).name

    @property
    def stem(self) -> str:
        return PurePosixPath(self.key).stem

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.key).suffix

    @property
    def parent(self) -> "Url":
        return replace(self, key=self.key.rpartition("/")[0])

    @property
    def parents(self) -> list["Url"]:
        return [self.parent, *self.parent.parents] if self.key else []

    @property
    def in_bucket(self) -> bool:
        """Whether folders can be listed and objects written. A web server allows neither."""
        return self.scheme in _BUCKET_SCHEMES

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
        try:
            self.info()
        except FileNotFoundError:
            return False
        return True

    def is_dir(self) -> bool:
        return self.in_bucket and next(self.walk(), None) is not None

    def info(self) -> ObjectInfo:
        """The object's size and version. Like every read, raises FileNotFoundError if there is no such object."""
        with self._request() as client:
            if not self.key:
                raise FileNotFoundError
            return _info(client.head(self.key))

    def walk(self) -> Iterator[tuple[str, ObjectInfo]]:
        """Yield the relative name of each object below this folder, at any depth, with its size and version."""
        if not self.in_bucket:
            raise InputError(f"{self} cannot be listed, as a web server has no folders. Name each file.")
        with self._request() as client:
            for page in client.list(self.key or None, chunk_size=1000):
                for entry in page:
                    yield entry["path"][len(self.key) :].lstrip("/"), _info(entry)

    def read_range(self, start: int, stop: int, info: ObjectInfo) -> bytes:
        """The bytes from ``start`` up to ``stop``, at least one, of the object that ``info`` described."""
        with self._request() as client:
            # Some servers answer a range of the whole object as if none had been asked for, which obstore refuses.
            answer = client.get(self.key, options={} if stop - start == info.size else {"range": (start, stop)})
            if _info(answer.meta).version != info.version:
                raise RemoteError(f"{self} changed while it was being read. Run the same command again.")
            return bytes(answer.bytes())

    def read_bytes(self) -> bytes:
        with self._request() as client:
            return bytes(client.get(self.key).bytes())

    def open(self, mode: str = "rb") -> BinaryIO:
        """Open the object to read it. Only the parts that are read are fetched."""
        if mode != "rb":
            raise ValueError(f"An object opens as 'rb' only, not as {mode!r}.")
        return io.BufferedReader(_ObjectFile(self))

    def write(self, content: bytes | Path | Iterable[bytes | memoryview]) -> None:
        """Store bytes, a local file, or pieces end to end. The object appears only when it is whole."""
        self.require_bucket()
        with self._request(writing=True) as client:
            client.put(self.key, content)

    def unlink(self) -> None:
        with self._request(writing=True) as client:
            client.delete(self.key)

    def require_bucket(self) -> None:
        if not self.in_bucket:
            raise InputError(f"{self} can only be read. Write to a local path, or to s3:// or gs://.")

    @contextmanager
    def _request(self, writing: bool = False) -> Iterator[Any]:
        """Yield obstore's client for the host, and turn its errors into ones that name the cause and no secret."""
        try:
            # The package itself, since threads that begin with different modules of it can deadlock on its import.
            import obstore
        except ImportError:
            raise EmbedstoreError(f'{self} needs the `remote` extra: pip install ".[remote]" in a clone.') from None
        settings = tuple(sorted(item for item in os.environ.items() if item[0].startswith(("AWS_", "GOOGLE_"))))
        try:
            yield _client(self.scheme, self.host, settings)
        except FileNotFoundError:
            if writing:
                raise RemoteError(f"There is no bucket '{self.host}' to write {self} in. Create it first.") from None
            raise FileNotFoundError(errno.ENOENT, "No such object", str(self)) from None
        except obstore.exceptions.BaseError as error:
            raise RemoteError(self._explain(error)) from None

    def _explain(self, error: Exception) -> str:
        text = str(error)
        status = re.search(r"status code: (\d{3}[A-Za-z ]*)", text)
        if "NoSuchBucket" in text:
            return f"There is no bucket '{self.host}', which {self} names. Check the name."
        if type(error).__name__ in ("PermissionDeniedError", "UnauthenticatedError") or (
            status and status[1].startswith(("401", "403"))
        ):
            return f"Access to {self} was denied. {_CREDENTIALS.get(self.scheme, 'Only public files can be read.')}"
        if "Range request not supported" in text:
            return f"The server of {self} does not send parts of files. Download it first."
        if status or "redirect without LOCATION" in text:
            answer = status[1].strip() if status else "a redirect"
            where = "AWS_REGION and AWS_ENDPOINT_URL" if self.scheme == "s3" else "the address"
            return f"The server answered a request for {self} with {answer}. Check {where}, or try again later."
        return (
            f"{self} could not be reached, or the connection was lost. Check the network and the address, and run "
            f"the same command again. {_CREDENTIALS.get(self.scheme, '')}"
        ).strip()


_CREDENTIALS = {
    "s3": "The keys come from AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or the machine's role; "
    "a public bucket needs AWS_SKIP_SIGNATURE=true.",
    "gs": "The key comes from GOOGLE_APPLICATION_CREDENTIALS, or gcloud's application default login.",
}

# A file or a folder, on disk or at a URL.
Location = Path | Url


def locate(name: str | os.PathLike[str]) -> Location:
    """The path or the URL that a user's name stands for. Nothing is asked of the disk or the network."""
    if isinstance(name, Url):
        return name
    if not isinstance(name, str) or not (match := _URL.match(name)):
        path = Path(name).expanduser()
        if path.parts and path.parts[0] in [f"{scheme}:" for scheme in (*_BUCKET_SCHEMES, *_WEB_SCHEMES)]:
            raise InputError(f"A URL needs two slashes after '{path.parts[0]}'. Give it as text: a Path drops one.")
        return path
    scheme, host, key = match[1].lower(), match[2], match[3]
    if scheme not in (*_BUCKET_SCHEMES, *_WEB_SCHEMES):
        raise InputError(f"A URL starts with s3://, gs:// or https://, not with {scheme}://.")
    # Such a URL is not quoted, here or later, since stores and reports record the names that they were given.
    if not re.fullmatch(r"[\w.-]*(:\d+)?|\[[\da-f:]+\](:\d+)?", host) or (scheme in _WEB_SCHEMES and "?" in name):
        raise InputError(
            f"A {scheme}:// URL cannot hold a user name, a password or a query, which may be secret. "
            "Give a bucket's keys in the environment, or download the file first."
        )
    if not host:
        raise InputError(f"{name} names no bucket or server.")
    return Url(scheme, host, _clean_key(unquote(key) if scheme in _WEB_SCHEMES else key))


def local_path(name: str | os.PathLike[str], what: str) -> Path:
    """The path that a user's name stands for. ``what`` is something that cannot be at a URL, such as "A judge"."""
    path = locate(name)
    if isinstance(path, Url):
        raise InputError(f"{what} must be on a local disk, and {path} is a URL. Give a local path.")
    return path


def _clean_key(key: str) -> str:
    parts = [part for part in key.split("/") if part not in ("", ".")]
    if ".." in parts:
        raise InputError(f"'{key}' cannot be part of a URL, as it goes up a folder with '..'.")
    return "/".join(parts)


def _info(entry: dict[str, Any]) -> ObjectInfo:
    return ObjectInfo(entry["size"], (entry["e_tag"] or str(entry["last_modified"])).removeprefix("W/").strip('"'))


@lru_cache(16)
def _client(scheme: str, host: str, settings: tuple[tuple[str, str], ...]) -> Any:
    """A client, which keeps its connections open. It reads ``settings`` from the environment when it is made."""
    from obstore.store import GCSStore, HTTPStore, S3Store

    options: dict[str, Any] = {"client_options": _CLIENT, "retry_config": _RETRIES}
    if scheme in _WEB_SCHEMES:
        return HTTPStore(f"{scheme}://{host}", **options)
    if scheme == "gs":
        return GCSStore(host, **options)
    # Unlike Amazon's own tools, obstore would still ask the machine for a role when it has no other key.
    if dict(settings).get("AWS_EC2_METADATA_DISABLED", "").lower() == "true" and not any(
        name.startswith(("AWS_ACCESS_KEY_ID", "AWS_WEB_IDENTITY", "AWS_CONTAINER")) for name, _ in settings
    ):
        options["skip_signature"] = True
    return S3Store(host, **options)


class _ObjectFile(io.RawIOBase):
    """An object as a seekable file. Requests grow while it is read in order, as each one costs a round trip."""

    def __init__(self, url: Url) -> None:
        self._url, self._info = url, url.info()
        self._size = self._info.size
        self._position, self._fetched_from, self._fetched = 0, 0, memoryview(b"")

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._size}[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        if self._position >= self._size:
            return 0
        offset = self._position - self._fetched_from
        if not 0 <= offset < len(self._fetched):
            in_order = 0 <= offset - len(self._fetched) < _LEAST_READ_BYTES
            ahead = min(2 * len(self._fetched), _MOST_READ_BYTES) if in_order else 0
            stop = min(self._size, self._position + max(len(buffer), ahead, _LEAST_READ_BYTES))
            self._fetched = memoryview(self._url.read_range(self._position, stop, self._info))
            self._fetched_from, offset = self._position, 0
        piece = self._fetched[offset : offset + len(buffer)]
        buffer[: len(piece)] = piece
        self._position += len(piece)
        return len(piece)
