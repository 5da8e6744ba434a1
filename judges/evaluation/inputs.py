"""What the judges of one feature read: the feature itself, or each split's PCA scores."""

from functools import cached_property

import numpy as np

from embedstore._arrays.lazy import LazyFeature
from embedstore._arrays.moments import column_moments, rescaled
from embedstore.errors import InputError
from embedstore.pca.estimator import IncrementalPCA
from embedstore.pca.gram import gram_matrix, pca_scores
from embedstore.pca.solvers import choose_solver
from embedstore.store.records import checksum

from ..classifiers.scaling import FAR, WIDE, kernel_bytes
from ..classifiers.with_gram import WithGram
from .cache import cached
from .splits import Split

GRAM_WORKSPACE = 256_000_000
USUAL_COMPONENTS = 100  # always taken from a Gram matrix, so that one cache entry serves every smaller size


class Inputs:
    """Making one checks the request and reads next to nothing. The work is done on first use, and cached."""

    def __init__(
        self,
        name: str,
        X: LazyFeature,
        splits: list[Split],
        sizes: list[int],
        standardize: bool,
        memory: int,
        judges_use_gram: bool = True,
    ) -> None:
        self.name, self.X, self._standardize = name, X, standardize
        for part in X._parts():
            next(iter(part.blocks()), None)  # an unfinished feature says so now

        fewest, most = (pick(len(split.train) for split in splits) for pick in (min, max))
        gram_bytes, n_classes = 8 * len(X) ** 2, int(splits[0].codes.max()) + 1
        wanted = X.n_columns > WIDE and (judges_use_gram or bool(sizes))
        self._has_gram = wanted and gram_bytes + kernel_bytes(most, X.n_columns, n_classes) <= memory
        self.room = memory - gram_bytes * self._has_gram  # what is left for the judges

        self.n_components, limit = max(sizes, default=0), min(fewest, X.n_columns)
        if self.n_components > limit:
            raise InputError(
                f"--pca {self.n_components} is too many for '{name}', which has {X.n_columns:,} columns and "
                f"{fewest:,} training rows in its smallest split. Ask for at most {limit:,}."
            )
        self._solver = "shared gram"
        if self._has_gram and not standardize:
            self.n_components = max(self.n_components, min(USUAL_COMPONENTS, limit))
        elif sizes:
            self._solver = choose_solver("auto", most, X.n_columns, self.n_components, self.room)
        self.scores_are_approximate = self._solver == "randomized"

    def unreduced(self, with_gram: bool) -> LazyFeature:
        return WithGram(self.X, self._gram, np.arange(len(self.X))) if with_gram and self._has_gram else self.X

    def scores(self, train: np.ndarray) -> np.ndarray:
        """Every row's float32 scores ``(n, n_components)`` under the PCA of the rows ``train``."""
        shared = self._solver == "shared gram"

        def compute() -> np.ndarray:
            if shared:
                return pca_scores(self._gram, train, self.n_components)
            pca = IncrementalPCA(
                self.n_components, standardize=self._standardize, solver=self._solver, memory=self.room
            )
            return pca.fit(self.X.take(train)).transform(self.X)

        method = (self._solver, self._standardize, self._workspace if shared else self.room)
        key = ("scores", self.X._fingerprint(), checksum(train), method)
        return cached(key, (len(self.X), self.n_components), np.float32, compute)

    @property
    def _workspace(self) -> int:
        """In the cache keys, since it sets the order of the sums and so their rounding."""
        return min(self.room, GRAM_WORKSPACE)

    @cached_property
    def _gram(self) -> np.ndarray:
        key = ("gram", self.X._fingerprint(), self._workspace)
        return cached(key, (len(self.X),) * 2, np.float64, self._inner_products)

    def _inner_products(self) -> np.ndarray:
        """Of the rows, or of the rows less one vector: centring on a split's training rows gives the same."""
        gram = gram_matrix(self.X, self._workspace)
        centre = gram.mean()
        if centre <= FAR * (gram.diagonal().mean() - centre):
            return gram
        del gram
        return gram_matrix(rescaled(self.X, column_moments(self.X), standardize=False), self._workspace)
