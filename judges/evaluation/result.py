"""What ``evaluate`` returns."""

import json
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from .cells import Cell, Outcome
from .metrics import Figures, measure, summarise
from .selection import Selection
from .splits import Split
from .table import format_table


class Evaluation:
    """``print`` shows its table.

    Attributes
    ----------
    results : a dict for each cell, as in ``to_json``.
    baseline : the same figures for always giving one answer.
    notes : sentences that belong beside the scores.
    """

    def __init__(
        self,
        outcomes: dict[Cell, list[Outcome]],
        selection: Selection,
        splits: list[Split],
        target: str,
        seed: int,
        notes: list[str],
    ) -> None:
        self._outcomes, self._selection, self._splits = outcomes, selection, splits
        self._truths = [split.codes[split.test] for split in splits]
        self.results = [self._summary(cell, runs) for cell, runs in outcomes.items()]
        self.baseline = self._baseline()
        self.notes = notes
        self._setting = {
            "target": target,
            "classes": selection.classes,
            "positive_class": selection.classes[1] if len(selection.classes) == 2 else None,
            "n_rows": len(selection.rows),
            "group": selection.grouped_by,
            "n_groups": int(selection.groups.max()) + 1,
            "seed": seed,
        }

    def to_json(self) -> str:
        """``{"results": [...], "baseline": {...}, "notes": [...], ...}``, with null for undefined figures."""
        return json.dumps(self._document(), indent=2, allow_nan=False)

    @cached_property
    def predictions(self) -> pd.DataFrame:
        """A line for each cell, trial and test row: the row's own columns, its verdict and its scores."""
        classes = np.array(self._selection.classes, object)
        names = ["score"] if len(classes) == 2 else [f"score_{name}" for name in classes]
        frames = []
        for run in (run for runs in self._outcomes.values() for run in runs):
            test = self._splits[run.trial].test
            keys = {**run.cell._asdict(), "trial": run.trial, "row": self._selection.rows[test]}
            verdicts = {
                "truth": classes[self._truths[run.trial]],
                "prediction": classes[run.predicted],
                **dict(zip(names, run.scores.reshape(len(test), -1).T, strict=True)),
            }
            own = self._selection.table.iloc[test].reset_index(drop=True)
            own = own.rename(columns={name: f"input_{name}" for name in [*keys, *verdicts]})
            frames.append(pd.concat([pd.DataFrame(keys).astype({"pca": "Int64"}), own, pd.DataFrame(verdicts)], axis=1))
        return pd.concat(frames, ignore_index=True)

    def __repr__(self) -> str:
        return format_table(self._document())

    def _document(self) -> dict[str, Any]:
        return {"results": self.results, "baseline": self.baseline, "notes": self.notes, **self._setting}

    def _summary(self, cell: Cell, runs: list[Outcome]) -> Figures:
        return {
            **cell._asdict(),
            "approximate": any(run.approximate for run in runs),
            "converged": all(run.converged for run in runs),
            **summarise([measure(self._truths[run.trial], run.predicted, run.scores) for run in runs]),
        }

    def _baseline(self) -> Figures:
        classes = self._selection.classes
        answer = classes.index("machine") if "machine" in classes else int(np.bincount(self._selection.codes).argmax())
        width = () if len(classes) == 2 else (len(classes),)
        trials = [measure(t, np.full(len(t), answer), np.zeros((len(t), *width))) for t in self._truths]
        return {"always": classes[answer], **summarise(trials)}
