"""PCA with scikit-learn's interface, for features that do not fit in memory."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from .._arrays.floats import check_finite
from .._arrays.lazy import ArrayFeature, LazyFeature, Spool, Stack, as_lazy, row_chunks
from .._arrays.moments import Scatter, column_moments, column_scale
from .._arrays.products import project
from .._arrays.ranges import parse_size, whole_number
from .._errors import InputError
from ._solvers import (
    SOLVERS,
    Solution,
    add_rows,
    check_components,
    choose_solver,
    covariance_fits,
    solve_covariance,
    solve_gram,
    solve_randomized,
    variance_ratio,
)


class IncrementalPCA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """PCA that streams a lazy feature, ndarray or memmap of shape ``(n, ...)``, with its rows flattened.

    Parameters
    ----------
    n_components : int, optional
        How many components to keep. The default is the smaller of the numbers of rows and columns.
    standardize : bool, default False
        Whether to divide each column by its standard deviation after centring it.
    solver : {"auto", "covariance", "gram", "randomized"}, default "auto"
        ``"covariance"`` and ``"gram"`` are exact, for any batches in any order, and ``"randomized"`` is not.
        ``"auto"`` takes an exact one whenever it fits ``memory``.
    memory : int or str, default "1GB"
        The working memory, in bytes or as ``"500MB"``, beside the input, the scores and ``components_``.
    random_state : int, RandomState or None, default 0
        The seed of the randomised solver.

    Attributes
    ----------
    components_ : float64 array of shape (n_components_, n_features_in_)
        The principal axes, by falling variance. Each one's largest entry is positive.
    explained_variance_, explained_variance_ratio_, singular_values_ : float64 arrays of shape (n_components_,)
        The variance along each component, its share of the total, and its singular value.
    mean_, var_, scale_ : float64 arrays of shape (n_features_in_,)
        Each column's mean, variance and divisor. The divisors are 1 without ``standardize``.
    n_components_, n_features_in_, n_samples_seen_ : int
        The numbers of components, of columns in a flattened row, and of rows fitted so far.
    solver_ : str
        The solver that ran.

    Examples
    --------
    >>> import numpy as np
    >>> X = np.random.default_rng(0).normal(size=(100, 4, 5))
    >>> pca = IncrementalPCA(3).partial_fit(X[:60]).partial_fit(X[60:])
    >>> pca.transform(X).shape, pca.components_.shape, pca.solver_
    ((100, 3), (3, 20), 'covariance')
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
        """Fit on the rows of ``X``, of shape ``(n, ...)``, forgetting any earlier ones. ``y`` is ignored."""
        rows = _as_rows(X)
        memory = self._check_parameters()
        k = self.n_components or min(len(rows), rows.n_columns)
        check_components(k, len(rows), rows.n_columns)
        solver = choose_solver(self.solver, len(rows), rows.n_columns, k, memory)
        fit = self._new_fit(rows.n_columns, solver == "covariance", memory)
        fit.start(rows)
        self._keep_fit(fit, X)
        return self

    def partial_fit(self, X: LazyFeature | ArrayLike, y: object = None) -> Self:
        """Add the rows of ``X``, however few, to the fit. The components are computed when next used.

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
        narrow = self.solver == "auto" and covariance_fits(width, memory)
        choose_solver(self.solver, len(rows), width, k, memory)
        fit = self._new_fit(width, narrow or self.solver == "covariance", memory)
        fit.extend(rows)
        self._keep_fit(fit, X)
        return self

    def transform(self, X: LazyFeature | ArrayLike) -> np.ndarray:
        """Return the scores ``(n, n_components_)``: float32 for float16 or float32 rows, and otherwise float64."""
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
        """Return the flattened rows ``(n, n_features_in_)`` that have the scores ``X``, as a dense array."""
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
        """Check the parameters, and return ``memory`` in bytes."""
        if self.n_components is not None:
            whole_number("`n_components`", self.n_components, 1)
        if self.solver not in ("auto", *SOLVERS):
            raise InputError(f"There is no solver {self.solver!r}. Choose from auto, {', '.join(SOLVERS)}.")
        return parse_size(self.memory)

    def _new_fit(self, width: int, covariance: bool, memory: int) -> "Fit":
        scatter = Scatter(width) if covariance else None
        return Fit(self.n_components, self.standardize, self.solver, memory, self.random_state, width, scatter)

    def _keep_fit(self, fit: "Fit", X: Any) -> None:
        """Record a fit that succeeded, with the number and names of the columns of ``X``."""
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


@dataclass
class Fit:
    """The state of a fit, which is solved when its ``solution`` is first read.

    So that more rows can follow, it keeps the rows' ``scatter`` matrix if it has one, or else the rows as ``batches``.
    """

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
        _ = self.solution  # solve now, while the caller's rows are unchanged

    def extend(self, X: LazyFeature) -> None:
        """Take in more rows. If they are refused, nothing has changed."""
        column_moments(X)  # refuses NaN
        if self.scatter is None and self.solver == "auto" and covariance_fits(self.n_columns, self.memory):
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
                self.batches = [self._safe_copy(self.spool, batch) for batch in self.batches]
            X = self._safe_copy(self.spool, X)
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

    def _check_first_rows(self) -> None:
        """Raise InputError if the rows passed to ``start``, which were not copied, have changed or are gone."""
        if not self.n_rows:
            return
        if not self.batches or not all(map(np.array_equal, column_moments(self.batches[0]), self.solution.moments)):
            raise InputError(
                f"partial_fit on {self.n_columns:,} columns needs the earlier rows, but they have been "
                "overwritten, or left behind by pickling. Call fit with all the rows."
            )

    @staticmethod
    def _safe_copy(spool: Spool, X: LazyFeature) -> LazyFeature:
        """Return a copy of an array, which its owner may overwrite, or a stored feature as it is."""
        return spool.copy(X) if type(X) is ArrayFeature else X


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
