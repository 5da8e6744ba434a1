"""The writable HDF5 back end: one file for each block, under ``x.h5.blocks/``.

``x.h5`` itself joins them into virtual datasets, for plain h5py alone.
"""

from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from .backend import BadBytes, Extent
from .folder import FolderBackend
from .hdf5_header import annotate_features, build_header, read_header
from .manifest import Manifest
from .records import Chunk, FeatureRecord, checksum, fill_value

if TYPE_CHECKING:
    import h5py


def blocks_folder(path: Path) -> Path:
    return path.with_name(path.name + ".blocks")


class Hdf5Folder(FolderBackend):
    def __init__(self, path: Path) -> None:
        super().__init__(path, blocks_folder(path))

    def chunk_file(self, chunk: Chunk) -> Path:
        return self.features / chunk.folder / chunk.array / f"{chunk.number}.h5"

    def header(self, chunk: Chunk) -> bytes:
        return _block_header(chunk.shape, chunk.dtype)

    def _chunk_extent(self, chunk: Chunk) -> Extent:
        file, _, size = super()._chunk_extent(chunk)
        offset = read_header(file)["extents"]["data"][0]
        return Extent(file, offset, size - offset)

    def describe(self, manifest: Manifest) -> None:
        def link(file: "h5py.File") -> None:
            annotate_features(file, manifest)
            for record in manifest.finished:
                self._link(file, record)

        if self.outside_problems(manifest):
            self.put(self.path, build_header({"kind": "linked", "shows": self._shown(manifest)}, {}, link)[0])

    def outside_problems(self, manifest: Manifest) -> list[str]:
        try:
            if read_header(self.path).get("shows") == self._shown(manifest):
                return []
        except BadBytes as fault:
            return [f"{self.path.name} {fault}"]
        return [f"{self.path.name} was renamed, or is older than {self.root.name}"]

    def _shown(self, manifest: Manifest) -> str:
        return checksum(repr([self.path.name, [(r.name, r.digest()) for r in manifest.finished]]).encode())

    def _link(self, file: "h5py.File", record: FeatureRecord) -> None:
        import h5py

        layouts = {name: h5py.VirtualLayout(a.shape, a.dtype) for name, a in record.arrays.items()}
        layouts["values"] = h5py.VirtualLayout(record.values_shape, record.layout.dtype)
        for chunk, _ in record.chunks():
            # A relative path, so that the store can move. HDF5 reads "%" as a pattern.
            relative = blocks_folder(Path(self.path.name)) / self.chunk_file(chunk).relative_to(self.root)
            source = h5py.VirtualSource(relative.as_posix().replace("%", "%%"), "data", chunk.shape, chunk.dtype)
            start = chunk.number * chunk.shape[0]
            layouts[chunk.array][start : start + chunk.shape[0]] = source
        for name, layout in layouts.items():
            file.create_virtual_dataset(f"features/{record.folder}/{name}", layout, fill_value(layout.dtype))


@lru_cache(256)
def _block_header(shape: tuple[int, ...], dtype: str) -> bytes:
    return build_header({"kind": "block"}, {"data": (shape, dtype)})[0]
