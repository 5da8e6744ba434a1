"""The commit protocol, by which a store changes in place and survives a kill at any point.

Any process may stage a chunk under a temporary name. Only the process that holds the lock renames it, and lists it in
the journal or the manifest. See "Commits" in docs/format.md.
"""

import math
import re
import threading
import time
import uuid
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import chain, count, takewhile
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from .._arrays.floats import first_not_finite
from .._arrays.lazy import row_slices
from .._arrays.threads import map_ahead
from .._errors import DamagedStoreError, InputError
from .._io.locks import DISK_FULL
from ._backends import BadBytes, LocalBackend, Pieces, check_space
from ._format import BLOCK_BYTES, MIRROR, Chunk, FeatureRecord, Layout, checksum
from ._forms import FolderForm, Form
from ._manifest import JOURNAL, MANIFEST, Manifest, TablePart
from ._reader import BlockReader

if TYPE_CHECKING:
    import pandas as pd

# A power cut can cost the blocks of this last stretch of time. A kill costs none that were committed.
_SYNC_SECONDS = 1.0
STAGING_THREADS = 4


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
        """Write a block with these entries. Its unused tail gets the fill value."""
        return Staged(chunk, self._put(self.form.encode(chunk, block := chunk.padded(values))), checksum(block))

    def _put(self, pieces: Pieces) -> str:
        """Write a file, and return its key. Keys are unique, so two attempts at one block cannot mix."""
        self.backend.create(key := f"{self.folder}/{uuid.uuid4().hex}", pieces)
        return key

    def clear(self) -> None:
        """Start with an empty folder, whatever a job that died has left in it."""
        self.backend.delete(self.folder)
        self.backend.make_folder(self.folder)

    def replace_files(self, files: Mapping[str, Pieces]) -> None:
        """Give each key these contents, in order. A kill leaves each file either as it was, or whole."""
        self.backend.rename({self._put(pieces): key for key, pieces in files.items()})


class Writer:
    """Changes a store. Get one from :func:`writing`. ``manifest`` always shows what has been committed."""

    def __init__(self, staging: Staging, manifest: Manifest) -> None:
        self.staging, self.manifest = staging, manifest
        self._form, self._backend = staging.form, staging.backend
        self._journals = [f"{self._form.records}/{copy}" for copy in manifest.copies(JOURNAL)]
        self.has_begun = False
        # Held while the journal or the manifest is written.
        self._lock = threading.RLock()
        # The folders that have had blocks moved into them since the last sync.
        self._unsynced: set[str] = set()
        self._synced_at = time.monotonic()
        # The small chunks that are in their places, with their checksums. Others are only in the mirror so far.
        self._placed = set(manifest.small_chunks().items())
        # The features whose files are in order, so that a change costs little in a store of many.
        self._in_order = {record.name: record for record in manifest.finished}

    def publish(self, *records: FeatureRecord, without: Collection[str] = (), **parts: Any) -> None:
        """In one step, list these features in place of any with their names, and drop those named in ``without``.

        ``parts`` may be a new ``table``, and new ``skipped`` rows. With no change, all files are put in order.
        """
        with self._lock:
            self.begin()
            if not (records or without or parts):
                self._in_order = {}
            features = self.manifest.features | {record.name: record for record in records}
            listed = {name: record for name, record in features.items() if name not in without}
            self._write_manifest(replace(self.manifest, features=listed, **parts))
            self._tidy()

    def put_block(self, name: str, number: int, values: np.ndarray) -> None:
        """Stage and commit one block of a published feature. Safe on several threads."""
        self.commit(name, self.staging.stage(self.manifest.features[name].block(number), values))

    def commit(self, name: str, staged: Staged) -> None:
        """Make a staged block of a published feature part of the store. Safe on several threads."""
        number = staged.chunk.number
        if number in (record := self.manifest.features[name]).kept:
            staged = self._with_kept_entries(record, staged)
        key = self._form.chunk_key(staged.chunk)
        self._backend.rename({staged.key: key}, sync=False)
        with self._lock:
            for journal in self._journals:
                self._backend.append(journal, self.manifest.journal_line(name, number, staged.checksum))
            self.manifest.features[name].commit(number, staged.checksum)
            self._unsynced.add(key.rpartition("/")[0])
            if time.monotonic() - self._synced_at > _SYNC_SECONDS:
                self._sync_blocks()
                self._backend.sync(self._journals[0])

    def with_arrays(self, record: FeatureRecord, arrays: Mapping[str, np.ndarray], start: int = 0) -> FeatureRecord:
        """Write a feature's small arrays to the mirror. They take their places once the returned record is published.

        With ``start``, they are row arrays, and replace only the stored rows from there on.
        """
        self.begin()
        if (first := record.chunk_start(start)) < start:
            reader = BlockReader(self._form, record)
            arrays = {name: np.concatenate([reader.array(name, first, start), new]) for name, new in arrays.items()}
        record = record.with_arrays(arrays, files := dict[str, bytes](), first)
        self._put_records(files)
        return record

    def put_rows(self, frames: Iterable["pd.DataFrame"], start: int) -> list[TablePart]:
        """Write the parts of a table that has these rows from ``start`` on. Returns all of its parts, to publish."""
        from ._rows import SHORT_PART_ROWS, gathered, read_part, to_frame

        table, earlier = [], []
        # The parts before ``start`` stay. The rows of one that is cut, or is last and short, join the new ones.
        for part in self.manifest.table:
            if stays := part.n_rows <= start and not part.n_rows == start < SHORT_PART_ROWS:
                table.append(part)
            if 0 < start <= part.n_rows:
                earlier = [to_frame(read_part(self._form.read_part(part))[: 0 if stays else start])]
            start -= part.n_rows
        return table + [part for rows in gathered(chain(earlier, frames)) for part in self.put_parts(rows)]

    def put_parts(self, rows: "pd.DataFrame", kind: str = "rows") -> list[TablePart]:
        """Write rows as parts of the table, or of the kind "skipped". They count once they are published."""
        from ._rows import table_parts

        parts = table_parts(rows, files := dict[str, bytes](), kind)
        self.begin()
        self._put_records({part.file: files[part.file] for part in parts if part not in self.manifest.parts})
        return parts

    def add(self, record: FeatureRecord, arrays: Mapping[str, np.ndarray], blocks: Iterable[np.ndarray]) -> None:
        """Store a whole feature at once. A failure before its last block leaves the store as it was."""
        check_space(self._form.address, record.nbytes + sum(array.nbytes for array in arrays.values()))
        self.begin()

        def stage(numbered: tuple[int, np.ndarray]) -> Staged:
            number, values = numbered
            if (entry := first_not_finite(values)) is not None:
                entry += number * record.capacity
                offsets, lengths = arrays["index"].T
                row = np.flatnonzero((offsets <= entry) & (entry < offsets + lengths))[0]
                raise InputError(f"'{record.name}', row {row}: NaN or infinity as {values.dtype}. Nothing was stored.")
            return self.staging.stage(record.block(number), values)

        staged = list(map_ahead(stage, enumerate(blocks), STAGING_THREADS))
        if record.name in self.manifest.features:
            self.publish(without=[record.name])
        self.put_staged(staged)
        self.publish(replace(self.with_arrays(record, arrays), blocks=[block.checksum for block in staged]))

    def put_staged(self, blocks: Iterable[Staged]) -> None:
        """Move staged blocks into their places. They count once a record that lists them is published."""
        self._backend.rename({block.key: self._form.chunk_key(block.chunk) for block in blocks})

    def add_array(self, name: str, array: Any, **fields: Any) -> None:
        """Store an ``(n_rows, ...)`` array, in place of any feature called ``name``. ``fields`` go in its record."""
        n_rows, layout = self.manifest.n_rows, Layout(tuple(map(int, array.shape[1:])), array.dtype.name)
        capacity = math.ceil(n_rows / math.ceil(n_rows / max(1, BLOCK_BYTES // layout.entry_bytes)))
        record = FeatureRecord(name, layout, capacity, [None] * math.ceil(n_rows / capacity), **fields)
        blocks = (np.ascontiguousarray(array[rows], layout.dtype) for rows in row_slices(n_rows, capacity))
        self.add(record, {"index": np.stack([np.arange(n_rows), np.ones(n_rows, np.int64)], axis=1)}, blocks)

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
            self._backend.delete(f"{self._form.features}/{self.manifest.features[name].folder}/values")
            self.publish(without=names)

    def end(self) -> None:
        """Fold the journal into the manifest. With no journal left, readers know that all is in order."""
        if not self.has_begun:
            return
        # An interrupt can strike after the manifest's mirror is replaced, and before the manifest is.
        copies = {self._form.record_or_none(name) for name in self.manifest.copies(MANIFEST)}
        if len(copies) > 1 or self._backend.size(self._journals[0]):
            self._write_manifest(self.manifest)
        self._tidy()
        # An append that died may have added to a feature's last block.
        for record in self.manifest.finished if self.manifest.interrupted else ():
            last = record.block(len(record.blocks) - 1)
            with suppress(DamagedStoreError):
                self._place(last, BlockReader(self._form, record).block(last.number))
        listed = {part.file for part in self.manifest.parts} | {digest for _, digest in self._placed}
        for folder in (self._form.records, f"{self._form.records}/{MIRROR}"):
            for name in set(self._backend.list(folder)) - listed:
                if re.fullmatch(r"(rows|skipped)-\w{16}\.parquet|[0-9a-f]{16}", name):
                    self._backend.delete(f"{folder}/{name}")
        for journal in reversed(self._journals):
            self._backend.delete(journal)

    def begin(self) -> None:
        """Prepare for the first change, and take over from a job that died. Until then nothing is touched."""
        with self._lock:
            if self.has_begun:
                return
            self.staging.clear()
            # A store in format 1 is upgraded as one whose job died, so that the next job ends a killed upgrade.
            if self._form.unwritten or any(map(self._backend.exists, self._journals)):
                self._backend.append(self._journals[0], b"")
                self._put_records(self._form.unwritten)
                self._write_manifest(self.manifest)
                self._form.unwritten.clear()
                self._in_order, self._placed = {}, set()
            self._put_records({JOURNAL: b""})
            self.has_begun = True

    def _put_records(self, files: Mapping[str, bytes]) -> None:
        """Write files among the records, by name. The mirror goes first, so that it is never the older of the two."""
        records, copies = self._form.records, self.manifest.copies
        self.staging.replace_files({f"{records}/{c}": [files[name]] for name in files for c in reversed(copies(name))})

    def _with_kept_entries(self, record: FeatureRecord, staged: Staged) -> Staged:
        """Stage a block again, with the entries that it had before in front of its new ones."""
        chunk, kept = staged.chunk, record.kept[staged.chunk.number]
        values = BlockReader(self._form, record).block(chunk.number)
        new = np.frombuffer(self._backend.get(staged.key)[-chunk.nbytes :], chunk.dtype).reshape(chunk.shape)
        if checksum(new) != staged.checksum:
            raise DamagedStoreError(f"{self._backend.address(staged.key)} changed on the disk. Run the job again.")
        values[kept.n_entries :] = new[kept.n_entries :]
        return self.staging.stage(chunk, values)

    def _place(self, chunk: Chunk, values: np.ndarray) -> None:
        """Make a chunk's file hold exactly these values."""
        if not self._form.has_chunk(chunk, values):
            self.staging.replace_files({self._form.chunk_key(chunk): self._form.encode(chunk, values)})

    def _sync_blocks(self) -> None:
        while self._unsynced:
            self._backend.sync(self._unsynced.pop())
        self._synced_at = time.monotonic()

    def _write_manifest(self, manifest: Manifest) -> None:
        self._sync_blocks()
        manifest = replace(manifest, generation=manifest.generation + 1)
        self._put_records({MANIFEST: manifest.to_bytes()})
        self.manifest = manifest

    def _tidy(self) -> None:
        """Bring the features' files into line with the manifest."""
        form, backend, features = self._form, self._backend, self.manifest.features
        listed = set(self.manifest.small_chunks().items())
        for chunk, digest in listed - self._placed:
            with suppress(BadBytes):  # a chunk that is intact nowhere is left for `verify` to report
                self._place(chunk, form.read_small(chunk, digest))
        self._placed = listed
        for key in form.unfinished_metadata(self.manifest):
            backend.delete(key)
        changed = {name: record for name, record in features.items() if self._in_order.get(name) is not record}
        outdated = form.outdated_metadata(self.manifest, changed)
        self.staging.replace_files({key: [data] for key, data in outdated.items()})
        # Last go the chunks past the ends of arrays that shrank, and the folders of features that were removed.
        for record in changed.values():
            chunks = [*record.small_chunks(), record.block(len(record.blocks) - 1)]
            for last in {chunk.array: chunk for chunk in chunks}.values():
                later = (form.chunk_key(last._replace(number=number)) for number in count(last.number + 1))
                for key in takewhile(backend.exists, later):
                    backend.delete(key)
        for folder in set(backend.list(form.features)) - {record.folder for record in features.values()}:
            if {"index", "values"}.intersection(backend.list(f"{form.features}/{folder}")):
                backend.delete(f"{form.features}/{folder}")


@contextmanager
def writing(form: Form, is_new: bool = False) -> Iterator[Writer]:
    """Hold the lock of a store in a folder on a disk, and yield its writer. One that ``is_new`` has no files yet."""
    backend = form.backend
    assert isinstance(form, FolderForm) and isinstance(backend, LocalBackend)
    with backend.lock(f"{form.records}/lock", form.address):
        manifest = Manifest([]) if is_new else form.read_manifest()
        if manifest.version == 1:
            from ._upgrading import upgraded_in_place

            manifest = upgraded_in_place(form, backend, manifest)
        writer = Writer(Staging(form, backend), manifest)
        try:
            yield writer
        except BaseException:
            # An interrupt can strike between a write and its note in memory, so only the disk is believed.
            with suppress(OSError, DamagedStoreError):
                writer.manifest = form.read_manifest()
                writer.end()
            raise
        else:
            writer.end()
        finally:
            backend.delete(writer.staging.folder)
