"""The random forest judge."""

from typing import Any

import numpy as np
from sklearn.ensemble import RandomForestClassifier

from .base import DEFAULT_MEMORY, ClassWeight, Seed
from .trees import Trees, columns_per_split

ROWS_PER_TREE = 20_000  # at most, so that the time and the saved file stop growing with the table
LEAST_SHARE = 1e-3  # keeps the log-odds finite where every tree agrees


class RandomForest(Trees):
    """scikit-learn's ``RandomForestClassifier``. Each tree draws at most 20,000 rows.

    ``max_features`` is the share of the columns that a split may choose from, or ``"sqrt"``. The varying
    columns are made dense: ``8 * n_rows * n_columns`` bytes.
    """

    def __init__(
        self,
        n_estimators: int = 200,
        *,
        max_features: str | float = "sqrt",
        min_samples_leaf: int = 5,
        class_weight: ClassWeight = "balanced",
        memory: int | str = DEFAULT_MEMORY,
        random_state: Seed = 0,
    ) -> None:
        self.n_estimators = n_estimators
        self.max_features = max_features
        self.min_samples_leaf = min_samples_leaf
        self.class_weight = class_weight
        self.memory = memory
        self.random_state = random_state

    def _check_options(self) -> None:
        super()._check_options()
        self._require("n_estimators", whole=True, below=100_000)
        self._require_share("max_features")

    def _node_count(self, n_rows: int, n_classes: int) -> int:
        return self.n_estimators * (1 + min(n_rows, ROWS_PER_TREE) // self.min_samples_leaf)

    def _grow(
        self, dense: np.ndarray, codes: np.ndarray, weights: np.ndarray, groups: np.ndarray, rng: np.random.Generator
    ) -> tuple[list[Any], list[np.ndarray]]:
        model = RandomForestClassifier(
            self.n_estimators,
            max_features=columns_per_split(self.max_features),
            min_samples_leaf=self.min_samples_leaf,
            max_samples=min(len(dense), ROWS_PER_TREE),
            random_state=int(rng.integers(2**31)),
        )
        trees = [estimator.tree_ for estimator in model.fit(dense, codes, weights).estimators_]
        return trees, [tree.value[:, 0] / len(trees) for tree in trees]

    def _logits(self, sums: np.ndarray) -> np.ndarray:
        return np.log(sums + LEAST_SHARE)
