"""Rows in random order, as many at a time as memory allows, for the judges that learn from minibatches."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from embedstore._arrays.lazy import LazyFeature

RUNS_PER_CHUNK = 64


class Chunks:
    """Iterating gives ``(rows, inputs(X.take(rows)))`` until each of ``rows`` has come once.

    If they fit in one chunk it is computed once and kept. Otherwise a chunk is many short runs of
    neighbouring rows: mixed even if the table is sorted by label, and far cheaper to read than single rows.
    """

    def __init__(
        self,
        X: LazyFeature,
        rows: np.ndarray,
        inputs: Callable[[LazyFeature], np.ndarray],
        max_rows: int,
        rng: np.random.Generator,
    ) -> None:
        self._X, self._rows, self._inputs, self._rng = X, rows, inputs, rng
        self._count = math.ceil(len(rows) / max_rows)
        self._only = inputs(X.take(rows)) if self._count == 1 else None

    def __iter__(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        if self._only is not None:
            yield self._rows, self._only
            return
        runs = np.array_split(self._rows, min(len(self._rows), self._count * RUNS_PER_CHUNK))
        for chosen in np.array_split(self._rng.permutation(len(runs)), self._count):
            rows = np.concatenate([runs[run] for run in np.sort(chosen)])
            yield rows, self._inputs(self._X.take(rows))


def stream_bytes(memory: int) -> int:
    """What a minibatch judge takes: under half the memory, so that two can run at once."""
    return min(memory * 2 // 5, 800_000_000)


def resident_values(memory: int) -> int:
    """How many float32 values it can keep for the whole of its training."""
    return stream_bytes(memory) * 3 // 16


def rows_per_chunk(n_rows: int, width: int, memory: int) -> int:
    """All of them if they fit. Otherwise fewer, since the next chunk is made while the last is alive."""
    return n_rows if n_rows * width <= resident_values(memory) else max(1, resident_values(memory) // 3 // width)
