"""Least squares with a kernel, and what it would predict for groups that it had not trained on.

The inverse of a Cholesky factor, without the GIL. SciPy's Python wrappers hold it, which stalls other trials.

From a score for each kind of writer to the probability of each class.

Machines differ from one another nearly as much as from people, so each source is learned apart.

The recommended judge: a least-squares SVM on a sum of kernels, tuned and calibrated on its own training rows.
"""

import ctypes
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import LowLevelCallable
from scipy.linalg import cholesky, cython_lapack, solve_triangular
from scipy.special import log_softmax, logsumexp, softmax
from sklearn.linear_model import LogisticRegression
from sklearn.utils import check_consistent_length

from embedstore._arrays.lazy import LazyFeature, row_chunks
from embedstore.errors import InputError

from ..calibration import Calibration
from ..splitting import hold_out_every_class
from ._sum_kernel import WIDEST_DENSE, SumKernel
from .base import (
    DEFAULT_MEMORY,
    LEAST_GAIN,
    ClassWeight,
    Judge,
    Rows,
    Seed,
    State,
    _numbered,
    balanced_loss,
    best_fit,
    generator,
    memory_budget,
    nested,
    section,
)
from .rows import held, restored_rows, rows_state
from .scaling import Numbers, Parts, numbers

CHUNK = 4096
JITTER = 3e-3  # above the rounding of a float32 kernel


class Solution(NamedTuple):
    """``held_out`` are the outputs for the held-out rows, and ``coefficients()`` belong to the basis."""

    held_out: np.ndarray
    coefficients: Callable[[], np.ndarray]


class ExactRidge:
    """Holds out every group in turn, at the cost of one fit.

    With ``H`` the inverse of the penalised kernel, a fit without group g misses it by ``H[g, g]^-1 (H y)[g]``.
    """

    def __init__(self, kernel: SumKernel, X: LazyFeature, targets: np.ndarray, groups: np.ndarray) -> None:
        # Sorted, so that a group's part of the factor is one slice.
        self.basis = self.held_out_rows = np.argsort(groups, kind="stable")
        self._matrix, self._targets = kernel(X.take(self.basis)), targets[self.basis]
        self._ends = np.cumsum(np.unique(groups, return_counts=True)[1]).tolist()

    def solve(self, C: float) -> Solution:
        if (root := inverse_root(self._matrix, 1 / C)) is None:
            raise InputError(f"C={C:g} is too large for rows that are so much alike. Lower it.")
        coefficients = root @ (root.T @ self._targets)
        held_out = self._targets.astype(np.float64)
        for start, end in zip([0, *self._ends[:-1]], self._ends, strict=True):
            own = root[start:end, start:].astype(np.float64)
            held_out[start:end] -= np.linalg.solve(own @ own.T, coefficients[start:end])
        return Solution(held_out, lambda: coefficients)


class LandmarkRidge:
    """Nyström's method: the same fit within the span of some rows, in one pass.

    It is tuned without the rows that ``held_out`` marks, on those of them that are ``scored``.
    """

    def __init__(
        self,
        kernel: SumKernel,
        X: LazyFeature,
        targets: np.ndarray,
        landmarks: LazyFeature,
        held_out: np.ndarray,
        scored: np.ndarray,
    ) -> None:
        self.held_out_rows, self._unit = scored, np.eye(len(landmarks), dtype=np.float32)
        factor = cholesky(kernel(landmarks).astype(np.float64) + JITTER * self._unit, lower=True)
        self._whitening = solve_triangular(factor, self._unit, lower=True).T.astype(np.float32)
        del factor

        def coordinates(rows: np.ndarray) -> np.ndarray:
            return kernel(X.take(rows), landmarks) @ self._whitening

        def sums(chosen: np.ndarray) -> np.ndarray:
            """The coordinates' products with themselves, and beside them with the targets."""
            total = np.zeros((len(landmarks), len(landmarks) + targets.shape[1]))
            for rows in _chunks(np.flatnonzero(chosen)):
                own = coordinates(rows)
                total += np.hstack([own.T @ own, own.T @ targets[rows]])
            return total

        self._trained = sums(~held_out)
        self._all = self._trained + sums(held_out)
        self._scored = np.concatenate([coordinates(rows) for rows in _chunks(scored)])

    def solve(self, C: float) -> Solution:
        def weights(sums: np.ndarray) -> np.ndarray:
            scatter, moments = np.split(sums, [len(sums)], axis=1)
            return np.linalg.solve(scatter + self._unit / C, moments).astype(np.float32)

        return Solution(self._scored @ weights(self._trained), lambda: self._whitening @ weights(self._all))


def _chunks(rows: np.ndarray) -> list[np.ndarray]:
    return np.array_split(rows, len(rows) // CHUNK + 1)


_POINTER = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def inverse_root(matrix: np.ndarray, penalty: float) -> np.ndarray | None:
    """Upper triangular float32 ``R``, with ``R @ R.T`` the inverse of ``matrix + penalty * I``, if that is positive.

    Only the lower triangle of ``matrix`` is read.
    """
    work = np.ascontiguousarray(np.tril(matrix), np.float32)
    work[np.diag_indices_from(work)] += penalty
    size, failed = ctypes.byref(ctypes.c_int(len(work))), ctypes.c_int()
    _routine("spotrf", 5)(b"U", size, work.ctypes.data, size, ctypes.byref(failed))
    if not failed.value:
        _routine("strtri", 6)(b"U", b"N", size, work.ctypes.data, size, ctypes.byref(failed))
    return None if failed.value else work.T


def _routine(name: str, n_arguments: int) -> Callable[..., None]:
    exported = LowLevelCallable.from_cython(cython_lapack, name)
    address = _POINTER(exported.function, exported.signature.encode())
    return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * n_arguments)(address)


MOST_KINDS = 32
LEAST_GROUPS = 20  # a source with fewer is too rare to learn apart


def kinds_of(codes: np.ndarray, sources: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Each row's kind, numbered from 0 in the order of the classes: its class, split by its commonest sources."""
    n_sources = int(sources.max()) + 1
    pairs, pair = np.unique(codes * n_sources + sources, return_inverse=True)
    spread = np.bincount(np.unique(pair * (groups.max() + 1) + groups) // (groups.max() + 1))
    apart = (spread >= LEAST_GROUPS) & (np.argsort(np.argsort(-spread, kind="stable")) < MOST_KINDS)
    kept = np.arange(len(pairs))
    for code in range(int(codes.max()) + 1):
        own = np.flatnonzero(pairs // n_sources == code)
        rest = own[~apart[own]]
        if len(rest):
            # The rare sources make one kind, or join the commonest where even together they are rare.
            together = len(np.unique(groups[np.isin(pair, rest)])) >= LEAST_GROUPS
            kept[rest] = rest[0] if together else own[spread[own].argmax()]
    return np.unique(kept[pair], return_inverse=True)[1]


@dataclass(frozen=True, eq=False)
class Stack:
    """Logistic regression over the kinds' scores, summed by class. With one kind to a class, Platt scaling."""

    owners: np.ndarray  # each kind's class
    slopes: np.ndarray | None
    offsets: np.ndarray | None
    calibration: Calibration | None

    @classmethod
    def fit(cls, scores: np.ndarray, kinds: np.ndarray, owners: np.ndarray) -> Self:
        """From held-out scores ``(n, kinds)``, in which every kind occurs. Every class weighs the same."""
        codes = owners[kinds]
        if len(owners) == owners[-1] + 1:
            return cls(owners, None, None, Calibration.fit(_margins(scores), codes))
        counts = np.bincount(codes)
        regression = LogisticRegression(C=10, solver="newton-cholesky" if len(owners) < 12 else "lbfgs", max_iter=1000)
        regression.fit(scores.astype(np.float64), kinds, (len(codes) / len(counts) / counts)[codes])
        return cls(owners, regression.coef_.T, regression.intercept_, None)

    def log_probabilities(self, scores: np.ndarray) -> np.ndarray:
        """``(n, classes)``, at even odds."""
        if self.calibration:
            return log_softmax(self.calibration.logits(_margins(scores)), axis=1)
        logs = log_softmax(scores @ self.slopes + self.offsets, axis=1)
        return np.stack([logsumexp(logs[:, self.owners == code], axis=1) for code in np.unique(self.owners)], axis=1)

    def state(self) -> State:
        if self.calibration:
            return {"owners": self.owners, **nested("calibration", self.calibration.state())}
        return {"owners": self.owners, "slopes": self.slopes, "offsets": self.offsets}

    @classmethod
    def restored(cls, state: State) -> Self:
        if "slopes" in state:
            return cls(state["owners"], state["slopes"], state["offsets"], None)
        return cls(state["owners"], None, None, Calibration.restored(section("calibration", state)))


def _margins(scores: np.ndarray) -> np.ndarray:
    return scores[:, 1] - scores[:, 0] if scores.shape[1] == 2 else scores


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
        held_out = hold_out_every_class(kinds, groups, min(0.2, 2 * CHUNK / len(X)), rng)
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
