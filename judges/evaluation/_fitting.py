"""Fitting and testing every cell of an evaluation on every split, on as many threads as the memory allows.

What a cell makes of a split's test rows is kept in the cache, so that no later run fits it again.
"""

import io
import pickle
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby
from types import FunctionType
from typing import Any, NamedTuple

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


@dataclass(eq=False)
class _Fit:
    """A cell on a split, with its key in the cache, and its outcome once that is known."""

    cell: Cell
    split: Split
    key: tuple[object, ...]
    approximate_pca: bool
    records: Any  # None, or an array with the fields of an outcome

    def outcome(self) -> Outcome:
        return Outcome(self.split, *(self.records[name] for name in Outcome._fields[1:]))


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
        features = {name: self._prepare(name) for name in dict.fromkeys(cell.feature for cell in self.cells)}
        fits = {cell: self._plan(cell, features[cell.feature]) for cell in self.cells if cell not in self.failures}
        missing = [fit for own in fits.values() for fit in own if fit.records is None]
        with tqdm(total=len(missing), unit="fit", disable=None if progress else True, leave=False) as bar:
            for name in list(features):  # each is dropped when done, and with it its Gram matrix
                bar.set_description(name)
                for _ in self._fit_feature(features.pop(name), [fit for fit in missing if fit.cell.feature == name]):
                    bar.update()
        outcomes = {cell: [fit.outcome() for fit in own] for cell, own in fits.items() if cell not in self.failures}
        if not outcomes:
            raise self.failures[next(iter(self.cells))]
        for cell in outcomes:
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

    def _prepare(self, feature: str) -> SplitFeatures:
        X, rows, task = self.study.read(feature), [s.train for s in self.study.all_splits], self.study.target.task
        cells = [cell for cell in self.cells if cell.feature == feature]
        for cell in cells:
            try:
                check_fit(self.cells[cell], task, feature, X, cell.pca, min(map(len, rows)), self.memory)
            except InputError as error:
                self.failures[cell] = error
        cells = [cell for cell in cells if cell not in self.failures]
        sizes, gram = [cell.pca for cell in cells if cell.pca], any(self.cells[cell].uses_gram for cell in cells)
        return SplitFeatures(X, rows, self.study.n_classes, sizes, self.standardize, self.memory, gram)

    def _plan(self, cell: Cell, features: SplitFeatures) -> list[_Fit]:
        """A cell's fit on each split, with whatever records the cache has for it."""
        approximate, fits = bool(cell.pca) and features.scores_are_approximate, []
        # An exact PCA's first components do not depend on how many follow them.
        pca = cell.pca and (cell.pca, self.standardize, approximate and features.n_components)
        method = ("outcome", features.X.fingerprint(), _digest(self.cells[cell], pca, self.calibrate))
        for split, rows in zip(self.study.all_splits, self._split_digests, strict=True):
            key = (*method, rows)
            fits.append(_Fit(cell, split, key, approximate, read_cached(key, split.test.shape, self._record_type)))
        return fits

    def _fit_feature(self, features: SplitFeatures, fits: list[_Fit]) -> Iterator[None]:
        """Make one feature's fits: those without a PCA, and then the others. It yields after each."""
        memory, unreduced = features.free_memory, [fit for fit in fits if not fit.cell.pca]
        yield from self._run({fit: features.unreduced(self.cells[fit.cell].uses_gram) for fit in unreduced}, memory)
        # An eighth of the memory holds the scores of as many splits as it can.
        step = max(1, memory // 8 // (4 * len(features.X) * max(1, features.n_components)))
        reduced = [[fit for fit in fits if fit.cell.pca and fit.split is split] for split in self.study.all_splits]
        for start in range(0, len(reduced), step):
            inputs: dict[_Fit, LazyFeature] = {}
            for own in filter(None, reduced[start : start + step]):
                scores = features.scores(own[0].split.train)
                inputs |= {fit: ArrayFeature(scores[:, : fit.cell.pca]) for fit in own}
            yield from self._run(inputs, memory * 7 // 8)

    def _run(self, inputs: dict[_Fit, LazyFeature], memory: int) -> Iterator[None]:
        """Make these fits, each on its own input, as many at once as ``memory`` allows.

        On threads, so that they share a Gram matrix. Each gets one BLAS thread however many run, because the
        number of threads changes rounding and results must not depend on ``jobs``.
        """

        def at_once(fit: _Fit) -> int:
            shape = len(fit.split.train), inputs[fit].n_columns, self.study.n_classes
            needed = for_run(self.cells[fit.cell], memory).bytes_needed(*shape) + _TASK_OVERHEAD
            return min(self.jobs, max(1, memory // needed))

        def attempt(fit: _Fit) -> None:
            try:
                fit.records = self._train_and_test(fit, inputs[fit], memory)
                write_cached(fit.key, fit.records)
            except InputError as error:
                self.failures[fit.cell] = error

        with one_blas_thread():
            for n_threads, fits in groupby(inputs, at_once):
                pool = Parallel(n_threads, backend="threading", batch_size=1, return_as="generator")
                yield from pool([delayed(attempt)(fit) for fit in fits])

    @hiding_convergence_warnings()
    def _train_and_test(self, fit: _Fit, X: LazyFeature, memory: int) -> np.ndarray:
        """A record for each test row."""
        target, split, X_train = self.study.target, fit.split, X.take(fit.split.train)
        training = self._supervision._replace(y=split.y).take(split.train)
        seed = int(np.random.SeedSequence([self.study.seed, 2, split.trial]).generate_state(1)[0])
        fitted = for_run(self.cells[fit.cell], memory, seed).fit_copy(X_train, *training)
        pipeline = Pipeline(None, fitted)
        if self.calibrate and split.left_out is None and target.task is Task.CLASS:
            # Over many classes, a judge's own probabilities are often far too low or too high.
            own = pipeline.verdicts(X_train.take([0]), target.task)[2]
            sound = own is not None and (target.is_binary or fitted.calibrates_itself)
            if not sound and groups_per_class(training.y, training.groups).min() > 1:
                folds = group_folds(training.y, training.groups, self.study.seed)
                rows, scores = pipeline.held_out_scores(lambda _: X_train, training, folds, memory)
                pipeline.calibration = Calibration.fit(scores, training.y[rows])

        records = np.zeros(len(split.test), self._record_type)
        records["approximate"], records["converged"] = fit.approximate_pca or fitted.approximate_, fitted.converged_
        for run, chunk in pipeline.chunks(X.take(split.test)):
            predicted, records["scores"][run], probabilities = pipeline.verdicts(chunk, target.task)
            chosen = np.arange(len(chunk)), 1 if target.is_binary else predicted
            records["predicted"][run] = predicted
            records["probabilities"][run] = np.nan if probabilities is None else probabilities[chosen]
        return records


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
