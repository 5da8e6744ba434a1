"""Two coordinates for a sample of rows, to look at. No judge learns from them."""

import numpy as np

from embedstore._arrays.lazy import LazyFeature
from embedstore.pca.gram import gram_matrix, pca_scores

MOST_POINTS = 1000
WORKSPACE = 64_000_000


def sample_in_two_dimensions(X: LazyFeature, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Rows in random order, and their first two principal components with each part of a join at one variance."""
    rows = np.random.default_rng([seed, 5]).permutation(len(X))[:MOST_POINTS]
    total = np.zeros((len(rows), len(rows)))
    for part in X.take(rows)._parts():
        gram = gram_matrix(part, WORKSPACE)
        variance = gram.diagonal().mean() - gram.mean()
        if variance > 1e-12 * gram.mean():  # a view's separator has none
            total += gram / variance
    return rows, pca_scores(total, np.arange(len(rows)), 2)
