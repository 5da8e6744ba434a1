"""``Evaluation``, which ``evaluate`` returns, and the ways to name one of its cells."""

import json
from collections.abc import Iterable, Mapping
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from embedstore import InputError

from ..training._target import Task
from ._evidence import Evidence, describe_winner, difference
from ._fitting import Cell, Outcome
from ._metrics import Figures, measure, summarise
from ._shortcuts import find_shortcuts
from ._study import Study
from ._tables import as_html, as_text, is_best

CellName = str | int | tuple[str, int | None, str] | Mapping[str, Any]
_Pair = tuple[Cell, Cell]


class Evaluation:
    """The scores of each cell (a feature, a PCA size and a judge), as ``evaluate`` returns them.

    ``print`` and a notebook show them as tables.

    Attributes
    ----------
    results : list of dict
        For each cell: its ``feature``, ``pca`` and ``judge``; each metric's mean over the trials, or None where it is
        undefined; and more under ``std``, ``intervals``, ``trials``, ``per_class``, ``confusion``, ``generators``
        and ``shortcuts``. The metrics are ``accuracy``, ``balanced_accuracy``, ``false_positive_rate``,
        ``false_negative_rate``, ``auroc``, ``average_precision``, ``macro_f1``, ``detection_at_1_percent``,
        ``detection_at_5_percent``, ``unseen_balanced_accuracy``, ``left_out_balanced_accuracy`` and
        ``calibration_error``; or for a number, ``r2``, ``mae`` and ``spearman``. ``per_class`` has each class's
        ``precision``, ``recall`` and ``f1``, and ``confusion`` a row for each true class, summed over the trials.
    best : dict
        The winning cell's ``feature``, ``pca`` and ``judge``, with a ``balanced_accuracy`` (for a number, an ``mae``)
        and its ``interval`` that the picking does not flatter. If it was ``picked_on`` "test" rows they are corrected,
        or None with under 10 groups. If on "val" rows, they are from the test rows, as are its figures in ``test``.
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
        self, study: Study, cells: dict[Cell, Evidence], on_test: Evidence | None, pairs: list[_Pair], notes: list[str]
    ) -> None:
        """``on_test`` is the winner's evidence on the test rows, if ``study`` compares the cells on val rows."""
        selection, target, n_scored = study.selection, study.target, [len(split.test) for split in study.splits]
        self._selection, self._evidence = selection, cells
        self._trials = [(each.cell, trial) for each in (*cells.values(), on_test) if each for trial in each.trials]
        self.results: list[Figures] = [each.figures | {"shortcuts": []} for each in cells.values()]
        self.best, self.baseline = describe_winner(study, list(cells.values()), on_test), _baseline(study)
        self.shortcuts, warnings = find_shortcuts(study, self.results) if target.task is Task.CLASS else ({}, [])
        self.warnings, self.notes = selection.warnings + warnings, notes
        self._document = {
            "results": self.results,
            "best": self.best,
            "baseline": self.baseline,
            "notes": notes,
            "warnings": self.warnings,
            "shortcuts": self.shortcuts,
            "comparisons": [difference(cells[a], cells[b]) for a, b in pairs if a in cells and b in cells],
            "target": target.column,
            "classes": target.classes,
            "multilabel": target.task is Task.LABELS,
            "positive_class": target.classes[1] if target.is_binary else target.positive,
            "n_rows": len(selection.table),
            "n_blank": selection.n_blank,
            "group": selection.grouped_by,
            "n_groups": int(selection.groups.max()) + 1,
            "seed": study.seed,
            "split": selection.split_column,
            "test": str(selection.stores[1].path) if selection.stores[1:] else None,
            "n_train": [len(split.train) for split in study.splits],
            "n_val": n_scored if on_test else None,
            "n_test": [len(trial.split.test) for trial in on_test.trials] if on_test else n_scored,
            "seen_captions": study.seen_shares,
        }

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
        return difference(*(self._evidence[_find_cell(name, list(self._evidence))] for name in (a, b)))

    def to_json(self) -> str:
        """Return the attributes, the comparisons and the run's settings as JSON, with null for undefined figures."""
        return json.dumps(self._document, indent=2, allow_nan=False)

    @cached_property
    def table(self) -> pd.DataFrame:
        """A DataFrame with a line for each cell: its names, its mean figures, and whether it is the ``best``."""
        lines = [{key: value for key, value in cell.items() if np.isscalar(value)} for cell in self.results]
        table = pd.DataFrame(lines).assign(best=[is_best(cell, self._document) for cell in self.results])
        names = pd.DataFrame(list(self._evidence)).astype({"pca": "Int64"})
        return names.join(table.drop(columns=list(names), errors="ignore"))

    @cached_property
    def predictions(self) -> pd.DataFrame:
        """A DataFrame with a line for each cell, trial and test row.

        Its columns are ``feature``, ``pca``, ``judge``, ``trial`` and ``row`` (the row's number in the store); the
        row's own columns; ``truth`` and ``prediction``; and ``score``, or a ``score_CLASS`` for each of more classes
        or of several labels, or none for a number. A column of the store that has one of those names gets the prefix
        ``input_``. If the cells were compared on val rows, it has those, and last the winner's test rows.
        """
        return pd.concat([self._trial_predictions(*each) for each in self._trials], ignore_index=True)

    def __repr__(self) -> str:
        return as_text(self._document)

    def _repr_html_(self) -> str:
        return as_html(self._document)

    def _trial_predictions(self, cell: Cell, trial: Outcome) -> pd.DataFrame:
        target, test = self._selection.target, trial.split.test
        keys = {**cell._asdict(), "trial": trial.split.trial, "row": self._selection.rows[test]}
        verdicts = {"truth": target.decoded(trial.split.truth), "prediction": target.decoded(trial.predicted)}
        if target.task is not Task.NUMBER:
            score_names = ["score"] if target.is_binary else [f"score_{name}" for name in target.names]
            verdicts.update(zip(score_names, trial.scores.reshape(len(test), -1).T, strict=True))
        own = self._selection.table.iloc[test].reset_index(drop=True)
        own = own.rename(columns={name: f"input_{name}" for name in [*keys, *verdicts]})
        return pd.concat([pd.DataFrame(keys).astype({"pca": "Int64"}), own, pd.DataFrame(verdicts)], axis=1)


def _baseline(study: Study) -> Figures:
    """Return the metrics for always answering "machine", or else the commonest class, the mean, or no label."""
    target, trials = study.target, []
    code = target.classes.index("machine") if "machine" in target.classes else np.bincount(target.codes).argmax()
    answers: list[Any] = [code if target.classes else split.y[split.train].mean() for split in study.splits]
    for split, answer in zip(study.splits, answers, strict=True):
        predicted = np.full_like(split.truth, False if target.task is Task.LABELS else answer)
        shape = len(predicted), *target.score_shape
        trials.append(measure(split.truth, predicted, np.broadcast_to(0, shape), target))
    always = target.classes[code] if target.classes else float(np.mean(answers))
    return {"always": [] if target.task is Task.LABELS else always, **summarise(trials)}


def find_pairs(pairs: Iterable[tuple[CellName, CellName]], cells: list[Cell]) -> list[_Pair]:
    """Return the pairs of cells that ``evaluate``'s ``compare`` names, so that a wrong name fails before any fit."""
    listed = list(pairs or [])
    if not all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in listed):
        raise InputError(f"`compare` takes a list of pairs of cells, like [('bert', 'bert-mean')], not {pairs!r}.")
    return [(_find_cell(a, cells), _find_cell(b, cells)) for a, b in listed]


def _find_cell(name: CellName, cells: list[Cell]) -> Cell:
    if isinstance(name, Integral):
        found = [cells[name]] if -len(cells) <= int(name) < len(cells) else []
    else:
        key = tuple(map(name.get, Cell._fields)) if isinstance(name, Mapping) else name
        found = [cell for cell in cells if cell == key or _is_called(str(name), cell)]
    if len(found) == 1:
        return found[0]
    choices = [repr(f"{cell.feature} {cell.pca or 'none'} {cell.judge}") for cell in found or cells]
    raise InputError(
        f"{name!r} names {len(found) or 'none'} of the cells, and a comparison needs one. Give as much of its "
        f"feature, PCA size and judge as tells it apart: {', '.join(choices)}."
    )


def _is_called(name: str, cell: Cell) -> bool:
    rest = f" {name} "
    for field in (cell.feature, cell.judge, str(cell.pca or "none")):  # any of them may hold spaces
        rest = rest.replace(f" {field} ", " ", 1)
    return not rest.strip()
