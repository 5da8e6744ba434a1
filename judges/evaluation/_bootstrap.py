"""Confidence intervals, from a cluster bootstrap over the groups (usually images) of the test rows.

One set of resamples serves every trial and cell. So a row that several trials test counts once, and the difference
between two cells is paired. A resample is a column of weights, and a metric is computed for all of them at once.
"""

import math

import numpy as np
from scipy.sparse import csr_array
from scipy.stats import rankdata

RESAMPLES = 1000
MOST_CLUSTERS = 1000
FEWEST_GROUPS = 10  # with fewer, an interval would promise far more than it keeps
MOST_THRESHOLDS = 200
DETECTION_RATES = {"detection_at_1_percent": 1, "detection_at_5_percent": 5}

# A metric on the test rows as they are, then on each resample: (1 + RESAMPLES,). NaN where it is undefined.
Draws = np.ndarray


class Bootstrap:
    """Resamples, with replacement, of the groups of the rows ``tested``. ``groups`` numbers every row's group.

    Past ``MOST_CLUSTERS``, groups are dealt at random into that many clusters, which are drawn instead. A sum of
    independent groups is as good a unit as one, and the cost then stops growing. With ``out_of_bag``, each resample
    is replaced by the groups that it did not draw.

    In the methods, ``rows`` are some of the tested rows, and the other arrays have a value for each of them.
    """

    def __init__(self, groups: np.ndarray, tested: np.ndarray, seed: int, out_of_bag: bool = False) -> None:
        rng = np.random.default_rng([seed, 4])
        shuffled = rng.permutation(np.flatnonzero(np.bincount(groups[tested])))
        n_clusters = min(len(shuffled), MOST_CLUSTERS)
        cluster_of_group = np.zeros(int(groups.max()) + 1, np.intp)
        cluster_of_group[shuffled] = np.arange(len(shuffled)) % n_clusters
        self._clusters = cluster_of_group[groups]
        self._weights = np.ones((n_clusters, 1 + RESAMPLES if n_clusters >= FEWEST_GROUPS else 1))
        for column in self._weights.T[1:]:
            column[:] = np.bincount(rng.integers(n_clusters, size=n_clusters), minlength=n_clusters)
        if out_of_bag:
            self._weights[:, 1:] = self._weights[:, 1:] == 0

    def totals(self, rows: np.ndarray, bins: np.ndarray, n_bins: int, values: np.ndarray | None = None) -> np.ndarray:
        """Return draws ``(n_bins, ...)`` of the sum of ``values``, or else the count, of the rows in each bin."""
        values = np.ones(len(rows)) if values is None else values.astype(np.float64)
        return csr_array((values, (bins, self._clusters[rows])), (n_bins, len(self._weights))) @ self._weights

    def means(self, rows: np.ndarray, bins: np.ndarray, n_bins: int, values: np.ndarray) -> np.ndarray:
        """Return draws ``(n_bins, ...)`` of the mean of ``values`` in each bin."""
        return _ratio(self.totals(rows, bins, n_bins, values), self.totals(rows, bins, n_bins))

    def mean(self, rows: np.ndarray, values: np.ndarray) -> Draws:
        """Return draws of the mean of ``values``."""
        return self.means(rows, np.zeros_like(rows), 1, values)[0]

    def accuracy(self, rows: np.ndarray, truth: np.ndarray, predicted: np.ndarray) -> Draws:
        """Return the share of rows that are right, in every label if they have several."""
        return self.mean(rows, (truth == predicted).reshape(len(rows), -1).all(axis=1))

    def balanced_accuracy(self, rows: np.ndarray, truth: np.ndarray, predicted: np.ndarray, n_classes: int) -> Draws:
        """Return the mean recall: undefined if ``rows`` lack a class. A resample that lacks one averages the rest.

        For several labels, it is the mean of that of each label's yes and no.
        """
        if truth.ndim == 2:
            labels = zip(truth.T.astype(np.intp), predicted.T, strict=True)
            return mean_of_defined([self.balanced_accuracy(rows, *label, 2) for label in labels])
        recalls = self.means(rows, truth, n_classes, truth == predicted)
        return np.where(np.isnan(recalls[:, 0]).any(), np.nan, mean_of_defined(recalls))

    def binary_metrics(
        self, rows: np.ndarray, truth: np.ndarray, predicted: np.ndarray, scores: np.ndarray
    ) -> dict[str, Draws]:
        """Return the two error rates, the AUROC and the detection rates, with class 1 as the positive one."""
        false_positives, false_negatives = self.means(rows, truth, 2, truth != predicted)
        return {
            "false_positive_rate": false_positives,
            "false_negative_rate": false_negatives,
            "auroc": self._auroc(rows, truth, scores),
            **{name: self._detection_rate(rows, truth, scores, percent) for name, percent in DETECTION_RATES.items()},
        }

    def _auroc(self, rows: np.ndarray, truth: np.ndarray, scores: np.ndarray) -> Draws:
        """Return the AUROC, from DeLong's placements: the share of the other class that a row rightly ranks against.

        AUROC is to first order a sum of their means, so no resample has to be ranked again.
        """
        others_below = rankdata(scores)
        for code in (0, 1):
            others_below[truth == code] -= rankdata(scores[truth == code])
        share_below = others_below / np.bincount(truth)[1 - truth]
        negatives, positives = self.means(rows, truth, 2, np.where(truth, share_below, 1 - share_below))
        return (positives + (negatives - negatives[0])).clip(0, 1)

    def _detection_rate(self, rows: np.ndarray, truth: np.ndarray, scores: np.ndarray, percent: int) -> Draws:
        """Return the share of positives above the lowest threshold that at most ``percent`` of the negatives exceed.

        Each resample finds its own threshold, since at 1% most of the uncertainty lies there. The rate is undefined
        for so few negatives that one of them is more than ``percent``.
        """
        negatives = np.sort(scores[truth == 0])[::-1]
        allowed = len(negatives) * percent // 100
        if not allowed:
            return np.full(self._weights.shape[1], np.nan)
        reach = 10 * math.isqrt(allowed) + 10  # ten standard deviations of a resample's threshold, in ranks
        ranks = allowed + np.arange(-reach, reach + 1, math.ceil(2 * reach / MOST_THRESHOLDS))
        thresholds = np.unique(negatives[np.append(ranks, [0, allowed]).clip(0, len(negatives) - 1)])
        steps = len(thresholds) + 1
        missed = len(thresholds) - np.searchsorted(thresholds, scores)  # thresholds that a row does not exceed
        # For each class, the rows above each threshold from the highest down, and last all of them.
        false, true = self.totals(rows, truth * steps + missed, 2 * steps).reshape(2, steps, -1).cumsum(axis=1)
        lowest = (100 * false[:-1] <= percent * false[-1]).sum(axis=0) - 1
        return _ratio(true[lowest, np.arange(len(lowest))], true[-1])


def estimate(draws: Draws | None) -> float | None:
    """Return the metric on the test rows as they are, or None where it is undefined."""
    return None if draws is None or np.isnan(draws[0]) else float(draws[0])


def interval(draws: Draws | None) -> list[float] | None:
    """Return the bounds of the middle 95% of the resamples, or None where there are none."""
    if draws is None or np.isnan(draws[0]):
        return None
    resamples = draws[1:][np.isfinite(draws[1:])]
    return np.quantile(resamples, [0.025, 0.975]).tolist() if len(resamples) else None


def mean_of_defined(draws: np.ndarray | list[Draws]) -> Draws:
    """Return the mean over the first axis, leaving out NaN. Unlike ``nanmean``, it does not warn if all are NaN."""
    return _ratio(np.nansum(draws, axis=0), np.isfinite(draws).sum(axis=0))


def _ratio(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    return numerator / np.where(denominator > 0, denominator, np.nan)
