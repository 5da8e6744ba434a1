"""A feature's values to calibrated logits: the PCA, the classifier and the calibration, and their saved state."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from embedstore._arrays.lazy import ArrayFeature, LazyFeature, row_chunks
from embedstore.errors import InputError

from .calibration import Calibration
from .classifiers.base import Judge, State, nested, section
from .classifiers.registry import JUDGES, judge_name
from .classifiers.scaling import Projection, function_state

PCA_MEMORY = 256_000_000
ROWS_AT_ONCE = 1 << 16


@dataclass(frozen=True, eq=False)
class Model:
    pca: Projection | None
    judge: Judge
    calibration: Calibration

    def logits(self, X: LazyFeature) -> np.ndarray:
        """``(n, classes)``, at even odds."""
        logits = np.empty((len(X), len(self.judge.classes_)))
        for rows, piece in row_chunks(X, ROWS_AT_ONCE):
            logits[rows] = self.calibration.logits(self.judge.decision_function(reduced(piece, self.pca)))
        return logits

    def state(self) -> State:
        return {
            "judge": judge_name(self.judge),
            "options": self.judge.get_params(),
            **nested("pca", function_state(self.pca) if self.pca else {}),
            **nested("judge", self.judge._state()),
            **nested("calibration", self.calibration.state()),
        }

    @classmethod
    def restored(cls, state: State, n_columns: int, classes: list[str]) -> Self:
        name, options, axes = state["judge"], state["options"], section("pca", state)
        if name not in JUDGES:
            raise InputError(f"its judge, '{name}', is not in this release")
        if unknown := options.keys() - JUDGES[name]().get_params().keys():
            raise InputError(f"{name} has no option '{min(unknown)}' in this release")
        pca = Projection(axes["axes"], axes["mean"], PCA_MEMORY) if axes else None
        judge = JUDGES[name](**options)
        judge.classes_, judge.n_features_in_ = np.array(classes), len(pca.axes) if pca else n_columns
        judge._restore(section("judge", state))
        return cls(pca, judge, Calibration.restored(section("calibration", state)))


def reduced(X: LazyFeature, pca: Projection | None) -> LazyFeature:
    return ArrayFeature(pca(X).astype(np.float32)) if pca else X
