"""The linear and polynomial SVMs, and their three solvers.

They are exact while they fit in memory: by an interior-point method for narrow rows without a kernel, and otherwise
by libsvm. Beyond that they use stochastic gradient descent.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import KW_ONLY, dataclass
from functools import partial
from itertools import combinations

import numpy as np
import sklearn
from joblib import Parallel, delayed
from scipy.sparse import csr_array, eye_array
from scipy.spatial.distance import squareform
from sklearn.linear_model import SGDClassifier
from sklearn.svm import SVC

from embedstore import InputError
from embedstore._arrays.lazy import LazyFeature, row_chunks
from embedstore._arrays.threads import cpu_count

from ._approximation import FeatureMap, shuffled_chunks, stream_bytes
from ._base import Examples, SeededJudge, State, option
from ._scaling import Kernel, RowFunction, Scaler, function_state, kernel_bytes, restored_function, scaler_for_kernels

INTERIOR_POINT_COLUMNS = 256  # beyond, its d x d systems cost more than a kernel does, unless that has 12 d rows
MOST_PAIRED = 6  # classes, for a solver that is called for each pair
MARGINS_AT_ONCE = 1 << 20  # a row has one for each pair of classes
TOLERANCE, MAX_STEPS = 1e-7, 200  # of the interior-point method
OWN_SHARE = 0.7  # of what Nyström's method misses of a row; the rest it has in common with rows like it

Pair = tuple[np.ndarray, np.ndarray]  # the rows that one machine tells apart, and their signs


@dataclass(eq=False, repr=False)
class _SVM(SeededJudge):
    """An SVM with one machine for each pair of classes, as in libsvm. ``_function`` gives all their margins.

    An approximate fit of many classes has one machine for each class instead, against all the others.
    """

    C: float = option(1.0, below=1e9)
    _: KW_ONLY
    max_iter: int = option(1_000_000, whole=True, below=2**31)

    uses_gram = True

    def _kernel(self) -> Kernel:
        return None

    def bytes_needed(self, n_rows: int, n_columns: int, n_classes: int) -> int:
        return self._plan(n_rows, n_columns, n_classes)[1]

    def _plan(self, n_rows: int, n_columns: int, n_classes: int) -> tuple[Callable[..., None], int]:
        """The first solver that fits the memory, and the bytes that it takes."""
        memory = self._budget
        narrow, square = 40 * n_rows * (n_columns + 8), kernel_bytes(n_rows, n_columns, n_classes)
        # For many small pairs, libsvm's one call is quicker than a call for each.
        few_pairs = n_classes <= MOST_PAIRED or (square > memory and n_classes <= 5 * MOST_PAIRED)
        widest = max(min(INTERIOR_POINT_COLUMNS, n_rows), n_rows // 12 if square <= memory else 0)
        if not self._kernel() and n_columns <= widest and narrow <= memory and few_pairs:
            return self._fit_narrow, narrow
        if square <= memory:
            return self._fit_kernel, square
        return self._fit_stream, stream_bytes(memory)

    def _fit(self, X: LazyFeature, examples: Examples) -> None:
        solver, _ = self._plan(len(X), X.n_columns, len(self.classes_))
        solver(X, examples)

    def _fit_narrow(self, X: LazyFeature, examples: Examples) -> None:
        scaler = Scaler.uniform(X, self._budget // 4, examples.sample_weight)
        dense = scaler.dense(X, np.float64)
        solutions = [
            _interior_point(dense[rows], signs, self.C * examples.weights[rows], self.max_iter)
            for rows, signs in self._pairs(examples.y)
        ]
        normals, intercepts, steps, converged = zip(*solutions, strict=True)
        self._function: RowFunction = scaler.linear(np.transpose(normals))
        self._intercepts, self.n_iter_, self.converged_ = np.array(intercepts), max(steps), all(converged)

    def _fit_kernel(self, X: LazyFeature, examples: Examples) -> None:
        scaler = scaler_for_kernels(X, self._budget // 4, examples.sample_weight)
        cache = max(1.0, 4 * len(X) ** 2 / 2**20)
        # The seed is unused, but without one SVC would draw from NumPy's global generator.
        svc = SVC(C=self.C, kernel="precomputed", cache_size=cache, max_iter=self.max_iter, random_state=0)
        with sklearn.config_context(assume_finite=True):
            svc.fit(scaler.kernel(X, X, self._kernel(), np.float64), examples.y, examples.weights)
        # Of more than two classes, SVC makes a pair's margin positive for the earlier one.
        sign = 1 if len(self.classes_) == 2 else -1
        coefficients = _by_pair(sign * svc.dual_coef_.T, examples.y[svc.support_])
        self._function = scaler.expansion(X.take(svc.support_), coefficients, self._kernel())
        self._intercepts = sign * svc.intercept_
        self.n_iter_, self.converged_ = int(svc.n_iter_.max()), not svc.fit_status_

    def _fit_stream(self, X: LazyFeature, examples: Examples) -> None:
        """Averaged SGD on the same objective. Many rows need few visits each, and one pass over the store."""
        rng, kernel = self._generator(), self._kernel()
        feature_map = FeatureMap(X, kernel, self._budget, rng, examples.sample_weight)
        passes = min(4, math.ceil(30_000 / len(X)))
        sweeps = math.ceil(min(40, max(2, 400_000 // len(X))) / passes)  # over each chunk, while it is at hand
        self.n_iter_, self.approximate_ = passes * sweeps, True

        # Long enough for the penalty on the weights to act, and short enough not to overshoot a margin.
        step = min(0.25 / (float(kernel(np.ones(1))[0]) if kernel else 1), 5 * self.C / self.n_iter_)
        sgd = partial(SGDClassifier, "squared_hinge" if kernel else "hinge", learning_rate="constant", eta0=step)
        problems = self._pairs if len(self.classes_) <= MOST_PAIRED else self._against_the_rest
        machines = []
        for rows, _ in problems(examples.y):
            burn_in, random = max(2, len(rows) * self.n_iter_ // 4), np.random.RandomState(rng.integers(2**31))
            machines.append(sgd(alpha=1 / (self.C * len(rows)), average=burn_in, random_state=random))
        diagonal, softness = kernel(feature_map.scaler.squared_lengths(X)) if kernel else None, None
        chunks = shuffled_chunks(X, np.arange(len(X)), feature_map.transform, feature_map.chunk_rows, passes, rng)
        for chunk, inputs in chunks:
            if diagonal is not None:
                kept = np.vecdot(inputs, inputs).astype(np.float64)
                # The lower bound keeps a step from overshooting.
                softness = np.maximum(self.C * OWN_SHARE * (diagonal[chunk] - kept), step * (kept + 1))
            Parallel(cpu_count(), backend="threading")(
                delayed(_descend)(machine, problem, inputs, examples.weights[chunk], softness, sweeps)
                for machine, problem in zip(machines, problems(examples.y[chunk]), strict=True)
            )
        self._function = feature_map.linear(np.column_stack([machine.coef_[0] for machine in machines]))
        self._intercepts = np.array([machine.intercept_[0] for machine in machines], np.float64)

    def state(self) -> State:
        return {**function_state(self._function), "intercepts": self._intercepts}

    def restore(self, state: State) -> None:
        self._function = restored_function(state, self._kernel(), self._budget // 4)
        self._intercepts = state["intercepts"]

    def _pairs(self, codes: np.ndarray) -> Iterator[Pair]:
        """For each pair of classes, its rows and their signs: -1 for the first class, 1 for the second."""
        for first, second in combinations(range(len(self.classes_)), 2):
            rows = np.flatnonzero((codes == first) | (codes == second))
            yield rows, np.where(codes[rows] == second, 1, -1)

    def _against_the_rest(self, codes: np.ndarray) -> Iterator[Pair]:
        """For each class, all the rows and their signs: 1 for that class, -1 for any other."""
        return ((np.arange(len(codes)), np.where(codes == code, 1, -1)) for code in range(len(self.classes_)))

    def _scores(self, X: LazyFeature) -> np.ndarray:
        k = len(self.classes_)
        if k == 2:
            return np.column_stack([np.zeros(len(X)), self._function(X) + self._intercepts])
        if len(self._intercepts) == k > 3:  # a machine for each class
            return self._function(X) + self._intercepts
        first, second = (eye_array(k, format="csr")[side] for side in np.triu_indices(k, 1))  # pairs x classes
        scores = np.empty((len(X), k))
        for rows, piece in row_chunks(X, MARGINS_AT_ONCE // len(self._intercepts)):
            margins = self._function(piece) + self._intercepts
            votes = (margins <= 0) @ first + (margins > 0) @ second
            margin_sums = margins @ (second - first)
            # The margins only break ties, as in SVC.
            scores[rows] = votes + margin_sums / (3 * (np.abs(margin_sums) + 1))
        return scores


class LinearSVM(_SVM):
    """A linear SVM with the hinge loss: ``SVC(kernel="linear", C=C)`` on centred and scaled rows.

    Rows are centred, and divided by the training rows' RMS distance from their mean. The fit is exact if
    ``12 * n_rows**2`` bytes fit in ``memory`` (for up to 256 columns, ``40 * n_rows * n_columns``).

    Parameters
    ----------
    C : float
        The cost of a row on the wrong side of its margin.
    class_weight : "balanced", dict or None
        Each class's weight. "balanced" makes all classes count the same, and None all rows.
    max_iter : int
        The most iterations of an exact solver.
    memory : int or str
        The memory that a fit may take, in bytes or as "500MB".
    random_state : int, RandomState or None
        Seeds an approximate fit.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels, sorted.
    approximate_ : bool
        Whether the exact fit exceeded ``memory``.
    n_iter_ : int
        The most iterations that any pair of classes took.
    converged_ : bool
        Whether they were enough.

    Examples
    --------
    >>> X, y = [[0, 0], [0, 1], [1, 0], [5, 5], [5, 6], [6, 5]], ["a", "a", "a", "b", "b", "b"]
    >>> LinearSVM().fit(X, y).predict([[0, 0], [6, 6]]).tolist()
    ['a', 'b']
    """


@dataclass(eq=False, repr=False)
class PolySVM(_SVM):
    """An SVM with the kernel ``(gamma * <x, z> + coef0) ** degree``, on rows scaled as in ``LinearSVM``.

    It equals ``SVC(kernel="poly")`` with the same four options on those rows. It is exact if ``12 * n_rows**2``
    bytes fit in ``memory``. The fitted judge holds a copy of its support vectors, in their stored dtype and
    without padding.

    Parameters
    ----------
    C : float
        The cost of a row on the wrong side of its margin.
    degree : int
        From 1 to 10.
    gamma : float
        On the scaled rows, 1 is what scikit-learn calls "scale".
    coef0 : float
        The kernel's constant term, from 0.
    class_weight : "balanced", dict or None
        Each class's weight. "balanced" makes all classes count the same, and None all rows.
    max_iter : int
        The most iterations of an exact solver.
    memory : int or str
        The memory that a fit may take, in bytes or as "500MB".
    random_state : int, RandomState or None
        Seeds an approximate fit.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels, sorted.
    approximate_ : bool
        Whether the exact fit exceeded ``memory``.
    n_iter_ : int
        The most iterations that any pair of classes took.
    converged_ : bool
        Whether they were enough.

    Examples
    --------
    >>> X, y = [[0, 0], [0, 1], [1, 0], [5, 5], [5, 6], [6, 5]], ["a", "a", "a", "b", "b", "b"]
    >>> PolySVM().fit(X, y).predict([[0, 0], [6, 6]]).tolist()
    ['a', 'b']
    """

    _: KW_ONLY
    degree: int = option(3, whole=True, below=11)
    gamma: float = option(1.0)
    coef0: float = option(1.0, zero=True)

    def check_options(self) -> None:
        super().check_options()
        if self.degree * math.log10(self.gamma + self.coef0) > 12:
            raise InputError("`(gamma + coef0) ** degree` is over 1e12, and would overflow. Lower one of them.")

    def _kernel(self) -> Kernel:
        return partial(_polynomial, self.degree, float(self.gamma), float(self.coef0))


def _polynomial(degree: int, gamma: float, coef0: float, products: np.ndarray) -> np.ndarray:
    result = base = gamma * products + coef0
    for _ in range(degree - 1):  # far quicker than a power
        result = result * base
    return result


def _by_pair(dual: np.ndarray, codes: np.ndarray) -> np.ndarray | csr_array:
    """The support vectors' coefficients in each pair of classes, from libsvm's, which are against each other class."""
    k = dual.shape[1] + 1
    pair = squareform(np.arange(k * (k - 1) // 2))[~np.eye(k, dtype=bool)].reshape(k, k - 1)
    starts = np.arange(len(dual) + 1) * (k - 1)
    matrix = csr_array((dual.ravel(), pair[codes].ravel(), starts), (len(dual), pair.size // 2))
    matrix.eliminate_zeros()
    return matrix.toarray() if 4 * matrix.shape[1] <= len(dual) else matrix


def _interior_point(
    X: np.ndarray, signs: np.ndarray, costs: np.ndarray, max_steps: int
) -> tuple[np.ndarray, float, int, bool]:
    """Minimise ``|w|^2 / 2 + sum(costs * max(0, 1 - signs * (X @ w + b)))``, in time linear in the rows.

    Returns ``w``, ``b``, the steps taken and whether they were enough.

    SMO, which libsvm uses, needs the n x n kernel and slows down as classes overlap or C grows. Mehrotra's
    predictor-corrector method takes about twenty steps whatever the data, each a d x d system (Ferris and
    Munson, "Interior-point methods for massive support vector machines").
    """
    Z = np.column_stack([X, np.ones(len(X))]) * signs[:, None]
    penalised = np.append(np.ones(X.shape[1]), 0)
    model = np.zeros(Z.shape[1])
    # alpha is the dual variable and slack its distance to the cost; excess and hinge are their multipliers.
    state = np.stack([costs / 2, costs / 2, np.ones(len(Z)), np.ones(len(Z))])
    alpha, slack, excess, hinge = state

    def direction(for_alpha: np.ndarray | float, for_slack: np.ndarray | float) -> tuple[np.ndarray, ...]:
        """The Newton step towards ``alpha * excess = for_alpha`` and ``slack * hinge = for_slack``."""
        residual = 1 - margins + for_alpha / alpha - for_slack / slack
        d_model = np.linalg.solve(system, (residual * inverse_curvature + alpha) @ Z - penalised * model)
        d_alpha = inverse_curvature * (residual - Z @ d_model)
        d_excess = (for_alpha - excess * d_alpha) / alpha - excess
        d_hinge = (for_slack + hinge * d_alpha) / slack - hinge
        return d_model, np.stack([d_alpha, -d_alpha, d_excess, d_hinge])

    def step_length(change: np.ndarray) -> float:
        """The share of a step that keeps every variable positive."""
        return 0.99 / max(0.99, -(change / state).min())

    infeasible = 1.0  # a step of length t removes the share t of every residual
    for steps in range(1, min(max_steps, MAX_STEPS) + 1):  # noqa: B007
        margins = Z @ model
        inverse_curvature = 1 / (excess / alpha + hinge / slack)
        weighted = Z * np.sqrt(inverse_curvature)[:, None]
        system = weighted.T @ weighted + np.diag(penalised)
        system[np.diag_indices_from(system)] *= 1 + 1e-13  # a huge C would round the penalty away
        _, predictor = direction(0.0, 0.0)
        centre = _gap(state) * (_gap(state + step_length(predictor) * predictor) / _gap(state)) ** 3 / (2 * len(Z))
        d_model, change = direction(centre - predictor[0] * predictor[2], centre - predictor[1] * predictor[3])
        length = step_length(change)
        model += length * d_model
        state += length * change
        infeasible *= 1 - length
        converged = infeasible < TOLERANCE and _gap(state) < TOLERANCE * alpha.sum()
        if converged:
            break
    return model[:-1], float(model[-1]), steps, bool(converged)


def _gap(state: np.ndarray) -> float:
    """The duality gap: the dual variables times their multipliers."""
    return float(np.vdot(state[:2], state[2:]))


def _descend(
    sgd: SGDClassifier, pair: Pair, inputs: np.ndarray, weights: np.ndarray, softness: np.ndarray | None, sweeps: int
) -> None:
    """Take one machine ``sweeps`` times over its rows of a chunk.

    With a kernel, ``inputs`` miss a part of each row, which the exact machine uses to fit that row alone. So the row's
    hinge is rounded off into ``shortfall**2 / (2 * softness)`` until that is as steep: a squared hinge, reweighted.
    """
    rows, signs = pair
    inputs, weights = inputs if len(rows) == len(inputs) else inputs[rows], weights[rows]
    with sklearn.config_context(assume_finite=True):
        for _ in range(sweeps if len(rows) else 0):
            strength = weights
            if softness is not None:
                shortfall = 1 - signs * sgd.decision_function(inputs) if hasattr(sgd, "coef_") else 1
                strength = 0.5 / np.maximum(softness[rows], shortfall / weights)
            sgd.partial_fit(inputs, signs, [-1, 1], strength)
