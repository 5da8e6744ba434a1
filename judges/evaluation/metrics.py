"""The figures of one trial, and their summary over trials.

Whether a judge's probabilities come true as often as they say.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy.stats import rankdata

Figures = dict[str, Any]
METRICS = ("accuracy", "balanced_accuracy", "false_positive_rate", "false_negative_rate", "auroc", "macro_f1")


def measure(truth: np.ndarray, predicted: np.ndarray, scores: np.ndarray) -> Figures:
    """Figures for class numbers, each of which is in ``truth``.

    With two classes ``scores`` is (n,) and class 1 is the positive one. With more it is (n, classes), AUROC
    is the mean of each class against the rest, and the two error rates are None.
    """
    binary = scores.ndim == 1
    k = 2 if binary else scores.shape[1]
    confusion = np.bincount(truth * k + predicted, minlength=k * k).reshape(k, k)
    hits, actual, called = confusion.diagonal(), confusion.sum(axis=1), confusion.sum(axis=0)
    areas = [_auroc(truth == 1, scores)] if binary else [_auroc(truth == c, scores[:, c]) for c in range(k)]
    return {
        "accuracy": float(hits.sum() / len(truth)),
        "balanced_accuracy": float(np.mean(hits / actual)),
        "false_positive_rate": float(confusion[0, 1] / actual[0]) if binary else None,
        "false_negative_rate": float(confusion[1, 0] / actual[1]) if binary else None,
        "auroc": float(np.mean(areas)),
        "macro_f1": float(np.mean(2 * hits / (actual + called))),
        "confusion": confusion.tolist(),
    }


def summarise(trials: list[Figures]) -> Figures:
    """Each metric's mean, its standard deviation (None for one trial) and the summed confusion matrix."""
    names = [name for name in trials[0] if name != "confusion"]
    series = {name: [trial[name] for trial in trials if trial[name] is not None] for name in names}
    return {
        **{name: float(np.mean(values)) if values else None for name, values in series.items()},
        "std": {name: float(np.std(values, ddof=1)) if values[1:] else None for name, values in series.items()},
        "confusion": np.sum([trial["confusion"] for trial in trials], axis=0).tolist(),
        "trials": trials,
    }


def _auroc(positive: np.ndarray, scores: np.ndarray) -> float:
    n = np.count_nonzero(positive)
    return float((rankdata(scores)[positive].mean() - (n + 1) / 2) / (len(scores) - n))


BINS = 10


class Reliability(NamedTuple):
    """For each bin of probabilities: their mean, how often they came true, and the bin's share of the weight."""

    said: np.ndarray
    happened: np.ndarray
    share: np.ndarray

    @property
    def error(self) -> float:
        """The expected calibration error."""
        return float(self.share @ np.abs(self.said - self.happened))


def reliability(truth: np.ndarray, probabilities: np.ndarray, came_true: np.ndarray) -> Reliability:
    """Bins hold equal numbers of rows, except that equal probabilities stay together. Classes weigh the same."""
    edges = np.quantile(probabilities, np.arange(1, BINS) / BINS, method="inverted_cdf")
    bins = np.unique(np.searchsorted(edges, probabilities), return_inverse=True)[1]
    weights = 1 / np.bincount(truth)[truth]
    total, said, happened = (np.bincount(bins, weights * values) for values in (1, probabilities, came_true))
    return Reliability(said / total, happened / total, total / total.sum())
