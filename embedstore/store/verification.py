"""Reading a whole store, to name everything that is wrong with it."""

from dataclasses import dataclass, field

import numpy as np
from tqdm import tqdm

from .backend import BadBytes
from .feature import BlockReader, list_rows, repair_advice
from .locations import PathLike
from .store import open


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
