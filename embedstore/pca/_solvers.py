"""The three PCA solvers, and the choice between them by shape and memory.

The covariance solver is exact and suits narrow rows. The Gram solver is exact and suits few, wide rows. The
randomised solver approximates the rest. Each takes ``k``, the number of components, and ``memory`` in bytes.
"""

from dataclasses import dataclass

import numpy as np
import scipy.linalg

from .._arrays.lazy import LazyFeature, row_chunks
from .._arrays.moments import Moments, Scatter, column_moments, column_scale, rescaled
from .._arrays.products import add_weighted_rows, project
from .._arrays.ranges import format_size
from .._errors import InputError
from ._eigen import is_small, orthonormal, signed, top_eigenpairs
from ._gram import centred_eigenpairs, gram_matrix

_ALWAYS_ALLOWED = 64_000_000  # a few blocks of a feature, which any pass holds
_ITERATIONS = 8  # of the randomised solver
_COVARIANCE_BYTES = 32  # for each entry: the matrix, a batch's products, and the eigensolver's copies
_BYTES = 24  # for each column and vector: the basis, its image, and a share for the rows being read


@dataclass(frozen=True)
class Decomposition:
    """A solver's result. Its fields are the attributes of ``IncrementalPCA``."""

    solver: str
    components: np.ndarray
    n_components: int
    mean: np.ndarray
    var: np.ndarray
    scale: np.ndarray
    singular_values: np.ndarray
    explained_variance: np.ndarray
    explained_variance_ratio: np.ndarray


def _decomposition(
    solver: str, components: np.ndarray, squares: np.ndarray, moments: Moments, n_rows: int, standardize: bool
) -> Decomposition:
    """Return the result for ``components (k, n_columns)``, from the sum of the squared scores along each."""
    spreads = np.sqrt(squares), squares / max(1, n_rows - 1), variance_ratio(squares, moments, n_rows, standardize)
    scale = column_scale(moments.variance, standardize)
    return Decomposition(solver, signed(components), len(components), *moments, scale, *spreads)


def choose_solver(solver: str, n_rows: int, n_columns: int, k: int, memory: int) -> str:
    """Return the solver to run, or raise InputError if it does not fit ``memory``.

    ``"auto"`` is the exact solver with the smaller matrix if one fits, and otherwise the randomised one.
    """
    needs = {
        "covariance": _COVARIANCE_BYTES * n_columns**2,
        "gram": n_rows * (40 * n_rows if is_small(n_rows, k) else max(10 * n_rows, 8 * n_rows + 64 * k)),
        "randomized": _BYTES * n_columns * (k + 10),
    }
    if solver == "auto":
        exact = ["covariance", "gram"] if n_columns <= n_rows else ["gram", "covariance"]
        fitting = [name for name in [*exact, "randomized"] if needs[name] <= memory]
        solver = fitting[0] if fitting else min(needs, key=needs.__getitem__)
    if solver not in needs:
        raise InputError(f"There is no solver {solver!r}. Choose from auto, {', '.join(needs)}.")
    if needs[solver] > max(memory, _ALWAYS_ALLOWED):
        raise InputError(
            f"PCA of {n_rows:,} rows and {n_columns:,} columns needs {format_size(needs[solver])} with the "
            f"{solver} solver, but `memory` is {format_size(memory)}. Allow more memory, or reduce a "
            "sequence's tokens first, with the `token_dims` of reduce."
        )
    return solver


def covariance_fits(n_columns: int, memory: int) -> bool:
    """Return whether the covariance solver can take rows of this width, however many there are."""
    return _COVARIANCE_BYTES * n_columns**2 <= max(memory, _ALWAYS_ALLOWED)


def check_components(k: int, n_rows: int, n_columns: int) -> None:
    """Raise InputError if rows of this shape cannot give ``k`` components."""
    if k > min(n_rows, n_columns):
        raise InputError(
            f"{n_rows:,} rows of {n_columns:,} columns cannot give {k:,} components. "
            f"Ask for at most {min(n_rows, n_columns):,}."
        )


def solve_covariance(scatter: Scatter, k: int, standardize: bool) -> Decomposition:
    """Return the exact PCA of the rows that were added to ``scatter``."""
    moments, matrix = scatter.moments, scatter.matrix
    if standardize:
        scale = column_scale(moments.variance, standardize)
        matrix = matrix / scale
        matrix /= scale[:, None]
    values, vectors = top_eigenpairs(matrix, k)
    return _decomposition("covariance", vectors, np.maximum(values, 0), moments, int(scatter.count), standardize)


def solve_gram(X: LazyFeature, k: int, standardize: bool, memory: int) -> Decomposition:
    """Return the exact PCA of ``X``, from the eigenvectors of the Gram matrix of its rows."""
    moments = column_moments(X)
    scores, components = gram_scores(X, moments, k, standardize, memory), np.zeros((k, X.n_columns))
    squares = np.square(scores).sum(axis=0)
    rank = np.count_nonzero(squares)
    weights = scores[:, :rank] / squares[:rank]
    add_weighted_rows(components[:rank], weights, X)
    scale = column_scale(moments.variance, standardize)
    for component, total in zip(components, weights.sum(axis=0), strict=False):
        component -= total * moments.mean
        component /= scale
        component /= np.linalg.norm(component)
    if rank < k:  # any directions that the data lacks will do
        components[rank:] = orthonormal(components[rank:], components[:rank], np.random.default_rng(0))
    return _decomposition("gram", components, squares, moments, len(X), standardize)


def gram_scores(X: LazyFeature, moments: Moments, k: int, standardize: bool, memory: int) -> np.ndarray:
    """Return the exact scores ``(n, k)`` of the rows ``X`` themselves, without forming the components."""
    spare = max(memory - 8 * len(X) ** 2, memory // 5)
    squares, vectors = centred_eigenpairs(gram_matrix(rescaled(X, moments, standardize), spare), k)
    return np.ascontiguousarray(vectors.T * np.sqrt(squares))


def solve_randomized(
    X: LazyFeature, k: int, standardize: bool, memory: int, random: np.random.RandomState
) -> Decomposition:
    """Return an approximate PCA of ``X``, by subspace iteration from a random start."""
    moments = column_moments(X)
    scale = column_scale(moments.variance, standardize)
    oversampling = int(np.clip(memory // (_BYTES * X.n_columns) - k, 10, max(20, k // 2)))
    size = min(X.n_columns, k + oversampling)
    image = random.standard_normal((size, X.n_columns))
    for _ in range(_ITERATIONS):
        basis = scipy.linalg.qr(image.T, mode="economic", overwrite_a=True, check_finite=False)[0].T
        image = np.zeros_like(basis)
        offset, totals = basis @ (moments.mean / scale), np.zeros(size)
        for _, chunk in row_chunks(X, memory // (64 * size)):
            scores = project(chunk, basis, scale=scale)
            scores -= offset
            add_weighted_rows(image, scores, chunk)
            totals += scores.sum(axis=0)
        for row, total in zip(image, totals, strict=True):
            row -= total * moments.mean
        image /= scale
    values, rotation = top_eigenpairs(basis @ image.T, k)
    del image
    return _decomposition("randomized", rotation @ basis, np.maximum(values, 0), moments, len(X), standardize)


def variance_ratio(squares: np.ndarray, moments: Moments, n_rows: int, standardize: bool) -> np.ndarray:
    """Return each component's share of the total variance, from its sum of squared scores."""
    total = np.count_nonzero(moments.variance) if standardize else moments.variance.sum()
    return squares / (n_rows * total or 1)
