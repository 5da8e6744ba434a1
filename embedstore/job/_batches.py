"""Running items through a model: from items to batches, and from batches to staged blocks.

Decoding photos, the model and writing overlap. On a cluster, each worker runs this same pipeline.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, groupby, pairwise
from typing import Self, TypeVar

import numpy as np

from .._arrays.floats import first_not_finite
from .._arrays.threads import map_ahead
from .._errors import EmbedstoreError
from ..encoders._interface import Encoder, Feature, Items, Model
from ..photos._photos import Framing, Photo, quiet_decoding
from ..store._format import Chunk, fill_value
from ..store._forms import WRITE_THREADS
from ..store._writer import Staged, Staging

T = TypeVar("T")
_STAGES = ("planning", "loading", "decoding", "model", "writing")
# Takes a staged block, after the number of its wave and the name of its feature.
Keep = Callable[[int, str, Staged], object]
# An offset, and the view of a batch that belongs there.
_Piece = tuple[int, np.ndarray]


@dataclass(frozen=True)
class Work:
    """One encoder's items, in the order in which they run. It can be cut up, and sent to workers."""

    encoder: Encoder
    features: dict[str, Feature]
    items: Items
    # The first row that has each item, for messages.
    rows: np.ndarray
    # For a store: each item's offset in each feature's values, or -1 where the feature does not want it.
    offsets: dict[str, np.ndarray] = field(default_factory=dict)
    first_blocks: dict[str, Chunk] = field(default_factory=dict)
    wave: int = 0

    def placed(self, offsets: dict[str, np.ndarray]) -> Self:
        """The work with these offsets, less the items that no feature wants and the features that want no item."""
        wanted = np.any([each >= 0 for each in offsets.values()], axis=0)
        offsets = {name: each for name, each in offsets.items() if (each >= 0).any()}
        work = replace(self, features={name: self.features[name] for name in offsets}, offsets=offsets)
        return work if wanted.all() else work.take(np.flatnonzero(wanted))

    def take(self, chosen: np.ndarray) -> Self:
        """The work on the items at the positions ``chosen``."""
        offsets = {name: each[chosen] for name, each in self.offsets.items()}
        return replace(self, items=self.items.take(chosen), rows=self.rows[chosen], offsets=offsets)


class Stopwatch:
    """Seconds that the calling thread spends on, or waiting for, each stage. The innermost stage counts."""

    def __init__(self) -> None:
        # Called with the number of items each time that some are done.
        self.advance: Callable[[int], object] = lambda count: None
        self.seconds = defaultdict(float, dict.fromkeys(_STAGES, 0.0))

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        start, counted = time.perf_counter(), sum(self.seconds.values())
        yield
        inner = sum(self.seconds.values()) - counted
        self.seconds[name] += time.perf_counter() - start - inner

    def summary(self, n_rows: int) -> list[str]:
        total, stages = sum(self.seconds.values()), (f"{name} {each:.1f} s" for name, each in self.seconds.items())
        rate = f"Embedded {n_rows:,} rows in {total:.1f} s ({n_rows / total:,.1f} rows/s)."
        return [rate, f"Time spent on or waiting for: {', '.join(stages)}."]

    def each(self, name: str, items: Iterator[T]) -> Iterator[T]:
        """Yield the items, of which none is None, and count the wait for each as the stage ``name``."""
        while True:
            with self.stage(name):
                if (item := next(items, None)) is None:
                    return
            yield item


def entry_counts(feature: Feature, items: Items) -> np.ndarray:
    """How many entries of a feature's values each item takes."""
    is_sequence = feature.layout.positions is not None
    return feature.encoder.lengths(items) if is_sequence else np.ones(len(items), np.int64)


def check_values(name: str, values: np.ndarray, rows: np.ndarray, starts: np.ndarray) -> None:
    """Refuse NaN and infinity. ``starts`` says where in ``values`` each of ``rows`` starts, or is negative."""
    if (entry := first_not_finite(values)) is not None:
        raise EmbedstoreError(
            f"'{name}', row {rows[np.where(starts <= entry, starts, -1).argmax()]}: the model gave NaN or "
            f"infinity, or a value too large for {values.dtype}, which is not kept. If it ran in half precision, run "
            'again with `precision="float32"`; otherwise check its weights.'
        )


def stage_blocks(works: Iterable[Work], staging: Staging, keep: Keep, watch: Stopwatch, model: Model) -> None:
    """Stage each block as it fills, and hand it to ``keep``, both on a writing thread."""

    def write(work: Work, name: str, number: int, pieces: list[_Piece]) -> None:
        chunk = work.first_blocks[name]._replace(number=number)
        values, used = np.zeros(chunk.shape, chunk.dtype), max(offset + len(piece) for offset, piece in pieces)
        for offset, piece in pieces:
            values[offset : offset + len(piece)] = piece
        check_values(name, values[:used], work.rows, work.offsets[name] - chunk.start)
        values[used:] = fill_value(chunk.dtype)
        keep(work.wave, name, staging.stage(chunk, values))

    blocks = ((work, *block) for work in works for block in _full_blocks(work, model, watch))
    with watch.stage("writing"), quiet_decoding():
        list(map_ahead(lambda block: write(*block), blocks, WRITE_THREADS))


def _full_blocks(work: Work, model: Model, watch: Stopwatch) -> Iterator[tuple[str, int, list[_Piece]]]:
    """Yield the feature's name, number and pieces of each block, as soon as the batches so far have filled it."""
    counts = {name: entry_counts(feature, work.items) for name, feature in work.features.items()}
    lacking = {
        name: np.bincount(offsets[offsets >= 0] // work.first_blocks[name].capacity, counts[name][offsets >= 0])
        for name, offsets in work.offsets.items()
    }
    pieces: dict[tuple[str, int], list[_Piece]] = defaultdict(list)
    for batch, results in encoded_batches(work, model, watch):
        for name, values in zip(work.features, results, strict=True):
            capacity = work.first_blocks[name].capacity
            for offset, piece in _runs(work.offsets[name][batch], counts[name][batch], capacity, values):
                number, within = divmod(offset, capacity)
                pieces[name, number].append((within, piece))
                lacking[name][number] -= len(piece)
                if not lacking[name][number]:
                    yield name, number, pieces.pop((name, number))
        watch.advance(batch.stop - batch.start)


def _runs(offsets: np.ndarray, counts: np.ndarray, capacity: int, values: np.ndarray) -> Iterator[_Piece]:
    """Cut a batch's values where the next item is unwanted, or does not lie behind it in the same block."""
    ends = np.cumsum(counts)
    if len(values) != ends[-1]:
        raise RuntimeError(f"The model gave {len(values)} entries where {ends[-1]} were planned.")
    breaks = (offsets[1:] != offsets[:-1] + counts[:-1]) | (np.diff(offsets // capacity) != 0)
    for first, stop in pairwise([0, *(np.flatnonzero(breaks) + 1).tolist(), len(offsets)]):
        if offsets[first] >= 0:
            yield int(offsets[first]), values[ends[first] - counts[first] : ends[stop - 1]]


def encoded_batches(work: Work, model: Model, watch: Stopwatch) -> Iterator[tuple[slice, list[np.ndarray]]]:
    """Yield each batch's items and every feature's values. The next batch runs while one is copied back."""
    started = _started(work, model, watch)
    return watch.each("model", map_ahead(lambda batch: (batch[0], batch[1]()), started, model.threads))


def _started(work: Work, model: Model, watch: Stopwatch) -> Iterator[tuple[slice, Callable[[], list[np.ndarray]]]]:
    """Start one batch after another, and yield its items with a function that waits for its values."""
    lengths, framing, features = work.encoder.lengths(work.items), work.encoder.framing, list(work.features.values())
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
            finish = partial(lambda run: run()(), run) if model.threads > 1 else run()
        except MemoryError:
            if size == 1:
                raise EmbedstoreError(
                    f"'{', '.join(work.features)}' ran out of memory on row {work.rows[start]} alone. Free the device "
                    "or use another, and run the same command again; what was done is kept."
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
        yield from chain.from_iterable(group)
