"""The judges of an evaluation, from names or from scikit-learn classifiers, each under its name in the table."""

from collections.abc import Iterable, Mapping
from typing import TypeAlias

from sklearn.base import BaseEstimator, ClassifierMixin, clone, is_classifier
from sklearn.pipeline import Pipeline

from embedstore.errors import InputError

from ..classifiers.base import Judge
from ..classifiers.registry import make_judge
from .foreign import Foreign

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
