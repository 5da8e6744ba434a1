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

from embedstore import InputError, Store
from embedstore._arrays.lazy import ArrayFeature, LazyFeature
from embedstore.recipe import Recipe
from embedstore.table.photos import Folders
from embedstore.table.reading import load_table
from embedstore.table.table import Table

from .. import shipped
from ..arguments import checked_output
from ..calibration import DecisionRule, least_rate
from ..classifiers.base import Judge, State
from ..classifiers.trees import DecisionTree
from ..pipeline import Pipeline
from ._archive import damaged, read_archive, write_archive
from ._scoring import Scorer, blank_note, word_effects

Judged: TypeAlias = str | Sequence[str] | pd.DataFrame | Store | LazyFeature | ArrayLike


class SavedJudge:
    """A trained and calibrated judge, with the recipe of its feature. :func:`train` and :func:`load` return one.

    Its methods take ``X`` in any of these forms:

    - a caption, a list of captions, or a DataFrame with ``caption`` or ``image`` columns, whose photos are under
      the folder ``images``. They are encoded by the judge's recipe, with torch if the feature needs it.
    - a store, which must hold the feature with the identity that was trained on.
    - the feature's values, before any PCA: an array or lazy feature ``(n, ...)``.

    A blank caption gets the prior as its probability, ``""`` as its prediction, and a warning.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels, in the order of ``predict_proba``'s columns. Of two, ``machine`` is the second.
    feature : str
        The name of the feature.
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

    def __init__(self, state: State, device: str = "auto", classifier: Judge | None = None) -> None:
        self._state, self._recipe = state, Recipe.from_json(state["recipe"])
        self._unsavable = classifier  # a fitted classifier that the state cannot hold
        self._pipeline = Pipeline.restored(state, self._recipe.n_columns, state["classes"], classifier)
        self._scorer = Scorer(self._recipe, self._pipeline, device)
        self.classes_, self.feature = np.array(state["classes"]), self._recipe.feature
        self.training = state["training"]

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
        return self._rule(prior, None).probabilities(self._logits(X, images))

    def predict(
        self, X: Judged, images: Folders = None, *, prior: float | None = None, max_fpr: float | None = None
    ) -> np.ndarray:
        """The label of each row, as an array ``(n,)``.

        Parameters
        ----------
        X, images, prior
            As in :meth:`predict_proba`.
        max_fpr : float, optional
            Call at most this share of human captions machine. By default, the likeliest label is given.
        """
        return self._rule(prior, max_fpr).predictions(self._logits(X, images))

    def verdicts(
        self, X: Judged, images: Folders = None, *, prior: float | None = None, max_fpr: float | None = None
    ) -> pd.DataFrame:
        """Probabilities and labels from one pass: the columns ``p_machine`` (or each ``p_CLASS``) and ``prediction``.

        The parameters are those of :meth:`predict`.
        """
        verdicts = self._rule(prior, max_fpr).verdicts(self._logits(X, images))
        if isinstance(X, pd.DataFrame | pd.Series) and len(X) == len(verdicts):  # a cell may list several captions
            verdicts.index = X.index
        return verdicts

    def explain(self, caption: str, image: str | os.PathLike[str] | None = None) -> pd.DataFrame:
        """A DataFrame of each ``word`` and its ``effect``: how far the log-odds of ``machine`` fall without it.

        For other classes they are those of the second of two, or of the likeliest of more.

        Parameters
        ----------
        caption : str
            The caption, of which the first 200 words are tried.
        image : path, optional
            The photo's file, for a judge that looks at it.
        """
        if not isinstance(caption, str):
            raise InputError(f"explain takes one caption, not {type(caption).__name__}.")
        [(words, effects)] = word_effects(self._scorer, caption_table([caption], image), None)
        return pd.DataFrame({"word": words, "effect": effects})

    def rules(self) -> str:
        """The rules of a ``tree`` judge, as nested ``if`` and ``else`` over the feature's named columns."""
        judge = self._pipeline.classifier
        if not isinstance(judge, DecisionTree):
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
        if self._unsavable is not None:
            raise InputError(
                f"{self._state['judge']} cannot be saved: a judge file holds only arrays and JSON, so that loading one "
                "runs no code. Train one of this package's classifiers, such as 'logistic', or pickle this judge."
            )
        write_archive(checked_output(path, [], "`path`"), self._state)

    def __str__(self) -> str:
        rules = f"\n\n{self.rules()}" if isinstance(self._pipeline.classifier, DecisionTree) else ""
        return _summary(self._state) + rules

    def __repr__(self) -> str:
        return f"<saved judge: {self._state['judge']} on {self.feature}; {', '.join(self.classes_)}>"

    def __reduce__(self) -> tuple[type, tuple[State, str, Judge | None]]:
        """Pickle the state, and leave any loaded encoders behind."""
        return SavedJudge, (self._state, self._scorer.device, self._unsavable)

    def _rule(self, prior: float | None, max_fpr: float | None) -> DecisionRule:
        return DecisionRule.of(
            self._state["classes"], self._state["threshold"], self._state["negatives"], prior, max_fpr
        )

    def _logits(self, X: Judged, images: Folders) -> np.ndarray:
        if isinstance(images, Real):
            raise InputError(
                f"The second argument is the photos' folder. Write `prior={images}` or `max_fpr={images}`."
            )
        logits = self._scorer.logits(X, images)
        if blank := int(np.isnan(logits[:, 0]).sum()):
            warnings.warn(blank_note(blank), stacklevel=3)
        return logits


def load(path: str | os.PathLike[str] | None = None, *, device: str = "auto") -> SavedJudge:
    """Read a saved judge. Loading runs no code from the file, and needs no torch.

    Parameters
    ----------
    path : path, optional
        A file that :meth:`SavedJudge.save` wrote. By default, the judge that ships in the package.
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
    """
    file = shipped.PATH if path is None else Path(path).expanduser()
    state = read_archive(file)
    try:
        judge = SavedJudge(state, device)
        # Arrays that do not fit each other fail now, and not in the middle of a long table.
        judge._pipeline.logits(ArrayFeature(np.zeros((1, judge._recipe.n_columns), np.float32)))
        judge._rule(None, None)
        str(judge)
    except InputError as error:
        raise InputError(f"{file} cannot be used: {str(error).rstrip('.')}. Upgrade embedstore.") from None
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise damaged(file, error) from None
    return judge


def caption_table(captions: Sequence[str], image: str | os.PathLike[str] | None) -> Table:
    """A table of these captions, which all describe one photo or none."""
    photo = {} if image is None else {"image": os.path.expanduser(image)}
    return load_table(pd.DataFrame({**photo, "caption": list(captions)}))


def _summary(state: State) -> str:
    """What ``train`` prints: the judge, what it was trained on, and how it did on held-out groups."""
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
            f"            enough {first} rows for `max_fpr={least_rate(len(state['negatives'])):g}` or more",
        ]
    if record["approximate"]:
        lines.append("The fit is approximate: an exact one takes more `memory`.")
    if not record["converged"]:
        lines.append("The judge reached its limit of iterations before converging.")
    return "\n".join(lines + record["notes"])
