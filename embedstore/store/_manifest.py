"""The manifest, which lists a store's table and features, and the journal of the blocks committed since.

In memory a manifest is the same for every version of the format. Format 1, which is only read, has one part
of the table, one chunk for each small array, and no mirror.
"""

import json
import re
from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple

from .._errors import DamagedStoreError, InputError
from ._format import DTYPES, FORMAT_VERSION, MIRROR, ArrayRecord, Chunk, FeatureRecord, Kept, Layout, checksum

MANIFEST = "manifest.json"
JOURNAL = "journal"


class TablePart(NamedTuple):
    """A Parquet file with some consecutive rows of the table, or with the skipped rows. Its name has its checksum."""

    file: str
    n_rows: int


@dataclass
class Manifest:
    """What a store holds: the parts of its table, and the record of each feature."""

    table: list[TablePart]
    # One part or none. Format 1 keeps the skipped rows in the metadata of its table.
    skipped: list[TablePart] = field(default_factory=list)
    features: dict[str, FeatureRecord] = field(default_factory=dict)
    # Counts the rewrites, so that a journal line is never applied to a later plan.
    generation: int = 0
    version: int = FORMAT_VERSION
    # The `index_digest` of the table that the store was made from, or None if that is not known.
    source_index: str | None = None
    # Whether it was read with a journal: a job is running, or died before its last step.
    interrupted: bool = False

    @property
    def n_rows(self) -> int:
        return sum(part.n_rows for part in self.table)

    @property
    def parts(self) -> list[TablePart]:
        """Every Parquet file of the store, once."""
        return list(dict.fromkeys(self.table + self.skipped))

    @property
    def finished(self) -> list[FeatureRecord]:
        return [record for record in self.features.values() if record.finished]

    def chunks(self) -> list[Chunk]:
        return [chunk for record in self.features.values() for chunk in record.chunks()]

    def small_chunks(self) -> dict[Chunk, str]:
        """The chunks of every array but ``values``, with their checksums."""
        return {chunk: digest for record in self.features.values() for chunk, digest in record.small_chunks().items()}

    def copies(self, name: str) -> list[str]:
        """The names among the records under which the file ``name`` is kept."""
        return [name] if self.version == 1 or name.startswith(MIRROR) else [name, f"{MIRROR}/{name}"]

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
        body = {
            "format_version": self.version,
            "table": [part._asdict() for part in self.table],
            "skipped": self.skipped[0]._asdict() if self.skipped else None,
            "features": {name: _feature_json(record) for name, record in self.features.items()},
            "generation": self.generation,
            "source_index": self.source_index,
        }
        # A person may want to read it, but indenting is slow and makes a long list of blocks a third longer.
        is_short = sum(len(record.blocks) + 50 for record in self.features.values()) < 1000
        body["checksum"] = checksum(json.dumps(body).encode())
        return json.dumps(body, indent=1 if is_short else None).encode()

    @classmethod
    def from_bytes(cls, data: bytes, store: str) -> "Manifest":
        """Parse and check a manifest that :func:`is_sealed`. Errors name ``store``."""
        try:
            if (version := (body := json.loads(data))["format_version"]) <= FORMAT_VERSION:
                return _parse_manifest(body, version)
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise DamagedStoreError(f"{store}: the manifest is wrong ({error}). Copy the store again.") from None
        raise InputError(f"{store} is in store format {version}, which is newer than this embedstore. Upgrade that.")

    def journal_line(self, name: str, number: int, digest: str) -> bytes:
        """The line that commits block ``number`` of a feature. It starts with its own checksum."""
        entry = json.dumps([self.generation, name, number, digest]).encode()
        return checksum(entry).encode() + b" " + entry + b"\n"

    def replay(self, journal: bytes) -> None:
        """Take in the journal. A torn or damaged line only means that its block is done again."""
        for line in intact_lines(journal):
            generation, name, number, digest = json.loads(line.partition(b" ")[2])
            if generation == self.generation:
                self.features[name].commit(number, digest)


def intact_lines(journal: bytes) -> list[bytes]:
    """The lines of a journal that match their checksums."""
    return [line for line in journal.split(b"\n") if line[:17] == checksum(line[17:]).encode() + b" "]


def is_sealed(data: bytes) -> bool:
    """Whether a manifest of any version matches its checksum. So a damaged version number counts as damage."""
    try:
        return (body := json.loads(data)).pop("checksum") == checksum(json.dumps(body).encode())
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        return False


def _feature_json(record: FeatureRecord) -> dict[str, Any]:
    document = {each.name: getattr(record, each.name) for each in fields(record) if each.name != "version"}
    arrays = {key: vars(array) for key, array in record.arrays.items()}
    kept = {str(number): each._asdict() for number, each in record.kept.items()}
    return document | {"layout": vars(record.layout), "arrays": arrays, "kept": kept}


def _require(condition: Any) -> None:
    if not condition:
        raise ValueError("it holds a name, shape or type that no store has")


def _parse_manifest(body: dict[str, Any], version: int) -> Manifest:
    """Whatever becomes a path or a dtype is checked, as the store may be a stranger's."""
    if version == 1:
        body["table"] = [{"file": f"rows-{body['table_checksum']}.parquet", "n_rows": body["n_rows"]}]
    table = [TablePart(**part) for part in body["table"]]
    skipped = [TablePart(**body["skipped"])] if body.get("skipped") else []
    _require(table)
    for part in table + skipped:
        _require(re.fullmatch(r"(rows|skipped)-[0-9a-f]{16}\.parquet", part.file) and type(part.n_rows) is int)
    features = {name: _parse_feature(name, document, version) for name, document in body["features"].items()}
    return Manifest(table, skipped, features, int(body["generation"]), version, body.get("source_index"))


def _parse_feature(name: str, document: dict[str, Any], version: int) -> FeatureRecord:
    arrays = {}
    for key, array in document["arrays"].items():
        shape, capacity = tuple(array["shape"]), array["capacity"] if version > 1 else array["shape"][0]
        checksums = array["checksums"] if version > 1 else [array["checksum"]]
        _require(type(capacity) is int and 0 < capacity <= shape[0] and len(checksums) == -(-shape[0] // capacity))
        _require(re.fullmatch(r"[a-z_]+", key) and all(re.fullmatch(r"[0-9a-f]{16}", each) for each in checksums))
        arrays[key] = ArrayRecord(shape, array["dtype"], capacity, tuple(checksums))
    layout = Layout(**{**document["layout"], "entry_shape": tuple(document["layout"]["entry_shape"])})
    kept = {int(number): Kept(**each) for number, each in document.get("kept", {}).items()}
    record = FeatureRecord(**{**document, "layout": layout, "arrays": arrays, "kept": kept}, version=version)
    _require(record.name == name and arrays["index"].dtype == "int64" and arrays["index"].shape[1:] == (2,))
    for dtype, shape in [(layout.dtype, record.block(0).shape), *((a.dtype, a.shape) for a in arrays.values())]:
        _require(dtype in DTYPES and all(type(size) is int and size > 0 for size in shape))
    return record
