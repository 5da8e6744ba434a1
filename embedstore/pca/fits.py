"""The state of a fit: what is kept of the rows, so that more can follow. Each is solved on first use."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from ..errors import InputError
from ..lazy import ArrayFeature, LazyFeature
from . import covariance_solver, gram_solver, randomized_solver
from .batches import Spool, Stack
from .moments import column_moments
from .scatter import Scatter
from .solution import Solution
from .solvers import allows, check_components, choose_solver


@dataclass
class Fit:
    """Keeps the rows' scatter matrix if given one, or else the rows themselves."""

    n_components: int | None
    standardize: bool
    solver: str
    memory: int
    random_state: Any
    n_columns: int
    scatter: Scatter | None
    n_rows: int = 0
    batches: list[LazyFeature] = field(default_factory=list)
    spool: Spool | None = None

    def start(self, X: LazyFeature) -> None:
        """Take in and solve the first rows, without copying them."""
        self._take_in(X)
        self.solution  # noqa: B018

    def extend(self, X: LazyFeature) -> None:
        """Take in more rows. If they are refused, nothing has changed."""
        column_moments(X)  # refuses NaN
        if self.scatter is None and self.solver == "auto" and self._covariance_fits():
            # Few rows went to the Gram solver, whose matrix would now grow with the square of the rows.
            self._check_first_rows()
            scatter = Scatter(self.n_columns)
            for batch in self.batches:
                covariance_solver.add_rows(scatter, batch, self.memory)
            self.scatter, self.batches = scatter, []
        if self.scatter is None:
            if self.spool is None:
                self._check_first_rows()
                self.spool = Spool(self.memory // 4)
                self.batches = [self._kept(self.spool, batch) for batch in self.batches]
            X = self._kept(self.spool, X)
        self._take_in(X)
        vars(self).pop("solution", None)

    @cached_property
    def solution(self) -> Solution:
        k = self.n_components or min(self.n_rows, self.n_columns)
        check_components(k, self.n_rows, self.n_columns)
        if self.scatter is not None:
            return covariance_solver.solve(self.scatter, k, self.standardize)
        X = self.batches[0] if len(self.batches) == 1 else Stack(self.batches)
        memory = self.memory if self.spool is None else self.memory * 3 // 4
        if choose_solver(self.solver, self.n_rows, self.n_columns, k, self.memory) == "randomized":
            random = check_random_state(self.random_state)
            return randomized_solver.solve(X, k, self.standardize, memory, random)
        return gram_solver.solve(X, k, self.standardize, memory)

    def __getstate__(self) -> dict[str, Any]:
        if self.scatter is not None:
            return vars(self)
        return {**vars(self), "solution": self.solution, "batches": [], "spool": None}

    def _take_in(self, X: LazyFeature) -> None:
        if self.scatter is None:
            self.batches.append(X)
        else:
            covariance_solver.add_rows(self.scatter, X, self.memory)
        self.n_rows += len(X)

    def _covariance_fits(self) -> bool:
        return allows(self.memory, covariance_solver.least_memory(self.n_rows, self.n_columns, 1))

    def _check_first_rows(self) -> None:
        """The rows given to ``start`` are only referred to, and are not pickled."""
        if not self.n_rows:
            return
        if not self.batches or not all(map(np.array_equal, column_moments(self.batches[0]), self.solution.moments)):
            raise InputError(
                f"partial_fit on {self.n_columns:,} columns needs the earlier rows, but they have been "
                "overwritten, or left behind by pickling. Call fit with all the rows."
            )

    @staticmethod
    def _kept(spool: Spool, X: LazyFeature) -> LazyFeature:
        return spool.copy(X) if type(X) is ArrayFeature else X
