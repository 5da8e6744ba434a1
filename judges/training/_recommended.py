"""What ``evaluate`` and ``train`` use when no feature or judge is named."""

from collections.abc import Sequence

from embedstore import InputError, Store
from embedstore._names import joined, parse_options, pooling_of, split_reduction

from ..classifiers._fast import NgramLogistic
from ..classifiers._kernel import KernelSVM
from ._target import Task

_BEST = ("style-and-fit", "style")
_THESIS_FEATURES = ("static-disjoint", "contextual-disjoint", "combined-vit", "bert", "sentencepiece")
_THESIS_JUDGES = ["linear-svm", "poly-svm", "naive-bayes", "dnn"]


def default_features(stores: list[Store], judges: Sequence[object] = ()) -> list[str]:
    """The best feature that all these stores hold, or else all the first one's features but reductions.

    The judge ``fast`` reads only word ids, so it gets those.
    """
    store = stores[0]
    if judges and all(isinstance(j, NgramLogistic) or str(j).partition(":")[0] == "fast" for j in judges):
        if not (words := [name for name in store.features if _is_words(store, name)]):
            raise InputError(
                f"The judge 'fast' reads the feature 'words', which {store.path} lacks. "
                "Store it with `embedstore embed ... -f words`, which needs no torch."
            )
        return words[:1]
    if not store.features:
        raise InputError(f"{store.path} has no features yet. Store some with `embedstore embed` or `import`.")
    ranked = [name for name in (*_recommended_joins(store), "bert-mean") if name in store]
    best = [name for name in ranked if name in stores[-1]] or ranked
    return best[:1] or [name for name in store.features if not split_reduction(name)[1]] or store.features


def default_feature(store: Store, judge: object = None) -> str:
    """The feature that ``train`` uses: the default of ``evaluate``, if that is a single one."""
    first, *others = default_features([store], [judge])
    if others:
        raise InputError(f"No feature is recommended here. Name one with `feature`: {', '.join(store.features)}.")
    return first


def default_judges(
    store: Store, feature: str, pca: int | None, task: Task, n_rows: int, memory: int, thesis: bool = False
) -> list[str]:
    """The judges for ``n_rows`` training rows of a feature. ``train`` fits the last, and never asks for ``thesis``."""
    if task is not Task.CLASS:
        return ["ridge" if task is Task.NUMBER else "logistic"]
    if _is_words(store, feature):
        return ["fast"]
    if thesis:
        return _THESIS_JUDGES
    if any(parse_options(part)[0] in _recommended_joins(store) for part in feature.split("+")):
        return ["kernel-svm"]
    exact = KernelSVM(memory=memory).is_exact(n_rows, pca or store[feature].n_columns)
    return ["logistic", "kernel-svm"] if exact else ["logistic"]


def is_from_the_thesis(feature: str) -> bool:
    """Whether a feature is, or is reduced from or joined with, one of the thesis's three or its part for text."""
    names = (split_reduction(part)[0] for part in joined(feature))
    return any(parse_options(name)[0] in _THESIS_FEATURES and not pooling_of(name) for name in names)


def _is_words(store: Store, feature: str) -> bool:
    """Whether a feature holds the ids of words, whatever it is called."""
    record, *others = (store.records[part] for part in store.parts(feature))
    return record.identity.get("feature") == "words" and not (others or split_reduction(record.name)[1])


def _recommended_joins(store: Store) -> list[str]:
    """The best joins, in order. A join is never stored, so a stored feature of such a name is the user's own."""
    return [name for name in _BEST if name not in store.features]
