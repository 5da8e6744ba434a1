"""Logistic regression: its targets, the choice of its penalty, and its scores."""

import math
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
from scipy.special import expit, softmax

from embedstore import InputError
from embedstore._arrays.lazy import LazyFeature
from embedstore._arrays.moments import column_moments
from embedstore._arrays.products import project
from embedstore._arrays.threads import one_blas_thread

from ._base import C_STEP, Examples, Rows, State, margins, option, search_c
from ._logistic_loss import LogisticLoss, principal_axes
from ._scaling import WIDE, Parts, PartsJudge
from ._second_moments import WithMoments, second_moments

START_C = 10.0
FOLDS, MORE_FOLDS = 5, 20
FEW_ROWS = 200  # of even classes. With fewer, each fold holds out only a row or two of a rare class.
ENOUGH_ROWS = 2000  # held out, of even classes, for a choice of C that more folds would hardly change
# The share of the loss that the last step may be worth: in a fit, where each step reads the store, and in a try of C.
TOLERANCE, STREAMED_TOLERANCE, SEARCH_TOLERANCE = 1e-6, 5e-6, 1e-3
MOST_HELD_OUT_SCORES = 2 * 10**7


@dataclass(eq=False, repr=False)
class Logistic(PartsJudge):
    """Logistic regression, on rows whose parts are standardised and weighted as in ``KernelSVM``.

    It equals scikit-learn's ``LogisticRegression`` on such rows. The fit is always exact: rows that do not fit in
    ``memory`` as float32 are read again in every iteration, starting from the fit of a sample that does.

    If ``y`` is a 0/1 matrix with a column for each label, each label gets a regression of its own. ``predict`` then
    gives such a matrix, and ``predict_proba`` and ``decision_function`` have a column for each label.

    Parameters
    ----------
    C : float, optional
        The inverse of the penalty. By default it is chosen on a fifth of the training groups, or where a class is
        rare, on all of them, a few at a time.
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
        The labels, sorted, or for a matrix the numbers of its columns.
    multilabel_ : bool
        Whether ``y`` was a matrix.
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

    saved = ("C_", "_axes", "_intercepts", "multilabel_")

    def predict(self, X: Rows) -> np.ndarray:
        """The likeliest class of each row, or of several labels the 0/1 matrix of those likelier than not."""
        scores = self.class_scores(X)
        return (scores > 0).astype(int) if self.multilabel_ else self.classes_[scores.argmax(axis=1)]

    def decision_function(self, X: Rows) -> np.ndarray:
        """Log-odds ``(n,)`` of the second of two classes, or else a score for each class or label."""
        scores = self.class_scores(X)
        return scores if self.multilabel_ else margins(scores)

    def predict_proba(self, X: Rows) -> np.ndarray:
        """Probabilities of each class or label. With balanced class weights, all are taken to be equally common."""
        scores = self.class_scores(X)
        return expit(scores) if self.multilabel_ else softmax(scores, axis=1)

    def bytes_needed(self, n_rows: int, n_columns: int, n_classes: int) -> int:
        dense = 4 * n_rows * n_columns
        return (dense if dense <= self._budget else self._budget // 4) + 100 * (n_rows + FOLDS * n_columns * n_classes)

    def _choices(self) -> dict[str, Any]:
        return {"C": getattr(self, "C_", self.C)}

    def _read_target(self, y: np.ndarray, sample_weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        self.multilabel_ = y.ndim == 2 and (y.shape[1] > 1 or y.dtype == bool)
        if not self.multilabel_:
            return super()._read_target(y, sample_weight)
        if not np.isin(y, (0, 1)).all():
            raise InputError("A matrix y has a column for each label, and must hold only 0 and 1.")
        self.classes_, y = np.arange(y.shape[1]), y.astype(np.int8)
        return y, np.column_stack([self._row_weights(np.arange(2), label, sample_weight) for label in y.T])

    @one_blas_thread()  # the loss has threads of its own
    def _fit(self, X: LazyFeature, examples: Examples) -> None:
        y, weights = np.atleast_2d(examples.y.T), np.atleast_2d(examples.weights.T)
        n_scores = 1 if self.multilabel_ or len(self.classes_) == 2 else len(self.classes_)
        scatter = second_moments(X, examples.sample_weight)[0] if isinstance(X, WithMoments) else None
        moments = scatter.moments if scatter else column_moments(X, examples.sample_weight)
        scaler = Parts.fit(X, self.parts, self.weights, moments).scaler
        work = len(y) * (1 + n_scores / 8) * (1 if self.C else 3 * FOLDS)
        axes = principal_axes(X, scaler, moments.variance, scatter, work)
        resident, rng = 4 * len(X) * X.n_columns <= self._budget, self._generator()
        loss = LogisticLoss(X, y, weights, scaler, axes, resident)
        many = _worth(y) < FEW_ROWS and len(y) * n_scores <= FOLDS
        folds = np.zeros(len(X), int)
        if self.to_calibrate or not self.C:
            folds = _deal_folds(y, examples.groups, MORE_FOLDS if many else FOLDS, rng)

        usual_c = START_C if examples.sample_weight is None else START_C / float(examples.sample_weight.mean())
        start = np.zeros((1, len(y), n_scores, X.n_columns + 1), np.float32)
        sample, drawn, share, tolerance, known = loss, np.arange(len(X)), 1.0, TOLERANCE, []
        if not resident and X.n_columns <= WIDE:
            drawn, weights, share = _draw_sample(weights, self._budget // (32 * X.n_columns), rng)
            sample = LogisticLoss(X.take(drawn), y[:, drawn], weights, scaler, axes, resident=True)
        self.C_, start = (self.C, start) if self.C else self._choose_c(sample, start, folds[drawn], usual_c)
        if sample is not loss:
            # The sample's fit is the start, and what its steps showed of the curvature spares passes over the store.
            found = sample.solve(start, np.ones((1, len(drawn)), bool), self.C_, tolerance, self.max_iter)
            known = [(step, change / share, weight * share) for step, change, weight in found.history]
            start, tolerance = found.point, STREAMED_TOLERANCE
            del sample

        # The folds that calibrate are fitted in the same passes as the judge, which is the first.
        calibrates = self.to_calibrate and folds.min() >= 0 and len(X) * len(self.classes_) <= MOST_HELD_OUT_SCORES
        trained = folds != np.append(MORE_FOLDS, np.unique(folds) if calibrates else [])[:, None]
        found = loss.solve(start, trained, self.C_, tolerance, self.max_iter, known)
        solution, self.n_iter_, self.converged_, _ = found
        slopes = (loss.slopes(solution) * scaler.factor).reshape(len(trained), -1, X.n_columns)
        intercepts = solution[..., -1].reshape(len(trained), -1) - slopes @ scaler.mean
        self._axes, self._intercepts = slopes[0].copy(), intercepts[0]
        if calibrates:
            scores = np.empty((len(X), len(self._axes)))
            for rows, axes, offsets in zip(~trained[1:], slopes[1:], intercepts[1:], strict=True):
                scores[rows] = project(X.take(rows), axes) + offsets
            self.held_out_scores_ = scores if self.multilabel_ or n_scores > 1 else scores[:, 0]

    def _choose_c(self, loss: LogisticLoss, start: np.ndarray, folds: np.ndarray, C: float) -> tuple[float, np.ndarray]:
        """From ``C``, the one with the least held-out loss, and a start for its fit. Each try starts from the best."""
        if not np.diff(loss.y[:, folds >= 0]).any():  # no two classes can be held out
            return C, start
        held_out = folds == np.unique(folds[folds >= 0])[: math.ceil(FOLDS * ENOUGH_ROWS / _worth(loss.y)), None]
        total, losses = (held_out @ loss.weights.T).sum(), dict[float, float]()

        def validate(C: float) -> tuple[float, np.ndarray]:
            nonlocal start
            solution = loss.solve(start, ~held_out, C, SEARCH_TOLERANCE, self.max_iter).point
            losses[C] = loss.measure(solution, held_out)[0].sum() / total
            start = solution if losses[C] == min(losses.values()) else start
            return losses[C], solution.mean(axis=0, keepdims=True)

        C, solution = search_c(validate, C, C / 1000, C * 1000)
        # Between its neighbours, a parabola finds the least loss. Near a tie, chance would otherwise choose.
        rungs = {round(math.log(tried / C, C_STEP)): value for tried, value in losses.items()}
        below, best, above = (rungs.get(rung, math.nan) for rung in (-1, 0, 1))
        if below + above > 2 * best:
            C *= C_STEP ** float(np.clip((below - above) / (2 * (below + above - 2 * best)), -1, 1))
        return C, solution

    def _scores(self, X: LazyFeature) -> np.ndarray:
        scores = project(X, self._axes)
        scores += self._intercepts
        # Of two classes only the second has weights, as in scikit-learn.
        return np.pad(scores, ((0, 0), (1, 0))) if len(self._axes) < len(self.classes_) else scores

    def restore(self, state: State) -> None:
        super().restore({"multilabel": False} | state)  # formats 1 and 2 do not say


def _draw_sample(weights: np.ndarray, size: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, float]:
    """Up to about ``size`` rows, their weights, and the share of the evidence that they keep.

    A row is drawn as often as it weighs, so that a rare class is kept whole. The weights sum to that share of all
    the rows', so that the same ``C`` suits both.
    """
    heaviest = weights.max(axis=0)
    chances = np.minimum(heaviest / heaviest.sum() * size, 1)
    drawn = np.flatnonzero(rng.random(len(chances)) < chances)
    stretched = weights[:, drawn] / chances[drawn]
    share = float(np.square(weights).sum() / np.square(stretched).sum())
    return drawn, stretched * share, share


def _worth(y: np.ndarray) -> float:
    """The number of rows of even classes that would say as much as these labels do."""
    counts = [each[each > 0] for each in map(np.bincount, y)]
    return sum(len(each) ** 2 / (1 / each).sum() for each in counts if len(each) > 1)


def _deal_folds(y: np.ndarray, groups: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Each row's fold, with rare classes spread evenly. A class that would be in only one is in none: it gets -1."""
    rarity = np.full(groups.max() + 1, np.inf)
    for label in y:
        counts = np.bincount(label)
        np.minimum.at(rarity, groups, (counts + np.arange(len(counts)) / len(counts))[label])
    folds = np.argsort(np.lexsort((rng.random(len(rarity)), rarity)))[groups] % count
    for label in y:
        cells = np.bincount(label.astype(int) * count + folds % count, minlength=(int(label.max()) + 1) * count)
        lone = np.count_nonzero(cells.reshape(-1, count), axis=1)[label] == 1
        folds[np.isin(groups, groups[lone])] = -1
    return folds
