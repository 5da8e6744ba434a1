"""Fitting and testing every cell of an evaluation on every split, on as many threads as the memory allows."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import groupby
from typing import NamedTuple, TypeVar

import numpy as np
from joblib import Parallel, delayed
from tqdm import tqdm

from embedstore import InputError
from embedstore._arrays.cache import read_cached, write_cached
from embedstore._arrays.lazy import ArrayFeature, LazyFeature
from embedstore._arrays.threads import one_blas_thread

from ..classifiers._base import Estimator
from ..training._calibration import Calibration
from ..training._estimators import check_fit, for_run, hiding_convergence_warnings, warn_unconverged
from ..training._pipeline import Pipeline, Supervision
from ..training._splitting import Split, group_folds, groups_per_class
from ..training._target import Task
from ._outcomes import Cell, Outcome, digest, record_type
from ._split_features import SplitFeatures
from ._study import Study

_TASK_OVERHEAD = 64_000_000  # bytes of blocks in flight, and of tiles

T = TypeVar("T")


class _Fit(NamedTuple):
    """A cell on a split, with the key of its outcome in the cache."""

    cell: Cell
    split: Split
    key: tuple[object, ...]


@dataclass(frozen=True)
class Grid:
    """The cells of an evaluation, each with its unfitted classifier, and how to fit them.

    ``failures`` collects the cells that cannot run, each with the reason.
    """

    study: Study
    cells: dict[Cell, Estimator]
    standardize: bool
    calibrate: bool
    memory: int
    jobs: int
    failures: dict[Cell, InputError] = field(init=False, default_factory=dict)

    def fit(self, progress: bool) -> dict[Cell, list[Outcome]]:
        """The outcomes of each cell that can run, on each split. Every feature is checked before the first fit."""
        waiting = [self._prepare(name) for name in dict.fromkeys(cell.feature for cell in self.cells)]
        found, fits = [], (len(self.cells) - len(self.failures)) * len(self._splits)
        with tqdm(total=fits, unit="fit", disable=None if progress else True, leave=False) as bar:
            while waiting:
                features = waiting.pop(0)  # so that its Gram matrix is freed before the next one is made
                bar.set_description(features.name)
                for outcome in filter(None, self._fit_feature(features)):
                    found.append(outcome)
                    bar.update()
        found.sort(key=lambda outcome: (outcome.split.trial, str(outcome.split.left_out)))  # whichever were cached
        outcomes = {
            cell: [each for each in found if each.cell == cell] for cell in self.cells if cell not in self.failures
        }
        if not outcomes:
            raise self.failures[next(iter(self.cells))]
        for cell, runs in outcomes.items():
            if not all(run.converged for run in runs):
                warn_unconverged(f"{cell.judge} on {cell.feature} (PCA {cell.pca or 'none'})")
        return outcomes

    @property
    def _splits(self) -> list[Split]:
        return self.study.splits + self.study.left_out

    @cached_property
    def _supervision(self) -> Supervision:
        return Supervision(self.study.target.y, self.study.selection.groups, self.study.selection.sources)

    @cached_property
    def _split_digests(self) -> list[str | None]:
        shared = digest(self._supervision.groups, self._supervision.sources, self.study.seed, self.memory)
        return [digest(shared, *split) for split in self._splits]

    def _cells_of(self, feature: str) -> list[Cell]:
        return [cell for cell in self.cells if cell.feature == feature and cell not in self.failures]

    def _prepare(self, feature: str) -> SplitFeatures:
        X, rows = self.study.read(feature), [split.train for split in self._splits]
        for cell in self._cells_of(feature):
            try:
                check_fit(
                    self.cells[cell], self.study.target.task, feature, X, cell.pca, min(map(len, rows)), self.memory
                )
            except InputError as error:
                self.failures[cell] = error
        sizes = [cell.pca for cell in self._cells_of(feature) if cell.pca]
        gram = any(self.cells[cell].uses_gram for cell in self._cells_of(feature))
        return SplitFeatures(feature, X, rows, self.study.n_classes, sizes, self.standardize, self.memory, gram)

    def _fit_feature(self, features: SplitFeatures) -> Iterator[Outcome | None]:
        """The outcomes of one feature's cells: those in the cache, then those without a PCA, then those with one."""
        fits, values = [], features.X.fingerprint()
        for cell in self._cells_of(features.name):
            # An exact PCA's first components do not depend on how many follow them.
            pca = cell.pca and (cell.pca, self.standardize, features.scores_are_approximate and features.n_components)
            method = digest(self.cells[cell], pca, self.calibrate)
            for split, rows in zip(self._splits, self._split_digests, strict=True):
                key = ("outcome", values, method, rows)
                if (records := read_cached(key, split.test.shape, record_type(self.study.target))) is not None:
                    yield Outcome.of(cell, split, records)
                else:
                    fits.append(_Fit(cell, split, key))

        memory = features.free_memory
        if unreduced := [fit for fit in fits if not fit.cell.pca]:
            X = features.unreduced(any(self.cells[fit.cell].uses_gram for fit in unreduced))
            yield from _run_within(memory, self.jobs, [self._task(fit, X, memory) for fit in unreduced])
        if reduced := [fit for fit in fits if fit.cell.pca]:
            # An eighth of the memory holds the scores of as many splits as it can.
            step = max(1, memory // 8 // (4 * len(features.X) * features.n_components))
            memory, approximate = memory * 7 // 8, features.scores_are_approximate
            for start in range(0, len(self._splits), step):
                tasks = []
                for split in self._splits[start : start + step]:
                    if own := [fit for fit in reduced if fit.split is split]:
                        scores = features.scores(split.train)
                        tasks += [
                            self._task(fit, ArrayFeature(scores[:, : fit.cell.pca]), memory, approximate) for fit in own
                        ]
                yield from _run_within(memory, self.jobs, tasks)

    def _task(
        self, fit: _Fit, X: LazyFeature, memory: int, approximate_pca: bool = False
    ) -> tuple[int, Callable[[], Outcome | None]]:
        """The bytes that one fit needs, and a function that gives its outcome, or None if the cell cannot run."""
        cell, split, key = fit
        seed = int(np.random.SeedSequence([self.study.seed, 2, split.trial]).generate_state(1)[0])
        classifier = for_run(self.cells[cell], memory, seed)

        def work() -> Outcome | None:
            try:
                records = self._train_and_test(classifier, X, split, memory)
            except InputError as error:
                self.failures[cell] = error
                return None
            records["approximate"] |= approximate_pca
            write_cached(key, records)
            return Outcome.of(cell, split, records)

        return classifier.bytes_needed(len(split.train), X.n_columns, self.study.n_classes) + _TASK_OVERHEAD, work

    @hiding_convergence_warnings()
    def _train_and_test(self, classifier: Estimator, X: LazyFeature, split: Split, memory: int) -> np.ndarray:
        """A record of ``record_type`` for each test row."""
        target, X_train = self.study.target, X.take(split.train)
        training = self._supervision._replace(y=split.y).take(split.train)
        pipeline = Pipeline.fit(classifier, X_train, training, memory)
        if self.calibrate and split.left_out is None and target.task is Task.CLASS:
            # Over many classes, a judge's own probabilities are often far too low or too high.
            own = pipeline.verdicts(X_train.take([0]), target.task)[2]
            sound = own is not None and (target.is_binary or classifier.calibrates_itself)
            if not sound and groups_per_class(training.y, training.groups).min() > 1:
                folds = group_folds(training.y, training.groups, self.study.seed)
                rows, scores = pipeline.held_out_scores(lambda _: X_train, training, folds, memory)
                pipeline = replace(pipeline, calibration=Calibration.fit(scores, training.y[rows]))

        records = np.zeros(len(split.test), record_type(target))
        records["approximate"], records["converged"] = pipeline.approximate, pipeline.classifier.converged_
        for run, chunk in pipeline.chunks(X.take(split.test)):
            predicted, scores, probabilities = pipeline.verdicts(chunk, target.task)
            records["predicted"][run], records["scores"][run], records["probability"][run] = predicted, scores, np.nan
            if probabilities is not None:
                records["probability"][run] = probabilities[np.arange(len(chunk)), 1 if target.is_binary else predicted]
        return records


def _run_within(memory: int, jobs: int, tasks: Sequence[tuple[int, Callable[[], T]]]) -> Iterator[T]:
    """The results of ``(bytes needed, work)`` tasks, in order. One that needs more than there is runs alone.

    Threads, so that tasks share a Gram matrix. Each gets one BLAS thread however many run, because the
    number of threads changes rounding and results must not depend on ``jobs``.
    """
    with one_blas_thread():
        for at_once, alike in groupby(tasks, lambda task: min(jobs, max(1, memory // task[0]))):
            pool = Parallel(at_once, backend="threading", batch_size=1, return_as="generator")
            yield from pool([delayed(work)() for _, work in alike])
