"""Gaussian naive Bayes, in one pass to fit and one to score."""

from dataclasses import KW_ONLY, dataclass

import numpy as np
from scipy.special import log_softmax

from embedstore._arrays.floats import check_finite
from embedstore._arrays.lazy import LazyFeature
from embedstore._arrays.moments import class_moments
from embedstore._arrays.products import float64_tiles

from ._base import Examples, ProbabilisticJudge, option

FEW_ROWS = 20  # in a class; with more, holding out a fifth changes its variances little


@dataclass(eq=False, repr=False)
class NaiveBayes(ProbabilisticJudge):
    """scikit-learn's ``GaussianNB``, with even priors unless ``class_weight`` says otherwise.

    It holds a few float64 arrays of ``(n_classes, n_columns)``, whatever the number of rows. With many columns,
    its probabilities are nearly all 0 or 1.

    Parameters
    ----------
    var_smoothing : float
        This share of the largest variance of any column is added to every variance.
    class_weight : "balanced", dict or None
        Each class's weight. "balanced" makes all classes count the same, and None all rows.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels, sorted.

    Examples
    --------
    >>> X, y = [[0, 0], [0, 1], [1, 0], [5, 5], [5, 6], [6, 5]], ["a", "a", "a", "b", "b", "b"]
    >>> NaiveBayes().fit(X, y).predict([[0, 0], [6, 6]]).tolist()
    ['a', 'b']
    """

    _: KW_ONLY
    var_smoothing: float = option(1e-9)

    saved = ("_shift", "_square", "_slope", "_level")

    def bytes_needed(self, n_rows: int, n_columns: int, n_classes: int) -> int:
        return 96 * n_classes * n_columns

    def _fit(self, X: LazyFeature, examples: Examples) -> None:
        codes, n_classes = examples.y, len(self.classes_)
        mean, variance = class_moments(X, codes, n_classes, examples.sample_weight)
        shares = np.bincount(codes) / len(codes)
        centre = shares @ mean
        overall = shares @ (variance + (mean - centre) ** 2)
        if self.absent is not None and n_classes > 2:
            absent = np.where(np.bincount(codes) + self.absent <= FEW_ROWS, self.absent, 0)
            variance = _with_borrowed_rows(X, codes, mean, variance, absent)
        variance += self.var_smoothing * (overall.max() or 1)
        # Squaring a column this far from zero would round its variation away. Padding never leaves one so.
        self._shift = np.where(centre**2 > 1e12 * overall, centre, 0)
        mean -= self._shift
        # The log-likelihood is expanded as a quadratic in x, so that padding adds nothing to it.
        # Relative to the first class, so that a column which is the same in all of them cancels exactly.
        terms = -0.5 / variance, mean / variance, -(mean**2 / variance + np.log(variance)) / 2
        square, slope, level = (term - term[0] for term in terms)
        self._square, self._slope = square.T.copy(), slope.T.copy()
        self._level = level.sum(axis=1) + np.log(np.bincount(codes, examples.weights) / len(codes))

    def _scores(self, X: LazyFeature) -> np.ndarray:
        scores = np.tile(self._level, (len(X), 1))
        for rows, columns, values in float64_tiles(X):
            check_finite(values)
            values -= self._shift[columns]
            scores[rows] += values @ self._slope[columns] + np.square(values) @ self._square[columns]
        return log_softmax(scores, axis=1)


def _with_borrowed_rows(
    X: LazyFeature, codes: np.ndarray, mean: np.ndarray, variance: np.ndarray, absent: np.ndarray
) -> np.ndarray:
    """Each class's variances, as steady as they would be with its ``absent`` rows.

    Variances from three rows are so much worse than those from four that a fold may be right half as often as the
    judge that it calibrates. So for each absent row, a random training row's deviation from its own class stands in.
    """
    counts, rng = np.bincount(codes), np.random.default_rng(0)
    squares = variance * counts[:, None]
    for number in range(absent.max()):
        short = np.flatnonzero(absent > number)
        rows = rng.integers(len(X), size=len(short))
        deviations = np.asarray(X.take(rows), np.float64).reshape(len(rows), -1) - mean[codes[rows]]
        squares[short] += deviations**2 * (counts / np.maximum(counts - 1, 1))[codes[rows], None]
    return squares / (counts + absent)[:, None]
