"""The sums of products from which linear models work, read once for all the splits, penalties and targets."""

import threading

import numpy as np
import xxhash

from embedstore._arrays.cache import read_cached, write_cached
from embedstore._arrays.lazy import BLOCK_BYTES, LazyFeature, as_lazy, gathered, whole_rows
from embedstore._arrays.moments import Scatter
from embedstore._arrays.products import add_weighted_rows
from embedstore._arrays.threads import cpu_count, map_ahead, one_blas_thread

from ._rows import SharedRows
from ._scaling import WIDE, Scaler

_COSTLY = 10**9  # multiplications; fewer are done again sooner than they are stored
_BATCH = 3 << 20  # values; each batch costs an update of the whole matrix
_MOST_SPLITS = 5  # that decide the sections. Each section takes a pass, and later splits may cut through them.
_computing = threading.Lock()  # so that fits which start together do not each compute the same section


class WithMoments(SharedRows):
    """Rows of a feature that is cut into sections, so that the training rows of a split are a few whole ones.

    ``shared`` is each row's section, whose moments are kept in the cache. A fit adds up only those of its own rows.
    """


def sharing_moments(X: LazyFeature, training_rows: list[np.ndarray]) -> LazyFeature:
    """``X``, made to share its moments among splits that train on these rows, if that is worth the disk."""
    if X.n_columns > WIDE or len(X) < 16 * X.n_columns or len(X) * X.n_columns**2 < _COSTLY or not X.fingerprint():
        return X
    sections = np.zeros(len(X), np.int8)
    for bit, rows in enumerate(training_rows[:_MOST_SPLITS]):
        sections[rows] += 1 << bit
    return WithMoments(X, sections, np.arange(len(X)))


def second_moments(
    X: LazyFeature, weights: np.ndarray | None = None, y: np.ndarray | None = None
) -> tuple[Scatter, np.ndarray]:
    """The rows' mean and scatter matrix, and the sum of the centred rows times any centred target ``y``."""
    y = np.zeros(len(X)) if y is None else y
    if weights is not None or not isinstance(X, WithMoments):
        return _read(X, weights, y)
    sections = [np.flatnonzero(X.shared[X.rows] == section) for section in np.unique(X.shared[X.rows])]
    total, means, products = Scatter(X.n_columns), [], np.zeros(X.n_columns)
    with _computing, one_blas_thread():
        found = map_ahead(lambda places: _section(X.take(places), y[places]), sections, min(cpu_count(), 4))
        for places, (mean, matrix, own) in zip(sections, found, strict=True):
            total.merge(len(places), mean, matrix)
            products += own
            means.append(mean)
    return total, products + [(y[places] - y.mean()).sum() for places in sections] @ (means - total.mean)


def _section(X: LazyFeature, y: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A section's mean, scatter matrix and products with ``y``. A new target finds the first two in the cache."""
    key, width = ("second moments", X.fingerprint()), X.n_columns
    target_key = (*key, xxhash.xxh3_128_hexdigest(y.tobytes()))
    both = read_cached(key, (1 + width, width), float)
    products = read_cached(target_key, (width,), float) if y.any() else np.zeros(width)
    if both is None:
        scatter, products = _read(X, None, y)
        write_cached(key, both := np.vstack([scatter.mean, scatter.matrix]))
        write_cached(target_key, products)
    elif products is None:
        write_cached(target_key, products := Scaler(both[0], 1).weighted_sums(X, (y - y.mean())[:, None])[:, 0])
    return both[0], both[1:], products


def _read(X: LazyFeature, weights: np.ndarray | None, y: np.ndarray) -> tuple[Scatter, np.ndarray]:
    # Float32 products are twice as fast, and over so many rows their rounding averages out.
    single = X.dtype in (np.float16, np.float32) and len(X) * X.n_columns**2 > _COSTLY and len(X) > 4 * X.n_columns
    scatter, products = Scatter(X.n_columns, np.float32 if single else np.float64), np.zeros(X.n_columns)
    y = (y - np.average(y, weights=weights)) * (1 if weights is None else weights)
    for rows, values in gathered(whole_rows(X, BLOCK_BYTES), _BATCH // X.n_columns):
        scatter.add(values, None if weights is None else weights[rows])
        if y.any():
            add_weighted_rows(products[None], y[rows, None], as_lazy(values))
    return scatter, products - y.sum() * scatter.mean
