"""What judges do when an exact fit exceeds their memory: Nyström's method, and reading rows in chunks."""

import math
from collections.abc import Callable, Iterator
from itertools import repeat

import numpy as np
import scipy.linalg

from embedstore._arrays.lazy import LazyFeature

from ._scaling import WIDE, Kernel, RowFunction, Scaler

RUNS_PER_CHUNK = 64
JITTER = 1e-4  # repeated rows make the landmarks' kernel singular


def nystrom(
    X: LazyFeature, size: int, kernel: Callable[[LazyFeature], np.ndarray], jitter: float, rng: np.random.Generator
) -> tuple[LazyFeature, np.ndarray]:
    """Nyström's approximation of a kernel: ``size`` random rows of ``X``, and a float32 whitening matrix.

    The rows of ``kernel(rows, landmarks) @ whitening`` have inner products that are close to the kernel.
    ``kernel(landmarks)`` must give at least the lower triangle. ``jitter`` is relative to its diagonal.
    """
    landmarks = X.take(np.sort(rng.choice(len(X), size, replace=False)))
    matrix = kernel(landmarks).astype(np.float64, copy=False)
    matrix[np.diag_indices(size)] += jitter * max(matrix.diagonal().mean(), 1)
    factor = scipy.linalg.cholesky(matrix.T, overwrite_a=True)
    return landmarks, scipy.linalg.lapack.dtrtri(factor, overwrite_c=True)[0].astype(np.float32)


class FeatureMap:
    """Turns rows into dense float32 inputs that a minibatch judge can learn from.

    They are the scaled columns of a narrow feature without a kernel, and otherwise Nyström's coordinates.
    """

    def __init__(
        self, X: LazyFeature, kernel: Kernel, memory: int, rng: np.random.Generator, weights: np.ndarray | None
    ) -> None:
        scaler = self.scaler = Scaler.uniform(X, memory // 4, weights)
        self.approximate, self._kernel = kernel is not None or X.n_columns > WIDE, kernel
        width, resident = X.n_columns, stream_bytes(memory) * 3 // 16  # the values that can be kept throughout
        self.transform: RowFunction = scaler.dense
        if self.approximate:
            # Wide rows span more directions and get more landmarks, as far as their coordinates can be kept.
            wanted = min(4096, resident // len(X)) if X.n_columns > WIDE else 0
            width = min(max(wanted, 1536), len(X), math.isqrt(memory // 32))
            self._landmarks, self._whitening = nystrom(
                X, width, lambda rows: scaler.kernel(rows, rows, kernel, np.float64), JITTER, rng
            )
            self.transform = scaler.expansion(self._landmarks, self._whitening, kernel)
        # All rows if they fit. Otherwise a third of what fits, as the next chunk is made while the last is alive.
        self.chunk_rows = len(X) if len(X) * width <= resident else max(1, resident // 3 // width)

    def linear(self, weights: np.ndarray) -> RowFunction:
        """The function ``transform(rows) @ weights``."""
        if self.approximate:
            return self.scaler.expansion(self._landmarks, self._whitening @ weights.astype(np.float64), self._kernel)
        return self.scaler.linear(weights)


def shuffled_chunks(
    X: LazyFeature, rows: np.ndarray, inputs: RowFunction, max_rows: int, passes: int, rng: np.random.Generator
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield at most ``max_rows`` of the ``rows`` at a time, with their ``inputs``. Each comes once in each pass.

    If they fit in one chunk, it is computed once and kept. Otherwise a chunk is many short runs of neighbouring
    rows, drawn at random: mixed even if the table is sorted by label, and far cheaper to read than single rows.
    """
    count = math.ceil(len(rows) / max_rows)
    if count == 1:
        yield from repeat((rows, inputs(X.take(rows))), passes)
        return
    runs = np.array_split(rows, min(len(rows), count * RUNS_PER_CHUNK))
    for _ in range(passes):
        for chosen in np.array_split(rng.permutation(len(runs)), count):
            chunk = np.concatenate([runs[run] for run in np.sort(chosen)])
            yield chunk, inputs(X.take(chunk))


def stream_bytes(memory: int) -> int:
    """The bytes that a minibatch judge takes: under half the memory, so that two can run at once."""
    return min(memory * 2 // 5, 800_000_000)
