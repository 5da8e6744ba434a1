"""What the tree judges share: scikit-learn grows the trees on dense columns, and their nodes are kept."""

from abc import abstractmethod
from numbers import Real
from typing import Any

import numpy as np
from scipy.special import log_softmax

from embedstore._arrays.lazy import LazyFeature
from embedstore._arrays.moments import column_moments
from embedstore._arrays.ranges import format_size
from embedstore.errors import InputError

from .base import Judge, Rows, Seed, generator, memory_budget
from .nodes import Nodes, dense_columns
from .state import State


class Trees(Judge):
    """A subclass gives ``_grow`` and ``_node_count``. Columns that never vary, such as padding, take no memory."""

    min_samples_leaf: int
    memory: int | str
    random_state: Seed

    def predict_proba(self, X: Rows) -> np.ndarray:
        """Probabilities ``(n, n_classes)``. With balanced class weights they assume even odds."""
        return np.exp(self._class_scores(X))

    @abstractmethod
    def _grow(
        self, dense: np.ndarray, codes: np.ndarray, weights: np.ndarray, groups: np.ndarray, rng: np.random.Generator
    ) -> tuple[list[Any], list[np.ndarray]]:
        """scikit-learn's ``tree_`` objects, and the values of each one's nodes. ``weights`` are by row."""

    @abstractmethod
    def _node_count(self, n_rows: int, n_classes: int) -> int:
        """Roughly how many nodes a fit makes."""

    def _logits(self, sums: np.ndarray) -> np.ndarray:
        return sums

    def _check_options(self) -> None:
        super()._check_options()
        self._require("min_samples_leaf", whole=True, below=2**31)

    def _require_share(self, name: str) -> None:
        value = getattr(self, name)
        if value != "sqrt" and not (isinstance(value, Real) and 0 < float(value) <= 1):
            raise InputError(f"{name} must be sqrt or a share of the columns, above 0 and up to 1, not {value!r}.")

    def _bytes_needed(self, n_rows: int, n_columns: int, n_classes: int) -> int:
        # The rows are held twice while some are held out, and the nodes both by scikit-learn and by us.
        return 8 * n_rows * (n_columns + 4 * n_classes) + self._node_count(n_rows, n_classes) * (128 + 24 * n_classes)

    def _fit(self, X: LazyFeature, codes: np.ndarray, weights: np.ndarray, groups: np.ndarray) -> None:
        varying = np.flatnonzero(column_moments(X).variance)
        columns = varying if len(varying) else np.zeros(1, np.intp)
        need, memory = self._bytes_needed(len(X), len(columns), len(weights)), memory_budget(self.memory)
        if need > memory:
            raise InputError(
                f"{type(self).__name__} needs its rows dense, and {len(X):,} rows of {len(columns):,} varying columns "
                f"take {format_size(need)} with the trees, over the {format_size(memory)} allowed. "
                "Reduce the feature, as with --pca 100, or raise --memory."
            )
        by_row = weights[codes] / weights[codes].mean()
        trees, values = self._grow(dense_columns(X, columns), codes, by_row, groups, generator(self.random_state))
        self._nodes = Nodes.of(trees, values, columns)

    def _scores(self, X: LazyFeature) -> np.ndarray:
        return log_softmax(self._logits(self._nodes.sums(X)), axis=1)

    def _state(self) -> State:
        return self._nodes.state()

    def _restore(self, state: State) -> None:
        self._nodes = Nodes.restored(state)


def columns_per_split(max_features: str | float) -> str | float:
    """As scikit-learn takes it, for whom a whole 1 would mean one column."""
    return max_features if isinstance(max_features, str) else float(max_features)
