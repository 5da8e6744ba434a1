"""Rows in random order, as many at a time as memory allows, for the judges that learn from minibatches.

Nystrom's method: a kernel approximated through a random sample of the training rows.
"""

import math
from collections.abc import Callable, Iterator

import numpy as np
import scipy.linalg

from embedstore._arrays.lazy import LazyFeature

from .scaling import WIDE, Kernel, RowFunction, Scaling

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


JITTER = 1e-4  # repeated rows make the landmarks' kernel singular


def landmark_count(n_rows: int, n_columns: int, memory: int) -> int:
    """Wide rows span more directions and get more landmarks, as far as their coordinates can be kept."""
    wanted = min(4096, resident_values(memory) // n_rows) if n_columns > WIDE else 0
    return min(max(wanted, 1536), n_rows, math.isqrt(memory // 32))


class Landmarks:
    """``coordinates(X)`` are float32 rows ``(n, width)`` whose inner products are close to the kernel."""

    def __init__(self, X: LazyFeature, scaling: Scaling, kernel: Kernel, memory: int, rng: np.random.Generator) -> None:
        self.width = landmark_count(len(X), X.n_columns, memory)
        self.scaling, self._kernel = scaling, kernel
        self._basis = X.take(np.sort(rng.choice(len(X), self.width, replace=False)))
        matrix = scaling.kernel(self._basis, self._basis, kernel, np.float64)
        matrix[np.diag_indices(self.width)] += JITTER * max(matrix.diagonal().mean(), 1)
        factor = scipy.linalg.cholesky(matrix.T, overwrite_a=True)
        self._whitener = scipy.linalg.lapack.dtrtri(factor, overwrite_c=True)[0].astype(np.float32)
        self.coordinates = scaling.expansion(self._basis, self._whitener, kernel)

    def linear(self, weights: np.ndarray) -> RowFunction:
        """The function ``coordinates(X) @ weights``."""
        return self.scaling.expansion(self._basis, self._whitener @ weights.astype(np.float64), self._kernel)


class Columns:
    """The scaled columns themselves, where a narrow feature and no kernel make landmarks needless."""

    def __init__(self, scaling: Scaling) -> None:
        self.scaling, self.width = scaling, len(scaling.mean)
        self.coordinates, self.linear = scaling.dense, scaling.linear


def coordinates_for(X: LazyFeature, kernel: Kernel, memory: int, rng: np.random.Generator) -> Landmarks | Columns:
    """Dense rows of a modest width that a minibatch judge can learn from."""
    scaling = Scaling(X, memory // 4)
    return Landmarks(X, scaling, kernel, memory, rng) if kernel or X.n_columns > WIDE else Columns(scaling)
