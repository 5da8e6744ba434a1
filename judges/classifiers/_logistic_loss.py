"""The loss of logistic regression, for several folds and labels in each pass over the rows, on every core.

Its unknowns lie along the principal axes of the scaled rows. There the curvature is nearly diagonal, whatever the
fold, the penalty or the class, and L-BFGS needs a fraction of its usual iterations.
"""

from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any

import numpy as np
import scipy.linalg

from embedstore._arrays.floats import as_float32
from embedstore._arrays.lazy import LazyFeature, as_lazy, gathered, row_slices, whole_rows
from embedstore._arrays.moments import Scatter
from embedstore._arrays.threads import cpu_count, map_ahead

from ._lbfgs import History, Minimum, Slope, minimise
from ._scaling import WIDE, Scaler

_SAMPLE = 20  # rows for each column, at most
_WORTH_AXES = 80
_TILE_ROWS = 4096
_LEAST_TILE = 1 << 20  # values; with fewer, threads mostly wait for the interpreter
_FAR = 10  # a mean this many times the rows' spread would take too many digits of a float32 product
_LEAST_LOGIT = -40  # keeps products clear of subnormal numbers, which are slow

Axes = tuple[np.ndarray, np.ndarray | None]


def principal_axes(X: LazyFeature, scaler: Scaler, variance: np.ndarray, scatter: Scatter | None, work: float) -> Axes:
    """The scaled rows' variances along orthonormal columns, and those columns: from ``scatter``, or from a sample.

    Where finding them would cost more than ``work`` fits of two classes could save, the rows' own columns stand in.
    """
    variance = variance * scaler.factor**2
    if scatter:
        covariance = (scatter.matrix / scatter.count * np.outer(scaler.factor, scaler.factor)).astype(np.float32)
    elif X.n_columns > 2 * WIDE or _WORTH_AXES * work * len(X) < X.n_columns**2:
        return variance, None
    else:
        sample = scaler.dense(X.take(slice(None, None, 1 + len(X) // (_SAMPLE * X.n_columns))), precision=np.float32)
        covariance = sample.T @ sample / len(sample)
        # The sample may miss a rarely filled column.
        np.fill_diagonal(covariance, np.where(2 * covariance.diagonal() < variance, variance, covariance.diagonal()))
    values, vectors = scipy.linalg.eigh(covariance, driver="evd", overwrite_a=True, check_finite=False)
    return np.maximum(values, 0), vectors


class LogisticLoss:
    """The cross-entropy of the rows ``X``, scaled by ``scaler``, with ``y`` and ``weights`` of shape ``(labels, n)``.

    A *solution* is ``(folds, labels, scores, n_columns + 1)``: for each score, its weights along ``axes`` and then
    its intercept. Of two classes only the second has a score. ``axes`` are the ``principal_axes``. With
    ``resident`` the rows are read once and kept.
    """

    def __init__(
        self, X: LazyFeature, y: np.ndarray, weights: np.ndarray, scaler: Scaler, axes: Axes, resident: bool
    ) -> None:
        self._X, self.y, self.weights, self._scaler = X, y, weights.astype(np.float32), scaler
        self._variances, self._axes = axes
        # Scaling the weights in place of the rows spares a copy of them, where float32 allows it.
        near = np.linalg.norm(scaler.mean * scaler.factor) < _FAR and np.max(scaler.factor) < 1e34
        self._raw = X.dtype in (np.float16, np.float32) and near and (resident or X.n_columns <= WIDE)
        mean, factor = (scaler.mean, scaler.factor) if self._raw else (np.zeros(X.n_columns), 1)
        self._mean, self._factor = mean.astype(np.float32), np.asarray(factor, np.float32)
        self._tiles: list[tuple[np.ndarray, Any]] = []
        if resident:
            self._tiles = list(self._read())
        elif X.n_columns > WIDE:
            self._tiles = [(np.arange(len(X)), scaler.operator(X))]  # so that their padding is never made dense

    def solve(
        self, start: np.ndarray, trained: np.ndarray, C: float, tolerance: float, max_iter: int, known: History = ()
    ) -> Minimum:
        """The solution for each fold of the mask ``trained (folds, n)``, searched for from ``start``.

        ``known`` is the history of the search for one fold of a like loss.
        """
        shape = (len(trained), *start.shape[1:])
        penalty = np.append(np.full(shape[-1] - 1, 1 / C), 0).astype(np.float32)
        variances, problems = np.append(self._variances, 1).astype(np.float32), shape[0] * shape[1]
        centres = self._centres if shape[2] > 1 else None

        def measure(point: np.ndarray) -> Slope:
            loss, gradient, spread = self.measure(point.reshape(shape), trained)
            pull = (point.reshape(shape) * penalty).reshape(problems, -1)
            loss = loss.ravel() + np.vecdot(pull, point) / 2
            return Slope(loss, gradient.reshape(problems, -1) + pull, spread.reshape(problems, -1))

        def precondition(vectors: np.ndarray, spread: np.ndarray) -> np.ndarray:
            vectors, curvature = vectors.reshape(problems, *shape[2:]), (spread[..., None] + 1e-6) * variances + penalty
            if centres is None:
                return (vectors / curvature).reshape(problems, -1)
            vectors = (vectors - vectors[..., -1:] * centres) / curvature
            vectors[..., -1] -= np.vecdot(vectors, centres)
            # Scores that all move together change no probability, so no step goes that way.
            return (vectors - vectors.mean(axis=1, keepdims=True)).reshape(problems, -1)

        point = np.broadcast_to(start, shape).reshape(problems, -1)
        known = [[np.tile(each, (len(trained), 1)) for each in step] for step in known]
        found = minimise(measure, precondition, point, tolerance, max_iter, known)
        return found._replace(point=found.point.reshape(shape))

    def measure(self, solution: np.ndarray, counted: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Over the rows ``counted (folds, n)``: the loss, its gradient, and each probability's summed variance."""
        slopes = self.slopes(solution) * self._factor
        intercepts = (solution[..., -1].ravel() - slopes @ self._mean)[:, None]

        def work(tile: tuple[np.ndarray, Any]) -> tuple[np.ndarray, ...]:
            rows, values = tile
            logits = (slopes @ values.T + intercepts).reshape(*solution.shape[:3], -1)
            weights = self.weights[:, rows] * counted[:, None, rows]
            cross_entropy = _two_classes if logits.shape[2] == 1 else _softmax
            loss, errors, spread = cross_entropy(logits, self.y[:, rows], weights)
            errors = errors.reshape(len(slopes), -1)
            return loss, errors @ values, errors.sum(axis=1), spread

        tiles: Iterable[tuple[np.ndarray, Any]] = self._tiles or self._read()
        results = map(work, tiles) if len(self._tiles) == 1 else map_ahead(work, tiles, cpu_count())
        totals = next(results)
        for result in results:
            for total, part in zip(totals, result, strict=True):
                total += part
        loss, products, sums, spread = totals
        gradient = (products - np.outer(sums, self._mean)) * self._factor
        gradient = np.column_stack([gradient if self._axes is None else gradient @ self._axes, sums])
        return loss, gradient.reshape(solution.shape).astype(np.float32), spread.astype(np.float32)

    def slopes(self, solution: np.ndarray) -> np.ndarray:
        """Each score's weights on the scaled columns, ``(folds * labels * scores, n_columns)``."""
        slopes = solution.reshape(-1, solution.shape[-1])[:, :-1]
        return slopes if self._axes is None else slopes @ self._axes.T

    @cached_property
    def _centres(self) -> np.ndarray:
        """Where each of many classes is in doubt, and so has its curvature: halfway from the origin to its mean."""
        totals = np.bincount(self.y[0], self.weights[0]).astype(np.float32)[:, None]
        zero = np.zeros((1, 1, len(totals), self._X.n_columns + 1), np.float32)
        sums = -self.measure(zero, np.ones((1, len(self._X)), bool))[1][0, 0]
        sums[:, -1] = 0
        return sums / totals / 2

    def _read(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for rows, values in gathered(whole_rows(self._X), _LEAST_TILE // self._X.n_columns):
            for tile in row_slices(len(rows), _TILE_ROWS):
                yield rows[tile], as_float32(values[tile]) if self._raw else self._scaler.dense(as_lazy(values[tile]))


def _two_classes(logits: np.ndarray, y: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The loss ``(folds, labels)``, its derivative by each logit, and each probability's summed variance."""
    signs = 1 - 2 * y.astype(np.float32)
    against = np.maximum(logits[:, :, 0] * signs, _LEAST_LOGIT)  # the log-odds of the wrong class
    losses = np.maximum(against, 0) + np.log1p(np.exp(-np.abs(against)))
    wrong = np.exp(against - losses)
    errors = weights * wrong
    return (weights * losses).sum(axis=-1, dtype=np.float64), errors * signs, np.vecdot(errors, 1 - wrong)


def _softmax(logits: np.ndarray, y: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The same for one label of more classes. ``logits`` is overwritten."""
    own = ..., y[0], np.arange(y.shape[1])
    logits -= logits.max(axis=2, keepdims=True)
    losses = -logits[own]
    odds = np.exp(np.maximum(logits, _LEAST_LOGIT, out=logits), out=logits)
    total = odds.sum(axis=2)
    odds *= (np.sqrt(weights) / total)[:, :, None]
    squares = np.vecdot(odds, odds)
    odds *= np.sqrt(weights)[:, :, None]
    spread = np.maximum(odds.sum(axis=-1) - squares, 0)
    odds[own] -= weights
    return (weights * (losses + np.log(total))).sum(axis=-1, dtype=np.float64), odds, spread
