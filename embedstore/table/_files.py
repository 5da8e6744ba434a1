"""Listing and opening input files. Every table and photo is reached through these functions."""

import glob
import io
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Hashable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa

from .._errors import InputError
from .._io.urls import Location, Url

COMPRESSED_SUFFIXES = (".gz", ".zst", ".zstd")
# A zstd file that was compressed in parallel starts with a skippable frame.
_COMPRESSIONS = {"gzip": rb"\x1f\x8b", "zstd": rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18"}
_BUFFER_BYTES = 1 << 20


def is_file(path: Location) -> bool:
    """Return whether there is such a file. A name that no file can have, such as a very long one, is no error."""
    return path.is_file() if isinstance(path, Url) else os.path.isfile(path)


def open_raw(path: Location) -> BinaryIO:
    """Open a file's bytes as they are stored."""
    return path.open("rb")


def stamp(path: Location) -> tuple[int, Hashable]:
    """Return a file's size, and a value that changes when it is written again, even with its old date."""
    if isinstance(path, Url):
        return path.info()
    status = path.stat()
    return status.st_size, (status.st_mtime_ns, status.st_ctime_ns)


def walk(folder: Location) -> Iterator[str]:
    """Yield the relative path of each file under a folder, leaving out hidden files and folders."""
    if isinstance(folder, Url):
        yield from (name for name, _ in folder.walk() if name and "/." not in f"/{name}")
        return
    for place, folders, files in os.walk(folder, onerror=_refuse_folder, followlinks=True):
        # A link back to a folder on the way here would never end.
        above = {path.resolve() for path in (Path(place), *Path(place).absolute().parents)}
        folders[:] = [name for name in folders if name[0] != "." and Path(place, name).resolve() not in above]
        inside = "".join(f"{part}/" for part in Path(place).relative_to(folder).parts)
        yield from (inside + name for name in files if name[0] != ".")


def _refuse_folder(error: OSError) -> None:
    # A disk's own folder, which only its administrator may open, holds no data.
    if os.path.basename(error.filename) not in ("lost+found", "System Volume Information"):
        raise InputError(f"Cannot list {error.filename}: {error.strerror}. Allow it, or name the files with a glob.")


def matching(folder: Location, pattern: str) -> dict[str, bool]:
    """Return the relative paths that match a glob, in which ``**`` spans folders, and whether each is a folder."""
    if isinstance(folder, Url):
        return {name: is_folder for name, is_folder in folder.glob(pattern) if "/." not in f"/{name}"}
    names = glob.glob(pattern, root_dir=folder, recursive=True)
    return {Path(name).as_posix(): (folder / name).is_dir() for name in names}


def is_pipe(source: object) -> bool:
    """Return whether a source is a pipe or a terminal, which can be read only once."""
    if not isinstance(source, str | os.PathLike):
        return False
    return os.path.exists(source) and not os.path.isfile(source) and not os.path.isdir(source)


def uncompressed_name(name: str) -> str:
    """Return the name that a file would have once decompressed."""
    stem, suffix = os.path.splitext(name)
    return stem if suffix.lower() in COMPRESSED_SUFFIXES else f"{stem}.tar" if suffix.lower() == ".tgz" else name


def format_suffix(name: str) -> str:
    """Return the suffix that says a file's format, in lower case: ``.jsonl`` for ``part.jsonl.gz``."""
    return os.path.splitext(uncompressed_name(name))[1].lower()


def compression_of(path: Location) -> str | None:
    """Return "gzip" or "zstd" if a file's first bytes say so, or else None."""
    with open_raw(path) as file:
        return _compression(file)


@contextmanager
def open_input(path: Location) -> Iterator[BinaryIO]:
    """Open a file's bytes, decompressed and seekable. A failure to read them raises an InputError."""
    try:
        with open_raw(path) as raw:
            piped = None if raw.seekable() else raw.read()
            file = raw if piped is None else io.BytesIO(piped)
            if codec := _compression(file):
                file = io.BufferedReader(
                    _Decompressed(lambda: open_raw(path) if piped is None else io.BytesIO(piped), codec)
                )
            with file:
                yield file
    except OSError as error:
        if not error.strerror:
            raise InputError(f"{path} is damaged or cut short ({error}). Get or write it again.") from None
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None


def is_decompressed(file: BinaryIO) -> bool:
    """Return whether a file from `open_input` is being decompressed, so that it is slow to read out of order."""
    return isinstance(getattr(file, "raw", None), _Decompressed)


def temporary_copy(file: BinaryIO) -> BinaryIO:
    """Return a copy of an open file, which leaves the disk when it is closed."""
    with ExitStack() as on_failure:
        copy = on_failure.enter_context(tempfile.TemporaryFile())
        file.seek(0)
        shutil.copyfileobj(file, copy, _BUFFER_BYTES)
        copy.seek(0)
        on_failure.pop_all()
    return copy


def _compression(file: BinaryIO) -> str | None:
    start = file.read(4)
    file.seek(0)
    return next((name for name, signature in _COMPRESSIONS.items() if re.match(signature, start)), None)


class _Decompressed(io.RawIOBase):
    """The decompressed bytes of a file. Seeking backwards starts again from the file's beginning."""

    def __init__(self, reopen: Callable[[], BinaryIO], codec: str) -> None:
        self._start = lambda: pa.CompressedInputStream(reopen(), codec)
        self._stream, self._position = self._start(), 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        count = self._stream.readinto(buffer)
        self._position += count
        return count

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if whence == os.SEEK_END:
            raise io.UnsupportedOperation("the size of a compressed file is not known")
        target = offset if whence == os.SEEK_SET else self._position + offset
        if target < self._position:
            self._stream.close()
            self._stream, self._position = self._start(), 0
        while target > self._position and (skipped := self._stream.read(min(target - self._position, _BUFFER_BYTES))):
            self._position += len(skipped)
        return self._position

    def close(self) -> None:
        self._stream.close()
        super().close()
