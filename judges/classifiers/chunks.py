"""Rows in random order, as many at a time as memory allows, for the judges that learn from minibatches."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from embedstore.lazy import LazyFeature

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

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        if self._only is not None:
            yield self._rows, self._only
            return
        runs = np.array_split(self._rows, min(len(self._rows), self._count * RUNS_PER_CHUNK))
        for chosen in np.array_split(self._rng.permutation(len(runs)), self._count):
            rows = np.concatenate([runs[run] for run in np.sort(chosen)])
            yield rows, self._inputs(self._X.take(rows))


def chunk_bytes(memory: int) -> int:
    """The size of one chunk. Making the next while the last is alive takes about four times this."""
    return min(memory // 8, 192 << 20)
