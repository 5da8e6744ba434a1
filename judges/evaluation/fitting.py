"""Fitting and testing the cells of one feature: each PCA size with each judge, on every split.

Run tasks on threads, as many at once as their memory allows.

Which fits stopped early. Fits share a process, and any estimator says so only by a warning.
"""

import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np
from joblib import Parallel, delayed
from scipy.special import softmax
from sklearn.exceptions import ConvergenceWarning

from embedstore._arrays.lazy import ArrayFeature, LazyFeature
from embedstore.errors import InputError

from ..calibration import Calibration, held_out_scores
from ..classifiers.base import Judge, one_blas_thread
from ..estimators import Foreign
from ..split_features import Inputs
from ..splitting import Split

TASK_OVERHEAD = 64_000_000  # blocks in flight, and tiles


class Cell(NamedTuple):
    feature: str
    pca: int | None
    judge: str


class Outcome(NamedTuple):
    """One cell on the test rows of one split. ``scores`` are its judge's decision function.

    ``probabilities``, if there are any, are of the second of two classes, or else of the class predicted.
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
    sizes: list[int | None]
    judges: dict[str, Judge]
    splits: list[Split]
    groups: np.ndarray
    sources: np.ndarray | None
    seed: int
    jobs: int
    calibrate: bool = False

    @property
    def uses_gram(self) -> bool:
        return any(judge._uses_gram() for judge in self.judges.values())

    def outcomes(self, inputs: Inputs) -> Iterator[Outcome]:
        if None in self.sizes:
            X = inputs.unreduced(self.uses_gram)
            yield from self._run(inputs, [(None, split, X) for split in self.splits], inputs.room)
        if sizes := [size for size in self.sizes if size]:
            # An eighth of the memory holds the scores of as many splits as it can.
            step = max(1, inputs.room // 8 // (4 * len(inputs.X) * inputs.n_components))
            for start in range(0, len(self.splits), step):
                yield from self._run(
                    inputs, _reduced(inputs, sizes, self.splits[start : start + step]), inputs.room * 7 // 8
                )

    def _run(
        self, inputs: Inputs, views: list[tuple[int | None, Split, LazyFeature]], memory: int
    ) -> Iterator[Outcome]:
        tasks = []
        for name, prototype in self.judges.items():
            for size, split, X in views:
                seed = int(np.random.SeedSequence([self.seed, 2, split.trial]).generate_state(1)[0])
                judge = prototype._for_run(memory, getattr(prototype, "random_state", 0) or seed)
                need = judge._bytes_needed(len(split.train), X.n_columns, int(split.codes.max()) + 1)
                approximate = bool(size) and inputs.scores_are_approximate
                work = partial(self._test, Cell(inputs.name, size, name), split, judge, X, approximate)
                tasks.append((need + TASK_OVERHEAD, work))
        return run_within(memory, self.jobs, tasks)

    def _test(self, cell: Cell, split: Split, judge: Judge, X: LazyFeature, approximate: bool) -> Outcome:
        training = X.take(split.train), split.codes[split.train], self.groups[split.train]
        sources = None if self.sources is None else self.sources[split.train]
        warned = convergence_warnings()
        judge = judge._fit_copy(*training, sources)  # the copy dies with the task
        converged = judge.converged_ and not (isinstance(judge, Foreign) and convergence_warnings() > warned)
        predicted, scores, chances = _answers(judge, X.take(split.test))
        if binary := scores.shape[1] == 2:
            scores = scores[:, 1] - scores[:, 0]
        if chances is None and self.calibrate and split.left_out is None:
            with suppress(InputError):  # a class in one training group cannot be held out: then there is no figure
                held_out = held_out_scores(judge, *training, self.seed, sources)
                chances = Calibration.fit(held_out, training[1]).probabilities(scores)
        if chances is not None:
            chances = chances[np.arange(len(chances)), 1 if binary else predicted]
        return Outcome(cell, split, predicted, scores, chances, approximate or judge.approximate_, converged)


def _reduced(inputs: Inputs, sizes: list[int], splits: list[Split]) -> list[tuple[int | None, Split, LazyFeature]]:
    scored = [(split, inputs.scores(split.train)) for split in splits]
    return [(size, split, ArrayFeature(scores[:, :size])) for size in sizes for split, scores in scored]


def _answers(judge: Judge, X: LazyFeature) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    """Class numbers, scores ``(n, classes)`` and any probabilities, from one pass over the rows."""
    if isinstance(judge, Foreign):
        return judge.answers(X)
    scores = judge._class_scores(X)
    return scores.argmax(axis=1), scores, softmax(scores, axis=1) if hasattr(judge, "predict_proba") else None


T = TypeVar("T")


def run_within(memory: int, jobs: int, tasks: Sequence[tuple[int, Callable[[], T]]]) -> Iterator[T]:
    """The results of ``(bytes needed, work)`` tasks, in order. One that needs more than there is runs alone.

    Threads, so that tasks share a Gram matrix. Each gets one BLAS thread however many run, because the
    number of threads changes rounding and results must not depend on ``jobs``.
    """
    free = memory
    changed = threading.Condition()

    def run(need: int, work: Callable[[], T]) -> T:
        nonlocal free
        with changed:
            changed.wait_for(lambda: free >= need)
            free -= need
        try:
            return work()
        finally:
            with changed:
                free += need
                changed.notify_all()

    with one_blas_thread():
        pool = Parallel(jobs, backend="threading", batch_size=1, return_as="generator")
        yield from pool(delayed(run)(min(need, memory), work) for need, work in tasks)


_this_thread = threading.local()


@contextmanager
def counting_convergence_warnings() -> Iterator[None]:
    """Count them for each thread, in place of showing them."""
    with warnings.catch_warnings():
        show = warnings.showwarning

        def count(message: Warning | str, category: type[Warning], *place: Any) -> None:
            if issubclass(category, ConvergenceWarning):
                _this_thread.count = convergence_warnings() + 1
            else:
                show(message, category, *place)

        warnings.simplefilter("always", ConvergenceWarning)
        warnings.showwarning = count  # type: ignore[assignment]
        yield


def convergence_warnings() -> int:
    """How many this thread has raised so far."""
    return getattr(_this_thread, "count", 0)
