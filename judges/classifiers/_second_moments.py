"""The sums of products from which linear models work, read once for all the splits, penalties and targets."""

import threading

import numpy as np

from embedstore._arrays.cache import cached
from embedstore._arrays.lazy import LazyFeature, whole_rows
from embedstore._arrays.moments import Scatter, gathered
from embedstore._arrays.threads import cpu_count, map_ahead, one_blas_thread

from ._rows import SharedRows
from ._scaling import WIDE

_COSTLY = 10**9  # multiplications; fewer are done again sooner than they are stored
_MOST_SPLITS = 5  # that decide the sections. Each section takes a pass, and later splits may cut through them.
_computing = threading.Lock()  # so that fits which start together do not each compute the same section


class WithMoments(SharedRows):
    """Rows of a feature that is cut into sections, so that the training rows of a split are a few whole ones.

    Each section's moments are kept in the cache. A fit adds up those of its own rows, and so sees no test row.
    """

    def __init__(self, whole: LazyFeature, sections: np.ndarray, rows: np.ndarray) -> None:
        super().__init__(whole, rows)
        self._sections = sections

    def _take(self, rows: np.ndarray) -> LazyFeature:
        return WithMoments(self._whole, self._sections, self.rows[rows])

    def sections(self) -> list[np.ndarray]:
        """For each section, the places of its rows among these."""
        own = self._sections[self.rows]
        return [np.flatnonzero(own == section) for section in np.unique(own)]


def sharing_moments(X: LazyFeature, training_rows: list[np.ndarray]) -> LazyFeature:
    """``X``, made to share its moments among splits that train on these rows, if that is worth the disk."""
    if X.n_columns > WIDE or len(X) < 16 * X.n_columns or len(X) * X.n_columns**2 < _COSTLY or not X.fingerprint():
        return X
    sections = np.zeros(len(X), np.int8)
    for bit, rows in enumerate(training_rows[:_MOST_SPLITS]):
        sections[rows] += 1 << bit
    return WithMoments(X, sections, np.arange(len(X)))


def scatter_of(X: LazyFeature, weights: np.ndarray | None = None) -> Scatter:
    """The mean and scatter matrix of the rows."""
    if weights is not None or not isinstance(X, WithMoments):
        return _read_scatter(X, weights)

    def section(places: np.ndarray) -> tuple[int, np.ndarray, np.ndarray]:
        def compute() -> np.ndarray:
            scatter = _read_scatter(rows, None)
            return np.vstack([scatter.mean, scatter.matrix])

        rows = X.take(places)
        both = cached(("scatter", rows.fingerprint()), (X.n_columns + 1, X.n_columns), np.float64, compute)
        return len(rows), both[0], both[1:]

    total = Scatter(X.n_columns)
    with _computing, one_blas_thread():
        for moments in map_ahead(section, X.sections(), min(cpu_count(), 4)):
            total.merge(*moments)
    return total


def _read_scatter(X: LazyFeature, weights: np.ndarray | None) -> Scatter:
    # Float32 products are twice as fast, and over so many rows their rounding averages out.
    single = X.dtype in (np.float16, np.float32) and len(X) * X.n_columns**2 > _COSTLY and len(X) > 4 * X.n_columns
    scatter = Scatter(X.n_columns, np.float32 if single else np.float64)
    if weights is None:
        for values in gathered((values for _, values in whole_rows(X)), 3 * X.n_columns):
            scatter.add(values)
    else:
        for rows, values in whole_rows(X):
            scatter.add(values, weights[rows])
    return scatter
