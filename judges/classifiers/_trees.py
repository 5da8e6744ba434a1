"""The tree judges: one readable tree, a random forest, and gradient boosting.

scikit-learn and LightGBM grow the trees on dense columns. Only their nodes are kept, as plain arrays that can be
saved and that score rows without either library.
"""

import re
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, fields, replace
from functools import partial
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
from scipy.sparse import csr_array, vstack
from scipy.special import log_softmax
from sklearn.ensemble import RandomForestClassifier
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils.validation import check_is_fitted
from threadpoolctl import threadpool_info

from embedstore import InputError
from embedstore._arrays.floats import check_finite
from embedstore._arrays.lazy import LazyFeature, row_chunks
from embedstore._arrays.moments import column_moments
from embedstore._arrays.ranges import format_size, whole_number
from embedstore._arrays.threads import cpu_count, map_ahead

from ..training._splitting import hold_out
from ._base import Examples, ProbabilisticJudge, SeededJudge, State, checked, matrix_state, option, restored_matrix
from ._scaling import tiles

LEAF = -1
VALUES_AT_ONCE = 1 << 23
ROWS_PER_TREE = 20_000  # at most, so that a tree's time and size stop growing with the table


@dataclass(eq=False, repr=False, kw_only=True)
class _Trees(SeededJudge, ProbabilisticJudge):
    """A judge made of trees. A subclass implements ``_grow`` and ``_tree_bytes``.

    Columns that never vary, such as padding, take no memory.
    """

    min_samples_leaf: int = option(5, whole=True, below=2**31)
    least_share: ClassVar[float | None] = None  # where leaves hold shares and not logits, what is added to each

    @abstractmethod
    def _grow(self, dense: np.ndarray, examples: Examples, rng: np.random.Generator) -> "_Nodes":
        """Grow the trees on these columns."""

    @abstractmethod
    def _tree_bytes(self, n_rows: int, n_classes: int) -> int:
        """Roughly the memory that the trees take while they grow."""

    def bytes_needed(self, n_rows: int, n_columns: int, n_classes: int) -> int:
        return 5 * n_rows * (n_columns + 8) + self._tree_bytes(n_rows, n_classes)

    def _fit(self, X: LazyFeature, examples: Examples) -> None:
        varying = np.flatnonzero(column_moments(X).variance)
        columns = varying if len(varying) else np.zeros(1, np.intp)
        need, memory = self.bytes_needed(len(X), len(columns), len(self.classes_)), self._budget
        if need > memory:
            raise InputError(
                f"{type(self).__name__} needs its rows dense, and {len(X):,} rows of {len(columns):,} varying columns "
                f"take {format_size(need)} with the trees, over the {format_size(memory)} allowed. "
                "Reduce the feature, as with `pca=100`, or raise `memory`."
            )
        examples = examples._replace(weights=examples.weights / examples.weights.mean())
        nodes = self._grow(_dense_columns(X, columns), examples, self._generator())
        renumbered = np.where(nodes.column == LEAF, LEAF, columns[nodes.column])
        self._nodes = replace(nodes, column=renumbered.astype(np.int32))

    def _scores(self, X: LazyFeature) -> np.ndarray:
        sums = self._nodes.sums(X)
        return log_softmax(sums if self.least_share is None else np.log(sums + self.least_share), axis=1)

    def state(self) -> State:
        return super().state() | self._nodes.state()

    def restore(self, state: State) -> None:
        super().restore(state)
        self._nodes = _Nodes.restored(state)


def _check_share(name: str, value: Any) -> None:
    if value != "sqrt" and not (isinstance(value, Real) and 0 < float(value) <= 1):
        raise InputError(f"`{name}` must be sqrt or a share of the columns, above 0 and up to 1, not {value!r}.")


@dataclass(eq=False, repr=False)
class DecisionTree(_Trees):
    """scikit-learn's ``DecisionTreeClassifier``, grown best split first, with :meth:`rules` to read it.

    It takes the number of leaves that has the least log loss on held-out groups, and a tree of all the rows is cut
    back to that size. Its varying columns must fit in ``memory``, at ``5 * n_rows * n_columns`` bytes.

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

    max_leaf_nodes: int = checked(32, partial(whole_number, least=2, limit=2**16))
    _: KW_ONLY
    validation_fraction: float = option(0.25, zero=True, below=1)

    saved = ("_rows",)
    least_share = 0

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

    def _tree_bytes(self, n_rows: int, n_classes: int) -> int:
        return 4 * n_rows * n_classes

    def _grow(self, dense: np.ndarray, examples: Examples, rng: np.random.Generator) -> "_Nodes":
        codes, weights, seed = examples.y, examples.weights, int(rng.integers(2**31))

        def grow(weights: np.ndarray) -> DecisionTreeClassifier:
            limits = {"max_leaf_nodes": self.max_leaf_nodes, "min_samples_leaf": self.min_samples_leaf}
            return DecisionTreeClassifier(criterion="log_loss", random_state=seed, **limits).fit(dense, codes, weights)

        if self.validation_fraction:
            train, validation = hold_out(codes, examples.groups, self.validation_fraction, rng)
            model, trial = map_ahead(grow, [weights, weights * np.bincount(train, minlength=len(dense))], 2)
            losses = _losses_by_size(trial, dense[validation], codes[validation], weights[validation])
            kept = slice(3 + 2 * (losses.argmin() if len(losses) else 0))  # a smaller tree is the first nodes
        else:
            model, kept = grow(weights), slice(None)
        tree, left = model.tree_, model.tree_.children_left[kept]
        left = np.where(left < len(left), left, LEAF)
        nodes = tree.feature[kept], tree.threshold[kept], left, tree.children_right[kept]
        self._rows = tree.n_node_samples[kept].astype(np.int64)
        return _Nodes.joined([nodes], _class_shares(tree)[kept])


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


@dataclass(eq=False, repr=False)
class RandomForest(_Trees):
    """scikit-learn's ``RandomForestClassifier``. Each tree draws at most 20,000 rows.

    The varying columns must fit in ``memory``, at ``5 * n_rows * n_columns`` bytes, beside the trees.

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

    n_estimators: int = option(200, whole=True, below=100_000)
    _: KW_ONLY
    max_features: str | float = checked("sqrt", _check_share)
    least_share = 1e-3  # keeps the log-odds finite where every tree agrees

    def _tree_bytes(self, n_rows: int, n_classes: int) -> int:
        return self.n_estimators * (1 + min(n_rows, ROWS_PER_TREE) // self.min_samples_leaf) * (192 + 8 * n_classes)

    def _grow(self, dense: np.ndarray, examples: Examples, rng: np.random.Generator) -> "_Nodes":
        model = RandomForestClassifier(
            self.n_estimators,
            max_features=self.max_features if self.max_features == "sqrt" else float(self.max_features),
            min_samples_leaf=self.min_samples_leaf,
            max_samples=min(len(dense), ROWS_PER_TREE),
            n_jobs=cpu_count(),
            random_state=int(rng.integers(2**31)),
        )
        trees = [estimator.tree_ for estimator in model.fit(dense, examples.y, examples.weights).estimators_]
        # Among many classes, a leaf holds few.
        shares = [csr_array(tree.value[:, 0] * (tree.children_left < 0)[:, None] / len(trees)) for tree in trees]
        nodes = [(tree.feature, tree.threshold, tree.children_left, tree.children_right) for tree in trees]
        return _Nodes.joined(nodes, vstack(shares, format="csr"))


@dataclass(eq=False, repr=False)
class GradientBoosting(_Trees):
    """Gradient-boosted trees, grown by LightGBM. Each round draws at most 20,000 rows.

    Training stops early, and keeps the rounds up to the one that did best on held-out groups. The varying columns
    must fit in ``memory``, at ``5 * n_rows * n_columns`` bytes, beside the trees.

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

    n_estimators: int = option(300, whole=True, below=100_000)
    _: KW_ONLY
    learning_rate: float = option(0.1, below=10)
    max_depth: int = option(4, whole=True, below=32)
    max_features: str | float = checked("sqrt", _check_share)
    patience: int = option(20, whole=True)
    validation_fraction: float = option(0.1, below=1)

    def _tree_bytes(self, n_rows: int, n_classes: int) -> int:
        leaves = min(2**self.max_depth, 1 + n_rows // self.min_samples_leaf)
        return n_classes * (16 * n_rows + 300 * leaves * self.n_estimators)

    def _grow(self, dense: np.ndarray, examples: Examples, rng: np.random.Generator) -> "_Nodes":
        try:
            import lightgbm  # only here, so that nothing else waits for it or needs OpenMP
        except OSError as error:
            raise InputError("boosting needs OpenMP: `brew install libomp`, or `apt install libgomp1`.") from error
        k = len(self.classes_)
        train, validation = hold_out(examples.y, examples.groups, self.validation_fraction, rng)
        # A tree draws columns, and each split draws among those. Only the first draw saves time.
        share = dense.shape[1] ** -0.25 if self.max_features == "sqrt" else float(self.max_features) ** 0.5
        settings = {
            **({"objective": "binary"} if k == 2 else {"objective": "multiclass", "num_class": k}),
            "learning_rate": self.learning_rate,
            "max_depth": self.max_depth,
            "num_leaves": min(2**self.max_depth, 1024),
            "min_data_in_leaf": self.min_samples_leaf,
            "lambda_l2": 1,
            "feature_fraction": share,
            "feature_fraction_bynode": share,
            "bagging_fraction": min(1, ROWS_PER_TREE / len(train)),
            "bagging_freq": 1,
            "max_bin": 63,
            "bin_construct_sample_cnt": ROWS_PER_TREE,
            "early_stopping_round": self.patience,
            # OpenMP's threads spin while they wait, so it takes one where `evaluate` gives BLAS one.
            "num_threads": min([cpu_count(), *(pool["num_threads"] for pool in threadpool_info())]),
            "deterministic": True,
            "force_col_wise": True,
            "seed": int(rng.integers(2**31)),
            "verbose": -1,
        }
        rows = lightgbm.Dataset(dense, examples.y, weight=examples.weights, params=settings)
        trained, held_out = rows.subset(train.tolist()), rows.subset(validation.tolist())
        model = lightgbm.train(settings, trained, self.n_estimators, [held_out])
        self.n_estimators_ = model.current_iteration()
        return _Nodes.from_lightgbm(model.model_to_string(), k)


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
    values: np.ndarray | csr_array

    @classmethod
    def joined(cls, trees: Sequence[Sequence[np.ndarray] | np.ndarray], values: np.ndarray | csr_array) -> Self:
        """The nodes of trees that each number their own, given as ``(column, threshold, left, right)``."""
        sizes = np.array([len(tree[0]) for tree in trees])
        roots = np.cumsum(sizes) - sizes
        column, threshold, left, right = map(np.concatenate, zip(*trees, strict=True))
        shift = np.repeat(roots, sizes)
        column, left, right = np.where(left >= 0, [column, left + shift, right + shift], LEAF).astype(np.int32)
        return cls(roots, column, threshold * (left != LEAF), left, right, values)

    @classmethod
    def from_lightgbm(cls, text: str, n_classes: int) -> Self:
        """The nodes of a model in LightGBM's text format, which numbers a tree's leaves -1, -2 and so on."""
        names = ("split_feature", "threshold", "left_child", "right_child", "leaf_value")
        trees, values = [], []
        for lines in zip(*(re.findall(f"\n{name}=(.*)", text) for name in names), strict=True):
            column, threshold, left, right, leaves = (np.array(line.split(), float) for line in lines)
            left, right = (np.where(child < 0, len(column) - 1 - child, child) for child in (left, right))
            trees.append(np.hstack([[column, threshold, left, right], np.full((4, len(leaves)), LEAF)]))
            values.append(np.append(np.zeros(len(column)), leaves))
        # The trees take turns among the classes. Of two classes, only the second has trees.
        owners = np.arange(len(trees)) % n_classes if n_classes > 2 else np.ones(len(trees), int)
        owners = owners.repeat([*map(len, values)])
        by_class = (np.concatenate(values), owners, np.arange(len(owners) + 1))
        return cls.joined(trees, csr_array(by_class, (len(owners), n_classes)))

    def state(self) -> State:
        return {key: array for name in vars(self) for key, array in matrix_state(name, vars(self)[name]).items()}

    @classmethod
    def restored(cls, state: State) -> Self:
        nodes = cls(**{each.name: restored_matrix(each.name, state) for each in fields(cls)})
        splits = np.flatnonzero(nodes.column != LEAF)
        if (np.minimum(nodes.left, nodes.right)[splits] <= splits).any():  # a walk would never end
            raise ValueError("a node comes before its parent")
        return nodes

    def sums(self, X: LazyFeature) -> np.ndarray:
        """For each row, the ``values`` of the leaves that it reaches, summed over the trees."""
        used = np.unique(self.column[self.column != LEAF])
        place, children = np.searchsorted(used, self.column), np.column_stack([self.left, self.right]).ravel()
        values, n_trees = csr_array(self.values), len(self.roots)

        def walk(dense: np.ndarray) -> np.ndarray:
            """All walks go down a level at a time, and drop out as they end."""
            leaves = np.tile(self.roots, len(dense))
            walks, at, starts = np.arange(len(leaves)), leaves.copy(), np.arange(len(dense)).repeat(n_trees) * len(used)
            while len(walks):
                if (ended := self.column.take(at) == LEAF).any():
                    leaves[walks[ended]] = at[ended]
                    walks, at, starts = walks[~ended], at[~ended], starts[~ended]
                at = children.take(2 * at + (dense.take(starts + place.take(at)) > self.threshold.take(at)))
            reached = (np.ones(len(leaves)), leaves, np.arange(len(dense) + 1) * n_trees)
            return (csr_array(reached, (len(dense), len(self.column))) @ values).toarray()

        chunks = (_dense_columns(chunk, used) for _, chunk in row_chunks(X, VALUES_AT_ONCE // max(1, len(used))))
        pieces = (dense[rows] for dense in chunks for rows in tiles(len(dense), n_trees))
        return np.concatenate(list(map_ahead(walk, pieces, cpu_count())))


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
