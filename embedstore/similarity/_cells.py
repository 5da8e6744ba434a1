"""An inverted-file index, for features with too many rows to compare every pair.

FAISS's k-means divides the space into cells, and each row is listed in its nearest few. Two rows that are alike then
nearly always share a cell, so it is enough to compare the rows within each cell.
"""

import math

import faiss
import numpy as np

from .._arrays.lazy import LazyFeature
from ._vectors import read_units, unit, whole_rows

_ROWS_PER_CENTROID = 32  # to train on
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
    kmeans = faiss.Kmeans(X.n_columns, n_cells, niter=5, spherical=True, min_points_per_centroid=1)
    # The rows that moved a centroid are unusually sure of their cell, so the trial's rows are left out.
    kmeans.train(sample[min(_TRIAL_PAIRS, len(sample) // 2) :])
    del sample

    centroids = np.asarray(kmeans.centroids)
    n_listings = _listings_needed(*((side - mean) @ centroids.T for side in pairs))
    listed = np.empty((len(X), n_listings), np.int32)
    for rows, values in whole_rows(X):
        units = unit(values)
        nearest = kmeans.index.search(units - mean, n_listings)[1]
        listed[rows] = np.where(units.any(axis=1, keepdims=True), nearest, n_cells)  # zeros are like nothing
    ends = np.cumsum(np.bincount(listed.reshape(-1), minlength=n_cells))
    return np.split(np.argsort(listed, axis=None, kind="stable") // n_listings, ends)[:n_cells]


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
