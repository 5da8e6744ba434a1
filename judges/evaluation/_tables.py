"""An evaluation's tables and their legends, which the terminal and the HTML report both show.

The functions take ``document``, which is the evaluation as its JSON holds it.
"""

from typing import NamedTuple

from embedstore._io.text_tables import aligned

from ._document import Document
from ._evidence import LEFT_OUT, UNSEEN
from ._fitting import Cell
from ._metrics import Figures

# For each table, the header of each metric's column.
_TWO_CLASSES = {
    "accuracy": "accuracy",
    "balanced_accuracy": "balanced",
    "false_positive_rate": "false pos",
    "false_negative_rate": "false neg",
    "auroc": "AUROC",
}
_MORE_CLASSES = {"accuracy": "accuracy", "balanced_accuracy": "balanced", "macro_f1": "macro-F1", "auroc": "AUROC"}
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


class FigureTable(NamedTuple):
    """A table whose first row is its header, and whose first ``n_names`` columns hold names, not figures."""

    title: str
    rows: list[list[str]]
    n_names: int = 1
    legend: tuple[str, ...] = ()


def as_text(document: Document) -> str:
    """Return all the tables, notes and warnings, for a terminal."""
    tables = [
        scores(document),
        *confusions(document, document["results"]),
        evidence(document),
        *generators(document),
        *comparisons(document),
    ]
    paragraphs = [
        lines for table in tables for lines in ([table.title], aligned(table.rows, table.n_names), table.legend)
    ]
    paragraphs += [document["notes"], [f"Warning: {warning}" for warning in document["warnings"]]]
    return "\n\n".join("\n".join(lines) for lines in paragraphs if lines)


def scores(document: Document) -> FigureTable:
    """Return the main table: each cell's metrics and their spread over the trials, and then the baseline's."""
    results, baseline, classes = document["results"], document["baseline"], document["classes"]
    metrics = {0: _NUMBERS, 2: _TWO_CLASSES}.get(len(classes), _MORE_CLASSES)
    always = f'always "{baseline["always"]}"' if classes else "always the mean"
    rows = [[*Cell._fields, *metrics.values()]]
    rows += [[*_names(cell), *(_with_spread(cell, name) for name in metrics)] for cell in results]
    rows.append(["(baseline)", "", always, *(_with_spread(baseline, m) for m in metrics)])
    legend = [] if classes else [f"MAE is the mean absolute error, in the units of '{document['target']}'."]
    if len(classes) == 2:
        legend.append(f"A false positive is '{classes[0]}' called '{classes[1]}'; a false negative, the reverse.")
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
    rows = [[*_names(cell), *texts] for cell, *texts in zip(results, *columns.values(), strict=True)]
    title = f"Evidence, with 95% intervals from resampling the test rows by {document['group']}."
    return FigureTable(title, [[*Cell._fields, *columns], *rows], 3, tuple(legend))


def generators(document: Document) -> list[FigureTable]:
    """Return the table of generators as the best cell judges them, or no table if the rows name none."""
    best = max(document["results"], key=merit)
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


def confusions(document: Document, cells: list[Figures]) -> list[FigureTable]:
    """Return each cell's confusion matrix, or none for two classes, whose error rates say the same."""
    classes, tables = document["classes"], []
    if len(classes) > 2:
        for cell in cells:
            rows = [[name, *map(str, counts)] for name, counts in zip(classes, cell["confusion"], strict=True)]
            tables.append(
                FigureTable(f"{cell_label(cell)}: test rows of all trials", [["true \\ called", *classes], *rows])
            )
    return tables


def merit(cell: Figures) -> float:
    """Return the figure by which cells are ranked, highest first."""
    return -cell["mae"] if "mae" in cell else cell["balanced_accuracy"]


def cell_label(cell: Figures) -> str:
    return f"{cell['feature']}, pca {cell['pca'] or 'none'}, {cell['judge']}"


def ranked_generators(cell: Figures) -> list[Figures]:
    """Return a cell's generators, starting with the one that most often passes as human."""
    return sorted(cell["generators"], key=lambda generator: -generator["passes_as_human"])


def _what_was_tested(document: Document) -> str:
    trials = len(document["n_test"])
    if document["test"] or document["split"]:
        chosen = f"of {document['test']}" if document["test"] else f"by the column '{document['split']}'"
        held_out = f": {_range(document['n_train'])} to train on, and {_range(document['n_test'])} {chosen} to test"
    else:
        held_out = ", a quarter of them held out"
    rows = f"{document['n_rows']:,} rows in {document['n_groups']:,} groups (by {document['group']})"
    spread = f"Mean ± standard deviation of {trials} trials." if trials > 1 else "One trial."
    return f"'{document['target']}' of {rows}{held_out}. {spread}"


def _range(counts: list[int]) -> str:
    return " to ".join(f"{count:,}" for count in sorted({min(counts), max(counts)}))


def _names(cell: Figures) -> list[str]:
    marks = (" ~" if cell["approximate"] else "") + ("" if cell["converged"] else " !")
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
