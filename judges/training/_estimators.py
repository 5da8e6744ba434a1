"""Turning what a user names as a judge into a classifier: a name, one of our estimators, or any of scikit-learn's."""

import copy
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, clone, is_classifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import has_fit_parameter

from embedstore import InputError
from embedstore._arrays.lazy import LazyFeature
from embedstore._arrays.threads import SharedSetting

from ..classifiers._base import LEAST_MEMORY, Estimator, Examples, Judge
from ..classifiers._linear import Logistic
from ..classifiers._registry import ESTIMATORS, make_judge
from ..classifiers._ridge import Ridge
from ._target import Target, Task

JudgeLike: TypeAlias = str | BaseEstimator
Judges: TypeAlias = JudgeLike | Iterable[JudgeLike] | Mapping[str, JudgeLike] | None

_LONGEST_NAME = 40
_LEAST_PROBABILITY = np.finfo(np.float64).tiny  # keeps every score finite
_hidden: ContextVar[list[Warning | str] | None] = ContextVar("hidden", default=None)  # each thread has its own


def regresses(judges: Iterable[JudgeLike]) -> bool | None:
    """Whether these judges predict a number. It is None if there are none, or some of each kind."""
    kinds = {isinstance(make_judge(judge) if isinstance(judge, str) else judge, Ridge) for judge in judges}
    return kinds.pop() if len(kinds) == 1 else None


def make_classifier(judge: JudgeLike, target: Target, weighted: bool = True) -> Estimator:
    """An unfitted judge of class numbers, or of a number. An estimator is copied, so the caller's is never changed."""
    if isinstance(judge, str):
        # At even odds for each of many rare labels, most of the labels that a row was given would be wrong.
        return make_judge(judge, weighted and target.task is not Task.LABELS)
    # A class that lists ClassifierMixin after BaseEstimator, as many do, lacks the tag.
    if not (isinstance(judge, BaseEstimator) and (isinstance(judge, ClassifierMixin | Ridge) or is_classifier(judge))):
        raise InputError(
            f"{judge!r} is not a judge. Give a name, such as 'linear-svm:C=10', "
            "or an instance of a scikit-learn classifier, such as LogisticRegression()."
        )
    if not isinstance(judge, Estimator):
        return EstimatorAdapter(judge, target.names)
    classifier, classes = clone(judge), target.names
    classifier.check_options()
    if isinstance(weights := getattr(classifier, "class_weight", None), Mapping):
        if unknown := [name for name in weights if str(name) not in classes]:
            raise InputError(f"{judge!r} weighs {unknown[0]!r}, which is no class here. Use: {', '.join(classes)}.")
        classifier.set_params(class_weight={classes.index(str(name)): weight for name, weight in weights.items()})
    return classifier


def for_run(classifier: Estimator, memory: int, seed: int = 0) -> Estimator:
    """A copy that keeps within ``memory``, and draws from ``seed`` unless it has a seed of its own."""
    settings = {"memory": max(memory, LEAST_MEMORY), "random_state": getattr(classifier, "random_state", 0) or seed}
    return copy.copy(classifier).set_params(**{key: settings[key] for key in settings.keys() & classifier.get_params()})


def name_judges(judges: Judges) -> dict[str, JudgeLike]:
    """One judge, several or none, each under the distinct name that a table of results shows."""
    if isinstance(judges, Mapping):
        return {str(name): judge for name, judge in judges.items()}
    if isinstance(judges, str) or hasattr(judges, "fit") or not isinstance(judges, Iterable):
        judges = [] if judges is None else [judges]  # an ensemble can be iterated over, and is still one judge
    named: dict[str, JudgeLike] = {}
    for judge in judges:
        name = judge if isinstance(judge, str) else estimator_name(judge)
        if name in named and not isinstance(judge, str):
            name = f"{name}#{len(named) + 1}"
        named[name] = judge
    return named


def estimator_name(estimator: BaseEstimator) -> str:
    """A short name without spaces, such as ``SVC(C=2)`` or ``StandardScaler>LogisticRegression``."""
    if isinstance(estimator, EstimatorAdapter):
        return estimator_name(estimator.estimator)
    if isinstance(estimator, Pipeline):
        return ">".join(type(step).__name__ for _, step in estimator.steps if hasattr(step, "fit"))
    spelled = "".join(repr(estimator).split()).removesuffix("()")
    return spelled if len(spelled) <= _LONGEST_NAME else type(estimator).__name__


def can_be_saved(classifier: Estimator) -> bool:
    """Whether a file can name the classifier and hold it as arrays, which it cannot do for a subclass."""
    return type(classifier) in ESTIMATORS.values()


def check_fit(
    classifier: Estimator, task: Task, feature: str, X: LazyFeature, pca: int | None, n_train: int, memory: int
) -> None:
    """Refuse what cannot be fitted on ``n_train`` rows of ``X``, as far as that is known without reading them."""
    if task is Task.LABELS and not isinstance(classifier, Logistic):
        raise InputError("The target holds lists, and only the judge 'logistic' predicts several labels.")
    if isinstance(classifier, Ridge) != (task is Task.NUMBER):
        raise InputError(f"The target is {task.value}. The judge 'ridge' predicts a number, and the others a class.")
    if pca and pca > (limit := min(n_train, X.n_columns)):
        raise InputError(
            f"`pca={pca}` is too many for '{feature}', which has {X.n_columns:,} columns and "
            f"{n_train:,} training rows in its smallest split. Ask for at most {limit:,}."
        )
    size = 4 * len(X) * X.n_columns
    if isinstance(classifier, EstimatorAdapter) and not pca and size > memory:
        raise InputError(
            f"{estimator_name(classifier)} needs '{feature}' as one dense array of {size / 1e6:,.0f} MB, which is more "
            f"than the memory of {memory / 1e6:,.0f} MB. Reduce it with `pca=100`, or raise `memory`."
        )


class EstimatorAdapter(Judge):
    """Any scikit-learn classifier, with the interface of ours.

    It fits a copy of ``estimator`` on dense, flattened rows, with the names in ``labels`` for classes.
    ``random_state`` goes to whatever part of it has no seed of its own.
    """

    class_weight = None

    def __init__(self, estimator: BaseEstimator, labels: list[str], random_state: int = 0) -> None:
        self.estimator = estimator
        self.labels = labels
        self.random_state = random_state

    def outputs(self, X: LazyFeature) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
        """Class numbers, scores ``(n, classes)`` and any probabilities. Its verdicts need not follow its scores."""
        rows = _dense(X)
        order = pd.Index(self._fitted.classes_).get_indexer(self.labels)
        predicted = pd.Index(self.labels).get_indexer(np.ravel(self._fitted.predict(rows)))
        probabilities = self._fitted.predict_proba(rows)[:, order] if hasattr(self._fitted, "predict_proba") else None
        if hasattr(self._fitted, "decision_function"):
            scores = np.nan_to_num(np.asarray(self._fitted.decision_function(rows), np.float64))
            scores = (np.column_stack([np.zeros(len(X)), scores]) if scores.ndim == 1 else scores)[:, order]
        elif probabilities is not None:
            scores = np.log(np.maximum(probabilities, _LEAST_PROBABILITY, dtype=np.float64))
        else:
            scores = np.eye(len(order))[predicted]
        return predicted, scores, probabilities

    def _fit(self, X: LazyFeature, examples: Examples) -> None:
        self._fitted = clone(self.estimator)
        for key, value in self._fitted.get_params().items():
            if key.rpartition("__")[2] == "random_state" and value is None:
                self._fitted.set_params(**{key: self.random_state})
            elif key.rpartition("__")[2] == "decision_function_shape":  # a score for each class, not each pair
                self._fitted.set_params(**{key: "ovr"})
        keyword = _groups_keyword(self._fitted)
        labels, extra = np.array(self.labels, object)[examples.y], {keyword: examples.groups} if keyword else {}
        try:
            with hiding_convergence_warnings() as hidden:
                self._fitted.fit(_dense(X), labels, **extra)
            self._fitted.predict(_dense(X.take([0])))  # nearest neighbours, for one, object no earlier
        except ValueError as error:  # scikit-learn's word for rows or options that do not suit
            raise InputError(f"{estimator_name(self)} cannot be fitted: {error}") from error
        self.converged_ = not hidden

    def _scores(self, X: LazyFeature) -> np.ndarray:
        return self.outputs(X)[1]

    def bytes_needed(self, n_rows: int, n_columns: int, n_classes: int) -> int:
        return (4 + 8) * n_rows * n_columns  # most estimators make a float64 copy


def _dense(X: LazyFeature) -> np.ndarray:
    return np.asarray(X, np.promote_types(X.dtype, np.float32)).reshape(len(X), X.n_columns)


def _groups_keyword(estimator: BaseEstimator) -> str | None:
    """The argument of ``fit`` by which an estimator that splits its rows can keep each image on one side."""
    if isinstance(estimator, Pipeline):
        name, last = estimator.steps[-1]
        inner = _groups_keyword(last)
        return f"{name}__{inner}" if inner else None
    routing = getattr(getattr(estimator, "cv", None), "get_metadata_routing", None)
    takes_groups = has_fit_parameter(estimator, "groups") or (routing and routing().consumes("split", ["groups"]))
    return "groups" if takes_groups else None


def warn_unconverged(name: str) -> None:
    """Say once, for all its fits, that a judge stopped early."""
    message = f"{name} reached its limit of iterations before converging. Raise its max_iter option."
    warnings.warn(message, ConvergenceWarning, stacklevel=3)


@contextmanager
def hiding_convergence_warnings() -> Iterator[list[Warning | str]]:
    """Collect this thread's convergence warnings in place of showing them. Other threads' are still shown.

    A scikit-learn estimator has no other way to say that it stopped early, and several fit at once.
    """
    hidden: list[Warning | str] = []
    token = _hidden.set(hidden)
    try:
        with _watching_warnings():
            yield hidden
    finally:
        _hidden.reset(token)


@SharedSetting
@contextmanager
def _watching_warnings() -> Iterator[None]:
    """Pass the process's convergence warnings to the list of the thread that raised them, if it has one."""
    with warnings.catch_warnings(action="always", category=ConvergenceWarning):
        show = warnings.showwarning

        def collect(message: Warning | str, category: type[Warning], *place: Any) -> None:
            if issubclass(category, ConvergenceWarning) and (hidden := _hidden.get()) is not None:
                hidden.append(message)
            else:
                show(message, category, *place)

        warnings.showwarning = collect  # type: ignore[assignment]
        yield
