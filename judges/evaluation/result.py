"""What ``evaluate`` returns."""

import json
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from .comparison import CellName, difference, find_cell
from .evidence import weigh
from .fitting import Cell, Outcome
from .inputs import Study
from .metrics import Figures, measure, summarise
from .shortcuts import explaining, measure_shortcuts, shortcut_warnings
from .table import format_table


class Evaluation:
    """``print`` shows its tables.

    Attributes
    ----------
    results : a dict for each cell, as in ``to_json``.
    baseline : the basic figures for always giving one answer.
    shortcuts : what length, formatting and the photo alone score on the same splits.
    warnings : sentences that give a reason to doubt a score.
    notes : other sentences that belong beside the scores.
    """

    def __init__(
        self, outcomes: dict[Cell, list[Outcome]], study: Study, notes: list[str], pairs: list[tuple[Cell, Cell]]
    ) -> None:
        self._study, self._selection = study, study.selection
        self._runs = {cell: [run for run in runs if run.split.left_out is None] for cell, runs in outcomes.items()}
        evidence = {cell: weigh(study, runs) for cell, runs in outcomes.items()}
        self._draws = {cell: each.draws for cell, each in evidence.items()}
        self._comparisons = [difference(a, b, self._draws) for a, b in pairs]
        self.shortcuts = measure_shortcuts(study, [cell.feature for cell in outcomes])
        self.results = [
            {**figures, "shortcuts": explaining(study, self.shortcuts, figures)} for figures, _ in evidence.values()
        ]
        self.baseline = self._baseline()
        self.warnings = study.warnings + shortcut_warnings(self.shortcuts, self.results)
        self.notes = notes

    def compare(self, a: CellName, b: CellName) -> dict[str, Any]:
        """Each figure of cell ``a`` less that of ``b``, and under ``"intervals"`` its paired 95% interval.

        Name a cell by its place or its dict in ``results``, as ``(feature, pca, judge)``, or by as many of
        those three words as tell it apart: ``"bert"``, ``"bert 100 dnn"``.
        """
        cells = list(self._runs)
        return difference(find_cell(a, cells), find_cell(b, cells), self._draws)

    def to_json(self) -> str:
        """``{"results": [...], "baseline": {...}, "notes": [...], ...}``, with null for undefined figures."""
        return json.dumps(self._document(), indent=2, allow_nan=False)

    @cached_property
    def predictions(self) -> pd.DataFrame:
        """A line for each cell, trial and test row: the row's own columns, its verdict and its scores."""
        classes = np.array(self._selection.classes, object)
        names = ["score"] if len(classes) == 2 else [f"score_{name}" for name in classes]
        frames = []
        for run in (run for runs in self._runs.values() for run in runs):
            test = run.split.test
            keys = {**run.cell._asdict(), "trial": run.split.trial, "row": self._selection.rows[test]}
            verdicts = {
                "truth": classes[run.split.truth],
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
        study, classes = self._study, self._selection.classes
        return {
            "results": self.results,
            "baseline": self.baseline,
            "notes": self.notes,
            "warnings": self.warnings,
            "shortcuts": self.shortcuts,
            "comparisons": self._comparisons,
            "target": study.target,
            "classes": classes,
            "positive_class": classes[1] if len(classes) == 2 else None,
            "n_rows": len(self._selection.rows),
            "group": self._selection.grouped_by,
            "n_groups": int(self._selection.groups.max()) + 1,
            "seed": study.seed,
            "split": study.split_column,
            "test": None if study.test_store is None else str(study.test_store.path),
            "n_train": [len(split.train) for split in study.splits],
            "n_test": [len(split.test) for split in study.splits],
            "seen_captions": self._seen_captions(),
        }

    def _seen_captions(self) -> dict[str, float] | None:
        """For each class, the share of its test rows whose caption is among the training rows."""
        if (unseen := self._study.unseen) is None:
            return None
        truth = np.concatenate([split.truth for split in self._study.splits])
        shares = np.bincount(truth, ~np.concatenate(unseen)) / np.bincount(truth)
        return dict(zip(self._selection.classes, shares.tolist(), strict=True))

    def _baseline(self) -> Figures:
        classes = self._selection.classes
        answer = classes.index("machine") if "machine" in classes else int(np.bincount(self._selection.codes).argmax())
        width = () if len(classes) == 2 else (len(classes),)
        truths = [split.truth for split in self._study.splits]
        trials = [measure(t, np.full(len(t), answer), np.zeros((len(t), *width))) for t in truths]
        return {"always": classes[answer], **summarise(trials)}
