"""A feature that carries its Gram matrix, which is how ``evaluate`` shares one among its judges."""

from collections.abc import Iterator

import numpy as np

from embedstore._arrays.lazy import Block, LazyFeature


class WithGram(LazyFeature):
    """The rows ``rows`` of a feature, and the Gram matrix of all of it. Any judge can read it as usual."""

    def __init__(self, whole: LazyFeature, gram: np.ndarray, rows: np.ndarray) -> None:
        self._whole, self.gram, self.rows = whole, gram, rows
        self.shape, self.dtype = (len(rows), *whole.shape[1:]), whole.dtype

    def blocks(self) -> Iterator[Block]:
        return self._whole.take(self.rows).blocks()

    def _take(self, rows: np.ndarray) -> LazyFeature:
        return WithGram(self._whole, self.gram, self.rows[rows])

    def _parts(self) -> list[LazyFeature]:
        return self._whole.take(self.rows)._parts()
