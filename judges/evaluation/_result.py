"""``Evaluation``, which ``evaluate`` returns, and the ways to name one of its cells."""

import json
from collections.abc import Iterable, Mapping
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from embedstore import InputError

from ..training._selection import Selection
from ._document import Document
from ._evidence import Evidence, difference
from ._fitting import Cell, Outcome
from ._tables import as_text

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

    def __init__(self, document: Document, selection: Selection, evidence: dict[Cell, Evidence]) -> None:
        self._document, self._selection, self._evidence = document, selection, evidence
        self.results, self.baseline, self.shortcuts = document["results"], document["baseline"], document["shortcuts"]
        self.warnings, self.notes = document["warnings"], document["notes"]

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
        return json.dumps(self._document, indent=2, allow_nan=False)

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
        return as_text(self._document)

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
