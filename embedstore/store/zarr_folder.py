"""The Zarr back end: uncompressed Zarr 3 arrays, one chunk for each block."""

import json
from functools import lru_cache
from pathlib import Path
from typing import Any

from .backend import BadBytes
from .folder import FolderBackend
from .format import FORMAT_VERSION, Chunk, Manifest, fill_value


class ZarrFolder(FolderBackend):
    def __init__(self, path: Path) -> None:
        super().__init__(path, path)

    def chunk_file(self, chunk: Chunk) -> Path:
        return self.features / chunk.folder / chunk.array / f"c.{chunk.number}{'.0' * (len(chunk.shape) - 1)}"

    def describe(self, manifest: Manifest) -> None:
        for record in manifest.features.values():
            if not record.finished:
                for file in self.inside(self.features / record.folder).glob("**/zarr.json"):
                    file.unlink()
        for file, document in self._outdated(manifest).items():
            self.put(file, json.dumps(document, indent=1).encode())

    def outside_problems(self, manifest: Manifest) -> list[str]:
        return [f"{file.relative_to(self.root)} is damaged or missing" for file in self._outdated(manifest)]

    def _outdated(self, manifest: Manifest) -> dict[Path, dict[str, Any]]:
        documents = {self.records: _group({}), self.features: _group({})}
        for record in manifest.finished:
            folder, layout = self.features / record.folder, record.layout
            documents[folder / "values"] = _array(record.values_shape, record.block(0).shape, layout.dtype)
            for name, array in record.arrays.items():
                documents[folder / name] = _array(array.shape, array.shape, array.dtype)
            documents[folder] = _group({"positions": layout.positions or 0, "trailing": layout.trailing})
        folders = {record.name: f"features/{record.folder}" for record in manifest.finished}
        documents[self.root] = _group({"embedstore_format": FORMAT_VERSION, "features": folders})
        files = {folder / "zarr.json": document for folder, document in documents.items()}
        return {file: document for file, document in files.items() if not self._says(file, document)}

    def _says(self, file: Path, document: dict[str, Any]) -> bool:
        try:
            return json.loads(self._whole(file).file.read_bytes()) == document
        except (BadBytes, ValueError):
            return False


def _group(attributes: dict[str, Any]) -> dict[str, Any]:
    return {"zarr_format": 3, "node_type": "group", "attributes": attributes}


@lru_cache(256)
def _array(shape: tuple[int, ...], chunks: tuple[int, ...], dtype: str) -> dict[str, Any]:
    """Zarr's own metadata for the array, less the optional keys that differ between its versions."""
    import zarr

    files: dict[str, Any] = {}
    zarr.create_array(
        files,
        shape=shape,
        chunks=chunks,
        dtype=dtype,
        fill_value=fill_value(dtype),
        compressors=None,
        chunk_key_encoding={"name": "default", "separator": "."},
        zarr_format=3,
    )
    document = json.loads(files["zarr.json"].to_bytes())
    required = "zarr_format node_type shape data_type chunk_grid chunk_key_encoding fill_value"
    # Zarr versions differ on naming the byte order of one-byte types.
    codecs = [{"name": "bytes", "configuration": {"endian": "little"}}]
    return {key: document[key] for key in required.split()} | {"codecs": codecs}
