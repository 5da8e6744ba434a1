"""The tree judges: one readable tree, a random forest, and gradient boosting.

scikit-learn grows the trees on dense columns. Only their nodes are kept, as plain arrays that can be saved and
that score rows without scikit-learn's internals.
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

from embedstore import InputError
from embedstore._arrays.floats import check_finite
from embedstore._arrays.lazy import LazyFeature, row_chunks
from embedstore._arrays.moments import column_moments
from embedstore._arrays.ranges import format_size

from ..training._splitting import hold_out
from ._base import DEFAULT_MEMORY, ClassWeight, ProbabilisticJudge, Seed, State, generator, memory_budget

LEAF = -1
VALUES_AT_ONCE = 1 << 21
ROWS_PER_TREE = 20_000  # at most, in a forest, so that the time and the saved file stop growing with the table
ROWS_PER_ROUND = 10_000  # at most, in boosting, so that a round's time hardly grows with the table
LEAST_SHARE = 1e-3  # keeps a forest's log-odds finite where every tree agrees


class _Trees(ProbabilisticJudge):
    """A judge made of trees. A subclass implements ``_grow`` and ``_node_count``.

    Columns that never vary, such as padding, take no memory.
    """

    min_samples_leaf: int
    memory: int | str
    random_state: Seed

    @abstractmethod
    def _grow(
        self, dense: np.ndarray, codes: np.ndarray, weights: np.ndarray, groups: np.ndarray, rng: np.random.Generator
    ) -> tuple[list[Any], list[np.ndarray]]:
        """Grow the trees. Returns their ``tree_`` objects and their nodes' values. ``weights`` are by row."""

    @abstractmethod
    def _node_count(self, n_rows: int, n_classes: int) -> int:
        """Roughly how many nodes a fit makes."""

    def _logits(self, sums: np.ndarray) -> np.ndarray:
        """The logits for the values of the leaves that a row reaches, summed over the trees."""
        return sums

    def check_options(self) -> None:
        super().check_options()
        self._require("min_samples_leaf", whole=True, below=2**31)

    def bytes_needed(self, n_rows: int, n_columns: int, n_classes: int) -> int:
        # The rows are held twice while some are held out, and the nodes both by scikit-learn and by us.
        return 8 * n_rows * (n_columns + 4 * n_classes) + self._node_count(n_rows, n_classes) * (128 + 24 * n_classes)

    def _fit(self, X: LazyFeature, codes: np.ndarray, weights: np.ndarray, groups: np.ndarray) -> None:
        varying = np.flatnonzero(column_moments(X).variance)
        columns = varying if len(varying) else np.zeros(1, np.intp)
        need, memory = self.bytes_needed(len(X), len(columns), len(weights)), memory_budget(self.memory)
        if need > memory:
            raise InputError(
                f"{type(self).__name__} needs its rows dense, and {len(X):,} rows of {len(columns):,} varying columns "
                f"take {format_size(need)} with the trees, over the {format_size(memory)} allowed. "
                "Reduce the feature, as with `pca=100`, or raise `memory`."
            )
        by_row = weights[codes] / weights[codes].mean()
        trees, values = self._grow(_dense_columns(X, columns), codes, by_row, groups, generator(self.random_state))
        self._nodes = _Nodes.from_trees(trees, values, columns)

    def _scores(self, X: LazyFeature) -> np.ndarray:
        return log_softmax(self._logits(self._nodes.sums(X)), axis=1)

    def state(self) -> State:
        return self._nodes.state()

    def restore(self, state: State) -> None:
        self._nodes = _Nodes.restored(state)


def _columns_per_split(value: str | float) -> str | float:
    """``max_features`` checked, and as scikit-learn takes it, for which a whole 1 would mean one column."""
    if value != "sqrt" and not (isinstance(value, Real) and 0 < float(value) <= 1):
        raise InputError(f"`max_features` must be sqrt or a share of the columns, above 0 and up to 1, not {value!r}.")
    return value if value == "sqrt" else float(value)


class DecisionTree(_Trees):
    """scikit-learn's ``DecisionTreeClassifier``, grown best split first, with :meth:`rules` to read it.

    It takes the number of leaves that has the least log loss on held-out groups, and is then grown to that size
    on all rows. Its varying columns must fit in ``memory``, at ``8 * n_rows * n_columns`` bytes.

    Parameters
    ----------
    max_leaf_nodes : int
        The most leaves, from 2.
    min_samples_leaf : int
        The fewest training rows in a leaf.
    validation_fraction : float
        The share of the ``groups`` given to ``fit`` that is held out. With 0, nothing is pruned.
    class_weight : "balanced", dict or None
        Each class's weight. "balanced" makes all classes count the same, and None all rows.
    memory : int or str
        The memory that a fit may take, in bytes or as "500MB".
    random_state : int, RandomState or None
        Seeds the held-out groups, and the choice among equal splits.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels, sorted.

    Examples
    --------
    >>> X, y = [[0], [1], [5], [6]] * 10, ["a", "a", "b", "b"] * 10
    >>> print(DecisionTree().fit(X, y).rules(["length"]))
    if length <= 3: a (98%, 20 rows)
    else: b (98%, 20 rows)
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

        Parameters
        ----------
        column_names : sequence of str, optional
            A name for each column. By default they are those of the DataFrame that was fitted, or ``x[0]`` and so on.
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
            name = f"x[{column}]" if names is None else names[column]
            test = f"if {name} <= {nodes.threshold[node]:.6g}:"
            waiting += [(nodes.right[node], depth + 1, "else:"), (nodes.left[node], depth + 1, test)]
        return "\n".join(lines)

    def check_options(self) -> None:
        super().check_options()
        self._require("max_leaf_nodes", whole=True, below=2**16)
        self._require("validation_fraction", zero=True, below=1)
        if self.max_leaf_nodes < 2:
            raise InputError("`max_leaf_nodes` must be 2 or more: one leaf gives every row the same answer.")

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
            losses = _losses_by_size(model, dense[validation], codes[validation], weights[validation])
            model.set_params(max_leaf_nodes=2 + (int(losses.argmin()) if len(losses) else 0))
        tree = model.fit(dense, codes, weights).tree_
        self._rows = tree.n_node_samples.astype(np.int64)
        return [tree], [_class_shares(tree)]

    def _logits(self, sums: np.ndarray) -> np.ndarray:
        return np.log(sums)

    def state(self) -> State:
        return {**super().state(), "rows": self._rows}

    def restore(self, state: State) -> None:
        super().restore(state)
        self._rows = state["rows"]


def _class_shares(tree: Any) -> np.ndarray:
    """Each node's class shares, with one more row mixed as the root is, so that a small pure leaf is not certain."""
    counts = tree.value[:, 0] * tree.weighted_n_node_samples[:, None] + tree.value[0, 0]
    return counts / counts.sum(axis=1, keepdims=True)


def _losses_by_size(model: DecisionTreeClassifier, X: np.ndarray, codes: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The summed log loss on these rows that the tree had when it had 2, 3, ... leaves."""
    tree = model.tree_
    by_class = (codes[:, None] == np.arange(model.n_classes_)) * weights[:, None]
    loss = -((model.decision_path(X).T @ by_class) * np.log(_class_shares(tree))).sum(axis=1)
    splits = np.flatnonzero(tree.children_left >= 0)
    splits = splits[np.argsort(tree.children_left[splits])]  # children are numbered as they are made
    return loss[0] + np.cumsum(loss[tree.children_left[splits]] + loss[tree.children_right[splits]] - loss[splits])


class RandomForest(_Trees):
    """scikit-learn's ``RandomForestClassifier``. Each tree draws at most 20,000 rows.

    The varying columns must fit in ``memory``, at ``8 * n_rows * n_columns`` bytes, beside the trees.

    Parameters
    ----------
    n_estimators : int
        The number of trees.
    max_features : "sqrt" or float
        The columns that a split may choose from: the square root of their number, or this share of them.
    min_samples_leaf : int
        The fewest training rows in a leaf.
    class_weight : "balanced", dict or None
        Each class's weight. "balanced" makes all classes count the same, and None all rows.
    memory : int or str
        The memory that a fit may take, in bytes or as "500MB".
    random_state : int, RandomState or None
        Seeds the rows and columns that each tree draws.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels, sorted.

    Examples
    --------
    >>> X, y = [[value] * 2 for value in [0, 1, 5, 6] * 10], ["a", "a", "b", "b"] * 10
    >>> RandomForest(10).fit(X, y).predict([[0, 0], [6, 6]]).tolist()
    ['a', 'b']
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

    def check_options(self) -> None:
        super().check_options()
        self._require("n_estimators", whole=True, below=100_000)
        _columns_per_split(self.max_features)

    def _node_count(self, n_rows: int, n_classes: int) -> int:
        return self.n_estimators * (1 + min(n_rows, ROWS_PER_TREE) // self.min_samples_leaf)

    def _grow(
        self, dense: np.ndarray, codes: np.ndarray, weights: np.ndarray, groups: np.ndarray, rng: np.random.Generator
    ) -> tuple[list[Any], list[np.ndarray]]:
        model = RandomForestClassifier(
            self.n_estimators,
            max_features=_columns_per_split(self.max_features),
            min_samples_leaf=self.min_samples_leaf,
            max_samples=min(len(dense), ROWS_PER_TREE),
            random_state=int(rng.integers(2**31)),
        )
        trees = [estimator.tree_ for estimator in model.fit(dense, codes, weights).estimators_]
        return trees, [tree.value[:, 0] / len(trees) for tree in trees]

    def _logits(self, sums: np.ndarray) -> np.ndarray:
        return np.log(sums + LEAST_SHARE)


class GradientBoosting(_Trees):
    """scikit-learn's ``GradientBoostingClassifier``. Each tree draws at most 10,000 rows.

    Training stops early, and keeps the rounds up to the one that did best on held-out groups. The varying columns
    must fit in ``memory``, at ``8 * n_rows * n_columns`` bytes, beside the trees.

    Parameters
    ----------
    n_estimators : int
        The most rounds. With more than two classes, a round grows a tree for each.
    learning_rate : float
        What each tree's values are multiplied by.
    max_depth : int
        The most splits between a tree's root and a leaf.
    max_features : "sqrt" or float
        The columns that a split may choose from: the square root of their number, or this share of them.
    min_samples_leaf : int
        The fewest training rows in a leaf.
    patience : int
        Training stops after this many rounds without a gain on the held-out groups.
    validation_fraction : float
        The share of the ``groups`` given to ``fit`` that is held out.
    class_weight : "balanced", dict or None
        Each class's weight. "balanced" makes all classes count the same, and None all rows.
    memory : int or str
        The memory that a fit may take, in bytes or as "500MB".
    random_state : int, RandomState or None
        Seeds the held-out groups, and the rows and columns that each tree draws.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels, sorted.
    n_estimators_ : int
        The rounds that were kept.

    Examples
    --------
    >>> X, y = [[value] * 2 for value in [0, 1, 5, 6] * 10], ["a", "a", "b", "b"] * 10
    >>> GradientBoosting(10).fit(X, y).predict([[0, 0], [6, 6]]).tolist()
    ['a', 'b']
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

    def check_options(self) -> None:
        super().check_options()
        self._require("n_estimators", whole=True, below=100_000)
        self._require("learning_rate", below=10)
        self._require("max_depth", whole=True, below=32)
        _columns_per_split(self.max_features)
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
            max_features=_columns_per_split(self.max_features),
            min_samples_leaf=self.min_samples_leaf,
            subsample=min(1.0, ROWS_PER_ROUND / len(train)),
            init="zero",
            random_state=int(rng.integers(2**31)),
        )
        stopping = _EarlyStopping(
            dense[validation], codes[validation], weights[validation], len(self.classes_), self.patience
        )
        model.fit(dense[train], codes[train], weights[train], monitor=stopping)
        self.n_estimators_ = int(np.argmin(stopping.losses)) + 1
        rounds = model.estimators_[: self.n_estimators_]
        # Of two classes, only the second has trees.
        steps = np.tile(np.eye(len(self.classes_))[-rounds.shape[1] :] * self.learning_rate, (len(rounds), 1))
        trees = [estimator.tree_ for estimator in rounds.flat]
        return trees, [tree.value[:, 0] * step for tree, step in zip(trees, steps, strict=True)]


class _EarlyStopping:
    """A monitor for boosting, which notes each round's log loss on the held-out rows and says when to stop."""

    def __init__(self, X: np.ndarray, codes: np.ndarray, weights: np.ndarray, n_classes: int, patience: int) -> None:
        self._X, self._codes, self._weights, self._patience = X, codes, weights, patience
        self._logits = np.zeros((len(X), n_classes))
        self.losses: list[float] = []

    def __call__(self, number: int, model: GradientBoostingClassifier, _: object) -> bool:
        steps = np.column_stack([tree.predict(self._X, check_input=False) for tree in model.estimators_[number]])
        self._logits[:, -steps.shape[1] :] += model.learning_rate * steps
        self.losses.append(-self._weights @ log_softmax(self._logits, axis=1)[np.arange(len(steps)), self._codes])
        return number - int(np.argmin(self.losses)) >= self._patience


@dataclass(frozen=True, eq=False)
class _Nodes:
    """The nodes of one or more trees, each before its children.

    A row goes ``left`` if its value in ``column``, as a float32, is at most ``threshold``, and otherwise
    ``right``. At a leaf, ``column``, ``left`` and ``right`` are -1. ``values`` is ``(n_nodes, n_classes)``.
    """

    roots: np.ndarray
    column: np.ndarray
    threshold: np.ndarray
    left: np.ndarray
    right: np.ndarray
    values: np.ndarray

    @classmethod
    def from_trees(cls, trees: Sequence[Any], values: Sequence[np.ndarray], columns: np.ndarray) -> Self:
        """The nodes of scikit-learn's ``tree_`` objects, which were fitted on these ``columns`` of a feature."""
        sizes = np.array([tree.node_count for tree in trees])
        roots = np.cumsum(sizes) - sizes
        column, threshold, left, right = (
            np.concatenate([getattr(tree, name) for tree in trees])
            for name in ("feature", "threshold", "children_left", "children_right")
        )
        split, shift = left >= 0, np.repeat(roots, sizes)
        column, left, right = (
            np.where(split, numbers, LEAF).astype(np.int32)
            for numbers in (columns[column.clip(0)], left + shift, right + shift)
        )
        return cls(roots, column, threshold * split, left, right, np.concatenate(values))

    def state(self) -> State:
        return dict(vars(self))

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
            leaves = self._leaves(_dense_columns(piece, used), used)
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


def _dense_columns(X: LazyFeature, columns: np.ndarray) -> np.ndarray:
    """These ``columns`` of ``X``, whose numbers must rise, as float32 ``(n, len(columns))``."""
    dense = np.zeros((len(X), len(columns)), np.float32)
    for rows, span, values in X.blocks():
        check_finite(values)
        start, stop = np.searchsorted(columns, [span.start, span.stop])
        with np.errstate(over="ignore"):
            dense[rows, start:stop] = values[:, columns[start:stop] - span.start]
    if np.isinf(dense).any():
        raise InputError("Trees compare float32 values, and X holds some beyond 3e38. Rescale those columns.")
    return dense
