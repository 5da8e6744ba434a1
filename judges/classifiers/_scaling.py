"""Centring and scaling rows without making them dense, and the functions that are fitted on scaled rows.

``Scaler`` does the arithmetic. Its factors come from ``Parts``, which evens out the parts of a join, or from
``Scaler.uniform``, which divides all columns by one number.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self, cast

import numpy as np
from numpy.typing import DTypeLike
from scipy.sparse import csr_array
from scipy.sparse.linalg import LinearOperator

from embedstore import InputError
from embedstore._arrays.floats import as_float32, check_finite
from embedstore._arrays.lazy import ArrayFeature, LazyFeature, row_chunks, row_slices
from embedstore._arrays.moments import Moments, Rescaled, column_moments, rescaled
from embedstore._arrays.products import add_weighted_rows, float64_tiles, project
from embedstore.pca._gram import gram_matrix

from ._base import ProbabilisticJudge, SeededJudge, State, checked, matrix_state, nested, restored_matrix, section
from ._rows import WithGram, copy_to_memory, restored_rows, rows_state

NARROW = 32  # a part with no more columns says less than a model's whole state does
NARROW_WEIGHT = 0.3
# Wider parts are counts or padded sequences. Standardised, their rarely filled columns would make every new row
# look further away than a training row does, which costs accuracy and calibration.
WIDEST_STANDARDISED = 4096
WIDE = 2048  # rows with more columns are never made dense: judges work from their inner products
FAR = 1e8  # a squared mean this many times the variance costs inner products half their digits
TILE = 1 << 16  # values that stay in the cache from one step to the next

Kernel = Callable[[np.ndarray], np.ndarray] | None  # a function of inner products; None is linear
RowFunction = Callable[[LazyFeature], np.ndarray]
Numbers = Sequence[float] | str | float | None


@dataclass(frozen=True, eq=False)
class Scaler:
    """Maps each row to ``(row - mean) * factor``. Its methods use about ``memory`` bytes beside their results.

    Where ``factor`` is one number, inner products of scaled rows follow from those of the raw rows, so wide rows
    need never be dense. Any ``shift`` is then taken from them first, for a large mean would take their digits.
    """

    mean: np.ndarray
    factor: np.ndarray | float
    memory: int = 64 << 20
    shift: np.ndarray | None = None

    @classmethod
    def uniform(cls, X: LazyFeature, memory: int, weights: np.ndarray | None = None) -> Self:
        """The scaler that centres these rows, and divides them by their RMS distance from their mean."""
        mean, variance = moments = column_moments(X, weights)
        shift = rescaled(X, moments, standardize=False).shift if mean @ mean > FAR * variance.sum() else None
        return cls(mean, 1 / (float(np.sqrt(variance.sum())) or 1), memory, shift)

    def dense(self, X: LazyFeature, dtype: DTypeLike = np.float32, precision: DTypeLike = np.float64) -> np.ndarray:
        """The scaled rows, ``(n, n_columns)``, worked out in at least this ``precision``."""
        precision = np.result_type(precision, X.dtype if X.dtype.kind == "f" else np.float64)
        mean, factor = self.mean.astype(precision), np.full(X.n_columns, self.factor, precision)
        result = np.empty((len(X), X.n_columns), dtype)
        result[:] = -mean * factor
        for rows, columns, values in X.blocks():
            for tile in tiles(*values.shape):
                piece = (as_float32(values[tile]) if values.dtype == np.float16 else values[tile]) - mean[columns]
                piece *= factor[columns]
                check_finite(piece)
                result[rows[tile], columns] = piece
        return result

    def linear(self, weights: np.ndarray) -> "Projection":
        """The function ``scaled rows @ weights``."""
        return Projection(weights.T * self.factor, self.mean)

    def weighted_sums(self, X: LazyFeature, weights: np.ndarray) -> np.ndarray:
        """``scaled rows.T @ weights``, where ``weights`` is ``(n, k)``."""
        total = np.outer(weights.sum(axis=0, dtype=np.float64), -self.mean)
        add_weighted_rows(total, weights, X)
        return (total * self.factor).T

    def operator(self, X: LazyFeature) -> LinearOperator:
        """The scaled rows as a matrix that is never dense: each product with it reads them once."""

        def times(thin: np.ndarray) -> np.ndarray:
            return self.linear(thin.reshape(len(thin), -1))(X)

        def transposed_times(thin: np.ndarray) -> np.ndarray:
            return self.weighted_sums(X, thin.reshape(len(thin), -1))

        return LinearOperator((len(X), X.n_columns), times, transposed_times, times, np.float64, transposed_times)

    def kernel(self, A: LazyFeature, B: LazyFeature, kernel: Kernel, dtype: DTypeLike) -> np.ndarray:
        """``kernel`` of the scaled rows' inner products, ``(len(A), len(B))``."""
        if A.n_columns <= WIDE:
            left = self.dense(A, dtype)
            products = left @ (left if B is A else self.dense(B, dtype)).T
        else:
            (down, mean), (across, _) = self._shifted(A), self._shifted(B)
            products = gram_matrix(down, self.memory, None if B is A else across)
            if mean.any():
                along = project(down, mean[None])
                products -= along - mean @ mean
                products -= (along if B is A else project(across, mean[None])).T
            products *= self.factor**2
        if kernel:
            for rows in tiles(*products.shape):
                products[rows] = kernel(products[rows])
        return products.astype(dtype, copy=False)

    def squared_lengths(self, X: LazyFeature) -> np.ndarray:
        """The scaled rows' squared lengths, ``(n,)``."""
        X, mean = self._shifted(X)
        result = np.full(len(X), mean @ mean)
        for rows, columns, values in float64_tiles(X):
            result[rows] += np.vecdot(values, values - 2 * mean[columns])
        return result * self.factor**2

    def expansion(self, basis: LazyFeature, coefficients: np.ndarray | csr_array, kernel: Kernel) -> RowFunction:
        """The function ``kernel(rows, basis) @ coefficients``, which does not need ``basis`` to stay."""
        if kernel or coefficients.shape[1] * 4 > len(basis):
            return Expansion(self, copy_to_memory(basis), coefficients, kernel)
        return self.linear(self.weighted_sums(basis, coefficients))

    def _shifted(self, X: LazyFeature) -> tuple[LazyFeature, np.ndarray]:
        """The rows and the mean, less ``shift``."""
        if self.shift is None:
            return X, self.mean
        return Rescaled(X, self.shift, np.ones_like(self.mean)), self.mean - self.shift


def _part_numbers(name: str, value: Any) -> list[float]:
    """The numbers in an option that has one for each part: a sequence, or text like ``1/1/0.3``."""
    if value is None:
        return []
    try:
        found = np.array(value.split("/") if isinstance(value, str) else value, float).reshape(-1)
    except (TypeError, ValueError):
        found = np.zeros(0)
    if not (found.any() and np.isfinite(found).all() and (found >= 0).all()):
        raise InputError(f"`{name}` takes a number for each part, none negative, as in 1/1/2; not {value!r}.")
    return found.tolist()


@dataclass(frozen=True, eq=False)
class Parts:
    """The parts of a join, each brought to the same size so that none drowns another.

    ``(row - mean) * factor`` gives each part a mean squared length of 1. ``weights`` sum to 1.
    """

    widths: list[int]
    weights: np.ndarray
    mean: np.ndarray
    factor: np.ndarray

    @classmethod
    def fit(cls, X: LazyFeature, widths: Numbers, weights: Numbers, moments: Moments | None = None) -> Self:
        """Learn from the training rows. ``widths`` and ``weights`` are a judge's options, and may be None."""
        sizes = [int(width) for width in _part_numbers("parts", widths)] or [part.n_columns for part in X.parts()]
        if sum(sizes) != X.n_columns or min(sizes) < 1:
            raise InputError(f"`parts` gives the widths {sizes}, and the rows have {X.n_columns:,} columns in all.")
        shares = _part_numbers("weights", weights) or [NARROW_WEIGHT if size <= NARROW else 1.0 for size in sizes]
        if len(shares) != len(sizes):
            raise InputError(f"`weights` has {len(shares)} numbers, and the feature {len(sizes)} parts, of {sizes}.")
        mean, variance = moments or column_moments(X)
        variance = np.where(variance > (1e-12 * mean) ** 2, variance, 0)  # less is rounding, not spread
        factors = []
        for own in np.split(variance, np.cumsum(sizes)[:-1]):
            total = own * np.count_nonzero(own) if len(own) <= WIDEST_STANDARDISED else own.sum()
            factors.append(np.divide(1, np.sqrt(total), out=np.zeros_like(own), where=own > 0))
        # A constant part, such as the separator in a view, would only dilute the others.
        kept = np.array([share if own.any() else 0.0 for share, own in zip(shares, factors, strict=True)])
        return cls(sizes, kept / (kept.sum() or 1), mean, np.concatenate(factors))

    @property
    def scaler(self) -> Scaler:
        """The scaler that also weighs the parts, so that whole rows have a mean squared length of 1."""
        return Scaler(self.mean, self.factor * np.repeat(np.sqrt(self.weights), self.widths))

    def split(self, X: LazyFeature) -> list[LazyFeature]:
        """Each part of ``X`` as a feature of its own."""
        if [part.n_columns for part in X.parts()] == self.widths:
            return X.parts()
        if len(self.widths) == 1:
            return [X]
        return list(map(ArrayFeature, np.hsplit(np.asarray(X).reshape(len(X), -1), np.cumsum(self.widths)[:-1])))


@dataclass(eq=False, repr=False, kw_only=True)
class PartsJudge(SeededJudge, ProbabilisticJudge):
    """A judge that scales a join part by part. Its two options are those of ``Parts.fit``."""

    parts: Sequence[float] | str | float | None = checked(None, _part_numbers)
    weights: Sequence[float] | str | float | None = checked(None, _part_numbers)


class SharedGram:
    """A uniform scaler's kernels, taken from the Gram matrix that a feature carries instead of from its rows."""

    def __init__(self, X: WithGram, memory: int) -> None:
        self.memory, self._gram = memory, X.shared
        self._along = self._gram @ (np.bincount(X.rows, minlength=len(self._gram)) / len(X))  # each row times the mean
        self._centre = self._along[X.rows].mean()
        variance = self._gram.diagonal()[X.rows].mean() - self._centre
        self._variance = variance if variance > 1e-14 * self._centre else 1.0

    def kernel(self, A: LazyFeature, B: LazyFeature, kernel: Kernel, dtype: DTypeLike) -> np.ndarray:
        A, B = cast(WithGram, A), cast(WithGram, B)
        result = np.empty((len(A), len(B)), dtype)
        across = self._along[B.rows] - self._centre
        for rows in tiles(len(A), len(self._gram)):
            products = self._gram[A.rows[rows]].take(B.rows, axis=1)
            products -= self._along[A.rows[rows], None]
            products -= across
            products *= 1 / self._variance
            result[rows] = kernel(products) if kernel else products
        return result

    def expansion(self, basis: LazyFeature, coefficients: np.ndarray, kernel: Kernel) -> RowFunction:
        return Expansion(self, basis, coefficients, kernel)


def kernel_bytes(n_rows: int, n_columns: int, n_classes: int) -> int:
    """The memory that an exact fit on a kernel matrix takes.

    That is the float64 kernel and a float32 copy, the dense rows if they are narrow, and the coefficients.
    """
    return n_rows * (12 * n_rows + (8 * n_columns if n_columns <= WIDE else 0) + 40 * (n_classes - 2))


def scaler_for_kernels(X: LazyFeature, memory: int, weights: np.ndarray | None) -> Scaler | SharedGram:
    """A scaler fitted on ``X``, which uses its Gram matrix if it carries one."""
    return SharedGram(X, memory) if isinstance(X, WithGram) and weights is None else Scaler.uniform(X, memory, weights)


@dataclass(frozen=True, eq=False)
class Projection:
    """The function ``(rows - mean) @ axes.T``."""

    axes: np.ndarray
    mean: np.ndarray

    def __call__(self, X: LazyFeature) -> np.ndarray:
        return project(X, self.axes) - self.axes @ self.mean


@dataclass(frozen=True, eq=False)
class Expansion:
    """The function ``kernel(rows, basis) @ coefficients``, in the precision of ``coefficients``."""

    scaling: Scaler | SharedGram
    basis: LazyFeature
    coefficients: np.ndarray | csr_array
    kernel: Kernel

    def __call__(self, X: LazyFeature) -> np.ndarray:
        dtype = self.coefficients.dtype
        result = np.empty((len(X), self.coefficients.shape[1]), dtype)
        step = min(self.scaling.memory, 128 << 20) // (8 * (len(self.basis) + min(X.n_columns, WIDE)))
        for rows, chunk in row_chunks(X, step):
            result[rows] = self.scaling.kernel(chunk, self.basis, self.kernel, dtype) @ self.coefficients
        return result


def function_state(function: RowFunction) -> State:
    """A ``Projection`` or ``Expansion`` as arrays to save. The kernel follows from a judge's options."""
    if isinstance(function, Projection):
        return {"axes": function.axes, "mean": function.mean}
    if not isinstance(function, Expansion) or not isinstance(function.scaling, Scaler):
        raise TypeError("A judge that was fitted on a shared Gram matrix cannot be saved.")
    scaling = {"mean": function.scaling.mean, "scale": 1 / function.scaling.factor, "shift": function.scaling.shift}
    return matrix_state("coefficients", function.coefficients) | scaling | nested("basis", rows_state(function.basis))


def restored_function(state: State, kernel: Kernel, memory: int) -> RowFunction:
    """The function that ``function_state`` saved."""
    if "axes" in state:
        return Projection(state["axes"], state["mean"])
    scaler = Scaler(state["mean"], 1 / state["scale"], memory, state["shift"])
    return Expansion(scaler, restored_rows(section("basis", state)), restored_matrix("coefficients", state), kernel)


def tiles(n_rows: int, width: int) -> list[slice]:
    """Runs of a matrix's rows that fit in the cache."""
    return row_slices(n_rows, max(16, TILE // max(1, width)))
