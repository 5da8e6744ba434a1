"""What classifiers read on each split of a feature: the feature itself, or its scores under that split's PCA.

A wide feature's Gram matrix serves all splits, as a narrow one's second moments do. Those and the scores are kept
between runs, in the cache on disk.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import xxhash

from embedstore import IncrementalPCA
from embedstore._arrays.cache import cached
from embedstore._arrays.lazy import LazyFeature
from embedstore._arrays.moments import column_moments, rescaled
from embedstore.pca._gram import gram_matrix, pca_scores
from embedstore.pca._solvers import choose_solver

from ..classifiers._rows import WithGram
from ..classifiers._scaling import FAR, WIDE, kernel_bytes
from ..classifiers._second_moments import sharing_moments

_GRAM_WORKSPACE = 256_000_000
_USUAL_COMPONENTS = 100  # always taken from a Gram matrix, so that one cache entry serves every smaller size


@dataclass(eq=False)
class SplitFeatures:
    """The feature ``X``, for splits that train on each of ``training_rows`` and for PCAs of up to ``max(sizes)``.

    Making one reads next to nothing: the work is done on first use. ``free_memory`` is what the Gram matrix leaves
    of ``memory`` for the classifiers.
    """

    X: LazyFeature
    training_rows: list[np.ndarray]
    n_classes: int
    sizes: list[int]
    standardize: bool
    memory: int
    classifiers_use_gram: bool

    def __post_init__(self) -> None:
        X, counts = self.X, [len(rows) for rows in self.training_rows]
        for part in X.parts():
            next(iter(part.blocks()), None)  # an unfinished feature says so now
        left = self.memory - 8 * len(X) ** 2
        wanted = X.n_columns > WIDE and (self.classifiers_use_gram or bool(self.sizes))
        self._has_gram = wanted and kernel_bytes(max(counts), X.n_columns, self.n_classes) <= left
        self.free_memory = left if self._has_gram else self.memory
        self._workspace = min(self.free_memory, _GRAM_WORKSPACE)  # it sets the rounding of sums, so cache keys hold it

        self.n_components, self._solver = max(self.sizes, default=0), "shared gram"
        if self._has_gram and not self.standardize:
            self.n_components = max(self.n_components, min(_USUAL_COMPONENTS, *counts))
        elif self.sizes:
            self._solver = choose_solver("auto", max(counts), X.n_columns, self.n_components, self.free_memory)
        self.scores_are_approximate = self._solver == "randomized"

    def unreduced(self, with_gram: bool) -> LazyFeature:
        """The feature itself, carrying its Gram matrix if that is wanted and has room, or else its splits' moments."""
        return WithGram(self.X, self._gram, np.arange(len(self.X))) if with_gram and self._has_gram else self._shared

    @cached_property
    def _shared(self) -> LazyFeature:
        return sharing_moments(self.X, self.training_rows)

    def scores(self, train: np.ndarray) -> np.ndarray:
        """Every row's float32 scores ``(n, n_components)`` under the PCA of the rows ``train``."""
        shared, memory = self._solver == "shared gram", self.free_memory

        def compute() -> np.ndarray:
            if shared:
                return pca_scores(self._gram, train, self.n_components)
            pca = IncrementalPCA(self.n_components, standardize=self.standardize, solver=self._solver, memory=memory)
            return pca.fit(self.X.take(train)).transform(self.X)

        method = (self._solver, self.standardize, self._workspace if shared else memory)
        key = ("scores", self.X.fingerprint(), xxhash.xxh3_64_hexdigest(train.tobytes()), method)
        return cached(key, (len(self.X), self.n_components), np.float32, compute)

    @cached_property
    def _gram(self) -> np.ndarray:
        """The Gram matrix. Rows far from zero are centred first, which changes no split's result but its rounding."""

        def compute() -> np.ndarray:
            gram = gram_matrix(self.X, self._workspace)
            centre = gram.mean()
            if centre <= FAR * (gram.diagonal().mean() - centre):
                return gram
            del gram
            return gram_matrix(rescaled(self.X, column_moments(self.X), standardize=False), self._workspace)

        return cached(("gram", self.X.fingerprint(), self._workspace), (len(self.X),) * 2, np.float64, compute)
