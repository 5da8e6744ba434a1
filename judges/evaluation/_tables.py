"""An evaluation's tables and their legends, which the terminal and the HTML report both show.

The functions take ``document``, which is the evaluation as its JSON holds it.
"""

from collections.abc import Sequence
from html import escape
from typing import NamedTuple

import numpy as np
import pandas as pd

from embedstore._io.text_tables import aligned

from ._document import Document
from ._evidence import LEFT_OUT, UNSEEN
from ._metrics import Figures
from ._outcomes import Cell
from ._winner import ranking_metric

# For each table, the header of each metric's column.
_TWO_CLASSES = {
    "accuracy": "accuracy",
    "balanced_accuracy": "balanced",
    "false_positive_rate": "false pos",
    "false_negative_rate": "false neg",
    "auroc": "AUROC",
    "average_precision": "AP",
}
_MORE_CLASSES = {
    "accuracy": "accuracy",
    "balanced_accuracy": "balanced",
    "macro_f1": "macro-F1",
    "auroc": "AUROC",
    "average_precision": "AP",
}
_NUMBERS = {"r2": "R²", "mae": "MAE", "spearman": "Spearman"}
_EVIDENCE = {
    UNSEEN: ("unseen", "balanced accuracy on captions whose text is not in the training rows"),
    LEFT_OUT: ("left out", "balanced accuracy on a generator that was not trained on, averaged over generators"),
    "detection_at_1_percent": ("at 1%", "the share of '{positive}' that is caught at 1% false positives"),
    "detection_at_5_percent": ("at 5%", "the share of '{positive}' that is caught at 5% false positives"),
    "calibration_error": ("ECE", "the expected calibration error"),
}
_GENERATORS = {"passes_as_human": "passes as human", "balanced_accuracy": "balanced", LEFT_OUT: "left out"}
_COMPARED = {"balanced_accuracy": "balanced", "auroc": "AUROC", UNSEEN: "unseen", LEFT_OUT: "left out", **_NUMBERS}
_PHOTO_SHORTCUTS = {"photo": "the photo", "photo_ceiling": "the photo at most"}
MOST_CLASSES = 30  # that a table shows


class FigureTable(NamedTuple):
    """A table whose first row is its header, and whose first ``n_names`` columns hold names, not figures."""

    title: str
    rows: list[list[str]]
    n_names: int = 1
    legend: tuple[str, ...] = ()


def as_text(document: Document) -> str:
    """Return all the tables, notes and warnings, for a terminal."""
    paragraphs = [
        lines for table in _all(document) for lines in ([table.title], aligned(table.rows, table.n_names), table.legend)
    ]
    return "\n\n".join("\n".join(lines) for lines in [*paragraphs, *_remarks(document)] if lines)


def as_html(document: Document) -> str:
    """Return the same for a notebook."""

    def paragraph(lines: Sequence[str]) -> str:
        return f"<p>{'<br>'.join(map(escape, lines))}</p>" if lines else ""

    parts = []
    for title, (header, *rows), _, legend in _all(document):
        parts += [paragraph([title]), pd.DataFrame(rows, columns=header).to_html(index=False), paragraph(legend)]
    return "\n".join([*parts, *map(paragraph, _remarks(document))])


def _all(document: Document) -> list[FigureTable]:
    return [scores(document), evidence(document), *classes(document), *generators(document), *comparisons(document)]


def _remarks(document: Document) -> list[list[str]]:
    best = [winner_sentence(document)] if document["best"]["picked_on"] else []
    return [best, document["notes"], [f"Warning: {warning}" for warning in document["warnings"]]]


def winner_sentence(document: Document) -> str:
    """Return which of several cells is the best, and what score to expect of it."""
    best = document["best"]
    name, _ = ranking_metric(best)
    opening = f"The best of {len(document['results'])} cells is {cell_label(best)}."
    if best[name] is None:
        return f"{opening} Picking it flatters its score, and there are too few groups to correct for that."
    how = "Picked on the val rows and scored on the test rows" if best["test"] else "Corrected for having been picked"
    score = _with_interval(best | {"intervals": {name: best["interval"]}}, name)
    return f"{opening} {how}, its {'mean absolute error' if name == 'mae' else 'balanced accuracy'} is {score}."


def is_best(cell: Figures, document: Document) -> bool:
    return all(cell[key] == document["best"][key] for key in Cell._fields)


def winner(document: Document) -> Figures:
    """Return all the figures of the best cell, on the test rows."""
    return document["best"]["test"] or next(cell for cell in document["results"] if is_best(cell, document))


def scores(document: Document) -> FigureTable:
    """Return the main table: each cell's metrics and their spread over the trials, and then the baseline's."""
    results, baseline, classes = document["results"], document["baseline"], document["classes"]
    binary = len(classes) == 2 and not document["multilabel"]
    metrics = _TWO_CLASSES if binary else _MORE_CLASSES if classes else _NUMBERS
    always = "no label" if document["multilabel"] else f'"{baseline["always"]}"' if classes else "the mean"
    rows = [[*Cell._fields, *metrics.values()]]
    rows += [[*_names(cell, document), *(_with_spread(cell, name) for name in metrics)] for cell in results]
    rows.append(["(baseline)", "", f"always {always}", *(_with_spread(baseline, m) for m in metrics)])
    legend = [] if classes else [f"MAE is the mean absolute error, in the units of '{document['target']}'."]
    if binary:
        legend.append(f"A false positive is '{classes[0]}' called '{classes[1]}'; a false negative, the reverse.")
    if classes:
        positive = document["positive_class"]
        legend.append(
            f"AP: average precision, {'as a mean over the classes' if positive is None else f'of {positive!r}'}."
        )
    if document["multilabel"]:
        legend.append("Accuracy is the share of rows with every label right. The others are means over the labels.")
    if document["best"]["picked_on"]:
        legend.append("* The best cell.")
    if any(cell["approximate"] for cell in results):
        legend.append("~ Approximate: the exact method needs more than `memory` allows.")
    if not all(cell["converged"] for cell in results):
        legend.append("! Stopped at its limit of iterations: raise the judge's max_iter option.")
    return FigureTable(_what_was_tested(document), rows, 3, tuple(legend))


def evidence(document: Document) -> FigureTable:
    """Return the table of how far each cell's score can be trusted. A column that no cell fills is left out."""
    results = document["results"]
    leading = {"balanced_accuracy": "balanced"} if document["classes"] else _NUMBERS
    columns = {header: [_with_interval(cell, name) for cell in results] for name, header in leading.items()}
    legend = []
    for name, (header, meaning) in _EVIDENCE.items():
        if any(cell.get(name) is not None for cell in results):
            columns[header] = [_with_interval(c, name) if name == LEFT_OUT else _plain(c, name) for c in results]
            legend.append(f"{header}: {meaning.format(positive=document['positive_class'])}.")
    if any(cell["shortcuts"] for cell in results):
        columns["shortcut"] = [", ".join(cell["shortcuts"]).replace("_ceiling", "") for cell in results]
    seen, shortcuts = document["seen_captions"], document["shortcuts"]
    if seen and any(seen.values()):
        most = sorted(seen, key=seen.get, reverse=True)[:3]
        legend.append(f"Test captions that were trained on: {', '.join(f'{seen[c]:.1%} of {c!r}' for c in most)}.")
    if shortcuts:
        alone = [f"{_PHOTO_SHORTCUTS.get(name, name)} {s['balanced_accuracy']:.3f}" for name, s in shortcuts.items()]
        legend.append(f"Balanced accuracy of each shortcut alone: {', '.join(alone)}.")
    rows = [[*_names(cell, document), *texts] for cell, *texts in zip(results, *columns.values(), strict=True)]
    title = f"Evidence, with 95% intervals from resampling the scored rows by {document['group']}."
    return FigureTable(title, [[*Cell._fields, *columns], *rows], 3, tuple(legend))


def generators(document: Document) -> list[FigureTable]:
    """Return the table of generators as the best cell judges them, or no table if the rows name none."""
    best = winner(document)
    if not best["generators"]:
        return []
    columns = {name: header for name, header in _GENERATORS.items() if name != LEFT_OUT or best[name] is not None}
    rows = [[each["source"], *(_with_interval(each, name) for name in columns)] for each in ranked_generators(best)]
    judge = f"the best cell: {cell_label(best)}" if len(document["results"]) > 1 else cell_label(best)
    return [FigureTable(f"Generators, as judged by {judge}.", [["source", *columns.values()], *rows])]


def comparisons(document: Document) -> list[FigureTable]:
    """Return a table of differences for each pair of cells that was compared."""
    tables = []
    for pair in document["comparisons"]:
        rows = [[text, _with_interval(pair, key, "+")] for key, text in _COMPARED.items() if pair.get(key) is not None]
        title = f"({cell_label(pair['a'])}) less ({cell_label(pair['b'])}). An interval that holds 0 may be chance."
        tables.append(FigureTable(title, [["figure", "difference"], *rows]))
    return tables


def classes(document: Document) -> list[FigureTable]:
    """Return the best cell's figures for each class, and its confusion matrix. Of many classes, the worst are shown."""
    best = winner(document)
    if "per_class" not in best:
        return []
    names, figures = list(best["per_class"]), list(best["per_class"].values())
    shown = np.sort(np.argsort([each["f1"] or 0 for each in figures], kind="stable")[:MOST_CLASSES])
    legend = (f"The {len(shown)} with the lowest F1, of {len(names):,}.",) if len(shown) < len(names) else ()
    rows = [[names[code], *(_plain(figures[code], key) for key in figures[code])] for code in shown]
    header = [document["target"], "precision", "recall", "F1"]
    tables = [FigureTable(f"Each class's test rows, as judged by {cell_label(best)}.", [header, *rows], 1, legend)]
    if "confusion" in best:
        rows = [[names[code], *(str(best["confusion"][code][called]) for called in shown)] for code in shown]
        header = ["true \\ called", *(names[code] for code in shown)]
        tables.append(FigureTable("Its verdicts on the test rows of all trials.", [header, *rows], 1, legend))
    return tables


def cell_label(cell: Figures) -> str:
    return str(Cell(cell["feature"], cell["pca"], cell["judge"]))


def ranked_generators(cell: Figures) -> list[Figures]:
    """Return a cell's generators, starting with the one that most often passes as human."""
    return sorted(cell["generators"], key=lambda generator: -generator["passes_as_human"])


def _what_was_tested(document: Document) -> str:
    trials = len(document["n_test"])
    if document["test"] or document["split"]:
        chosen = f"of {document['test']}" if document["test"] else f"by the column '{document['split']}'"
        tested = f"{_range(document['n_test'])} {chosen} to test"
        if document["n_val"]:
            tested = f"{_range(document['n_val'])} val rows for this table, with {tested} the best cell alone"
        held_out = f": {_range(document['n_train'])} to train on, and {tested}"
    else:
        held_out = ", a quarter of them held out"
    rows = f"{document['n_rows']:,} rows in {document['n_groups']:,} groups (by {document['group']})"
    spread = f"Mean ± standard deviation of {trials} trials." if trials > 1 else "One trial."
    return f"'{document['target']}' of {rows}{held_out}. {spread}"


def _range(counts: list[int]) -> str:
    return " to ".join(f"{count:,}" for count in sorted({min(counts), max(counts)}))


def _names(cell: Figures, document: Document) -> list[str]:
    marks = (" ~" if cell["approximate"] else "") + ("" if cell["converged"] else " !")
    marks += " *" if document["best"]["picked_on"] and is_best(cell, document) else ""
    return [cell["feature"], str(cell["pca"] or "none"), cell["judge"] + marks]


def number(value: float, name: str, sign: str = "") -> str:
    """Return a metric's value as text. An error is in the target's units, however small they are."""
    return f"{value:{sign}.3g}" if name == "mae" and abs(value) < 0.1 else f"{value:{sign},.3f}"


def _plain(figures: Figures, name: str, sign: str = "") -> str:
    return "-" if figures[name] is None else number(figures[name], name, sign)


def _with_spread(figures: Figures, name: str) -> str:
    spread = figures["std"][name]
    return _plain(figures, name) + ("" if spread is None else f" ±{number(spread, name)}")


def _with_interval(figures: Figures, name: str, sign: str = "") -> str:
    bounds = figures["intervals"][name]
    ends = ", ".join(number(bound, name, sign) for bound in bounds or ())
    return _plain(figures, name, sign) + (f" [{ends}]" if ends else "")
