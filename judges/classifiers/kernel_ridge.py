"""Least squares with a kernel, and what it would predict for groups that it had not trained on."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.linalg import cholesky, solve_triangular

from embedstore._arrays.lazy import LazyFeature
from embedstore.errors import InputError

from .inverse_root import inverse_root
from .kernels import SumKernel

CHUNK = 4096
JITTER = 3e-3  # above the rounding of a float32 kernel


class Solution(NamedTuple):
    """``held_out`` are the outputs for the held-out rows, and ``coefficients()`` belong to the basis."""

    held_out: np.ndarray
    coefficients: Callable[[], np.ndarray]


class ExactRidge:
    """Holds out every group in turn, at the cost of one fit.

    With ``H`` the inverse of the penalised kernel, a fit without group g misses it by ``H[g, g]^-1 (H y)[g]``.
    """

    def __init__(self, kernel: SumKernel, X: LazyFeature, targets: np.ndarray, groups: np.ndarray) -> None:
        # Sorted, so that a group's part of the factor is one slice.
        self.basis = self.held_out_rows = np.argsort(groups, kind="stable")
        self._matrix, self._targets = kernel(X.take(self.basis)), targets[self.basis]
        self._ends = np.cumsum(np.unique(groups, return_counts=True)[1]).tolist()

    def solve(self, C: float) -> Solution:
        if (root := inverse_root(self._matrix, 1 / C)) is None:
            raise InputError(f"C={C:g} is too large for rows that are so much alike. Lower it.")
        coefficients = root @ (root.T @ self._targets)
        held_out = self._targets.astype(np.float64)
        for start, end in zip([0, *self._ends[:-1]], self._ends, strict=True):
            own = root[start:end, start:].astype(np.float64)
            held_out[start:end] -= np.linalg.solve(own @ own.T, coefficients[start:end])
        return Solution(held_out, lambda: coefficients)


class LandmarkRidge:
    """Nyström's method: the same fit within the span of some rows, in one pass.

    It is tuned without the rows that ``held_out`` marks, on those of them that are ``scored``.
    """

    def __init__(
        self,
        kernel: SumKernel,
        X: LazyFeature,
        targets: np.ndarray,
        landmarks: LazyFeature,
        held_out: np.ndarray,
        scored: np.ndarray,
    ) -> None:
        self.held_out_rows, self._unit = scored, np.eye(len(landmarks), dtype=np.float32)
        factor = cholesky(kernel(landmarks).astype(np.float64) + JITTER * self._unit, lower=True)
        self._whitening = solve_triangular(factor, self._unit, lower=True).T.astype(np.float32)
        del factor

        def coordinates(rows: np.ndarray) -> np.ndarray:
            return kernel(X.take(rows), landmarks) @ self._whitening

        def sums(chosen: np.ndarray) -> np.ndarray:
            """The coordinates' products with themselves, and beside them with the targets."""
            total = np.zeros((len(landmarks), len(landmarks) + targets.shape[1]))
            for rows in _chunks(np.flatnonzero(chosen)):
                own = coordinates(rows)
                total += np.hstack([own.T @ own, own.T @ targets[rows]])
            return total

        self._trained = sums(~held_out)
        self._all = self._trained + sums(held_out)
        self._scored = np.concatenate([coordinates(rows) for rows in _chunks(scored)])

    def solve(self, C: float) -> Solution:
        def weights(sums: np.ndarray) -> np.ndarray:
            scatter, moments = np.split(sums, [len(sums)], axis=1)
            return np.linalg.solve(scatter + self._unit / C, moments).astype(np.float32)

        return Solution(self._scored @ weights(self._trained), lambda: self._whitening @ weights(self._all))


def _chunks(rows: np.ndarray) -> list[np.ndarray]:
    return np.array_split(rows, len(rows) // CHUNK + 1)
