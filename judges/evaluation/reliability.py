"""Whether a judge's probabilities come true as often as they say."""

from typing import NamedTuple

import numpy as np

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
