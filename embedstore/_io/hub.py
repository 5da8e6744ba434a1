"""Data sets on the Hugging Face hub, at ``hf://datasets/OWNER/NAME@REVISION/PATH``.

huggingface_hub knows the user's token and the revisions, and remembers its listings. The hub limits the calls to its
resolver, so each large file is resolved once, and its ranges are then asked of the server that the resolver named.
"""

import time
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, BinaryIO

from . import buckets
from .extras import needing
from .urls import AccessDeniedError, ObjectInfo, Url

with needing("remote", "A data set at hf://"):
    from huggingface_hub import HfFileSystem, get_hf_file_metadata, hf_hub_download

# The seconds between the tries at a busy hub, which add up to over two minutes.
_WAITS = (0.5, 1, 2, 4, 8, *[15] * 9)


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
    folder = _ask(url, lambda hub: hub.resolve_path(str(url)).unresolve())
    entries = _ask(url, lambda hub: hub.find(folder, detail=True).values() if recursive else hub.ls(folder))
    return {each["name"][len(folder) + 1 :]: _info(each) if each["type"] == "file" else None for each in entries}


def fetch(url: Url, file: BinaryIO, part: tuple[int, int] | None) -> ObjectInfo:
    if isinstance(place := _resolved(url, listed := info(url)), Path):
        size = place.stat().st_size
        start, stop = part or (0, size)
        with place.open("rb") as downloaded:
            downloaded.seek(start)
            file.write(downloaded.read(stop - start))
    else:
        try:
            size = buckets.fetch(url, file, part, place).size
        except AccessDeniedError:  # the address is signed, and expires within hours
            _resolved.cache_clear()
            size = buckets.fetch(url, file, part, str(_resolved(url, listed))).size
    if size != listed.size:
        HfFileSystem().invalidate_cache()
    return listed._replace(size=size)


def _entry(url: Url) -> dict[str, Any]:
    if "/" not in url.key:
        raise buckets.missing(url)
    return _ask(url, lambda hub: hub.info(str(url)))


def _info(entry: dict[str, Any]) -> ObjectInfo:
    return ObjectInfo(entry["size"], entry["blob_id"])


@lru_cache(1024)
def _resolved(url: Url, version: ObjectInfo) -> str | Path:
    """The address of a large file. Any other has at most 10 MB, and is downloaded, as the resolver serves it itself."""
    if _entry(url)["lfs"]:
        # Without this header, a file in Xet storage is described and not redirected.
        resolve = partial(get_hf_file_metadata, headers={"Accept": "*/*"}, retry_on_errors=True)
        return _ask(url, lambda hub: resolve(hub.url(str(url))).location)
    place = _ask(url, lambda hub: hub.resolve_path(str(url)))
    download = partial(hf_hub_download, place.repo_id, place.path_in_repo, repo_type="dataset", revision=place.revision)
    return Path(_ask(url, lambda _: download()))


def _ask(url: Url, request: Callable[[Any], Any], waits: tuple[float, ...] = _WAITS) -> Any:
    """Call ``request`` with the hub, and replace its errors, whose types differ between its versions, by ours."""
    try:
        return request(HfFileSystem())
    except Exception as error:
        response = getattr(error.__cause__ or error, "response", None) or getattr(error, "response", None)
        status = getattr(response, "status_code", None)
        if status == 404 or (status is None and type(error) is FileNotFoundError):
            raise buckets.missing(url) from None
        if not waits or status not in buckets.BUSY:
            raise buckets.refusal(url, status) from None
    time.sleep(waits[0])
    return _ask(url, request, waits[1:])
