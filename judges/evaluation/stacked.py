"""The rows of two features as one, so that a judge can train on one store and be tested on another."""

from collections.abc import Iterator

import numpy as np

from embedstore._arrays.lazy import Block, Join, LazyFeature
from embedstore.store.format import checksum


def stacked(upper: LazyFeature, lower: LazyFeature) -> LazyFeature:
    """The rows of ``upper``, then those of ``lower``. A join keeps its parts."""
    is_lower = np.arange(len(upper) + len(lower)) >= len(upper)
    parts = [Stacked(*pair, is_lower) for pair in zip(upper._parts(), lower._parts(), strict=True)]
    return parts[0] if len(parts) == 1 else Join(parts, upper.dtype)


class Stacked(LazyFeature):
    """Each row is the next one of ``lower`` where ``is_lower`` holds, and otherwise the next of ``upper``."""

    def __init__(self, upper: LazyFeature, lower: LazyFeature, is_lower: np.ndarray) -> None:
        self._upper, self._lower, self._is_lower = upper, lower, is_lower
        self.shape, self.dtype = (len(is_lower), *upper.shape[1:]), np.result_type(upper.dtype, lower.dtype)

    def blocks(self) -> Iterator[Block]:
        for side, chosen in ((self._upper, ~self._is_lower), (self._lower, self._is_lower)):
            places = np.flatnonzero(chosen)
            for rows, columns, values in side.blocks():
                yield Block(places[rows], columns, values.astype(self.dtype, copy=False))

    def _take(self, rows: np.ndarray) -> LazyFeature:
        within = np.where(self._is_lower, self._is_lower.cumsum(), (~self._is_lower).cumsum())[rows] - 1
        is_lower = self._is_lower[rows]
        return Stacked(self._upper.take(within[~is_lower]), self._lower.take(within[is_lower]), is_lower)

    def _distinct(self) -> tuple[LazyFeature, np.ndarray]:
        (upper, of_upper), (lower, of_lower) = self._upper._distinct(), self._lower._distinct()
        inverse = np.empty(len(self), np.intp)
        inverse[~self._is_lower], inverse[self._is_lower] = of_upper, len(upper) + of_lower
        return stacked(upper, lower), inverse

    def _fingerprint(self) -> str | None:
        upper, lower = self._upper._fingerprint(), self._lower._fingerprint()
        return upper and lower and upper + lower + checksum(np.flatnonzero(self._is_lower))
