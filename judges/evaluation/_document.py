"""An evaluation as its JSON holds it, which is also what its tables and its report are made from."""

from typing import Any

import numpy as np

from ._evidence import Evidence, difference
from ._fitting import Cell
from ._metrics import Figures, measure, summarise
from ._shortcuts import measure_shortcuts, possible_shortcuts, shortcut_warnings
from ._study import Study

Document = dict[str, Any]


def describe(
    study: Study, evidence: dict[Cell, Evidence], pairs: list[tuple[Cell, Cell]], notes: list[str]
) -> Document:
    """Return each cell's figures, the baseline and shortcuts to hold them against, and the run's settings."""
    selection, classes = study.selection, study.selection.classes
    shortcuts = measure_shortcuts(study, [cell.feature for cell in evidence]) if classes else {}
    results = [
        each.figures | {"shortcuts": possible_shortcuts(study, shortcuts, each.figures) if shortcuts else []}
        for each in evidence.values()
    ]
    return {
        "results": results,
        "baseline": _baseline(study),
        "notes": notes,
        "warnings": study.warnings + shortcut_warnings(shortcuts, results),
        "shortcuts": shortcuts,
        "comparisons": [difference(a, b, evidence) for a, b in pairs],
        "target": selection.target,
        "classes": classes,
        "positive_class": classes[1] if len(classes) == 2 else None,
        "n_rows": len(selection.table),
        "group": selection.grouped_by,
        "n_groups": int(selection.groups.max()) + 1,
        "seed": study.seed,
        "split": selection.split_column,
        "test": str(selection.stores[1].path) if selection.stores[1:] else None,
        "n_train": [len(split.train) for split in study.splits],
        "n_test": [len(split.test) for split in study.splits],
        "seen_captions": _seen_captions(study),
    }


def _seen_captions(study: Study) -> dict[str, float] | None:
    """Return, for each class, the share of its test rows whose caption is among the training rows."""
    if not study.n_classes or study.unseen is None:
        return None
    truth = np.concatenate([split.truth for split in study.splits])
    shares = np.bincount(truth, ~np.concatenate(study.unseen)) / np.bincount(truth)
    return dict(zip(study.selection.classes, shares.tolist(), strict=True))


def _baseline(study: Study) -> Figures:
    """Return the metrics for always answering "machine", or else the commonest class, or the training rows' mean."""
    classes, splits = study.selection.classes, study.splits
    code = classes.index("machine") if "machine" in classes else int(np.bincount(study.selection.codes).argmax())
    answers = [code if classes else float(split.y[split.train].mean()) for split in splits]
    width = (len(classes),) if len(classes) > 2 else ()
    trials = [
        measure(split.truth, np.full(len(split.test), answer), np.broadcast_to(0, (len(split.test), *width)))
        for split, answer in zip(splits, answers, strict=True)
    ]
    return {"always": classes[code] if classes else float(np.mean(answers)), **summarise(trials)}
