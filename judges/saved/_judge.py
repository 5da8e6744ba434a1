"""A trained judge with all that it takes to use it on new rows, and ``load``.

The first verdict of ``load("fast")`` must not wait for pandas, SciPy or scikit-learn. So this module imports what
needs them only where it is used.
"""

from __future__ import annotations

import os
import warnings
from collections.abc import Sequence
from functools import cached_property
from numbers import Real
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from embedstore import InputError

from .. import shipped
from ._archive import damaged, read_archive, write_archive
from ._decisions import Assessment, DecisionRule, NumberRule, declined_note, least_rate
from ._declining import EnglishScreen
from ._fast import FastScorer, caption_list

if TYPE_CHECKING:
    import pandas as pd
    from numpy.typing import ArrayLike

    from embedstore import LazyFeature, Store
    from embedstore._recipe import Recipe
    from embedstore.photos._photos import Folders
    from embedstore.table._table import Table

    from ..classifiers._base import Estimator, State
    from ..classifiers._trees import DecisionTree
    from ..training._pipeline import Pipeline
    from ._scoring import Scorer

    Judged: TypeAlias = str | Sequence[str] | pd.DataFrame | Store | LazyFeature | ArrayLike


class SavedJudge:
    """A trained and calibrated judge, with the recipe of its feature. :func:`train` and :func:`load` return one.

    Its methods take ``X`` in any of these forms:

    - a caption, a list of captions, or a DataFrame with ``caption`` or ``image`` columns, whose photos are under
      the folder ``images``. They are encoded by the judge's recipe, with torch if the feature needs it.
    - a store, which must hold the feature with the identity that was trained on.
    - the feature's values, before any PCA: an array or lazy feature ``(n, ...)``.

    A blank caption gets the prior as its probability, ``""`` as its prediction, and a warning. The shipped judges
    decline in the same way what is not English prose. Threads may share a judge.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels, in the order of ``predict_proba``'s columns. Of two, ``machine`` is the second.
        A ``ridge`` judge has none.
    feature : str
        The name of the feature.
    declines : bool
        Whether it declines other languages, emoji and code, as the shipped judges do.
    training : dict
        Counts of what it was trained on, and under ``"held_out"`` its figures.

    Examples
    --------
    >>> import numpy as np, pandas as pd, embedstore, judges
    >>> rows = pd.DataFrame({"image": [f"{n // 2}.jpg" for n in range(40)], "label": ["human", "machine"] * 20})
    >>> store = embedstore.create("toy.zarr", rows)
    >>> _ = store.add("x", np.random.default_rng(0).normal(size=(40, 3)) + np.tile([[0], [9]], (20, 1)))
    >>> judges.train(store, "x", "naive-bayes").verdicts([[0, 0, 0], [9, 9, 9]]).round()
       p_machine prediction
    0        0.0      human
    1        1.0    machine
    """

    def __init__(self, state: State, device: str = "auto", classifier: Estimator | None = None) -> None:
        self._state, self._device = state, device
        self._unsavable = classifier  # a fitted classifier that the state cannot hold
        self._fast = FastScorer(state) if FastScorer.suits(state) else None
        self.classes_, self.feature = np.array(state["classes"], str), state["recipe"]["feature"]
        self.training, self.declines = state["training"], "english/ids" in state

    def predict_proba(self, X: Judged, images: Folders = None, *, prior: float | None = None) -> np.ndarray:
        """Calibrated probabilities ``(n, n_classes)``, in the order of ``classes_``.

        Parameters
        ----------
        X : captions, DataFrame, Store or array
            The ``n`` rows to judge, in a form that :class:`SavedJudge` lists.
        images : path or list of paths, optional
            The folders of the photos, for a judge that looks at them.
        prior : float, optional
            The share of machine captions that you expect. By default, all classes are equally common.
        """
        return self._rule(prior, None).probabilities(self._assess_and_warn(X, images))

    def predict(
        self, X: Judged, images: Folders = None, *, prior: float | None = None, max_fpr: float | None = None
    ) -> np.ndarray:
        """The label of each row, or its number for a ``ridge`` judge, as an array ``(n,)``.

        Parameters
        ----------
        X, images, prior
            As in :meth:`predict_proba`.
        max_fpr : float, optional
            Call at most this share of human captions machine. By default, the likeliest label is given.
        """
        return self._rule(prior, max_fpr).predictions(self._assess_and_warn(X, images))

    def verdicts(
        self, X: Judged, images: Folders = None, *, prior: float | None = None, max_fpr: float | None = None
    ) -> pd.DataFrame:
        """Probabilities and labels from one pass: the columns ``p_machine`` (or each ``p_CLASS``) and ``prediction``.

        A shipped judge adds ``declined_because``. The parameters are those of :meth:`predict`.
        """
        import pandas as pd

        verdicts = self._rule(prior, max_fpr).verdicts(self._assess_and_warn(X, images))
        if isinstance(X, pd.DataFrame | pd.Series) and len(X) == len(verdicts):  # a cell may list several captions
            verdicts.index = X.index
        return verdicts

    def explain(self, caption: str, image: str | os.PathLike[str] | None = None) -> pd.DataFrame:
        """A DataFrame of each ``word`` and its ``effect``: how far the log-odds of ``machine`` fall without it.

        For other classes they are those of the second of two, or of the likeliest of more. A ``fast`` judge gives
        each word's exact share of the log-odds instead.

        Parameters
        ----------
        caption : str
            The caption. Unless the judge is ``fast``, only its first 200 words are tried.
        image : path, optional
            The photo's file, for a judge that looks at it.
        """
        import pandas as pd

        from ._scoring import caption_table

        if not isinstance(caption, str):
            raise InputError(f"explain takes one caption, not {type(caption).__name__}.")
        if self._fast:
            [(words, effects)] = self._fast.word_effects([caption])
        else:
            [(words, effects)] = self._scorer.word_effects(caption_table([caption], image), None)
        return pd.DataFrame({"word": words, "effect": effects})

    def rules(self) -> str:
        """The rules of a ``tree`` judge, as nested ``if`` and ``else`` over the feature's named columns."""
        if not (judge := self._tree):
            raise InputError(
                f"Only a tree has rules, and this judge is {self._state['judge']}. Train one named 'tree'."
            )
        components = [f"component {number + 1}" for number in range(judge.n_features_in_)]
        return judge.rules(components if self._pipeline.pca else self._recipe.column_names)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the judge as one file of arrays and JSON, whole or not at all.

        Parameters
        ----------
        path : path
            The file's exact name. An earlier file is replaced.

        Raises
        ------
        InputError
            If the classifier is not one of this package's. Only a pickle could hold it, and a judge file has none.
        """
        from ..training._arguments import checked_output

        if self._unsavable is not None:
            raise InputError(
                f"{self._state['judge']} cannot be saved: a judge file holds only arrays and JSON, so that loading one "
                "runs no code. Train one of this package's classifiers, such as 'logistic', or pickle this judge."
            )
        write_archive(checked_output(path, [], "`path`"), self._state)

    def __str__(self) -> str:
        rules = f"\n\n{self.rules()}" if self._tree else ""
        return _summary(self._state) + rules

    def __repr__(self) -> str:
        return f"<saved judge: {self._state['judge']} on {self.feature}; {', '.join(self.classes_)}>"

    def __reduce__(self) -> tuple[type, tuple[State, str, Estimator | None]]:
        """Pickle the state, and leave any loaded encoders behind."""
        return SavedJudge, (self._state, self._device, self._unsavable)

    def _rule(self, prior: float | None, max_fpr: float | None) -> DecisionRule | NumberRule:
        if not self._state["classes"]:
            return NumberRule(self.training["target"], prior, max_fpr)
        classes, threshold, bands = self._state["classes"], self._state["threshold"], self._state.get("negatives/bands")
        return DecisionRule.of(classes, threshold, self._negatives, prior, max_fpr, bands or (0,), self.declines)

    def _assess(self, X: Judged | Table, images: Folders = None) -> Assessment:
        """What the judge finds in each row, of which it warns nobody. ``X`` may also be a Table or an Arrow array."""
        captions = caption_list(X)
        if captions is None:
            return self._scorer.assess(X, images)
        if self._fast:
            return self._fast.assess(captions)
        from ._scoring import caption_table

        return self._scorer.assess(caption_table(captions) if captions else [], images)

    def _assess_and_warn(self, X: Judged, images: Folders) -> Assessment:
        if isinstance(images, Real):
            raise InputError(
                f"The second argument is the photos' folder. Write `prior={images}` or `max_fpr={images}`."
            )
        found = self._assess(X, images)
        if found.reasons.any():
            warnings.warn(declined_note(found.reason_counts), stacklevel=3)
        return found

    @cached_property
    def _negatives(self) -> list[np.ndarray]:
        """The held-out log-odds of people's captions, in each band of length."""
        return np.split(self._state["negatives"], np.cumsum(self._state.get("negatives/counts", []), dtype=int)[:-1])

    @cached_property
    def _recipe(self) -> Recipe:
        from embedstore._recipe import Recipe

        return Recipe.from_json(self._state["recipe"])

    @cached_property
    def _pipeline(self) -> Pipeline:
        """The steps of a judge that ``train`` made. A shipped judge has a calibration by length instead."""
        from ..training._pipeline import Pipeline

        return Pipeline.restored(self._state, self._recipe.n_columns, self._state["classes"], self._unsavable)

    @cached_property
    def _scorer(self) -> Scorer:
        from ._scoring import LinearByLength, Scorer

        recipe, n_classes = self._recipe, len(self.classes_)
        if self._fast:
            return Scorer(recipe, self._fast.assess_values, n_classes, self._device, fast=self._fast)
        if self.declines:
            screen = EnglishScreen.restored(self._state)
            return Scorer(recipe, LinearByLength(self._state), n_classes, self._device, screen)
        pipeline = self._pipeline
        if pipeline.regresses:
            return Scorer(recipe, lambda X: Assessment.of(pipeline.numbers(X)[:, None]), 1, self._device)
        return Scorer(recipe, lambda X: Assessment.of(pipeline.logits(X)), n_classes, self._device)

    @property
    def _tree(self) -> DecisionTree | None:
        if self._fast or self.declines:
            return None
        from ..classifiers._trees import DecisionTree

        classifier = self._pipeline.classifier
        return classifier if isinstance(classifier, DecisionTree) else None


def load(path: str | os.PathLike[str] | None = None, *, device: str = "auto") -> SavedJudge:
    """Read a saved judge. Loading runs no code from the file, and needs no torch.

    Parameters
    ----------
    path : path, optional
        A file that :meth:`SavedJudge.save` wrote, or one of the two judges that ship in the package: ``"fast"``,
        which needs no torch and no download, or ``"shipped"``, the default. A file of either name comes first.
    device : str
        Where captions will be encoded: ``"auto"``, ``"cpu"``, ``"cuda"``, ``"cuda:1"`` or ``"mps"``.

    Returns
    -------
    SavedJudge

    Examples
    --------
    >>> import judges
    >>> judges.load().classes_.tolist()
    ['human', 'machine']
    >>> judges.load("fast").predict(["A serene lake nestled among vibrant trees, creating a tranquil scene."]).tolist()
    ['machine']
    """
    file = shipped.judge_file(path)
    state = read_archive(file)
    try:
        judge = SavedJudge(state, device)
        # Arrays that do not fit each other fail now, and not in the middle of a long table.
        judge._assess(["a dog"] if judge._fast else np.zeros((1, judge._recipe.n_columns), np.int32))
        judge._rule(None, None)
        str(judge)
    except InputError as error:
        raise InputError(f"{file} cannot be used: {str(error).rstrip('.')}. Upgrade embedstore.") from None
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise damaged(file, error) from None
    return judge


def _summary(state: State) -> str:
    """What ``train`` prints: the judge, what it was trained on, and how it did on held-out groups."""
    record, classes = state["training"], state["classes"]
    figures = record["held_out"]
    pca = f", reduced to {len(state['pca/axes']):,} components" if "pca/axes" in state else ""
    counts = ", ".join(f"{count:,} {name}" for name, count in record["classes"].items()) or f"of '{record['target']}'"
    if classes:
        scores = f"balanced accuracy {figures['balanced_accuracy']:.1%}, AUROC {figures['auroc']:.3f}"
    else:
        names = {"r2": "R²", "mae": "mean absolute error", "spearman": "Spearman"}
        scores = ", ".join(f"{text} {figures[name]:,.4g}" for name, text in names.items() if figures[name] is not None)
    lines = [
        f"Judge:      {state['judge']} on {state['recipe']['feature']}{pca}",
        f"Trained on: {record['n_rows']:,} rows ({counts}), in {record['n_groups']:,} groups by {record['group']}",
        f"Held out:   {scores}",
    ]
    if len(classes) == 2:
        first, second = classes
        lines += [
            f"            {figures['false_positive_rate']:.1%} of {first} rows called {second}, "
            f"{figures['false_negative_rate']:.1%} of {second} rows called {first}",
            f"            enough {first} rows for `max_fpr={least_rate(len(state['negatives'])):g}` or more",
        ]
    if record["approximate"]:
        lines.append("The fit is approximate: an exact one takes more `memory`.")
    if not record["converged"]:
        lines.append("The judge reached its limit of iterations before converging.")
    return "\n".join(lines + record["notes"])
