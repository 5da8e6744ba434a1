"""Reading a whole store, to name everything that is wrong with it.

What ``info`` shows. It reads the records and looks for each block, but reads no values.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from tqdm import tqdm

from .._arrays.ranges import format_size
from ..errors import DamagedStoreError
from ._hdf5 import Hdf5Packed
from .backend import BadBytes
from .format import FORMAT_VERSION
from .locations import PathLike
from .reader import BlockReader, list_rows, repair_advice
from .rows import REASON
from .store import Store, open
from .views import stored_parts


@dataclass(frozen=True)
class Fault:
    """``feature`` is None for the table and the like; ``block`` is None for anything but a block."""

    message: str
    feature: str | None = None
    block: int | None = None
    rows: tuple[int, ...] = ()


@dataclass(frozen=True)
class Verdict:
    """``damage`` is what was written and is now wrong. ``unfinished`` is what a job has yet to write."""

    damage: list[Fault] = field(default_factory=list)
    unfinished: list[Fault] = field(default_factory=list)
    advice: list[str] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        return not self.damage and not self.unfinished

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        lines = [fault.message for fault in self.damage + self.unfinished] or ["Every block is intact."]
        return "\n".join(lines + list(dict.fromkeys(self.advice)))


def verify(path: PathLike, *, progress: bool = False) -> Verdict:
    """Check every byte against its checksum. A manifest that cannot be read raises DamagedStoreError."""
    store, verdict = open(path), Verdict()
    manifest = store._manifest
    if isinstance(fault := store._snapshot.table, BadBytes):
        verdict.damage.append(Fault(f"The table of rows ({manifest.table_file}) {fault}."))
        verdict.advice.append("Copy the table's file again from where the store came.")
    # While a job runs, or after it died, these files may lag behind.
    if not store._snapshot.interrupted and (problems := store._backend.outside_problems(manifest)):
        verdict.damage.extend(Fault(f"{problem}. Only plain zarr or h5py needs it.") for problem in problems)
        verdict.advice.append("Running `embedstore embed` again, or `embedstore copy`, rewrites such files.")
    total = sum(record.block(0).nbytes for record in manifest.features.values() for block in record.blocks if block)
    with tqdm(total=total, desc="verify", unit="B", unit_scale=True, disable=not progress, delay=1) as bar:
        for name, record in manifest.features.items():
            _check(store._reader(name), verdict, bar)
            if manifest.is_stale(name):
                verdict.advice.append(f"'{name}' is stale: run `embedstore reduce` again.")
            elif record.n_rows < len(store):
                verdict.advice.append(f"'{name}' covers only the first {record.n_rows:,} of {len(store):,} rows.")
    return verdict


def _check(reader: BlockReader, verdict: Verdict, bar: tqdm) -> None:
    record, indexed = reader.record, True
    for name in record.arrays:
        try:
            reader.read_array(name)
        except BadBytes as fault:
            indexed &= name != "index"
            verdict.damage.append(Fault(f"'{record.name}', all rows: its {name} array {fault}.", record.name))
            verdict.advice.append(f"Copy the store again, or remove '{record.name}' and store it again.")

    def fault_in(blocks: list[int], what: str) -> Fault:
        rows = reader.rows_in(blocks) if indexed else np.arange(record.n_rows)
        block = blocks[0] if len(blocks) == 1 else None
        return Fault(f"'{record.name}', {what}: {list_rows(rows, 40)}.", record.name, block, tuple(rows.tolist()))

    for number, problem in reader.faults():
        bar.update(record.block(0).nbytes)
        if problem:
            verdict.damage.append(fault_in([number], f"block {number} {problem}"))
            verdict.advice.append(repair_advice(record))
    if pending := record.pending:
        verdict.unfinished.append(
            fault_in(pending, f"unfinished, {len(pending):,} of {len(record.blocks):,} blocks to go")
        )
        verdict.advice.append("Run the same `embedstore embed` command again to finish the job.")


def summarise(store: Store) -> dict[str, Any]:
    rows, records = store.rows, store._manifest.features
    packed = isinstance(store._backend, Hdf5Packed)
    return {
        "path": str(store.path),
        "format_version": FORMAT_VERSION,
        "back_end": "zarr" if store.path.suffix == ".zarr" else "hdf5-packed" if packed else "hdf5",
        "rows": len(store),
        "columns": list(rows.columns),
        "labels": {k: int(n) for k, n in rows["label"].astype(str).value_counts().items()} if "label" in rows else {},
        "skipped": _skipped(store),
        "bytes": len(store._table()) + sum(record.nbytes for record in records.values()),
        "features": {
            name: {
                "shape": [len(store), *record.layout.row_shape],
                "dtype": record.layout.dtype,
                "bytes": record.nbytes,
                "state": _state(store, name),
                "rows_covered": record.n_rows,
                "blocks": len(record.blocks),
                "blocks_committed": len(record.blocks) - record.blocks.count(None),
                "identity": record.identity,
                "provenance": record.provenance,
                "details": record.details,
            }
            for name, record in records.items()
        },
        "views": {
            name: {"shape": list(store[name].shape), "parts": stored_parts(name, records)} for name in store._views()
        },
    }


def _skipped(store: Store) -> list[dict[str, Any]]:
    """For each photo that could not be used: why, and how many rows it has."""
    if (rows := store.skipped).empty:
        return []
    counts = rows.groupby(["image", REASON], sort=False).size()
    return [{"image": image, "reason": reason, "rows": int(count)} for (image, reason), count in counts.items()]


def _state(store: Store, name: str) -> str:
    reader = store._reader(name)
    try:
        reader.require(reader.record.committed)
        reader.entries(reader.rows_in([0]))
    except DamagedStoreError:
        return "damaged"
    if not reader.record.finished:
        return "unfinished"
    return (
        "stale" if store._manifest.is_stale(name) else "complete" if reader.record.n_rows == len(store) else "partial"
    )


def summary_text(summary: dict[str, Any]) -> str:
    labels = ", ".join(f"{count:,} {label}" for label, count in list(summary["labels"].items())[:6])
    size = format_size(summary["bytes"])
    lines = [
        f"{summary['path']}: {summary['back_end']}, format {summary['format_version']}, {size}",
        f"{summary['rows']:,} rows{f' ({labels})' * bool(labels)}; columns: {', '.join(summary['columns'])}",
    ]
    table = []
    for name, feature in summary["features"].items():
        state = {
            "complete": "complete",
            "damaged": "damaged or half copied: run `embedstore verify`",
            "unfinished": f"unfinished: {feature['blocks_committed']:,} of {feature['blocks']:,} blocks",
            "stale": "stale: run `embedstore reduce` again",
            "partial": f"covers only the first {feature['rows_covered']:,} rows",
        }[feature["state"]]
        table.append([name, str(tuple(feature["shape"])), feature["dtype"], format_size(feature["bytes"]), state])
    for name, view in summary["views"].items():
        table.append([name, str(tuple(view["shape"])), "float32", "", f"view of {' and '.join(view['parts'])}"])
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    lines += ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in table]
    return "\n".join(lines + _skipped_lines(summary["skipped"]))


def _skipped_lines(photos: list[dict[str, Any]], most: int = 10) -> list[str]:
    if not photos:
        return []
    lines = [f"Skipped, and in no feature: {sum(photo['rows'] for photo in photos):,} rows"]
    lines += [f"  {photo['image'] or '(blank)'}: {photo['reason']}" for photo in photos[:most]]
    return lines + [f"  and {len(photos) - most:,} more photos: see `embedstore info --json`"] * (len(photos) > most)
