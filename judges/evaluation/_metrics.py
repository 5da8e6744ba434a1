"""The plain metrics of one trial, their summary over trials, and the calibration curve."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.stats import rankdata
from sklearn.metrics import confusion_matrix, roc_auc_score

from ._bootstrap import Draws, estimate

CALIBRATION_BINS = 10

Figures = dict[str, Any]  # part of the JSON: a value, or None where it is undefined, for each metric's name


def measure(truth: np.ndarray, predicted: np.ndarray, scores: np.ndarray) -> Figures:
    """Return one trial's metrics. Classes are numbered from 0, and each must occur in ``truth``.

    With two classes ``scores`` is (n,) and class 1 is the positive one. With more it is (n, classes), AUROC
    is the mean of each class against the rest, and the two error rates are None. A ``truth`` of floats is a number's.
    """
    if truth.dtype.kind == "f":
        draws = regression_metrics(truth, predicted, lambda values: values.mean(keepdims=True))
        return {name: estimate(values) for name, values in draws.items()}
    binary = scores.ndim == 1
    # The rates all come from one confusion matrix. Each of scikit-learn's scorers would build it again.
    confusion = confusion_matrix(truth, predicted)
    correct, actual, called = confusion.diagonal(), confusion.sum(axis=1), confusion.sum(axis=0)
    return {
        "accuracy": float(correct.sum() / len(truth)),
        "balanced_accuracy": float(np.mean(correct / actual)),
        "false_positive_rate": float(confusion[0, 1] / actual[0]) if binary else None,
        "false_negative_rate": float(confusion[1, 0] / actual[1]) if binary else None,
        "auroc": float(np.mean([roc_auc_score(*each) for each in one_against_rest(truth, scores)])),
        "macro_f1": float(np.mean(2 * correct / (actual + called))),
        "confusion": confusion.tolist(),
    }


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
    return [(truth == code, column) for code, column in enumerate(scores.T)]


def summarise(trials: list[Figures]) -> Figures:
    """Return each metric's mean, its standard deviation (None for one trial) and any summed confusion matrix."""
    names = [name for name in trials[0] if name != "confusion"]
    series = {name: [trial[name] for trial in trials if trial[name] is not None] for name in names}
    confusions = [trial["confusion"] for trial in trials if "confusion" in trial]
    return {
        **{name: float(np.mean(values)) if values else None for name, values in series.items()},
        "std": {name: float(np.std(values, ddof=1)) if len(values) > 1 else None for name, values in series.items()},
        **({"confusion": np.sum(confusions, axis=0).tolist()} if confusions else {}),
        "trials": trials,
    }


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
