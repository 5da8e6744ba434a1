"""A feature's rows as float32 vectors whose products give cosines."""

import numpy as np

from .._arrays.floats import as_float32
from .._arrays.lazy import LazyFeature, whole_rows
from .._errors import InputError
from ..store._store import Store

# Between these, a vector's squared length is accurate in float32.
_LEAST_SQUARE, _GREATEST_SQUARE = 1e-30, 1e30


def real_feature(store: Store, feature: str) -> LazyFeature:
    """``store[feature]``, unless its values have no cosine."""
    X = store[feature]
    if X.dtype.kind == "c":
        raise InputError(f"'{feature}' holds complex numbers. Store their real and imaginary parts side by side.")
    return X


def with_scales(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Float32 vectors in the directions of ``values``, and the factors that give them length 1, or 0 for zeros."""
    with np.errstate(over="ignore"):
        vectors = as_float32(values)
        squares = np.vecdot(vectors, vectors)
    extreme = np.flatnonzero((squares < _LEAST_SQUARE) | (squares > _GREATEST_SQUARE))
    if len(extreme := extreme[values[extreme].any(axis=1)]):
        vectors, wide = vectors.copy(), values[extreme].astype(np.float64)
        vectors[extreme] = wide / np.abs(wide).max(axis=1, keepdims=True)
        squares = np.vecdot(vectors, vectors)
    return vectors, np.divide(1, np.sqrt(squares), out=np.zeros_like(squares), where=squares > 0)


def unit(values: np.ndarray) -> np.ndarray:
    """The rows of ``values`` as float32 vectors of length 1. A row of zeros stays as it is."""
    vectors, scales = with_scales(values)
    return vectors * scales[:, None]


def read_units(X: LazyFeature) -> np.ndarray:
    """All the rows of ``X`` in memory, as :func:`unit` gives them."""
    units = np.empty((len(X), X.n_columns), np.float32)
    for rows, values in whole_rows(X):
        units[rows] = unit(values)
    return units
