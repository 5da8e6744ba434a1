"""Requests to buckets and web servers, through obstore.

The library finds credentials itself. They never pass through here, and its errors, which can quote a key or a signed
address, are replaced by our own.
"""

import errno
import os
import re
import warnings
from collections.abc import Callable, Iterable
from datetime import timedelta
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

from .extras import needing
from .urls import AccessDeniedError, ObjectInfo, RemoteError, Url

Answer = TypeVar("Answer")
BUSY = (429, *range(500, 600))
# A host that has never answered is likelier to be mistyped than down, so it is given up within seconds.
_BRIEFLY = {"max_retries": 5}
_PATIENTLY = {"max_retries": 1000, "retry_timeout": timedelta(seconds=150)}
_CLIENT = {"allow_http": True, "connect_timeout": "10s", "read_timeout": "60s", "timeout": "1h"}
# S3 takes at most 10,000 parts, and each costs a request.
_MOST_PARTS, _LEAST_PART_BYTES, _UPLOADING_BYTES = 9000, 64 << 20, 256 << 20
_CREDENTIALS = {
    "s3": "The keys come from AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or the machine's role; "
    "a public bucket needs AWS_SKIP_SIGNATURE=true.",
    "gs": "The key comes from GOOGLE_APPLICATION_CREDENTIALS, or gcloud's application default login.",
    "hf": "A private or gated data set needs `hf auth login`, or HF_TOKEN.",
}
# The clients whose host has answered.
_answered: set[tuple[Any, ...]] = set()
_first_process = cache(os.getpid)


def info(url: Url) -> ObjectInfo:
    if not url.key:
        raise missing(url)
    return _info(_ask(url, lambda client: client.head(url.key)))


def has_objects(url: Url) -> bool:
    try:
        return bool(_ask(url, lambda client: next(iter(client.list(url.key or None, chunk_size=1)), None)))
    except _UnreadableKey:
        return True
    except AccessDeniedError:
        if url.is_file():  # the right to read need not include that to list
            return False
        raise


def listing(url: Url, recursive: bool) -> dict[str, ObjectInfo | None]:
    """Return the objects below a folder by their relative names. Unless ``recursive``, a folder in it has None."""

    def request(client: Any) -> dict[str, ObjectInfo | None]:
        if recursive:
            return {entry["path"]: _info(entry) for entry in client.list(url.key or None, chunk_size=1000).collect()}
        found = client.list_with_delimiter(url.key or None)
        return dict.fromkeys(found["common_prefixes"]) | {entry["path"]: _info(entry) for entry in found["objects"]}

    try:
        found = _ask(url, request)
    except _UnreadableKey:
        found = _listing_by_pyarrow(url, recursive)
    # Consoles and Spark mark a folder with an empty object of its name.
    folders = {url.key, *(key.rpartition("/")[0] for key in found)}
    return {key[len(url.key) :].lstrip("/"): entry for key, entry in found.items() if key not in folders}


def _listing_by_pyarrow(url: Url, recursive: bool) -> dict[str, ObjectInfo | None]:
    """List a folder that holds a key with ``//``, on which obstore gives up. This costs a request for each object."""
    from pyarrow import fs

    settings = {"anonymous": _is_anonymous(), "endpoint_override": os.environ.get("AWS_ENDPOINT_URL")}
    system = fs.S3FileSystem(**settings) if url.scheme == "s3" else fs.GcsFileSystem()
    found: dict[str, ObjectInfo | None] = {}
    for entry in system.get_file_info(fs.FileSelector(f"{url.host}/{url.key}", recursive=recursive)):
        key = entry.path.removeprefix(f"{url.host}/")
        if "" not in key.split("/"):
            found[key] = info(Url(url.scheme, url.host, key)) if entry.is_file else None
        elif entry.is_file:
            warnings.warn(f"The object '{key}' in {url.host} is not read, as its name holds '//'.", stacklevel=2)
    return found


def fetch(url: Url, file: BinaryIO, part: tuple[int, int] | None, address: str = "") -> ObjectInfo:
    """Write an object, or a range of its bytes, to a new ``file``. They may lie at another web ``address``."""

    def request(client: Any) -> ObjectInfo:
        answer = client.get("" if address else url.key, options={"range": part} if part else {})
        found = _info(answer.meta)
        file.seek(0)
        file.writelines(answer.stream())
        return found

    return _ask(url, request, address=address)


def write(url: Url, content: bytes | Path | Iterable[bytes | memoryview], size: int) -> None:
    part = max(_LEAST_PART_BYTES, -(-size // _MOST_PARTS))
    at_once = max(2, _UPLOADING_BYTES // part)
    _ask(url, lambda client: client.put(url.key, content, chunk_size=part, max_concurrency=at_once), writing=True)


def delete(url: Url) -> None:
    _ask(url, lambda client: client.delete(url.key), writing=True)


def _ask(url: Url, request: Callable[[Any], Answer], writing: bool = False, address: str = "") -> Answer:
    """Call ``request`` with obstore's client for ``url``, or for the web ``address`` that holds its bytes."""
    with needing("remote", str(url)):
        # The package itself, since threads that begin with different modules of it can deadlock on its import.
        import obstore
    # A forked process has none of obstore's threads, so it would wait for them for ever.
    if _first_process() != os.getpid():
        raise RemoteError(
            f"{url} cannot be read in a forked process. Give the DataLoader multiprocessing_context='spawn', "
            "or start the processes with multiprocessing.get_context('spawn')."
        )
    settings = tuple(sorted(item for item in os.environ.items() if item[0].startswith(("AWS_", "GOOGLE_"))))
    host = (address or f"{url.scheme}://{url.host}", settings)
    patient = writing or bool(address) or host in _answered
    try:
        answer = request(_client(*host, patient))
    except FileNotFoundError:
        _answered.add(host)
        if writing:
            raise RemoteError(f"There is no bucket '{url.host}' to write {url} in. Create it first.") from None
        raise missing(url) from None
    except obstore.exceptions.InvalidPathError:
        raise _UnreadableKey(f"{url} has a name that cannot be asked for. Rename it.") from None
    except obstore.exceptions.BaseError as error:
        # obstore tells the status only in its message.
        found = re.search(r"status code: (\d{3})", str(error))
        denied = isinstance(error, obstore.exceptions.PermissionDeniedError | obstore.exceptions.UnauthenticatedError)
        code = 403 if denied else int(found[1]) if found else None
        if patient or code not in BUSY:
            raise refusal(url, code, str(error)) from None
        _answered.add(host)
        return _ask(url, request)
    _answered.add(host)
    return answer


def missing(url: Url) -> FileNotFoundError:
    return FileNotFoundError(errno.ENOENT, "No such object", str(url))


def refusal(url: Url, status: int | None, details: str = "") -> RemoteError:
    """Return the error for an HTTP status, or for no answer. It quotes none of the library's ``details``."""
    credentials = _CREDENTIALS.get(url.scheme, "")
    if status in (401, 403):
        return AccessDeniedError(f"Access to {url} was denied. {credentials or 'Only public files can be read.'}")
    if status in BUSY:
        message = f"The server of {url} is busy or down: it answered {status} for two minutes. Try again later."
    elif "NoSuchBucket" in details:
        message = f"There is no bucket '{url.host}', which {url} names. Check the name."
    elif "Range request not supported" in details:
        message = f"The server of {url} does not send parts of files. Download it first."
    elif status or "redirect without LOCATION" in details:
        where = "AWS_REGION and AWS_ENDPOINT_URL" if url.scheme == "s3" else "the address"
        message = f"The server answered a request for {url} with {status or 'a redirect'}. Check {where}."
    else:
        message = f"{url} could not be reached, or the connection was lost. Check it, and try again. {credentials}"
    return RemoteError(message.strip())


class _UnreadableKey(RemoteError):
    """A key that obstore refuses, such as one with ``//``."""


def _info(entry: dict[str, Any]) -> ObjectInfo:
    return ObjectInfo(entry["size"], (entry["e_tag"] or str(entry["last_modified"])).removeprefix("W/").strip('"'))


def _is_anonymous() -> bool:
    """Unlike Amazon's own tools, obstore would ask the machine for a role even when that is turned off."""
    has_key = any(name.startswith(("AWS_ACCESS_KEY_ID", "AWS_WEB_IDENTITY", "AWS_CONTAINER")) for name in os.environ)
    true = {name for name, value in os.environ.items() if value.lower() == "true"}
    return "AWS_SKIP_SIGNATURE" in true or ("AWS_EC2_METADATA_DISABLED" in true and not has_key)


@lru_cache(32)
def _client(address: str, settings: tuple[tuple[str, str], ...], patient: bool) -> Any:
    """A client, which keeps its connections open. It reads ``settings`` from the environment when it is made."""
    from obstore.store import GCSStore, HTTPStore, S3Store

    options: dict[str, Any] = {"client_options": _CLIENT, "retry_config": _PATIENTLY if patient else _BRIEFLY}
    scheme, _, host = address.partition("://")
    if scheme == "s3":
        return S3Store(host, skip_signature=_is_anonymous(), **options)
    return GCSStore(host, **options) if scheme == "gs" else HTTPStore(address, **options)
