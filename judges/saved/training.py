"""``train``: one judge on all the chosen rows, calibrated and scored on folds of them."""

import os
import warnings
from collections import Counter
from importlib.metadata import version
from typing import Any

import numpy as np
from scipy.special import log_softmax
from sklearn.exceptions import ConvergenceWarning
from tqdm import tqdm

import embedstore
from embedstore._arrays.lazy import ArrayFeature, LazyFeature
from embedstore._arrays.ranges import whole_number
from embedstore.errors import InputError
from embedstore.pca.estimator import IncrementalPCA
from embedstore.recipe import Recipe
from embedstore.store.derived import projection_notes
from embedstore.store.store import Store

from .. import recommended
from ..arguments import pca_sizes
from ..calibration import Calibration, Fold, fold_scores, group_folds
from ..classifiers.base import DEFAULT_MEMORY, Judge, memory_budget
from ..classifiers.registry import make_judge
from ..classifiers.scaling import Projection
from ..evaluation.metrics import measure
from ..pipeline import PCA_MEMORY, Model, reduced
from ..selection import Selection, Where, column_text, select
from ..split_features import Inputs
from ..splitting import Split
from .judge import SavedJudge

THRESHOLD = 0.5
MOST_SOURCES = 100  # a column with more values is no list of generators, and may hold private text


def train(
    store: Store | str | os.PathLike[str],
    feature: str | None = None,
    judge: str | None = None,
    *,
    pca: int | str | None = None,
    target: str = "label",
    group: str | None = None,
    where: Where = None,
    seed: int = 0,
    memory: int | str = DEFAULT_MEMORY,
    progress: bool = False,
) -> SavedJudge:
    """Fit a judge on a store's rows, to use or to save. The store is only read.

    Its calibration, thresholds and reported figures come from scores on held-out groups of those rows.

    >>> train("stores/coco.zarr", "bert", "dnn", pca=100).save("mine.judge")  # doctest: +SKIP

    Parameters
    ----------
    feature : a stored feature, view or join. By default, the recommended one that the store allows.
    judge : a name, with options if wanted, such as ``"linear-svm:C=10"``. By default, the recommended one.
    pca : the number of components to reduce the feature to. The PCA is saved with the judge.
    target, group, where, memory : as in :func:`evaluate`.
    seed : decides the folds, and the judge's draws.
    progress : show a bar on standard error.
    """
    seed, memory = whole_number("--seed", seed, 0), memory_budget(memory)
    pca, *others = pca_sizes(pca)
    if others:
        raise InputError("A judge has one PCA. Give --pca one number, and compare several with `evaluate`.")
    for name in (feature, judge):
        if not isinstance(name, str | None):
            raise InputError(f"Give one feature and one judge by name, such as 'linear-svm:C=10', not {name!r}.")
    prototype = make_judge(judge or recommended.DEFAULT_JUDGE)
    store = store if isinstance(store, Store) else embedstore.open(store)
    feature = feature or recommended.default_feature(store)
    chosen = select(store, target, group, where)
    folds = _folds(chosen, seed)
    splits = [Split(*fold, chosen.codes) for fold in folds]
    inputs = Inputs(feature, store[feature].take(chosen.rows), splits, [pca] if pca else [], False, memory)

    with tqdm(desc=feature, total=1 + len(folds), unit="fit", disable=None if progress else True, leave=False) as bar:
        projection, rough = _principal_axes(inputs.X, pca, memory) if pca else (None, False)
        X = reduced(inputs.X, projection)
        fitted = prototype._for_run(memory, seed)._fit_copy(X, chosen.codes, chosen.groups, chosen.sources)
        bar.update()
        # A judge's own held-out scores would not do after a PCA, which has seen every row.
        scores = None if pca else getattr(fitted, "held_out_scores_", None)
        if scores is None:
            scores = _refitted_scores(prototype._for_run(inputs.room, seed), inputs, pca, chosen, folds, bar)
    calibration = Calibration.fit(scores, chosen.codes)
    held_out, negatives = _held_out(calibration.logits(scores), chosen.codes)
    record = _counts(chosen) | {
        "target": target,
        "seed": seed,
        "held_out": held_out,
        "approximate": bool(rough or fitted.approximate_),
        "converged": bool(fitted.converged_),
        "notes": projection_notes(store, feature) + _split_notes(chosen),
        "embedstore": version("embedstore"),
    }
    # Made from its state, so that the judge in hand is the very one that a file will give back.
    return SavedJudge(
        {
            "recipe": Recipe.of(store, feature).to_json(),
            "classes": chosen.classes,
            "threshold": THRESHOLD,
            "negatives": negatives,
            "training": record,
            **Model(projection, fitted, calibration).state(),
        }
    )


def _folds(chosen: Selection, seed: int) -> list[Fold]:
    for code, name in enumerate(chosen.classes):
        if len(np.unique(chosen.groups[chosen.codes == code])) < 2:
            raise InputError(
                f"All rows of '{name}' share one {chosen.grouped_by}, and calibrating on held-out groups takes two "
                "or more. Add rows of that class, leave it out with --where, or choose another --group."
            )
    return group_folds(chosen.codes, chosen.groups, seed)


def _principal_axes(X: LazyFeature, size: int, memory: int) -> tuple[Projection, bool]:
    """And whether they are approximate."""
    pca = IncrementalPCA(size, memory=memory).fit(X)
    return Projection(pca.components_.astype(np.float32), pca.mean_, PCA_MEMORY), pca.solver_ == "randomized"


def _refitted_scores(
    judge: Judge, inputs: Inputs, pca: int | None, chosen: Selection, folds: list[Fold], bar: tqdm
) -> np.ndarray:
    def prepared(train: np.ndarray) -> LazyFeature:
        bar.update()
        return ArrayFeature(inputs.scores(train)[:, :pca]) if pca else inputs.unreduced(judge._uses_gram())

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # the fit that is kept has said so
        return fold_scores(judge, prepared, chosen.codes, chosen.groups, chosen.sources, folds)


def _held_out(logits: np.ndarray, codes: np.ndarray) -> tuple[dict[str, Any], np.ndarray]:
    """The figures, and of two classes the first one's log-odds in rising order."""
    if logits.shape[1] > 2:
        return measure(codes, logits.argmax(axis=1), log_softmax(logits, axis=1)), np.empty(0)
    odds = logits[:, 1] - logits[:, 0]
    return measure(codes, (odds > 0) * 1, odds), np.sort(odds[codes == 0])


def _split_notes(chosen: Selection) -> list[str]:
    if "split" not in chosen.table:
        return []
    tested = sum(mark.lower() == "test" for mark in column_text(chosen.table, "split", "--where"))
    note = f"It was trained on {tested:,} rows that 'split' marks as test. To keep them out, add --where split=train."
    return [note] * bool(tested)


def _counts(chosen: Selection) -> dict[str, Any]:
    sources = Counter([] if (names := chosen.sources) is None else names[names != ""])
    return {
        "n_rows": len(chosen.rows),
        "n_groups": int(chosen.groups.max()) + 1,
        "group": chosen.grouped_by,
        "classes": dict(zip(chosen.classes, np.bincount(chosen.codes).tolist(), strict=True)),
        "sources": dict(sorted(sources.items())) if len(sources) <= MOST_SOURCES else {},
    }
