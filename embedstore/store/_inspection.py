"""The state of a store: ``verify`` reads every byte, and the summary that ``info`` shows reads no values."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from tqdm import tqdm

from .._arrays.ranges import format_size
from .._errors import DamagedStoreError
from .._io.text_tables import aligned
from ._copies import wrong_copies, wrong_manifests
from ._forms import FolderForm
from ._locations import PathLike
from ._reader import BlockReader, list_rows, repair_advice
from ._store import Store, open

_MOST_LABELS = 6
_MOST_PHOTOS = 10


@dataclass(frozen=True)
class Fault:
    """One thing that :func:`verify` found.

    Attributes
    ----------
    message : str
        What is wrong, and where.
    feature : str or None
        The feature, or None for the table and the files that only plain zarr or h5py reads.
    block : int or None
        The block's number, if the fault is in one block.
    rows : tuple of int
        The rows that the blocks hold.
    """

    message: str
    feature: str | None = None
    block: int | None = None
    rows: tuple[int, ...] = ()


@dataclass(frozen=True)
class StoreReport:
    """The result of :func:`verify`. It is true if the store is whole, and prints as a report.

    Attributes
    ----------
    damage : list of Fault
        What was written, and is now wrong.
    unfinished : list of Fault
        What a job has yet to write.
    advice : list of str
        What to do about these, and about stale or partial features.
    restored : list of str
        The files that :func:`repair` wrote again.
    ok : bool
        Whether nothing is damaged or unfinished.
    """

    damage: list[Fault] = field(default_factory=list)
    unfinished: list[Fault] = field(default_factory=list)
    advice: list[str] = field(default_factory=list)
    restored: list[str] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        return not self.damage and not self.unfinished

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        lines = [fault.message for fault in self.damage + self.unfinished] or ["Every block is intact."]
        return "\n".join([f"Restored {file}." for file in self.restored] + lines + list(dict.fromkeys(self.advice)))


def verify(path: PathLike, *, progress: bool = False) -> StoreReport:
    """Check every byte of a store against its checksum.

    Parameters
    ----------
    path : str or path
        The store. If no copy of its manifest can be read, this raises DamagedStoreError.
    progress : bool, default False
        Show progress on standard error.

    Returns
    -------
    StoreReport
        True if the store is whole. Its ``damage`` and ``unfinished`` list the faults, each with a
        ``message``, ``feature``, ``block`` and ``rows``.

    Examples
    --------
    >>> import embedstore, os, pandas as pd
    >>> embedstore.create("pets.zarr", pd.DataFrame({"caption": ["a cat", "a dog"]})).add("weight", [4.5, 20.0])
    >>> print(embedstore.verify("pets.zarr"))
    Every block is intact.
    >>> os.remove("pets.zarr/features/weight/values/c.0")
    >>> embedstore.verify("pets.zarr").damage[0].message
    "'weight', block 0 is missing: rows 0-1."
    """
    store, report = open(path), StoreReport()
    form, manifest = store.form, store.manifest
    for part in manifest.parts:
        try:
            store.part_bytes(part)
        except DamagedStoreError:
            report.damage.append(Fault(f"The table of rows ({part.file}) is damaged or missing."))
            report.advice.append(
                "Copy the table's file again from where the store came. Without it, `embedstore.open` still reads "
                "the features."
            )
    if isinstance(form, FolderForm):
        wrong = [*wrong_manifests(form, manifest.interrupted), *wrong_copies(form, manifest, manifest.interrupted)]
        # A running job may have moved on, and deleted files that this manifest lists.
        if wrong and form.read_manifest().generation == manifest.generation:
            report.damage.extend(Fault(f"{key} is damaged or missing.", name) for key, _, name in wrong)
            report.advice.append("Run `embedstore repair`, which restores such files from the rest of the store.")
    total = sum(record.block(0).nbytes * len(record.committed) for record in manifest.features.values())
    with tqdm(total=total, desc="verify", unit="B", unit_scale=True, disable=not progress, delay=1) as bar:
        for name, record in manifest.features.items():
            _verify_feature(store.reader(name), report, bar)
            if manifest.is_stale(name):
                report.advice.append(f"'{name}' is stale: run `embedstore reduce` again.")
            elif record.finished and record.n_rows < manifest.n_rows:
                report.advice.append(f"'{name}' covers only the first {record.n_rows:,} of {manifest.n_rows:,} rows.")
    return report


def _verify_feature(reader: BlockReader, report: StoreReport, bar: tqdm) -> None:
    record, indexed = reader.record, True
    for name in record.arrays:
        try:
            reader.array(name)
        except DamagedStoreError:
            indexed = indexed and name != "index"
            fault = Fault(f"'{record.name}', all rows: its {name} array is damaged or missing.", record.name)
            report.damage.append(fault)
            report.advice.append(
                f"If `embedstore repair` cannot restore it, copy the store again, or remove '{record.name}' and "
                "store it again."
            )

    def fault_in(blocks: list[int], what: str, rows: np.ndarray) -> Fault:
        block = blocks[0] if len(blocks) == 1 else None
        return Fault(f"'{record.name}', {what}: {list_rows(rows, 40)}.", record.name, block, tuple(rows.tolist()))

    for number, problem in reader.faults():
        bar.update(record.block(0).nbytes)
        if problem:
            rows = reader.rows_in([number]) if indexed else np.arange(record.n_rows)
            report.damage.append(fault_in([number], f"block {number} {problem}", rows))
            report.advice.append(repair_advice(record))
    if not record.finished:
        rows = reader.unwritten() if indexed else np.arange(max(record.n_rows, record.planned_rows))
        to_go = f", {len(record.pending):,} of {len(record.blocks):,} blocks to go"
        what = "unfinished" + (to_go if record.n_rows >= record.planned_rows else "")
        report.unfinished.append(fault_in(record.pending, what, rows))
        report.advice.append("Run the same `embedstore embed` command again to finish the job.")


def summarise(store: Store) -> dict[str, Any]:
    """What ``info --json`` prints. This looks for each block, but reads none."""
    records, columns = store.records, store.columns()
    labels: Counter[str] = Counter()
    for part in store.row_batches(["label"]) if "label" in columns else ():
        if part.num_columns:
            labels.update(part.to_pandas()["label"].astype(str).value_counts().to_dict())
    table_size = sum(len(store.part_bytes(part)) for part in store.manifest.parts)
    views = {name: {"shape": list(store[name].shape), "parts": store.parts(name)} for name in store.views()}
    return {
        "path": str(store.path),
        "format_version": store.manifest.version,
        "back_end": store.form.label,
        "rows": len(store),
        "columns": columns,
        "labels": {label: int(count) for label, count in labels.most_common()},
        "skipped": _skipped(store),
        "bytes": table_size + sum(record.nbytes for record in records.values()),
        "features": {
            name: {
                "shape": [len(store), *record.layout.row_shape],
                "dtype": record.layout.dtype,
                "bytes": record.nbytes,
                "state": _state(store, name),
                "rows_covered": record.n_rows,
                "blocks": len(record.blocks),
                "blocks_committed": len(record.blocks) - len(record.pending),
                "identity": record.identity,
                "provenance": record.provenance,
                "details": record.details,
            }
            for name, record in records.items()
        },
        "views": views,
    }


def _skipped(store: Store) -> list[dict[str, Any]]:
    """For each photo that could not be used: why, and how many rows it has."""
    from ._rows import REASON

    rows = store.skipped
    if rows.empty:
        return []
    counts = rows.groupby(["image", REASON], sort=False).size()
    return [{"image": image, "reason": reason, "rows": int(count)} for (image, reason), count in counts.items()]


def _state(store: Store, name: str) -> str:
    reader = store.reader(name)
    try:
        reader.require(reader.record.committed)
        reader.rows_in([0])
    except DamagedStoreError:
        return "damaged"
    if not reader.record.finished:
        return "unfinished"
    if store.manifest.is_stale(name):
        return "stale"
    return "complete" if reader.record.n_rows == store.manifest.n_rows else "partial"


def summary_text(summary: dict[str, Any]) -> str:
    """A summary as the lines that ``info`` prints."""
    labels = ", ".join(f"{count:,} {label}" for label, count in list(summary["labels"].items())[:_MOST_LABELS])
    size = format_size(summary["bytes"])
    lines = [
        f"{summary['path']}: {summary['back_end']}, format {summary['format_version']}, {size}",
        f"{summary['rows']:,} rows{f' ({labels})' if labels else ''}; columns: {', '.join(summary['columns'])}",
    ]
    table = []
    for name, feature in summary["features"].items():
        so_far = f" for the first {feature['rows_covered']:,} rows" if feature["rows_covered"] < summary["rows"] else ""
        state = {
            "complete": "complete",
            "damaged": "damaged or half copied: run `embedstore verify`",
            "unfinished": f"unfinished: {feature['blocks_committed']:,} of {feature['blocks']:,} blocks{so_far}",
            "stale": "stale: run `embedstore reduce` again",
            "partial": f"covers only the first {feature['rows_covered']:,} rows",
        }[feature["state"]]
        table.append([name, str(tuple(feature["shape"])), feature["dtype"], format_size(feature["bytes"]), state])
    for name, view in summary["views"].items():
        table.append([name, str(tuple(view["shape"])), "float32", "", f"view of {' and '.join(view['parts'])}"])
    lines += [f"  {line}" for line in aligned(table, names=5)] if table else []
    if photos := summary["skipped"]:
        lines.append(f"Skipped, in no feature, and all in `info --json`: {sum(each['rows'] for each in photos):,} rows")
    lines += [f"  {photo['image'] or '(blank)'}: {photo['reason']}" for photo in photos[:_MOST_PHOTOS]]
    return "\n".join(lines)
