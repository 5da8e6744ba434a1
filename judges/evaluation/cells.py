"""Fitting and testing the cells of one feature: each PCA size with each judge, in every trial."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from sklearn.base import clone

from embedstore.lazy import ArrayFeature, LazyFeature

from ..classifiers.base import LEAST_MEMORY, Judge
from .inputs import Inputs
from .parallel import run_within
from .splits import Split

TASK_OVERHEAD = 64_000_000  # blocks in flight, and tiles


class Cell(NamedTuple):
    feature: str
    pca: int | None
    judge: str


class Outcome(NamedTuple):
    """One cell in one trial. ``scores`` are its judge's decision function on the test rows."""

    cell: Cell
    trial: int
    scores: np.ndarray
    approximate: bool
    converged: bool

    @property
    def predicted(self) -> np.ndarray:
        return (self.scores > 0).astype(np.intp) if self.scores.ndim == 1 else self.scores.argmax(axis=1)


@dataclass(frozen=True)
class Grid:
    sizes: list[int | None]
    judges: dict[str, Judge]
    splits: list[Split]
    groups: np.ndarray
    seed: int
    jobs: int

    def outcomes(self, inputs: Inputs) -> Iterator[Outcome]:
        trials = range(len(self.splits))
        if None in self.sizes:
            X = inputs.unreduced(any(judge._uses_gram() for judge in self.judges.values()))
            yield from self._run(inputs, [(None, trial, X) for trial in trials], inputs.room)
        if sizes := [size for size in self.sizes if size]:
            # An eighth of the memory holds the scores of as many trials as it can.
            step = max(1, inputs.room // 8 // (4 * len(inputs.X) * inputs.n_components))
            for start in trials[::step]:
                yield from self._run(
                    inputs, self._reduced(inputs, sizes, trials[start : start + step]), inputs.room * 7 // 8
                )

    def _reduced(self, inputs: Inputs, sizes: list[int], trials: range) -> list[tuple[int | None, int, LazyFeature]]:
        scores = {trial: inputs.scores(self.splits[trial].train) for trial in trials}
        return [(size, trial, ArrayFeature(scores[trial][:, :size])) for size in sizes for trial in trials]

    def _run(
        self, inputs: Inputs, sources: list[tuple[int | None, int, LazyFeature]], memory: int
    ) -> Iterator[Outcome]:
        tasks = []
        for name, prototype in self.judges.items():
            for size, trial, X in sources:
                seed = int(np.random.SeedSequence([self.seed, 2, trial]).generate_state(1)[0])
                settings = {"memory": max(memory, LEAST_MEMORY), "random_state": seed}
                judge = clone(prototype)
                judge.set_params(**{key: settings[key] for key in settings.keys() & judge.get_params()})
                split = self.splits[trial]
                need = judge._bytes_needed(len(split.train), X.n_columns, int(split.codes.max()) + 1)
                approximate = bool(size) and inputs.scores_are_approximate
                work = partial(self._test, Cell(inputs.name, size, name), trial, judge, X, approximate)
                tasks.append((need + TASK_OVERHEAD, work))
        return run_within(memory, self.jobs, tasks)

    def _test(self, cell: Cell, trial: int, judge: Judge, X: LazyFeature, approximate: bool) -> Outcome:
        train, test, codes = self.splits[trial]
        judge = clone(judge).fit(X.take(train), codes[train], self.groups[train])  # the copy dies with the task
        scores = judge.decision_function(X.take(test))
        return Outcome(cell, trial, scores, approximate or judge.approximate_, judge.converged_)
