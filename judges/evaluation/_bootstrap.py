"""Confidence intervals, from a cluster bootstrap over the groups (usually images) of the test rows.

One set of resamples serves every trial and cell. So a row that several trials test counts once, and the difference
between two cells is paired. A resample is a column of weights, and a metric is computed for all of them at once.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

_RESAMPLES = 1000
_MOST_CLUSTERS = 1000
_FEWEST_GROUPS = 10  # with fewer, an interval would promise far more than it keeps

# A metric on the test rows as they are, and then on any resamples. NaN where it is undefined.
Draws = np.ndarray


class Resamples(NamedTuple):
    """Each row's cluster, and how often each cluster counts: once in the first column, then in each resample."""

    clusters: np.ndarray
    weights: np.ndarray

    def take(self, rows: np.ndarray) -> "Resamples":
        return Resamples(self.clusters[rows], self.weights)

    def totals(self, values: np.ndarray, bins: np.ndarray, n_bins: int) -> np.ndarray:
        """Return draws ``(n_bins, ...)`` of the sum of the rows' ``values`` in each bin."""
        return csr_array((values.astype(float), (bins, self.clusters)), (n_bins, len(self.weights))) @ self.weights

    def means(self, values: np.ndarray, bins: np.ndarray, n_bins: int) -> np.ndarray:
        """Return draws ``(n_bins, ...)`` of the mean of the rows' ``values`` in each bin."""
        return ratio(self.totals(values, bins, n_bins), self.totals(np.ones(len(bins)), bins, n_bins))

    def mean(self, values: np.ndarray) -> Draws:
        return self.means(values, np.zeros_like(self.clusters), 1)[0]


def resample(groups: np.ndarray, tested: np.ndarray, seed: int) -> Resamples:
    """Draw, with replacement, the groups of the rows ``tested``. ``groups`` numbers every row's group.

    Past ``_MOST_CLUSTERS``, groups are dealt at random into that many clusters, which are drawn instead. A sum of
    independent groups is as good a unit as one, and the cost then stops growing.
    """
    rng = np.random.default_rng([seed, 4])
    shuffled = rng.permutation(np.flatnonzero(np.bincount(groups[tested])))
    n = min(len(shuffled), _MOST_CLUSTERS)
    clusters = np.zeros(groups.max() + 1, np.intp)
    clusters[shuffled] = np.arange(len(shuffled)) % n
    drawn = [np.bincount(rng.integers(n, size=n), minlength=n) for _ in range(_RESAMPLES) if n >= _FEWEST_GROUPS]
    return Resamples(clusters[groups], np.column_stack([np.ones(n), *drawn]))


def estimate(draws: Draws) -> float | None:
    """Return the metric on the test rows as they are, or None where it is undefined."""
    return None if np.isnan(draws[0]) else float(draws[0])


def interval(draws: Draws) -> list[float] | None:
    """Return the bounds of the middle 95% of the resamples, or None where there are none."""
    resampled = draws[1:][np.isfinite(draws[1:])]
    return np.quantile(resampled, [0.025, 0.975]).tolist() if len(resampled) and np.isfinite(draws[0]) else None


def mean_of_defined(draws: np.ndarray | list[Draws]) -> Draws:
    """Return the mean over the first axis, leaving out NaN. Unlike ``nanmean``, it does not warn if all are NaN."""
    return ratio(np.nansum(draws, axis=0), np.isfinite(draws).sum(axis=0))


def ratio(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    """Return the quotient, or NaN where there is nothing to divide by."""
    return numerator / np.where(denominator > 0, denominator, np.nan)
