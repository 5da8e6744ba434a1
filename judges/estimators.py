"""Any scikit-learn classifier, made to look like one of our judges.

The judges of an evaluation, from names or from scikit-learn classifiers, each under its name in the table.
"""

from collections.abc import Iterable, Mapping
from typing import TypeAlias

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, clone, is_classifier
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import has_fit_parameter

from embedstore._arrays.lazy import LazyFeature
from embedstore.errors import InputError

from .classifiers.base import Judge
from .classifiers.registry import make_judge

LEAST_PROBABILITY = np.finfo(np.float64).tiny  # keeps every score finite


class Foreign(Judge):
    """Fits a copy of ``estimator`` on dense, flattened rows, with the names in ``labels`` for classes.

    ``random_state`` goes to whatever part of it has no seed of its own.
    """

    class_weight = None

    def __init__(self, estimator: BaseEstimator, labels: list[str], random_state: int = 0) -> None:
        self.estimator = estimator
        self.labels = labels
        self.random_state = random_state

    def answers(self, X: LazyFeature) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
        """Class numbers, scores ``(n, classes)`` and any probabilities. Its verdicts need not follow its scores."""
        rows = _dense(X)
        order = pd.Index(self._fitted.classes_).get_indexer(self.labels)
        predicted = pd.Index(self.labels).get_indexer(np.ravel(self._fitted.predict(rows)))
        chances = self._fitted.predict_proba(rows)[:, order] if hasattr(self._fitted, "predict_proba") else None
        if hasattr(self._fitted, "decision_function"):
            scores = np.nan_to_num(np.asarray(self._fitted.decision_function(rows), np.float64))
            scores = (np.column_stack([np.zeros(len(X)), scores]) if scores.ndim == 1 else scores)[:, order]
        elif chances is not None:
            scores = np.log(np.maximum(chances, LEAST_PROBABILITY, dtype=np.float64))
        else:
            scores = np.eye(len(order))[predicted]
        return predicted, scores, chances

    def _fit(self, X: LazyFeature, codes: np.ndarray, weights: np.ndarray, groups: np.ndarray) -> None:
        self._fitted = clone(self.estimator)
        for key, value in self._fitted.get_params().items():
            if key.rpartition("__")[2] == "random_state" and value is None:
                self._fitted.set_params(**{key: self.random_state})
            elif key.rpartition("__")[2] == "decision_function_shape":  # a score for each class, not each pair
                self._fitted.set_params(**{key: "ovr"})
        keyword = _groups_keyword(self._fitted)
        self._fitted.fit(_dense(X), np.array(self.labels, object)[codes], **({keyword: groups} if keyword else {}))

    def _scores(self, X: LazyFeature) -> np.ndarray:
        return self.answers(X)[1]

    def _bytes_needed(self, n_rows: int, n_columns: int, n_classes: int) -> int:
        return 3 * dense_bytes(n_rows, n_columns)  # most estimators make a float64 copy


def dense_bytes(n_rows: int, n_columns: int) -> int:
    return 4 * n_rows * n_columns


def _dense(X: LazyFeature) -> np.ndarray:
    return np.asarray(X, np.promote_types(X.dtype, np.float32)).reshape(len(X), X.n_columns)


def _groups_keyword(estimator: BaseEstimator) -> str | None:
    """The argument of ``fit`` by which an estimator that splits its rows can keep each image on one side."""
    if isinstance(estimator, Pipeline):
        name, last = estimator.steps[-1]
        return (inner := _groups_keyword(last)) and f"{name}__{inner}"
    routing = getattr(getattr(estimator, "cv", None), "get_metadata_routing", None)
    takes_groups = has_fit_parameter(estimator, "groups") or (routing and routing().consumes("split", ["groups"]))
    return "groups" if takes_groups else None


Entry: TypeAlias = str | BaseEstimator
Entries: TypeAlias = Entry | Iterable[Entry] | Mapping[str, Entry] | None

LONGEST_NAME = 40


def lineup(judges: Entries, classes: list[str], weighted: bool) -> dict[str, Judge]:
    """Unfitted judges of class numbers. The caller's estimators are copied, and never touched."""
    return {name: _judge(entry, classes, weighted) for name, entry in _named(judges).items()}


def _named(judges: Entries) -> dict[str, Entry]:
    if isinstance(judges, Mapping):
        return {str(name): entry for name, entry in judges.items()}
    if judges is None:
        return {}
    # An ensemble can be iterated over, and is still one judge.
    single = isinstance(judges, str) or hasattr(judges, "fit") or not isinstance(judges, Iterable)
    named: dict[str, Entry] = {}
    for entry in [judges] if single else judges:
        name = entry if isinstance(entry, str) else _short_name(entry)
        named[name if isinstance(entry, str) or name not in named else f"{name}#{len(named) + 1}"] = entry
    return named


def _short_name(estimator: BaseEstimator) -> str:
    if isinstance(estimator, Pipeline):
        return ">".join(type(step).__name__ for _, step in estimator.steps if hasattr(step, "fit"))
    spelled = "".join(repr(estimator).split()).removesuffix("()")
    return spelled if len(spelled) <= LONGEST_NAME else type(estimator).__name__


def _judge(entry: Entry, classes: list[str], weighted: bool) -> Judge:
    if isinstance(entry, str):
        return make_judge(entry, weighted)
    # A class that lists ClassifierMixin after BaseEstimator, as many do, lacks the tag.
    if not (isinstance(entry, BaseEstimator) and (isinstance(entry, ClassifierMixin) or is_classifier(entry))):
        raise InputError(
            f"{entry!r} is not a judge. Give a name, such as 'linear-svm:C=10', "
            "or an instance of a scikit-learn classifier, such as LogisticRegression()."
        )
    if not isinstance(entry, Judge):
        return Foreign(entry, classes)
    judge = clone(entry)
    judge._check_options()
    if isinstance(weights := judge.class_weight, Mapping):
        if unknown := [name for name in weights if str(name) not in classes]:
            raise InputError(f"{entry!r} weighs {unknown[0]!r}, which is no class here. Use: {', '.join(classes)}.")
        judge.set_params(class_weight={classes.index(str(name)): weight for name, weight in weights.items()})
    return judge
