"""From a path to its back end, and new stores that appear whole or not at all."""

import errno
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from ..errors import DamagedStoreError, EmbedstoreError, InputError, StoreBusyError
from ..sizes import format_size
from .backend import Backend, BadBytes
from .folder import FolderBackend, sync_folder
from .hdf5_folder import Hdf5Folder, blocks_folder
from .hdf5_header import read_header
from .hdf5_packed import Hdf5Packed
from .zarr_folder import ZarrFolder

PathLike = str | os.PathLike[str]


def store_path(path: PathLike) -> Path:
    path = Path(path).expanduser().absolute()
    if path.suffix not in (".zarr", ".h5"):
        raise InputError(f"{path}: a store's name ends in .zarr or .h5.")
    return path


def exists(path: Path) -> bool:
    """Whether anything stands there. An empty folder made ready for a Zarr store does not count."""
    if path.suffix == ".h5":
        return path.exists() or blocks_folder(path).exists()
    return any(path.iterdir()) if path.is_dir() else path.exists()


def folder_backend(path: Path) -> FolderBackend:
    return ZarrFolder(path) if path.suffix == ".zarr" else Hdf5Folder(path)


def open_backend(path: Path) -> Backend:
    if not exists(path):
        raise InputError(f"There is no store at {path}. Check the path, or make one with `embedstore embed`.")
    if path.suffix == ".h5":
        try:
            header = read_header(path)
            if header["kind"] == "packed":
                return Hdf5Packed(path, header["extents"])
            problem = f"needs the folder {blocks_folder(path).name} beside it. Copy that too"
        except BadBytes as fault:
            problem = f"{fault}: it is damaged, or not a store. If it was copied here, copy it again"
        if not blocks_folder(path).is_dir():
            raise DamagedStoreError(f"{path} {problem}.")
    return folder_backend(path)


def check_space(path: Path, needed: int) -> int:
    """Returns the free bytes, if they are enough."""
    free = shutil.disk_usage(next(p for p in (path, *path.parents) if p.exists())).free
    if needed > free:
        raise InputError(
            f"{path} needs {format_size(needed)} more, and its disk has {format_size(free)} free. "
            "Free some space, choose another place, or store fewer features."
        )
    return free


@contextmanager
def locked(lock_file: Path, path: Path) -> Iterator[None]:
    """The operating system drops the lock with its process, so a dead job leaves nothing to clean."""
    try:
        held = FileLock(lock_file, timeout=0).acquire()
    except Timeout:
        raise StoreBusyError(f"{path} is locked: another job is writing to it. Wait for that to end.") from None
    except OSError as error:
        if error.errno not in (errno.EACCES, errno.EPERM, errno.EROFS):
            raise
        raise InputError(f"{path} is in a read-only place. Write to a copy: `embedstore copy`.") from None
    try:
        with held:
            yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise EmbedstoreError(
            f"No space is left on the disk that holds {path}. What was committed is kept: "
            "free some space, and run the same command again."
        ) from None


@contextmanager
def appearing(path: Path) -> Iterator[Path]:
    """Yield a draft path with the same name. What is built there moves to ``path`` once it is whole."""
    workshop = path.with_name(f"{path.name}.partial")
    lock_file = path.with_name(f"{path.name}.partial.lock")
    path.parent.mkdir(parents=True, exist_ok=True)
    with locked(lock_file, path):
        try:
            _require_absent(path)
            shutil.rmtree(workshop, ignore_errors=True)
            workshop.mkdir()
            yield workshop / path.name
            # Companions first, so that ``path`` itself is the sign that all is there.
            drafts = sorted(workshop.iterdir(), key=lambda draft: draft.name == path.name)
            for draft in drafts[:-1]:
                _require_absent(path.with_name(draft.name))
            for draft in drafts:
                os.replace(draft, path.with_name(draft.name))
            sync_folder(path.parent)
        finally:
            shutil.rmtree(workshop, ignore_errors=True)
            if os.name == "posix":
                lock_file.unlink(missing_ok=True)


def _require_absent(path: Path) -> None:
    if exists(path):
        raise InputError(f"{path} exists already. Choose another name, or delete it first.")
