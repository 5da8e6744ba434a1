"""An evaluation as its JSON holds it, which is also what its tables and its report are made from."""

from typing import Any

import numpy as np

from ..training._target import Task
from ._evidence import Evidence, difference
from ._metrics import Figures, measure, summarise
from ._outcomes import Cell, record_type
from ._shortcuts import measure_shortcuts, possible_shortcuts, shortcut_warnings
from ._study import Study
from ._winner import describe_winner

Document = dict[str, Any]


def describe(
    study: Study,
    evidence: dict[Cell, Evidence],
    on_test: Evidence | None,
    pairs: list[tuple[Cell, Cell]],
    notes: list[str],
) -> Document:
    """Return each cell's figures, the winner, the baseline and shortcuts to hold them against, and the run's settings.

    ``on_test`` is the winner's evidence on the test rows, if ``study`` compares the cells on val rows.
    """
    selection, target = study.selection, study.target
    shortcuts = measure_shortcuts(study, [cell.feature for cell in evidence]) if target.task is Task.CLASS else {}
    n_scored = [len(split.test) for split in study.splits]
    results = [
        each.figures | {"shortcuts": possible_shortcuts(study, shortcuts, each.figures) if shortcuts else []}
        for each in evidence.values()
    ]
    return {
        "results": results,
        "best": describe_winner(study, list(evidence.values()), on_test),
        "baseline": _baseline(study),
        "notes": notes,
        "warnings": selection.warnings + shortcut_warnings(shortcuts, results),
        "shortcuts": shortcuts,
        "comparisons": [difference(a, b, evidence) for a, b in pairs if a in evidence and b in evidence],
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
        "seen_captions": _seen_captions(study),
    }


def _seen_captions(study: Study) -> dict[str, float] | None:
    """Return, for each class, the share of its test rows whose caption is among the training rows."""
    if study.unseen is None:
        return None
    truth = np.concatenate([split.truth for split in study.splits])
    shares = np.bincount(truth, ~np.concatenate(study.unseen)) / np.bincount(truth)
    return dict(zip(study.target.names, shares.tolist(), strict=True))


def _baseline(study: Study) -> Figures:
    """Return the metrics for always answering "machine", or else the commonest class, the mean, or no label."""
    target, answers, trials = study.target, [], []
    code = target.classes.index("machine") if "machine" in target.classes else np.bincount(target.codes).argmax()
    for split in study.splits:
        answer = {Task.CLASS: code, Task.NUMBER: split.y[split.train].mean(), Task.LABELS: False}[target.task]
        scores = np.broadcast_to(0, (len(split.test), *record_type(target)["scores"].shape))
        trials.append(measure(split.truth, np.full_like(split.truth, answer), scores, target))
        answers.append(answer)
    always: object = (
        target.classes[code] if target.task is Task.CLASS else [] if target.classes else float(np.mean(answers))
    )
    return {"always": always, **summarise(trials)}
