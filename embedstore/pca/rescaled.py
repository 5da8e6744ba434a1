"""A feature with its columns shifted and scaled, whose padding stays zero."""

from collections.abc import Iterator

import numpy as np

from ..lazy import Block, LazyFeature
from .moments import Moments


class Rescaled(LazyFeature):
    """``(raw - shift) / scale``, where ``shift`` is zero in every column that has padding."""

    def __init__(self, raw: LazyFeature, shift: np.ndarray, scale: np.ndarray) -> None:
        self.raw, self.shift, self.scale = raw, shift, scale
        self.shape, self.dtype = raw.shape, np.dtype(np.float64)

    def blocks(self) -> Iterator[Block]:
        for rows, columns, values in self.raw.blocks():
            yield Block(rows, columns, (values - self.shift[columns]) / self.scale[columns])

    def _take(self, rows: np.ndarray) -> LazyFeature:
        return Rescaled(self.raw._take(rows), self.shift, self.scale)

    def _parts(self) -> list[LazyFeature]:
        parts = self.raw._parts()
        edges = np.cumsum([part.n_columns for part in parts])[:-1]
        return list(map(Rescaled, parts, np.split(self.shift, edges), np.split(self.scale, edges)))

    def _distinct(self) -> tuple[LazyFeature, np.ndarray]:
        unique, inverse = self.raw._distinct()
        return Rescaled(unique, self.shift, self.scale), inverse


def column_scale(variance: np.ndarray, standardize: bool) -> np.ndarray:
    """What each column is divided by. Constant columns are left alone."""
    return np.where(variance > 0, np.sqrt(np.abs(variance)), 1) if standardize else np.ones_like(variance)


def rescaled(X: LazyFeature, moments: Moments, standardize: bool) -> Rescaled:
    """``X`` standardised if asked, less any mean so large that products would lose the variance."""
    # A single zero among n values keeps the squared mean below n variances, so these columns have no padding.
    far_from_zero = moments.mean**2 > 2 * len(X) * moments.variance
    return Rescaled(X, np.where(far_from_zero, moments.mean, 0), column_scale(moments.variance, standardize))
