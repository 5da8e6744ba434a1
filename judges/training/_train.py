"""``train``: one judge on all the chosen rows, calibrated and scored on folds of them."""

from collections import Counter

import numpy as np
from scipy.special import log_softmax
from tqdm import tqdm

from embedstore import IncrementalPCA, InputError, Store, __version__
from embedstore._arrays.lazy import ArrayFeature, LazyFeature
from embedstore._arrays.ranges import whole_number
from embedstore._recipe import Recipe
from embedstore.store._derived import projection_notes
from embedstore.store._locations import PathLike
from embedstore.table._where import Where

from ..classifiers._base import DEFAULT_MEMORY, margins, memory_budget
from ..classifiers._scaling import Projection
from ..evaluation._metrics import measure
from ..evaluation._split_features import SplitFeatures
from ..saved._judge import SavedJudge
from . import _estimators as estimators
from . import _recommended as recommended
from ._arguments import open_store, pca_sizes
from ._calibration import Calibration
from ._pipeline import Pipeline, Supervision, projected
from ._selection import select
from ._splitting import group_folds, groups_per_class
from ._target import Label, Task

_MOST_SOURCES = 100  # a column with more values is no list of generators, and may hold private text


def train(
    store: Store | PathLike,
    feature: str | None = None,
    judge: estimators.JudgeLike | None = None,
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
    # 1. Check the arguments, choose the rows, and deal them into folds.
    seed, memory, (size, *others) = whole_number("`seed`", seed, 0), memory_budget(memory), pca_sizes(pca)
    if others:
        raise InputError("A judge has one PCA. Give `pca` one number, and compare several with `evaluate`.")
    store, named = open_store(store), [] if judge in (None, "") else [judge]
    feature = feature or recommended.default_feature(store, judge)
    selection = select([store], target, group, where, split, positive, estimators.regresses(named), training_only=True)
    goal, groups, X = selection.target, selection.groups, store[feature].take(selection.rows)
    if (counts := groups_per_class(goal.codes, groups)).min() < 2:
        raise InputError(
            f"All rows of '{goal.classes[counts.argmin()] if goal.task is Task.CLASS else target}' share one "
            f"{selection.grouped_by}, and holding some out takes two or more. "
            "Add more such rows, leave them out with `where`, or choose another `group`."
        )
    folds, supervision = group_folds(goal.codes, groups, seed), Supervision(goal.y, groups, selection.sources)

    # 2. Fit on all the rows, and then on each fold.
    judge = (named or recommended.default_judges(store, feature, size, goal.task, len(X), memory))[-1]
    classifier = estimators.make_classifier(judge, goal)
    estimators.check_fit(classifier, goal.task, feature, X, size, min(len(rows) for rows, _ in folds), memory)
    fitted_on, sizes = [*(rows for rows, _ in folds), np.arange(len(X))], [size] if size else []
    features = SplitFeatures(X, fitted_on, len(goal.classes), sizes, False, memory, classifier.uses_gram)
    bar = tqdm(desc=feature, total=len(folds), unit="fit", disable=None if progress else True, leave=False)

    def fold_inputs(rows: np.ndarray) -> LazyFeature:
        bar.update()
        return ArrayFeature(features.scores(rows)[:, :size]) if size else features.unreduced(classifier.uses_gram)

    with bar, estimators.hiding_convergence_warnings():
        projection, randomized = None, False
        if size:
            axes = IncrementalPCA(size, memory=memory).fit(X)
            projection, randomized = Projection(axes.components_.astype("f4"), axes.mean_), axes.solver_ == "randomized"
        else:  # this fit then shares with the folds what is computed from the feature once
            X, memory = features.unreduced(classifier.uses_gram), features.free_memory
        classifier = estimators.for_run(classifier, memory, seed)
        fitted = classifier.fit_copy(projected(X, projection), *supervision, to_calibrate=not size)
        pipeline = Pipeline(projection, fitted)
        rows, scores = pipeline.held_out_scores(fold_inputs, supervision, folds, features.free_memory)
    if not fitted.converged_:
        estimators.warn_unconverged(estimators.estimator_name(classifier))

    # 3. Calibrate on the held-out scores, if they are of classes.
    truth, predicted = goal.y[rows], scores > 0 if goal.classes else scores
    if goal.task is Task.CLASS:
        pipeline.calibration = Calibration.fit(scores, truth)
        logits = pipeline.calibration.logits(scores)
        predicted, scores = logits.argmax(axis=1), margins(logits) if goal.is_binary else log_softmax(logits, axis=1)

    # 4. Record how it did. The judge is made from its state, so that it is the very one that a file gives back.
    class_sizes = goal.y.sum(axis=0) if goal.task is Task.LABELS else np.bincount(goal.codes)
    sources = Counter([] if supervision.sources is None else filter(None, supervision.sources))
    record = {
        "n_rows": len(X),
        "n_blank": selection.n_blank,
        "n_groups": int(groups.max()) + 1,
        "group": selection.grouped_by,
        "classes": dict(zip(goal.names, class_sizes.tolist(), strict=False)),
        "sources": dict(sorted(sources.items())) if len(sources) <= _MOST_SOURCES else {},
        "target": target,
        "seed": seed,
        "held_out": measure(truth, predicted, scores, goal),
        "approximate": bool(randomized or fitted.approximate_),
        "converged": bool(fitted.converged_),
        "notes": [*selection.notes, *selection.warnings, *projection_notes(store, feature)],
        "embedstore": __version__,
    }
    state = {
        "recipe": Recipe.of(store, feature).to_json(),
        "classes": goal.classes,
        "positive": goal.positive,
        **({"multilabel": True} if goal.task is Task.LABELS else {}),
        "threshold": 0.5,
        "negatives": np.sort(scores[truth == 0]) if goal.is_binary else np.empty(0),
        "training": record,
        **pipeline.state(goal.names),
    }
    return SavedJudge(state, classifier=None if estimators.can_be_saved(classifier) else fitted)
