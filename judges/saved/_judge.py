"""A trained judge with all that it takes to use it on new rows, and ``load``.

The first verdict of ``load("fast")`` must not wait for pandas, SciPy or scikit-learn. So this module imports what
needs them only where it is used.
"""

from __future__ import annotations

import hashlib
import os
import pickle
import warnings
from collections.abc import Iterable
from functools import cached_property
from numbers import Real
from typing import TYPE_CHECKING, TypeAlias, cast

import numpy as np

from embedstore import InputError
from embedstore.text._words import WORD_IDS

from .. import shipped
from ._archive import damaged, read_archive, write_archive
from ._decisions import JUDGED, Assessment, DecisionRule, MultilabelRule, NumberRule, Rule, declined_note, least_rate
from ._fast import FastScorer
from ._inputs import RowReader
from ._lengths import caught_share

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
    from ._decisions import Rescore

    Judged: TypeAlias = str | Iterable[str] | pd.DataFrame | Store | LazyFeature | ArrayLike

_WORDS_SHOWN = 10
_FAST_ROWS_AT_ONCE = 1 << 16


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
        The labels, in the order of ``predict_proba``'s columns: sorted, and of the target's type. A ``ridge`` judge has
        none. In a file of format 1 or 2, ``machine`` is the second of two even where it sorts first.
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
        ids = [part["identity"].get("ids") for part in state["recipe"]["parts"]]
        self.runs_models = state["judge"] != "fast" or ids != [WORD_IDS] or len(state["recipe"]["sides"]) > 1
        if self.runs_models:
            from ._scoring import FeatureScorer

            self._scorer: FeatureScorer | FastScorer = FeatureScorer(state, self.recipe.n_columns, classifier)
        else:
            self._scorer = FastScorer(state)
        classes, self.feature = state["classes"], state["recipe"]["feature"]
        # The state has the positive class second, and scikit-learn's scorers take the classes to be sorted.
        self._order = np.argsort(classes) if len(classes) == 2 and "positive" in state else np.arange(len(classes))
        self.classes_ = np.array(classes)[self._order]
        self.positive = state.get("positive", classes[1] if len(classes) == 2 else None)
        self.training, self.declines = state["training"], "english/ids" in state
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
        return self.rule(prior, None).probabilities(self.assess(X, images, warn=True)).take(self._order, axis=1)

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
        [(words, effects)] = self._scorer.word_effects(self._reader.read(X, None), np.arange(1), [caption])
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
            raise InputError(f"The second argument is for photos. Write `prior={images}` or `max_fpr={images}`.")
        if not (rows := self._reader.read(X, images)).n_rows:
            return Assessment.of(np.empty((0, len(self.classes_) or 1)))
        found = self._scorer.assess(rows, rescore)
        if warn and found.reasons.any():
            warnings.warn(declined_note(found.reason_counts), stacklevel=3)
        return found

    def assess_stored(self, store: Store, rows: np.ndarray, own: pd.DataFrame, rescore: Rescore = None) -> Assessment:
        """:meth:`assess` for some ``rows`` of a store, whose columns are ``own``."""
        return self._scorer.assess(self._reader.stored(store, rows, own), rescore)

    def rule(self, prior: float | None = None, max_fpr: float | None = None) -> Rule:
        """What turns assessments into verdicts. The parameters are those of :meth:`predict`."""
        state, classes = self._state, self._state["classes"]
        has_positive = len(classes) == 2 and self.positive is not None and not state.get("multilabel")
        if (prior is not None or max_fpr is not None) and not has_positive:
            predicted = ", ".join(map(str, classes)) or f"'{self.training['target']}' as a number"
            raise InputError(
                f"{'`max_fpr`' if prior is None else '`prior`'} is for a judge of two classes that knows which of them "
                f"is `positive`, and this one predicts {predicted}. Drop it, or train such a judge."
            )
        if max_fpr is not None and state["judge"] == "tree":
            raise InputError("A single tree has too few distinct scores to keep to `max_fpr`. Train a 'forest'.")
        if not classes:
            return NumberRule(self.training["target"])
        if state.get("multilabel"):
            return MultilabelRule(classes)
        negatives = np.split(state["negatives"], np.cumsum(state.get("negatives/counts", []), dtype=int)[:-1])
        return DecisionRule(classes, state["threshold"], negatives, prior, max_fpr, state.get("negatives/bands", [0]))

    def expected_catch(self, rule: DecisionRule, words: np.ndarray) -> np.ndarray:
        """For captions of each of these lengths, the share of the second class's that ``rule`` can expect to flag."""
        if left_out := self.training.get("left_out"):
            by_band = [caught_share(left_out, band, cut) for band, cut in enumerate(rule.cuts_at(left_out["bands"]))]
            return np.take(by_band, np.searchsorted(left_out["bands"][1:], words, "right"))
        # Calibrated odds say how many rows of the second class there are for each of the first, at that score.
        negatives = self._state["negatives"]
        missed = np.append(0, np.exp(negatives.clip(max=50)).cumsum()) / len(negatives)
        return (1 - missed[negatives.searchsorted(rule.cuts_at(words), "right")]).clip(0)

    def explanations(self, table: Table, images: Folders, found: Assessment) -> np.ndarray:
        """A cell for each row, with its strongest words as in ``sitting +1.20; a -0.41``. A declined row's is empty."""
        rows, cells = self._reader.read(table, images), np.full(len(table.rows), "", object)
        if rows.captions and len(judged := np.flatnonzero(found.reasons == JUDGED)):
            explained = self._scorer.word_effects(rows, judged, [rows.captions[row] for row in judged])
            for row, (words, effects) in zip(judged, explained, strict=True):
                strongest = np.argsort(-np.abs(effects), kind="stable")[:_WORDS_SHOWN]
                cells[row] = "; ".join(f"{words[place]} {effects[place]:+z.2f}" for place in strongest)
        return cells

    def require_words(self) -> None:
        """Refuse to explain a judge that does not encode captions."""
        if not self.recipe.encodable or "caption" not in self.columns:
            cause = "reads no caption" if self.recipe.encodable else "cannot be computed here"
            raise InputError(
                f"An explanation encodes each caption again, and '{self.feature}' {cause}. "
                "Train on a text feature that `embed` made, with `pca` in place of a stored projection."
            )

    def __str__(self) -> str:
        """What ``train`` prints: the judge, what it was trained on, and how it did on held-out groups."""
        state, record, classes = self._state, self.training, self._state["classes"]
        figures = record["held_out"]
        pca = f", reduced to {len(state['pca/axes']):,} components" if "pca/axes" in state else ""
        counts = ", ".join(f"{n:,} {name}" for name, n in record["classes"].items()) or f"of '{record['target']}'"
        if classes:
            scores = f"balanced accuracy {figures['balanced_accuracy']:.1%}, AUROC {figures['auroc']:.3f}"
        else:
            names = {"r2": "R²", "mae": "mean absolute error", "spearman": "Spearman"}
            scores = ", ".join(f"{names[key]} {figures[key]:,.4g}" for key in names if figures[key] is not None)
        groups = f"{record['n_groups']:,} groups by {record['group']}"
        lines = [
            f"Judge:      {state['judge']} on {self.feature}{pca}",
            f"Trained on: {record['n_rows']:,} rows ({counts}), in {groups}",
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
        return "\n".join(lines + record["notes"]) + (f"\n\n{self.rules()}" if state["judge"] == "tree" else "")

    def __repr__(self) -> str:
        return f"<saved judge: {self._state['judge']} on {self.feature}; {', '.join(map(str, self.classes_))}>"

    def __sklearn_tags__(self) -> Tags:
        from sklearn.utils import ClassifierTags, RegressorTags, Tags, TargetTags

        if len(self.classes_) == 2 and self.classes_[0] > self.classes_[1]:
            raise InputError("scikit-learn would misread this older judge, whose classes are unsorted. Train it again.")
        if len(self.classes_):
            return Tags("classifier", TargetTags(required=False), classifier_tags=ClassifierTags())
        return Tags("regressor", TargetTags(required=False), regressor_tags=RegressorTags())

    def __reduce__(self) -> tuple[type, tuple[State, str, Estimator | None]]:
        """Pickle the state, and leave any loaded encoders behind."""
        return SavedJudge, (self._state, self._device, self._unsavable)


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
