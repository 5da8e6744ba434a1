"""The metrics of one trial, their summary over trials, and the calibration curve.

``truth`` and ``predicted`` are like ``Target.y``. With two classes ``scores`` is (n,), and class 1 is the positive
one. With more, or with several labels, it is (n, classes).
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.stats import rankdata

from ..training._target import Target
from ._bootstrap import Draws, Resamples, estimate, mean_of_defined, ratio

UNDEFINED = np.array([np.nan])  # the draws of a metric that these rows cannot give
_CALIBRATION_BINS = 10
_MOST_THRESHOLDS = 200

Figures = dict[str, Any]  # part of the JSON: a value, or None where it is undefined, for each metric's name


def measure(truth: np.ndarray, predicted: np.ndarray, scores: np.ndarray, target: Target | None = None) -> Figures:
    """Return the metrics of rows that hold every class, without intervals. By default the classes are 0 and 1."""
    as_they_are = Resamples(np.zeros(len(truth), np.intp), np.ones((1, 1)))
    draws = metric_draws(as_they_are, truth, predicted, scores, target)
    return trial_figures(draws, truth, predicted, target.names if target else ["0", "1"])


def metric_draws(
    resamples: Resamples, truth: np.ndarray, predicted: np.ndarray, scores: np.ndarray, target: Target | None
) -> dict[str, Draws]:
    """Return draws of the metrics. Average precision is not resampled, nor is the AUROC of over two classes.

    Those two are means of each class against the rest, but the former is that of the positive class if there is one.
    """
    if truth.dtype.kind == "f":
        return _regression_draws(resamples, truth, predicted)
    binary = scores.ndim == 1
    false_positives, false_negatives = resamples.means(truth != predicted, truth, 2) if binary else [UNDEFINED] * 2
    areas, precisions = np.transpose([_ranking_metrics(*each) for each in one_against_rest(truth, scores)])
    if target and target.positive is not None and not binary:
        precisions = precisions[[target.classes.index(target.positive)]]
    return {
        "accuracy": resamples.mean((truth == predicted).reshape(len(truth), -1).all(axis=1)),
        "balanced_accuracy": balanced_accuracy(resamples, truth, predicted, 2 if binary else scores.shape[1]),
        "false_positive_rate": false_positives,
        "false_negative_rate": false_negatives,
        "auroc": _auroc(resamples, truth, scores) if binary else mean_of_defined(areas[:, None]),
        "average_precision": mean_of_defined(precisions[:, None]),
    }


def trial_figures(draws: dict[str, Draws], truth: np.ndarray, predicted: np.ndarray, classes: list[str]) -> Figures:
    """Return the metrics on the rows as they are, and those of any classes. A label on no row has no recall or F1."""
    figures: Figures = {name: estimate(values) for name, values in draws.items()}
    if not classes:
        return figures
    if truth.ndim == 1:
        confusion = np.bincount(truth * len(classes) + predicted, minlength=len(classes) ** 2).reshape(len(classes), -1)
        correct, actual, called = confusion.diagonal(), confusion.sum(axis=1), confusion.sum(axis=0)
        figures["confusion"] = confusion.tolist()
    else:
        correct, actual, called = (truth & predicted).sum(axis=0), truth.sum(axis=0), predicted.sum(axis=0)
    actual = np.where(actual > 0, actual, np.nan)
    own = {"precision": correct / np.maximum(called, 1), "recall": correct / actual}
    own["f1"] = 2 * correct / (actual + called)
    per_class = {name: {key: estimate(own[key][code:]) for key in own} for code, name in enumerate(classes)}
    return figures | {"macro_f1": _mean(own["f1"]), "per_class": per_class}


def balanced_accuracy(resamples: Resamples, truth: np.ndarray, predicted: np.ndarray, n_classes: int) -> Draws:
    """Return the mean recall: undefined if the rows lack a class. A resample that lacks one averages the rest.

    For several labels, it is the mean of that of each label's yes and no.
    """
    if truth.ndim == 2:
        labels = zip(truth.T.astype(np.intp), predicted.T, strict=True)
        return mean_of_defined([balanced_accuracy(resamples, *label, 2) for label in labels])
    recalls = resamples.means(truth == predicted, truth, n_classes)
    return np.where(np.isnan(recalls[:, 0]).any(), np.nan, mean_of_defined(recalls))


def detection_rate(resamples: Resamples, truth: np.ndarray, scores: np.ndarray, percent: int) -> Draws:
    """Return the share of positives above the lowest threshold that at most ``percent`` of the negatives exceed.

    Each resample finds its own threshold, since at 1% most of the uncertainty lies there. The rate is undefined
    for so few negatives that one of them is more than ``percent``.
    """
    negatives = np.sort(scores[truth == 0])[::-1]
    if not (allowed := len(negatives) * percent // 100):
        return np.full(resamples.weights.shape[1], np.nan)
    reach = 10 * math.isqrt(allowed) + 10  # ten standard deviations of a resample's threshold, in ranks
    ranks = allowed + np.arange(-reach, reach + 1, math.ceil(2 * reach / _MOST_THRESHOLDS))
    thresholds = np.unique(negatives[np.append(ranks, [0, allowed]).clip(0, len(negatives) - 1)])
    steps = len(thresholds) + 1
    missed = len(thresholds) - np.searchsorted(thresholds, scores)  # thresholds that a row does not exceed
    # For each class, the rows above each threshold from the highest down, and last all of them.
    counts = resamples.totals(np.ones(len(truth)), truth * steps + missed, 2 * steps)
    false, true = counts.reshape(2, steps, -1).cumsum(axis=1)
    lowest = (100 * false[:-1] <= percent * false[-1]).sum(axis=0) - 1
    return ratio(true[lowest, np.arange(len(lowest))], true[-1])


def _auroc(resamples: Resamples, truth: np.ndarray, scores: np.ndarray) -> Draws:
    """Return the AUROC, from DeLong's placements: the share of the other class that a row rightly ranks against.

    AUROC is to first order a sum of their means, so no resample has to be ranked again.
    """
    others_below = rankdata(scores)
    for code in (0, 1):
        others_below[truth == code] -= rankdata(scores[truth == code])
    share_below = others_below / np.bincount(truth)[1 - truth]
    negatives, positives = resamples.means(np.where(truth, share_below, 1 - share_below), truth, 2)
    return (positives + (negatives - negatives[0])).clip(0, 1)


def _ranking_metrics(is_positive: np.ndarray, scores: np.ndarray) -> tuple[float, float]:
    """Return the AUROC and the average precision, as scikit-learn does, but from one sort of the scores alone."""
    ordered, positives = np.sort(scores), np.sort(scores[is_positive])
    n, n_positives = len(ordered), len(positives)
    if n_positives in (0, n):
        return np.nan, np.nan
    below, up_to = (np.searchsorted(ordered, positives, side) for side in ("left", "right"))
    area = ((below + up_to).sum() - n_positives**2) / (2 * n_positives * (n - n_positives))
    return area, ((n_positives - np.searchsorted(positives, positives)) / (n - below)).mean()


def _regression_draws(resamples: Resamples, truth: np.ndarray, predicted: np.ndarray) -> dict[str, Draws]:
    """Return R², the mean absolute error, and Spearman's correlation, whose ranks no resample works out again."""

    def variance(values: np.ndarray) -> Draws:
        """NaN where the values are all equal, but for rounding."""
        squares = mean((centred := values - values.mean()) ** 2)
        spread = squares - mean(centred) ** 2
        return np.where(spread > 1e-12 * squares, spread, np.nan)

    mean, (a, b) = resamples.mean, (rankdata(values) - (len(values) + 1) / 2 for values in (truth, predicted))
    return {
        "r2": 1 - mean((truth - predicted) ** 2) / variance(truth),
        "mae": mean(np.abs(truth - predicted)),
        "spearman": ((mean(a * b) - mean(a) * mean(b)) / np.sqrt(variance(a) * variance(b))).clip(-1, 1),
    }


def one_against_rest(truth: np.ndarray, scores: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return which rows are of the class, and their scores for it: for each class, or for the second of two."""
    if scores.ndim == 1:
        return [(truth == 1, scores)]
    return [(truth == code if truth.ndim == 1 else truth[:, code], column) for code, column in enumerate(scores.T)]


def summarise(trials: list[Figures]) -> Figures:
    """Return each metric's mean, its standard deviation (None for one trial) and any summed confusion matrix."""
    names = [name for name in trials[0] if name not in ("confusion", "per_class")]
    series = {name: [trial[name] for trial in trials if trial[name] is not None] for name in names}
    summary: Figures = {name: _mean(values) for name, values in series.items()}
    summary["std"] = {name: float(np.std(values, ddof=1)) if values[1:] else None for name, values in series.items()}
    if "per_class" in trials[0]:
        summary["per_class"] = {
            name: {key: _mean([trial["per_class"][name][key] for trial in trials]) for key in keys}
            for name, keys in trials[0]["per_class"].items()
        }
    if "confusion" in trials[0]:
        summary["confusion"] = np.sum([trial["confusion"] for trial in trials], axis=0).tolist()
    return summary | {"trials": trials}


def _mean(values: ArrayLike) -> float | None:
    """Return the mean of the values that are neither NaN nor None, or None if there are no such values."""
    return estimate(mean_of_defined(np.array(values, float)[:, None]))


class CalibrationCurve(NamedTuple):
    """For each bin of probabilities, their mean and how often they came true; and the expected calibration error."""

    predicted: np.ndarray
    observed: np.ndarray
    error: float


def calibration_curve(truth: np.ndarray, probabilities: np.ndarray, came_true: np.ndarray) -> CalibrationCurve:
    """Bin the probabilities, with each class of ``truth`` weighing the same, which scikit-learn's curve cannot do.

    Bins hold equal numbers of rows, except that equal probabilities stay together.
    """
    edges = np.quantile(probabilities, np.arange(1, _CALIBRATION_BINS) / _CALIBRATION_BINS, method="inverted_cdf")
    bins = np.unique(np.searchsorted(edges, probabilities), return_inverse=True)[1]
    weights = 1 / np.bincount(truth)[truth]
    total = np.bincount(bins, weights)
    predicted, observed = (np.bincount(bins, weights * values) / total for values in (probabilities, came_true))
    return CalibrationCurve(predicted, observed, float((total / total.sum()) @ np.abs(predicted - observed)))
