"""Resampling the test images. One draw serves every trial and cell, so repeats count once and cells pair up."""

import numpy as np
from scipy.sparse import csr_array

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
