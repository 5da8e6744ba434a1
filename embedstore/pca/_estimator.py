"""PCA with scikit-learn's interface, for features that do not fit in memory."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field, fields
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from .._arrays.floats import check_finite
from .._arrays.lazy import ArrayFeature, LazyFeature, Spool, Stack, as_lazy, gathered, row_chunks, whole_rows
from .._arrays.moments import Scatter, column_moments
from .._arrays.products import project
from .._arrays.ranges import parse_size, whole_number
from .._errors import InputError
from . import _solvers
from ._solvers import Decomposition, check_components, choose_solver, covariance_fits

_SOLVED = {f"{each.name}_" for each in fields(Decomposition)}


@dataclass(eq=False, repr=False)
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

    n_components: int | None = None
    _: KW_ONLY
    standardize: bool = False
    solver: str = "auto"
    memory: int | str = "1GB"
    random_state: int | np.random.RandomState | None = 0

    def fit(self, X: LazyFeature | ArrayLike, y: object = None) -> Self:
        """Fit on the rows of ``X``, of shape ``(n, ...)``, forgetting any earlier ones. ``y`` is ignored."""
        return self._new_fit(X, Fit.start)

    def partial_fit(self, X: LazyFeature | ArrayLike, y: object = None) -> Self:
        """Add the rows of ``X``, however few, to the fit. The components are computed when next used.

        Rows too wide for a covariance matrix are kept: lazy ones by reference, and arrays as copies,
        in a temporary file.
        """
        if not self.__sklearn_is_fitted__():
            return self._new_fit(X, Fit.extend)
        self._fit.extend(self._as_fitted_rows(X))
        return self

    def transform(self, X: LazyFeature | ArrayLike) -> np.ndarray:
        """Return the scores ``(n, n_components_)``: float32 for float16 or float32 rows, and otherwise float64."""
        axes, scale = self.components_, self.scale_
        rows = self._as_fitted_rows(X)
        offset = axes @ (self.mean_ / scale)
        scores: np.ndarray = np.empty((len(rows), len(axes)), _result_dtype(rows.dtype))
        divisors = scale if self._fit.standardize else None
        for chosen, chunk in row_chunks(rows, self._fit.memory // (32 * len(axes))):
            np.subtract(project(chunk, axes, scale=divisors), offset, out=scores[chosen])
        return scores

    def inverse_transform(self, X: ArrayLike) -> np.ndarray:
        """Return the flattened rows ``(n, n_features_in_)`` that have the scores ``X``, as a dense array."""
        axes, scores = self.components_, np.asarray(_as_rows(X))
        if scores.shape[1:] != (len(axes),):
            raise InputError(f"Expected scores of shape (n, {len(axes)}), as transform gives, not {scores.shape}.")
        check_finite(scores)
        return (scores @ axes * self.scale_ + self.mean_).astype(_result_dtype(scores.dtype), copy=False)

    def __getattr__(self, name: str) -> Any:
        """The fitted attributes are those of the decomposition, which is worked out when one is first read."""
        if name not in _SOLVED:
            raise AttributeError(f"'{type(self).__name__}' object has no attribute '{name}'")
        check_is_fitted(self)
        return getattr(self._fit.solution, name.removesuffix("_"))

    @property
    def n_samples_seen_(self) -> int:
        check_is_fitted(self)
        return self._fit.n_rows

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

    def _new_fit(self, X: Any, take_in: "Callable[[Fit, LazyFeature], None]") -> Self:
        """Begin a fit with the rows ``X``. It replaces any earlier one only if it succeeds."""
        rows, memory = _as_rows(X), parse_size(self.memory)
        if self.n_components is not None:
            whole_number("`n_components`", self.n_components, 1)
        fit = Fit(self.n_components, self.standardize, self.solver, memory, self.random_state, rows.n_columns)
        take_in(fit, rows)
        validate_data(self, X if hasattr(X, "columns") else np.empty((0, rows.n_columns)), skip_check_array=True)
        self._fit = fit
        return self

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

    So that more rows can follow, it keeps the rows' ``scatter`` matrix if it has one, or else the rows: lazy ones
    as ``batches``, and copies of arrays, which their owner may overwrite, in a ``spool``.
    """

    n_components: int | None
    standardize: bool
    solver: str
    memory: int
    random_state: Any
    n_columns: int
    scatter: Scatter | None = None
    n_rows: int = 0
    batches: list[LazyFeature] = field(default_factory=list)
    spool: Spool | None = None

    def start(self, X: LazyFeature) -> None:
        """Take in and solve the first rows, without copying them."""
        if self._plan(len(X))[1] == "covariance":
            self.scatter = Scatter(self.n_columns)
        self._take_in(X)
        _ = self.solution  # solve now, while the caller's rows are unchanged

    def extend(self, X: LazyFeature) -> None:
        """Take in more rows. If they are refused, nothing has changed."""
        column_moments(X)  # refuses NaN
        if self.scatter is None and self.spool is None:
            self._plan(max(len(X), self.n_components or 1))  # more rows may follow
            # The rows passed to `start` were not copied.
            moments = [column_moments(batch) for batch in self.batches]
            if self.n_rows and not np.array_equal(moments, [(self.solution.mean, self.solution.var)]):
                raise InputError(
                    f"partial_fit on {self.n_columns:,} columns needs the earlier rows, but they have been "
                    "overwritten, or left behind by pickling. Call fit with all the rows."
                )
            first, self.batches, self.n_rows = self.batches, [], 0
            # Even if few rows went to the Gram solver, its matrix would now grow with the square of the rows.
            if self.solver == "covariance" or (self.solver == "auto" and covariance_fits(self.n_columns, self.memory)):
                self.scatter = Scatter(self.n_columns)
            else:
                self.spool = Spool()
            for batch in first:
                self._take_in(batch)
        self._take_in(X)
        vars(self).pop("solution", None)

    @cached_property
    def solution(self) -> Decomposition:
        k, solver = self._plan(self.n_rows)
        if self.scatter is not None:
            return _solvers.solve_covariance(self.scatter, k, self.standardize)
        batches = [*self.batches, *map(as_lazy, self.spool.batches() if self.spool else [])]
        X = batches[0] if len(batches) == 1 else Stack(batches)
        if solver == "randomized":
            return _solvers.solve_randomized(X, k, self.standardize, self.memory, check_random_state(self.random_state))
        return _solvers.solve_gram(X, k, self.standardize, self.memory)

    def __getstate__(self) -> dict[str, Any]:
        if self.scatter is not None:
            return vars(self)
        return {**vars(self), "solution": self.solution, "batches": [], "spool": None}

    def _plan(self, n_rows: int) -> tuple[int, str]:
        """Return the number of components and the solver for so many rows, or raise InputError."""
        k = self.n_components or min(n_rows, self.n_columns)
        check_components(k, n_rows, self.n_columns)
        return k, choose_solver(self.solver, n_rows, self.n_columns, k, self.memory)

    def _take_in(self, X: LazyFeature) -> None:
        if self.scatter is not None:
            for _, rows in gathered(whole_rows(X, self.memory // 8)):
                self.scatter.add(rows)
        elif self.spool and type(X) is ArrayFeature:
            for block in X.blocks():
                self.spool.add(block.values)
        else:
            self.batches.append(X)
        self.n_rows += len(X)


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
