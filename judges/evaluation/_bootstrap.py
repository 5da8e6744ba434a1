"""Resampling the test images. One draw serves every trial and cell, so repeats count once and cells pair up.

One trial's figures, each on the test rows and on every resample of their images.
"""

import math

import numpy as np
from scipy.sparse import csr_array
from scipy.stats import rankdata

RESAMPLES = 1000
MOST_LOTS = 1000
FEWEST_GROUPS = 10  # with fewer, an interval would promise far more than it keeps

# A figure on the test rows as they are, then on each resample: (1 + RESAMPLES,). NaN where it is undefined.
Draws = np.ndarray
Interval = list[float] | None


class Bootstrap:
    """Draws the groups of the rows ``tested`` with replacement.

    Past ``MOST_LOTS``, groups are dealt at random into that many lots, which are drawn instead. A sum of
    independent groups is as good a unit as one, and the cost then stops growing.
    """

    def __init__(self, groups: np.ndarray, tested: np.ndarray, seed: int) -> None:
        rng = np.random.default_rng([seed, 4])
        units = rng.permutation(np.flatnonzero(np.bincount(groups[tested])))
        n_lots = min(len(units), MOST_LOTS)
        lots = np.zeros(int(groups.max()) + 1, np.intp)
        lots[units] = np.arange(len(units)) % n_lots
        self._lots = lots[groups]
        self._weights = np.ones((n_lots, 1 + RESAMPLES * (n_lots >= FEWEST_GROUPS)))
        for column in self._weights.T[1:]:
            column[:] = np.bincount(rng.integers(n_lots, size=n_lots), minlength=n_lots)

    def totals(self, rows: np.ndarray, kinds: np.ndarray, n_kinds: int, values: np.ndarray | None = None) -> np.ndarray:
        """Draws ``(n_kinds, ...)`` of the sum of ``values`` (or the count) over the ``rows`` of each kind."""
        values = np.ones(len(rows)) if values is None else values.astype(np.float64)
        return csr_array((values, (kinds, self._lots[rows])), (n_kinds, len(self._weights))) @ self._weights

    def means(self, rows: np.ndarray, kinds: np.ndarray, n_kinds: int, values: np.ndarray) -> np.ndarray:
        """The same for the mean."""
        return ratio(self.totals(rows, kinds, n_kinds, values), self.totals(rows, kinds, n_kinds))


def ratio(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    return above / np.where(below > 0, below, np.nan)


def mean_of_defined(draws: np.ndarray | list[np.ndarray]) -> np.ndarray:
    """Over the first axis. Unlike ``nanmean``, it is silent where nothing is defined."""
    return ratio(np.nansum(draws, axis=0), np.isfinite(draws).sum(axis=0))


def estimate(draws: Draws) -> float | None:
    return None if np.isnan(draws[0]) else float(draws[0])


def interval(draws: Draws) -> Interval:
    """The middle 95% of the resamples."""
    resamples = draws[1:][np.isfinite(draws[1:])]
    return np.quantile(resamples, [0.025, 0.975]).tolist() if len(resamples) and np.isfinite(draws[0]) else None


DETECTION_RATES = {"detection_at_1_percent": 1, "detection_at_5_percent": 5}
MOST_THRESHOLDS = 200


def balanced_accuracy(
    bootstrap: Bootstrap, rows: np.ndarray, truth: np.ndarray, predicted: np.ndarray, n_classes: int
) -> Draws:
    """Undefined unless every class is among ``rows``. A resample that misses one averages the others."""
    recalls = bootstrap.means(rows, truth, n_classes, truth == predicted)
    return mean_of_defined(recalls) * (np.nan if np.isnan(recalls[:, 0]).any() else 1)


def accuracy(bootstrap: Bootstrap, rows: np.ndarray, truth: np.ndarray, predicted: np.ndarray) -> Draws:
    return bootstrap.means(rows, np.zeros_like(truth), 1, truth == predicted)[0]


def two_class_figures(
    bootstrap: Bootstrap, rows: np.ndarray, truth: np.ndarray, predicted: np.ndarray, scores: np.ndarray
) -> dict[str, Draws]:
    false_positives, false_negatives = bootstrap.means(rows, truth, 2, truth != predicted)
    return {
        "false_positive_rate": false_positives,
        "false_negative_rate": false_negatives,
        "auroc": _auroc(bootstrap, rows, truth, scores),
        **{name: _detection(bootstrap, rows, truth, scores, percent) for name, percent in DETECTION_RATES.items()},
    }


def _auroc(bootstrap: Bootstrap, rows: np.ndarray, truth: np.ndarray, scores: np.ndarray) -> Draws:
    """Through DeLong's placements (the share of the other class that a row is ranked rightly against).

    AUROC is to first order a sum of their means, so no resample has to be ranked again.
    """
    others_below = rankdata(scores)
    for code in (0, 1):
        others_below[truth == code] -= rankdata(scores[truth == code])
    share_below = others_below / np.bincount(truth)[1 - truth]
    negatives, positives = bootstrap.means(rows, truth, 2, np.where(truth, share_below, 1 - share_below))
    return (positives + (negatives - negatives[0])).clip(0, 1)


def _detection(bootstrap: Bootstrap, rows: np.ndarray, truth: np.ndarray, scores: np.ndarray, percent: int) -> Draws:
    """The share of positives above the lowest threshold that at most ``percent`` of the negatives exceed.

    Each resample finds its own threshold, since at 1% most of the doubt lies there. Undefined for so few
    negatives that one of them is more than ``percent``.
    """
    negatives = np.sort(scores[truth == 0])[::-1]
    allowed = len(negatives) * percent // 100
    reach = 10 * math.isqrt(allowed) + 10  # ten standard deviations of a resample's threshold, in ranks
    ranks = allowed + np.arange(-reach, reach + 1, math.ceil(2 * reach / MOST_THRESHOLDS))
    thresholds = np.unique(negatives[np.append(ranks, [0, allowed]).clip(0, len(negatives) - 1)])
    steps = len(thresholds) + 1
    missed = len(thresholds) - np.searchsorted(thresholds, scores)  # thresholds that a row does not exceed
    # For each class, the rows above each threshold from the highest down, and last all of them.
    false, true = bootstrap.totals(rows, truth * steps + missed, 2 * steps).reshape(2, steps, -1).cumsum(axis=1)
    lowest = (100 * false[:-1] <= percent * false[-1]).sum(axis=0) - 1
    return ratio(true[lowest, np.arange(len(lowest))], true[-1]) * (1 if allowed else np.nan)
