"""What ``evaluate`` and ``train`` use when no feature or judge is named."""

from embedstore import InputError, Store
from embedstore.names import parse_options, split_reduction

DEFAULT_JUDGE = "kernel-svm"
_BEST = ("style-and-fit", "style")
_THESIS_JUDGES = ["linear-svm", "poly-svm", "naive-bayes", "dnn"]


def default_features(store: Store, test: Store | None = None) -> list[str]:
    """The best feature that ``store`` holds (and ``test`` too, if any), or else all its features but reductions."""
    if not store.features:
        raise InputError(f"{store.path} has no features yet. Store some with `embedstore embed`.")
    ranked = [name for name in (*_recommended_joins(store), "bert-mean") if name in store]
    if ranked:
        in_both = [name for name in ranked if test is None or name in test]
        return (in_both or ranked)[:1]
    return [name for name in store.features if not split_reduction(name)[1]] or store.features


def default_feature(store: Store) -> str:
    """The feature that ``train`` uses: the default of ``evaluate``, if that is a single one."""
    first, *others = default_features(store)
    if others:
        raise InputError(
            f"{store.path} has no recommended feature. Name one with `feature`: {', '.join(store.features)}."
        )
    return first


def default_judges(store: Store, feature: str) -> list[str]:
    """The judges that ``evaluate`` tests on a feature."""
    recommended = any(parse_options(part)[0] in _recommended_joins(store) for part in feature.split("+"))
    return [DEFAULT_JUDGE] if recommended else _THESIS_JUDGES


def _recommended_joins(store: Store) -> list[str]:
    """The best joins, in order. A join is never stored, so a stored feature of such a name is the user's own."""
    return [name for name in _BEST if name not in store.features]
