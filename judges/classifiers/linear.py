"""Logistic regression, on rows in memory or streamed from the store."""

from collections.abc import Callable

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

from embedstore._arrays.lazy import LazyFeature
from embedstore._arrays.products import add_weighted_rows, project

from ..splitting import hold_out
from .base import (
    DEFAULT_MEMORY,
    ClassWeight,
    Judge,
    Rows,
    Seed,
    State,
    balanced_loss,
    best_fit,
    generator,
    memory_budget,
)
from .scaling import Numbers, Parts, numbers, scaled

WORKSPACE = 64 << 20
START = 10.0

# The scaled rows times a thin matrix, from the right and from the left.
Products = tuple[Callable[[np.ndarray], np.ndarray], Callable[[np.ndarray], np.ndarray]]


class Logistic(Judge):
    """``LogisticRegression(C=C)`` on rows whose parts are standardised and weighted as in ``KernelSVM``.

    With ``C=None``, ``C_`` is chosen on a fifth of the training groups. The fit is always exact: rows that do not
    fit in ``memory`` as float32 are read twice in every iteration.

    >>> Logistic(C=10).fit([[0, 0], [0, 1], [3, 0], [3, 1]], ["a", "a", "b", "b"]).predict([[4, 0]])
    array(['b'], dtype='<U1')
    """

    def __init__(
        self,
        C: float | None = None,
        *,
        parts: Numbers = None,
        weights: Numbers = None,
        class_weight: ClassWeight = "balanced",
        max_iter: int = 1000,
        memory: int | str = DEFAULT_MEMORY,
        random_state: Seed = 0,
    ) -> None:
        self.C = C
        self.parts = parts
        self.weights = weights
        self.class_weight = class_weight
        self.max_iter = max_iter
        self.memory = memory
        self.random_state = random_state

    def predict_proba(self, X: Rows) -> np.ndarray:
        """``(n, n_classes)``. With balanced class weights, all classes are taken to be equally common."""
        return softmax(self._class_scores(X), axis=1)

    def _check_options(self) -> None:
        super()._check_options()
        if self.C is not None:
            self._require("C", below=1e9)
        self._require("max_iter", whole=True, below=2**31)
        numbers("parts", self.parts)
        numbers("weights", self.weights)

    def _bytes_needed(self, n_rows: int, n_columns: int, n_classes: int) -> int:
        dense = 4 * n_rows * n_columns
        return (dense if dense <= memory_budget(self.memory) else WORKSPACE) + 250 * n_columns * n_classes

    def _fit(self, X: LazyFeature, codes: np.ndarray, weights: np.ndarray, groups: np.ndarray) -> None:
        parts = Parts.of(X, self.parts, self.weights)
        factor = parts.factor * np.repeat(np.sqrt(parts.weights), parts.widths)
        products = self._products(X, parts.mean, factor)
        # Of two classes only the second has weights, as in scikit-learn.
        solution = np.zeros((X.n_columns + 1, 1 if len(weights) == 2 else len(weights)))
        held_out, priors = np.zeros(len(X), bool), np.log(weights * np.bincount(codes))
        if self.C is None:
            held_out = ~np.isin(np.arange(len(X)), hold_out(codes, groups, 0.2, generator(self.random_state))[0])

        def attempt(C: float) -> tuple[float, np.ndarray]:
            nonlocal solution
            solution = self._solve(products, codes, weights[codes] * ~held_out, C, solution)
            logs = log_softmax(_logits(products[0](solution[:-1]) + solution[-1])[held_out] - priors, axis=1)
            return balanced_loss(logs, codes[held_out]), solution

        self.C_, solution = best_fit(attempt, START, 0.01, 1e4) if held_out.any() else (self.C or START, solution)
        solution = self._solve(products, codes, weights[codes], self.C_, solution)
        self._axes = solution[:-1].T * factor
        self._intercepts = solution[-1] - self._axes @ parts.mean

    def _products(self, X: LazyFeature, mean: np.ndarray, factor: np.ndarray) -> Products:
        if 4 * len(X) * X.n_columns <= memory_budget(self.memory):
            dense = scaled(X, mean, factor)
            return lambda thin: dense @ thin.astype(np.float32), lambda thin: (thin.T.astype(np.float32) @ dense).T

        def from_right(thin: np.ndarray) -> np.ndarray:
            axes = thin.T * factor
            return project(X, axes, WORKSPACE) - axes @ mean

        def from_left(thin: np.ndarray) -> np.ndarray:
            total = np.outer(thin.sum(axis=0), -mean)
            add_weighted_rows(total, thin, X, WORKSPACE)
            return (total * factor).T

        return from_right, from_left

    def _solve(
        self, products: Products, codes: np.ndarray, weights: np.ndarray, C: float, start: np.ndarray
    ) -> np.ndarray:
        """The weights of the scaled columns, and the intercepts in the last row."""
        rows, penalty, shares = np.arange(len(codes)), 1 / (C * weights.sum()), weights / weights.sum()

        def loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
            slopes, intercepts = np.split(flat.reshape(start.shape), [-1])
            logs = log_softmax(_logits(products[0](slopes) + intercepts), axis=1)
            errors = np.exp(logs)
            errors[rows, codes] -= 1
            errors = errors[:, -start.shape[1] :] * shares[:, None]
            gradient = np.vstack([products[1](errors) + penalty * slopes, errors.sum(axis=0)])
            return penalty * np.square(slopes).sum() / 2 - shares @ logs[rows, codes], gradient.reshape(-1)

        options = {"maxiter": self.max_iter, "ftol": 1e-7, "gtol": 1e-7}
        result = minimize(loss, start.reshape(-1), jac=True, method="L-BFGS-B", options=options)
        self.n_iter_, self.converged_ = int(result.nit), result.status != 1
        return result.x.reshape(start.shape)

    def _scores(self, X: LazyFeature) -> np.ndarray:
        return _logits(project(X, self._axes, WORKSPACE) + self._intercepts)

    def _state(self) -> State:
        return {"C": self.C_, "axes": self._axes, "intercepts": self._intercepts}

    def _restore(self, state: State) -> None:
        self.C_, self._axes, self._intercepts = state["C"], state["axes"], state["intercepts"]


def _logits(outputs: np.ndarray) -> np.ndarray:
    return np.pad(outputs, ((0, 0), (1, 0))) if outputs.shape[1] == 1 else outputs
