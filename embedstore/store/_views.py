"""Views and joins: from a name to the stored features behind it, and from those to one lazy feature.

A *view*, such as ``contextual-disjoint``, is computed from a text feature and an image feature as they are read, and a
pooled one, such as ``bert@mean``, from one sequence. A *join*, written ``a+b``, lays features and views side by side.
"""

from collections.abc import Callable, Collection, Iterator

import numpy as np

from .._arrays.lazy import Block, Join, LazyFeature, Ones
from .._names import canonical, joined, parse_options, pooling_of, stored_name, view_parts
from ._pooling import Pooled

_ROWS_AT_ONCE = 8192


def sides(name: str, stored: Collection[str]) -> list[str]:
    """The features and views that lie side by side in ``name``. A stored name hides any other meaning."""
    if name in stored:
        return [name]
    name = canonical(name)
    parts = [name] if name in stored else name.split("+")
    return [side for part in parts for side in ([part] if part in stored else joined(part))]


def stored_parts(name: str, stored: Collection[str]) -> list[str]:
    """The names that ``name`` reads. Some may be absent from ``stored``."""
    return [part for side in sides(name, stored) for part in _behind(side, stored)]


def assemble(name: str, stored: Collection[str], read: Callable[[str], LazyFeature]) -> LazyFeature:
    """The lazy feature that ``name`` stands for. ``read`` gives a stored feature by its name."""
    features = [
        read(side) if side in stored else _view(side, [*map(read, _behind(side, stored))])
        for side in sides(name, stored)
    ]
    return Join(features) if len(features) > 1 else features[0]


def _behind(side: str, stored: Collection[str]) -> list[str]:
    if side in stored:
        return [side]
    if pooling := pooling_of(side):
        return [pooling.source if pooling.source in stored else stored_name(pooling.source)]
    return [stored_name(part) for part in view_parts(side) or [side]]


def _view(name: str, parts: list[LazyFeature]) -> LazyFeature:
    if pooling := pooling_of(name):
        return Pooled(parts[0], pooling)
    if len(parts) == 1:
        return parts[0]
    (text, image), kind = parts, parse_options(name)[0]
    if kind.startswith("siglip"):
        return Agreement(text, image, summed=kind == "siglip-fit")
    # The separator is one token wide after token vectors, and ten wide after ids.
    return Join([text, Ones(len(text), text.shape[2] if text.ndim == 3 else 10), image], "float32")


class Agreement(LazyFeature):
    """How well a caption fits its photo: the elementwise product of their unit vectors or, ``summed``, its sum."""

    def __init__(self, text: LazyFeature, image: LazyFeature, summed: bool) -> None:
        self._text, self._image, self._summed = text, image, summed
        self.shape, self.dtype = (len(text), 1 if summed else text.n_columns), np.dtype(np.float32)

    def blocks(self) -> Iterator[Block]:
        for start in range(0, len(self), _ROWS_AT_ONCE):
            rows = np.arange(start, min(start + _ROWS_AT_ONCE, len(self)))
            product = _unit(self._text[rows]) * _unit(self._image[rows])
            yield Block(rows, slice(0, self.n_columns), product.sum(1, keepdims=True) if self._summed else product)

    def factors(self) -> list[LazyFeature]:
        return [self._text, self._image]

    def _take(self, rows: np.ndarray) -> LazyFeature:
        return Agreement(self._text.take(rows), self._image.take(rows), self._summed)

    def fingerprint(self) -> str | None:
        digests = self._text.fingerprint(), self._image.fingerprint()
        return None if None in digests else f"agreement{digests}{self._summed}"


def _unit(vectors: np.ndarray) -> np.ndarray:
    vectors = vectors.astype(np.float32, copy=False)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-30)
