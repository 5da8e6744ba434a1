"""A weighted sum of Gaussian kernels, one for each part of a join."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from embedstore._arrays.lazy import LazyFeature
from embedstore._arrays.moments import Rescaled
from embedstore.pca._gram import cross_gram, gram_matrix

from ._scaling import Parts, Scaler, float64_pieces, tiles

WIDEST_DOUBLE = 256  # up to this many columns, products in float64 cost little
WIDEST_DENSE = 1 << 14  # a wider part is streamed
WORKSPACE = 128 << 20

# Two sets of rows' inner products, and each set's squared lengths. The last is None for one set with itself.
Products = tuple[np.ndarray, np.ndarray, np.ndarray | None]


@dataclass(frozen=True, eq=False)
class SumKernel:
    """The kernel ``1 + sum(weight * exp(-gamma * squared distance))``. The 1 stands in for an intercept."""

    parts: Parts
    gamma: float

    def __call__(self, A: LazyFeature, B: LazyFeature | None = None) -> np.ndarray:
        """The float32 matrix ``(len(A), len(B))``. Without ``B``, the lower triangle of ``A`` with itself."""
        total = np.ones((len(A), len(A if B is None else B)), np.float32)
        sides = [self.parts.split(X) for X in ([A] if B is None else [A, B])]
        # Machines repeat themselves. Parts that repeat in the same rows are computed on the distinct ones.
        by_pattern: dict[bytes, list[int]] = {}
        weighted = [part for part, weight in enumerate(self.parts.weights) if weight]
        repeats = {part: [_repeats(side[part]) for side in sides] for part in weighted}
        for part, found in repeats.items():
            by_pattern.setdefault(b"".join(inverse.tobytes() for _, inverse in found), []).append(part)
        for parts in by_pattern.values():
            firsts, inverses = zip(*repeats[parts[0]], strict=True)
            shape = len(firsts[0]), len(firsts[-1])
            compact = total if shape == total.shape else np.zeros(shape, np.float32)
            for part in parts:
                self._add_part(
                    compact, part, *(side[part].take(first) for side, first in zip(sides, firsts, strict=True))
                )
            if compact is not total:
                _add_repeated(total, compact, *inverses)
        return total

    def _add_part(self, total: np.ndarray, part: int, A: LazyFeature, B: LazyFeature | None = None) -> None:
        columns = self.parts.columns[part]
        inner = _dense_products if A.n_columns <= WIDEST_DENSE else _streamed_products
        scaler = Scaler(self.parts.mean[columns], self.parts.factor[columns] * np.sqrt(2 * self.gamma))
        _add_gaussian(total, self.parts.weights[part], *inner(A, B, scaler))


def _repeats(X: LazyFeature) -> tuple[np.ndarray, np.ndarray]:
    """The first row of each distinct value, in rising order, and which of those each row is."""
    inverse = pd.factorize(X.distinct()[1])[0]
    return np.unique(inverse, return_index=True)[1], inverse


def _add_repeated(total: np.ndarray, compact: np.ndarray, down: np.ndarray, across: np.ndarray | None = None) -> None:
    """Add ``compact[down][:, across]`` to ``total``. Without ``across``, ``compact`` is a lower triangle."""
    if across is None:
        across = down
        for rows in tiles(*compact.shape):
            compact[rows, rows] = np.tril(compact[rows, rows]) + np.tril(compact[rows, rows], -1).T
            compact[: rows.start, rows] = compact[rows, : rows.start].T
    for rows in tiles(*total.shape):
        total[rows] += compact[down[rows]].take(across, axis=1)


def _add_gaussian(
    total: np.ndarray, weight: float, products: np.ndarray, left: np.ndarray, right: np.ndarray | None
) -> None:
    """Add ``weight * exp(-squared distance / 2)`` to ``total``, from inner products and squared lengths."""
    down, across = left / 2 - np.float32(np.log(weight)), (left if right is None else right) / 2
    for rows in tiles(*total.shape):
        columns = slice(rows.stop if right is None else None)
        tile = products[rows, columns] - across[columns]
        tile -= down[rows, None]
        # Rounding may not lift a far outlier above its twin, and subnormal numbers are slow.
        total[rows, columns] += np.exp(tile.clip(-60, np.log(weight), out=tile), out=tile)


def _dense_products(A: LazyFeature, B: LazyFeature | None, scaler: Scaler) -> Products:
    left = scaler.dense(A)
    if B is None:
        return left @ left.T, np.vecdot(left, left), None
    right = scaler.dense(B)
    return _cross_products(left, right), np.vecdot(left, left), np.vecdot(right, right)


def _cross_products(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """``left @ right.T`` as float32.

    BLAS rounds a row differently in another batch. Where float64 costs little, it keeps that out of the scores.
    """
    if left.shape[1] > WIDEST_DOUBLE:
        return left @ right.T
    products, across = np.empty((len(left), len(right)), np.float32), right.T.astype(np.float64)
    for rows in tiles(*products.shape):
        products[rows] = left[rows] @ across
    return products


def _streamed_products(A: LazyFeature, B: LazyFeature | None, scaler: Scaler) -> Products:
    """The products for a part that is scaled as a whole, without making it dense."""
    # Distances need no centring, so padding stays unread. Only a mean that would take the digits is removed.
    factor = scaler.factor.max()
    far = np.where(np.abs(scaler.mean) * factor > 1e3, scaler.mean, 0)
    left, right = (Rescaled(X, far, np.ones_like(far)) if far.any() else X for X in (A, A if B is None else B))
    products = gram_matrix(left, WORKSPACE) if B is None else cross_gram(left, right, WORKSPACE)
    products *= factor**2
    if B is None:
        return products, products.diagonal().copy(), None
    return products, _squared_lengths(left) * factor**2, _squared_lengths(right) * factor**2


def _squared_lengths(X: LazyFeature) -> np.ndarray:
    result = np.zeros(len(X))
    for rows, _, values in float64_pieces(X):
        result[rows] += np.vecdot(values, values)
    return result
