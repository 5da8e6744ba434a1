"""HDF5 files as a sealed header followed by raw arrays.

h5py only ever builds a header in memory, as a kill or a full disk in the library can cost the whole
file. The header's user block says where each array starts, so reading needs no HDF5 library either,
and cannot be led to another file by a link.
"""

import io
import json
import math
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from .backend import BadBytes
from .manifest import FORMAT_VERSION, Manifest
from .records import checksum

if TYPE_CHECKING:
    import h5py

_SEAL = 48
_MAGIC = b"embedstore "


def build_header(
    contents: dict[str, Any],
    arrays: Mapping[str, tuple[tuple[int, ...], str]],
    annotate: Callable[["h5py.File"], None] = lambda file: None,
) -> tuple[bytes, dict[str, tuple[int, int]]]:
    """A header that carries ``contents``, and the offset and size at which each array must be written."""
    import h5py

    listing = len(json.dumps(contents)) + sum(len(name) + 50 for name in arrays) + 2 * _SEAL
    user_block = max(512, 1 << listing.bit_length())
    # With room for all metadata up front, nothing follows the arrays.
    room = 2048 if len(arrays) <= 1 else 2**16 + 2048 * len(arrays)
    memory, extents = io.BytesIO(), {}
    with h5py.File(
        memory, "w", libver=("v110", "v110"), userblock_size=user_block, meta_block_size=room
    ) as file:
        for name, (shape, dtype) in arrays.items():
            properties = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
            properties.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
            dataset = file.create_dataset(name, shape, dtype, dcpl=properties, fill_time="never")
            extents[name] = (dataset.id.get_offset(), math.prod(shape) * np.dtype(dtype).itemsize)
        annotate(file)
    length = min((offset for offset, _ in extents.values()), default=len(memory.getvalue()))
    if len(memory.getvalue()) > length:
        raise RuntimeError("HDF5 wrote metadata behind the arrays.")
    listed = json.dumps({**contents, "extents": extents}).encode() + b"\n"
    body = listed.ljust(user_block - _SEAL) + memory.getvalue().ljust(length, b"\0")[user_block:]
    return _seal(body) + body, extents


def read_header(path: Path) -> dict[str, Any]:
    """The ``contents`` given to :func:`build_header`, with its ``extents``."""
    try:
        with path.open("rb") as file:
            seal = file.read(_SEAL)
            length = int(seal.removeprefix(_MAGIC).split()[0])
            body = file.read(min(length, path.stat().st_size))
        if seal == _seal(body):
            return json.loads(body[: body.index(b"\n")])
    except FileNotFoundError:
        raise BadBytes("is missing") from None
    except (ValueError, IndexError, IsADirectoryError):
        pass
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
