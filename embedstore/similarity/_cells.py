"""An inverted-file index, for features with too many rows to compare every pair.

K-means divides the space into cells, and each row is listed in its nearest few. Two rows that are alike then
nearly always share a cell, so it is enough to compare the rows within each cell.
"""

import math
import warnings

import numpy as np
from scipy.sparse import csr_array
from sklearn.cluster import k_means
from sklearn.exceptions import ConvergenceWarning

from .._arrays.lazy import LazyFeature, row_slices, whole_rows
from ._vectors import read_units, unit

_ROWS_PER_CENTROID = 32  # to train on
_ROUNDS = 3  # of k-means
_SCORED_ROWS = 1024  # against all the centroids at once
_TRIAL_PAIRS = 2000
_RECALL = 0.99  # of the trial pairs, which are the hardest to find: they lie just at the threshold


def cells(X: LazyFeature, threshold: float, most_rows: int) -> list[np.ndarray]:
    """The rows of each cell, in rising order. No more than ``most_rows`` are read into memory at once."""
    random = np.random.default_rng(0)
    # With this many cells, finding the rows' cells takes about as long as comparing the rows within them.
    n_cells = max(1, min(2 * math.isqrt(len(X)), min(len(X), most_rows) // _ROWS_PER_CENTROID))
    sample = read_units(X.take(random.choice(len(X), min(len(X), n_cells * _ROWS_PER_CENTROID), replace=False)))
    pairs = _trial_pairs(sample, threshold, random)
    # Embeddings often share one large direction, which tells no rows apart.
    mean = sample.mean(axis=0)
    sample -= mean
    # The rows that moved a centroid are unusually sure of their cell, so the trial's rows are left out.
    centroids = _centroids(sample[min(_TRIAL_PAIRS, len(sample) // 2) :], n_cells)
    del sample

    n_listings = _listings_needed(*((side - mean) @ centroids.T for side in pairs))
    if n_listings**2 >= n_cells:  # the rows are so alike that the cells would hold every pair, many times over
        return [np.arange(len(X))]
    listed = np.empty((len(X), n_listings), np.int32)
    for rows, values in whole_rows(X):
        for part in row_slices(len(rows), _SCORED_ROWS):
            units = unit(values[part])
            nearest = np.argpartition((mean - units) @ centroids.T, n_listings - 1)[:, :n_listings]
            listed[rows[part]] = np.where(units.any(axis=1, keepdims=True), nearest, n_cells)  # zeros are like nothing
    starts = np.arange(0, listed.size + 1, n_listings, dtype=np.int32 if listed.size < 1 << 31 else np.int64)
    by_cell = csr_array((np.ones(listed.size, bool), listed.ravel(), starts), (len(X), n_cells + 1)).tocsc()
    return np.split(by_cell.indices, by_cell.indptr[1:])[:n_cells]


def _centroids(sample: np.ndarray, n_cells: int) -> np.ndarray:
    """The centroids of spherical k-means. Without their scaling to length 1, a few would draw most of the rows."""
    centroids = unit(sample[:n_cells])
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # some rows may be equal
        for _ in range(_ROUNDS):
            centroids = unit(k_means(sample, n_cells, init=centroids, n_init=1, max_iter=1, tol=0, copy_x=False)[0])
    return centroids


def _trial_pairs(sample: np.ndarray, threshold: float, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The sample's first rows, and for each a twin at the threshold, moved in a direction in which rows differ."""
    rows = sample[:_TRIAL_PAIRS].copy()
    steps = sample[random.integers(len(sample), size=len(rows))] - sample[random.integers(len(sample), size=len(rows))]
    steps = unit(steps - rows * np.vecdot(steps, rows)[:, None])
    return rows, threshold * rows + math.sqrt(1 - threshold**2) * steps


def _listings_needed(first: np.ndarray, second: np.ndarray) -> int:
    """In how many cells each row must be listed for the trial pairs to meet, given both sides' scores for each cell."""
    ranks = [np.argsort(np.argsort(-scores, axis=1), axis=1) for scores in (first, second)]
    return int(np.quantile(np.maximum(*ranks).min(axis=1), _RECALL, method="higher")) + 1
