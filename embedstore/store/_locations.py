"""From a user's path or URL to a form on a back end, and drafts, by which a new store appears whole or not at all."""

import os
import shutil
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from .._errors import InputError
from .._io.atomic import sync_folder
from .._io.locks import locked
from .._io.urls import AccessDeniedError, Location, Url, locate
from ._backends import LocalBackend, RemoteBackend, check_space
from ._forms import BLOCKS_SUFFIX, Form, ZarrFolder
from ._hdf5 import Hdf5Folder, Hdf5Packed, open_hdf5
from ._manifest import MANIFEST

PathLike = str | os.PathLike[str]
ZARR, HDF5 = SUFFIXES = (".zarr", ".h5")
# Ends the name of the folder of drafts beside an unfinished store, or in a bucket that of a marker.
_PARTIAL = ".partial"
_LAST_TO_MOVE = "last"
_claims: set[tuple[int, Path]] = set()


def store_location(name: PathLike) -> Location:
    """The absolute path or the URL of a store. Refuses a name that no store has."""
    path = locate(name).absolute()
    if path.suffix not in SUFFIXES:
        raise InputError(f"{path}: a store's name ends in {ZARR} or {HDF5}.")
    return path


def store_path(name: PathLike) -> Path:
    """The absolute path of a store that is to be made or changed, which takes a disk's locks and renames."""
    path = store_location(name)
    if isinstance(path, Url):
        raise InputError(
            f"A store at a URL can be read, but not made or changed there. Work on a local one, and upload it "
            f"with `embedstore copy {path.name} {path}`."
        )
    return path


def exists(path: Location) -> bool:
    """Whether anything stands at ``path``. An empty folder made ready for a Zarr store does not count."""
    if path.suffix == HDF5:
        return path.exists() or path.with_name(path.name + BLOCKS_SUFFIX).exists()
    return any(path.iterdir()) if isinstance(path, Path) and path.is_dir() else path.exists()


def open_form(path: Location) -> Form:
    """The form of the store at ``path``."""
    with suppress(AccessDeniedError):  # as some servers answer for an object that is not there
        if isinstance(path, Url) and path.in_bucket and path.with_name(path.name + _PARTIAL).is_file():
            raise InputError(f"There is no store at {path} yet: a copy to it is unfinished. Run that `copy` again.")
    # Not every server lets its folders be listed, so the manifest is asked for first.
    is_there = isinstance(path, Url) and path.suffix == ZARR and (path / "records" / MANIFEST).is_file()
    if not is_there and not exists(path):
        raise InputError(f"There is no store at {path}. Check the path, or make one with `embedstore embed`.")
    backend = RemoteBackend(path.parent) if isinstance(path, Url) else LocalBackend(path.parent)
    return (ZarrFolder if path.suffix == ZARR else open_hdf5)(backend, path.name)


@contextmanager
def new_form(path: Location, packed: bool = False, contents: str = "", size: int = 0) -> Iterator[Form]:
    """Yield the form to write a new store in, which appears at ``path`` afterwards. Only HDF5 can be ``packed``.

    A bucket cannot rename a draft into place, so there a marker stands beside the store until it is whole. It holds
    ``contents``, a digest of the whole copy, so that only that copy resumes. ``size`` is about the number of its bytes.
    """
    form = ZarrFolder if path.suffix == ZARR else Hdf5Packed if packed else Hdf5Folder
    if isinstance(path, Url):
        require_absent(path)
        marker, mark = path.with_name(path.name + _PARTIAL), f"{form.label} {contents}".encode()
        if not marker.is_file():
            marker.write(mark)
        elif marker.read_bytes() != mark:
            raise InputError(f"{path} holds part of another copy. Choose another name, or delete all that starts so.")
        roots = [path, path.with_name(path.name + BLOCKS_SUFFIX)]
        uploaded = frozenset(f"{root.name}/{name}" for root in roots for name, _ in root.walk())
        yield form(RemoteBackend(path.parent, uploaded, size), path.name)
        marker.unlink()
        return
    # A link to an empty folder, on a scratch disk say, is kept, and the store is built on that disk.
    target = path.resolve() if path.suffix == ZARR else path
    draft = (drafts := target.with_name(target.name + _PARTIAL)) / path.name
    with claimed(path):
        try:
            _discard(drafts, path)
            require_absent(path)
            drafts.mkdir()
            yield form(LocalBackend(drafts), path.name)
            for folder, _, _ in os.walk(drafts):
                sync_folder(folder)
            if form is Hdf5Folder:
                # The blocks go first, so that ``path`` itself is the sign that all is there.
                draft = draft.replace(drafts / _LAST_TO_MOVE)
                os.replace(drafts / (path.name + BLOCKS_SUFFIX), path.with_name(path.name + BLOCKS_SUFFIX))
            if target.is_dir():
                target.rmdir()  # Windows cannot replace a folder, even an empty one
            os.replace(draft, target)
            sync_folder(target.parent)
        finally:
            _discard(drafts, path)


def _discard(drafts: Path, path: Path) -> None:
    """Delete the drafts of the store ``path``, and its blocks if only those had been moved into place."""
    if (drafts / _LAST_TO_MOVE).exists() and not path.exists() and not (drafts / (path.name + BLOCKS_SUFFIX)).exists():
        shutil.rmtree(path.with_name(path.name + BLOCKS_SUFFIX), ignore_errors=True)
    shutil.rmtree(drafts, ignore_errors=True)


@contextmanager
def claimed(path: Path) -> Iterator[None]:
    """Keep other jobs off a path that does not exist yet. Calls may nest, and leave nothing behind."""
    claim = (threading.get_ident(), path)
    if claim in _claims:
        yield
        return
    check_space(path, 0)
    lock_file = path.with_name(f"{path.name}.partial.lock")
    new_folders = [folder for folder in path.parents if not folder.exists()]
    path.parent.mkdir(parents=True, exist_ok=True)
    with locked(lock_file, path):
        _claims.add(claim)
        try:
            yield
        finally:
            _claims.remove(claim)
            with suppress(OSError):  # the folders hold the store by now, or Windows keeps an open file
                lock_file.unlink()
                for folder in new_folders:
                    folder.rmdir()


def require_absent(path: Location) -> None:
    """Refuse a name that is taken. An unfinished copy to a bucket does not take it."""
    if isinstance(path, Url):
        path.require_bucket()
        if path.with_name(path.name + _PARTIAL).is_file():
            return
    if exists(path):
        raise InputError(f"{path} exists already. Choose another name, or delete it first.")
