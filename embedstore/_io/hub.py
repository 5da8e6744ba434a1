"""Data sets on the Hugging Face hub, at ``hf://datasets/OWNER/NAME@REVISION/PATH``.

huggingface_hub knows the user's token and the revisions, and remembers its listings. The hub limits the calls to its
resolver, so each large file is resolved once, and its ranges are then asked of the server that the resolver named.
"""

import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

from . import buckets
from .extras import needing
from .urls import AccessDeniedError, ObjectInfo, Url

with needing("remote", "A data set at hf://"):
    from huggingface_hub import HfFileSystem, get_hf_file_metadata, hf_hub_download


def info(url: Url) -> ObjectInfo:
    if (entry := _entry(url))["type"] != "file":
        raise buckets.missing(url)
    return _info(entry)


def has_objects(url: Url) -> bool:
    with suppress(FileNotFoundError):
        return _entry(url)["type"] == "directory"
    return False


def listing(url: Url, recursive: bool) -> dict[str, ObjectInfo | None]:
    if not has_objects(url):
        return {}
    with _asking(url) as hub:
        folder = hub.resolve_path(str(url)).unresolve()
        entries = hub.find(folder, detail=True).values() if recursive else hub.ls(folder)
        return {each["name"][len(folder) + 1 :]: _info(each) if each["type"] == "file" else None for each in entries}


def read(url: Url, start: int, stop: int, expected: ObjectInfo | None) -> bytes:
    found = info(url)
    if not _entry(url)["lfs"]:
        with _small_file(url, found).open("rb") as file:
            file.seek(start)
            return file.read(stop - start if expected else -1)
    options = buckets.byte_range(start, stop, expected)
    return _ask_for_large_file(url, found, lambda client: bytes(client.get("", options=options).bytes()))


def download(url: Url, path: Path) -> ObjectInfo:
    found = info(url)
    if _entry(url)["lfs"]:
        _ask_for_large_file(url, found, lambda client: buckets.save(client.get(""), path))
    else:
        shutil.copyfile(_small_file(url, found), path)
    return found


def _ask_for_large_file(url: Url, found: ObjectInfo, request: Callable[[Any], buckets.Answer]) -> buckets.Answer:
    # The address is signed, and expires within hours.
    with suppress(AccessDeniedError):
        return buckets.ask(url, request, address=_address(url, found))
    _address.cache_clear()
    return buckets.ask(url, request, address=_address(url, found))


def _entry(url: Url) -> dict[str, Any]:
    if "/" not in url.key:
        raise buckets.missing(url)
    with _asking(url) as hub:
        return hub.info(str(url))


def _info(entry: dict[str, Any]) -> ObjectInfo:
    return ObjectInfo(entry["size"], entry["blob_id"])


@lru_cache(1024)
def _small_file(url: Url, expected: ObjectInfo) -> Path:
    """Download a file that the resolver serves itself. Such a file has at most 10 MB."""
    with _asking(url) as hub:
        place = hub.resolve_path(str(url))
        path = Path(hf_hub_download(place.repo_id, place.path_in_repo, repo_type="dataset", revision=place.revision))
    _require_unchanged(url, path.stat().st_size, expected)
    return path


@lru_cache(1024)
def _address(url: Url, expected: ObjectInfo) -> str:
    with _asking(url) as hub:
        # Without this header, a file in Xet storage is described and not redirected.
        found = get_hf_file_metadata(hub.url(str(url)), headers={"Accept": "*/*"}, retry_on_errors=True)
    _require_unchanged(url, found.size, expected)
    return found.location


def _require_unchanged(url: Url, size: int | None, expected: ObjectInfo) -> None:
    if size not in (None, expected.size):
        HfFileSystem().invalidate_cache()
        raise buckets.changed(url)


@contextmanager
def _asking(url: Url) -> Iterator[HfFileSystem]:
    """Yield the hub, and replace its errors, whose types differ between its versions, by ours."""
    try:
        yield HfFileSystem()
    except Exception as error:
        response = getattr(error.__cause__ or error, "response", None) or getattr(error, "response", None)
        status = getattr(response, "status_code", None)
        if status == 404 or (status is None and isinstance(error, FileNotFoundError)):
            raise buckets.missing(url) from None
        raise buckets.refusal(url, status) from None
