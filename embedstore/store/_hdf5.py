"""The two HDF5 forms: a folder of blocks, which can be changed, and one packed file.

Every HDF5 file here is a sealed header followed by raw arrays. h5py only ever builds a header, in memory, as a kill or
a full disk inside the library can cost the whole file. The header's user block says where each array starts, so
reading needs no HDF5 library either, and cannot be led to another file by a link.
"""

import io
import json
import math
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from itertools import groupby
from typing import TYPE_CHECKING, Any

import numpy as np

from .._arrays.threads import map_ahead
from .._errors import DamagedStoreError
from ._backends import Backend, BadBytes
from ._format import Chunk, FeatureRecord, as_bytes, checksum, fill_value
from ._forms import BLOCKS_SUFFIX, ChunkSource, Extent, FolderForm, Form, PartSource
from ._manifest import MANIFEST, Manifest

if TYPE_CHECKING:
    import h5py

_MAGIC = b"embedstore "
_SEAL_BYTES = 48
# More than the header of a block's file, which therefore takes one read.
_FIRST_READ_BYTES = 4096
_FEW_FEATURES = 32

Extents = dict[str, tuple[int, int]]


def open_hdf5(backend: Backend, name: str) -> Form:
    """The form of an existing HDF5 store. A folder of blocks is enough, even if the file beside it is lost."""
    try:
        header = _read_header(backend, name)
        if header["kind"] == "packed":
            return Hdf5Packed(backend, name, header["extents"])
        problem = f"needs the folder {name}{BLOCKS_SUFFIX} beside it. Copy that too"
    except BadBytes as fault:
        problem = f"{fault}: it is damaged, or not a store. If it was copied here, copy it again"
    form = Hdf5Folder(backend, name)
    # A web server cannot list a folder, so that is the last thing to try.
    if form.record_or_none(MANIFEST) is None and not backend.list(form.root):
        raise DamagedStoreError(f"{form.address} {problem}.")
    return form


class Hdf5Folder(FolderForm):
    """One file for each chunk, under ``x.h5.blocks/``. ``x.h5`` joins them into virtual datasets, for plain h5py."""

    label = "hdf5"

    def chunk_key(self, chunk: Chunk) -> str:
        return f"{self.features}/{chunk.folder}/{chunk.array}/{chunk.number}.h5"

    def encode(self, chunk: Chunk, values: np.ndarray) -> list[bytes | memoryview]:
        return [_block_header(chunk.shape, chunk.dtype), as_bytes(values)]

    def _extent(self, chunk: Chunk) -> Extent:
        key, _, size = super()._extent(chunk)
        start = _read_header(self.backend, key)["extents"]["data"][0]
        return key, start, size - start

    def outdated_metadata(self, manifest: Manifest, only: Collection[str] | None = None) -> dict[str, bytes]:
        records, shown, start = manifest.finished, None, b""
        shows = self._links_digest(records)
        with suppress(BadBytes):
            header = _read_header(self.backend, self.name)
            shown = header.get("shows") if header["size"] == self.backend.size(self.name) else None
        if shown == shows:
            return {}
        # One more of many features joins the file as it is. A rebuild now and then drops the space that this wastes.
        may_join = len(records) > _FEW_FEATURES and len(records) % _FEW_FEATURES
        if may_join and shown == self._links_digest(records[:-1]):
            start, records = self.backend.get(self.name), records[-1:]

        def link(file: "h5py.File") -> None:
            _annotate(file, manifest, records)
            for record in records:
                self._link(file, record)

        return {self.name: _build_header({"kind": "linked", "shows": shows}, {}, link, start)[0]}

    def _links_digest(self, records: list[FeatureRecord]) -> str:
        """A checksum of all that the virtual datasets depend on."""
        shown: list[tuple] = [(record.name, record.digest()) for record in records]
        shown += [(record.name, *record.arrays) for record in records if record.version > 1]
        return checksum(repr([self.name, shown]).encode())

    def _link(self, file: "h5py.File", record: FeatureRecord) -> None:
        """Add a feature's virtual datasets. h5py's ``VirtualLayout`` would be slower, and stamp them with the time."""
        from h5py import h5d, h5p, h5s, h5t

        group = file.require_group(f"features/{record.folder}")
        shapes = {name: array.shape for name, array in record.arrays.items()} | {"values": record.values_shape}
        for name, chunks in groupby(record.chunks(), lambda chunk: chunk.array):
            whole, settings = h5s.create_simple(shapes[name]), h5p.create(h5p.DATASET_CREATE)
            for chunk in chunks:
                whole.select_hyperslab((chunk.start, *[0] * (len(chunk.shape) - 1)), chunk.shape)
                # A key is a relative path, so the store can move. HDF5 reads "%" as a pattern.
                source = self.chunk_key(chunk).replace("%", "%%").encode(errors="surrogateescape")
                settings.set_virtual(whole, source, b"data", h5s.create_simple(chunk.shape))
            settings.set_fill_value(np.array([fill_value(chunk.dtype)]))
            settings.set_obj_track_times(False)
            dtype = h5t.py_create(np.dtype(chunk.dtype), logical=True)
            h5d.create(group.id, name.encode(), dtype, h5s.create_simple(shapes[name]), settings)


class Hdf5Packed(Form):
    """A whole store in one read-only file. ``extents`` has the offset and size of each dataset."""

    label = "hdf5-packed"

    def __init__(self, backend: Backend, name: str, extents: Extents | None = None) -> None:
        super().__init__(backend, name)
        self._extents = extents or {}

    def read_record(self, name: str) -> bytes:
        return self.backend.get(*self._within(f"records/{name}"))

    def _extent(self, chunk: Chunk) -> Extent:
        return self._within(*_place(chunk), chunk.nbytes)

    def _within(self, dataset: str, start: int = 0, size: int | None = None) -> Extent:
        if dataset not in self._extents or start >= self._extents[dataset][1]:
            raise BadBytes("is missing")
        offset, whole = self._extents[dataset]
        if offset + start + (size or whole) > self.backend.size(self.name):
            raise BadBytes("is missing, as the file is cut short")
        return self.name, offset + start, size or whole

    def write_new(self, manifest: Manifest, read_part: PartSource, read_chunk: ChunkSource) -> None:
        records = {f"records/{part.file}": read_part(part) for part in manifest.parts}
        records[f"records/{MANIFEST}"] = manifest.to_bytes()
        datasets: dict[str, tuple[tuple[int, ...], str]] = {n: ((len(data),), "uint8") for n, data in records.items()}
        for record in manifest.features.values():
            datasets |= {f"features/{record.folder}/{name}": (a.shape, a.dtype) for name, a in record.arrays.items()}
            datasets[f"features/{record.folder}/values"] = (record.values_shape, record.layout.dtype)
        header, extents = _build_header(
            {"kind": "packed"}, datasets, lambda file: _annotate(file, manifest, manifest.finished)
        )
        parts: dict[int, bytes | Chunk] = {extents[name][0]: data for name, data in records.items()}
        for chunk in manifest.chunks():
            dataset, offset = _place(chunk)
            parts[extents[dataset][0] + offset] = chunk

        def load(offset: int) -> tuple[int, bytes | memoryview]:
            part = parts[offset]
            return offset, as_bytes(read_chunk(part)) if isinstance(part, Chunk) else part

        def pieces() -> Iterator[bytes | memoryview]:
            yield header
            end = len(header)
            for offset, data in map_ahead(load, sorted(parts), 2):
                yield bytes(offset - end)  # HDF5 leaves gaps after small datasets
                yield data
                end = offset + len(data)

        self.backend.put(self.name, pieces())


def _place(chunk: Chunk) -> tuple[str, int]:
    """A chunk's dataset in a packed file, and where its bytes start in that."""
    return f"features/{chunk.folder}/{chunk.array}", chunk.start * (chunk.nbytes // chunk.shape[0])


def _annotate(file: "h5py.File", manifest: Manifest, records: list[FeatureRecord]) -> None:
    """Set the attributes that the plain h5py recipe in docs/format.md reads: the store's, and these records'."""
    file.attrs["embedstore_format"] = manifest.version
    file.attrs["features"] = json.dumps({record.name: f"features/{record.folder}" for record in manifest.finished})
    for record in records:
        attributes = file.require_group(f"features/{record.folder}").attrs
        attributes.update(positions=record.layout.positions or 0, trailing=record.layout.trailing)


class _HeaderOnly(io.BytesIO):
    """A file in memory that forgets whatever is written from ``limit`` on."""

    limit: float = math.inf

    def write(self, data: Any) -> int:
        return super().write(data) if self.tell() < self.limit else len(data)


def _build_header(
    contents: dict[str, Any],
    arrays: Mapping[str, tuple[tuple[int, ...], str]],
    annotate: Callable[["h5py.File"], None] = lambda file: None,
    start: bytes = b"",
) -> tuple[bytes, Extents]:
    """Return a header that carries ``contents``, and the offset and size at which each array must be written.

    ``start`` is an earlier header without arrays, to add to.
    """
    import h5py

    listing = len(json.dumps(contents)) + sum(len(name) + 50 for name in arrays) + 2 * _SEAL_BYTES
    user_block = max(512, 1 << listing.bit_length())
    memory, extents = _HeaderOnly(start), {}
    mode = {"mode": "r+"} if start else {"mode": "w", "userblock_size": user_block}
    with h5py.File(memory, libver=("v110", "v110"), **mode) as file:
        datasets = {name: file.create_dataset(name, *form, fill_time="never") for name, form in arrays.items()}
        annotate(file)
        file.flush()
        # An array gets its place when first written to. By now all metadata has its own, in front.
        memory.limit = length = file.id.get_filesize()
        for name, dataset in datasets.items():
            dataset[(0,) * dataset.ndim] = 0
            extents[name] = (dataset.id.get_offset(), dataset.nbytes)
    if any(offset < length for offset, _ in extents.values()):
        raise RuntimeError("HDF5 placed an array among its metadata.")
    listed = json.dumps({**contents, "extents": extents}).encode() + b"\n"
    body = listed.ljust(user_block - _SEAL_BYTES) + memory.getvalue().ljust(length, b"\0")[user_block:]
    return _seal(body) + body, extents


@lru_cache(256)
def _block_header(shape: tuple[int, ...], dtype: str) -> bytes:
    return _build_header({"kind": "block"}, {"data": (shape, dtype)})[0]


def _read_header(backend: Backend, key: str) -> dict[str, Any]:
    """Return the ``contents`` that a header was built with, its ``extents`` and its ``size``. Raises BadBytes."""
    data = backend.get(key, 0, _FIRST_READ_BYTES)
    with suppress(ValueError, IndexError):
        seal = data[:_SEAL_BYTES]
        end = _SEAL_BYTES + int(seal.removeprefix(_MAGIC).split()[0])
        if end > len(data):
            data = backend.get(key, 0, end)
        body = data[_SEAL_BYTES:end]
        if seal == _seal(body):
            return json.loads(body[: body.index(b"\n")]) | {"size": end}
    raise BadBytes("has no intact embedstore header")


def _seal(body: bytes) -> bytes:
    """The first line of a file, which has the length and checksum of the rest of its header."""
    return (_MAGIC + f"{len(body)} {checksum(body)}".encode()).ljust(_SEAL_BYTES - 1) + b"\n"
