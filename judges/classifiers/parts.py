"""The parts of a join, each brought to the same size so that none drowns another."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from embedstore._arrays.floats import as_float32, check_finite
from embedstore._arrays.lazy import ArrayFeature, LazyFeature
from embedstore._arrays.moments import column_moments
from embedstore.errors import InputError

from .state import State

NARROW = 32  # a part with no more columns says less than a model's whole state does
NARROW_WEIGHT = 0.3
# Wider parts are counts or padded sequences. Standardised, their rarely filled columns would make every new row
# look further away than a training row does, which costs accuracy and calibration.
WIDEST_STANDARDISED = 4096

Numbers = Sequence[float] | str | float | None


@dataclass(frozen=True, eq=False)
class Parts:
    """``(row - mean) * factor`` gives each part a mean squared length of 1. ``weights`` sum to 1."""

    widths: list[int]
    weights: np.ndarray
    mean: np.ndarray
    factor: np.ndarray

    @classmethod
    def of(cls, X: LazyFeature, widths: Numbers, weights: Numbers) -> Self:
        sizes = [int(width) for width in numbers("parts", widths)] or [part.n_columns for part in X._parts()]
        if sum(sizes) != X.n_columns or min(sizes) < 1:
            raise InputError(f"parts gives the widths {sizes}, and the rows have {X.n_columns:,} columns in all.")
        shares = numbers("weights", weights) or [NARROW_WEIGHT if size <= NARROW else 1.0 for size in sizes]
        if len(shares) != len(sizes):
            raise InputError(f"weights has {len(shares)} numbers, and the feature {len(sizes)} parts, of {sizes}.")
        mean, variance = column_moments(X)
        variance[variance <= (1e-12 * mean) ** 2] = 0  # rounding, not spread
        factors = [_factors(own) for own in np.split(variance, np.cumsum(sizes)[:-1])]
        # A constant part, such as the separator in a view, would only dilute the others.
        kept = np.array([share * own.any() for share, own in zip(shares, factors, strict=True)])
        return cls(sizes, kept / (kept.sum() or 1), mean, np.concatenate(factors))

    @property
    def columns(self) -> list[slice]:
        ends = np.cumsum(self.widths).tolist()
        return [slice(end - width, end) for end, width in zip(ends, self.widths, strict=True)]

    def split(self, X: LazyFeature) -> list[LazyFeature]:
        if [part.n_columns for part in X._parts()] == self.widths:
            return X._parts()
        if len(self.widths) == 1:
            return [X]
        dense = np.asarray(X).reshape(len(X), -1)
        return [ArrayFeature(dense[:, columns]) for columns in self.columns]

    def state(self) -> State:
        return {"widths": self.widths, "weights": self.weights, "mean": self.mean, "factor": self.factor}

    @classmethod
    def restored(cls, state: State) -> Self:
        return cls(state["widths"], state["weights"], state["mean"], state["factor"])


def scaled(X: LazyFeature, mean: np.ndarray, factor: np.ndarray) -> np.ndarray:
    """``(X - mean) * factor``, as float32 ``(n, n_columns)``."""
    # Wider types are centred before they are rounded, or a large mean would take their digits.
    precision = np.float32 if X.dtype.kind == "f" and X.dtype.itemsize <= 4 else np.float64
    mean, factor = mean.astype(precision), factor.astype(precision)
    result = np.empty((len(X), X.n_columns), np.float32)
    result[:] = -mean * factor
    for rows, columns, values in X.blocks():
        piece = (as_float32(values) if values.dtype == np.float16 else values) - mean[columns]
        piece *= factor[columns]
        check_finite(piece)
        result[rows, columns] = piece
    return result


def numbers(name: str, value: Any) -> list[float]:
    """An option that holds a number for each part. The command line writes it as ``1/1/0.3``."""
    if value is None:
        return []
    try:
        found = np.array(value.split("/") if isinstance(value, str) else value, float).reshape(-1)
    except (TypeError, ValueError):
        found = np.zeros(0)
    if not (found.any() and np.isfinite(found).all() and (found >= 0).all()):
        raise InputError(f"{name} takes a number for each part, none negative, as in 1/1/2; not {value!r}.")
    return found.tolist()


def _factors(variance: np.ndarray) -> np.ndarray:
    varying = variance > 0
    total = variance * varying.sum() if len(variance) <= WIDEST_STANDARDISED else variance.sum()
    return np.divide(1, np.sqrt(total), out=np.zeros_like(variance), where=varying)
