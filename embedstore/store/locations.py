"""From a path to its back end, and new stores that appear whole or not at all."""

import errno
import os
import shutil
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from .._arrays.ranges import format_size
from ..errors import DamagedStoreError, EmbedstoreError, InputError, StoreBusyError
from ._hdf5 import Hdf5Folder, Hdf5Packed, blocks_folder, read_header
from .backend import Backend, BadBytes
from .folder import FolderBackend, sync_folder
from .zarr_folder import ZarrFolder

PathLike = str | os.PathLike[str]
DISK_FULL = (errno.ENOSPC, errno.EDQUOT)
_claims: set[tuple[int, Path]] = set()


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
    nearest = next(p for p in (path, *path.parents) if p.exists())
    if nearest != path and not nearest.is_dir():
        raise InputError(f"{path} cannot be made, as {nearest} is a file. Choose another place.")
    free = shutil.disk_usage(nearest).free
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
        if error.errno not in DISK_FULL:
            raise
        raise EmbedstoreError(
            f"No space is left on the disk that holds {path}. What was committed is kept: "
            "free some space, and run the same command again."
        ) from None


@contextmanager
def claimed(path: Path) -> Iterator[None]:
    """Keep other jobs off a store that does not exist yet. Calls may nest, and leave nothing behind."""
    if (claim := (threading.get_ident(), path)) in _claims:
        yield
        return
    check_space(path, 0)
    lock_file, made = path.with_name(f"{path.name}.partial.lock"), [p for p in path.parents if not p.exists()]
    path.parent.mkdir(parents=True, exist_ok=True)
    with locked(lock_file, path):
        _claims.add(claim)
        try:
            yield
        finally:
            _claims.remove(claim)
            with suppress(OSError):  # the folders hold the store by now, or Windows keeps an open file
                lock_file.unlink()
                for folder in made:
                    folder.rmdir()


@contextmanager
def appearing(path: Path) -> Iterator[Path]:
    """Yield a draft path with the same name. What is built there moves to ``path`` once it is whole."""
    # A link to an empty folder, on a scratch disk say, is kept, and the store is built on that disk.
    target = path.resolve() if path.suffix == ".zarr" else path
    workshop = target.with_name(f"{target.name}.partial")
    with claimed(path):
        try:
            _require_absent(path)
            shutil.rmtree(workshop, ignore_errors=True)
            workshop.mkdir()
            yield workshop / path.name
            # Companions first, so that ``path`` itself is the sign that all is there.
            for companion in [draft for draft in workshop.iterdir() if draft.name != path.name]:
                _require_absent(path.with_name(companion.name))
                os.replace(companion, path.with_name(companion.name))
            os.replace(workshop / path.name, target)
            sync_folder(target.parent)
        finally:
            shutil.rmtree(workshop, ignore_errors=True)


def _require_absent(path: Path) -> None:
    if exists(path):
        raise InputError(f"{path} exists already. Choose another name, or delete it first.")
