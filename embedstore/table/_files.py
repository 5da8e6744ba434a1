"""Listing and opening input files. Every table and photo is reached through these functions."""

import glob
import gzip
import io
import os
import re
import shutil
import tempfile
import zlib
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import pyzstd

from .._errors import InputError
from .._io.urls import Location, Url

COMPRESSED_SUFFIXES = (".gz", ".zst", ".zstd")
# A zstd file that was compressed in parallel starts with a skippable frame.
_COMPRESSIONS = {"gzip": rb"\x1f\x8b", "zstd": rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18"}
_DECOMPRESSORS: dict[str, Any] = {"gzip": gzip.open, "zstd": pyzstd.ZstdFile}


def is_file(path: Location) -> bool:
    """Return whether there is such a file. A name that no file can have, such as a very long one, is no error."""
    return path.is_file() if isinstance(path, Url) else os.path.isfile(path)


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


def compression_of(file: BinaryIO) -> str | None:
    """Return "gzip" or "zstd" if a file's first bytes say so, or else None."""
    start = first_bytes(file)
    return next((name for name, signature in _COMPRESSIONS.items() if re.match(signature, start)), None)


def first_bytes(file: BinaryIO) -> bytes:
    """Return enough of a file that was just opened to tell its format, and go back to its start."""
    start = file.read(512)
    file.seek(0)
    return start


@contextmanager
def open_input(path: Location) -> Iterator[BinaryIO]:
    """Open a file's bytes, decompressed and seekable. A failure to read them raises an InputError."""
    try:
        with path.open("rb") as raw:
            stored = raw if raw.seekable() else io.BytesIO(raw.read())
            with _DECOMPRESSORS[codec](stored) if (codec := compression_of(stored)) else stored as file:
                yield file
    except (OSError, EOFError, zlib.error, pyzstd.ZstdError) as error:
        if reason := getattr(error, "strerror", None):
            raise InputError(f"Cannot read {path}: {reason}. Check the path.") from None
        raise InputError(f"{path} is damaged or cut short ({error}). Get or write it again.") from None


def is_decompressed(file: BinaryIO) -> bool:
    """Return whether a file from `open_input` is being decompressed, so that it is slow to read out of order."""
    return isinstance(file, gzip.GzipFile | pyzstd.ZstdFile)


@contextmanager
def temporary_copy(file: BinaryIO) -> Iterator[BinaryIO]:
    """Yield a copy of an open file, which then leaves the disk."""
    with tempfile.TemporaryFile() as copy:
        file.seek(0)
        shutil.copyfileobj(file, copy)
        copy.seek(0)
        yield copy
