"""``train``: one judge on all the chosen rows, calibrated and scored on folds of them."""

import os
import warnings
from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import log_softmax
from sklearn.exceptions import ConvergenceWarning
from tqdm import tqdm

from embedstore import InputError, Store, __version__
from embedstore._arrays.lazy import ArrayFeature, LazyFeature
from embedstore._arrays.ranges import whole_number
from embedstore._recipe import Recipe
from embedstore.store._derived import projection_notes
from embedstore.table._where import Where, column_text

from ..classifiers._base import DEFAULT_MEMORY, memory_budget
from ..evaluation._metrics import measure
from ..evaluation._split_features import SplitFeatures
from ..saved._judge import SavedJudge
from . import _recommended as recommended
from ._arguments import open_store, pca_sizes
from ._calibration import Calibration
from ._estimators import (
    JudgeLike,
    check_dense_size,
    estimator_name,
    for_run,
    hiding_convergence_warnings,
    make_classifier,
    regresses,
)
from ._pipeline import Pipeline, Supervision
from ._selection import Selection, select
from ._splitting import Fold, group_folds, groups_per_class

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
    target, group, where, memory
        As in :func:`evaluate`.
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
    selection = select([store], target, group, where, None, regresses([] if judge in (None, "") else [judge]))
    folds = _folds(selection, seed)
    if judge in (None, ""):
        judge = recommended.default_judge(feature, numeric=not selection.classes)
    classifier, X = make_classifier(judge, selection.classes), whole.take(selection.rows)
    if not size:
        check_dense_size(classifier, feature, X, memory)
    sizes = [size] if size else []
    features = SplitFeatures(feature, X, [rows for rows, _ in folds], len(selection.classes), sizes, False, memory)

    # 3. Fit on all the rows, then calibrate on the folds. A regression is only tested on them.
    supervision = Supervision(selection.truth, selection.groups, selection.sources)
    bar = tqdm(desc=feature, total=1 + len(folds), unit="fit", disable=None if progress else True, leave=False)

    def fold_inputs(rows: np.ndarray) -> LazyFeature:
        bar.update()
        return ArrayFeature(features.scores(rows)[:, :size]) if size else features.unreduced(classifier.uses_gram)

    with bar, hiding_convergence_warnings():
        pipeline = Pipeline.fit(for_run(classifier, memory, seed), X, supervision, memory, size, to_calibrate=True)
        bar.update()
        scores = pipeline.held_out_scores(fold_inputs, supervision, folds, features.free_memory)
    calibration = Calibration.fit(scores, selection.truth) if selection.classes else None
    pipeline = replace(pipeline, calibration=calibration)
    figures, negatives = _held_out_figures(selection.truth, scores, calibration)
    if not pipeline.classifier.converged_:
        message = f"{estimator_name(classifier)} reached its limit of iterations before converging. Raise max_iter."
        warnings.warn(message, ConvergenceWarning, stacklevel=2)

    # 4. Record how it did. The judge is made from its state, so that it is the very one that a file gives back.
    record = _counts(selection) | {
        "target": target,
        "seed": seed,
        "held_out": figures,
        "approximate": pipeline.approximate,
        "converged": bool(pipeline.classifier.converged_),
        "notes": [*selection.notes, *projection_notes(store, feature), *_split_notes(selection)],
        "embedstore": __version__,
    }
    state = {
        "recipe": Recipe.of(store, feature).to_json(),
        "classes": selection.classes,
        "threshold": _THRESHOLD,
        "negatives": negatives,
        "training": record,
        **pipeline.state(selection.classes),
    }
    return SavedJudge(state, classifier=None if pipeline.can_be_saved else pipeline.classifier)


def _folds(selection: Selection, seed: int) -> list[Fold]:
    if len(rare := np.flatnonzero(groups_per_class(selection.codes, selection.groups) < 2)):
        name = selection.classes[rare[0]] if selection.classes else selection.target
        raise InputError(
            f"All rows of '{name}' share one {selection.grouped_by}, and holding some out takes two or more. "
            "Add more such rows, leave them out with `where`, or choose another `group`."
        )
    return group_folds(selection.codes, selection.groups, seed)


def _held_out_figures(
    truth: np.ndarray, scores: np.ndarray, calibration: Calibration | None
) -> tuple[dict[str, Any], np.ndarray]:
    """The figures on held-out rows and, of two classes, the first one's log-odds in rising order."""
    if calibration is None:
        return measure(truth, scores, scores), np.empty(0)
    logits = calibration.logits(scores)
    if logits.shape[1] > 2:
        return measure(truth, logits.argmax(axis=1), log_softmax(logits, axis=1)), np.empty(0)
    odds = logits[:, 1] - logits[:, 0]
    return measure(truth, (odds > 0).astype(int), odds), np.sort(odds[truth == 0])


def _split_notes(selection: Selection) -> list[str]:
    """A note for the summary, if rows that a ``split`` column keeps for testing were trained on."""
    if "split" not in selection.table:
        return []
    tested = sum(mark.lower() == "test" for mark in column_text(selection.table, "split"))
    note = f"It was trained on {tested:,} rows that 'split' marks as test. To keep them out, add --where split=train."
    return [note] if tested else []


def _counts(selection: Selection) -> dict[str, Any]:
    """How many rows were trained on: in all, of each class and of each source."""
    names = selection.sources
    sources = Counter([] if names is None else names[names != ""])
    return {
        "n_rows": len(selection.rows),
        "n_groups": int(selection.groups.max()) + 1,
        "group": selection.grouped_by,
        "classes": dict(zip(selection.classes, np.bincount(selection.codes).tolist(), strict=False)),
        "sources": dict(sorted(sources.items())) if len(sources) <= _MOST_SOURCES else {},
    }
