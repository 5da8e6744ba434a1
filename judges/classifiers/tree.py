"""One decision tree, small enough to read."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils.validation import check_is_fitted

from embedstore.errors import InputError

from .base import DEFAULT_MEMORY, ClassWeight, Seed
from .dnn import hold_out
from .nodes import LEAF
from .state import State
from .trees import Trees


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
