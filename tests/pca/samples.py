"""Data with a known structure, and the plain NumPy answers for it."""

import tracemalloc

import numpy as np

from embedstore._arrays.lazy import Block, Join, LazyFeature, Ones, as_lazy


class Ragged(LazyFeature):
    """Padded sequences that repeat, yielded as a store does: out of order, with the padding left out."""

    def __init__(self, items, lengths, index):
        self.items, self.lengths, self.index = items, lengths, index
        self.shape, self.dtype = (len(index), *items.shape[1:]), items.dtype
        self.passes = 0

    def blocks(self):
        self.passes += 1
        lengths = self.lengths[self.index]
        for length in np.unique(lengths[lengths > 0]):
            rows = np.flatnonzero(lengths == length)[::-1]
            values = self.items[self.index[rows], :length].reshape(len(rows), -1)
            yield Block(rows, slice(0, values.shape[1]), values)

    def _take(self, rows):
        return Ragged(self.items, self.lengths, self.index[rows])

    def distinct(self):
        unique, inverse = np.unique(self.index, return_inverse=True)
        return Ragged(self.items, self.lengths, unique), inverse


def ragged(n_rows=90, n_items=60, length=12, width=40, dtype=np.float16, mean=0, seed=0):
    random = np.random.default_rng(seed)
    lengths = random.integers(0, length - 1, n_items)
    items = decaying(n_items * length, width, seed=seed).reshape(n_items, length, width) + mean
    items[np.arange(length) >= lengths[:, None]] = 0
    return Ragged(items.astype(dtype), lengths, random.permutation(n_rows) % n_items)


def decaying(n_rows, n_columns, seed=0, rate=0.8):
    """Rows whose principal components are well apart."""
    random = np.random.default_rng(seed)
    rank = min(n_rows, n_columns, 60)
    return (random.normal(size=(n_rows, rank)) * rate ** np.arange(rank)) @ random.normal(size=(rank, n_columns))


def flat(X):
    return np.asarray(X).astype(np.float64).reshape(len(X), -1)


def svd_pca(X, k, standardize=False):
    """Scores, components and variances from a full SVD, with scikit-learn's signs."""
    centred = flat(X) - flat(X).mean(axis=0)
    if standardize:
        centred /= np.where(centred.std(axis=0) > 1e-12, centred.std(axis=0), 1)
    _, singular, axes = np.linalg.svd(centred, full_matrices=False)
    axes = axes[:k] * np.sign(axes[np.arange(k), np.abs(axes[:k]).argmax(axis=1)])[:, None]
    return centred @ axes.T, axes, singular**2 / (len(X) - 1)


def assert_close(actual, expected, tolerance=1e-4):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * np.abs(expected).max())


def peak_bytes(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def token_reference(X, k):
    """Each real token's scores under a full SVD of them all, with zeros for padding."""
    X = np.asarray(X).astype(np.float64)
    real = X.any(axis=-1)
    expected = np.zeros((*X.shape[:-1], k))
    expected[real] = svd_pca(X[real], k)[0]
    return expected


FEATURES = {
    "dense": lambda: as_lazy(decaying(90, 700).astype(np.float32)),
    "ids": lambda: as_lazy(np.random.default_rng(0).integers(0, 32000, (90, 50), np.int32)),
    "large mean": lambda: as_lazy((decaying(90, 300) + 1e4).astype(np.float32)),
    "padded": lambda: ragged(mean=3),
    "join": lambda: Join([ragged(n_items=20, seed=1), Ones(90, 7), ragged(n_items=80), ragged(seed=2)]),
}
