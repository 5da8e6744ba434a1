"""Nystrom's method: a kernel approximated through a random sample of the training rows."""

import math

import numpy as np
import scipy.linalg

from embedstore._arrays.lazy import LazyFeature

from .chunks import resident_values
from .scaling import WIDE, Kernel, RowFunction, Scaling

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
