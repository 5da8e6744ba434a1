"""Ridge regression, the judge of a numeric target."""

from dataclasses import KW_ONLY, dataclass

import numpy as np
import scipy.linalg
from scipy.sparse import diags_array
from scipy.sparse.linalg import aslinearoperator, lsqr
from sklearn.base import RegressorMixin
from sklearn.utils import column_or_1d
from sklearn.utils.validation import assert_all_finite, check_is_fitted

from embedstore._arrays.lazy import LazyFeature
from embedstore._arrays.moments import column_moments, rescaled
from embedstore._arrays.products import project
from embedstore.pca._gram import gram_matrix

from ._base import DEFAULT_MEMORY, Estimator, Examples, Rows, State, memory_budget, option
from ._rows import WithGram
from ._scaling import Scaler
from ._second_moments import second_moments

WORKSPACE = 128 << 20
SQUARES_BYTES = 24  # for each entry of the square that is solved directly


@dataclass(eq=False, repr=False)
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

    alpha: float = option(1.0, zero=True)
    _: KW_ONLY
    max_iter: int = option(1000, whole=True, below=2**31)
    memory: int | str = DEFAULT_MEMORY

    uses_gram = True

    def _read_target(self, y: np.ndarray, sample_weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values = column_or_1d(y, dtype=np.float64, warn=True)
        assert_all_finite(values, input_name="y")
        return values, sample_weight

    def _fit(self, X: LazyFeature, examples: Examples) -> None:
        self.n_iter_ = 1
        if SQUARES_BYTES * min(len(X), X.n_columns) ** 2 > memory_budget(self.memory):
            solve = self._by_iteration
        else:
            solve = self._by_columns if X.n_columns <= len(X) else self._by_rows
        self.coef_, mean = solve(X, examples)
        self.intercept_ = float(np.average(examples.y, weights=examples.weights) - mean @ self.coef_)

    def predict(self, X: Rows) -> np.ndarray:
        """The number ``(n,)`` predicted for each row."""
        check_is_fitted(self)
        X = self._as_feature(X, reset=False)
        return project(X, self.coef_[None])[:, 0] + self.intercept_

    def _by_columns(self, X: LazyFeature, examples: Examples) -> tuple[np.ndarray, np.ndarray]:
        """The weights and the columns' means, from the scatter matrix of the columns."""
        scatter, products = second_moments(X, examples.sample_weight, examples.y)
        return self._solve(scatter.matrix, products), scatter.mean

    def _by_rows(self, X: LazyFeature, examples: Examples) -> tuple[np.ndarray, np.ndarray]:
        """The same from the rows' Gram matrix: the weights are a weighted sum of the centred rows."""
        moments, shares = column_moments(X, examples.sample_weight), examples.weights / examples.weights.sum()
        if isinstance(X, WithGram):
            gram = X.shared[np.ix_(X.rows, X.rows)]
        else:
            gram = gram_matrix(rescaled(X, moments, standardize=False), WORKSPACE)
        gram -= shares @ gram
        gram -= (gram @ shares)[:, None]
        dual = self._solve(gram, examples.y - shares @ examples.y, examples.weights)
        return Scaler(moments.mean, 1).weighted_sums(X, dual[:, None])[:, 0], moments.mean

    def _by_iteration(self, X: LazyFeature, examples: Examples) -> tuple[np.ndarray, np.ndarray]:
        """The same by LSQR, which needs only the products of the centred rows with a vector."""
        mean, roots = column_moments(X, examples.sample_weight).mean, np.sqrt(examples.weights)
        rows = aslinearoperator(diags_array(roots)) @ Scaler(mean, 1).operator(X)
        y = roots * (examples.y - np.average(examples.y, weights=examples.weights))
        found = lsqr(rows, y, self.alpha**0.5, atol=1e-9, btol=1e-9, conlim=0, iter_lim=self.max_iter)
        weights, _, self.n_iter_, *_ = found
        self.converged_ = self.n_iter_ < self.max_iter
        return weights, mean

    def _solve(self, matrix: np.ndarray, right: np.ndarray, weights: np.ndarray | float = 1) -> np.ndarray:
        """The solution of ``(matrix + diag(alpha / weights)) x = right``. The penalty is added to ``matrix`` itself."""
        matrix[np.diag_indices_from(matrix)] += self.alpha / weights
        try:
            return scipy.linalg.cho_solve(scipy.linalg.cho_factor(matrix), right)
        except np.linalg.LinAlgError:  # values so large that the penalty is lost in their rounding
            return scipy.linalg.lstsq(matrix, right)[0]

    def bytes_needed(self, n_rows: int, n_columns: int, n_classes: int) -> int:
        direct = SQUARES_BYTES * min(n_rows, n_columns) ** 2
        return WORKSPACE + (direct if direct <= memory_budget(self.memory) else 0)

    def state(self) -> State:
        return {"weights": self.coef_, "intercept": self.intercept_}

    def restore(self, state: State) -> None:
        self.coef_, self.intercept_ = state["weights"], state["intercept"]
