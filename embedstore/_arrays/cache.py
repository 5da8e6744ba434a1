"""A bounded cache of arrays on disk. Every entry is checked, so whatever goes wrong with it costs only time."""

import contextlib
import os
import re
import threading
import uuid
from collections.abc import Callable
from pathlib import Path

import numpy as np
import platformdirs
import xxhash
from numpy.typing import DTypeLike

from .. import __version__
from .._io.atomic import whole_file
from .ranges import parse_size

_DEFAULT_SIZE = "4GB"
# The folder may be one that holds the user's own files, which must never be evicted.
_ENTRY_NAME = re.compile(r"[0-9a-f]{32}\.(array|partial)")
_writing = threading.Lock()


def cached(
    key: tuple[object, ...], shape: tuple[int, ...], dtype: DTypeLike, compute: Callable[[], np.ndarray]
) -> np.ndarray:
    """The array that ``compute()`` returns, or returned before for ``key``. A key that holds None is never cached."""
    array = read_cached(key, shape, dtype)
    if array is None:
        array = np.ascontiguousarray(compute(), dtype)
        write_cached(key, array)
    return array


def read_cached(key: tuple[object, ...], shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray | None:
    """The array that was written for ``key``, or None if it is absent or damaged."""
    path = _path(key, shape, dtype)
    try:
        with path.open("rb") as file:
            array = np.empty(shape, dtype)
            if file.readinto(array.data) != array.nbytes or file.read(17) != _checksum(path, array):
                return None
    except OSError:
        return None
    with contextlib.suppress(OSError):
        os.utime(path)
    return array


def write_cached(key: tuple[object, ...], array: np.ndarray) -> None:
    """Keep a contiguous array for ``key``, unless the key holds None or there is no room."""
    limit = parse_size(os.environ.get("EMBEDSTORE_CACHE_SIZE") or _DEFAULT_SIZE)
    if None in key or array.nbytes > limit // 2:
        return
    path = _path(key, array.shape, array.dtype)
    # One at a time, or each thread would count on the same room.
    with _writing, contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        _evict(path.parent, limit - array.nbytes)
        with whole_file(path, path.with_name(f"{uuid.uuid4().hex}.partial")) as draft, draft.open("xb") as file:
            file.writelines([array.data, _checksum(path, array)])


def _path(key: tuple[object, ...], shape: tuple[int, ...], dtype: DTypeLike) -> Path:
    folder = Path(os.environ.get("EMBEDSTORE_CACHE") or platformdirs.user_cache_dir("embedstore"))
    described = repr((__version__, key, shape, np.dtype(dtype).descr))
    return folder / f"{xxhash.xxh3_128_hexdigest(described.encode())}.array"


def _checksum(path: Path, array: np.ndarray) -> bytes:
    """The digest of an entry. It is seeded by the name, so that an entry under another's name fails too."""
    return xxhash.xxh3_128_digest(array.data, int(path.name[:16], 16))


def _evict(folder: Path, keep_bytes: int) -> None:
    """Delete the entries used longest ago until the rest fit in ``keep_bytes``."""
    entries = [(path.stat(), path) for path in folder.iterdir() if _ENTRY_NAME.fullmatch(path.name)]
    for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime_ns):
        keep_bytes -= status.st_size
        if keep_bytes < 0:
            path.unlink(missing_ok=True)
