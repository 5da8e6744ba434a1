"""What a judge is made of: a PCA if wanted, a classifier, and a calibration if wanted.

A saved judge needs the axes of its PCA. ``evaluate`` needs only the scores, which all cells of a split share, so its
pipelines have no PCA and are fitted on the scores of ``SplitFeatures``.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy.special import softmax

from embedstore import InputError
from embedstore._arrays.lazy import ArrayFeature, LazyFeature, row_chunks

from ..classifiers._base import Estimator, State, margins, nested, section
from ..classifiers._registry import ESTIMATORS, judge_name
from ..classifiers._ridge import Ridge
from ..classifiers._scaling import Projection, function_state
from ._calibration import Calibration
from ._estimators import EstimatorAdapter, can_be_saved, estimator_name, for_run
from ._splitting import Fold, thinned
from ._target import Task

_ROWS_AT_ONCE = 1 << 16
_MOST_SCORES = 5_000_000  # that are calibrated at once, at some 100 bytes each


class Supervision(NamedTuple):
    """What a classifier learns from besides the feature: each row's class or number, group and any source."""

    y: np.ndarray
    groups: np.ndarray
    sources: np.ndarray | None

    def take(self, rows: np.ndarray) -> "Supervision":
        return Supervision(self.y[rows], self.groups[rows], None if self.sources is None else self.sources[rows])


@dataclass(eq=False)
class Pipeline:
    """A fitted judge of a feature's values. Only one of classes has a calibration, and a regression has no classes."""

    pca: Projection | None
    classifier: Estimator
    calibration: Calibration | None = None

    def held_out_scores(
        self, inputs: Callable[[np.ndarray], LazyFeature], supervision: Supervision, folds: list[Fold], memory: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Training rows, and the scores or the numbers that they get when they are held out.

        Those are all the rows, or a sample of each class if their scores would be more than ``_MOST_SCORES``.
        The classifier is fitted again on each fold, within ``memory``. ``inputs(train)`` gives what it reads for
        all the rows, after any PCA of the rows ``train``.
        """
        y, has_classes = supervision.y, supervision.y.dtype.kind == "i"
        folds = thinned(folds, y if has_classes else np.zeros(len(y), int), _MOST_SCORES / (len(y) * self._width))
        rows = np.concatenate([test for _, test in folds])
        # Some classifiers have such scores already. They would not do after a PCA, which has seen every row.
        if not self.pca and hasattr(self.classifier, "held_out_scores_"):
            return np.sort(rows), self.classifier.held_out_scores_[np.sort(rows)]
        scores, classifier = [], for_run(self.classifier, memory)
        for train, test in folds:
            X, absent = inputs(train), np.bincount(y) - np.bincount(y[train]) if has_classes else None
            fitted = classifier.fit_copy(X.take(train), *supervision.take(train), absent=absent)
            scores.append(_scores(fitted, X.take(test)))
        return np.sort(rows), np.concatenate(scores)[np.argsort(rows)]

    def verdicts(self, X: LazyFeature, task: Task) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
        """The classifier's own predictions and decision function, and any probabilities ``(n, classes)``.

        Those are the calibration's if there is one, which changes no prediction. A regression's scores are its numbers.
        """
        X = projected(X, self.pca)
        if task is not Task.CLASS:
            scores = _scores(self.classifier, X)
            return scores > 0 if task is Task.LABELS else scores, scores, None
        if isinstance(self.classifier, EstimatorAdapter):
            predicted, scores, probabilities = self.classifier.outputs(X)
        else:
            scores = self.classifier.class_scores(X)
            predicted = scores.argmax(axis=1)
            probabilities = softmax(scores, axis=1) if hasattr(self.classifier, "predict_proba") else None
        scores = margins(scores)
        return predicted, scores, self.calibration.probabilities(scores) if self.calibration else probabilities

    def logits(self, X: LazyFeature) -> np.ndarray:
        """Calibrated logits ``(n, classes)`` at even odds; each label's own log-odds; or a regression's ``(n, 1)``."""
        logits = np.empty((len(X), self._width))
        for rows, chunk in self.chunks(X):
            scores = _scores(self.classifier, projected(chunk, self.pca))
            logits[rows] = self.calibration.logits(scores) if self.calibration else scores.reshape(len(scores), -1)
        return logits

    def chunks(self, X: LazyFeature) -> Iterator[tuple[slice, LazyFeature]]:
        """The rows in runs whose scores take little memory, however many classes there are."""
        return row_chunks(X, min(_ROWS_AT_ONCE, _MOST_SCORES // self._width))

    @property
    def _width(self) -> int:
        return 1 if isinstance(self.classifier, Ridge) else len(self.classifier.classes_)

    def state(self, classes: list[str]) -> State:
        """The three steps as arrays and JSON values. A classifier that cannot be saved is left out."""
        pca = nested("pca", function_state(self.pca) if self.pca else {})
        calibration = nested("calibration", vars(self.calibration) if self.calibration else {})
        if not can_be_saved(self.classifier):
            return {"judge": estimator_name(self.classifier), **pca, **calibration}
        options = self.classifier.get_params()
        if isinstance(options.get("class_weight"), dict):
            options["class_weight"] = {classes[code]: weight for code, weight in options["class_weight"].items()}
        if isinstance(options.get("random_state"), np.random.RandomState):
            options["random_state"] = None  # JSON cannot hold it, and only fitting draws from it
        classifier = nested("judge", self.classifier.state())
        return {"judge": judge_name(self.classifier), "options": options, **pca, **classifier, **calibration}

    @classmethod
    def restored(cls, state: State, n_columns: int, classes: list[str], classifier: Estimator | None = None) -> Self:
        """The pipeline that gave ``state``. ``classifier`` is the fitted one, if the state leaves it out."""
        axes = section("pca", state)
        pca = Projection(axes["axes"], axes["mean"]) if axes else None
        if classifier is None:
            name, options = state["judge"], state["options"]
            if name not in ESTIMATORS:
                raise InputError(f"its judge, '{name}', is not in this release")
            if unknown := options.keys() - ESTIMATORS[name]().get_params().keys():
                raise InputError(f"{name} has no option '{min(unknown)}' in this release")
            classifier = ESTIMATORS[name](**options)
            classifier.classes_, classifier.n_features_in_ = np.array(classes), len(pca.axes) if pca else n_columns
            classifier.restore(section("judge", state))
        calibrated = classes and not state.get("multilabel")
        return cls(pca, classifier, Calibration(**section("calibration", state)) if calibrated else None)


def projected(X: LazyFeature, pca: Projection | None) -> LazyFeature:
    """What a classifier reads of a feature: its scores under a PCA, if there is one."""
    return ArrayFeature(pca(X).astype(np.float32)) if pca else X


def _scores(classifier: Estimator, X: LazyFeature) -> np.ndarray:
    return classifier.predict(X) if isinstance(classifier, Ridge) else classifier.decision_function(X)
