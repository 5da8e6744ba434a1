"""Column statistics taken in one pass (means, variances and scatter matrices), and columns rescaled by them."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from .floats import as_float32, as_float64, check_finite
from .lazy import Block, LazyFeature, row_slices

_PIECE = 1 << 17  # values handled at once, so that they stay in the cache
_BATCH_BYTES = 12 << 20  # of the rows in one update of a scatter matrix


class Moments(NamedTuple):
    """Means and variances, each float64 ``(n_columns,)`` or ``(n_classes, n_columns)``. Variances divide by ``n``."""

    mean: np.ndarray
    variance: np.ndarray


def column_moments(X: LazyFeature, weights: np.ndarray | None = None) -> Moments:
    """Return the mean and variance of each column of the flattened rows. Padding counts as zeros."""
    mean, variance = class_moments(X, np.zeros(len(X), np.intp), 1, weights)
    return Moments(mean[0], variance[0])


def class_moments(X: LazyFeature, classes: np.ndarray, n_classes: int, weights: np.ndarray | None = None) -> Moments:
    """Return each class's column means and variances, where ``classes[row]`` is in ``range(n_classes)``.

    Padding counts as zeros, and a class without rows has zeros for both. A row counts ``weights[row]`` times.
    """
    # Summing differences from a column's first value keeps a large mean from swamping the variance.
    origin, seen, sums, squares = np.zeros((4, n_classes, X.n_columns))
    weights = np.ones(len(X)) if weights is None else weights / weights.min()
    with np.errstate(invalid="ignore", over="ignore"):
        for rows, columns, values in X.blocks():
            labels = classes[rows]
            present = np.unique(labels)
            for label in present:
                own = slice(None) if len(present) == 1 else labels == label
                chosen, counted, here = values[own], weights[rows[own]], (label, columns)
                if not seen[here].all():
                    np.copyto(origin[here], chosen[0], where=seen[here] == 0)
                seen[here] += counted.sum()
                for some in row_slices(len(chosen), max(4, _PIECE // max(1, chosen.shape[1]))):
                    piece = as_float64(chosen[some])
                    piece -= origin[here]
                    sums[here] += counted[some] @ piece
                    squares[here] += counted[some] @ np.square(piece, out=piece)
    check_finite(squares)
    counts = np.maximum(np.bincount(classes, weights, n_classes), 1)[:, None]
    # So far the sums cover the stored values. Mix in the zeros of the padding.
    offset = sums / np.maximum(seen, 1)
    stored_mean, filled = origin + offset, np.where(seen > counts - 0.5, 1, seen / counts)
    within = np.maximum(squares - sums * offset, 0) / counts
    return Moments(stored_mean * filled, within + stored_mean**2 * filled * (1 - filled))


class Rescaled(LazyFeature):
    """The feature ``(raw - shift) / scale``. So that padding stays zero, ``shift`` is zero in padded columns."""

    def __init__(self, raw: LazyFeature, shift: np.ndarray, scale: np.ndarray) -> None:
        self.raw, self.shift, self.scale = raw, shift, scale
        self.shape, self.dtype = raw.shape, np.dtype(np.float64)

    def blocks(self) -> Iterator[Block]:
        for rows, columns, values in self.raw.blocks():
            yield Block(rows, columns, (values - self.shift[columns]) / self.scale[columns])

    def _take(self, rows: np.ndarray) -> LazyFeature:
        return Rescaled(self.raw.take(rows), self.shift, self.scale)

    def parts(self) -> list[LazyFeature]:
        parts = self.raw.parts()
        edges = np.cumsum([part.n_columns for part in parts])[:-1]
        return list(map(Rescaled, parts, np.split(self.shift, edges), np.split(self.scale, edges)))

    def distinct(self) -> tuple[LazyFeature, np.ndarray]:
        unique, inverse = self.raw.distinct()
        return Rescaled(unique, self.shift, self.scale), inverse


def column_scale(variance: np.ndarray, standardize: bool) -> np.ndarray:
    """Return each column's divisor: its standard deviation if standardising and it varies, and otherwise 1."""
    return np.where(variance > 0, np.sqrt(np.abs(variance)), 1) if standardize else np.ones_like(variance)


def rescaled(X: LazyFeature, moments: Moments, standardize: bool) -> Rescaled:
    """Return ``X``, standardised if asked, less any mean so large that products would lose the variance."""
    # A single zero among n values keeps the squared mean below n variances, so these columns have no padding.
    far_from_zero = moments.mean**2 > 2 * len(X) * moments.variance
    return Rescaled(X, np.where(far_from_zero, moments.mean, 0), column_scale(moments.variance, standardize))


class Scatter:
    """The running mean and scatter matrix, the sum of ``(x - mean)(x - mean)'``, of rows that arrive in batches.

    The sums are float64, and the batches and their order change them only by rounding. ``dtype`` is the precision
    of one batch's products. Each batch is centred on its own mean first, so float32 loses nothing to a large mean.
    """

    def __init__(self, width: int, dtype: type = np.float64) -> None:
        self.count = 0.0
        self.mean = np.zeros(width)
        self.matrix = np.zeros((width, width))
        self._batch_rows = max(width // 2, _BATCH_BYTES // (width * np.dtype(dtype).itemsize))
        self._dtype = dtype

    def add(self, rows: np.ndarray, weights: np.ndarray | None = None) -> None:
        """Take in one or more rows, ``(k, width)``, which each count ``weights`` times."""
        n_batches = max(1, round(len(rows) / self._batch_rows))  # of one size, since each costs an update of the matrix
        for some in row_slices(len(rows), math.ceil(len(rows) / n_batches)):
            batch: np.ndarray = as_float32(rows[some]) if rows.dtype == np.float16 else rows[some]
            counts: np.ndarray = (np.ones(len(batch)) if weights is None else weights[some]).astype(self._dtype)
            with np.errstate(invalid="ignore", over="ignore"):
                # Near the mean, and exactly on it in a constant column.
                sample: np.ndarray = batch[:: max(1, len(batch) // 64)].astype(self._dtype)
                origin = sample[0] + (sample - sample[0]).mean(axis=0)
                is_copy = rows.dtype == np.float16 and batch.dtype == origin.dtype
                batch = np.subtract(batch, origin, out=batch if is_copy else None)
                count = float(counts.sum(dtype=np.float64))
                offset = (counts @ batch).astype(np.float64) / count
                if weights is not None:
                    batch *= np.sqrt(counts)[:, None]
                products = batch.T @ batch
            check_finite(products.diagonal())
            self.merge(count, origin + offset, products, offset)

    def merge(self, count: float, mean: np.ndarray, products: np.ndarray, offset: np.ndarray | None = None) -> None:
        """Take in rows that are known by their mean and their scatter matrix around ``mean - offset``."""
        step, total = mean - self.mean, self.count + count
        offset = np.zeros_like(step) if offset is None else offset
        self.matrix += products
        # Centre the products on their exact mean, and add the spread between the old mean and that one.
        left, right = np.stack([step * (self.count * count / total), -count * offset], axis=1), np.stack([step, offset])
        for rows in row_slices(len(left), _PIECE // len(left)):  # a temporary of the matrix's size is slow to allocate
            self.matrix[rows] += left[rows] @ right
        self.mean += step * (count / total)
        self.count = total

    @property
    def moments(self) -> Moments:
        return Moments(self.mean.copy(), np.maximum(self.matrix.diagonal(), 0) / self.count)
