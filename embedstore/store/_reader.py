"""Reading a stored feature. A read gives the values that were written, or an error that names the rows."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from .._arrays.lazy import BLOCK_BYTES, Block, LazyFeature
from .._arrays.threads import map_ahead
from .._errors import DamagedStoreError, IncompleteFeatureError
from ._backends import BadBytes
from ._format import FeatureRecord, Layout, checksum
from ._forms import Form


class BlockReader:
    """Checked reads of one feature's chunks."""

    def __init__(self, form: Form, record: FeatureRecord) -> None:
        self._form, self.record = form, record
        self._where = f"{form.address}, feature '{record.name}'"
        self._indexes: dict[tuple[int, int], np.ndarray] = {}

    def index(self, start: int = 0, stop: int | None = None) -> np.ndarray:
        """The offset and length in ``values`` of each row from ``start`` to ``stop``, as ``(n, 2)`` int64."""
        if (span := (start, stop or self.record.n_rows)) not in self._indexes:
            offsets, lengths = (index := self.array("index", *span)).T
            past_end = (offsets + lengths).max() > self.record.values_shape[0]
            if index.min() < 0 or past_end or lengths.max() > self.record.capacity:
                raise DamagedStoreError(f"{self._where}: its index points outside its blocks. Store it again.")
            self._indexes[span] = index
        return self._indexes[span]

    def array(self, name: str, start: int = 0, stop: int | None = None) -> np.ndarray:
        """A small array, such as ``index``, or some of its rows."""
        array = self.record.arrays[name]
        pieces, stop = [np.empty((0, *array.shape[1:]), array.dtype)], array.shape[0] if stop is None else stop
        try:
            for chunk, digest in self.record.small_chunks(name).items():
                if start < chunk.start + chunk.capacity and chunk.start < stop:
                    values = self._form.read_small(chunk, digest, self.record.version)
                    pieces.append(values[max(0, start - chunk.start) : stop - chunk.start])
        except BadBytes as fault:
            raise DamagedStoreError(
                f"{self._where}, rows 0-{self.record.n_rows - 1}: its {name} array {fault}. Run `embedstore repair`."
            ) from None
        return np.concatenate(pieces)

    def take(self, name: str, rows: np.ndarray) -> np.ndarray:
        """These ``rows`` of a small array. Only the chunks from the first of them to the last are read."""
        start, stop = (int(rows.min()), int(rows.max()) + 1) if len(rows) else (0, 0)
        return self.array(name, start, stop)[rows - start]

    def lacking(self) -> np.ndarray:
        """The rows that have a place in the index, and whose values are not committed yet."""
        index = self.index() if self.record.pending else np.empty((0, 2), np.int64)
        return np.flatnonzero(~self.record.holds(index[:, 0]) & (index[:, 1] > 0))

    def unwritten(self) -> np.ndarray:
        """Those rows, and the later ones that an unfinished job meant to reach."""
        return np.append(self.lacking(), np.arange(self.record.n_rows, self.record.planned_rows))

    def rows_in(self, blocks: list[int]) -> np.ndarray:
        """The rows whose values lie in these blocks."""
        return np.flatnonzero(np.isin(self.index()[:, 0] // self.record.capacity, blocks) & (self.index()[:, 1] > 0))

    def block(self, number: int) -> np.ndarray:
        """A block's entries, its unused tail included, or an error for the user."""
        try:
            return self._read_block(number)
        except BadBytes as fault:
            raise self._damaged(number, fault) from None

    def faults(self, numbers: Sequence[int] | None = None) -> Iterator[tuple[int, BadBytes | None]]:
        """Read these blocks, by default all the committed ones, and yield each number with its fault, if it has one."""

        def check(number: int) -> tuple[int, BadBytes | None]:
            try:
                self._read_block(number)
            except BadBytes as fault:
                return number, fault.with_traceback(None)
            return number, None

        return map_ahead(check, self.record.committed if numbers is None else numbers, 4)

    def require(self, blocks: Sequence[int]) -> None:
        """Fail now, not at the end of a long pass, if one of these blocks is absent."""
        for number in blocks:
            try:
                self._form.locate(self.record.block(number))
            except BadBytes as fault:
                raise self._damaged(number, fault) from None

    def require_finished(self) -> None:
        """Refuse a feature that a job has yet to finish, or that lacks a block."""
        if not self.record.finished:
            raise self._unfinished(self.unwritten())
        self.require(self.record.committed)

    def entries(self, rows: np.ndarray) -> np.ndarray:
        """The offset and length of each of these rows. Refuses rows that have no values yet."""
        if not self.record.finished and len(lacking := np.intersect1d(rows, self.unwritten())):
            raise self._unfinished(lacking)
        if len(later := rows[rows >= self.record.n_rows]):
            cure = "Run `embedstore embed` with this feature" if self.record.identity else "Remove and add it again"
            raise IncompleteFeatureError(
                f"{self._where} does not cover {list_rows(later)}, which the table gained later. {cure}."
            )
        chunk_rows = self.record.arrays["index"].capacity
        # A few rows of a large store need only their own chunk of the index.
        start = int(rows.max(initial=0)) // chunk_rows * chunk_rows
        span = (start, min(start + chunk_rows, self.record.n_rows)) if rows.min(initial=start) >= start else (0, None)
        return self.index(*span).take(rows - span[0], axis=0)

    def _read_block(self, number: int) -> np.ndarray:
        record, chunk = self.record, self.record.block(number)
        if kept := record.kept.get(number):
            return self._form.read(chunk, kept.checksum, kept.n_entries)
        digest = record.blocks[number]
        try:
            return self._form.read(chunk, digest)
        except BadBytes:
            # The last block may have gained entries since this record was read, or from an append that died.
            n_entries = (record.end or record.n_rows) - chunk.start
            if not digest or n_entries <= 0 or number < len(record.blocks) - 1:
                raise
            now = self._form.read_manifest()
            if not now.interrupted and now.features.get(record.name, record).blocks == record.blocks:
                raise
            return self._form.read(chunk, digest, n_entries)

    def _unfinished(self, rows: np.ndarray) -> IncompleteFeatureError:
        return IncompleteFeatureError(
            f"{self._where} is unfinished, and lacks {list_rows(rows)}. "
            "Run the same `embedstore embed` command again to finish it."
        )

    def _damaged(self, number: int, fault: BadBytes) -> DamagedStoreError:
        return DamagedStoreError(
            f"{self._where}, {list_rows(self.rows_in([number]))}: block {number} {fault}. "
            f"`embedstore verify` lists all damage. {repair_advice(self.record)}"
        )


class StoredFeature(LazyFeature):
    """Some rows of a stored feature. A pass over them reads each block that they need once."""

    def __init__(self, reader: BlockReader, rows: np.ndarray) -> None:
        self.reader, self._rows = reader, rows
        self.shape = (len(rows), *reader.record.layout.row_shape)
        self.dtype = np.dtype(reader.record.layout.dtype)

    def blocks(self) -> Iterator[Block]:
        record, index = self.reader.record, self.reader.entries(self._rows)
        order = np.flatnonzero(index[:, 1])
        order = order[np.argsort(index[:, 0].take(order), kind="stable")]
        index = index.take(order, axis=0)
        edges = np.searchsorted(index[:, 0], np.arange(len(record.blocks) + 1) * record.capacity)
        numbers = np.flatnonzero(np.diff(edges)).tolist()
        self.reader.require(numbers)
        for values, number in zip(map_ahead(self.reader.block, numbers, 2), numbers, strict=True):
            inside = slice(edges[number], edges[number + 1])
            yield from unpack(record.layout, values, order[inside], index[inside] - (number * record.capacity, 0))

    def _take(self, rows: np.ndarray) -> LazyFeature:
        return StoredFeature(self.reader, self._rows[rows])

    def distinct(self) -> tuple[LazyFeature, np.ndarray]:
        offsets, lengths = self.reader.entries(self._rows).T
        _, first, inverse = np.unique(np.where(lengths, offsets, -1), return_index=True, return_inverse=True)
        return self._take(first), inverse

    def fingerprint(self) -> str:
        return self.reader.record.digest() + checksum(self._rows)


def unpack(layout: Layout, values: np.ndarray, rows: np.ndarray, index: np.ndarray) -> Iterator[Block]:
    """Turn entries into rows, grouped by length. ``index`` has the offset into ``values`` and length of each row."""
    width = math.prod(layout.entry_shape)
    values = values.reshape(len(values), width)
    for length in (np.flatnonzero(np.bincount(index[:, 1])[1:]) + 1).tolist():
        members = np.flatnonzero(index[:, 1] == length)
        step = max(1, BLOCK_BYTES // (length * layout.entry_bytes))
        for start in range(0, len(members), step):
            chosen = members[start : start + step]
            offsets = index[chosen, 0]
            if (np.diff(offsets) == length).all():
                flat = values[offsets[0] : offsets[-1] + length].reshape(len(chosen), -1)
            else:
                flat = values[offsets[:, None] + np.arange(length)].reshape(len(chosen), -1)
            head, end = (length - layout.trailing) * width, math.prod(layout.row_shape)
            yield Block(rows[chosen], slice(0, head), flat[:, :head])
            if layout.trailing:
                yield Block(rows[chosen], slice(end - layout.trailing * width, end), flat[:, head:])


def list_rows(rows: np.ndarray, most: int = 8) -> str:
    """Row numbers as text for a message, such as ``rows 0-4, 9 and 12 more``."""
    rows = np.unique(rows)
    runs = np.split(rows, np.flatnonzero(np.diff(rows) != 1) + 1, axis=0)[:most] if len(rows) else []
    listed = ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else f"{run[0]}" for run in runs)
    more = len(rows) - sum(map(len, runs))
    return f"row{'s' if len(rows) != 1 else ''} {listed}" + (f" and {more:,} more" if more else "")


def repair_advice(record: FeatureRecord) -> str:
    """What to do about a damaged block of this feature."""
    if record.identity:
        return "Running the same `embedstore embed` command again recomputes only the damaged blocks."
    return f"Copy the store again, or remove '{record.name}' (`embedstore remove`) and store it again."
