"""HDF5 files as a sealed header followed by raw arrays.

h5py only ever builds a header in memory, as a kill or a full disk in the library can cost the whole
file. The header's user block says where each array starts, so reading needs no HDF5 library either,
and cannot be led to another file by a link.
"""

import io
import json
import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .backend import BadBytes, reading
from .manifest import FORMAT_VERSION, Manifest
from .records import checksum

if TYPE_CHECKING:
    import h5py

_SEAL = 48
_MAGIC = b"embedstore "


class _HeaderOnly(io.BytesIO):
    """A file in memory that forgets whatever is written from ``limit`` on."""

    limit: float = math.inf

    def write(self, data: Any) -> int:
        return super().write(data) if self.tell() < self.limit else len(data)


def build_header(
    contents: dict[str, Any],
    arrays: Mapping[str, tuple[tuple[int, ...], str]],
    annotate: Callable[["h5py.File"], None] = lambda file: None,
) -> tuple[bytes, dict[str, tuple[int, int]]]:
    """A header that carries ``contents``, and the offset and size at which each array must be written."""
    import h5py

    listing = len(json.dumps(contents)) + sum(len(name) + 50 for name in arrays) + 2 * _SEAL
    user_block = max(512, 1 << listing.bit_length())
    memory, extents = _HeaderOnly(), {}
    with h5py.File(memory, "w", libver=("v110", "v110"), userblock_size=user_block) as file:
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
    body = listed.ljust(user_block - _SEAL) + memory.getvalue().ljust(length, b"\0")[user_block:]
    return _seal(body) + body, extents


def read_header(path: Path) -> dict[str, Any]:
    """The ``contents`` given to :func:`build_header`, with its ``extents``."""
    with reading(path) as file, suppress(ValueError, IndexError):
        seal = file.read(_SEAL)
        length = int(seal.removeprefix(_MAGIC).split()[0])
        body = file.read(min(length, path.stat().st_size))
        if seal == _seal(body):
            return json.loads(body[: body.index(b"\n")])
    raise BadBytes("has no intact embedstore header")


def annotate_features(file: "h5py.File", manifest: Manifest) -> None:
    """The attributes that the plain h5py recipe reads."""
    file.attrs["embedstore_format"] = FORMAT_VERSION
    file.attrs["features"] = json.dumps({r.name: f"features/{r.folder}" for r in manifest.finished})
    for record in manifest.finished:
        attributes = file.require_group(f"features/{record.folder}").attrs
        attributes.update(positions=record.layout.positions or 0, trailing=record.layout.trailing)


def _seal(body: bytes) -> bytes:
    return (_MAGIC + f"{len(body)} {checksum(body)}".encode()).ljust(_SEAL - 1) + b"\n"
