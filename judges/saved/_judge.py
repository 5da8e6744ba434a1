"""A trained judge with all that it takes to use it on new rows, and ``load``.

The first verdict of ``load("fast")`` must not wait for pandas, SciPy or scikit-learn. So this module imports what
needs them only where it is used.
"""

from __future__ import annotations

import hashlib
import os
import pickle
import warnings
from collections.abc import Iterable, Iterator
from functools import cached_property
from numbers import Real
from typing import TYPE_CHECKING, Protocol, TypeAlias, cast

import numpy as np

from embedstore import InputError

from .. import shipped
from ._archive import damaged, read_archive, write_archive
from ._boilerplate import without_markers
from ._decisions import JUDGED, Assessment, DecisionRule, MultilabelRule, NumberRule, Rule, declined_note, least_rate
from ._fast import FastScorer
from ._inputs import JudgedRows, RowReader
from ._lengths import caught_shares

if TYPE_CHECKING:
    import pandas as pd
    from numpy.typing import ArrayLike
    from sklearn.utils import Tags

    from embedstore import LazyFeature, Store
    from embedstore._io.urls import Location
    from embedstore._recipe import Recipe
    from embedstore.photos._photos import Folders
    from embedstore.table._table import Table

    from ..classifiers._base import Estimator, State
    from ..classifiers._trees import DecisionTree
    from ._inputs import Rescore

    Judged: TypeAlias = str | Iterable[str] | pd.DataFrame | Store | LazyFeature | ArrayLike

_WORDS_SHOWN = 10
_FAST_ROWS_AT_ONCE = 1 << 16


class Scorer(Protocol):
    """What scores a judge's rows. ``FastScorer`` reads their captions itself, and ``FeatureScorer`` their feature."""

    runs_models: bool

    def assess(self, rows: JudgedRows) -> Assessment:
        """Judge one or more rows."""

    def word_effects(
        self, rows: JudgedRows, numbers: np.ndarray, captions: list[str]
    ) -> Iterator[tuple[list[str], np.ndarray]]:
        """For the rows of these numbers and captions, the words as each spaces them, and their effects."""


class SavedJudge:
    """A trained and calibrated judge, with the recipe of its feature. :func:`train` and :func:`load` return one.

    Its methods take ``X`` in any of these forms:

    - a caption, any sequence of captions, or a data frame with ``caption`` or ``image`` columns, whose photos are
      under the folder ``images`` or are Pillow images or bytes. A judge of photos alone takes a sequence of them.
      They are encoded by the judge's recipe, with torch if the feature needs it.
    - a store, which must hold the feature with the identity that was trained on.
    - the feature's values, before any PCA: an array or lazy feature ``(n, ...)``.

    A blank caption gets the prior as its probability, ``""`` as its prediction, and a warning. The shipped judges
    decline in the same way what is not English prose. Threads may share a judge, and scikit-learn's
    scorers take one.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels, in the order of ``predict_proba``'s columns: sorted, but ``machine`` is the second of two.
        They have the type that the target had. A ``ridge`` judge has none.
    positive : str, bool, number or None
        The class that ``prior`` and ``max_fpr`` mean.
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
    >>> judges.train(store, "x", "naive-bayes").verdicts([[0, 0, 0], [9, 9, 9]]).round().iloc[:, :2]
       p_machine prediction
    0        0.0      human
    1        1.0    machine
    """

    def __init__(self, state: State, device: str = "auto", classifier: Estimator | None = None) -> None:
        self._state, self._device = state, device
        self._unsavable = classifier  # a fitted classifier that the state cannot hold
        self._reader = RowReader(state, device)
        self._scorer = _scorer(state, self._reader, classifier)
        classes, self.feature = state["classes"], state["recipe"]["feature"]
        # The state has the positive class second, and scikit-learn's scorers take the classes to be sorted.
        reorder = len(classes) == 2 and classes[1] != "machine"
        self._order = np.argsort(classes) if reorder else np.arange(len(classes))
        self.classes_ = np.array(classes)[self._order]
        self.positive = state.get("positive", classes[1] if len(classes) == 2 else None)
        self.training, self.declines = state["training"], "english/ids" in state
        self.runs_models = self._scorer.runs_models
        self.chunk_rows = self._reader.chunk_rows if self.runs_models else _FAST_ROWS_AT_ONCE

    @property
    def recipe(self) -> Recipe:
        """How the judge's feature is made."""
        return self._reader.recipe

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns of a table that the judge reads: ``image``, ``caption``, both or neither."""
        return self.recipe.columns

    @cached_property
    def digest(self) -> str:
        """A hash of the judge's contents."""
        return hashlib.sha256(pickle.dumps((self._state, self._unsavable))).hexdigest()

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
        return self.rule(prior, None).probabilities(self.assess(X, images, warn=True))[:, self._order]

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
        return self.rule(prior, max_fpr).predictions(self.assess(X, images, warn=True))

    def verdicts(
        self, X: Judged, images: Folders = None, *, prior: float | None = None, max_fpr: float | None = None
    ) -> pd.DataFrame:
        """The columns ``p_machine`` (or each ``p_CLASS``), ``prediction`` and ``declined_because``, from one pass.

        The parameters are those of :meth:`predict`.
        """
        import pandas as pd

        verdicts = self.rule(prior, max_fpr).verdicts(self.assess(X, images, warn=True))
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

        if not isinstance(caption, str):
            raise InputError(f"explain takes one caption, not {type(caption).__name__}.")
        self.require_words()
        X = [caption] if image is None else pd.DataFrame({"image": [os.path.expanduser(image)], "caption": ""})
        [(words, effects)] = self._word_effects(self._reader.read(X, None), np.arange(1), [caption])
        return pd.DataFrame({"word": words, "effect": effects})

    def rules(self) -> str:
        """The rules of a ``tree`` judge, as nested ``if`` and ``else`` over the feature's named columns."""
        from ..training._pipeline import Pipeline

        if (kind := self._state["judge"]) != "tree":
            raise InputError(f"Only a tree has rules, and this judge is {kind}. Train one named 'tree'.")
        pipeline = Pipeline.restored(self._state, self.recipe.n_columns, self._state["classes"])
        tree = cast("DecisionTree", pipeline.classifier)
        components = [f"component {number + 1}" for number in range(tree.n_features_in_)]
        return tree.rules(components if pipeline.pca else self.recipe.column_names)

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
        write_archive(self._checked_output(path), self._state)

    def export(self, path: str | os.PathLike[str], *, int8: bool = False) -> None:
        """Write the judge with its models as ONNX graphs, so that it runs without torch, transformers or a network.

        Exporting needs the ``export`` extra, and running the file only the ``onnx`` extra. Each graph is checked
        against torch, and nothing is written if they differ by more than 1e-3.

        Parameters
        ----------
        path : path
            The file's exact name. An earlier file is replaced.
        int8 : bool, default False
            Whether to round the weights to 8 bits after that check. This changes some verdicts.

        Raises
        ------
        InputError
            If a part of the feature cannot be exported, or as for :meth:`save`.
        """
        from embedstore._exporting import with_graphs

        write_archive(self._checked_output(path), with_graphs(self._state, self.recipe, int8))

    def _checked_output(self, path: str | os.PathLike[str]) -> Location:
        from ..training._arguments import checked_output

        if self._unsavable is not None:
            raise InputError(
                f"{self._state['judge']} cannot be saved: a judge file holds only arrays and JSON, so that loading one "
                "runs no code. Train one of this package's classifiers, such as 'logistic', or pickle this judge."
            )
        return checked_output(path, [], "`path`")

    def assess(
        self, X: Judged | Table, images: Folders = None, *, warn: bool = False, rescore: Rescore = None
    ) -> Assessment:
        """The logits, length and reason for declining of each row. With ``warn``, declined rows get a warning."""
        if isinstance(images, Real):
            raise InputError(
                f"The second argument is the photos' folder. Write `prior={images}` or `max_fpr={images}`."
            )
        rows = self._reader.read(X, images)._replace(rescore=rescore)
        found = self._scorer.assess(rows) if rows.n_rows else Assessment.blank(0, len(self.classes_))
        if warn and found.reasons.any():
            warnings.warn(declined_note(found.reason_counts), stacklevel=3)
        return found

    def assess_stored(self, store: Store, rows: np.ndarray, own: pd.DataFrame, rescore: Rescore = None) -> Assessment:
        """:meth:`assess` for some ``rows`` of a store, whose columns are ``own``."""
        return self._scorer.assess(self._reader.stored(store, rows, own)._replace(rescore=rescore))

    def rule(self, prior: float | None = None, max_fpr: float | None = None) -> Rule:
        """What turns assessments into verdicts. The parameters are those of :meth:`predict`."""
        state, classes = self._state, self._state["classes"]
        if prior is not None or max_fpr is not None:
            self._require_positive("`max_fpr`" if prior is None else "`prior`")
        if not classes:
            return NumberRule(self.training["target"])
        if state.get("multilabel"):
            return MultilabelRule(classes)
        negatives = np.split(state["negatives"], np.cumsum(state.get("negatives/counts", []), dtype=int)[:-1])
        bands = state.get("negatives/bands", (0,))
        return DecisionRule.of(classes, state["threshold"], negatives, prior, max_fpr, bands)

    def expected_catch(self, rule: DecisionRule, words: np.ndarray) -> np.ndarray:
        """For captions of each of these lengths, the share of the second class's that ``rule`` can expect to flag."""
        if left_out := self.training.get("left_out"):
            by_band = caught_shares(left_out, rule.cuts_at(left_out["bands"]))
            return by_band[np.searchsorted(left_out["bands"][1:], words, "right")]
        # Calibrated odds say how many rows of the second class there are for each of the first, at that score.
        negatives = self._state["negatives"]
        missed = np.append(0, np.exp(negatives.clip(max=50)).cumsum()) / len(negatives)
        return (1 - missed[negatives.searchsorted(rule.cuts_at(words), "right")]).clip(0)

    def explanations(self, table: Table, images: Folders, found: Assessment) -> np.ndarray:
        """A cell for each row, with its strongest words as in ``sitting +1.20; a -0.41``. A declined row's is empty."""
        rows, cells = self._reader.read(table, images), np.full(len(table.rows), "", object)
        if rows.captions and len(judged := np.flatnonzero(found.reasons == JUDGED)):
            explained = self._word_effects(rows, judged, [rows.captions[row] for row in judged])
            cells[judged] = [_strongest(*row) for row in explained]
        return cells

    def require_words(self) -> None:
        """Refuse to explain a judge that does not encode captions."""
        if not self.recipe.encodable:
            raise InputError(
                f"An explanation encodes each caption again, and '{self.feature}' cannot be computed here. "
                "Train on a feature that `embed` made, with `pca` in place of a stored projection."
            )
        if "caption" not in self.columns:
            raise InputError(f"'{self.feature}' reads no caption, so no word moves it. Use a text judge.")

    def __str__(self) -> str:
        rules = f"\n\n{self.rules()}" if self._state["judge"] == "tree" else ""
        return _summary(self._state) + rules

    def __repr__(self) -> str:
        return f"<saved judge: {self._state['judge']} on {self.feature}; {', '.join(map(str, self.classes_))}>"

    def __sklearn_tags__(self) -> Tags:
        from sklearn.utils import ClassifierTags, RegressorTags, Tags, TargetTags

        if len(self.classes_):
            return Tags("classifier", TargetTags(required=False), classifier_tags=ClassifierTags())
        return Tags("regressor", TargetTags(required=False), regressor_tags=RegressorTags())

    def __reduce__(self) -> tuple[type, tuple[State, str, Estimator | None]]:
        """Pickle the state, and leave any loaded encoders behind."""
        return SavedJudge, (self._state, self._device, self._unsavable)

    def _word_effects(
        self, rows: JudgedRows, numbers: np.ndarray, captions: list[str]
    ) -> Iterator[tuple[list[str], np.ndarray]]:
        return self._scorer.word_effects(rows, numbers, without_markers(captions) if self.declines else captions)

    def _require_positive(self, argument: str) -> None:
        n_classes, target = len(self.classes_), self.training["target"]
        if n_classes != 2 or self._state.get("multilabel"):
            own = f"has {n_classes}" if n_classes else f"predicts '{target}' as a number"
            own = "gives each row several labels" if self._state.get("multilabel") else own
            raise InputError(f"{argument} is for a judge of two classes, and this one {own}. Drop it.")
        if self.positive is None:
            first, second = self.classes_
            raise InputError(
                f"{argument} is about one class, and nothing says whether that is '{first}' or '{second}'. "
                "Train the judge again with `positive`, to name it."
            )


def load(path: str | os.PathLike[str] | None = None, *, device: str = "auto") -> SavedJudge:
    """Read a saved judge. Loading runs no code from the file, and needs no torch.

    Parameters
    ----------
    path : path, optional
        A file that :meth:`SavedJudge.save` wrote, or one of the two judges that ship in the package: ``"fast"``,
        the default, which needs no torch and no download, or ``"shipped"``. A file of either name comes first.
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
    >>> judges.load().predict(["A serene lake nestled among vibrant trees, creating a tranquil scene."]).tolist()
    ['machine']
    """
    file = shipped.judge_file(path)
    state = read_archive(file)
    try:
        judge = SavedJudge(state, device)
        # Arrays that do not fit each other fail now, and not in the middle of a long table.
        judge.assess(np.zeros((1, judge.recipe.n_columns), np.int32) if judge.runs_models else ["a dog"])
        judge.rule(None, None)
        str(judge)
    except InputError as error:
        raise InputError(f"{file} cannot be used: {str(error).rstrip('.')}. Upgrade embedstore.") from None
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise damaged(file, error) from None
    return judge


def _scorer(state: State, reader: RowReader, classifier: Estimator | None) -> Scorer:
    if FastScorer.suits(state):
        return FastScorer(state)
    from ._scoring import FeatureScorer

    return FeatureScorer(state, reader.recipe.n_columns, classifier)


def _strongest(words: list[str], effects: np.ndarray) -> str:
    """The words with the largest effects, as one cell of a table."""
    order = np.argsort(-np.abs(effects), kind="stable")[:_WORDS_SHOWN]
    return "; ".join(f"{words[place]} {effects[place]:+z.2f}" for place in order)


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
    if len(state["negatives"]):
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
