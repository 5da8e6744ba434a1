"""Centring and scaling rows without making them dense, and the functions that are fitted on scaled rows.

``Scaler`` does the arithmetic. Its factors come from ``Parts``, which evens out the parts of a join, or from
``UniformScaler``, which divides all columns by one number.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self, cast

import numpy as np
from numpy.typing import DTypeLike
from sklearn.utils import gen_batches

from embedstore import InputError
from embedstore._arrays.floats import as_float32, as_float64, check_finite
from embedstore._arrays.lazy import ArrayFeature, LazyFeature
from embedstore._arrays.moments import Rescaled, column_moments, rescaled
from embedstore._arrays.products import add_weighted_rows, project
from embedstore.pca._gram import cross_gram, gram_matrix

from ._base import State, nested, section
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


class Scaler:
    """Maps each row to ``(row - mean) * factor``. Its methods use about ``memory`` bytes beside their results."""

    def __init__(self, mean: np.ndarray, factor: np.ndarray, memory: int = 64 << 20) -> None:
        self.mean, self.factor, self.memory = mean, factor, memory

    def dense(self, X: LazyFeature, dtype: DTypeLike = np.float32) -> np.ndarray:
        """The scaled rows, ``(n, n_columns)``."""
        precision = self._precision(X)
        mean, factor = self.mean.astype(precision), self.factor.astype(precision)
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
        return Projection(weights.T * self.factor, self.mean, self.memory)

    def weighted_sums(self, X: LazyFeature, weights: np.ndarray) -> np.ndarray:
        """``scaled rows.T @ weights``, where ``weights`` is ``(n, k)``."""
        total = np.outer(weights.sum(axis=0, dtype=np.float64), -self.mean)
        add_weighted_rows(total, weights, X, self.memory)
        return (total * self.factor).T

    def _precision(self, X: LazyFeature) -> type[np.floating]:
        # Wider types are centred before they are rounded, or a large mean would take their digits.
        return np.float32 if X.dtype.kind == "f" and X.dtype.itemsize <= 4 else np.float64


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
    def fit(cls, X: LazyFeature, widths: Numbers, weights: Numbers) -> Self:
        """Learn from the training rows. ``widths`` and ``weights`` are a judge's options, and may be None."""
        sizes = [int(width) for width in part_numbers("parts", widths)] or [part.n_columns for part in X.parts()]
        if sum(sizes) != X.n_columns or min(sizes) < 1:
            raise InputError(f"`parts` gives the widths {sizes}, and the rows have {X.n_columns:,} columns in all.")
        shares = part_numbers("weights", weights) or [NARROW_WEIGHT if size <= NARROW else 1.0 for size in sizes]
        if len(shares) != len(sizes):
            raise InputError(f"`weights` has {len(shares)} numbers, and the feature {len(sizes)} parts, of {sizes}.")
        mean, variance = column_moments(X)
        variance[variance <= (1e-12 * mean) ** 2] = 0  # rounding, not spread
        factors = [_factors(own) for own in np.split(variance, np.cumsum(sizes)[:-1])]
        # A constant part, such as the separator in a view, would only dilute the others.
        kept = np.array([share if own.any() else 0.0 for share, own in zip(shares, factors, strict=True)])
        return cls(sizes, kept / (kept.sum() or 1), mean, np.concatenate(factors))

    @property
    def columns(self) -> list[slice]:
        """Each part's columns."""
        ends = np.cumsum(self.widths).tolist()
        return [slice(end - width, end) for end, width in zip(ends, self.widths, strict=True)]

    def split(self, X: LazyFeature) -> list[LazyFeature]:
        """Each part of ``X`` as a feature of its own."""
        if [part.n_columns for part in X.parts()] == self.widths:
            return X.parts()
        if len(self.widths) == 1:
            return [X]
        dense = np.asarray(X).reshape(len(X), -1)
        return [ArrayFeature(dense[:, columns]) for columns in self.columns]

    def state(self) -> State:
        return {"widths": self.widths, "weights": self.weights, "mean": self.mean, "factor": self.factor}

    @classmethod
    def restored(cls, state: State) -> Self:
        return cls(state["widths"], state["weights"], state["mean"], state["factor"])


def part_numbers(name: str, value: Any) -> list[float]:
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


def _factors(variance: np.ndarray) -> np.ndarray:
    """What to multiply each column of one part by. A constant column gets 0."""
    varying = variance > 0
    total = variance * varying.sum() if len(variance) <= WIDEST_STANDARDISED else variance.sum()
    return np.divide(1, np.sqrt(total), out=np.zeros_like(variance), where=varying)


class UniformScaler(Scaler):
    """Centres rows, and divides them by ``scale``, the RMS distance of the training rows ``X`` from their mean.

    Inner products of such rows follow from those of the raw rows, so wide rows need never be dense.
    """

    def __init__(self, X: LazyFeature, memory: int) -> None:
        self.mean, variance = moments = column_moments(X)
        far = self.mean @ self.mean > FAR * variance.sum()
        self._shift = rescaled(X, moments, standardize=False).shift if far else None
        self.scale = float(np.sqrt(variance.sum())) or 1.0
        self.memory = memory

    @cached_property
    def factor(self) -> np.ndarray:  # type: ignore[override]
        return np.full_like(self.mean, 1 / self.scale)

    def _precision(self, X: LazyFeature) -> type[np.floating]:
        return np.float64

    def state(self) -> State:
        return {"mean": self.mean, "scale": self.scale, "shift": self._shift}

    @classmethod
    def restored(cls, state: State, memory: int) -> Self:
        scaler = cls.__new__(cls)  # there are no rows to learn from
        scaler.mean, scaler.scale, scaler._shift = state["mean"], state["scale"], state["shift"]
        scaler.memory = memory
        return scaler

    def kernel(self, A: LazyFeature, B: LazyFeature, kernel: Kernel, dtype: DTypeLike) -> np.ndarray:
        """``kernel`` of the scaled rows' inner products, ``(len(A), len(B))``."""
        if A.n_columns <= WIDE:
            left = self.dense(A, dtype)
            products = left @ (left if B is A else self.dense(B, dtype)).T
        else:
            same, mean = B is A, self.mean
            if self._shift is not None:
                A, B = (Rescaled(rows, self._shift, np.ones_like(mean)) for rows in (A, B))
                mean = mean - self._shift
            products = gram_matrix(A, self.memory) if same else cross_gram(A, B, self.memory)
            along = project(A, mean[None], self.memory)
            products -= along - mean @ mean
            products -= (along if same else project(B, mean[None], self.memory)).T
            products /= self.scale**2
        if kernel:
            for rows in tiles(*products.shape):
                products[rows] = kernel(products[rows])
        return products.astype(dtype, copy=False)

    def squared_lengths(self, X: LazyFeature) -> np.ndarray:
        """The scaled rows' squared lengths, ``(n,)``."""
        result = np.full(len(X), self.mean @ self.mean)
        for rows, columns, values in float64_pieces(X):
            result[rows] += np.einsum("ij,ij->i", values, values - 2 * self.mean[columns])
        return result / self.scale**2

    def expansion(self, basis: LazyFeature, coefficients: np.ndarray, kernel: Kernel) -> RowFunction:
        """The function ``kernel(rows, basis) @ coefficients``, which does not need ``basis`` to stay."""
        if kernel or coefficients.shape[1] * 4 > len(basis):
            return Expansion(self, copy_to_memory(basis), coefficients, kernel)
        return self.linear(self.weighted_sums(basis, coefficients))


class GramScaler:
    """A ``UniformScaler``'s kernels, taken from the Gram matrix that a feature carries instead of from its rows."""

    def __init__(self, X: WithGram, memory: int) -> None:
        self.memory = memory
        self._along = X.gram @ (np.bincount(X.rows, minlength=len(X.gram)) / len(X))  # each row times the mean
        self._centre = self._along[X.rows].mean()
        variance = X.gram.diagonal()[X.rows].mean() - self._centre
        self._variance = variance if variance > 1e-14 * self._centre else 1.0

    def kernel(self, A: LazyFeature, B: LazyFeature, kernel: Kernel, dtype: DTypeLike) -> np.ndarray:
        A, B = cast(WithGram, A), cast(WithGram, B)
        result = np.empty((len(A), len(B)), dtype)
        across = self._along[B.rows] - self._centre
        for rows in tiles(len(A), len(A.gram)):
            products = A.gram[A.rows[rows]].take(B.rows, axis=1)
            products -= self._along[A.rows[rows], None]
            products -= across
            products *= 1 / self._variance
            result[rows] = kernel(products) if kernel else products
        return result

    def expansion(self, basis: LazyFeature, coefficients: np.ndarray, kernel: Kernel) -> RowFunction:
        return Expansion(self, basis, coefficients, kernel)


def kernel_bytes(n_rows: int, n_columns: int, n_classes: int) -> int:
    """The memory that an exact fit on a kernel matrix takes.

    That is the float64 kernel and a float32 copy, the dense rows if they are narrow, and with more than two
    classes, one pair's part of the kernel and every pair's coefficients.
    """
    for_pairs = 8 * n_rows * (n_rows + n_classes**2) if n_classes > 2 else 0
    return 12 * n_rows**2 + (8 * n_rows * n_columns if n_columns <= WIDE else 0) + for_pairs


def scaler_for_kernels(X: LazyFeature, memory: int) -> UniformScaler | GramScaler:
    """A scaler fitted on ``X``, which uses its Gram matrix if it carries one."""
    return GramScaler(X, memory) if isinstance(X, WithGram) else UniformScaler(X, memory)


@dataclass(frozen=True, eq=False)
class Projection:
    """The function ``(rows - mean) @ axes.T``, which uses about ``memory`` bytes."""

    axes: np.ndarray
    mean: np.ndarray
    memory: int

    def __call__(self, X: LazyFeature) -> np.ndarray:
        return project(X, self.axes, self.memory) - self.axes @ self.mean


@dataclass(frozen=True, eq=False)
class Expansion:
    """The function ``kernel(rows, basis) @ coefficients``, in the precision of ``coefficients``."""

    scaling: UniformScaler | GramScaler
    basis: LazyFeature
    coefficients: np.ndarray
    kernel: Kernel

    def __call__(self, X: LazyFeature) -> np.ndarray:
        dtype = self.coefficients.dtype
        result = np.empty((len(X), self.coefficients.shape[1]), dtype)
        step = max(1, min(self.scaling.memory, 128 << 20) // (8 * (len(self.basis) + min(X.n_columns, WIDE))))
        for rows in gen_batches(len(X), step):
            result[rows] = self.scaling.kernel(X.take(rows), self.basis, self.kernel, dtype) @ self.coefficients
        return result


def function_state(function: RowFunction) -> State:
    """A ``Projection`` or ``Expansion`` as arrays to save. The kernel follows from a judge's options."""
    if isinstance(function, Projection):
        return {"axes": function.axes, "mean": function.mean}
    if not isinstance(function, Expansion) or not isinstance(function.scaling, UniformScaler):
        raise TypeError("A judge that was fitted on a shared Gram matrix cannot be saved.")
    basis = nested("basis", rows_state(function.basis))
    return {"coefficients": function.coefficients, **function.scaling.state(), **basis}


def restored_function(state: State, kernel: Kernel, memory: int) -> RowFunction:
    """The function that ``function_state`` saved."""
    if "axes" in state:
        return Projection(state["axes"], state["mean"], memory)
    basis = restored_rows(section("basis", state))
    return Expansion(UniformScaler.restored(state, memory), basis, state["coefficients"], kernel)


def float64_pieces(X: LazyFeature) -> Iterator[tuple[np.ndarray, slice, np.ndarray]]:
    """``X.blocks()`` as float64 copies small enough to stay in the cache."""
    for rows, columns, values in X.blocks():
        for chosen in tiles(*values.shape):
            piece = as_float64(values[chosen])
            check_finite(piece)
            yield rows[chosen], columns, piece


def tiles(n_rows: int, width: int) -> list[slice]:
    """Runs of a matrix's rows that fit in the cache."""
    step = max(16, TILE // max(1, width))
    return [slice(start, start + step) for start in range(0, n_rows, step)]
