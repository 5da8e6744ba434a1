"""An evaluation as text."""

from typing import Any

from .metrics import Figures

_TWO_CLASSES = {
    "accuracy": "accuracy",
    "balanced_accuracy": "balanced",
    "false_positive_rate": "false pos",
    "false_negative_rate": "false neg",
    "auroc": "AUROC",
}
_MORE_CLASSES = {
    "accuracy": "accuracy",
    "balanced_accuracy": "balanced",
    "macro_f1": "macro-F1",
    "auroc": "AUROC",
}
_APPROXIMATE = "~ Approximate: the exact method needs more than --memory allows."
_UNCONVERGED = "! Stopped at its limit of iterations: raise the judge's max_iter option."


def format_table(document: dict[str, Any]) -> str:
    """``document`` is what the JSON holds."""
    results, baseline, classes = document["results"], document["baseline"], document["classes"]
    metrics = _TWO_CLASSES if len(classes) == 2 else _MORE_CLASSES
    trials = len(baseline["trials"])

    rows = [["feature", "pca", "judge", *metrics.values()]]
    for cell in results:
        judge = cell["judge"] + " ~" * cell["approximate"] + " !" * (not cell["converged"])
        rows.append([cell["feature"], str(cell["pca"] or "none"), judge, *(_figure(cell, m) for m in metrics)])
    rows.append(["(baseline)", "", f'always "{baseline["always"]}"', *(_figure(baseline, m) for m in metrics)])

    lines = [
        f"'{document['target']}' of {document['n_rows']:,} rows in {document['n_groups']:,} groups "
        f"(by {document['group']}), a quarter of them held out. "
        + (f"Mean ± standard deviation of {trials} trials." if trials > 1 else "One trial."),
        "",
        *_aligned(rows, 3),
        "",
    ]
    if len(classes) == 2:
        lines.append(f"A false positive is '{classes[0]}' called '{classes[1]}'; a false negative, the reverse.")
    else:
        for cell in results:
            counts = [[name, *map(str, row)] for name, row in zip(classes, cell["confusion"], strict=True)]
            title = f"{cell['feature']}, pca {cell['pca'] or 'none'}, {cell['judge']}: test rows of all trials"
            lines += [title, *_aligned([["true \\ called", *classes], *counts], 1), ""]
    lines += [_APPROXIMATE] * any(cell["approximate"] for cell in results)
    lines += [_UNCONVERGED] * any(not cell["converged"] for cell in results)
    return "\n".join([*lines, *document["notes"]]).rstrip()


def _figure(figures: Figures, metric: str) -> str:
    spread = figures["std"][metric]
    return f"{figures[metric]:.3f}" + ("" if spread is None else f" ±{spread:.3f}")


def _aligned(rows: list[list[str]], n_left: int) -> list[str]:
    """The first ``n_left`` columns flush left, and the others flush right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join(text.ljust(widths[i]) if i < n_left else text.rjust(widths[i]) for i, text in enumerate(row))
        for row in rows
    ]
