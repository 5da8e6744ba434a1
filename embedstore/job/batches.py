"""Feeding a model: photos decoded ahead of it, and batches sized by tokens."""

from collections.abc import Callable, Iterator, Sequence
from itertools import groupby

import numpy as np

from .._arrays.threads import map_ahead
from ..encoders.interface import Model
from ..errors import EmbedstoreError
from ..table.photos import Framing, Photo
from .stopwatch import Stopwatch
from .work import Work


def encoded_batches(work: Work, model: Model, watch: Stopwatch) -> Iterator[tuple[slice, list[np.ndarray]]]:
    """Which items each batch held, and every output's values. The next batch runs while one is copied back."""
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
