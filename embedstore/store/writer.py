"""The commit protocol. One process holds the lock, and it alone changes what a store holds."""

import os
import shutil
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace

import numpy as np

from .._arrays.floats import first_not_finite
from .._arrays.threads import map_ahead
from ..errors import InputError
from .folder import FolderBackend, Staged
from .format import JOURNAL, MANIFEST, ArrayRecord, Chunk, FeatureRecord, Manifest, checksum, folder_of
from .locations import DISK_FULL, check_space, locked

WRITE_THREADS = 4


class Writer:
    def __init__(self, backend: FolderBackend, manifest: Manifest) -> None:
        self.backend, self.manifest = backend, manifest
        self._journal = backend.inside(backend.records / JOURNAL)
        self._appending = threading.Lock()
        self._begun = False

    def begin(self) -> None:
        """Prepare for the first change, and take over from a job that died. Until then nothing is touched."""
        if self._begun:
            return
        shutil.rmtree(self.backend.inside(self.backend.staging), ignore_errors=True)
        self.backend.staging.mkdir(exist_ok=True)
        if self._journal.exists():
            self._write_manifest(self.manifest)
            self._settle_arrays()
        self._journal.write_bytes(b"")
        self._begun = True

    def publish(self, *records: FeatureRecord, without: Sequence[str] = ()) -> None:
        """List these features, in place of any with their names."""
        self.begin()
        features = self.manifest.features | {record.name: record for record in records}
        self._write_manifest(replace(self.manifest, features={n: features[n] for n in features if n not in without}))
        self._tidy()

    def remove(self, name: str) -> None:
        # A reduction that is stale because of it must go too, as nothing would show that afterwards.
        names = [name]
        for record in self.manifest.features.values():
            if self.manifest.is_stale(record.name) and record.sources.keys() & set(names):
                names.append(record.name)
        try:
            self.publish(without=names)
        except OSError as error:
            if error.errno not in DISK_FULL:
                raise
            # There is no room even for a manifest, until the values are gone.
            shutil.rmtree(self.backend.inside(self.backend.features / folder_of(name) / "values"), ignore_errors=True)
            self.publish(without=names)

    def put_table(self, table: bytes, n_rows: int, records: Sequence[FeatureRecord] | None = None) -> None:
        """``records``, if given, replace all features in the same step."""
        self.begin()
        features = self.manifest.features if records is None else {record.name: record for record in records}
        manifest = replace(self.manifest, n_rows=n_rows, table_checksum=checksum(table), features=features)
        self.backend.put(self.backend.records / manifest.table_file, table)
        self._write_manifest(manifest)
        if records is not None:
            self._tidy()

    def with_arrays(self, record: FeatureRecord, arrays: Mapping[str, np.ndarray]) -> FeatureRecord:
        """Write a feature's small arrays. They count once the returned record is published."""
        self.begin()
        record = replace(record, arrays=record.arrays | {n: ArrayRecord.of(a) for n, a in arrays.items()})
        self.backend.place([self.backend.stage(record.successor(name), a) for name, a in arrays.items()])
        return record

    def commit(self, name: str, staged: Staged) -> None:
        """Make a staged block of a published feature part of the store. Safe on several threads."""
        self.backend.place([staged])
        with self._journal.open("ab") as journal:
            with self._appending:
                journal.write(self.manifest.journal_line(name, staged.chunk.number, staged.checksum))
                journal.flush()
            os.fsync(journal.fileno())
        self.manifest.features[name].blocks[staged.chunk.number] = staged.checksum

    def add(self, record: FeatureRecord, arrays: Mapping[str, np.ndarray], blocks: Iterable[np.ndarray]) -> None:
        """Store a whole feature at once. A failure before its last block leaves the store as it was."""
        check_space(self.backend.path, record.nbytes + sum(array.nbytes for array in arrays.values()))
        self.begin()

        def stage(numbered: tuple[int, np.ndarray]) -> Staged:
            number, values = numbered
            if (entry := first_not_finite(values)) is not None:
                offsets, lengths = arrays["index"].T - np.array([[number * record.capacity], [0]])
                row = np.flatnonzero((offsets <= entry) & (entry < offsets + lengths))[0]
                raise InputError(
                    f"'{record.name}', row {row}: NaN or infinity (as {values.dtype}). Nothing was stored. "
                    "Replace such values, or use a wider dtype if they overflowed."
                )
            if len(values) < record.capacity:
                values, short = record.empty_block(), values
                values[: len(short)] = short
            return self.backend.stage(record.block(number), values)

        staged = list(map_ahead(stage, enumerate(blocks), WRITE_THREADS))
        if record.name in self.manifest.features:
            self.publish(without=[record.name])
        self.backend.place(staged)
        self.publish(replace(self.with_arrays(record, arrays), blocks=[block.checksum for block in staged]))

    def put_chunks(self, chunks: Iterable[tuple[Chunk, np.ndarray]]) -> None:
        self.begin()
        self.backend.place(list(map_ahead(lambda pair: self.backend.stage(*pair), chunks, WRITE_THREADS)))

    def end(self) -> None:
        """Fold the journal into the manifest. With no journal left, readers know that all is in order."""
        if self._begun:
            if self._journal.stat().st_size:
                self._write_manifest(self.manifest)
            self._tidy()
            self._journal.unlink()

    def _write_manifest(self, manifest: Manifest) -> None:
        manifest = replace(manifest, generation=manifest.generation + 1)
        self.backend.put(self.backend.records / MANIFEST, manifest.to_bytes())
        self.manifest = manifest

    def _settle_arrays(self) -> None:
        for record in self.manifest.features.values():
            for name, array in record.arrays.items():
                self.backend.settle(record.successor(name), array.checksum)

    def _tidy(self) -> None:
        self._settle_arrays()
        self.backend.describe(self.manifest)
        self.backend.discard_unlisted(self.manifest)


@contextmanager
def writing(backend: FolderBackend, new: Manifest | None = None) -> Iterator[Writer]:
    """Hold a store's lock. ``new`` is the manifest of a store that does not exist yet."""
    backend.inside(backend.records).mkdir(parents=True, exist_ok=True)
    with locked(backend.inside(backend.records / "lock"), backend.path):
        writer = Writer(backend, new or backend.snapshot().manifest)
        try:
            yield writer
        except BaseException:
            # An interrupt can strike between a write and its note in memory, so only the disk is believed.
            with suppress(OSError):
                writer.manifest = backend.snapshot().manifest
                writer.end()
            raise
        else:
            writer.end()
        finally:
            shutil.rmtree(backend.staging, ignore_errors=True)
