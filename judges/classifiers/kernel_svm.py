"""The recommended judge: a least-squares SVM on a sum of kernels, tuned and calibrated on its own training rows."""

import math
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import softmax
from sklearn.utils import check_consistent_length

from embedstore._arrays.lazy import LazyFeature
from embedstore._arrays.products import row_chunks

from .base import DEFAULT_MEMORY, ClassWeight, Judge, Rows, Seed, _numbered, generator, memory_budget
from .held import held, restored_rows, rows_state
from .kernel_ridge import CHUNK, ExactRidge, LandmarkRidge, Solution
from .kernels import WIDEST_DENSE, SumKernel
from .parts import Numbers, Parts, numbers
from .stacking import Stack, kinds_of
from .state import State, nested, section
from .tuning import LEAST_GAIN, balanced_loss, best_fit

MOST_LANDMARKS = 4096


class KernelSVM(Judge):
    """A least-squares SVM on a weighted sum of Gaussian kernels, one for each part of a join.

    Each part is standardised, or past 4,096 columns scaled as a whole. For an array, ``parts`` gives the parts'
    widths. ``weights`` default to 1, and to 0.3 for a part of up to 32 columns. With ``C=None``, ``C_`` is chosen
    on held-out groups, whose scores also calibrate ``predict_proba``. ``decision_function`` is in log-odds.

    The fit is exact if about ``4 * n_rows * (2 * n_rows + n_columns)`` bytes fit in ``memory``, and the judge then
    holds a copy of its training rows. If not, it works in the span of up to 4,096 of them.

    >>> X = [[0, 0], [0, 1], [1, 0], [5, 5], [5, 6], [6, 5]]
    >>> KernelSVM().fit(X, ["a", "a", "a", "b", "b", "b"]).predict([[6, 6]])
    array(['b'], dtype='<U1')
    """

    def __init__(
        self,
        C: float | None = None,
        *,
        gamma: float = 0.5,
        parts: Numbers = None,
        weights: Numbers = None,
        class_weight: ClassWeight = "balanced",
        memory: int | str = DEFAULT_MEMORY,
        random_state: Seed = 0,
    ) -> None:
        self.C = C
        self.gamma = gamma
        self.parts = parts
        self.weights = weights
        self.class_weight = class_weight
        self.memory = memory
        self.random_state = random_state

    def fit(self, X: Rows, y: ArrayLike, groups: ArrayLike | None = None, sources: ArrayLike | None = None) -> Self:
        """As for every judge. ``sources`` says who or what wrote each row, so that each is learned apart."""
        if sources is not None:
            check_consistent_length(y, sources)
        self._sources = None if sources is None else _numbered(sources)
        try:
            return super().fit(X, y, groups)
        finally:
            del self._sources

    def predict_proba(self, X: Rows) -> np.ndarray:
        """``(n, n_classes)``. With balanced class weights, all classes are taken to be equally common."""
        return softmax(self._class_scores(X), axis=1)

    def _check_options(self) -> None:
        super()._check_options()
        if self.C is not None:
            self._require("C", below=1e4)
        self._require("gamma", below=1e3)
        numbers("parts", self.parts)
        numbers("weights", self.weights)

    def _bytes_needed(self, n_rows: int, n_columns: int, n_classes: int) -> int:
        return min(_exact_bytes(n_rows, n_columns), memory_budget(self.memory))

    def _fit(self, X: LazyFeature, codes: np.ndarray, weights: np.ndarray, groups: np.ndarray) -> None:
        self.__dict__.pop("held_out_scores_", None)
        if any(np.ptp(groups[codes == code]) == 0 for code in range(len(weights))):
            groups = np.arange(len(X))  # a class in one group cannot be held out whole
        kinds = codes if self._sources is None else kinds_of(codes, self._sources, groups)
        owners = codes[np.unique(kinds, return_index=True)[1]]
        self._kernel = SumKernel(Parts.of(X, self.parts, self.weights), self.gamma)
        ridge = self._ridge(X, kinds, groups)
        rows = ridge.held_out_rows

        def attempt(C: float) -> tuple[float, tuple[Solution, Stack]]:
            solution = ridge.solve(C)
            stack = Stack.fit(solution.held_out, kinds[rows], owners)
            return balanced_loss(stack.log_probabilities(solution.held_out), codes[rows]), (solution, stack)

        limits = (3.0, 0.1, 100.0) if self.C is None else (self.C,) * 3
        self.C_, (solution, self._stack) = best_fit(attempt, *limits)
        self._coefficients, self._priors = solution.coefficients(), np.log(weights * np.bincount(codes) / len(X))
        if isinstance(ridge, ExactRidge):
            self._basis = held(X.take(ridge.basis))
            fitted = np.eye(len(owners))[kinds[rows]] - self._coefficients / self.C_
            self._keep_held_out(solution.held_out, fitted, codes[rows], np.argsort(rows))

    def _keep_held_out(self, held_out: np.ndarray, fitted: np.ndarray, codes: np.ndarray, order: np.ndarray) -> None:
        """Only if they do better than chance, and worse than the same rows do when they are trained on.

        Leaving a row out moves its score away from its own label. Where a feature says little, that is all there
        is to see, and the stack learns to read it backwards: pure noise can then seem to be judged perfectly.
        """
        logs, trained = (self._stack.log_probabilities(scores) for scores in (held_out, fitted))
        if balanced_loss(trained, codes) < balanced_loss(logs, codes) < math.log(len(self.classes_)) - LEAST_GAIN:
            logs = logs[order] + self._priors
            self.held_out_scores_ = logs[:, 1] - logs[:, 0] if len(self.classes_) == 2 else logs

    def _ridge(self, X: LazyFeature, kinds: np.ndarray, groups: np.ndarray) -> ExactRidge | LandmarkRidge:
        memory, targets = memory_budget(self.memory), np.eye(kinds.max() + 1, dtype=np.float32)[kinds]
        if _exact_bytes(len(X), X.n_columns) <= memory:
            return ExactRidge(self._kernel, X, targets, groups)
        rng, self.approximate_ = generator(self.random_state), True
        size = min(len(X), MOST_LANDMARKS, math.isqrt(memory // 80))
        self._basis = held(X.take(np.sort(rng.choice(len(X), size, replace=False))))
        order = rng.permutation(groups.max() + 1)[groups]
        firsts = [order[kinds == kind].min() for kind in range(targets.shape[1])]
        held_out = (order < min(0.2, 2 * CHUNK / len(X)) * order.max()) | np.isin(order, firsts)
        rows = rng.permutation(np.flatnonzero(held_out))
        scored = np.union1d(rows[: 2 * CHUNK], rows[np.unique(kinds[rows], return_index=True)[1]])
        return LandmarkRidge(self._kernel, X, targets, self._basis, held_out, scored)

    def _scores(self, X: LazyFeature) -> np.ndarray:
        scores = np.empty((len(X), self._coefficients.shape[1]))
        for rows, chunk in row_chunks(X, CHUNK):
            scores[rows] = self._kernel(chunk, self._basis) @ self._coefficients.astype(np.float64)
        return self._stack.log_probabilities(scores) + self._priors

    def _state(self) -> State:
        return {
            "C": self.C_,
            "coefficients": self._coefficients,
            "priors": self._priors,
            **nested("parts", self._kernel.parts.state()),
            **nested("basis", rows_state(self._basis)),
            **nested("stack", self._stack.state()),
        }

    def _restore(self, state: State) -> None:
        self.C_, self._coefficients, self._priors = state["C"], state["coefficients"], state["priors"]
        self._kernel = SumKernel(Parts.restored(section("parts", state)), self.gamma)
        self._basis, self._stack = restored_rows(section("basis", state)), Stack.restored(section("stack", state))


def _exact_bytes(n_rows: int, n_columns: int) -> int:
    """The kernel and its factor, or the kernel, one part's products and that part's scaled rows."""
    streamed = n_columns > WIDEST_DENSE
    return n_rows * ((12 if streamed else 8) * n_rows + 4 * min(n_columns, WIDEST_DENSE))
