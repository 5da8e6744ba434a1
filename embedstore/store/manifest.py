"""The manifest, which says what a store holds, and the journal of blocks committed since it was written."""

import json
import re
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from ..errors import DamagedStoreError, InputError
from .records import DTYPES, ArrayRecord, FeatureRecord, Layout, checksum

FORMAT_VERSION = 1
MANIFEST = "manifest.json"
JOURNAL = "journal"


@dataclass
class Manifest:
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

    def is_stale(self, name: str) -> bool:
        """Whether a reduction predates some of the table's rows, or the values it was made from."""
        record = self.features[name]
        return bool(record.sources) and (
            record.n_rows != self.n_rows
            or any(
                source in self.features and (self.features[source].digest() != digest or self.is_stale(source))
                for source, digest in record.sources.items()
            )
        )

    def to_bytes(self) -> bytes:
        body = {"format_version": FORMAT_VERSION, **asdict(self)}
        return json.dumps({**body, "checksum": _digest(body)}, indent=1).encode()

    @classmethod
    def from_bytes(cls, data: bytes, path: Path) -> "Manifest":
        try:
            body = json.loads(data)
            # The version comes first: a later format may compute its checksum another way.
            version = body["format_version"]
            if version <= FORMAT_VERSION:
                if body.pop("checksum") != _digest(body):
                    raise ValueError("its checksum does not match")
                _require(re.fullmatch(r"[0-9a-f]{16}", body["table_checksum"]))
                features = {name: _feature(name, fields) for name, fields in body["features"].items()}
                return cls(int(body["n_rows"]), body["table_checksum"], features, int(body["generation"]))
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
            raise DamagedStoreError(
                f"{path}: the manifest is damaged ({error}), so no feature can be trusted. "
                "Copy the store again from where it came."
            ) from None
        raise InputError(
            f"{path} is in store format {version}, and this embedstore reads formats up to {FORMAT_VERSION}. "
            "Upgrade to a newer embedstore."
        )

    def journal_line(self, name: str, number: int, digest: str) -> bytes:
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


def _digest(body: dict[str, Any]) -> str:
    return checksum(json.dumps(body).encode())


def _require(condition: Any) -> None:
    if not condition:
        raise ValueError("it holds a name, shape or type that no store has")


def _feature(name: str, fields: dict[str, Any]) -> FeatureRecord:
    """Parse a record. Whatever becomes a path or a dtype is checked, as the store may be a stranger's."""
    layout = Layout(**{**fields["layout"], "entry_shape": tuple(fields["layout"]["entry_shape"])})
    arrays = {key: ArrayRecord(**{**a, "shape": tuple(a["shape"])}) for key, a in fields["arrays"].items()}
    record = FeatureRecord(**{**fields, "layout": layout, "arrays": arrays})
    _require(record.name == name and all(re.fullmatch(r"[a-z_]+", key) for key in arrays))
    _require(arrays["index"].dtype == "int64" and arrays["index"].shape[1:] == (2,))
    for chunk in (record.block(0), *map(record.array, arrays)):
        _require(chunk.dtype in DTYPES and all(type(size) is int and size > 0 for size in chunk.shape))
    return record
