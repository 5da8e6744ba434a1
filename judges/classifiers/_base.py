"""What all judges share: scikit-learn's conventions for lazy features, saved state, and the search for ``C``."""

import math
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from functools import partial
from typing import Any, ClassVar, NamedTuple, Self, TypeAlias, TypeVar

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.sparse import csr_array
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_consistent_length, check_random_state, column_or_1d
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import assert_all_finite, check_is_fitted, validate_data

from embedstore import InputError
from embedstore._arrays.lazy import ArrayFeature, LazyFeature
from embedstore._arrays.ranges import number_below, parse_size, whole_number

DEFAULT_MEMORY = "1.5GB"
LEAST_MEMORY = 10**6
C_STEP = 3.0
LEAST_GAIN = 1e-3  # a smaller fall in a validation loss does not count as progress

Rows = LazyFeature | ArrayLike
# What a fitted judge has learned, as named arrays and JSON values. docs/judge-format.md lists the names.
State: TypeAlias = dict[str, Any]
T = TypeVar("T")


def option(default: T, *, whole: bool = False, zero: bool = False, below: float = math.inf) -> T:
    """A numeric option of an estimator, which must be above 0 (or equal to it, with ``zero``) and under ``below``."""
    check = partial(whole_number, least=1, limit=below) if whole else partial(number_below, limit=below, zero=zero)
    return checked(default, check)


def checked(default: T, check: Callable[[str, Any], object]) -> T:
    """An option of an estimator, for which ``check(name, value)`` raises InputError if the value cannot work."""
    return field(default=default, metadata={"check": check})


class Examples(NamedTuple):
    """What a fit knows of each row besides its values. ``groups`` and ``sources`` are numbered from 0."""

    y: np.ndarray  # the number of the row's class, or the number to predict
    weights: np.ndarray  # that of its class, times any `sample_weight`
    groups: np.ndarray
    sources: np.ndarray | None
    sample_weight: np.ndarray | None  # above 0


@dataclass(eq=False, repr=False)
class Estimator(BaseEstimator, ABC):
    """What classifiers and regressors share: they read lazy features, keep within a memory, and can be saved.

    A subclass is a dataclass whose fields are its options. It implements ``_fit`` and ``bytes_needed``, and lists
    what it learns in ``saved``, or else extends ``state`` and ``restore``.
    """

    saved: ClassVar[tuple[str, ...]] = ()  # learned attributes, which files name without the outer underscores
    uses_gram = False  # whether a wide feature's Gram matrix, computed once for all splits, spares it work
    to_calibrate = False  # this and the next are as `fit_copy` was told
    absent = None

    def fit(
        self,
        X: Rows,
        y: ArrayLike,
        groups: ArrayLike | None = None,
        sources: ArrayLike | None = None,
        *,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Learn from labelled rows, and return this judge.

        Parameters
        ----------
        X : lazy feature or array of shape (n_rows, ...)
            Each row is flattened.
        y : array of shape (n_rows,)
            The labels, of two classes or more, or for ``Ridge`` the numbers to predict. ``Logistic`` also takes
            a 0/1 matrix of shape (n_rows, n_labels).
        groups : array of shape (n_rows,), optional
            A judge that holds out rows to validate on keeps rows with equal values here together.
        sources : array of shape (n_rows,), optional
            Who or what wrote each row. ``KernelSVM`` learns each source apart, and the others ignore them.
        sample_weight : array of shape (n_rows,), optional
            How many times each row counts, in the loss, the scaling and "balanced" class weights. 0 leaves it out.
        """
        self.check_options()
        if y is None:
            raise InputError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        X, y = self._as_feature(X, reset=True), np.asarray(y)
        groups = np.arange(len(X)) if groups is None else np.asarray(groups)
        check_consistent_length(X, y, groups, sources)
        sources = None if sources is None else _numbered(sources)
        if sample_weight is not None:
            sample_weight = np.asarray(sample_weight, np.float64)
            usable = np.isfinite(sample_weight) & (sample_weight >= 0)
            if usable.shape != (len(X),) or not usable.all() or not sample_weight.any():
                raise InputError(f"`sample_weight` needs {len(X):,} finite numbers, none negative and not all zero.")
            kept = np.flatnonzero(sample_weight)
            X, y, groups, sample_weight = X.take(kept), y[kept], groups[kept], sample_weight[kept]
            sources = None if sources is None else sources[kept]
        y, weights = self._read_target(y, np.ones(len(X)) if sample_weight is None else sample_weight)
        self.approximate_, self.converged_ = False, True
        self._fit(X, Examples(y, weights, _numbered(groups), sources, sample_weight))
        if not self.converged_:
            message = f"{type(self).__name__} reached its limit of iterations before converging. Raise `max_iter`."
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        return self

    @abstractmethod
    def _read_target(self, y: np.ndarray, sample_weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """``y`` checked, as ``Examples`` holds it, and each row's weight."""

    @abstractmethod
    def _fit(self, X: LazyFeature, examples: Examples) -> None:
        """Learn from checked input."""

    @abstractmethod
    def bytes_needed(self, n_rows: int, n_columns: int, n_classes: int) -> int:
        """Roughly the memory that a fit takes, by which ``evaluate`` decides how many run at once."""

    def check_options(self) -> None:
        """Raise InputError for a value that cannot work."""
        for each in fields(self):
            value = getattr(self, each.name)
            if "check" in each.metadata and not (value is None and each.default is None):
                each.metadata["check"](each.name, value)

    def fit_copy(
        self,
        X: LazyFeature,
        y: np.ndarray,
        groups: np.ndarray,
        sources: np.ndarray | None,
        to_calibrate: bool = False,
        absent: np.ndarray | None = None,
    ) -> Self:
        """A fitted copy.

        With ``to_calibrate`` it gets ``held_out_scores_``, if this judge can find them for less than folds would
        cost. With ``absent`` it is such a fold, and stands in for a judge that has so many more rows of each class.
        """
        copy = clone(self).set_params(**self._choices())
        copy.to_calibrate, copy.absent = to_calibrate, absent
        return copy.fit(X, y, groups, sources)

    def _choices(self) -> dict[str, Any]:
        """The options that a fit has chosen, if its copies need not choose them again."""
        return {}

    def state(self) -> State:
        """All that predicting needs, as arrays and JSON values. Saved files fix these names for good."""
        return {name.strip("_"): getattr(self, name) for name in self.saved}

    def restore(self, state: State) -> None:
        """Take back what ``state`` gave. The options, ``classes_`` and ``n_features_in_`` are already set."""
        for name in self.saved:
            setattr(self, name, state[name.strip("_")])

    def _as_feature(self, X: Any, reset: bool) -> LazyFeature:
        """``X`` checked, as a lazy feature. With ``reset`` its columns are recorded, and otherwise compared."""
        if not isinstance(X, LazyFeature):
            if isinstance(X, list | tuple):
                X = np.asarray(X)
            if getattr(X, "ndim", 0) > 2:
                X = np.asarray(X).reshape(len(X), math.prod(X.shape[1:]))
            return ArrayFeature(validate_data(self, X, reset=reset))
        if not len(X) or not X.n_columns:
            raise InputError(f"X has the shape {X.shape}. Give at least one row and one column.")
        # A stand-in of the same shape lets scikit-learn keep its record of the columns.
        validate_data(self, np.broadcast_to(0, (len(X), X.n_columns)), reset=reset, skip_check_array=True)
        return X


def _check_class_weight(name: str, value: Any) -> None:
    if not isinstance(value, Mapping) and value not in ("balanced", None):
        raise InputError(f"`{name}` must be balanced, none or a dict, not {value!r}.")


@dataclass(eq=False, repr=False, kw_only=True)
class Judge(ClassifierMixin, Estimator):
    """A scikit-learn classifier that takes lazy features, and arrays of any shape. A subclass adds ``_scores``."""

    class_weight: str | Mapping[Any, float] | None = checked("balanced", _check_class_weight)
    calibrates_itself = False

    def _read_target(self, y: np.ndarray, sample_weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        labels = column_or_1d(y, warn=True)
        assert_all_finite(labels, input_name="y")
        check_classification_targets(labels)
        self.classes_, codes = np.unique(labels, return_inverse=True)
        if len(self.classes_) < 2:
            raise InputError("y holds only one class, and a judge needs two or more. Add rows of another.")
        return codes, self._row_weights(self.classes_, codes, sample_weight)

    def _row_weights(self, classes: np.ndarray, codes: np.ndarray, sample_weight: np.ndarray) -> np.ndarray:
        """``sample_weight`` times the weight of each row's class."""
        if self.class_weight == "balanced":
            totals = np.bincount(codes, sample_weight)
            return sample_weight * (totals.sum() / (np.count_nonzero(totals) * totals[codes]))
        weights = compute_class_weight(self.class_weight, classes=classes, y=classes)
        if not (np.isfinite(weights) & (weights > 0)).all():
            raise InputError(f"Every class weight must be above 0, but they are {self.class_weight}.")
        return sample_weight * weights[codes]

    def decision_function(self, X: Rows) -> np.ndarray:
        """Scores ``(n, n_classes)``, or for two classes ``(n,)``, positive for ``classes_[1]``."""
        return margins(self.class_scores(X))

    def predict(self, X: Rows) -> np.ndarray:
        """The class with the highest score, for each row."""
        best = self.class_scores(X).argmax(axis=1)
        return self.classes_[best]

    @abstractmethod
    def _scores(self, X: LazyFeature) -> np.ndarray:
        """Float64 scores ``(n, n_classes)``, highest for the likeliest class."""

    def class_scores(self, X: Rows) -> np.ndarray:
        """``_scores`` of any input that ``predict`` takes."""
        check_is_fitted(self)
        return self._scores(self._as_feature(X, reset=False))


@dataclass(eq=False, repr=False, kw_only=True)
class SeededJudge(Judge):
    """A judge that draws at random, and whose fit keeps within a ``memory``."""

    memory: int | str = DEFAULT_MEMORY
    random_state: int | np.random.RandomState | None = 0

    @property
    def _budget(self) -> int:
        return memory_budget(self.memory)

    def _generator(self) -> np.random.Generator:
        return np.random.default_rng(check_random_state(self.random_state).randint(2**31))


class ProbabilisticJudge(Judge):
    """A judge whose scores are log-probabilities, up to a constant in each row."""

    def predict_proba(self, X: Rows) -> np.ndarray:
        """Probabilities ``(n, n_classes)``. With balanced class weights, all classes are taken to be equally common."""
        return softmax(self.class_scores(X), axis=1)


def margins(scores: np.ndarray) -> np.ndarray:
    """Scores ``(n, n_classes)`` as ``decision_function`` gives them: of two classes, the second's less the first's."""
    return scores[:, 1] - scores[:, 0] if scores.shape[1] == 2 else scores


def nested(prefix: str, state: Mapping[str, Any]) -> State:
    """``state`` with ``prefix/`` before each name."""
    return {f"{prefix}/{name}": value for name, value in state.items()}


def section(prefix: str, state: Mapping[str, Any]) -> State:
    """The entries that ``nested`` put under ``prefix``."""
    start = f"{prefix}/"
    return {name.removeprefix(start): value for name, value in state.items() if name.startswith(start)}


def matrix_state(name: str, matrix: np.ndarray | csr_array) -> State:
    """A dense or sparse matrix as arrays to save."""
    if isinstance(matrix, np.ndarray):
        return {name: matrix}
    return {f"{name}/{part}": getattr(matrix, part) for part in ("data", "indices", "indptr", "shape")}


def restored_matrix(name: str, state: State) -> np.ndarray | csr_array:
    """The matrix that ``matrix_state`` saved."""
    if name in state:
        return state[name]
    saved = section(name, state)
    matrix = csr_array((saved["data"], saved["indices"], saved["indptr"]), tuple(saved["shape"]))
    matrix.check_format()  # or a damaged index would read outside the arrays
    return matrix


def _numbered(values: ArrayLike) -> np.ndarray:
    """A number from 0 for each distinct value, in sorted order. All missing values share one."""
    return pd.factorize(column_or_1d(np.asarray(values)), sort=True, use_na_sentinel=False)[0]


def memory_budget(memory: int | str) -> int:
    """``memory`` in bytes. A bare ``2`` is far likelier to mean gigabytes than bytes, and is refused."""
    if (size := parse_size(memory)) < LEAST_MEMORY:
        raise InputError(f"A `memory` of {size:,} bytes is too little. Give it with a unit, like 500MB or 2GB.")
    return size


def search_c(fit: Callable[[float], tuple[float, T]], start: float, least: float, most: float) -> tuple[float, T]:
    """The ``C`` with the least loss, and its result. ``fit(C)`` returns a loss and a result.

    The search walks down from ``start``, or else up, for as long as the loss keeps falling.
    """
    best, (lowest, kept) = start, fit(start)
    for step in (1 / C_STEP, C_STEP):
        while least <= best * step <= most:
            loss, result = fit(best * step)
            if loss > lowest - LEAST_GAIN:
                break
            best, lowest, kept = best * step, loss, result
        if best != start:
            break
    return best, kept
