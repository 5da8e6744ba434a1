"""The leading eigenpairs of a large symmetric matrix."""

import numpy as np
import scipy.linalg

_BLOCK = 32  # vectors multiplied at once
_TOLERANCE = 1e-8  # of a residual, relative to its own eigenvalue
_RESTARTS = 100


def top_eigenpairs(matrix: np.ndarray, k: int, noise: float | None = None) -> tuple[np.ndarray, np.ndarray]:
    """Return a positive semi-definite matrix's ``k`` largest eigenvalues, descending, and their vectors as rows.

    ``noise`` is its ``rounding_noise``, for a matrix that was worked out from larger numbers than it holds.
    """
    size = len(matrix)
    if not is_small(size, k) and (found := _lanczos(matrix, k, noise or rounding_noise(matrix), _BLOCK)):
        return found
    if size > 4 * k and size > 200:
        values, vectors = scipy.linalg.eigh(matrix, subset_by_index=(size - k, size - 1))
        if len(values) == k:  # LAPACK may return too few when the range cuts through equal eigenvalues
            return values[::-1].copy(), vectors.T[::-1].copy()
    values, vectors = np.linalg.eigh(matrix)
    return values[::-1][:k].copy(), vectors.T[::-1][:k].copy()


def is_small(size: int, k: int) -> bool:
    """Return whether factorising a matrix of ``size`` rows is quicker than iterating for ``k`` eigenpairs."""
    return size <= max(1000, 10 * k)


def _lanczos(matrix: np.ndarray, k: int, noise: float, block: int) -> tuple[np.ndarray, np.ndarray] | None:
    """Return the ``k`` largest eigenpairs by block Lanczos with thick restarts, or None if they do not settle.

    SciPy's ARPACK would not be exact: it follows one vector at a time, and so silently misses copies of a repeated
    eigenvalue. It is also slower for hundreds of eigenpairs. ``tests/benchmarks/pca_eigen.py`` shows both.
    """
    size, random = len(matrix), np.random.default_rng(0)
    keep = k + block + k // 4
    capacity = min(keep + max(k, 6 * block), size - block)
    basis, images = np.empty((capacity, size)), np.empty((capacity, size))
    fresh, used = orthonormal(np.zeros((block, size)), basis[:0], random), 0
    for _ in range(_RESTARTS):
        while used + block <= capacity:
            basis[used : used + block], images[used : used + block] = fresh, fresh @ matrix
            used += block
            fresh = orthonormal(images[used - block : used], basis[:used], random)
        values, rotation = np.linalg.eigh(basis[:used] @ images[:used].T)
        values, rotation = values[::-1], rotation.T[::-1][:keep].copy()
        basis[:keep], images[:keep], used = rotation @ basis[:used], rotation @ images[:used], keep
        values = values[:k].copy()
        residuals = np.linalg.norm(images[:k] - values[:, None] * basis[:k], axis=1)
        if (residuals <= _TOLERANCE * np.abs(values) + noise).all():
            # A block finds no more copies of a repeated eigenvalue than it has vectors.
            last = values[block - 1 :]
            if block < k and (last > np.maximum(values[: len(last)] * (1 - 1e-6), noise)).any():
                return _lanczos(matrix, k, noise, block=k)
            return values, basis[:k].copy()
    return None


def orthonormal(rows: np.ndarray, basis: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Return orthonormal rows that span what ``rows`` add to ``basis``, and random ones where they add nothing."""
    rows = rows / (np.abs(rows).max() or 1) + 1e-17 * random.uniform(-1, 1, rows.shape)
    for _ in range(2):
        rows = np.linalg.qr((rows - (rows @ basis.T) @ basis).T)[0].T
    return rows


def signed(rows: np.ndarray) -> np.ndarray:
    """Negate, in place, each row whose largest entry is negative, as scikit-learn does. Return ``rows``."""
    for row in rows:
        size = np.abs(row)
        # Of entries that tie, rounding must not choose.
        if row[np.argmax(size >= size.max() * (1 - 1e-6))] < 0:
            row *= -1
    return rows


def rounding_noise(matrix: np.ndarray) -> float:
    """Return the size below which an eigenvalue of this matrix cannot be told from zero."""
    return float(16 * np.finfo(np.float64).eps * np.trace(matrix))
