"""The first stage of two-stage PCA: one projection for every token of a sequence."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from .._arrays.floats import as_float32, zero_rows
from .._arrays.lazy import LazyFeature, gathered, row_slices
from .._arrays.moments import Scatter
from .._errors import InputError
from ._solvers import Decomposition, solve_covariance

_PIECE = 1 << 18  # values projected at once, so that they stay in the cache


def fit_tokens(batches: Iterable[np.ndarray], n_components: int) -> Decomposition:
    """Return the exact PCA of batches of real tokens, each of shape ``(n_tokens, width)``, in one pass."""
    scatter = None
    for (batch,) in gathered(zip(batches)):
        if scatter is None:
            # Float32 products are twice as fast, and still far finer than float16 values.
            scatter = Scatter(batch.shape[1], np.float32 if batch.dtype == np.float16 else np.float64)
        scatter.add(batch)
    if scatter is None or scatter.count < n_components:
        raise InputError(
            f"{scatter.count if scatter else 0:.0f} real tokens cannot give {n_components} components. "
            "Ask for fewer, or add rows."
        )
    fitted = solve_covariance(scatter, n_components, standardize=False)
    # The projection is stored and applied in float32.
    return replace(fitted, mean=fitted.mean.astype(np.float32), components=fitted.components.astype(np.float32))


def project_tokens(values: np.ndarray, fitted: Decomposition) -> np.ndarray:
    """Project ``(..., width)`` values to float32 ``(..., k)``. All-zero tokens are padding, and stay zero."""
    tokens, axes = values.reshape(-1, values.shape[-1]), np.ascontiguousarray(fitted.components.T)
    result = np.empty((len(tokens), fitted.n_components), np.float32)
    for rows in row_slices(len(tokens), _PIECE // values.shape[-1]):
        piece = as_float32(tokens[rows]) if tokens.dtype == np.float16 else tokens[rows]
        result[rows] = (piece - fitted.mean) @ axes
    result[zero_rows(tokens)] = 0
    return result.reshape(*values.shape[:-1], fitted.n_components)


def real_tokens(X: LazyFeature) -> Iterator[np.ndarray]:
    """Yield the tokens of an ``(n, length, width)`` feature in batches, without those that are all zero."""
    for block in X.blocks():
        tokens = block.values.reshape(-1, X.shape[-1])
        padding = zero_rows(tokens)
        yield np.delete(tokens, padding, axis=0) if len(padding) else tokens
