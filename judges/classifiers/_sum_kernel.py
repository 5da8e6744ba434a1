"""A weighted sum of Gaussian kernels, one for each part of a join."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from embedstore._arrays.lazy import LazyFeature

from ._scaling import Parts, Scaler, tiles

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
    left = scaler.dense(A, precision=np.float32)
    if B is None:
        return left @ left.T, np.vecdot(left, left), None
    right = scaler.dense(B, precision=np.float32)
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
    factor = np.max(scaler.factor)
    far = np.where(np.abs(scaler.mean) * factor > 1e3, scaler.mean, 0)
    scaler = Scaler(far, factor, WORKSPACE, far if far.any() else None)
    products = scaler.kernel(A, A if B is None else B, None, np.float64)
    if B is None:
        return products, products.diagonal().copy(), None
    return products, scaler.squared_lengths(A), scaler.squared_lengths(B)
