"""What ``evaluate`` and ``train`` use when no feature or judge is named."""

from collections.abc import Sequence

from embedstore import InputError, Store
from embedstore._names import parse_options, split_reduction

from ..classifiers._fast import NgramLogistic

DEFAULT_JUDGE = "kernel-svm"
_BEST = ("style-and-fit", "style")
_THESIS_JUDGES = ["linear-svm", "poly-svm", "naive-bayes", "dnn"]


def default_features(stores: list[Store], judges: Sequence[object] = ()) -> list[str]:
    """The best feature that all these stores hold, or else all the first one's features but reductions.

    The judge ``fast`` reads only word ids, so it gets those.
    """
    store = stores[0]
    if judges and all(map(_is_fast, judges)):
        if not (words := [name for name in store.features if _is_words(name)]):
            raise InputError(
                f"The judge 'fast' reads the feature 'words', which {store.path} lacks. "
                "Store it with `embedstore embed ... -f words`, which needs no torch."
            )
        return words[:1]
    if not store.features:
        raise InputError(f"{store.path} has no features yet. Store some with `embedstore embed`.")
    ranked = [name for name in (*_recommended_joins(store), "bert-mean") if name in store]
    if ranked:
        in_both = [name for name in ranked if name in stores[-1]]
        return (in_both or ranked)[:1]
    return [name for name in store.features if not split_reduction(name)[1]] or store.features


def default_feature(store: Store, judge: object = None) -> str:
    """The feature that ``train`` uses: the default of ``evaluate``, if that is a single one."""
    first, *others = default_features([store], [judge])
    if others:
        raise InputError(
            f"{store.path} has no recommended feature. Name one with `feature`: {', '.join(store.features)}."
        )
    return first


def default_judge(feature: str, numeric: bool = False) -> str:
    """The judge that ``train`` fits on a feature, for a target of classes or a ``numeric`` one."""
    if numeric:
        return "ridge"
    return "fast" if _is_words(feature) else DEFAULT_JUDGE


def default_judges(store: Store, feature: str, numeric: bool = False) -> list[str]:
    """The judges that ``evaluate`` tests on a feature."""
    if numeric or _is_words(feature):
        return [default_judge(feature, numeric)]
    recommended = any(parse_options(part)[0] in _recommended_joins(store) for part in feature.split("+"))
    return [DEFAULT_JUDGE] if recommended else _THESIS_JUDGES


def _is_words(feature: str) -> bool:
    return "+" not in feature and parse_options(feature)[0] == "words"


def _is_fast(judge: object) -> bool:
    return isinstance(judge, NgramLogistic) or (isinstance(judge, str) and parse_options(judge)[0] == "fast")


def _recommended_joins(store: Store) -> list[str]:
    """The best joins, in order. A join is never stored, so a stored feature of such a name is the user's own."""
    return [name for name in _BEST if name not in store.features]
