"""The commit protocol, by which a store changes in place and survives a kill at any point.

Any process may stage a chunk under a temporary name. Only the process that holds the lock renames it, and lists it in
the journal or the manifest. See "Commits" in docs/format.md.
"""

import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from fnmatch import fnmatch
from typing import NamedTuple

import numpy as np

from .._arrays.floats import first_not_finite
from .._arrays.threads import map_ahead
from ..errors import InputError
from .backends import DISK_FULL, BadBytes, LocalBackend, Pieces, check_space
from .format import JOURNAL, MANIFEST, Chunk, FeatureRecord, Manifest, checksum, folder_of
from .forms import WRITE_THREADS, FolderForm


class Staged(NamedTuple):
    """A chunk that is safe on disk under a temporary key, and not yet part of the store."""

    chunk: Chunk
    key: str
    checksum: str


class Staging:
    """The folder where chunks wait to be committed. A worker in another process needs only this to write."""

    def __init__(self, form: FolderForm, backend: LocalBackend) -> None:
        self.form, self.backend, self.folder = form, backend, f"{form.records}/staging"

    def is_reachable(self) -> bool:
        """Whether this machine sees the folder, which exists only while the store is being changed."""
        return self.backend.exists(self.folder)

    def stage(self, chunk: Chunk, values: np.ndarray) -> Staged:
        return Staged(chunk, self.put(self.form.encode(chunk, values)), checksum(values))

    def put(self, pieces: Pieces) -> str:
        """Write a file, and return its key. Keys are unique, so two attempts at one block cannot mix."""
        key = f"{self.folder}/{uuid.uuid4().hex}"
        self.backend.create(key, pieces)
        return key


class Writer:
    """Changes a store. Get one from :func:`writing`. ``manifest`` always shows what has been committed."""

    def __init__(self, staging: Staging, manifest: Manifest) -> None:
        self.staging, self.manifest = staging, manifest
        self._form, self._backend = staging.form, staging.backend
        self._journal = f"{self._form.records}/{JOURNAL}"
        self._begun = False

    def publish(self, *records: FeatureRecord, without: Sequence[str] = ()) -> None:
        """List these features, in place of any with their names, and drop those named in ``without``."""
        self._begin()
        features = self.manifest.features | {record.name: record for record in records}
        self._write_manifest(replace(self.manifest, features={n: features[n] for n in features if n not in without}))
        self._tidy()

    def put_block(self, name: str, number: int, values: np.ndarray) -> None:
        """Stage and commit one block of a published feature. Safe on several threads."""
        self.commit(name, self.staging.stage(self.manifest.features[name].block(number), values))

    def commit(self, name: str, staged: Staged) -> None:
        """Make a staged block of a published feature part of the store. Safe on several threads."""
        self._place([staged])
        self._backend.append(self._journal, self.manifest.journal_line(name, staged.chunk.number, staged.checksum))
        self.manifest.features[name].blocks[staged.chunk.number] = staged.checksum

    def with_arrays(self, record: FeatureRecord, arrays: Mapping[str, np.ndarray]) -> FeatureRecord:
        """Write a feature's small arrays. They count once the returned record is published."""
        self._begin()
        record = record.with_arrays(arrays)
        self._place([self.staging.stage(record.successor(name), array) for name, array in arrays.items()])
        return record

    def put_table(self, table: bytes, n_rows: int, records: Sequence[FeatureRecord] | None = None) -> None:
        """Replace the table. ``records``, if given, replace all features in the same step."""
        self._begin()
        features = self.manifest.features if records is None else {record.name: record for record in records}
        manifest = replace(self.manifest, n_rows=n_rows, table_checksum=checksum(table), features=features)
        self._replace_file(f"{self._form.records}/{manifest.table_file}", table)
        self._write_manifest(manifest)
        if records is not None:
            self._tidy()

    def add(self, record: FeatureRecord, arrays: Mapping[str, np.ndarray], blocks: Iterable[np.ndarray]) -> None:
        """Store a whole feature at once. A failure before its last block leaves the store as it was."""
        check_space(self._form.address, record.nbytes + sum(array.nbytes for array in arrays.values()))
        self._begin()

        def stage(numbered: tuple[int, np.ndarray]) -> Staged:
            number, values = numbered
            if (entry := first_not_finite(values)) is not None:
                entry += number * record.capacity
                offsets, lengths = arrays["index"].T
                row = np.flatnonzero((offsets <= entry) & (entry < offsets + lengths))[0]
                raise InputError(
                    f"'{record.name}', row {row}: NaN or infinity (as {values.dtype}). Nothing was stored. "
                    "Replace such values, or use a wider dtype if they overflowed."
                )
            if len(values) < record.capacity:
                values = np.concatenate([values, record.empty_block()[len(values) :]])
            return self.staging.stage(record.block(number), values)

        staged = list(map_ahead(stage, enumerate(blocks), WRITE_THREADS))
        if record.name in self.manifest.features:
            self.publish(without=[record.name])
        self._place(staged)
        self.publish(replace(self.with_arrays(record, arrays), blocks=[block.checksum for block in staged]))

    def remove(self, name: str) -> None:
        """Delete a feature, and the reductions of it that are stale, as nothing would show that afterwards."""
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
            self._backend.delete(f"{self._form.features}/{folder_of(name)}/values")
            self.publish(without=names)

    def end(self) -> None:
        """Fold the journal into the manifest. With no journal left, readers know that all is in order."""
        if self._begun:
            if self._backend.size(self._journal):
                self._write_manifest(self.manifest)
            self._tidy()
            self._backend.delete(self._journal)

    def _begin(self) -> None:
        """Prepare for the first change, and take over from a job that died. Until then nothing is touched."""
        if self._begun:
            return
        self._backend.delete(self.staging.folder)
        self._backend.make_folder(self.staging.folder)
        if self._backend.exists(self._journal):
            self._write_manifest(self.manifest)
            self._settle_arrays()
        self._replace_file(self._journal, b"")
        self._begun = True

    def _place(self, staged: Iterable[Staged]) -> None:
        self._backend.rename({each.key: self._form.chunk_key(each.chunk) for each in staged})

    def _replace_file(self, key: str, data: bytes) -> None:
        self._backend.rename({self.staging.put([data]): key})

    def _write_manifest(self, manifest: Manifest) -> None:
        manifest = replace(manifest, generation=manifest.generation + 1)
        self._replace_file(f"{self._form.records}/{MANIFEST}", manifest.to_bytes())
        self.manifest = manifest

    def _tidy(self) -> None:
        """Bring all other files into line with the manifest."""
        self._settle_arrays()
        for key in self._form.unfinished_metadata(self.manifest):
            self._backend.delete(key)
        for key, data in self._form.outdated_metadata(self.manifest).items():
            self._replace_file(key, data)
        for key in self._unlisted_keys():
            self._backend.delete(key)

    def _settle_arrays(self) -> None:
        """Put each small array's next version in place, or drop it if it was never published."""
        for record in self.manifest.features.values():
            for name, array in record.arrays.items():
                key = self._form.chunk_key(record.successor(name))
                if not self._backend.exists(key):
                    continue
                try:
                    self._form.read(record.successor(name), array.checksum)
                except BadBytes:
                    self._backend.delete(key)
                else:
                    self._backend.rename({key: self._form.chunk_key(record.array(name))})

    def _unlisted_keys(self) -> Iterator[str]:
        """Earlier tables, and the chunks of features that were removed or made smaller."""
        form, backend = self._form, self._backend
        for name in backend.list(form.records):
            if fnmatch(name, "rows-*.parquet") and name != self.manifest.table_file:
                yield f"{form.records}/{name}"
        listed = {record.folder: record for record in self.manifest.features.values()}
        for folder in backend.list(form.features):
            if record := listed.get(folder):
                number = len(record.blocks)
                while backend.exists(key := form.chunk_key(record.block(number))):
                    yield key
                    number += 1
            elif {"index", "values"}.intersection(backend.list(f"{form.features}/{folder}")):
                yield f"{form.features}/{folder}"


@contextmanager
def writing(form: FolderForm, backend: LocalBackend) -> Iterator[Writer]:
    """Hold a store's lock, and yield its writer."""
    with backend.lock(f"{form.records}/lock", form.address):
        writer = Writer(Staging(form, backend), form.snapshot().manifest)
        try:
            yield writer
        except BaseException:
            # An interrupt can strike between a write and its note in memory, so only the disk is believed.
            with suppress(OSError):
                writer.manifest = form.snapshot().manifest
                writer.end()
            raise
        else:
            writer.end()
        finally:
            backend.delete(writer.staging.folder)
