"""``verify``, which reads every byte of a store, and ``repair``, which writes again what follows from the rest.

A repair replaces each file by a rename, and only with bytes that match a checksum, so a kill does no harm.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import chain

import numpy as np
from tqdm import tqdm

from .._errors import DamagedStoreError
from ._backends import BadBytes, LocalBackend
from ._format import MIRROR
from ._forms import FolderForm
from ._locations import PathLike, open_form, store_location
from ._manifest import JOURNAL, MANIFEST, Manifest, intact_lines, is_sealed
from ._reader import BlockReader, list_rows, repair_advice
from ._store import open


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
            report.advice.append("Copy that file again from where the store came. The features are read without it.")
    if isinstance(form, FolderForm):
        wrong = list(_wrong_files(form, may_lag=manifest.interrupted))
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
            report.damage.append(Fault(f"'{record.name}', all rows: its {name} array is damaged.", record.name))
            report.advice.append(f"Copy the store again, or remove '{record.name}' and store it again.")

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


def repair(path: PathLike, *, progress: bool = False) -> StoreReport:
    """Restore a store's damaged or lost files from the rest of it, and then verify it.

    This needs no model and no input. Any one file other than a block of values is restored exactly, from its
    second copy, which a store in format 1 lacks. It never deletes a feature.

    Parameters
    ----------
    path : str or path
        The store. A packed HDF5 file cannot be changed, and is only verified.
    progress : bool, default False
        Show progress on standard error.

    Returns
    -------
    StoreReport
        As from :func:`verify`, for the repaired store. Its ``restored`` names the files that were written, and its
        ``damage`` lists what could not be.

    Examples
    --------
    >>> import embedstore, os, pandas as pd
    >>> embedstore.create("pets.zarr", pd.DataFrame({"caption": ["a cat", "a dog"]})).add("weight", [4.5, 20.0])
    >>> os.remove("pets.zarr/records/manifest.json")
    >>> print(embedstore.repair("pets.zarr"))
    Restored pets.zarr/records/manifest.json.
    Every block is intact.
    """
    form, restored = open_form(store_location(path)), []
    if not (isinstance(form, FolderForm) and isinstance(form.backend, LocalBackend)):
        report = verify(path, progress=progress)
        advice = "This store is read-only. Copy it again, or take its intact features with `embedstore copy`."
        return replace(report, advice=[advice]) if report.damage else report
    # Checked before the lock is taken, which would make a folder of records in what may not be a store.
    if not _intact_manifests(form):
        return StoreReport(
            [Fault(f"{form.address} has no intact manifest, so nothing was changed.")],
            advice=[
                f"Copy {form.records}/{MANIFEST} again from where the store came. Without it, any Parquet reader "
                "opens the table beside it, and plain zarr or h5py reads the finished features but checks nothing."
            ],
        )
    with open(path, "r+").writing() as writer:
        writer.staging.clear()
        for key, right, _ in _wrong_files(form, may_lag=False):
            writer.staging.replace_files({key: [right]})
            restored.append(key)
        return replace(verify(path, progress=progress), restored=restored)


def _intact_manifests(form: FolderForm) -> list[bytes]:
    """The copies of the manifest that match their checksums, the newest first."""
    copies = filter(is_sealed, (form.record_or_none(name) or b"" for name in (MANIFEST, f"{MIRROR}/{MANIFEST}")))
    return sorted(copies, key=lambda data: -Manifest.from_bytes(data, form.address).generation)


def _wrong_files(form: FolderForm, may_lag: bool) -> Iterator[tuple[str, bytes, str | None]]:
    """Yield each wrong file that follows from the rest of the store: its key, its right bytes, and any feature.

    With ``may_lag``, as during a job, the metadata and one manifest may be old, and a chunk need only be in the mirror.
    """

    def wrong(names: list[str], right: bytes, feature: str | None = None) -> list[tuple[str, bytes, str | None]]:
        return [(f"{form.records}/{name}", right, feature) for name in names if form.record_or_none(name) != right]

    intact = _intact_manifests(form)
    names = Manifest.from_bytes(intact[0], form.address).copies(MANIFEST)[::-1]
    yield from wrong([name for name in names if not (may_lag and form.record_or_none(name) in intact)], intact[0])
    manifest = form.read_manifest()  # which a repair has restored by now
    if manifest.interrupted and not may_lag:
        journals = [intact_lines(form.record_or_none(name) or b"") for name in manifest.copies(JOURNAL)]
        lines = dict.fromkeys(chain(*sorted(journals, key=len, reverse=True)))
        yield from wrong(manifest.copies(JOURNAL), b"".join(line + b"\n" for line in lines))
    for part in manifest.parts:
        with suppress(DamagedStoreError):
            yield from wrong(manifest.copies(part.file), form.read_part(part))
    for name, record in manifest.features.items():
        for chunk, digest in record.small_chunks().items():
            with suppress(BadBytes):
                values = form.read_small(chunk, digest, manifest.version)
                if not may_lag and not form.has_chunk(chunk, values):
                    yield form.chunk_key(chunk), b"".join(form.encode(chunk, values)), name
                yield from wrong([f"{MIRROR}/{digest}"] if manifest.version > 1 else [], values.tobytes(), name)
    if not may_lag:
        yield from ((key, data, None) for key, data in form.outdated_metadata(manifest).items())
