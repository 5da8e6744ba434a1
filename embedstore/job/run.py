"""Running a plan in one process: from items to batches to whole blocks.

Decoding photos, the model and writing overlap. ``cluster`` runs the same pipeline on many workers.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import groupby
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np

from .._arrays.floats import first_not_finite
from .._arrays.threads import map_ahead
from ..encoders.interface import Encoder, Model
from ..errors import EmbedstoreError
from ..store.format import fill_value
from ..store.forms import WRITE_THREADS
from ..store.writer import Writer
from ..table.photos import Framing, Photo, quiet_decoding
from .plan import Output, Plan, Work, entry_counts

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


class Engine(Protocol):
    """Where the models run: in this process, or on a cluster."""

    def load(self, encoders: Sequence[Encoder]) -> dict[Encoder, dict[str, Any]]:
        """Load the models, so that a fault shows before anything is written. Returns their provenance."""

    def call(self, function: Callable[[Work, Model], T], work: Work) -> T:
        """Run ``function`` where the work's model is."""

    def run(self, work: Work, writer: Writer, watch: Stopwatch, advance: Callable[[int], object]) -> None:
        """Fill and commit the work's blocks."""


class LocalEngine:
    """The engine for one process and one device."""

    def __init__(self, device: str, precision: str) -> None:
        self._device, self._precision = device, precision
        self.models: dict[Encoder, Model] = {}

    def load(self, encoders: Sequence[Encoder]) -> dict[Encoder, dict[str, Any]]:
        for encoder in encoders:
            if encoder not in self.models:
                self.models[encoder] = encoder.load(self._device, self._precision)
        return {encoder: self.models[encoder].provenance for encoder in encoders}

    def call(self, function: Callable[[Work, Model], T], work: Work) -> T:
        return function(work, self.models[work.encoder])

    def run(self, work: Work, writer: Writer, watch: Stopwatch, advance: Callable[[int], object]) -> None:
        run_work(work, self.models.pop(work.encoder), writer.put_block, watch, advance)


class _Pieces(NamedTuple):
    """A block's values as views of the batches that hold them, each with its offset in the block."""

    output: Output
    number: int
    pieces: list[tuple[int, np.ndarray]]


def run_work(
    work: Work,
    model: Model,
    sink: Callable[[str, int, np.ndarray], T],
    watch: Stopwatch,
    advance: Callable[[int], object] = lambda count: None,
) -> list[T]:
    """Call ``sink(feature name, block number, values)`` on a writing thread as each block fills."""

    def write(block: _Pieces) -> T:
        output, layout = block.output, block.output.feature.layout
        values = np.zeros((output.capacity, *layout.entry_shape), layout.dtype)
        for offset, piece in block.pieces:
            values[offset : offset + len(piece)] = piece
        used = max(offset + len(piece) for offset, piece in block.pieces)
        if (entry := first_not_finite(values[:used])) is not None:
            item = np.where(output.offsets <= block.number * output.capacity + entry, output.offsets, -1).argmax()
            raise EmbedstoreError(
                f"'{output.name}', row {work.rows[item]}: the model gave NaN or infinity, or a value too large "
                f"for {layout.dtype}, and its block was not stored. If it ran in half precision, run again with "
                '`precision="float32"`; otherwise check its weights.'
            )
        values[used:] = fill_value(layout.dtype)
        return sink(output.name, block.number, values)

    with watch.stage("writing"), quiet_decoding():
        return list(map_ahead(write, _full_blocks(work, model, watch, advance), WRITE_THREADS))


def _full_blocks(work: Work, model: Model, watch: Stopwatch, advance: Callable[[int], object]) -> Iterator[_Pieces]:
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
                    yield _Pieces(output, number, pieces.pop((output.name, number)))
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
    return watch.each("model", map_ahead(lambda batch: (batch[0], batch[1]()), started, 1))


def _started(work: Work, model: Model, watch: Stopwatch) -> Iterator[tuple[slice, Callable[[], list[np.ndarray]]]]:
    lengths, framing = work.encoder.lengths(work.items), work.encoder.framing
    features = [output.feature for output in work.outputs]
    decoded = watch.each("decoding", _decoded(work.items.photos, framing, model.decoders)) if framing else None
    pixels: list[np.ndarray] = []
    start = 0
    while start < len(lengths):
        size = batch_size(lengths[start : start + model.batch_tokens], model.batch_tokens, work.encoder.pads)
        while decoded and len(pixels) < size:
            pixels.append(next(decoded))
        try:
            finish = model.run(work.items.take(np.arange(start, start + size)), pixels[:size], features)
        except MemoryError:
            if size == 1:
                raise EmbedstoreError(
                    f"'{work.title}' ran out of memory on row {work.rows[start]} alone. Free the device or use "
                    "another, and run the same command again; what was done is kept."
                ) from None
            model.batch_tokens = int(lengths[start : start + size].sum()) // 2
            continue
        yield slice(start, start + size), finish
        del pixels[:size]
        start += size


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


SAMPLE_TOKENS = 1 << 17


def fit_projections(plan: Plan, engine: Engine) -> None:
    """Give each new ``NAME@tokensN`` its projection. A stored one came with its own."""
    for work in plan.works:
        for which, output in enumerate(work.outputs):
            if "token dimensions" in output.feature.identity and output.feature.projection is None:
                count = min(len(work.items), int(SAMPLE_TOKENS / work.encoder.lengths(work.items).mean()) + 1)
                spread = np.linspace(0, len(work.items) - 1, count).astype(int)
                mean, components = engine.call(_fit, replace(work, outputs=[output]).take(spread))
                plan.targets[output.name].arrays |= {"mean": mean, "components": components}
                work.outputs[which] = replace(output, feature=replace(output.feature, projection=(mean, components)))


def _fit(sample: Work, model: Model) -> tuple[np.ndarray, np.ndarray]:
    from ..pca.tokens import fit_tokens

    tokens = (values for _, (values,) in encoded_batches(sample, model, Stopwatch()))
    fitted = fit_tokens(tokens, sample.outputs[0].feature.identity["token dimensions"])
    return fitted.mean, fitted.components
