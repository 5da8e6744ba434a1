"""The plain metrics of one trial, their summary over trials, and the calibration curve."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.stats import rankdata

from ..training._target import Target
from ._bootstrap import Draws, estimate, mean_of_defined

CALIBRATION_BINS = 10

Figures = dict[str, Any]  # part of the JSON: a value, or None where it is undefined, for each metric's name


def measure(truth: np.ndarray, predicted: np.ndarray, scores: np.ndarray, target: Target | None = None) -> Figures:
    """Return one trial's metrics. ``truth`` is like ``Target.y``, and holds every class if it holds classes.

    With two classes ``scores`` is (n,) and class 1 is the positive one. Otherwise it is (n, classes), the two error
    rates are None, and AUROC and average precision are means of each class against the rest; but the latter is that
    of the positive class if ``target`` has one. A label that is on all of the rows or on none joins no mean.
    """
    if truth.dtype.kind == "f":
        draws = regression_metrics(truth, predicted, lambda values: values.mean(keepdims=True))
        return {name: estimate(values) for name, values in draws.items()}
    binary, n_classes = scores.ndim == 1, 2 if scores.ndim == 1 else scores.shape[1]
    # The rates all come from these counts. Each of scikit-learn's scorers would count again.
    if truth.ndim == 1:
        confusion = np.bincount(truth * n_classes + predicted, minlength=n_classes**2).reshape(n_classes, -1)
        correct, actual, called = confusion.diagonal(), confusion.sum(axis=1), confusion.sum(axis=0)
    else:
        correct, actual, called = (truth & predicted).sum(axis=0), truth.sum(axis=0), predicted.sum(axis=0)
    actual = np.where((actual > 0) & (actual < len(truth)), actual, np.nan)
    recall, false_alarms = correct / actual, (called - correct) / (len(truth) - actual)
    by_class = {"precision": correct / np.maximum(called, 1), "recall": recall, "f1": 2 * correct / (actual + called)}
    areas, precisions = np.transpose([_ranking_metrics(*each) for each in one_against_rest(truth, scores)])
    if target and target.positive is not None and not binary:
        precisions = precisions[[target.classes.index(target.positive)]]
    return {
        "accuracy": _mean((truth == predicted).reshape(len(truth), -1).all(axis=1)),
        "balanced_accuracy": _mean(recall if truth.ndim == 1 else (recall + 1 - false_alarms) / 2),
        "false_positive_rate": float(false_alarms[1]) if binary else None,
        "false_negative_rate": float(false_alarms[0]) if binary else None,
        "auroc": _mean(areas),
        "average_precision": _mean(precisions),
        "macro_f1": _mean(by_class["f1"]),
        "per_class": {
            name: {key: estimate(values[code:]) for key, values in by_class.items()}
            for code, name in enumerate(target.names if target else map(str, range(n_classes)))
        },
        **({"confusion": confusion.tolist()} if truth.ndim == 1 else {}),
    }


def _ranking_metrics(is_positive: np.ndarray, scores: np.ndarray) -> tuple[float, float]:
    """Return the AUROC and the average precision, as scikit-learn does, but from one sort of the scores alone."""
    ordered, positives = np.sort(scores), np.sort(scores[is_positive])
    n, n_positives = len(ordered), len(positives)
    if n_positives in (0, n):
        return np.nan, np.nan
    below, up_to = (np.searchsorted(ordered, positives, side) for side in ("left", "right"))
    area = ((below + up_to).sum() - n_positives**2) / (2 * n_positives * (n - n_positives))
    return area, ((n_positives - np.searchsorted(positives, positives)) / (n - below)).mean()


def regression_metrics(
    truth: np.ndarray, predicted: np.ndarray, mean: Callable[[np.ndarray], Draws]
) -> dict[str, Draws]:
    """Return draws of R², the mean absolute error and Spearman's correlation. ``mean`` gives those of a mean.

    Spearman's correlation is Pearson's of the ranks, which a resample does not work out again.
    """

    def variance(values: np.ndarray) -> Draws:
        """NaN where the values are all equal, but for rounding."""
        squares = mean((centred := values - values.mean()) ** 2)
        spread = squares - mean(centred) ** 2
        return np.where(spread > 1e-12 * squares, spread, np.nan)

    a, b = (rankdata(values) - (len(values) + 1) / 2 for values in (truth, predicted))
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
    edges = np.quantile(probabilities, np.arange(1, CALIBRATION_BINS) / CALIBRATION_BINS, method="inverted_cdf")
    bins = np.unique(np.searchsorted(edges, probabilities), return_inverse=True)[1]
    weights = 1 / np.bincount(truth)[truth]
    total = np.bincount(bins, weights)
    predicted, observed = (np.bincount(bins, weights * values) / total for values in (probabilities, came_true))
    return CalibrationCurve(predicted, observed, float((total / total.sum()) @ np.abs(predicted - observed)))
