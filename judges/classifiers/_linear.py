"""Logistic regression, on rows in memory or streamed from the store."""

from dataclasses import KW_ONLY, dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

from embedstore._arrays.lazy import LazyFeature
from embedstore._arrays.products import project

from ..training._splitting import hold_out
from ._base import Examples, State, balanced_loss, option, search_c
from ._scaling import Parts, PartsJudge

WORKSPACE = 64 << 20
START_C = 10.0


@dataclass(eq=False, repr=False)
class Logistic(PartsJudge):
    """Logistic regression, on rows whose parts are standardised and weighted as in ``KernelSVM``.

    It equals scikit-learn's ``LogisticRegression`` on such rows. The fit is always exact: rows that do not fit in
    ``memory`` as float32 are read twice in every iteration.

    Parameters
    ----------
    C : float, optional
        The inverse of the penalty. By default it is chosen on a fifth of the training groups.
    parts : sequence of int, optional
        The widths of the parts. By default they are those of the joined features, and an array is one part.
    weights : sequence of float, optional
        Each part's weight. By default it is 1, or 0.3 for a part of up to 32 columns.
    class_weight : "balanced", dict or None
        Each class's weight. "balanced" makes all classes count the same, and None all rows.
    max_iter : int
        The most iterations of L-BFGS in one fit.
    memory : int or str
        The memory that a fit may take, in bytes or as "500MB".
    random_state : int, RandomState or None
        Seeds the choice of validation groups.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels, sorted.
    C_ : float
        The ``C`` that was used.
    n_iter_ : int
        The iterations of the last fit.
    converged_ : bool
        Whether they were enough.

    Examples
    --------
    >>> X, y = [[0, 0], [0, 1], [1, 0], [5, 5], [5, 6], [6, 5]], ["a", "a", "a", "b", "b", "b"]
    >>> Logistic(C=10).fit(X, y).predict([[0, 0], [6, 6]]).tolist()
    ['a', 'b']
    """

    C: float | None = option(None, below=1e9)
    _: KW_ONLY
    max_iter: int = option(1000, whole=True, below=2**31)

    def bytes_needed(self, n_rows: int, n_columns: int, n_classes: int) -> int:
        dense = 4 * n_rows * n_columns
        return (dense if dense <= self._budget else WORKSPACE) + 250 * n_columns * n_classes

    def _fit(self, X: LazyFeature, examples: Examples) -> None:
        codes, weights, groups, n_classes = examples.y, examples.weights, examples.groups, len(self.classes_)
        parts = Parts.fit(X, self.parts, self.weights)
        scaler = parts.scaler
        rows = scaler.operator(X) if 4 * len(X) * X.n_columns > self._budget else scaler.dense(X)
        # Of two classes only the second has weights, as in scikit-learn.
        solution = np.zeros((X.n_columns + 1, 1 if n_classes == 2 else n_classes))
        held_out, priors = np.zeros(len(X), bool), np.log(np.bincount(codes, weights))
        if self.C is None:
            held_out = ~np.isin(np.arange(len(X)), hold_out(codes, groups, 0.2, self._generator())[0])

        def validate(C: float) -> tuple[float, np.ndarray]:
            nonlocal solution
            solution = self._solve(rows, codes, weights * ~held_out, C, solution)
            logs = log_softmax(
                _logits(rows @ solution[:-1].astype(np.float32) + solution[-1])[held_out] - priors, axis=1
            )
            return balanced_loss(logs, codes[held_out]), solution

        self.C_ = self.C or START_C
        if held_out.any():
            self.C_, solution = search_c(validate, START_C, 0.01, 1e4)
        solution = self._solve(rows, codes, weights, self.C_, solution)
        self._axes = scaler.linear(solution[:-1]).axes
        self._intercepts = solution[-1] - self._axes @ parts.mean

    def _solve(self, X: np.ndarray, codes: np.ndarray, weights: np.ndarray, C: float, start: np.ndarray) -> np.ndarray:
        """Minimise the penalised loss. Returns the weights of the scaled columns, then a row of intercepts."""
        rows, penalty, shares = np.arange(len(codes)), 1 / (C * weights.sum()), weights / weights.sum()

        def loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
            slopes, intercepts = np.split(flat.reshape(start.shape), [-1])
            logs = log_softmax(_logits(X @ slopes.astype(np.float32) + intercepts), axis=1)
            errors = np.exp(logs)
            errors[rows, codes] -= 1
            errors = errors[:, -start.shape[1] :] * shares[:, None]
            gradient = np.vstack([(errors.T.astype(np.float32) @ X).T + penalty * slopes, errors.sum(axis=0)])
            return penalty * np.square(slopes).sum() / 2 - shares @ logs[rows, codes], gradient.reshape(-1)

        options = {"maxiter": self.max_iter, "ftol": 1e-7, "gtol": 1e-7}
        result = minimize(loss, start.reshape(-1), jac=True, method="L-BFGS-B", options=options)
        self.n_iter_, self.converged_ = int(result.nit), result.status != 1
        return result.x.reshape(start.shape)

    def _scores(self, X: LazyFeature) -> np.ndarray:
        return _logits(project(X, self._axes) + self._intercepts)

    def state(self) -> State:
        return {"C": self.C_, "axes": self._axes, "intercepts": self._intercepts}

    def restore(self, state: State) -> None:
        self.C_, self._axes, self._intercepts = state["C"], state["axes"], state["intercepts"]


def _logits(outputs: np.ndarray) -> np.ndarray:
    """A column for each class. Of two classes, the first has the logit 0."""
    return np.pad(outputs, ((0, 0), (1, 0))) if outputs.shape[1] == 1 else outputs
