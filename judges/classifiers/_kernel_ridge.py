"""The kernel SVM's first stage: its kernel, and ridge regression on that, with its outputs for held-out groups."""

import ctypes
import math
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass

import numpy as np
from scipy import LowLevelCallable
from scipy.linalg import cython_lapack

from embedstore import InputError
from embedstore._arrays.lazy import LazyFeature, row_chunks, row_slices
from embedstore._arrays.threads import one_blas_thread

from ..training._splitting import hold_out_every_class
from ._approximation import nystrom
from ._base import Examples
from ._rows import copy_to_memory
from ._scaling import Parts, Scaler, tiles

CHUNK = 4096  # rows whose kernel with the basis is computed at once
WIDEST_DOUBLE = 256  # up to this many columns, products in float64 cost little
WIDEST_DENSE = 1 << 14  # a wider part is streamed
WORKSPACE = 128 << 20
LEAST_THREADED = 3500  # rows; on fewer, SciPy's threads lose more to NumPy's, which still spin, than they gain
MOST_LANDMARKS = 4096
JITTER = 1.5e-3  # of the kernel's diagonal: above the rounding of float32
FOLDS = 5


@dataclass(frozen=True, eq=False)
class SumKernel:
    """The kernel ``1 + sum(weight * exp(-gamma * squared distance))`` of a join. The 1 stands in for an intercept."""

    parts: Parts
    gamma: float

    def __call__(self, A: LazyFeature, B: LazyFeature | None = None) -> np.ndarray:
        """The float32 matrix ``(len(A), len(B))``. Without ``B``, the lower triangle of ``A`` with itself."""
        total = np.ones((len(A), len(A if B is None else B)), np.float32)
        lefts, ends = self.parts.split(A), np.cumsum(self.parts.widths)
        rights = lefts if B is None else self.parts.split(B)
        for part in np.flatnonzero(self.parts.weights):
            columns, level = slice(ends[part] - self.parts.widths[part], ends[part]), math.log(self.parts.weights[part])
            scaler = Scaler(self.parts.mean[columns], self.parts.factor[columns] * np.sqrt(2 * self.gamma))
            # Photos and machines repeat themselves, so only distinct rows are multiplied.
            left, down = lefts[part].distinct()
            right, across = (left, down) if B is None else rights[part].distinct()
            products, left_lengths, right_lengths = _products(left, right, scaler)
            left_terms, right_terms = left_lengths[down, None] / 2 - level, right_lengths[across] / 2
            for rows in tiles(*total.shape):
                stop = rows.stop if B is None else None
                tile = products[down[rows]].take(across[:stop], axis=1)
                tile -= right_terms[:stop]
                tile -= left_terms[rows]
                # Rounding may not lift a far outlier above its twin, and subnormal numbers are slow.
                total[rows, :stop] += np.exp(tile.clip(-60, level, out=tile), out=tile)
            del products
        return total

    def times(self, X: LazyFeature, basis: LazyFeature, coefficients: np.ndarray) -> np.ndarray:
        """The kernel of the rows ``X`` with ``basis``, times ``coefficients``."""
        return np.concatenate([self(chunk, basis) @ coefficients for _, chunk in row_chunks(X, CHUNK)])


def _products(A: LazyFeature, B: LazyFeature, scaler: Scaler) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The inner products of two sets of scaled rows, and each set's squared lengths."""
    if A.n_columns > WIDEST_DENSE:
        # Distances need no centring, so padding stays unread. Only a mean that would take the digits is removed.
        factor = np.max(scaler.factor)
        far = np.where(np.abs(scaler.mean) * factor > 1e3, scaler.mean, 0)
        scaler = Scaler(far, factor, WORKSPACE, far if far.any() else None)
        products = scaler.kernel(A, B, None, np.float64)
        lengths = [products.diagonal() if B is A else scaler.squared_lengths(X) for X in (A, B)]
        return products, lengths[0], lengths[1]
    left = scaler.dense(A, precision=np.float32)
    right = left if B is A else scaler.dense(B, precision=np.float32)
    if B is A or A.n_columns > WIDEST_DOUBLE:
        products = left @ right.T
    else:
        # BLAS rounds a row differently in another batch. Float64 keeps that out of the scores.
        products, across = np.empty((len(A), len(B)), np.float32), right.T.astype(np.float64)
        for rows in tiles(*products.shape):
            products[rows] = left[rows] @ across
    return products, np.vecdot(left, left), np.vecdot(right, right)


class ExactRidge:
    """Kernel ridge regression that holds out every group in turn, at the cost of one fit.

    With ``H`` the inverse of the penalised kernel, a fit without group g misses it by ``H[g, g]^-1 (H y)[g]``.
    """

    def __init__(self, kernel: SumKernel, X: LazyFeature, examples: Examples) -> None:
        # Sorted, so that the part of the factor for a run of groups of one size is one slice.
        sizes = np.bincount(examples.groups)[examples.groups]
        rows = self.held_out_rows = np.lexsort((examples.groups, sizes))
        self.basis, self._sizes, self._weights = X.take(rows), sizes[rows], examples.weights[rows]
        self._matrix, self._targets = (
            kernel(self.basis),
            np.eye(examples.y.max() + 1, dtype=np.float32)[examples.y[rows]],
        )
        self._solved: dict[float, tuple[np.ndarray, np.ndarray]] = {}

    def held_out(self, C: float) -> np.ndarray:
        """The outputs for ``held_out_rows``. This solves the regression, and so comes before the other methods."""
        root = _inverse_root(self._matrix, 1 / (C * self._weights))
        coefficients, outputs = root @ (root.T @ self._targets), self._targets.astype(np.float64)
        for size, first, count in zip(*np.unique(self._sizes, return_index=True, return_counts=True), strict=True):
            for run in row_slices(count, size * (1 + 64 // size)):
                rows = slice(first + run.start, first + run.stop)
                blocks = root[rows, rows.start :].astype(np.float64).reshape(-1, size, len(root) - rows.start)
                misses = np.linalg.solve(blocks @ blocks.mT, coefficients[rows].reshape(len(blocks), size, -1))
                outputs[rows] -= misses.reshape(len(blocks) * size, -1)
        self._solved[C] = coefficients, outputs
        return outputs

    def coefficients(self, C: float) -> np.ndarray:
        return self._solved[C][0]

    def hold_out_each(self, C: float) -> tuple[np.ndarray, np.ndarray]:
        """Each row's outputs with its group left out, and with it trained on."""
        (coefficients, outputs), order = self._solved[C], np.argsort(self.held_out_rows)
        return outputs[order], (self._targets - coefficients / (C * self._weights[:, None]))[order]


class NystromRidge:
    """Kernel ridge regression within the span of as many random rows as ``memory`` allows, in one pass.

    It is tuned without some of the groups, on those of their rows that ``held_out_rows`` lists.
    """

    def __init__(
        self, kernel: SumKernel, X: LazyFeature, examples: Examples, memory: int, rng: np.random.Generator
    ) -> None:
        self._kernel, self._X, self._examples = kernel, X, examples
        size = min(len(X), MOST_LANDMARKS, math.isqrt(memory // 80))
        landmarks, self._whitening = nystrom(X, size, kernel, JITTER, rng)
        self.basis, self._targets = (
            copy_to_memory(landmarks),
            np.eye(examples.y.max() + 1, dtype=np.float32)[examples.y],
        )
        held_out = hold_out_every_class(examples.y, examples.groups, min(0.2, 2 * CHUNK / len(X)), rng)
        rows = rng.permutation(np.flatnonzero(held_out))
        self.held_out_rows = np.union1d(rows[: 2 * CHUNK], rows[np.unique(examples.y[rows], return_index=True)[1]])
        self._trained = self._sums(np.flatnonzero(~held_out))
        self._all = self._trained + self._sums(np.flatnonzero(held_out))
        self._scored = kernel.times(X.take(self.held_out_rows), self.basis, self._whitening)

    def held_out(self, C: float) -> np.ndarray:
        return self._scored @ _weights(self._trained, C)

    def coefficients(self, C: float) -> np.ndarray:
        return self._whitening @ _weights(self._all, C)

    def hold_out_each(self, C: float) -> tuple[np.ndarray, np.ndarray]:
        """Each row's outputs with its fold left out, and with it trained on. A fold's sums are taken from all rows'."""
        held_out, fitted = np.empty((2, *self._targets.shape))
        whole, folds = _weights(self._all, C), self._examples.groups % FOLDS
        for rows in (np.flatnonzero(folds == fold) for fold in np.unique(folds)):
            both = self._whitening @ np.hstack([_weights(self._all - self._sums(rows), C), whole])
            held_out[rows], fitted[rows] = np.hsplit(self._kernel.times(self._X.take(rows), self.basis, both), 2)
        return held_out, fitted

    def _sums(self, rows: np.ndarray) -> np.ndarray:
        """The products of these rows' coordinates with themselves, and beside them with the targets."""
        total = np.zeros((len(self.basis), len(self.basis) + self._targets.shape[1]))
        for some in row_slices(len(rows), CHUNK):
            roots = np.sqrt(self._examples.weights[rows[some], None], dtype=np.float32)
            coordinates = self._kernel(self._X.take(rows[some]), self.basis) @ self._whitening * roots
            total += np.hstack([coordinates.T @ coordinates, coordinates.T @ (self._targets[rows[some]] * roots)])
        return total


def _weights(sums: np.ndarray, C: float) -> np.ndarray:
    """The ridge regression's weights on Nyström's coordinates, from their ``_sums``."""
    scatter, moments = np.split(sums, [len(sums)], axis=1)
    return np.linalg.solve(scatter + np.eye(len(sums), dtype=np.float32) / C, moments).astype(np.float32)


def _inverse_root(matrix: np.ndarray, penalty: np.ndarray | float) -> np.ndarray:
    """Upper triangular float32 ``R``, with ``R @ R.T`` the inverse of ``matrix + diag(penalty)``.

    Only the lower triangle of ``matrix`` is read.
    """
    # SciPy's own wrappers of these two routines hold the GIL. Most of a fit is spent here, so the fits that
    # `evaluate` runs in threads would take turns. tests/benchmarks/cholesky.py measures that.
    work = np.ascontiguousarray(np.tril(matrix), np.float32)
    work[np.diag_indices_from(work)] += penalty
    size, failed = ctypes.byref(ctypes.c_int(len(work))), ctypes.c_int()
    with one_blas_thread() if len(work) < LEAST_THREADED else nullcontext():
        _lapack("spotrf", 5)(b"U", size, work.ctypes.data, size, ctypes.byref(failed))
        if failed.value:
            raise InputError("`C` is too large for rows that are so much alike. Lower it.")
        _lapack("strtri", 6)(b"U", b"N", size, work.ctypes.data, size, ctypes.byref(failed))
    return work.T


def _lapack(name: str, n_arguments: int) -> Callable[..., None]:
    """One of SciPy's LAPACK routines, as a function of pointers that releases the GIL."""
    exported = LowLevelCallable.from_cython(cython_lapack, name)
    prototype = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    address = prototype(("PyCapsule_GetPointer", ctypes.pythonapi))(exported.function, exported.signature.encode())
    return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * n_arguments)(address)
