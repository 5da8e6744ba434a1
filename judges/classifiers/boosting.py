"""The gradient boosting judge, stopped early on groups held out of its training rows."""

from typing import Any

import numpy as np
from scipy.special import log_softmax
from sklearn.ensemble import GradientBoostingClassifier

from .base import DEFAULT_MEMORY, ClassWeight, Seed
from .dnn import hold_out
from .trees import Trees, columns_per_split

ROWS_PER_TREE = 10_000  # at most, so that a round's time hardly grows with the table


class GradientBoosting(Trees):
    """scikit-learn's ``GradientBoostingClassifier``. Each tree draws at most 10,000 rows.

    ``validation_fraction`` of the ``groups`` given to ``fit`` are held out. Training stops after ``n_estimators``
    rounds, or ``patience`` without a gain on them, and keeps the best ``n_estimators_``. With more than two classes a
    round grows a tree for each. ``max_features`` and the memory are as in ``RandomForest``.
    """

    def __init__(
        self,
        n_estimators: int = 300,
        *,
        learning_rate: float = 0.1,
        max_depth: int = 4,
        max_features: str | float = "sqrt",
        min_samples_leaf: int = 5,
        patience: int = 20,
        validation_fraction: float = 0.1,
        class_weight: ClassWeight = "balanced",
        memory: int | str = DEFAULT_MEMORY,
        random_state: Seed = 0,
    ) -> None:
        self.n_estimators = n_estimators
        self.learning_rate = learning_rate
        self.max_depth = max_depth
        self.max_features = max_features
        self.min_samples_leaf = min_samples_leaf
        self.patience = patience
        self.validation_fraction = validation_fraction
        self.class_weight = class_weight
        self.memory = memory
        self.random_state = random_state

    def _check_options(self) -> None:
        super()._check_options()
        self._require("n_estimators", whole=True, below=100_000)
        self._require("learning_rate", below=10)
        self._require("max_depth", whole=True, below=32)
        self._require_share("max_features")
        self._require("patience", whole=True)
        self._require("validation_fraction", below=1)

    def _node_count(self, n_rows: int, n_classes: int) -> int:
        leaves = min(2**self.max_depth, 1 + n_rows // self.min_samples_leaf)
        return 2 * leaves * self.n_estimators * (1 if n_classes == 2 else n_classes)

    def _grow(
        self, dense: np.ndarray, codes: np.ndarray, weights: np.ndarray, groups: np.ndarray, rng: np.random.Generator
    ) -> tuple[list[Any], list[np.ndarray]]:
        train, validation = hold_out(codes, groups, self.validation_fraction, rng)
        model = GradientBoostingClassifier(
            n_estimators=self.n_estimators,
            learning_rate=self.learning_rate,
            max_depth=self.max_depth,
            max_features=columns_per_split(self.max_features),
            min_samples_leaf=self.min_samples_leaf,
            subsample=min(1.0, ROWS_PER_TREE / len(train)),
            init="zero",
            random_state=int(rng.integers(2**31)),
        )
        watch = _Watch(dense[validation], codes[validation], weights[validation], len(self.classes_), self.patience)
        model.fit(dense[train], codes[train], weights[train], monitor=watch)
        self.n_estimators_ = int(np.argmin(watch.losses)) + 1
        rounds = model.estimators_[: self.n_estimators_]
        # Of two classes, only the second has trees.
        steps = np.tile(np.eye(len(self.classes_))[-rounds.shape[1] :] * self.learning_rate, (len(rounds), 1))
        trees = [estimator.tree_ for estimator in rounds.flat]
        return trees, [tree.value[:, 0] * step for tree, step in zip(trees, steps, strict=True)]


class _Watch:
    """Called after each round: notes the log loss on the held-out rows, and says when to stop."""

    def __init__(self, X: np.ndarray, codes: np.ndarray, weights: np.ndarray, n_classes: int, patience: int) -> None:
        self._X, self._codes, self._weights, self._patience = X, codes, weights, patience
        self._logits = np.zeros((len(X), n_classes))
        self.losses: list[float] = []

    def __call__(self, number: int, model: GradientBoostingClassifier, _: object) -> bool:
        steps = np.column_stack([tree.predict(self._X, check_input=False) for tree in model.estimators_[number]])
        self._logits[:, -steps.shape[1] :] += model.learning_rate * steps
        self.losses.append(-self._weights @ log_softmax(self._logits, axis=1)[np.arange(len(steps)), self._codes])
        return number - int(np.argmin(self.losses)) >= self._patience
