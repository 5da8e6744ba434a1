"""Fitting and testing every cell of an evaluation on every split, on as many threads as the memory allows.

What a cell makes of a split's test rows is kept in the cache, so that no later run fits it again.
"""

import io
import pickle
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import groupby
from types import FunctionType
from typing import Any, NamedTuple, TypeVar

import numpy as np
import sklearn
import xxhash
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
from ..training._splitting import group_folds, groups_per_class
from ..training._target import Task
from ._split_features import SplitFeatures
from ._study import Split, Study

_TASK_OVERHEAD = 64_000_000  # bytes of blocks in flight, and of tiles
_MOST_DOUBLES = 64  # in a row of scores; more classes get single precision, which halves their memory
_VERSIONED_PACKAGES = ("judges", "sklearn", "numpy", "builtins")

T = TypeVar("T")


class Cell(NamedTuple):
    """One line of the results: a feature, a number of PCA components or None, and a judge's name."""

    feature: str
    pca: int | None
    judge: str

    def __str__(self) -> str:
        return f"{self.feature}, pca {self.pca or 'none'}, {self.judge}"


class Outcome(NamedTuple):
    """What a judge made of each test row of one split. The cache holds all but the split as one array of records."""

    split: Split
    predicted: np.ndarray  # the classifier's own verdict, which no calibration changes
    scores: np.ndarray  # its decision function, or again the number predicted
    probabilities: np.ndarray  # of the second of two classes, or else of the class predicted; NaN without any
    approximate: np.ndarray
    converged: np.ndarray


class _Fit(NamedTuple):
    """A cell on the split of this number."""

    cell: Cell
    number: int
    key: tuple[object, ...]  # of its outcome in the cache
    approximate_pca: bool


@dataclass(frozen=True)
class Grid:
    """The cells of an evaluation, each with its unfitted classifier, and how to fit them."""

    study: Study
    cells: dict[Cell, Estimator]
    standardize: bool
    calibrate: bool
    memory: int
    jobs: int
    failures: dict[Cell, InputError] = field(init=False, default_factory=dict)  # the cells that cannot run, and why

    def fit(self, progress: bool) -> dict[Cell, list[Outcome]]:
        """The outcomes of each cell that can run, on each split. Every feature is checked before the first fit."""
        waiting = [self._prepare(name) for name in dict.fromkeys(cell.feature for cell in self.cells)]
        found, splits = {}, self.study.all_splits
        total = (len(self.cells) - len(self.failures)) * len(splits)
        with tqdm(total=total, unit="fit", disable=None if progress else True, leave=False) as bar:
            while waiting:  # a feature is dropped when done, and with it its Gram matrix
                bar.set_description(waiting[0].name)
                for fit, records in filter(None, self._fit_feature(waiting.pop(0))):
                    found[fit.cell, fit.number] = [records[name] for name in Outcome._fields[1:]]
                    bar.update()
        if not (ran := [cell for cell in self.cells if cell not in self.failures]):
            raise self.failures[next(iter(self.cells))]
        outcomes = {cell: [Outcome(split, *found[cell, n]) for n, split in enumerate(splits)] for cell in ran}
        for cell in ran:
            if not all(outcome.converged[0] for outcome in outcomes[cell]):
                warn_unconverged(f"{cell.judge} on {cell.feature} (PCA {cell.pca or 'none'})")
        return outcomes

    @cached_property
    def _supervision(self) -> Supervision:
        return Supervision(self.study.target.y, self.study.selection.groups, self.study.selection.sources)

    @cached_property
    def _split_digests(self) -> list[str | None]:
        shared = _digest(self._supervision.groups, self._supervision.sources, self.study.seed, self.memory)
        return [_digest(shared, *split) for split in self.study.all_splits]

    @cached_property
    def _record_type(self) -> np.dtype:
        """The type of one test row's part in an outcome."""
        y, precision = self.study.target.y, np.float32 if self.study.n_classes > _MOST_DOUBLES else np.float64
        formats = [(y.dtype, y.shape[1:]), (precision, self.study.target.score_shape), float, bool, bool]
        return np.dtype(list(zip(Outcome._fields[1:], formats, strict=True)), align=True)

    def _cells_of(self, feature: str) -> list[Cell]:
        return [cell for cell in self.cells if cell.feature == feature and cell not in self.failures]

    def _prepare(self, feature: str) -> SplitFeatures:
        X, rows, task = self.study.read(feature), [s.train for s in self.study.all_splits], self.study.target.task
        for cell in self._cells_of(feature):
            try:
                check_fit(self.cells[cell], task, feature, X, cell.pca, min(map(len, rows)), self.memory)
            except InputError as error:
                self.failures[cell] = error
        sizes = [cell.pca for cell in self._cells_of(feature) if cell.pca]
        gram = any(self.cells[cell].uses_gram for cell in self._cells_of(feature))
        return SplitFeatures(feature, X, rows, self.study.n_classes, sizes, self.standardize, self.memory, gram)

    def _fit_feature(self, features: SplitFeatures) -> Iterator[tuple[_Fit, np.ndarray] | None]:
        """One feature's fits with their records: those in the cache, then those without a PCA, then the others."""
        fits, values, splits = [], features.X.fingerprint(), self.study.all_splits
        for cell in self._cells_of(features.name):
            approximate = bool(cell.pca) and features.scores_are_approximate
            # An exact PCA's first components do not depend on how many follow them.
            pca = cell.pca and (cell.pca, self.standardize, approximate and features.n_components)
            method = _digest(self.cells[cell], pca, self.calibrate)
            for number, rows in enumerate(self._split_digests):
                fit = _Fit(cell, number, ("outcome", values, method, rows), approximate)
                if (records := read_cached(fit.key, splits[number].test.shape, self._record_type)) is None:
                    fits.append(fit)
                else:
                    yield fit, records

        memory, unreduced = features.free_memory, [fit for fit in fits if not fit.cell.pca]
        yield from self._run({fit: features.unreduced(self.cells[fit.cell].uses_gram) for fit in unreduced}, memory)
        # An eighth of the memory holds the scores of as many splits as it can.
        step = max(1, memory // 8 // (4 * len(features.X) * max(1, features.n_components)))
        for start in range(0, len(splits), step):
            batch = [fit for fit in fits if fit.cell.pca and start <= fit.number < start + step]
            scores = {number: features.scores(splits[number].train) for number in {fit.number for fit in batch}}
            yield from self._run({f: ArrayFeature(scores[f.number][:, : f.cell.pca]) for f in batch}, memory * 7 // 8)
            del scores

    def _run(self, inputs: dict[_Fit, LazyFeature], memory: int) -> Iterator[tuple[_Fit, np.ndarray] | None]:
        """Make these fits, each on its own input. One gives None if its cell turns out not to run."""

        def work(fit: _Fit, classifier: Estimator) -> tuple[_Fit, np.ndarray] | None:
            try:
                records = self._train_and_test(classifier, inputs[fit], self.study.all_splits[fit.number], memory)
            except InputError as error:
                self.failures[fit.cell] = error
                return None
            records["approximate"] |= fit.approximate_pca
            write_cached(fit.key, records)
            return fit, records

        tasks = []
        for fit, X in inputs.items():
            split = self.study.all_splits[fit.number]
            seed = int(np.random.SeedSequence([self.study.seed, 2, split.trial]).generate_state(1)[0])
            classifier = for_run(self.cells[fit.cell], memory, seed)
            needed = classifier.bytes_needed(len(split.train), X.n_columns, self.study.n_classes)
            tasks.append((needed + _TASK_OVERHEAD, partial(work, fit, classifier)))
        return _run_within(memory, self.jobs, tasks)

    @hiding_convergence_warnings()
    def _train_and_test(self, classifier: Estimator, X: LazyFeature, split: Split, memory: int) -> np.ndarray:
        """A record for each test row."""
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

        records = np.zeros(len(split.test), self._record_type)
        records["approximate"], records["converged"] = pipeline.approximate, pipeline.classifier.converged_
        for run, chunk in pipeline.chunks(X.take(split.test)):
            predicted, records["scores"][run], probabilities = pipeline.verdicts(chunk, target.task)
            chosen = np.arange(len(chunk)), 1 if target.is_binary else predicted
            records["predicted"][run] = predicted
            records["probabilities"][run] = np.nan if probabilities is None else probabilities[chosen]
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


def _digest(*values: object) -> str | None:
    """A digest of estimators, arrays and plain values. None if they hold a user's own code, which may change unseen."""
    pickler = _OwnCodeFinder(pickled := io.BytesIO())
    pickler.fast = True  # so that equal values give equal bytes, whether or not they are one object
    pickler.dump((sklearn.__version__, values))
    return None if pickler.found else xxhash.xxh3_128_hexdigest(pickled.getvalue())


class _OwnCodeFinder(pickle.Pickler):
    found = False

    def reducer_override(self, value: Any) -> Any:
        code = value if isinstance(value, type | FunctionType) else type(value)
        if code.__module__.partition(".")[0] in _VERSIONED_PACKAGES:
            return NotImplemented
        self.found = True
        return str, ()
