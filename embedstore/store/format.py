"""The format's records: the manifest, which lists a store's features and their chunks, and the journal.

A feature's ``values`` are *entries*, kept in *blocks* of equal capacity, and its ``index`` says which entries make up
each row. The journal lists the blocks committed since the manifest was written. See docs/format.md.
"""

import json
import math
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import xxhash

from ..errors import DamagedStoreError, InputError

FORMAT_VERSION = 1
MANIFEST = "manifest.json"
JOURNAL = "journal"
BLOCK_BYTES = 4 << 20
# The arrays with an entry for each row: where its values lie, and a digest of its photo.
ROW_ARRAYS = ("index", "image_keys")
DTYPES = frozenset(
    ["bool", "float16", "float32", "float64", "complex64", "complex128"]
    + [f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)]
)


def checksum(data: bytes | np.ndarray) -> str:
    """The XXH3-64 hash of some bytes, or of an array's values, as 16 hexadecimal digits."""
    return xxhash.xxh3_64_hexdigest(data if isinstance(data, bytes) else as_bytes(data))


def as_bytes(values: np.ndarray) -> memoryview:
    """An array's bytes in C order. For a contiguous array this is a view, not a copy."""
    return np.ascontiguousarray(values).reshape(-1).view(np.uint8).data


def fill_value(dtype: str) -> Any:
    """The value that stands where nothing was written. It is never zero, which would pass for data."""
    kind = np.dtype(dtype).kind
    return np.array(np.nan if kind in "fc" else -1).astype(dtype)[()]


def folder_of(name: str) -> str:
    """The name of a feature's folder, which is safe on any file system, case-blind ones too."""
    if re.fullmatch(r"[a-z0-9][a-z0-9_@+-]{0,59}", name):
        return name
    return re.sub(r"[^a-z0-9_@+-]+", "_", name.lower())[:40].strip("_") + "_." + checksum(name.encode())[:10]


class Chunk(NamedTuple):
    """One file's worth of an array: a block of ``values``, or the whole of a smaller array."""

    folder: str
    array: str
    number: int
    shape: tuple[int, ...]
    dtype: str

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize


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
    checksum: str

    @classmethod
    def of(cls, array: np.ndarray) -> "ArrayRecord":
        return cls(array.shape, array.dtype.name, checksum(array))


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

    @property
    def folder(self) -> str:
        return folder_of(self.name)

    @property
    def n_rows(self) -> int:
        """The number of rows that the feature covers, which is fewer than the table's if that has grown since."""
        return self.arrays["index"].shape[0]

    @property
    def finished(self) -> bool:
        return None not in self.blocks

    @property
    def committed(self) -> list[int]:
        return [number for number, digest in enumerate(self.blocks) if digest]

    @property
    def pending(self) -> list[int]:
        return [number for number, digest in enumerate(self.blocks) if not digest]

    @property
    def nbytes(self) -> int:
        return len(self.blocks) * self.block(0).nbytes + sum(self.array(a).nbytes for a in self.arrays)

    @property
    def values_shape(self) -> tuple[int, ...]:
        return (len(self.blocks) * self.capacity, *self.layout.entry_shape)

    def digest(self) -> str:
        """A hash that changes with any value or row, and is the same in every copy of the feature."""
        layout = self.layout
        parts = (*layout.row_shape, layout.dtype, layout.trailing, self.arrays["index"].checksum, *self.blocks)
        return xxhash.xxh3_128_hexdigest(" ".join(map(str, parts)).encode())

    def block(self, number: int) -> Chunk:
        shape = (self.capacity, *self.layout.entry_shape)
        return Chunk(self.folder, "values", number, shape, self.layout.dtype)

    def array(self, name: str) -> Chunk:
        return Chunk(self.folder, name, 0, self.arrays[name].shape, self.arrays[name].dtype)

    def successor(self, name: str) -> Chunk:
        """Where a small array's next version waits, until the manifest that lists it is safe."""
        return self.array(name)._replace(number=1)

    def chunks(self) -> list[Chunk]:
        """The small arrays, and then the blocks."""
        return [*map(self.array, self.arrays), *map(self.block, range(len(self.blocks)))]

    def with_arrays(self, arrays: Mapping[str, np.ndarray]) -> "FeatureRecord":
        """A copy of this record that lists these small arrays, in place of any with their names."""
        return replace(self, arrays=self.arrays | {name: ArrayRecord.of(array) for name, array in arrays.items()})

    def empty_block(self) -> np.ndarray:
        return np.full(self.block(0).shape, fill_value(self.layout.dtype), self.layout.dtype)


@dataclass
class Manifest:
    """What a store holds: its table, by checksum, and the record of each feature."""

    n_rows: int
    table_checksum: str
    features: dict[str, FeatureRecord] = field(default_factory=dict)
    # Counts the rewrites, so that a journal line is never applied to a later plan.
    generation: int = 0

    @property
    def table_file(self) -> str:
        return f"rows-{self.table_checksum}.parquet"

    @property
    def finished(self) -> list[FeatureRecord]:
        return [record for record in self.features.values() if record.finished]

    def chunks(self) -> list[Chunk]:
        return [chunk for record in self.features.values() for chunk in record.chunks()]

    def is_stale(self, name: str) -> bool:
        """Whether a reduction predates some of the table's rows, or the values it was made from."""
        record = self.features[name]
        if record.sources and record.n_rows != self.n_rows:
            return True
        return any(
            self.features[source].digest() != digest or self.is_stale(source)
            for source, digest in record.sources.items()
            if source in self.features
        )

    def to_bytes(self) -> bytes:
        body = {"format_version": FORMAT_VERSION, **asdict(self)}
        return json.dumps({**body, "checksum": _body_checksum(body)}, indent=1).encode()

    @classmethod
    def from_bytes(cls, data: bytes, store: str) -> "Manifest":
        """Parse and check a manifest. Errors name ``store``."""
        try:
            body = json.loads(data)
            # The version comes first: a later format may compute its checksum another way.
            version = body["format_version"]
            if version <= FORMAT_VERSION:
                if body.pop("checksum") != _body_checksum(body):
                    raise ValueError("its checksum does not match")
                _require(re.fullmatch(r"[0-9a-f]{16}", body["table_checksum"]))
                features = {name: _parse_feature(name, fields) for name, fields in body["features"].items()}
                return cls(int(body["n_rows"]), body["table_checksum"], features, int(body["generation"]))
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
            raise DamagedStoreError(
                f"{store}: the manifest is damaged ({error}), so no feature can be trusted. "
                "Copy the store again from where it came."
            ) from None
        raise InputError(
            f"{store} is in store format {version}, and this embedstore reads formats up to {FORMAT_VERSION}. "
            "Upgrade to a newer embedstore."
        )

    def journal_line(self, name: str, number: int, digest: str) -> bytes:
        """The line that commits block ``number`` of a feature. It starts with its own checksum."""
        entry = json.dumps([self.generation, name, number, digest]).encode()
        return checksum(entry).encode() + b" " + entry + b"\n"

    def replay(self, journal: bytes) -> None:
        """Take in the journal. A torn or damaged line only means that its block is done again."""
        for line in journal.split(b"\n"):
            seal, _, entry = line.partition(b" ")
            if seal == checksum(entry).encode():
                generation, name, number, digest = json.loads(entry)
                if generation == self.generation:
                    self.features[name].blocks[number] = digest


def _body_checksum(body: dict[str, Any]) -> str:
    return checksum(json.dumps(body).encode())


def _require(condition: Any) -> None:
    if not condition:
        raise ValueError("it holds a name, shape or type that no store has")


def _parse_feature(name: str, fields: dict[str, Any]) -> FeatureRecord:
    """Parse a record. Whatever becomes a path or a dtype is checked, as the store may be a stranger's."""
    layout = Layout(**{**fields["layout"], "entry_shape": tuple(fields["layout"]["entry_shape"])})
    arrays = {key: ArrayRecord(**{**a, "shape": tuple(a["shape"])}) for key, a in fields["arrays"].items()}
    record = FeatureRecord(**{**fields, "layout": layout, "arrays": arrays})
    _require(record.name == name and all(re.fullmatch(r"[a-z_]+", key) for key in arrays))
    _require(arrays["index"].dtype == "int64" and arrays["index"].shape[1:] == (2,))
    for chunk in (record.block(0), *map(record.array, arrays)):
        _require(chunk.dtype in DTYPES and all(type(size) is int and size > 0 for size in chunk.shape))
    return record
