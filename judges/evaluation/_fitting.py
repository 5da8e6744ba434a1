"""Fitting and testing every cell of an evaluation on every split, on as many threads as the memory allows."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import NamedTuple, TypeVar

import numpy as np
from joblib import Parallel, delayed
from sklearn.exceptions import ConvergenceWarning
from tqdm import tqdm

from embedstore._arrays.lazy import ArrayFeature, LazyFeature
from embedstore._arrays.threads import one_blas_thread

from ..classifiers._base import Estimator
from ..training._calibration import Calibration
from ..training._estimators import check_dense_size, for_run, hiding_convergence_warnings
from ..training._pipeline import Pipeline, Supervision
from ..training._splitting import Split, group_folds, groups_per_class
from ._split_features import SplitFeatures
from ._study import Study

_TASK_OVERHEAD = 64_000_000  # bytes of blocks in flight, and of tiles

T = TypeVar("T")


class Cell(NamedTuple):
    """One line of the results: a feature, a number of PCA components or None, and a judge's name."""

    feature: str
    pca: int | None
    judge: str


class Outcome(NamedTuple):
    """What one cell's judge made of the test rows of one split. ``scores`` are its decision function.

    ``probabilities``, if there are any, are of the second of two classes, or else of the class predicted.
    Only they are ever calibrated: ``predicted`` is the classifier's own verdict. Of a numeric target, both
    ``predicted`` and ``scores`` are the numbers predicted.
    """

    cell: Cell
    split: Split
    predicted: np.ndarray
    scores: np.ndarray
    probabilities: np.ndarray | None
    approximate: bool
    converged: bool


@dataclass(frozen=True)
class Grid:
    """The cells of an evaluation, each with its unfitted classifier, and how to fit them."""

    study: Study
    cells: dict[Cell, Estimator]
    standardize: bool
    calibrate: bool
    memory: int
    jobs: int

    def fit(self, progress: bool) -> dict[Cell, list[Outcome]]:
        """Each cell's outcome on each split. Every feature is checked before the first fit."""
        waiting = [self._prepare(name) for name in dict.fromkeys(cell.feature for cell in self.cells)]
        outcomes: dict[Cell, list[Outcome]] = {cell: [] for cell in self.cells}
        fits = len(self.cells) * len(self._splits)
        with tqdm(total=fits, unit="fit", disable=None if progress else True, leave=False) as bar:
            while waiting:
                features = waiting.pop(0)  # so that its Gram matrix is freed before the next one is made
                bar.set_description(features.name)
                for outcome in self._fit_feature(features):
                    outcomes[outcome.cell].append(outcome)
                    bar.update()
        for cell, runs in outcomes.items():
            if not all(run.converged for run in runs):
                warnings.warn(
                    f"{cell.judge} on {cell.feature} (PCA {cell.pca or 'none'}) reached its limit of iterations "
                    "before converging. Raise its max_iter option.",
                    ConvergenceWarning,
                    stacklevel=3,
                )
        return outcomes

    @property
    def _splits(self) -> list[Split]:
        return self.study.splits + self.study.left_out

    @cached_property
    def _supervision(self) -> Supervision:
        return Supervision(self.study.selection.truth, self.study.selection.groups, self.study.selection.sources)

    def _cells_of(self, feature: str, reduced: bool) -> list[Cell]:
        return [cell for cell in self.cells if cell.feature == feature and bool(cell.pca) == reduced]

    def _uses_gram(self, feature: str) -> bool:
        return any(classifier.uses_gram for cell, classifier in self.cells.items() if cell.feature == feature)

    def _prepare(self, feature: str) -> SplitFeatures:
        X = self.study.read(feature)
        for cell in self._cells_of(feature, reduced=False):
            check_dense_size(self.cells[cell], feature, X, self.memory)
        rows = [split.train for split in self._splits]
        sizes = [cell.pca for cell in self.cells if cell.feature == feature and cell.pca]
        return SplitFeatures(
            feature, X, rows, self.study.n_classes, sizes, self.standardize, self.memory, self._uses_gram(feature)
        )

    def _fit_feature(self, features: SplitFeatures) -> Iterator[Outcome]:
        """The outcomes of one feature's cells: first those without a PCA, then those with one."""
        memory = features.free_memory
        if cells := self._cells_of(features.name, reduced=False):
            X = features.unreduced(self._uses_gram(features.name))
            tasks = [self._task(cell, split, X, memory) for cell in cells for split in self._splits]
            yield from _run_within(memory, self.jobs, tasks)
        if cells := self._cells_of(features.name, reduced=True):
            # An eighth of the memory holds the scores of as many splits as it can.
            step = max(1, memory // 8 // (4 * len(features.X) * features.n_components))
            memory, approximate = memory * 7 // 8, features.scores_are_approximate
            for start in range(0, len(self._splits), step):
                tasks = []
                for split in self._splits[start : start + step]:
                    scores = features.scores(split.train)
                    for cell in cells:
                        X = ArrayFeature(scores[:, : cell.pca])
                        tasks.append(self._task(cell, split, X, memory, approximate))
                yield from _run_within(memory, self.jobs, tasks)

    def _task(
        self, cell: Cell, split: Split, X: LazyFeature, memory: int, approximate_pca: bool = False
    ) -> tuple[int, Callable[[], Outcome]]:
        """The bytes that one cell needs on one split, and a function that trains and tests it there."""
        seed = int(np.random.SeedSequence([self.study.seed, 2, split.trial]).generate_state(1)[0])
        classifier = for_run(self.cells[cell], memory, seed)

        @hiding_convergence_warnings()
        def train_and_test() -> Outcome:
            X_train, training = X.take(split.train), self._supervision._replace(y=split.y).take(split.train)
            pipeline = Pipeline.fit(classifier, X_train, training, memory)
            approximate, converged = approximate_pca or pipeline.approximate, pipeline.classifier.converged_
            predicted, scores, probabilities = pipeline.uncalibrated(X.take(split.test))
            wanted = self.calibrate and split.left_out is None and not pipeline.regresses
            # Over many classes, a judge's own probabilities are often far too low or too high.
            needed = probabilities is None or (scores.ndim > 1 and not classifier.calibrates_itself)
            if wanted and needed and groups_per_class(training.y, training.groups).min() > 1:
                folds = group_folds(training.y, training.groups, self.study.seed)
                held_out = pipeline.held_out_scores(lambda _: X_train, training, folds, memory)
                probabilities = Calibration.fit(held_out, training.y).probabilities(scores)
            if probabilities is not None:
                probabilities = probabilities[np.arange(len(scores)), 1 if scores.ndim == 1 else predicted]
            return Outcome(cell, split, predicted, scores, probabilities, approximate, converged)

        need = classifier.bytes_needed(len(split.train), X.n_columns, self.study.n_classes)
        return need + _TASK_OVERHEAD, train_and_test


def _run_within(memory: int, jobs: int, tasks: Sequence[tuple[int, Callable[[], T]]]) -> Iterator[T]:
    """The results of ``(bytes needed, work)`` tasks, in order. One that needs more than there is runs alone.

    Threads, so that tasks share a Gram matrix. Each gets one BLAS thread however many run, because the
    number of threads changes rounding and results must not depend on ``jobs``.
    """
    with one_blas_thread():
        for at_once, alike in groupby(tasks, lambda task: min(jobs, max(1, memory // task[0]))):
            pool = Parallel(at_once, backend="threading", batch_size=1, return_as="generator")
            yield from pool([delayed(work)() for _, work in alike])
