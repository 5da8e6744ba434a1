"""``train``: one judge on all the chosen rows, calibrated and scored on folds of them."""

import os
from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import log_softmax
from tqdm import tqdm

from embedstore import InputError, Store, __version__
from embedstore._arrays.lazy import ArrayFeature, LazyFeature
from embedstore._arrays.ranges import whole_number
from embedstore._recipe import Recipe
from embedstore.store._derived import projection_notes
from embedstore.table._where import Where

from ..classifiers._base import DEFAULT_MEMORY, memory_budget
from ..evaluation._metrics import measure
from ..evaluation._split_features import SplitFeatures
from ..saved._judge import SavedJudge
from . import _recommended as recommended
from ._arguments import open_store, pca_sizes
from ._calibration import Calibration
from ._estimators import (
    JudgeLike,
    can_be_saved,
    check_fit,
    estimator_name,
    for_run,
    hiding_convergence_warnings,
    make_classifier,
    regresses,
    warn_unconverged,
)
from ._pipeline import Pipeline, Supervision
from ._selection import Selection, select
from ._splitting import Fold, group_folds, groups_per_class
from ._target import Label, Target, Task

_THRESHOLD = 0.5
_MOST_SOURCES = 100  # a column with more values is no list of generators, and may hold private text


def train(
    store: Store | str | os.PathLike[str],
    feature: str | None = None,
    judge: JudgeLike | None = None,
    *,
    pca: int | str | None = None,
    target: str = "label",
    group: str | None = None,
    where: Where = None,
    split: str | None = None,
    positive: Label | None = None,
    seed: int = 0,
    memory: int | str = DEFAULT_MEMORY,
    progress: bool = False,
) -> SavedJudge:
    """Fit a judge on a store's rows, to use or to save.

    Its calibration, thresholds and reported figures come from scores on held-out groups of those rows.

    Parameters
    ----------
    store : Store or path
        The rows and their features. It is only read.
    feature : str, optional
        A stored feature, view or join. By default, the recommended one that the store holds.
    judge : str or estimator, optional
        A name, with options as in ``"linear-svm:C=10"``, or a scikit-learn classifier, which is copied. By default,
        the recommended one. Only this package's classifiers can be saved: a judge file holds no pickles.
    pca : int, optional
        The number of components to reduce the feature to. The PCA is saved with the judge.
    target, group, where, positive, memory
        As in :func:`evaluate`. Without a positive class, the judge takes no ``prior`` or ``max_fpr``.
    split : str, optional
        A column whose val and test rows are not trained on: by default ``split``, if there is one. "none" ignores it.
    seed : int
        Decides the folds, and the random draws of a judge that has no seed of its own.
    progress : bool
        Show a bar on standard error.

    Returns
    -------
    SavedJudge
        The calibrated judge. ``print`` shows how it did on the held-out groups.

    Examples
    --------
    >>> import numpy as np, pandas as pd, embedstore, judges
    >>> rows = pd.DataFrame({"image": [f"{n // 2}.jpg" for n in range(40)], "label": ["human", "machine"] * 20})
    >>> store = embedstore.create("toy.zarr", rows)
    >>> _ = store.add("x", np.random.default_rng(0).normal(size=(40, 3)) + np.tile([[0], [9]], (20, 1)))
    >>> judge = judges.train(store, "x", judges.LinearSVM(C=10), pca=2)
    >>> judge.predict([[0, 0, 0], [9, 9, 9]]).tolist()
    ['human', 'machine']
    >>> judge.save("toy.judge")
    """
    # 1. Check the arguments.
    seed, memory = whole_number("`seed`", seed, 0), memory_budget(memory)
    size, *others = pca_sizes(pca)
    if others:
        raise InputError("A judge has one PCA. Give `pca` one number, and compare several with `evaluate`.")
    store = open_store(store)
    feature = feature or recommended.default_feature(store, judge)
    whole = store[feature]

    # 2. Choose the rows, and deal them into folds.
    named = [] if judge in (None, "") else [judge]
    selection = select([store], target, group, where, split, positive, regresses(named), training_only=True)
    goal, folds, X = selection.target, _folds(selection, seed), whole.take(selection.rows)
    judge = (named or recommended.default_judges(store, feature, size, goal.task, len(X), memory))[-1]
    classifier = make_classifier(judge, goal)
    check_fit(classifier, goal.task, feature, X, size, min(len(rows) for rows, _ in folds), memory)
    fitted_on, sizes = [*(rows for rows, _ in folds), np.arange(len(X))], [size] if size else []
    features = SplitFeatures(feature, X, fitted_on, len(goal.classes), sizes, False, memory, classifier.uses_gram)

    # 3. Fit on all the rows, then calibrate on the folds. Only classes need that; the rest are just tested.
    supervision = Supervision(goal.y, selection.groups, selection.sources)
    bar = tqdm(desc=feature, total=1 + len(folds), unit="fit", disable=None if progress else True, leave=False)

    def fold_inputs(rows: np.ndarray) -> LazyFeature:
        bar.update()
        return ArrayFeature(features.scores(rows)[:, :size]) if size else features.unreduced(classifier.uses_gram)

    with bar, hiding_convergence_warnings():
        if not size:  # this fit then shares with the folds what is computed from the feature once
            X, memory = features.unreduced(classifier.uses_gram), features.free_memory
        pipeline = Pipeline.fit(for_run(classifier, memory, seed), X, supervision, memory, size, to_calibrate=True)
        bar.update()
        rows, scores = pipeline.held_out_scores(fold_inputs, supervision, folds, features.free_memory)
    if goal.task is Task.CLASS:
        pipeline = replace(pipeline, calibration=Calibration.fit(scores, goal.y[rows]))
    figures, negatives = _held_out_figures(goal, rows, scores, pipeline.calibration)
    if not pipeline.classifier.converged_:
        warn_unconverged(estimator_name(classifier))

    # 4. Record how it did. The judge is made from its state, so that it is the very one that a file gives back.
    record = _counts(selection) | {
        "target": target,
        "seed": seed,
        "held_out": figures,
        "approximate": pipeline.approximate,
        "converged": bool(pipeline.classifier.converged_),
        "notes": [*selection.notes, *selection.warnings, *projection_notes(store, feature)],
        "embedstore": __version__,
    }
    state = {
        "recipe": Recipe.of(store, feature).to_json(),
        "classes": goal.classes,
        "positive": goal.positive,
        **({"multilabel": True} if goal.task is Task.LABELS else {}),
        "threshold": _THRESHOLD,
        "negatives": negatives,
        "training": record,
        **pipeline.state(goal.names),
    }
    return SavedJudge(state, classifier=None if can_be_saved(classifier) else pipeline.classifier)


def _folds(selection: Selection, seed: int) -> list[Fold]:
    target = selection.target
    if len(rare := np.flatnonzero(groups_per_class(target.codes, selection.groups) < 2)):
        name = target.classes[rare[0]] if target.task is Task.CLASS else target.column
        raise InputError(
            f"All rows of '{name}' share one {selection.grouped_by}, and holding some out takes two or more. "
            "Add more such rows, leave them out with `where`, or choose another `group`."
        )
    return group_folds(target.codes, selection.groups, seed)


def _held_out_figures(
    target: Target, rows: np.ndarray, scores: np.ndarray, calibration: Calibration | None
) -> tuple[dict[str, Any], np.ndarray]:
    """The figures on held-out rows and, of two classes, the first one's log-odds in rising order."""
    truth = target.y[rows]
    if calibration is None:
        return measure(truth, scores > 0 if target.classes else scores, scores, target), np.empty(0)
    logits = calibration.logits(scores)
    if logits.shape[1] > 2:
        return measure(truth, logits.argmax(axis=1), log_softmax(logits, axis=1), target), np.empty(0)
    odds = logits[:, 1] - logits[:, 0]
    return measure(truth, (odds > 0).astype(int), odds, target), np.sort(odds[truth == 0])


def _counts(selection: Selection) -> dict[str, Any]:
    """How many rows were trained on: in all, of each class and of each source."""
    names, target = selection.sources, selection.target
    counts = target.y.sum(axis=0) if target.task is Task.LABELS else np.bincount(target.codes)
    sources = Counter([] if names is None else names[names != ""])
    return {
        "n_rows": len(selection.rows),
        "n_blank": selection.n_blank,
        "n_groups": int(selection.groups.max()) + 1,
        "group": selection.grouped_by,
        "classes": dict(zip(target.names, counts.tolist(), strict=False)),
        "sources": dict(sorted(sources.items())) if len(sources) <= _MOST_SOURCES else {},
    }
