"""Column means and variances, in one pass."""

from typing import NamedTuple

import numpy as np

from ..lazy import LazyFeature
from .floats import as_float64, check_finite

_PIECE = 1 << 17  # values handled at once, so that they stay in the cache


class Moments(NamedTuple):
    """Float64 ``(n_columns,)``, or ``(n_classes, n_columns)``. The variance divides by the count."""

    mean: np.ndarray
    variance: np.ndarray


def column_moments(X: LazyFeature) -> Moments:
    """The moments of each column of the flattened rows, padding counted as zeros."""
    mean, variance = class_moments(X, np.zeros(len(X), np.intp), 1)
    return Moments(mean[0], variance[0])


def class_moments(X: LazyFeature, classes: np.ndarray, n_classes: int) -> Moments:
    """The same per class, where ``classes[row]`` is in ``range(n_classes)``. Empty ones give zeros."""
    # Summing differences from a column's first value keeps a large mean from swamping the variance.
    origin, seen, sums, squares = np.zeros((4, n_classes, X.n_columns))
    with np.errstate(invalid="ignore", over="ignore"):
        for rows, columns, values in X.blocks():
            labels = classes[rows]
            present = np.unique(labels)
            for label in present:
                chosen = values if len(present) == 1 else values[labels == label]
                here = label, columns
                if not seen[here].all():
                    np.copyto(origin[here], chosen[0], where=seen[here] == 0)
                seen[here] += len(chosen)
                step = max(4, _PIECE // max(1, chosen.shape[1]))
                for start in range(0, len(chosen), step):
                    piece = as_float64(chosen[start : start + step])
                    piece -= origin[here]
                    sums[here] += piece.sum(axis=0)
                    squares[here] += np.einsum("ij,ij->j", piece, piece)
    check_finite(squares)
    counts = np.maximum(np.bincount(classes, minlength=n_classes), 1)[:, None]
    offset = sums / np.maximum(seen, 1)
    stored_mean, filled = origin + offset, seen / counts
    within = np.maximum(squares - sums * offset, 0) / counts
    return Moments(stored_mean * filled, within + stored_mean**2 * filled * (1 - filled))
