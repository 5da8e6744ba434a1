"""One trial's figures, each on the test rows and on every resample of their images."""

import math

import numpy as np
from scipy.stats import rankdata

from .bootstrap import Bootstrap, Draws, mean_of_defined, ratio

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
