"""Ridge regression, the judge of a numeric target."""

import warnings
from typing import Self

import numpy as np
import scipy.linalg
from numpy.typing import ArrayLike
from scipy.sparse.linalg import LinearOperator, lsqr
from sklearn.base import RegressorMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_consistent_length, column_or_1d
from sklearn.utils.validation import assert_all_finite, check_is_fitted

from embedstore import InputError
from embedstore._arrays.floats import as_float64
from embedstore._arrays.lazy import LazyFeature, row_chunks
from embedstore._arrays.moments import Scatter, column_moments, rescaled
from embedstore.pca._gram import gram_matrix

from ._base import DEFAULT_MEMORY, Estimator, Rows, State, memory_budget
from ._rows import WithGram
from ._scaling import Projection, Scaler

WORKSPACE = 32 << 20


class Ridge(RegressorMixin, Estimator):
    """scikit-learn's ``Ridge``, for lazy features and arrays of any shape. Columns are centred, and not scaled.

    It reads the rows once, and holds a few float64 squares as wide as the fewer of the rows and the columns. If
    those do not fit in ``memory``, it finds the same solution by iteration, reading the rows twice each time.

    Parameters
    ----------
    alpha : float
        The penalty on the squared weights.
    max_iter : int
        The most iterations, if it iterates.
    memory : int or str
        The memory that a fit may take, in bytes or as "500MB".

    Attributes
    ----------
    coef_ : ndarray of shape (n_columns,)
        The weight of each column of a flattened row.
    intercept_ : float
        The prediction for a row of zeros.

    Examples
    --------
    >>> Ridge(alpha=0.001).fit([[0], [1], [2]], [10, 12, 14]).predict([[3]]).round(2).tolist()
    [16.0]
    """

    def __init__(self, alpha: float = 1.0, *, max_iter: int = 1000, memory: int | str = DEFAULT_MEMORY) -> None:
        self.alpha = alpha
        self.max_iter = max_iter
        self.memory = memory

    def fit(self, X: Rows, y: ArrayLike) -> Self:
        """Learn from rows and their numbers, and return this judge.

        Parameters
        ----------
        X : lazy feature or array of shape (n_rows, ...)
            Each row is flattened.
        y : array of shape (n_rows,)
            The numbers to predict.
        """
        self.check_options()
        if y is None:
            raise InputError("Ridge requires y to be passed, but the target y is None.")
        X, values = self._as_feature(X, reset=True), column_or_1d(y, dtype=np.float64, warn=True)
        check_consistent_length(X, values)
        assert_all_finite(values, input_name="y")
        self.approximate_, self.converged_, self.n_iter_ = False, True, 1
        if _direct_bytes(len(X), X.n_columns) > memory_budget(self.memory):
            solve = self._by_iteration
        else:
            solve = self._by_columns if X.n_columns <= len(X) else self._by_rows
        self.coef_, mean = solve(X, values - values.mean())
        self.intercept_ = float(values.mean() - mean @ self.coef_)
        if not self.converged_:
            message = "Ridge reached its limit of iterations before converging. Raise `max_iter` or `memory`."
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        return self

    def predict(self, X: Rows) -> np.ndarray:
        """The number ``(n,)`` predicted for each row."""
        check_is_fitted(self)
        X = self._as_feature(X, reset=False)
        return Projection(self.coef_[None], np.zeros(X.n_columns), WORKSPACE)(X)[:, 0] + self.intercept_

    def _by_columns(self, X: LazyFeature, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The weights and the columns' means, from the scatter matrix of the columns and ``y`` together."""
        scatter = Scatter(X.n_columns + 1)
        for rows, chunk in row_chunks(X, WORKSPACE // (8 * X.n_columns)):
            scatter.add(np.column_stack([as_float64(np.asarray(chunk)).reshape(len(chunk), -1), y[rows]]))
        return self._solve(scatter.matrix[:-1, :-1], scatter.matrix[:-1, -1]), scatter.mean[:-1]

    def _by_rows(self, X: LazyFeature, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The same from the rows' Gram matrix: the weights are a weighted sum of the centred rows."""
        moments = column_moments(X)
        if isinstance(X, WithGram):
            gram = X.gram[np.ix_(X.rows, X.rows)]
        else:
            gram = gram_matrix(rescaled(X, moments, standardize=False), 4 * WORKSPACE)
        gram -= gram.mean(axis=0)
        gram -= gram.mean(axis=1, keepdims=True)
        return _centring(moments.mean).weighted_sums(X, self._solve(gram, y)[:, None])[:, 0], moments.mean

    def _by_iteration(self, X: LazyFeature, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The same by LSQR, which needs only the products of the centred rows with a vector."""
        centring = _centring(column_moments(X).mean)
        rows = LinearOperator(
            (len(X), X.n_columns),
            matvec=lambda weights: centring.linear(weights[:, None])(X)[:, 0],
            rmatvec=lambda errors: centring.weighted_sums(X, errors[:, None])[:, 0],
            dtype=np.float64,
        )
        weights, _, self.n_iter_, *_ = lsqr(
            rows, y, self.alpha**0.5, atol=1e-9, btol=1e-9, conlim=0, iter_lim=self.max_iter
        )
        self.converged_ = self.n_iter_ < self.max_iter
        return weights, centring.mean

    def _solve(self, matrix: np.ndarray, right: np.ndarray) -> np.ndarray:
        """The solution of ``(matrix + alpha * I) x = right``. The penalty is added to ``matrix`` itself."""
        matrix[np.diag_indices_from(matrix)] += self.alpha
        try:
            return scipy.linalg.cho_solve(scipy.linalg.cho_factor(matrix), right)
        except np.linalg.LinAlgError:  # values so large that the penalty is lost in their rounding
            return scipy.linalg.lstsq(matrix, right)[0]

    def check_options(self) -> None:
        self._require("alpha", zero=True)
        self._require("max_iter", whole=True, below=2**31)

    def bytes_needed(self, n_rows: int, n_columns: int, n_classes: int) -> int:
        direct = _direct_bytes(n_rows, n_columns)
        return 4 * WORKSPACE + (direct if direct <= memory_budget(self.memory) else 0)

    def _uses_gram(self) -> bool:
        return True

    def state(self) -> State:
        return {"weights": self.coef_, "intercept": self.intercept_}

    def restore(self, state: State) -> None:
        self.coef_, self.intercept_ = state["weights"], state["intercept"]


def _direct_bytes(n_rows: int, n_columns: int) -> int:
    return 24 * min(n_rows, n_columns) ** 2


def _centring(mean: np.ndarray) -> Scaler:
    return Scaler(mean, np.ones_like(mean), WORKSPACE)
