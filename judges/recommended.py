"""What ``evaluate`` and ``train`` use when no feature or judge is named."""

from embedstore.errors import InputError
from embedstore.names import parse_options, split_reduction
from embedstore.store.store import Store

DEFAULT_JUDGE = "kernel-svm"
_BEST = ("style-and-fit", "style")
_THESIS_JUDGES = ["linear-svm", "poly-svm", "naive-bayes", "dnn"]


def default_features(store: Store, test: Store | None = None) -> list[str]:
    """The best that the store allows (and ``test`` too, if any does), or else all its features but reductions."""
    if not store.features:
        raise InputError(f"{store.path} has no features yet. Store some with `embedstore embed`.")
    if ranked := [name for name in (*_joins(store), "bert-mean") if name in store]:
        return [next((name for name in ranked if test is None or name in test), ranked[0])]
    return [name for name in store.features if not split_reduction(name)[1]] or store.features


def default_feature(store: Store) -> str:
    first, *others = default_features(store)
    if others:
        raise InputError(f"{store.path} has no recommended feature. Name one with -f: {', '.join(store.features)}.")
    return first


def default_judges(store: Store, feature: str) -> list[str]:
    recommended = any(parse_options(part)[0] in _joins(store) for part in feature.split("+"))
    return [DEFAULT_JUDGE] if recommended else _THESIS_JUDGES


def _joins(store: Store) -> list[str]:
    """A join is never stored itself, so a stored feature of that name is the user's own."""
    return [name for name in _BEST if name not in store.features]
