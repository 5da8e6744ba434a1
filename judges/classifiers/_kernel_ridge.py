"""The kernel SVM's first stage: kernel ridge regression, exact or approximate, with its outputs for held-out groups."""

import ctypes
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import LowLevelCallable
from scipy.linalg import cython_lapack

from embedstore import InputError
from embedstore._arrays.lazy import LazyFeature, row_chunks, row_slices

from ._sum_kernel import SumKernel

CHUNK = 4096  # rows whose kernel with the basis is computed at once


class RidgeFit(NamedTuple):
    """A regression for one ``C``: its outputs for the held-out rows, and a function for its coefficients."""

    held_out: np.ndarray
    coefficients: Callable[[], np.ndarray]


class ExactRidge:
    """Kernel ridge regression that holds out every group in turn, at the cost of one fit.

    With ``H`` the inverse of the penalised kernel, a fit without group g misses it by ``H[g, g]^-1 (H y)[g]``.
    """

    def __init__(
        self, kernel: SumKernel, X: LazyFeature, targets: np.ndarray, weights: np.ndarray, groups: np.ndarray
    ) -> None:
        # Sorted, so that the part of the factor for a run of groups of one size is one slice.
        sizes = np.bincount(groups)[groups]
        self.held_out_rows = np.lexsort((groups, sizes))
        self.basis = X.take(self.held_out_rows)
        self._matrix, self._targets = kernel(self.basis), targets[self.held_out_rows]
        self._weights = weights[self.held_out_rows]
        self._runs = [
            (size, start + run.start, start + run.stop)
            for size, start, count in zip(
                *np.unique(np.sort(sizes), return_index=True, return_counts=True), strict=True
            )
            for run in row_slices(count, size * (1 + 64 // size))
        ]

    def solve(self, C: float) -> RidgeFit:
        root = _inverse_root(self._matrix, 1 / (C * self._weights))
        if root is None:
            raise InputError(f"`C={C:g}` is too large for rows that are so much alike. Lower it.")
        coefficients = root @ (root.T @ self._targets)
        held_out = self._targets.astype(np.float64)
        for size, start, end in self._runs:
            blocks = root[start:end, start:].astype(np.float64).reshape(-1, size, len(root) - start)
            misses = np.linalg.solve(blocks @ blocks.mT, coefficients[start:end].reshape(len(blocks), size, -1))
            held_out[start:end] -= misses.reshape(end - start, -1)
        return RidgeFit(held_out, lambda: coefficients)


class NystromRidge:
    """Kernel ridge regression within the span of some ``landmarks``, in one pass over the rows.

    It is tuned without the rows that the mask ``held_out`` marks, on those of them that ``scored`` lists.
    """

    def __init__(
        self,
        kernel: SumKernel,
        X: LazyFeature,
        targets: np.ndarray,
        weights: np.ndarray,
        landmarks: LazyFeature,
        whitening: np.ndarray,
        held_out: np.ndarray,
        scored: np.ndarray,
    ) -> None:
        self.basis, self._whitening, self.held_out_rows = landmarks, whitening, scored
        self._kernel, self._X, self._targets = kernel, X, targets
        self._roots = np.sqrt(weights, dtype=np.float32)[:, None]
        self._trained = self._sums(np.flatnonzero(~held_out))
        self._all = self._trained + self._sums(np.flatnonzero(held_out))
        self._scored = self._outputs(scored, whitening)

    def solve(self, C: float) -> RidgeFit:
        return RidgeFit(self._scored @ _weights(self._trained, C), lambda: self._whitening @ _weights(self._all, C))

    def hold_out_each(self, C: float, folds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each row's outputs with its fold left out, and with it trained on. A fold's sums are taken from all rows'."""
        held_out, fitted = np.empty((2, *self._targets.shape))
        whole = _weights(self._all, C)
        for rows in (np.flatnonzero(folds == fold) for fold in np.unique(folds)):
            both = np.hstack([_weights(self._all - self._sums(rows), C), whole])
            held_out[rows], fitted[rows] = np.hsplit(self._outputs(rows, self._whitening @ both), 2)
        return held_out, fitted

    def _outputs(self, rows: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
        """These rows' kernel with the landmarks, times ``coefficients``."""
        chunks = row_chunks(self._X.take(rows), CHUNK)
        return np.concatenate([self._kernel(chunk, self.basis) @ coefficients for _, chunk in chunks])

    def _sums(self, rows: np.ndarray) -> np.ndarray:
        """The products of these rows' coordinates with themselves, and beside them with the targets."""
        total = np.zeros((len(self.basis), len(self.basis) + self._targets.shape[1]))
        for some in row_slices(len(rows), CHUNK):
            roots = self._roots[rows[some]]
            coordinates = self._outputs(rows[some], self._whitening) * roots
            total += np.hstack([coordinates.T @ coordinates, coordinates.T @ (self._targets[rows[some]] * roots)])
        return total


def _weights(sums: np.ndarray, C: float) -> np.ndarray:
    """The ridge regression's weights on Nyström's coordinates, from their ``_sums``."""
    scatter, moments = np.split(sums, [len(sums)], axis=1)
    return np.linalg.solve(scatter + np.eye(len(sums), dtype=np.float32) / C, moments).astype(np.float32)


def _inverse_root(matrix: np.ndarray, penalty: np.ndarray | float) -> np.ndarray | None:
    """Upper triangular float32 ``R``, with ``R @ R.T`` the inverse of ``matrix + diag(penalty)``, if that is positive.

    Only the lower triangle of ``matrix`` is read.
    """
    # SciPy's own wrappers of these two routines hold the GIL. Most of a fit is spent here, so the fits that
    # `evaluate` runs in threads would take turns. tests/benchmarks/cholesky.py measures that.
    work = np.ascontiguousarray(np.tril(matrix), np.float32)
    work[np.diag_indices_from(work)] += penalty
    size, failed = ctypes.byref(ctypes.c_int(len(work))), ctypes.c_int()
    _lapack("spotrf", 5)(b"U", size, work.ctypes.data, size, ctypes.byref(failed))
    if not failed.value:
        _lapack("strtri", 6)(b"U", b"N", size, work.ctypes.data, size, ctypes.byref(failed))
    return None if failed.value else work.T


def _lapack(name: str, n_arguments: int) -> Callable[..., None]:
    """One of SciPy's LAPACK routines, as a function of pointers that releases the GIL."""
    exported = LowLevelCallable.from_cython(cython_lapack, name)
    prototype = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    address = prototype(("PyCapsule_GetPointer", ctypes.pythonapi))(exported.function, exported.signature.encode())
    return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * n_arguments)(address)
