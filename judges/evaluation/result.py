"""What ``evaluate`` returns.

Naming a cell, and the paired difference between two.
"""

import json
from collections.abc import Iterable, Mapping
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from embedstore.errors import InputError

from ._bootstrap import Draws, estimate, interval
from ._shortcuts import explaining, measure_shortcuts, shortcut_warnings
from .evidence import weigh
from .fitting import Cell, Outcome
from .inputs import Study
from .metrics import Figures, measure, summarise
from .tables import format_table

CellName = str | int | tuple[str, int | None, str] | Mapping[str, Any]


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


def find_cell(name: CellName, cells: list[Cell]) -> Cell:
    found = [cell for number, cell in enumerate(cells) if _matches(name, cell, number - len(cells), number)]
    if len(found) == 1:
        return found[0]
    choices = [repr(f"{cell.feature} {cell.pca or 'none'} {cell.judge}") for cell in found or cells]
    raise InputError(
        f"{name!r} names {len(found) or 'none'} of the cells, and a comparison needs one. Give as much of its "
        f"feature, PCA size and judge as tells it apart: {', '.join(choices)}."
    )


def find_pairs(pairs: Iterable[tuple[CellName, CellName]], cells: list[Cell]) -> list[tuple[Cell, Cell]]:
    listed = list(pairs or [])
    if not all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in listed):
        raise InputError(f"compare takes a list of pairs of cells, like [('bert', 'bert-mean')], not {pairs!r}.")
    return [(find_cell(a, cells), find_cell(b, cells)) for a, b in listed]


def difference(a: Cell, b: Cell, draws: dict[Cell, dict[str, Draws]]) -> Figures:
    """``a`` less ``b``. Both were resampled by the same draws, so what they share cancels."""
    gaps = {name: values - draws[b][name] for name, values in draws[a].items()}
    return {
        "a": a._asdict(),
        "b": b._asdict(),
        **{name: estimate(gap) for name, gap in gaps.items()},
        "intervals": {name: interval(gap) for name, gap in gaps.items()},
    }


def _matches(name: CellName, cell: Cell, *places: int) -> bool:
    if isinstance(name, Integral):
        return name in places
    if isinstance(name, Mapping):
        return all(name.get(key, value) == value for key, value in cell._asdict().items())
    if not isinstance(name, str):
        return name == cell
    rest = f" {name} "
    for field in (cell.feature, cell.judge, str(cell.pca or "none")):  # any of them may hold spaces
        rest = rest.replace(f" {field} ", " ", 1)
    return not rest.strip()
