"""The recommended judge: a least-squares SVM on a sum of kernels, tuned and calibrated on its own training rows.

Machines differ from one another nearly as much as from people, so each class is split into subclasses by source.
Kernel ridge regression learns a score for each subclass. A second stage (stacking), fitted on the scores of
held-out groups, turns those into the probability of each class.
"""

import math
from dataclasses import KW_ONLY, dataclass
from typing import Self

import numpy as np
from scipy.special import log_softmax, logsumexp
from sklearn.linear_model import LogisticRegression

from embedstore._arrays.lazy import LazyFeature
from embedstore._arrays.moments import column_moments

from ..training._calibration import Calibration, sharpening
from ._base import LEAST_GAIN, Examples, State, margins, nested, option, search_c, section
from ._kernel_ridge import WIDEST_DENSE, ExactRidge, NystromRidge, SumKernel
from ._rows import copy_to_memory, restored_rows, rows_state
from ._scaling import Parts, PartsJudge

MOST_SUBCLASSES = 32
LEAST_GROUPS = 20  # a source in fewer groups is too rare to learn apart


@dataclass(eq=False, repr=False)
class KernelSVM(PartsJudge):
    """A least-squares SVM on a weighted sum of Gaussian kernels, one for each part of a join.

    Each part is standardised, or past 4,096 columns scaled as a whole. The scores of held-out groups calibrate
    ``predict_proba``, and ``decision_function`` is in log-odds.

    The fit is exact if about ``4 * n_rows * (2 * n_rows + n_columns)`` bytes fit in ``memory``, and the judge then
    holds a copy of its training rows. If not, it works in the span of up to 4,096 of them.

    Parameters
    ----------
    C : float, optional
        The inverse of the penalty. By default it is chosen on held-out groups, between 0.1 and 100 over the
        mean ``sample_weight``.
    gamma : float
        How fast each kernel falls with the squared distance. A part's rows have a mean squared length of 1.
    parts : sequence of int, optional
        The widths of the parts. By default they are those of the joined features, and an array is one part.
    weights : sequence of float, optional
        Each part's weight. By default it is 1, or 0.3 for a part of up to 32 columns.
    class_weight : "balanced", dict or None
        Each class's weight. "balanced" makes all classes count the same, and None all rows.
    memory : int or str
        The memory that a fit may take, in bytes or as "500MB".
    random_state : int, RandomState or None
        Seeds an approximate fit.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels, sorted.
    C_ : float
        The ``C`` that was used.
    approximate_ : bool
        Whether the exact fit exceeded ``memory``.
    held_out_scores_ : ndarray of shape (n_rows,) or (n_rows, n_classes)
        Each training row's ``decision_function`` with its group left out. Only an exact fit that beats chance has it.

    Examples
    --------
    >>> X, y = [[0, 0], [0, 1], [1, 0], [5, 5], [5, 6], [6, 5]], ["a", "a", "a", "b", "b", "b"]
    >>> KernelSVM().fit(X, y).predict([[0, 0], [6, 6]]).tolist()
    ['a', 'b']
    """

    C: float | None = option(None, below=1e4)
    _: KW_ONLY
    gamma: float = option(0.5, below=1e3)

    saved = ("C_", "_coefficients", "_priors")
    calibrates_itself = True

    def bytes_needed(self, n_rows: int, n_columns: int, n_classes: int) -> int:
        return min(_exact_bytes(n_rows, n_columns), self._budget)

    def is_exact(self, n_rows: int, n_columns: int) -> bool:
        """Whether an exact fit on rows of this shape keeps within ``memory``."""
        return _exact_bytes(n_rows, n_columns) <= self._budget

    def _fit(self, X: LazyFeature, examples: Examples) -> None:
        codes, groups = examples.y, examples.groups
        self.__dict__.pop("held_out_scores_", None)
        if any(np.ptp(groups[codes == code]) == 0 for code in range(len(self.classes_))):
            groups = np.arange(len(X))  # a class in one group cannot be held out whole
        subclasses = codes if examples.sources is None else _split_classes(codes, examples.sources, groups)
        owners = codes[np.unique(subclasses, return_index=True)[1]]
        weights = np.ones(len(X)) if examples.sample_weight is None else examples.sample_weight
        self._kernel = SumKernel(Parts.fit(X, self.parts, self.weights, column_moments(X, weights)), self.gamma)
        split = examples._replace(y=subclasses, weights=weights, groups=groups)
        self.approximate_ = not self.is_exact(len(X), X.n_columns)
        ridge = (
            NystromRidge(self._kernel, X, split, self._budget, self._generator())
            if self.approximate_
            else ExactRidge(self._kernel, X, split)
        )
        rows = ridge.held_out_rows
        # The second stage has no weights, so it takes each row about as often as it weighs, and every subclass.
        ends = np.cumsum(weights[rows])
        drawn = np.searchsorted(ends, (np.arange(len(rows)) + 0.5) * ends[-1] / len(rows))
        drawn = np.append(drawn, np.flatnonzero(~np.isin(subclasses[rows], subclasses[rows[drawn]])))

        def validate(C: float) -> tuple[float, _Stacking]:
            scores, truth = ridge.held_out(C)[drawn], subclasses[rows[drawn]]
            stack = _Stacking.fit(scores, truth, owners)
            return stack.loss(scores, owners[truth]), stack

        start, least, most = [self.C or C / float(weights.mean()) for C in (3, 0.1, 100)]
        self.C_, self._stack = search_c(validate, start, least, most)
        self._coefficients, self._basis = ridge.coefficients(self.C_), copy_to_memory(ridge.basis)
        self._priors = np.log(np.bincount(codes, examples.weights) / len(X))
        if self.to_calibrate or not self.approximate_:  # otherwise they would cost a second pass
            # Leaving a row out moves its score away from its own label. Where a feature says little, the second stage
            # learns to read that backwards, and noise seems well judged. So a row must do better when trained on.
            held_out, fitted = ridge.hold_out_each(self.C_)
            chance = math.log(len(self.classes_)) - LEAST_GAIN
            if self._stack.loss(fitted, codes) < self._stack.loss(held_out, codes) < chance:
                self.held_out_scores_ = margins(self._stack.log_probabilities(held_out) + self._priors)

    def _scores(self, X: LazyFeature) -> np.ndarray:
        scores = self._kernel.times(X, self._basis, self._coefficients.astype(np.float64))
        return self._stack.log_probabilities(scores) + self._priors

    def state(self) -> State:
        kernel = nested("parts", vars(self._kernel.parts)) | nested("basis", rows_state(self._basis))
        return super().state() | kernel | nested("stack", self._stack.state())

    def restore(self, state: State) -> None:
        super().restore(state)
        self._kernel = SumKernel(Parts(**section("parts", state)), self.gamma)
        self._basis, self._stack = restored_rows(section("basis", state)), _Stacking.restored(section("stack", state))


def _exact_bytes(n_rows: int, n_columns: int) -> int:
    """The memory of an exact fit: the kernel and its factor, or the kernel and one part's products and rows."""
    streamed = n_columns > WIDEST_DENSE
    return n_rows * ((12 if streamed else 8) * n_rows + 4 * min(n_columns, WIDEST_DENSE))


def _split_classes(codes: np.ndarray, sources: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Each row's subclass, numbered from 0 in the order of the classes: its class, split by its commonest sources."""
    n_sources = int(sources.max()) + 1
    pairs, pair = np.unique(codes * n_sources + sources, return_inverse=True)
    # For each pair of a class and a source, the number of groups that it occurs in.
    n_groups = np.bincount(np.unique(pair * (groups.max() + 1) + groups) // (groups.max() + 1))
    common = (n_groups >= LEAST_GROUPS) & (np.argsort(np.argsort(-n_groups, kind="stable")) < MOST_SUBCLASSES)
    kept = np.arange(len(pairs))
    for code in range(int(codes.max()) + 1):
        own = np.flatnonzero(pairs // n_sources == code)
        rest = own[~common[own]]
        if len(rest):
            # The rare sources make one subclass, or join the commonest where even together they are rare.
            together = len(np.unique(groups[np.isin(pair, rest)])) >= LEAST_GROUPS
            kept[rest] = rest[0] if together else own[n_groups[own].argmax()]
    return np.unique(kept[pair], return_inverse=True)[1]


@dataclass(frozen=True, eq=False)
class _Stacking:
    """The second stage: logistic regression over the subclasses' scores, summed by class.

    Where no class is split, it is Platt scaling instead.
    """

    owners: np.ndarray  # each subclass's class
    slopes: np.ndarray | None
    offsets: np.ndarray | None
    calibration: Calibration | None

    @classmethod
    def fit(cls, scores: np.ndarray, subclasses: np.ndarray, owners: np.ndarray) -> Self:
        """Learn from held-out scores ``(n, subclasses)``, with rows of every subclass. All classes weigh the same."""
        codes = owners[subclasses]
        if len(owners) == owners[-1] + 1:
            return cls(owners, None, None, Calibration.fit(margins(scores), codes))
        counts = np.bincount(codes)
        regression = LogisticRegression(C=10, solver="newton-cholesky" if len(owners) < 12 else "lbfgs", max_iter=1000)
        regression.fit(scores.astype(np.float64), subclasses, (len(codes) / len(counts) / counts)[codes])
        slopes, offsets = regression.coef_.T, regression.intercept_
        if len(counts) == 2:
            return cls(owners, slopes, offsets, None)

        def sharpened(factor: float) -> np.ndarray:
            return cls(owners, factor * slopes, factor * offsets, None).log_probabilities(scores)

        # Among many classes, the penalty makes the regression too timid.
        factor = sharpening(sharpened, codes)
        return cls(owners, factor * slopes, factor * offsets, None)

    def log_probabilities(self, scores: np.ndarray) -> np.ndarray:
        """Log-probabilities ``(n, n_classes)``, at even odds."""
        if self.calibration:
            return log_softmax(self.calibration.logits(margins(scores)), axis=1)
        logs = log_softmax(scores @ self.slopes + self.offsets, axis=1)
        return np.stack([logsumexp(logs[:, self.owners == code], axis=1) for code in np.unique(self.owners)], axis=1)

    def loss(self, scores: np.ndarray, codes: np.ndarray) -> float:
        """Cross-entropy, with every class weighing the same."""
        own = self.log_probabilities(scores)[np.arange(len(codes)), codes]
        return -float(np.average(own, weights=1 / np.bincount(codes)[codes]))

    def state(self) -> State:
        if self.calibration:
            return {"owners": self.owners, **nested("calibration", vars(self.calibration))}
        return {"owners": self.owners, "slopes": self.slopes, "offsets": self.offsets}

    @classmethod
    def restored(cls, state: State) -> Self:
        if "slopes" in state:
            return cls(state["owners"], state["slopes"], state["offsets"], None)
        return cls(state["owners"], None, None, Calibration(**section("calibration", state)))
