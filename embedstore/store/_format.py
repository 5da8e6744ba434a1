"""How a feature is stored: its record in the manifest, and the chunks that this lists. See docs/format.md.

A feature's ``values`` are *entries*, kept in *blocks* of equal capacity, and its ``index`` says which entries make up
each row. The index and the other *small arrays* are cut into chunks too, so that growth rewrites only the last one.
"""

import math
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import xxhash

FORMAT_VERSION = 2
BLOCK_BYTES = 4 << 20
# The arrays with an entry for each row: where its values lie, and digests of its photo and of all that was encoded.
ROW_ARRAYS = ("index", "image_keys", "item_keys")
CHUNK_ROWS = 1 << 16
# The folder among the records that has a second copy of everything but the blocks of values.
MIRROR = "mirror"
DTYPES = frozenset(
    ["bool", "float16", "float32", "float64", "complex64", "complex128"]
    + [f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)]
)


def checksum(data: bytes | bytearray | memoryview | np.ndarray) -> str:
    """The XXH3-64 hash of some bytes, or of an array's values, as 16 hexadecimal digits."""
    return xxhash.xxh3_64_hexdigest(as_bytes(data) if isinstance(data, np.ndarray) else data)


def as_bytes(values: np.ndarray) -> memoryview:
    """An array's bytes in C order. For a contiguous array this is a view, not a copy."""
    return np.ascontiguousarray(values).reshape(-1).view(np.uint8).data


def fill_value(dtype: str) -> Any:
    """The value that stands where nothing was written. It is never zero, which would pass for data."""
    kind = np.dtype(dtype).kind
    return np.array(np.nan if kind in "fc" else -1).astype(dtype)[()]


class Chunk(NamedTuple):
    """One file's worth of an array: a block of ``values``, or some rows of a small array."""

    folder: str
    array: str
    number: int
    shape: tuple[int, ...]
    dtype: str
    # The length of the array's chunks. The last chunk of a small array may be shorter.
    capacity: int

    @property
    def start(self) -> int:
        """Where the chunk starts along the array's first axis."""
        return self.number * self.capacity

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize

    def padded(self, values: np.ndarray) -> np.ndarray:
        """``values``, followed by the fill value up to the chunk's capacity."""
        if len(values) == self.capacity:
            return values
        tail = np.full((self.capacity - len(values), *self.shape[1:]), fill_value(self.dtype), self.dtype)
        return np.concatenate([values, tail])


@dataclass(frozen=True)
class Layout:
    """How entries of ``values`` make up a row.

    A row is one entry, or with ``positions`` a sequence of up to that many. A shorter sequence is
    padded with zeros, which go before its last ``trailing`` entries.
    """

    entry_shape: tuple[int, ...]
    dtype: str
    positions: int | None = None
    trailing: int = 0

    @property
    def row_shape(self) -> tuple[int, ...]:
        return self.entry_shape if self.positions is None else (self.positions, *self.entry_shape)

    @property
    def entry_bytes(self) -> int:
        return math.prod(self.entry_shape) * np.dtype(self.dtype).itemsize


@dataclass(frozen=True)
class ArrayRecord:
    """One of a feature's small arrays, such as ``index``."""

    shape: tuple[int, ...]
    dtype: str
    # The length of a chunk, and the checksum of each.
    capacity: int
    checksums: tuple[str, ...]

    @property
    def checksum(self) -> str:
        return self.checksums[0] if len(self.checksums) == 1 else checksum(" ".join(self.checksums).encode())


class Kept(NamedTuple):
    """What a block held before it was given more entries: how many, and its checksum then."""

    n_entries: int
    checksum: str


@dataclass(frozen=True)
class FeatureRecord:
    """What the manifest says of one stored feature."""

    name: str
    layout: Layout
    # The number of entries in a block.
    capacity: int
    # Each block's checksum, or None until it is committed.
    blocks: list[str | None] = field(default_factory=list)
    arrays: dict[str, ArrayRecord] = field(default_factory=dict)
    # For an encoded feature: all that decides its values, such as the model and its revision.
    identity: dict[str, Any] = field(default_factory=dict)
    # The devices, precisions and library versions that computed it.
    provenance: list[dict[str, Any]] = field(default_factory=list)
    details: dict[str, Any] = field(default_factory=dict)
    # For a reduction: the digest of each stored feature that it was computed from.
    sources: dict[str, str] = field(default_factory=dict)
    # The number of rows that a job which writes the index in steps means to reach.
    planned_rows: int = 0
    # The offset after the last entry in use, if the last block can take more.
    end: int | None = None
    # The blocks that wait for more entries, and whose earlier entries can be read meanwhile.
    kept: dict[int, Kept] = field(default_factory=dict)
    # For an upgraded copy: the digest of its new chunks, and the digest that the original had.
    copy_of: list[str] = field(default_factory=list)
    # The format of the store that holds it.
    version: int = FORMAT_VERSION

    @cached_property
    def folder(self) -> str:
        """The name of the feature's folder, which is safe on any file system, case-blind ones too."""
        name = self.name
        is_windows_device = self.version > 1 and re.fullmatch(r"aux|con|nul|prn|com\d|lpt\d", name)
        if re.fullmatch(r"[a-z0-9][a-z0-9_@+-]{0,59}", name) and not is_windows_device:
            return name
        return re.sub(r"[^a-z0-9_@+-]+", "_", name.lower())[:40].strip("_") + "_." + checksum(name.encode())[:10]

    @property
    def n_rows(self) -> int:
        """The number of rows that the feature covers, which is fewer than the table's if that has grown since."""
        return self.arrays["index"].shape[0]

    @property
    def finished(self) -> bool:
        return None not in self.blocks and self.n_rows >= self.planned_rows

    @property
    def committed(self) -> list[int]:
        """The blocks that have entries to read."""
        return [number for number, digest in enumerate(self.blocks) if digest or number in self.kept]

    @property
    def pending(self) -> list[int]:
        """The blocks that wait for entries."""
        return [number for number, digest in enumerate(self.blocks) if not digest]

    @property
    def unsealed(self) -> list[int]:
        """The committed blocks that a job may add entries to."""
        return [number for number in self.committed if number in self.kept or number == len(self.blocks) - 1]

    @property
    def nbytes(self) -> int:
        return len(self.blocks) * self.block(0).nbytes + sum(chunk.nbytes for chunk in self.small_chunks())

    @property
    def values_shape(self) -> tuple[int, ...]:
        return (len(self.blocks) * self.capacity, *self.layout.entry_shape)

    def digest(self) -> str:
        """A hash that changes with any value or row, and is the same in every copy of the feature."""
        layout = self.layout
        parts = (*layout.row_shape, layout.dtype, layout.trailing, self.arrays["index"].checksum, *self.blocks)
        digest = xxhash.xxh3_128_hexdigest(" ".join(map(str, parts)).encode())
        return self.copy_of[1] if self.copy_of[:1] == [digest] else digest

    def block(self, number: int) -> Chunk:
        shape = (self.capacity, *self.layout.entry_shape)
        return Chunk(self.folder, "values", number, shape, self.layout.dtype, self.capacity)

    def empty_block(self) -> np.ndarray:
        return np.full(self.block(0).shape, fill_value(self.layout.dtype), self.layout.dtype)

    def small_chunks(self, only: str | None = None) -> dict[Chunk, str]:
        """The chunks of every small array, or of ``only`` that one, in order and with their checksums."""
        chunks = {}
        for name, array in self.arrays.items():
            for number, digest in enumerate(array.checksums if only in (name, None) else ()):
                shape = (min(array.capacity, array.shape[0] - number * array.capacity), *array.shape[1:])
                chunks[Chunk(self.folder, name, number, shape, array.dtype, array.capacity)] = digest
        return chunks

    def chunks(self) -> list[Chunk]:
        """The chunks of the small arrays, and then the blocks."""
        return [*self.small_chunks(), *map(self.block, range(len(self.blocks)))]

    def chunk_start(self, row: int) -> int:
        """The first row of the chunk that holds ``row`` in the row arrays."""
        return row - row % CHUNK_ROWS

    def with_arrays(self, arrays: Mapping[str, np.ndarray], files: dict[str, bytes], start: int = 0) -> Self:
        """A copy of this record that lists these small arrays. Their chunks go in ``files``, named as in the mirror.

        With ``start``, which is the first row of a chunk, they replace only the stored rows from there on.
        """
        listed = dict(self.arrays)
        for name, array in arrays.items():
            length = start + len(array)
            capacity = min(length, CHUNK_ROWS) if name in ROW_ARRAYS else length
            checksums = list(listed[name].checksums[: start // capacity] if start else ())
            for row in range(0, len(array), capacity):
                checksums.append(checksum(data := array[row : row + capacity].tobytes()))
                files[f"{MIRROR}/{checksums[-1]}"] = data
            listed[name] = ArrayRecord((length, *array.shape[1:]), array.dtype.name, capacity, tuple(checksums))
        return replace(self, arrays=listed)

    def place(self, counts: np.ndarray) -> tuple[Self, np.ndarray]:
        """Find room for new items of ``counts`` entries each. Returns the longer record, and the items' offsets.

        The items follow the stored ones in order, and none lies across two blocks. They start in the last block,
        if that can take more.
        """
        ends = np.cumsum(counts, dtype=np.int64)
        offsets, first = ends - counts, 0
        if not len(counts):
            return self, offsets
        free = self.end or self.values_shape[0]
        while first < len(counts):
            start, room = int(offsets[first]), self.capacity - free % self.capacity
            if counts[first] > self.capacity:
                raise ValueError(f"An item of {counts[first]} entries does not fit in a block of {self.capacity}.")
            stop = int(np.searchsorted(ends, start + room, "right"))
            offsets[first:stop] += free - start
            first, free = stop, free + room
        return self.extended(int(offsets[0]), int(offsets[-1] + counts[-1])), offsets

    def extended(self, start: int, stop: int) -> Self:
        """A copy of this record whose blocks wait for the entries from ``start`` to ``stop``."""
        blocks, kept = [*self.blocks, *[None] * (math.ceil(stop / self.capacity) - len(self.blocks))], dict(self.kept)
        number, n_kept = divmod(start, self.capacity)
        if digest := blocks[number]:
            blocks[number], kept[number] = None, Kept(n_kept, digest)
        return replace(self, blocks=blocks, kept=kept, end=stop)

    def holds(self, offsets: np.ndarray) -> np.ndarray:
        """Whether the entry at each of these offsets is committed."""
        filled = np.array([self.capacity if digest else 0 for digest in [*self.blocks, None]], np.int64)
        for number, kept in list(self.kept.items()):
            filled[number] = max(filled[number], kept.n_entries)
        return offsets % self.capacity < filled[offsets // self.capacity]

    def without_blocks(self, numbers: Collection[int]) -> Self:
        """A copy of this record in which these blocks are yet to be written."""
        blocks = [None if number in numbers else digest for number, digest in enumerate(self.blocks)]
        return replace(self, blocks=blocks, kept={n: kept for n, kept in self.kept.items() if n not in numbers})

    def commit(self, number: int, digest: str) -> None:
        """Note, in place, that a block has been written."""
        self.blocks[number] = digest
        self.kept.pop(number, None)
