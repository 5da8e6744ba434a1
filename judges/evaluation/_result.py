"""``Evaluation``, which ``evaluate`` returns, and the ways to name one of its cells."""

import json
from collections.abc import Iterable, Mapping
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from embedstore import InputError

from ._evidence import cell_evidence, difference
from ._fitting import Cell, Outcome
from ._inputs import Study
from ._metrics import Figures, measure, summarise
from ._regression import regression_baseline, regression_evidence
from ._shortcuts import measure_shortcuts, possible_shortcuts, shortcut_warnings
from ._tables import Document, as_text

CellName = str | int | tuple[str, int | None, str] | Mapping[str, Any]


class Evaluation:
    """The scores of each cell (a feature, a PCA size and a judge), as ``evaluate`` returns them.

    ``print`` shows them as tables.

    Attributes
    ----------
    results : list of dict
        For each cell: its ``feature``, ``pca`` and ``judge``; each metric's mean over the trials, or None where it is
        undefined; and more under ``std``, ``intervals``, ``trials``, ``confusion``, ``generators`` and ``shortcuts``.
        The metrics of a numeric target are ``r2``, ``mae`` and ``spearman``.
    baseline : dict
        The plain metrics for always giving one answer, which is under ``always``.
    shortcuts : dict
        The ``balanced_accuracy`` and its ``interval`` for length, formatting and the photo alone, on the same splits.
    warnings : list of str
        Sentences that give a reason to doubt a score.
    notes : list of str
        Other sentences that belong beside the scores.

    Examples
    --------
    >>> import embedstore, judges, numpy as np, pandas as pd
    >>> store = embedstore.create("pairs.zarr", pd.DataFrame({"label": ["human", "machine"] * 40}))
    >>> noise = np.random.default_rng(0).normal(size=(80, 1))
    >>> store.add("noise", noise)
    >>> store.add("signal", noise + [[0], [20]] * 40)
    >>> result = judges.evaluate(store, ["signal", "noise"], "naive-bayes", trials=4)
    >>> result.results[0]["balanced_accuracy"], result.baseline["balanced_accuracy"]
    (1.0, 0.5)
    >>> low, high = result.compare("signal", "noise")["intervals"]["balanced_accuracy"]
    >>> low > 0
    True
    """

    def __init__(
        self, outcomes: dict[Cell, list[Outcome]], study: Study, notes: list[str], pairs: list[tuple[Cell, Cell]]
    ) -> None:
        # The HTML report reads `_study`, `_evidence` and `_document` too.
        self._study, self._selection = study, study.selection
        if self._selection.classes:
            self._evidence = {cell: cell_evidence(study, fits) for cell, fits in outcomes.items()}
            self.shortcuts = measure_shortcuts(study, [cell.feature for cell in outcomes])
            self.results = [
                {**each.figures, "shortcuts": possible_shortcuts(study, self.shortcuts, each.figures)}
                for each in self._evidence.values()
            ]
            self.baseline = self._baseline()
        else:
            self._evidence = {cell: regression_evidence(study, fits) for cell, fits in outcomes.items()}
            self.shortcuts, self.results = {}, [each.figures for each in self._evidence.values()]
            self.baseline = regression_baseline(study)
        self._comparisons = [difference(a, b, self._evidence) for a, b in pairs]
        self.warnings = study.warnings + shortcut_warnings(self.shortcuts, self.results)
        self.notes = notes

    def compare(self, a: CellName, b: CellName) -> dict[str, Any]:
        """Return the difference between two cells, with paired 95% intervals.

        Parameters
        ----------
        a, b : str, int, tuple or dict
            Two cells. Name each by its place or its dict in ``results``, as ``(feature, pca, judge)``, or by as
            many of those three words as tell it apart: ``"bert"``, ``"bert 100 dnn"``.

        Returns
        -------
        dict
            Each metric of ``a`` less that of ``b``, and under ``"intervals"`` its ``[low, high]``.
        """
        cells = list(self._evidence)
        return difference(_find_cell(a, cells), _find_cell(b, cells), self._evidence)

    def to_json(self) -> str:
        """Return the attributes, the comparisons and the run's settings as JSON, with null for undefined figures."""
        return json.dumps(self._document(), indent=2, allow_nan=False)

    @cached_property
    def predictions(self) -> pd.DataFrame:
        """A DataFrame with a line for each cell, trial and test row.

        Its columns are ``feature``, ``pca``, ``judge``, ``trial`` and ``row`` (the row's number in the store); the
        row's own columns; ``truth`` and ``prediction``; and ``score``, or with over two classes a ``score_CLASS``
        for each, or none for a numeric target. A column of the store that has one of those names gets the prefix
        ``input_``.
        """
        frames = [self._trial_predictions(trial) for each in self._evidence.values() for trial in each.trials]
        return pd.concat(frames, ignore_index=True)

    def __repr__(self) -> str:
        return as_text(self._document())

    def _trial_predictions(self, trial: Outcome) -> pd.DataFrame:
        classes, test = np.array(self._selection.classes, object), trial.split.test
        keys = {**trial.cell._asdict(), "trial": trial.split.trial, "row": self._selection.rows[test]}
        verdicts = {"truth": trial.split.truth, "prediction": trial.predicted}
        if len(classes):
            verdicts = {name: classes[codes] for name, codes in verdicts.items()}
            score_names = ["score"] if len(classes) == 2 else [f"score_{name}" for name in classes]
            verdicts.update(zip(score_names, trial.scores.reshape(len(test), -1).T, strict=True))
        own = self._selection.table.iloc[test].reset_index(drop=True)
        own = own.rename(columns={name: f"input_{name}" for name in [*keys, *verdicts]})
        return pd.concat([pd.DataFrame(keys).astype({"pca": "Int64"}), own, pd.DataFrame(verdicts)], axis=1)

    def _document(self) -> Document:
        study, classes = self._study, self._selection.classes
        return {
            "results": self.results,
            "baseline": self.baseline,
            "notes": self.notes,
            "warnings": self.warnings,
            "shortcuts": self.shortcuts,
            "comparisons": self._comparisons,
            "target": study.selection.target,
            "classes": classes,
            "positive_class": classes[1] if len(classes) == 2 else None,
            "n_rows": len(self._selection.rows),
            "group": self._selection.grouped_by,
            "n_groups": int(self._selection.groups.max()) + 1,
            "seed": study.seed,
            "split": study.selection.split_column,
            "test": None if study.selection.test_store is None else str(study.selection.test_store.path),
            "n_train": [len(split.train) for split in study.splits],
            "n_test": [len(split.test) for split in study.splits],
            "seen_captions": self._seen_captions(),
        }

    def _seen_captions(self) -> dict[str, float] | None:
        """Return, for each class, the share of its test rows whose caption is among the training rows."""
        if not self._selection.classes or self._study.unseen is None:
            return None
        truth = np.concatenate([split.truth for split in self._study.splits])
        shares = np.bincount(truth, ~np.concatenate(self._study.unseen)) / np.bincount(truth)
        return dict(zip(self._selection.classes, shares.tolist(), strict=True))

    def _baseline(self) -> Figures:
        """Return the metrics for always answering "machine", or without such a class the commonest one."""
        classes = self._selection.classes
        answer = classes.index("machine") if "machine" in classes else int(np.bincount(self._selection.codes).argmax())
        width = () if len(classes) == 2 else (len(classes),)
        truths = [split.truth for split in self._study.splits]
        trials = [measure(truth, np.full(len(truth), answer), np.zeros((len(truth), *width))) for truth in truths]
        return {"always": classes[answer], **summarise(trials)}


def find_pairs(pairs: Iterable[tuple[CellName, CellName]], cells: list[Cell]) -> list[tuple[Cell, Cell]]:
    """Return the pairs of cells that ``evaluate``'s ``compare`` names, so that a wrong name fails before any fit."""
    listed = list(pairs or [])
    if not all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in listed):
        raise InputError(f"`compare` takes a list of pairs of cells, like [('bert', 'bert-mean')], not {pairs!r}.")
    return [(_find_cell(a, cells), _find_cell(b, cells)) for a, b in listed]


def _find_cell(name: CellName, cells: list[Cell]) -> Cell:
    if isinstance(name, Integral):
        found = [cells[name]] if -len(cells) <= int(name) < len(cells) else []
    else:
        found = [cell for cell in cells if _matches(name, cell)]
    if len(found) == 1:
        return found[0]
    choices = [repr(f"{cell.feature} {cell.pca or 'none'} {cell.judge}") for cell in found or cells]
    raise InputError(
        f"{name!r} names {len(found) or 'none'} of the cells, and a comparison needs one. Give as much of its "
        f"feature, PCA size and judge as tells it apart: {', '.join(choices)}."
    )


def _matches(name: CellName, cell: Cell) -> bool:
    if isinstance(name, Mapping):
        return all(name.get(key, value) == value for key, value in cell._asdict().items())
    if not isinstance(name, str):
        return name == cell
    rest = f" {name} "
    for field in (cell.feature, cell.judge, str(cell.pca or "none")):  # any of them may hold spaces
        rest = rest.replace(f" {field} ", " ", 1)
    return not rest.strip()
