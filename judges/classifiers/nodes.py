"""Fitted trees as plain arrays of nodes, which score rows without scikit-learn's internals."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
from scipy.sparse import csr_array

from embedstore._arrays.floats import check_finite
from embedstore._arrays.lazy import LazyFeature
from embedstore._arrays.products import row_chunks
from embedstore.errors import InputError

from .state import State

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
