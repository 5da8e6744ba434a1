"""How well a caption fits its photo, computed from their stored embeddings as they are read."""

from collections.abc import Iterator

import numpy as np

from ._arrays.lazy import Block, LazyFeature

ROWS_AT_ONCE = 8192


class Agreement(LazyFeature):
    """The elementwise product of two unit vectors or, ``summed``, their cosine."""

    def __init__(self, text: LazyFeature, image: LazyFeature, summed: bool) -> None:
        self._text, self._image, self._summed = text, image, summed
        self.shape, self.dtype = (len(text), 1 if summed else text.n_columns), np.dtype(np.float32)

    def blocks(self) -> Iterator[Block]:
        for start in range(0, len(self), ROWS_AT_ONCE):
            rows = np.arange(start, min(start + ROWS_AT_ONCE, len(self)))
            product = _unit(self._text[rows]) * _unit(self._image[rows])
            yield Block(rows, slice(0, self.n_columns), product.sum(1, keepdims=True) if self._summed else product)

    def _factors(self) -> list[LazyFeature]:
        return [self._text, self._image]

    def _take(self, rows: np.ndarray) -> LazyFeature:
        return Agreement(self._text._take(rows), self._image._take(rows), self._summed)

    def _fingerprint(self) -> str | None:
        digests = self._text._fingerprint(), self._image._fingerprint()
        return None if None in digests else f"agreement{digests}{self._summed}"


def _unit(vectors: np.ndarray) -> np.ndarray:
    vectors = vectors.astype(np.float32, copy=False)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-30)
