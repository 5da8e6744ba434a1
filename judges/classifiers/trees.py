"""Fitted trees as plain arrays of nodes, which score rows without scikit-learn's internals.

What the tree judges share: scikit-learn grows the trees on dense columns, and their nodes are kept.

One decision tree, small enough to read.

The random forest judge.

The gradient boosting judge, stopped early on groups held out of its training rows.
"""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, fields
from numbers import Real
from typing import Any, Self

import numpy as np
from scipy.sparse import csr_array
from scipy.special import log_softmax
from sklearn.ensemble import GradientBoostingClassifier, RandomForestClassifier
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils.validation import check_is_fitted

from embedstore._arrays.floats import check_finite
from embedstore._arrays.lazy import LazyFeature, row_chunks
from embedstore._arrays.moments import column_moments
from embedstore._arrays.ranges import format_size
from embedstore.errors import InputError

from ..splitting import hold_out
from .base import DEFAULT_MEMORY, ClassWeight, Judge, Rows, Seed, State, generator, memory_budget

LEAF = -1
VALUES_AT_ONCE = 1 << 21


@dataclass(frozen=True, eq=False)
class Nodes:
    """The nodes of one or more trees, each before its children.

    A row goes ``left`` if its value in ``column``, as a float32, is at most ``threshold``, and otherwise
    ``right``. At a leaf all three are -1. ``values`` is ``(n_nodes, n_classes)``.
    """

    roots: np.ndarray
    column: np.ndarray
    threshold: np.ndarray
    left: np.ndarray
    right: np.ndarray
    values: np.ndarray

    @classmethod
    def of(cls, trees: Sequence[Any], values: Sequence[np.ndarray], columns: np.ndarray) -> Self:
        """From scikit-learn's ``tree_`` objects, which were fitted on these ``columns`` of a feature."""
        sizes = np.array([tree.node_count for tree in trees])
        roots = np.cumsum(sizes) - sizes
        column, threshold, left, right = (
            np.concatenate([getattr(tree, name) for tree in trees])
            for name in ("feature", "threshold", "children_left", "children_right")
        )
        split, shift = left >= 0, np.repeat(roots, sizes)
        column, left, right = (
            np.where(split, numbers, LEAF).astype(np.int32)
            for numbers in (columns[column * split], left + shift, right + shift)
        )
        return cls(roots, column, threshold * split, left, right, np.concatenate(values))

    def state(self) -> State:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @classmethod
    def restored(cls, state: State) -> Self:
        nodes = cls(*(state[field.name] for field in fields(cls)))
        splits = np.flatnonzero(nodes.column != LEAF)
        if (np.minimum(nodes.left, nodes.right)[splits] <= splits).any():  # a walk would never end
            raise ValueError("a node comes before its parent")
        return nodes

    def sums(self, X: LazyFeature) -> np.ndarray:
        """For each row, the ``values`` of the leaves that it reaches, summed over the trees."""
        used = np.unique(self.column[self.column != LEAF])
        n_trees, result = len(self.roots), np.empty((len(X), self.values.shape[1]))
        for rows, piece in row_chunks(X, VALUES_AT_ONCE // (len(used) + 4 * n_trees)):
            leaves = self._leaves(dense_columns(piece, used), used)
            reached = (np.ones(len(leaves)), leaves, np.arange(len(piece) + 1) * n_trees)
            result[rows] = csr_array(reached, (len(piece), len(self.values))) @ self.values
        return result

    def _leaves(self, dense: np.ndarray, used: np.ndarray) -> np.ndarray:
        """Row by row, each tree's leaf. All walks go down a level at a time, and drop out as they end."""
        place, nodes = np.searchsorted(used, self.column), np.tile(self.roots, len(dense))
        walking = np.flatnonzero(self.column[nodes] != LEAF)
        while len(walking):
            at = nodes[walking]
            goes_left = dense[walking // len(self.roots), place[at]] <= self.threshold[at]
            nodes[walking] = at = np.where(goes_left, self.left[at], self.right[at])
            walking = walking[self.column[at] != LEAF]
        return nodes


def dense_columns(X: LazyFeature, columns: np.ndarray) -> np.ndarray:
    """Float32 ``(n, len(columns))``, for column numbers in rising order."""
    dense = np.zeros((len(X), len(columns)), np.float32)
    for rows, span, values in X.blocks():
        check_finite(values)
        start, stop = np.searchsorted(columns, [span.start, span.stop])
        with np.errstate(over="ignore"):
            dense[rows, start:stop] = values[:, columns[start:stop] - span.start]
    if np.isinf(dense).any():
        raise InputError("Trees compare float32 values, and X holds some beyond 3e38. Rescale those columns.")
    return dense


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


class DecisionTree(Trees):
    """scikit-learn's ``DecisionTreeClassifier``, grown best split first, with :meth:`rules` to read it.

    The number of leaves, from 2 to ``max_leaf_nodes``, is the one with the least log loss on
    ``validation_fraction`` of the ``groups`` given to ``fit``. The tree is then grown to that size on all rows.
    With a fraction of 0 nothing is pruned. The varying columns are made dense: ``8 * n_rows * n_columns`` bytes.
    """

    def __init__(
        self,
        max_leaf_nodes: int = 32,
        *,
        min_samples_leaf: int = 5,
        validation_fraction: float = 0.25,
        class_weight: ClassWeight = "balanced",
        memory: int | str = DEFAULT_MEMORY,
        random_state: Seed = 0,
    ) -> None:
        self.max_leaf_nodes = max_leaf_nodes
        self.min_samples_leaf = min_samples_leaf
        self.validation_fraction = validation_fraction
        self.class_weight = class_weight
        self.memory = memory
        self.random_state = random_state

    def rules(self, column_names: Sequence[str] | None = None) -> str:
        """The tree as nested ``if`` and ``else``, with each leaf's class, its weighted share and its training rows.

        Columns are called ``column_names``, or as in the DataFrame that was fitted, or ``x[0]``, ``x[1]``, ...
        """
        check_is_fitted(self)
        names = getattr(self, "feature_names_in_", None) if column_names is None else column_names
        if names is not None and len(names) != self.n_features_in_:
            raise InputError(f"The tree has {self.n_features_in_:,} columns. Give as many names, not {len(names):,}.")
        nodes, lines, waiting = self._nodes, [], [(0, 0, "always:")]
        while waiting:
            node, depth, condition = waiting.pop()
            line, column = "    " * (depth - 1) + condition, nodes.column[node]
            if column == LEAF:
                shares = nodes.values[node]
                lines.append(f"{line} {self.classes_[shares.argmax()]} ({shares.max():.0%}, {self._rows[node]:,} rows)")
                continue
            if depth:
                lines.append(line)
            test = f"if {f'x[{column}]' if names is None else names[column]} <= {nodes.threshold[node]:.6g}:"
            waiting += [(nodes.right[node], depth + 1, "else:"), (nodes.left[node], depth + 1, test)]
        return "\n".join(lines)

    def _check_options(self) -> None:
        super()._check_options()
        self._require("max_leaf_nodes", whole=True, below=2**16)
        self._require("validation_fraction", zero=True, below=1)
        if self.max_leaf_nodes < 2:
            raise InputError("max_leaf_nodes must be 2 or more: one leaf gives every row the same answer.")

    def _node_count(self, n_rows: int, n_classes: int) -> int:
        return 2 * self.max_leaf_nodes

    def _grow(
        self, dense: np.ndarray, codes: np.ndarray, weights: np.ndarray, groups: np.ndarray, rng: np.random.Generator
    ) -> tuple[list[Any], list[np.ndarray]]:
        model = DecisionTreeClassifier(
            criterion="log_loss",
            max_leaf_nodes=self.max_leaf_nodes,
            min_samples_leaf=self.min_samples_leaf,
            random_state=int(rng.integers(2**31)),
        )
        if self.validation_fraction:
            train, validation = hold_out(codes, groups, self.validation_fraction, rng)
            model.fit(dense[train], codes[train], weights[train])
            losses = losses_by_size(model, dense[validation], codes[validation], weights[validation])
            model.set_params(max_leaf_nodes=2 + (int(losses.argmin()) if len(losses) else 0))
        tree = model.fit(dense, codes, weights).tree_
        self._rows = tree.n_node_samples.astype(np.int64)
        return [tree], [class_shares(tree)]

    def _logits(self, sums: np.ndarray) -> np.ndarray:
        return np.log(sums)

    def _state(self) -> State:
        return {**super()._state(), "rows": self._rows}

    def _restore(self, state: State) -> None:
        super()._restore(state)
        self._rows = state["rows"]


def class_shares(tree: Any) -> np.ndarray:
    """At each node, with one more row that is mixed as the root is, so that a small pure leaf is not certain."""
    counts = tree.value[:, 0] * tree.weighted_n_node_samples[:, None] + tree.value[0, 0]
    return counts / counts.sum(axis=1, keepdims=True)


def losses_by_size(model: DecisionTreeClassifier, X: np.ndarray, codes: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The summed log loss on these rows that the tree had when it had 2, 3, ... leaves."""
    tree = model.tree_
    by_class = (codes[:, None] == np.arange(model.n_classes_)) * weights[:, None]
    loss = -((model.decision_path(X).T @ by_class) * np.log(class_shares(tree))).sum(axis=1)
    splits = np.flatnonzero(tree.children_left >= 0)
    splits = splits[np.argsort(tree.children_left[splits])]  # children are numbered as they are made
    return loss[0] + np.cumsum(loss[tree.children_left[splits]] + loss[tree.children_right[splits]] - loss[splits])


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


ROWS_PER_ROUND = 10_000  # at most, so that a round's time hardly grows with the table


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
            subsample=min(1.0, ROWS_PER_ROUND / len(train)),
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
