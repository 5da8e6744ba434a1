"""Back ends that keep one file for each chunk, and so can be written to."""

import os
import shutil
import stat
import uuid
from abc import abstractmethod
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..errors import InputError
from .backend import Backend, BadBytes, Extent
from .format import Chunk, Manifest, as_bytes, checksum


class Staged(NamedTuple):
    """A chunk that is safe on disk under a temporary name, and not yet part of the store."""

    chunk: Chunk
    file: str
    checksum: str


class FolderBackend(Backend):
    def __init__(self, path: Path, root: Path) -> None:
        super().__init__(path)
        self.root = root.resolve()
        self.records = self.root / "records"
        self.features = self.root / "features"
        self.staging = self.records / "staging"
        self._folders_inside: set[Path] = set()

    @abstractmethod
    def chunk_file(self, chunk: Chunk) -> Path: ...

    @abstractmethod
    def describe(self, manifest: Manifest) -> None:
        """Bring the files that plain zarr or h5py reads up to date. They show finished features only."""

    def header(self, chunk: Chunk) -> bytes:
        return b""

    def _record_extent(self, name: str) -> Extent:
        return self._whole(self.records / name)

    def _chunk_extent(self, chunk: Chunk) -> Extent:
        return self._whole(self.chunk_file(chunk))

    def _whole(self, file: Path) -> Extent:
        try:
            status = file.lstat()
            # Resolving takes as long as reading a small block, so each folder is resolved once.
            if stat.S_ISLNK(status.st_mode) or file.parent not in self._folders_inside:
                if not all(path.resolve().is_relative_to(self.root) for path in (file.parent, file)):
                    raise BadBytes("is a link that leads out of the store")
                self._folders_inside.add(file.parent)
                status = file.stat()
        except (FileNotFoundError, NotADirectoryError):
            raise BadBytes("is missing") from None
        if not stat.S_ISREG(status.st_mode):
            raise BadBytes("is not a file")
        return Extent(file, 0, status.st_size)

    def inside(self, path: Path) -> Path:
        """``path``, unless writing there would follow a link out of the store."""
        if not path.resolve().is_relative_to(self.root):
            raise InputError(f"{path} is a link that leads out of the store. Replace it with what it names.")
        return path

    def stage(self, chunk: Chunk, values: np.ndarray) -> Staged:
        """Any process may stage. Names are unique, so two attempts at one block cannot mix."""
        return Staged(chunk, self._stage(self.header(chunk), as_bytes(values)).name, checksum(values))

    def _stage(self, *pieces: bytes | memoryview) -> Path:
        temporary = self.staging / uuid.uuid4().hex
        with temporary.open("xb") as file:
            for piece in pieces:
                file.write(piece)
            file.flush()
            os.fsync(file.fileno())
        return temporary

    def place(self, staged: Iterable[Staged]) -> None:
        """Give staged chunks their real names. Only the holder of the lock does this."""
        folders: set[Path] = set()
        for item in staged:
            target = self.chunk_file(item.chunk)
            if target.parent not in folders:
                self._make_folder(target.parent)
                folders.add(target.parent)
            os.replace(self.staging / item.file, target)
        for folder in folders:
            sync_folder(folder)

    def settle(self, successor: Chunk, digest: str) -> None:
        """If a small array has a next version, put it in place, or drop it if it was never published."""
        if (file := self.inside(self.chunk_file(successor))).exists():
            try:
                self.read(successor, digest)
            except BadBytes:
                file.unlink()
            else:
                os.replace(file, self.chunk_file(successor._replace(number=0)))
                sync_folder(file.parent)

    def put(self, target: Path, data: bytes) -> None:
        """Replace a small file, whole or not at all."""
        if target != self.path:
            self._make_folder(target.parent)
        os.replace(self._stage(data), target)
        sync_folder(target.parent)

    def _make_folder(self, folder: Path) -> None:
        if not self.inside(folder).is_dir():
            self._make_folder(folder.parent)
            folder.mkdir(exist_ok=True)
            sync_folder(folder.parent)

    def discard_unlisted(self, manifest: Manifest) -> None:
        """Delete earlier tables, and the chunks of features that were removed or made smaller."""
        for table in self.records.glob("rows-*.parquet"):
            if table.name != manifest.table_file:
                table.unlink()
        listed = {record.folder: record for record in manifest.features.values()}
        for folder in self.inside(self.features).glob("*"):
            if record := listed.get(folder.name):
                number = len(record.blocks)
                while (extra := self.inside(self.chunk_file(record.block(number)))).exists():
                    extra.unlink()
                    number += 1
            elif (folder / "index").is_dir() or (folder / "values").is_dir():
                shutil.rmtree(self.inside(folder))


def sync_folder(folder: Path) -> None:
    """Make renames in a folder outlast a power cut. Windows offers no such call."""
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
