"""A trained judge with all that it takes to use it on new rows.

What ``train`` prints: the judge, what it was trained on, and how it did on held-out groups.
"""

import os
import warnings
from collections.abc import Sequence
from numbers import Real
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from embedstore._arrays.lazy import ArrayFeature, LazyFeature
from embedstore.errors import InputError
from embedstore.job.arguments import Folders
from embedstore.recipe import Recipe
from embedstore.store.store import Store
from embedstore.table.reading import load_table
from embedstore.table.table import Table

from ..arguments import checked_output
from ..calibration import Rule, least_rate
from ..classifiers.base import State
from ..classifiers.trees import DecisionTree
from ..pipeline import Model
from ._archive import damaged, read_archive, write_archive
from ._scoring import Scorer, blank_note, word_effects

Judged: TypeAlias = str | Sequence[str] | pd.DataFrame | Store | LazyFeature | ArrayLike


class SavedJudge:
    """Get one from :func:`train` or :func:`load`.

    Its methods take ``X`` in any of these forms:

    - a caption, a list of captions, or a DataFrame with ``caption`` or ``image`` columns, whose photos are under
      the folder ``images``. They are encoded by the judge's recipe, with torch if the feature needs it.
    - a store, which must hold the feature with the identity that was trained on.
    - the feature's values, before any PCA: an array or lazy feature ``(n, ...)``.

    A blank caption gets the prior as its probability, ``""`` as its prediction, and a warning.

    Attributes
    ----------
    classes_ : the labels, in the order of ``predict_proba``'s columns; ``machine`` is the second of two.
    feature : the feature's name.
    training : counts of what it was trained on, and under ``"held_out"`` its figures.
    """

    def __init__(self, state: State, device: str = "auto") -> None:
        self._state, self._recipe = state, Recipe.from_json(state["recipe"])
        self._model = Model.restored(state, self._recipe.n_columns, state["classes"])
        self._scorer = Scorer(self._recipe, self._model, device)
        self.classes_, self.feature = np.array(state["classes"]), self._recipe.feature
        self.training = state["training"]

    def predict_proba(self, X: Judged, images: Folders = None, *, prior: float | None = None) -> np.ndarray:
        """Calibrated probabilities ``(n, n_classes)``: at even odds, or if ``prior`` of all rows are machines'."""
        return self._rule(prior, None).probabilities(self._logits(X, images))

    def predict(
        self, X: Judged, images: Folders = None, *, prior: float | None = None, max_fpr: float | None = None
    ) -> np.ndarray:
        """The likeliest label of each row; or with ``max_fpr``, labels that flag at most that share of humans."""
        return self._rule(prior, max_fpr).predictions(self._logits(X, images))

    def verdicts(
        self, X: Judged, images: Folders = None, *, prior: float | None = None, max_fpr: float | None = None
    ) -> pd.DataFrame:
        """Both at the cost of one: the columns ``p_machine`` (or a ``p_CLASS`` for each) and ``prediction``."""
        verdicts = self._rule(prior, max_fpr).verdicts(self._logits(X, images))
        if isinstance(X, pd.DataFrame | pd.Series) and len(X) == len(verdicts):  # a cell may list several captions
            verdicts.index = X.index
        return verdicts

    def explain(self, caption: str, image: str | os.PathLike[str] | None = None) -> pd.DataFrame:
        """Each ``word`` in order, and its ``effect``: how far the log-odds of ``machine`` fall without it.

        For other classes they are those of the second of two, or of the likeliest of more. ``image`` is
        the photo's file, if the judge looks at one. Only the first 200 words are tried.
        """
        if not isinstance(caption, str):
            raise InputError(f"explain takes one caption, not {type(caption).__name__}.")
        [(words, effects)] = word_effects(self._scorer, caption_table([caption], image), None)
        return pd.DataFrame({"word": words, "effect": effects})

    def rules(self) -> str:
        """A ``tree`` judge as nested ``if`` and ``else`` over the feature's named columns."""
        judge = self._model.judge
        if not isinstance(judge, DecisionTree):
            raise InputError(f"Only a tree has rules, and this judge is {self._state['judge']}. Train with -j tree.")
        components = [f"component {number + 1}" for number in range(judge.n_features_in_)]
        return judge.rules(components if self._model.pca else self._recipe.column_names)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one file of arrays and JSON, under exactly this name, whole or not at all."""
        write_archive(checked_output(path, [], "save"), self._state)

    def __str__(self) -> str:
        rules = f"\n\n{self.rules()}" if isinstance(self._model.judge, DecisionTree) else ""
        return summary(self._state) + rules

    def __repr__(self) -> str:
        return f"<saved judge: {self._state['judge']} on {self.feature}; {', '.join(self.classes_)}>"

    def __reduce__(self) -> tuple[type, tuple[State, str]]:
        """Sent to another process, it leaves its loaded models behind."""
        return SavedJudge, (self._state, self._scorer.device)

    def _rule(self, prior: float | None, max_fpr: float | None) -> Rule:
        return Rule.of(self._state["classes"], self._state["threshold"], self._state["negatives"], prior, max_fpr)

    def _logits(self, X: Judged, images: Folders) -> np.ndarray:
        if isinstance(images, Real):
            raise InputError(f"The second argument is the photos' folder. Write prior={images} or max_fpr={images}.")
        logits = self._scorer.logits(X, images)
        if blank := int(np.isnan(logits[:, 0]).sum()):
            warnings.warn(blank_note(blank), stacklevel=3)
        return logits


def load(path: str | os.PathLike[str] | None = None, *, device: str = "auto") -> SavedJudge:
    """The judge in a file that ``train`` saved, or by default the one that ships in the package.

    Loading runs no code from the file, and needs no torch. ``device`` is where captions will be encoded.

    >>> load("mine.judge").predict_proba(["a dog on a sofa"])  # doctest: +SKIP
    """
    file = _shipped() if path is None else Path(path).expanduser()
    state = read_archive(file)
    try:
        judge = SavedJudge(state, device)
        # Arrays that do not fit each other fail now, and not in the middle of a long table.
        judge._model.logits(ArrayFeature(np.zeros((1, judge._recipe.n_columns), np.float32)))
        judge._rule(None, None)
        str(judge)
    except InputError as error:
        raise InputError(f"{file} cannot be used: {str(error).rstrip('.')}. Upgrade embedstore.") from None
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise damaged(file, error) from None
    return judge


def _shipped() -> Path:
    from ..shipped import PATH

    return PATH


def caption_table(captions: Sequence[str], image: str | os.PathLike[str] | None) -> Table:
    """Captions of one photo, or of none."""
    photo = {} if image is None else {"image": os.path.expanduser(image)}
    return load_table(pd.DataFrame({**photo, "caption": list(captions)}))


def summary(state: State) -> str:
    record, classes = state["training"], state["classes"]
    figures = record["held_out"]
    pca = f", reduced to {len(state['pca/axes']):,} components" if "pca/axes" in state else ""
    counts = ", ".join(f"{count:,} {name}" for name, count in record["classes"].items())
    lines = [
        f"Judge:      {state['judge']} on {state['recipe']['feature']}{pca}",
        f"Trained on: {record['n_rows']:,} rows ({counts}), in {record['n_groups']:,} groups by {record['group']}",
        f"Held out:   balanced accuracy {figures['balanced_accuracy']:.1%}, AUROC {figures['auroc']:.3f}",
    ]
    if len(classes) == 2:
        first, second = classes
        lines += [
            f"            {figures['false_positive_rate']:.1%} of {first} rows called {second}, "
            f"{figures['false_negative_rate']:.1%} of {second} rows called {first}",
            f"            enough {first} rows for --max-fpr {least_rate(len(state['negatives'])):g} or more",
        ]
    if record["approximate"]:
        lines.append("The fit is approximate: an exact one takes more --memory.")
    if not record["converged"]:
        lines.append("The judge reached its limit of iterations before converging.")
    return "\n".join(lines + record["notes"])
