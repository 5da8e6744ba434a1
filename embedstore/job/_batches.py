"""Running work through a model: from items to batches to whole blocks.

Decoding photos, the model and writing overlap. On a cluster, each worker runs this same pipeline.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import groupby
from typing import NamedTuple, TypeVar

import numpy as np

from .._arrays.floats import first_not_finite
from .._arrays.threads import map_ahead
from .._errors import EmbedstoreError
from ..encoders._interface import Model
from ..photos._photos import Framing, Photo, quiet_decoding
from ..store._format import Chunk, fill_value
from ..store._forms import WRITE_THREADS
from ._work import Output, Work, entry_counts

T = TypeVar("T")


class Stopwatch:
    """Seconds that the calling thread spends on, or waiting for, each stage. The innermost stage counts."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = defaultdict(float)
        self._stage, self._since = "", time.perf_counter()

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        outer = self._switch(name)
        try:
            yield
        finally:
            self._switch(outer)

    def each(self, name: str, items: Iterable[T]) -> Iterator[T]:
        """Yield the items, and count the wait for each as the stage ``name``."""
        source = iter(items)
        while True:
            with self.stage(name):
                try:
                    item = next(source)
                except StopIteration:
                    return
            yield item

    def _switch(self, name: str) -> str:
        now, previous = time.perf_counter(), self._stage
        if previous:
            self.seconds[previous] += now - self._since
        self._stage, self._since = name, now
        return previous


class Block(NamedTuple):
    """A full block of one of a work's outputs. Its ``pieces`` are views of batches, each with its offset in it."""

    work: Work
    output: Output
    number: int
    pieces: list[tuple[int, np.ndarray]]

    @property
    def chunk(self) -> Chunk:
        return self.output.first_block._replace(number=self.number)

    def values(self) -> np.ndarray:
        """The block as it is stored. Refuses NaN and infinity."""
        output, layout = self.output, self.output.feature.layout
        values = np.zeros((output.capacity, *layout.entry_shape), layout.dtype)
        for offset, piece in self.pieces:
            values[offset : offset + len(piece)] = piece
        used = max(offset + len(piece) for offset, piece in self.pieces)
        if (entry := first_not_finite(values[:used])) is not None:
            item = np.where(output.offsets <= self.number * output.capacity + entry, output.offsets, -1).argmax()
            raise EmbedstoreError(
                f"'{output.name}', row {self.work.rows[item]}: the model gave NaN or infinity, or a value too large "
                f"for {layout.dtype}, and its block was not stored. If it ran in half precision, run again with "
                '`precision="float32"`; otherwise check its weights.'
            )
        values[used:] = fill_value(layout.dtype)
        return values


def run_works(
    works: Iterable[Work],
    model: Model,
    write: Callable[[Block, np.ndarray], T],
    watch: Stopwatch,
    advance: Callable[[int], object] = lambda count: None,
) -> list[T]:
    """Call ``write(block, values)`` on a writing thread as each block fills, and return the results."""
    blocks = (block for work in works for block in _full_blocks(work, model, watch, advance))
    with watch.stage("writing"), quiet_decoding():
        return list(map_ahead(lambda block: write(block, block.values()), blocks, WRITE_THREADS))


def _full_blocks(work: Work, model: Model, watch: Stopwatch, advance: Callable[[int], object]) -> Iterator[Block]:
    """Yield each block as soon as the batches so far have filled it."""
    counts = [entry_counts(output.feature, work.items) for output in work.outputs]
    lacking = [
        np.bincount(output.offsets[output.offsets >= 0] // output.capacity, count[output.offsets >= 0])
        for output, count in zip(work.outputs, counts, strict=True)
    ]
    pieces: dict[tuple[str, int], list[tuple[int, np.ndarray]]] = defaultdict(list)
    for batch, results in encoded_batches(work, model, watch):
        for output, count, lacks, values in zip(work.outputs, counts, lacking, results, strict=True):
            for offset, piece in _runs(output.offsets[batch], count[batch], output.capacity, values):
                number, within = divmod(offset, output.capacity)
                pieces[output.name, number].append((within, piece))
                lacks[number] -= len(piece)
                if not lacks[number]:
                    yield Block(work, output, number, pieces.pop((output.name, number)))
        advance(batch.stop - batch.start)


def _runs(
    offsets: np.ndarray, counts: np.ndarray, capacity: int, values: np.ndarray
) -> Iterator[tuple[int, np.ndarray]]:
    """Cut a batch's values where the next item is unwanted, or does not lie behind it in the same block."""
    ends = np.cumsum(counts)
    if len(values) != ends[-1]:
        raise RuntimeError(f"The model gave {len(values)} entries where {ends[-1]} were planned.")
    breaks = (offsets[1:] != offsets[:-1] + counts[:-1]) | (np.diff(offsets // capacity) != 0)
    firsts = [0, *(np.flatnonzero(breaks) + 1).tolist()]
    for first, stop in zip(firsts, [*firsts[1:], len(offsets)], strict=True):
        if offsets[first] >= 0:
            yield int(offsets[first]), values[ends[first] - counts[first] : ends[stop - 1]]


def encoded_batches(work: Work, model: Model, watch: Stopwatch) -> Iterator[tuple[slice, list[np.ndarray]]]:
    """Yield each batch's items and every output's values. The next batch runs while one is copied back."""
    started = _started(work, model, watch)
    return watch.each("model", map_ahead(lambda batch: (batch[0], batch[1]()), started, model.threads))


def _started(work: Work, model: Model, watch: Stopwatch) -> Iterator[tuple[slice, Callable[[], list[np.ndarray]]]]:
    """Start one batch after another, and yield its items with a function that waits for its values."""
    lengths, framing = work.encoder.lengths(work.items), work.encoder.framing
    features = [output.feature for output in work.outputs]
    decoded = watch.each("decoding", _decoded(work.items.photos, framing, model.decoders)) if framing else None
    pixels: list[np.ndarray] = []
    start = 0
    while start < len(lengths):
        size = batch_size(lengths[start : start + model.batch_tokens], model.batch_tokens, work.encoder.pads)
        while decoded and len(pixels) < size:
            pixels.append(next(decoded))
        run = partial(model.run, work.items.take(np.arange(start, start + size)), pixels[:size], features)
        try:
            # A model that may run on many threads is left to those that wait for the values.
            finish = partial(_run_and_wait, run) if model.threads > 1 else run()
        except MemoryError:
            if size == 1:
                raise EmbedstoreError(
                    f"'{', '.join(output.name for output in work.outputs)}' ran out of memory on row "
                    f"{work.rows[start]} alone. Free the device or use another, and run the same command again; "
                    "what was done is kept."
                ) from None
            model.batch_tokens = int(lengths[start : start + size].sum()) // 2
            continue
        yield slice(start, start + size), finish
        del pixels[:size]
        start += size


def _run_and_wait(run: Callable[[], Callable[[], T]]) -> T:
    return run()()


def batch_size(lengths: np.ndarray, tokens: int, pads: bool) -> int:
    """How many of the next items to run together. Where batches are padded, the longest comes first."""
    if not pads:
        return max(1, int(np.searchsorted(np.cumsum(lengths), tokens, "right")))
    most = max(1, tokens // int(lengths[0]))
    # One length to a batch needs neither padding nor a mask. Rare lengths share a small batch.
    return min(len(lengths), max(int((lengths[:most] == lengths[0]).sum()), most // 8))


def _decoded(photos: Sequence[Photo], framing: Framing, threads: int) -> Iterator[np.ndarray]:
    """Pixels for each item. Items that share a photo are neighbours, and it is decoded once."""
    runs = [list(run) for _, run in groupby(photos, lambda photo: photo.key)]
    step = min(8, max(1, 2**19 // framing.size**2))
    groups = (runs[start : start + step] for start in range(0, len(runs), step))
    for group in map_ahead(lambda group: [[framing(run[0])] * len(run) for run in group], groups, threads):
        for repeated in group:
            yield from repeated
