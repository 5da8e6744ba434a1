"""An evaluation's tables and sentences, which the terminal and the report both show.

Each function takes ``document``, which is what the JSON holds.

An evaluation as text.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from .evidence import LEFT_OUT, UNSEEN
from .fitting import Cell
from .metrics import Figures

Document = dict[str, Any]

_TWO_CLASSES = {
    "accuracy": "accuracy",
    "balanced_accuracy": "balanced",
    "false_positive_rate": "false pos",
    "false_negative_rate": "false neg",
    "auroc": "AUROC",
}
_MORE_CLASSES = {"accuracy": "accuracy", "balanced_accuracy": "balanced", "macro_f1": "macro-F1", "auroc": "AUROC"}
_EVIDENCE = {
    UNSEEN: ("unseen", "balanced accuracy on captions whose text is not in the training rows"),
    LEFT_OUT: ("left out", "balanced accuracy on a generator that was not trained on, averaged over generators"),
    "detection_at_1_percent": ("at 1%", "the share of '{positive}' that is caught at 1% false positives"),
    "detection_at_5_percent": ("at 5%", "the share of '{positive}' that is caught at 5% false positives"),
    "calibration_error": ("ECE", "the expected calibration error"),
}
_COMPARED = {"balanced_accuracy": "balanced", "auroc": "AUROC", UNSEEN: "unseen", LEFT_OUT: "left out"}
_SHORTCUTS = {
    "length": "length",
    "formatting": "formatting",
    "photo": "the photo",
    "photo_ceiling": "the photo at most",
}
_APPROXIMATE = "~ Approximate: the exact method needs more than --memory allows."
_UNCONVERGED = "! Stopped at its limit of iterations: raise the judge's max_iter option."


class Section(NamedTuple):
    """A table whose first row is its header, and whose first ``n_names`` columns hold names, not figures."""

    title: str
    rows: list[list[str]]
    n_names: int
    legend: list[str]


def best_cell(document: Document) -> Figures:
    return max(document["results"], key=lambda cell: cell["balanced_accuracy"])


def cell_of(figures: Figures) -> Cell:
    return Cell(*(figures[key] for key in Cell._fields))


def described(figures: Figures) -> str:
    return f"{figures['feature']}, pca {figures['pca'] or 'none'}, {figures['judge']}"


def scores(document: Document) -> Section:
    results, baseline, classes = document["results"], document["baseline"], document["classes"]
    metrics = _TWO_CLASSES if len(classes) == 2 else _MORE_CLASSES
    rows = [[*Cell._fields, *metrics.values()]]
    rows += [[*_names(cell), *(_with_spread(cell, name) for name in metrics)] for cell in results]
    rows.append(["(baseline)", "", f'always "{baseline["always"]}"', *(_with_spread(baseline, m) for m in metrics)])
    errors = f"A false positive is '{classes[0]}' called '{classes[1]}'; a false negative, the reverse."
    legend = [errors] * (len(classes) == 2)
    legend += [_APPROXIMATE] * any(cell["approximate"] for cell in results)
    legend += [_UNCONVERGED] * any(not cell["converged"] for cell in results)
    return Section(_setting(document), rows, 3, legend)


def evidence(document: Document) -> Section:
    results = document["results"]
    shown = {name: words for name, words in _EVIDENCE.items() if any(cell[name] is not None for cell in results)}
    columns: dict[str, Callable[[Figures], str]] = {"balanced": partial(_with_interval, name="balanced_accuracy")}
    for name, (header, _) in shown.items():
        columns[header] = partial(_with_interval if name == LEFT_OUT else _plain, name=name)
    if any(cell["shortcuts"] for cell in results):
        columns["shortcut"] = lambda cell: ", ".join(name.removesuffix("_ceiling") for name in cell["shortcuts"])
    rows = [[*Cell._fields, *columns], *([*_names(c), *(show(c) for show in columns.values())] for c in results)]
    legend = [f"{header}: {meaning.format(positive=document['positive_class'])}." for header, meaning in shown.values()]
    if (seen := document["seen_captions"]) and any(seen.values()):
        most = sorted(seen, key=seen.get, reverse=True)[:3]
        legend.append(f"Test captions that were trained on: {', '.join(f'{seen[c]:.1%} of {c!r}' for c in most)}.")
    if alone := [f"{_SHORTCUTS[name]} {of['balanced_accuracy']:.3f}" for name, of in document["shortcuts"].items()]:
        legend.append(f"Balanced accuracy of each shortcut alone: {', '.join(alone)}.")
    return Section(
        f"Evidence, with 95% intervals from resampling the test rows by {document['group']}.", rows, 3, legend
    )


def ranked_generators(cell: Figures) -> list[Figures]:
    return sorted(cell["generators"], key=lambda generator: -generator["passes_as_human"])


def generators(document: Document) -> list[Section]:
    best = best_cell(document)
    columns = {"passes_as_human": "passes as human", "balanced_accuracy": "balanced"}
    columns |= {LEFT_OUT: "left out"} if best[LEFT_OUT] is not None else {}
    rows = [[each["source"], *(_with_interval(each, name) for name in columns)] for each in ranked_generators(best)]
    title = f"Generators, as judged by {'the best cell: ' * (len(document['results']) > 1)}{described(best)}."
    return [Section(title, [["source", *columns.values()], *rows], 1, [])] if rows else []


def comparisons(document: Document) -> list[Section]:
    return [
        Section(
            f"({described(pair['a'])}) less ({described(pair['b'])}). An interval that holds 0 may be chance.",
            [
                ["figure", "difference"],
                *(
                    [words, _with_interval(pair, key, "+")]
                    for key, words in _COMPARED.items()
                    if pair.get(key) is not None
                ),
            ],
            1,
            [],
        )
        for pair in document["comparisons"]
    ]


def confusions(document: Document, cells: list[Figures]) -> list[Section]:
    classes = document["classes"]
    return [
        Section(
            f"{described(cell)}: test rows of all trials",
            [
                ["true \\ called", *classes],
                *([c, *map(str, n)] for c, n in zip(classes, cell["confusion"], strict=True)),
            ],
            1,
            [],
        )
        for cell in cells
        if len(classes) > 2
    ]


def _setting(document: Document) -> str:
    trials = len(document["n_test"])
    if document["test"] or document["split"]:
        chosen = f"of {document['test']}" if document["test"] else f"by the column '{document['split']}'"
        held_out = f": {_counts(document['n_train'])} to train on, and {_counts(document['n_test'])} {chosen} to test"
    else:
        held_out = ", a quarter of them held out"
    return (
        f"'{document['target']}' of {document['n_rows']:,} rows in {document['n_groups']:,} groups "
        f"(by {document['group']}){held_out}. "
        + (f"Mean ± standard deviation of {trials} trials." if trials > 1 else "One trial.")
    )


def _counts(counts: list[int]) -> str:
    return " to ".join(f"{count:,}" for count in sorted({min(counts), max(counts)}))


def _names(cell: Figures) -> list[str]:
    judge = cell["judge"] + " ~" * cell["approximate"] + " !" * (not cell["converged"])
    return [cell["feature"], str(cell["pca"] or "none"), judge]


def _plain(figures: Figures, name: str, sign: str = "") -> str:
    return "-" if figures[name] is None else f"{figures[name]:{sign}.3f}"


def _with_spread(figures: Figures, name: str) -> str:
    spread = figures["std"][name]
    return _plain(figures, name) + ("" if spread is None else f" ±{spread:.3f}")


def _with_interval(figures: Figures, name: str, sign: str = "") -> str:
    bounds = figures["intervals"][name]
    return _plain(figures, name, sign) + ("" if bounds is None else f" [{bounds[0]:{sign}.3f}, {bounds[1]:{sign}.3f}]")


def format_table(document: Document) -> str:
    """``document`` is what the JSON holds."""
    tables = [
        scores(document),
        *confusions(document, document["results"]),
        evidence(document),
        *generators(document),
        *comparisons(document),
    ]
    paragraphs = [lines for table in tables for lines in ([table.title], _aligned(table), table.legend)]
    paragraphs += [document["notes"], [f"Warning: {warning}" for warning in document["warnings"]]]
    return "\n\n".join("\n".join(lines) for lines in paragraphs if lines)


def _aligned(table: Section) -> list[str]:
    """Names flush left, and figures flush right."""
    widths = [max(map(len, column)) for column in zip(*table.rows, strict=True)]
    return [
        "  ".join(
            text.ljust(widths[i]) if i < table.n_names else text.rjust(widths[i]) for i, text in enumerate(row)
        ).rstrip()
        for row in table.rows
    ]
