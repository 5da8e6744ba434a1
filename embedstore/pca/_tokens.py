"""The first stage of two-stage PCA: one projection for every token of a sequence."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from .._arrays.floats import as_float32, zero_rows
from .._arrays.lazy import LazyFeature, gathered, row_slices
from .._arrays.moments import Scatter
from .._errors import InputError
from ._eigen import signed, top_eigenpairs

_PIECE = 1 << 18  # values projected at once, so that they stay in the cache


@dataclass(frozen=True, eq=False)
class TokenProjection:
    """A fitted PCA of tokens: float32 ``mean (width,)``, ``components (k, width)`` and their shares of variance."""

    mean: np.ndarray
    components: np.ndarray
    explained_variance_ratio: np.ndarray

    def apply(self, values: np.ndarray) -> np.ndarray:
        """Project ``(..., width)`` values to float32 ``(..., k)``. All-zero tokens are padding, and stay zero."""
        width = len(self.mean)
        tokens = values.reshape(-1, width)
        result = np.empty((len(tokens), len(self.components)), np.float32)
        axes = np.ascontiguousarray(self.components.T)
        for rows in row_slices(len(tokens), _PIECE // width):
            piece = as_float32(tokens[rows]) if tokens.dtype == np.float16 else tokens[rows]
            result[rows] = (piece - self.mean) @ axes
        result[zero_rows(tokens)] = 0
        return result.reshape(*values.shape[:-1], len(self.components))


def fit_tokens(batches: Iterable[np.ndarray], n_components: int) -> TokenProjection:
    """Return the exact PCA of batches of real tokens, each of shape ``(n_tokens, width)``, in one pass."""
    scatter = None
    for (batch,) in gathered(zip(batches)):
        if scatter is None:
            check_token_dims(n_components, batch.shape[1])
            # Float32 products are twice as fast, and still far finer than float16 values.
            scatter = Scatter(batch.shape[1], np.float32 if batch.dtype == np.float16 else np.float64)
        scatter.add(batch)
    if scatter is None or scatter.count < n_components:
        raise InputError(
            f"{scatter.count if scatter else 0:.0f} real tokens cannot give {n_components} components. "
            "Ask for fewer, or add rows."
        )
    values, vectors = top_eigenpairs(scatter.matrix, n_components)
    ratio = np.maximum(values, 0) / (np.trace(scatter.matrix) or 1)
    return TokenProjection(*(array.astype(np.float32) for array in (scatter.mean, signed(vectors), ratio)))


def check_token_dims(n_components: int, width: int) -> None:
    """Raise InputError if tokens of this width cannot give ``n_components`` components."""
    if not 1 <= n_components <= width:
        raise InputError(f"Tokens of width {width} cannot give {n_components} components. Ask for 1 to {width}.")


def real_tokens(X: LazyFeature) -> Iterator[np.ndarray]:
    """Yield the tokens of an ``(n, length, width)`` feature in batches, without those that are all zero."""
    for block in X.blocks():
        tokens = block.values.reshape(-1, X.shape[-1])
        padding = zero_rows(tokens)
        yield np.delete(tokens, padding, axis=0) if len(padding) else tokens
