"""The state of a fit: what is kept of the rows, so that more can follow. Each is solved on first use.

PCA with scikit-learn's interface, for features that do not fit in memory.
"""

from dataclasses import dataclass, field
from functools import cached_property
from numbers import Integral
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from .._arrays.floats import check_finite
from .._arrays.lazy import ArrayFeature, LazyFeature, as_lazy
from .._arrays.moments import Scatter, column_moments, column_scale
from .._arrays.products import project, row_chunks
from .._arrays.ranges import parse_size
from .._arrays.stacking import Spool, Stack
from ..errors import InputError
from .solvers import (
    LEAST_MEMORY,
    Solution,
    add_rows,
    allows,
    check_components,
    choose_solver,
    covariance_memory,
    solve_covariance,
    solve_gram,
    solve_randomized,
    variance_ratio,
)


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
                add_rows(scatter, batch, self.memory)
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
            return solve_covariance(self.scatter, k, self.standardize)
        X = self.batches[0] if len(self.batches) == 1 else Stack(self.batches)
        memory = self.memory if self.spool is None else self.memory * 3 // 4
        if choose_solver(self.solver, self.n_rows, self.n_columns, k, self.memory) == "randomized":
            random = check_random_state(self.random_state)
            return solve_randomized(X, k, self.standardize, memory, random)
        return solve_gram(X, k, self.standardize, memory)

    def __getstate__(self) -> dict[str, Any]:
        if self.scatter is not None:
            return vars(self)
        return {**vars(self), "solution": self.solution, "batches": [], "spool": None}

    def _take_in(self, X: LazyFeature) -> None:
        if self.scatter is None:
            self.batches.append(X)
        else:
            add_rows(self.scatter, X, self.memory)
        self.n_rows += len(X)

    def _covariance_fits(self) -> bool:
        return allows(self.memory, covariance_memory(self.n_rows, self.n_columns, 1))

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


class IncrementalPCA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Streams a lazy feature, ndarray or memmap of shape ``(n, ...)``, with its rows flattened.

    >>> scores = IncrementalPCA(100).fit_transform(store["bert"])  # doctest: +SKIP

    Parameters
    ----------
    n_components : how many to keep; by default, the smaller of the numbers of rows and columns.
    standardize : divide each column by its standard deviation (``scale_``) after centring it.
    solver : ``"covariance"`` and ``"gram"`` are exact, for any batches in any order; ``"randomized"`` is not.
        ``"auto"`` takes an exact one whenever it fits ``memory``. ``solver_`` says which ran.
    memory : working memory, in bytes or as ``"500MB"``, beside the input, the scores and ``components_``.
    random_state : seeds the randomised solver.

    The fitted attributes are float64 and mean what scikit-learn's do.
    """

    def __init__(
        self,
        n_components: int | None = None,
        *,
        standardize: bool = False,
        solver: str = "auto",
        memory: int | str = "1GB",
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.n_components = n_components
        self.standardize = standardize
        self.solver = solver
        self.memory = memory
        self.random_state = random_state

    def fit(self, X: LazyFeature | ArrayLike, y: object = None) -> Self:
        """Fit on these rows alone."""
        rows = _as_rows(X)
        memory = self._check_parameters()
        k = self.n_components or min(len(rows), rows.n_columns)
        check_components(k, len(rows), rows.n_columns)
        solver = choose_solver(self.solver, len(rows), rows.n_columns, k, memory)
        fit = self._new_fit(rows.n_columns, solver == "covariance", memory)
        fit.start(rows)
        self._adopt(fit, X)
        return self

    def partial_fit(self, X: LazyFeature | ArrayLike, y: object = None) -> Self:
        """Add rows, however few. The components are computed when next used.

        Rows too wide for a covariance matrix are kept: lazy ones by reference, and arrays as copies,
        which go to a temporary file once they fill a quarter of ``memory``.
        """
        if self.__sklearn_is_fitted__():
            self._fit.extend(self._as_fitted_rows(X))
            return self
        rows = _as_rows(X)
        memory = self._check_parameters()
        width, k = rows.n_columns, self.n_components or 1
        if k > width:
            raise InputError(f"{width:,} columns cannot give {k:,} components. Ask for at most {width:,}.")
        narrow = self.solver == "auto" and allows(memory, LEAST_MEMORY["covariance"](len(rows), width, k))
        choose_solver(self.solver, len(rows), width, k, memory)
        fit = self._new_fit(width, narrow or self.solver == "covariance", memory)
        fit.extend(rows)
        self._adopt(fit, X)
        return self

    def transform(self, X: LazyFeature | ArrayLike) -> np.ndarray:
        """Scores ``(n, n_components_)``: float32 for float16 or float32 rows, and float64 otherwise."""
        axes, scale = self.components_, self.scale_
        rows = self._as_fitted_rows(X)
        offset = axes @ (self.mean_ / scale)
        scores: np.ndarray = np.empty((len(rows), len(axes)), _result_dtype(rows.dtype))
        memory = self._fit.memory
        for chosen, chunk in row_chunks(rows, memory // (32 * len(axes))):
            products = project(chunk, axes, memory // 2, scale if self._fit.standardize else None)
            np.subtract(products, offset, out=scores[chosen])
            del products
        return scores

    def inverse_transform(self, X: ArrayLike) -> np.ndarray:
        """The flattened rows ``(n, n_features_in_)`` that have these scores, as a dense array."""
        axes, scores = self.components_, np.asarray(_as_rows(X))
        if scores.shape[1:] != (len(axes),):
            raise InputError(f"Expected scores of shape (n, {len(axes)}), as transform gives, not {scores.shape}.")
        check_finite(scores)
        return (scores @ axes * self.scale_ + self.mean_).astype(_result_dtype(scores.dtype), copy=False)

    @property
    def components_(self) -> np.ndarray:
        return self._solution.components

    @property
    def mean_(self) -> np.ndarray:
        return self._solution.moments.mean

    @property
    def var_(self) -> np.ndarray:
        return self._solution.moments.variance

    @property
    def scale_(self) -> np.ndarray:
        return column_scale(self.var_, self._fit.standardize)

    @property
    def singular_values_(self) -> np.ndarray:
        return np.sqrt(self._solution.squares)

    @property
    def explained_variance_(self) -> np.ndarray:
        return self._solution.squares / max(1, self._fit.n_rows - 1)

    @property
    def explained_variance_ratio_(self) -> np.ndarray:
        solution = self._solution
        return variance_ratio(solution.squares, solution.moments, self._fit.n_rows, self._fit.standardize)

    @property
    def n_components_(self) -> int:
        return len(self.components_)

    @property
    def n_samples_seen_(self) -> int:
        check_is_fitted(self)
        return self._fit.n_rows

    @property
    def solver_(self) -> str:
        return self._solution.solver

    @property
    def _solution(self) -> Solution:
        check_is_fitted(self)
        return self._fit.solution

    @property
    def _n_features_out(self) -> int:
        return self.n_components_

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_fit")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _check_parameters(self) -> int:
        k = self.n_components
        if k is not None and (not isinstance(k, Integral) or isinstance(k, bool) or k < 1):
            raise InputError(f"n_components is {k!r}. Give a whole number from 1 up, or None to keep all.")
        if self.solver not in ("auto", *LEAST_MEMORY):
            raise InputError(f"There is no solver {self.solver!r}. Choose from auto, {', '.join(LEAST_MEMORY)}.")
        return parse_size(self.memory)

    def _new_fit(self, width: int, covariance: bool, memory: int) -> Fit:
        scatter = Scatter(width) if covariance else None
        return Fit(self.n_components, self.standardize, self.solver, memory, self.random_state, width, scatter)

    def _adopt(self, fit: Fit, X: Any) -> None:
        validate_data(self, X if hasattr(X, "columns") else np.empty((0, fit.n_columns)), skip_check_array=True)
        self._fit = fit

    def _as_fitted_rows(self, X: Any) -> LazyFeature:
        rows = _as_rows(X)
        if hasattr(X, "columns"):
            validate_data(self, X, skip_check_array=True, reset=False)
        if rows.n_columns != self.n_features_in_:
            raise InputError(
                f"X has {rows.n_columns} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input. Give it the feature that it was fitted on."
            )
        return rows


def _as_rows(X: Any) -> LazyFeature:
    if not isinstance(X, LazyFeature):
        try:
            # The solvers look for NaN as they read, which spares a pass.
            return as_lazy(check_array(X, allow_nd=True, ensure_all_finite=False))
        except ValueError as error:
            raise InputError(str(error)) from None
    if not len(X) or not X.n_columns or X.dtype.kind not in "biuf":
        raise InputError(f"PCA needs at least one row of real numbers, but got {X.shape} of {X.dtype}.")
    return X


def _result_dtype(dtype: np.dtype) -> type:
    return np.float32 if dtype in (np.float16, np.float32) else np.float64
