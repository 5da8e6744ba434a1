"""A progress bar for each pass that a solver makes over a feature."""

from collections.abc import Iterator

import numpy as np
from tqdm import tqdm

from ..lazy import Block, Join, LazyFeature


def watched(X: LazyFeature, bar: tqdm) -> LazyFeature:
    parts = [_Watched(part, bar) for part in X._parts()]
    return parts[0] if len(parts) == 1 else Join(parts, X.dtype)


class _Watched(LazyFeature):
    def __init__(self, inner: LazyFeature, bar: tqdm) -> None:
        self._inner, self._bar = inner, bar
        self.shape, self.dtype = inner.shape, inner.dtype

    def blocks(self) -> Iterator[Block]:
        self._bar.reset(len(self))
        for block in self._inner.blocks():
            yield block
            if block.columns.start == 0:
                self._bar.update(len(block.rows))

    def _take(self, rows: np.ndarray) -> LazyFeature:
        return _Watched(self._inner._take(rows), self._bar)

    def _distinct(self) -> tuple[LazyFeature, np.ndarray]:
        unique, inverse = self._inner._distinct()
        return _Watched(unique, self._bar), inverse
