"""An evaluation's tables and their legends, which the terminal, a notebook and the HTML report all show.

The functions take ``document``, which is the evaluation as its JSON holds it.
"""

from collections.abc import Callable, Iterable, Sequence
from html import escape
from itertools import compress
from typing import NamedTuple

import numpy as np
import pandas as pd

from embedstore._io.text_tables import aligned

from ._evidence import LEFT_OUT, UNSEEN, ranking_metric
from ._fitting import Cell
from ._metrics import Figures

# Each metric's header, and what a legend says of it.
_COLUMNS = {
    "balanced_accuracy": ("balanced", ""),
    "false_positive_rate": ("false pos", "the share of the other class that is called the positive one"),
    "false_negative_rate": ("false neg", "the share of the positive class that is missed"),
    "macro_f1": ("macro-F1", ""),
    "auroc": ("AUROC", ""),
    "average_precision": ("AP", "the average precision of the positive class, or without one its mean over all"),
    "r2": ("R²", ""),
    "mae": ("MAE", "the mean absolute error, in the target's units"),
    "spearman": ("Spearman", ""),
    UNSEEN: ("unseen", "balanced accuracy on captions whose text is not in the training rows"),
    LEFT_OUT: ("left out", "balanced accuracy on a generator that was not trained on"),
    "detection_at_1_percent": ("at 1%", "the share of the positive class that is caught at 1% false positives"),
    "detection_at_5_percent": ("at 5%", "the share of the positive class that is caught at 5% false positives"),
    "calibration_error": ("ECE", "the expected calibration error"),
    "passes_as_human": ("passes as human", ""),
    "f1": ("F1", ""),
}
_MARKS = {
    "~": "Approximate: the exact method needs more than `memory` allows.",
    "!": "Stopped at its limit of iterations: raise the judge's max_iter option.",
    "*": "The best cell.",
}
_LEADING = ("balanced_accuracy", "r2", "mae", "spearman")
_MOST_CLASSES = 30  # that a table shows


class FigureTable(NamedTuple):
    """A table whose first row is its header, and whose first ``n_names`` columns hold names, not figures."""

    title: str
    rows: list[list[str]]
    n_names: int = 1
    legend: Sequence[str] = ()


def as_text(document: Figures) -> str:
    """Return all the tables, notes and warnings, for a terminal."""
    return "\n\n".join(_laid_out(document, "\n".join, lambda table: "\n".join(aligned(table.rows, table.n_names))))


def as_html(document: Figures) -> str:
    """Return the same for a notebook."""

    def grid(table: FigureTable) -> str:
        return pd.DataFrame(table.rows[1:], columns=table.rows[0]).to_html(index=False)

    return "\n".join(_laid_out(document, lambda lines: f"<p>{'<br>'.join(map(escape, lines))}</p>", grid))


def _laid_out(
    document: Figures, paragraph: Callable[[Sequence[str]], str], grid: Callable[[FigureTable], str]
) -> Iterable[str]:
    for table in (scores(document), evidence(document), *details(document), *generators(document)):
        yield from (paragraph([table.title]), grid(table), *([paragraph(table.legend)] if table.legend else []))
    best = [winner_sentence(document)] if document["best"]["picked_on"] else []
    remarks = [best, document["notes"], [f"Warning: {warning}" for warning in document["warnings"]]]
    yield from (paragraph(lines) for lines in remarks if lines)


def winner_sentence(document: Figures) -> str:
    """Return which of several cells is the best, and what score to expect of it."""
    best = document["best"]
    name, _ = ranking_metric(best)
    opening = f"The best of {len(document['results'])} cells is {cell_label(best)}."
    if best[name] is None:
        return f"{opening} Picking it flatters its score, and there are too few groups to correct for that."
    how = "Picked on the val rows and scored on the test rows" if best["test"] else "Corrected for having been picked"
    score = _with_interval(best | {"intervals": {name: best["interval"]}}, name)
    return f"{opening} {how}, its {'mean absolute error' if name == 'mae' else 'balanced accuracy'} is {score}."


def is_best(cell: Figures, document: Figures) -> bool:
    return all(cell[key] == document["best"][key] for key in Cell._fields)


def winner(document: Figures) -> Figures:
    """Return all the figures of the best cell, on the test rows."""
    return document["best"]["test"] or next(cell for cell in document["results"] if is_best(cell, document))


def scores(document: Figures) -> FigureTable:
    """Return the main table: each cell's metrics and their spread over the trials, and then the baseline's."""
    results, baseline, positive = document["results"], document["baseline"], document["positive_class"]
    always = "no label" if document["multilabel"] else f'"{baseline["always"]}"' if document["classes"] else "the mean"
    names = [*_cell_names(document), ["(baseline)", "", f"always {always}"]]
    binary = len(document["classes"]) == 2 and not document["multilabel"]
    errors = ["false_positive_rate", "false_negative_rate"] if binary else ["macro_f1"]
    columns = dict.fromkeys(["accuracy", *_LEADING, *errors, "auroc", "average_precision"], _with_spread)
    legend = [f"{mark} {text}" for mark, text in _MARKS.items() if any(mark in _marks(c, document) for c in results)]
    if positive is not None:
        legend.append(f"The positive class is {positive!r}.")
    if document["multilabel"]:
        legend.append("Accuracy is the share of rows with every label right. The others are means over the labels.")
    return _table(_what_was_tested(document), names, [*results, baseline], columns, legend)


def evidence(document: Figures) -> FigureTable:
    """Return the table of how far each cell's score can be trusted."""
    results, seen, legend = document["results"], document["seen_captions"], []
    if seen and any(seen.values()):
        most = sorted(seen, key=seen.get, reverse=True)[:3]
        legend.append(f"Test captions that were trained on: {', '.join(f'{seen[c]:.1%} of {c!r}' for c in most)}.")
    if alone := [f"{name} {each['balanced_accuracy']:.3f}" for name, each in document["shortcuts"].items()]:
        legend.append(f"Balanced accuracy of each shortcut alone: {', '.join(alone).replace('_ceiling', ' at most')}.")
    columns: dict[str, Callable] = dict.fromkeys([*_LEADING, LEFT_OUT], _with_interval)
    columns |= dict.fromkeys([UNSEEN, "detection_at_1_percent", "detection_at_5_percent", "calibration_error"], _plain)
    columns["shortcut"] = lambda cell, _: ", ".join(cell["shortcuts"]).replace("_ceiling", "")
    title = f"Evidence, with 95% intervals from resampling the scored rows by {document['group']}."
    lines = [cell | {"shortcut": cell["shortcuts"] or None} for cell in results]
    return _table(title, _cell_names(document), lines, columns, legend)


def details(document: Figures) -> Iterable[FigureTable]:
    """Yield the best cell's figures for each class and its confusion matrix, and the differences between cells."""
    if per_class := (best := winner(document)).get("per_class"):
        names, figures = list(per_class), list(per_class.values())
        shown = np.sort(np.argsort([each["f1"] or 0 for each in figures], kind="stable")[:_MOST_CLASSES])
        legend = [f"The {len(shown)} with the lowest F1, of {len(names):,}."] if len(shown) < len(names) else []
        title, first = f"Each class's test rows, as judged by {cell_label(best)}.", [[names[code]] for code in shown]
        columns = dict.fromkeys(figures[0], _plain)
        yield _table(title, [[document["target"]], *first], [figures[code] for code in shown], columns, legend)
        if "confusion" in best:
            rows = [[names[code], *(str(best["confusion"][code][called]) for called in shown)] for code in shown]
            header = ["true \\ called", *(names[code] for code in shown)]
            yield FigureTable("Its verdicts on the test rows of all trials.", [header, *rows], 1, legend)
    signed = dict.fromkeys([*_LEADING, "auroc", UNSEEN, LEFT_OUT], lambda pair, name: _with_interval(pair, name, "+"))
    for pair in document["comparisons"]:
        title = f"({cell_label(pair['a'])}) less ({cell_label(pair['b'])}). An interval that holds 0 may be chance."
        yield _table(title, [[""], ["difference"]], [pair], signed)._replace(legend=())


def generators(document: Figures) -> Iterable[FigureTable]:
    """Yield the table of generators as the best cell judges them, if the rows name any."""
    if ranked := ranked_generators(best := winner(document)):
        names = [["source"], *([each["source"]] for each in ranked)]
        columns = dict.fromkeys(["passes_as_human", "balanced_accuracy", LEFT_OUT], _with_interval)
        yield _table(f"Generators, as judged by {cell_label(best)}.", names, ranked, columns)


def cell_label(cell: Figures) -> str:
    return str(Cell(cell["feature"], cell["pca"], cell["judge"]))


def ranked_generators(cell: Figures) -> list[Figures]:
    """Return a cell's generators, starting with the one that most often passes as human."""
    return sorted(cell["generators"], key=lambda generator: -generator["passes_as_human"])


def _table(
    title: str, names: list[list[str]], lines: list[Figures], columns: dict[str, Callable], legend: Sequence[str] = ()
) -> FigureTable:
    """Return a table of ``names``, header first, beside each metric that a line has, as ``columns`` writes it."""
    shown = {m: _COLUMNS.get(m, (m, "")) for m in columns if any(line.get(m) is not None for line in lines)}
    texts = [[header for header, _ in shown.values()], *([columns[m](line, m) for m in shown] for line in lines)]
    meanings = [f"{header}: {meaning}." for header, meaning in shown.values() if meaning]
    return FigureTable(title, [a + b for a, b in zip(names, texts, strict=True)], len(names[0]), [*legend, *meanings])


def _what_was_tested(document: Figures) -> str:
    def count(key: str) -> str:
        return " to ".join(f"{n:,}" for n in sorted({min(document[key]), max(document[key])}))

    held_out, trials = ", a quarter of them held out", len(document["n_test"])
    if document["test"] or document["split"]:
        chosen = f"of {document['test']}" if document["test"] else f"by the column '{document['split']}'"
        tested = f"{count('n_test')} {chosen} to test"
        if document["n_val"]:
            tested = f"{count('n_val')} val rows for this table, with {tested} the best cell alone"
        held_out = f": {count('n_train')} to train on, and {tested}"
    rows = f"{document['n_rows']:,} rows in {document['n_groups']:,} groups (by {document['group']})"
    spread = f"Mean ± standard deviation of {trials} trials." if trials > 1 else "One trial."
    return f"'{document['target']}' of {rows}{held_out}. {spread}"


def _cell_names(document: Figures) -> list[list[str]]:
    names = [[c["feature"], str(c["pca"] or "none"), c["judge"] + _marks(c, document)] for c in document["results"]]
    return [list(Cell._fields), *names]


def _marks(cell: Figures, document: Figures) -> str:
    applies = cell["approximate"], not cell["converged"], document["best"]["picked_on"] and is_best(cell, document)
    return "".join(f" {mark}" for mark in compress(_MARKS, applies))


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
