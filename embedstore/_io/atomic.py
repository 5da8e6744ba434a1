"""Files that appear whole or not at all, whenever the process is killed."""

import glob
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from .._errors import InputError
from .urls import Url, locate


@contextmanager
def whole_file(path: str | os.PathLike[str], draft: Path | None = None) -> Iterator[Path]:
    """Yield a draft to write. It replaces ``path`` once it is safe on disk, and vanishes on any failure."""
    if isinstance(url := locate(path), Url):
        with tempfile.TemporaryDirectory() as folder:
            yield Path(folder, url.name)
            url.write(Path(folder, url.name))
        return
    if draft is None:
        _sweep_drafts(Path(path))
        draft = Path(f"{path}.{os.getpid()}.partial")
    try:
        yield draft
        with draft.open("r+b") as file:
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _sweep_drafts(path: Path) -> None:
    """Delete the drafts of ``path`` whose processes were killed. On Windows, asking after a process would end it."""
    for draft in path.parent.glob(f"{glob.escape(path.name)}.*.partial") if os.name == "posix" else ():
        with suppress(OSError, ValueError, OverflowError):  # another user's, or no draft at all
            try:
                os.kill(int(draft.name[len(path.name) + 1 :].removesuffix(".partial")), 0)
            except ProcessLookupError:
                draft.unlink()


def check_writable(path: str | os.PathLike[str], argument: str) -> None:
    """Raise an InputError that names ``argument`` if ``path`` cannot be written. Call it before the work starts."""
    if isinstance(path := locate(path), Url):
        path.require_bucket()
        path.is_dir()  # so that a wrong key or bucket shows now
        return
    try:
        if path.exists() and not path.is_file():
            raise InputError(f"{path} is not a plain file. Give {argument} the name of a file.")
        tempfile.TemporaryFile(dir=path.parent).close()
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error.strerror}. Give {argument} another place.") from None


def sync_folder(folder: str | Path) -> None:
    """Make the renames in a folder outlast a power cut. Windows offers no such call."""
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
