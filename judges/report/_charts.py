"""The report's charts, drawn by Matplotlib as inline SVG in which every label stays plain text.

A chart's legend is left to the HTML, which can wrap a long name.
"""

import io
import re
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
from markupsafe import Markup
from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from sklearn.metrics import roc_curve

from embedstore._arrays.lazy import LazyFeature
from embedstore.pca._gram import gram_matrix, pca_scores

from ..evaluation._evidence import Evidence, pooled_calibration
from ..evaluation._metrics import Figures, one_against_rest
from ..evaluation._study import Study
from ..evaluation._tables import cell_label, ranked_generators
from ..training._target import Task

# A colour has one meaning in the whole page. The judges' are told apart by the colour-blind too, and classes by shape.
JUDGE_COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9"]
# Each class's colour, Matplotlib's marker, and the same shape as a character.
CLASS_MARKS = [
    ("#1d232b", "o", "●"),
    ("#9333ea", "^", "▲"),
    ("#8a9a00", "s", "■"),
    ("#7a4a21", "D", "◆"),
    ("#b0003a", "v", "▼"),
    ("#2c5f5a", "P", "✚"),
]
GREY = "#8b939c"
MOST_BARS = 30
LONGEST_LABEL = 24
MOST_POINTS = 1000
WORKSPACE = 64_000_000  # bytes, for the scatter's Gram matrices
_RATES = np.linspace(0, 1, 201) ** 2  # dense where false positives are rare
_DRAWING = threading.RLock()  # Matplotlib has one style for the whole process
_STYLE = {
    "text.parse_math": False,  # a name may hold dollar signs
    "svg.fonttype": "none",
    "svg.hashsalt": "embedstore",
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e9ecef",
}


class KeyEntry(NamedTuple):
    """A line of a chart's legend."""

    colour: str
    text: str
    symbol: str = "▬"


class Chart(NamedTuple):
    title: str
    svg: Markup
    key: list[KeyEntry]
    remark: str


@contextmanager
def chart_style() -> Iterator[None]:
    """Draw in the report's style, whatever the user's own Matplotlib settings are."""
    with _DRAWING, style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not")  # the browser has fonts
        yield


def of_cells(ranked: list[Evidence], study: Study) -> list[Chart | None]:
    """Draw the charts that suit the target. Cells that differ only in PCA size are one judge, and have one colour."""
    target, feature = study.target, ranked[0].cell.feature
    if target.task is Task.NUMBER:
        return [_against_truth(ranked[0], target.column)]
    names = list(dict.fromkeys((each.cell.feature, each.cell.judge) for each in ranked))
    judges = {
        colour: [each for each in ranked if (each.cell.feature, each.cell.judge) == name]
        for colour, name in zip(JUDGE_COLOURS, names, strict=False)
    }
    best_of = f" The best {len(judges)} of {len(names)} judges." if len(names) > len(judges) else ""
    positive = target.names[1] if target.is_binary else None
    roc = _roc(judges, positive, best_of)
    if target.task is Task.LABELS:
        return [roc, _by_pca_size(judges, 2)]
    scatter = _scatter(study.read(feature), target.y, target.names, feature, study.seed)
    return [roc, _calibration(judges, positive), _by_pca_size(judges, study.n_classes), scatter]


def _roc(judges: dict[str, list[Evidence]], positive: str | None, remark: str) -> Chart:
    """Draw each judge at its best PCA size. ``positive`` is the second class, if there are two."""
    axes, key = _unit_square("false positive rate", "true positive rate"), list[KeyEntry]()
    for colour, (cell, *_) in judges.items():
        problems = [each for trial in cell.trials for each in one_against_rest(trial.split.truth, trial.scores)]
        curves = [np.interp(_RATES, *roc_curve(own, scores)[:2]) for own, scores in problems if 0 < own.mean() < 1]
        axes.plot([0, *_RATES], [0, *np.mean(curves, axis=0)], color=colour, zorder=9 - len(key))
        key.append(KeyEntry(colour, f"{cell_label(cell.figures)}: AUROC {cell.figures['auroc']:.3f}"))
    subject = f"Catching '{positive}'" if positive else "Each class against the rest"
    return chart("ROC curves", axes, key, f"{subject}, averaged over the trials.{remark}")


def _calibration(judges: dict[str, list[Evidence]], positive: str | None) -> Chart:
    """Draw the calibration curves of the same judges."""
    axes, key = _unit_square("probability given", "how often it came true"), list[KeyEntry]()
    for colour, (cell, *_) in judges.items():
        if curve := pooled_calibration(cell.trials):
            axes.plot(curve.predicted, curve.observed, "o-", color=colour, markersize=4, zorder=9 - len(key))
            key.append(KeyEntry(colour, f"{cell_label(cell.figures)}: ECE {cell.figures['calibration_error']:.3f}"))
    subject = f"'{positive}'" if positive else "the class predicted"
    remark = f"The probability of {subject}, at even odds. A judge on the diagonal means what it says."
    return chart("Calibration", axes, key, remark if key else "There are too few groups to calibrate on.")


def _by_pca_size(judges: dict[str, list[Evidence]], n_classes: int) -> Chart | None:
    """Draw balanced accuracy against PCA size, or nothing if there is only one size."""
    sizes = sorted({each.cell.pca for cells in judges.values() for each in cells}, key=lambda size: size or np.inf)
    if len(sizes) == 1:
        return None
    axes, key = new_axes("PCA components", "balanced accuracy"), list[KeyEntry]()
    for colour, cells in judges.items():
        tested = [each.figures for size in sizes for each in cells if each.cell.pca == size]
        places = np.array([sizes.index(cell["pca"]) for cell in tested]) + 0.06 * (len(key) - (len(judges) - 1) / 2)
        axes.plot(places, [cell["balanced_accuracy"] for cell in tested], "o-", color=colour, markersize=4)
        axes.vlines(places, *_bounds(tested, "balanced_accuracy"), color=colour, linewidth=1)
        key.append(KeyEntry(colour, f"{tested[0]['feature']}, {tested[0]['judge']}"))
    axes.axhline(1 / n_classes, color=GREY, linestyle=":")
    axes.set_xticks(range(len(sizes)), [str(size or "no PCA") for size in sizes])
    axes.set_xlim(-0.5, len(sizes) - 0.5)
    return chart("Accuracy against PCA size", axes, key, "With 95% intervals; the dotted line is chance.")


def _scatter(X: LazyFeature, codes: np.ndarray, classes: list[str], feature: str, seed: int) -> Chart:
    """Draw a sample of rows, marked by their classes ``codes``. Rare classes are grey once the marks run out."""
    axes, (rows, points) = new_axes("first component", "second component"), sample_in_two_dimensions(X, seed)
    commonest = np.sort(np.argsort(-np.bincount(codes), kind="stable")[: len(CLASS_MARKS)])
    kinds = [(classes[code], codes[rows] == code, mark) for code, mark in zip(commonest, CLASS_MARKS, strict=False)]
    if len(classes) > len(commonest):
        kinds.append(("other classes", ~np.isin(codes[rows], commonest), (GREY, "o", "●")))
    for _, own, (colour, marker, _) in kinds:  # the smaller class is drawn over the larger
        x, y = points[own].T
        axes.scatter(x, y, s=14, c=colour, marker=marker, alpha=0.6, linewidths=0, zorder=3 - own.mean())
    axes.set(xticks=[], yticks=[])
    key = [KeyEntry(colour, name, symbol) for name, _, (colour, _, symbol) in kinds]
    evened = " Each part of a join is given the same variance." if len(X.parts()) > 1 else ""
    return chart("PCA scatter", axes, key, f"{len(points):,} rows of {feature}.{evened}")


def _against_truth(cell: Evidence, target: str) -> Chart:
    """Draw the numbers that a cell predicted in the first trial against the true ones."""
    axes, trial = new_axes(f"true {_shortened(target)}", "predicted"), cell.trials[0]
    rows = np.random.default_rng(0).permutation(len(trial.predicted))[:MOST_POINTS]
    truth = trial.split.truth[rows]
    axes.scatter(truth, trial.predicted[rows], s=12, color=JUDGE_COLOURS[0], alpha=0.6, linewidths=0)
    axes.axline((truth[0], truth[0]), slope=1, color=GREY, linestyle=":")
    remark = f"{len(rows):,} test rows of the first trial, by the best cell. On the dotted line it is right."
    return chart("Predictions against the truth", axes, [], remark)


def generators(cell: Figures) -> Chart:
    """Draw a bar for each generator: the share of its captions that the best cell calls human."""
    ranked = ranked_generators(cell)[:MOST_BARS]
    axes, places = bar_axes("share that passes as human", "", [each["source"] for each in ranked]), range(len(ranked))
    axes.barh(places, [each["passes_as_human"] for each in ranked], 0.62, color=JUDGE_COLOURS[0])
    axes.hlines(places, *_bounds(ranked, "passes_as_human"), color="#1d232b", linewidth=1)
    axes.set_xlim(0, max(0.1, axes.get_xlim()[1]))
    remark = f"The first {len(ranked)} of {len(cell['generators'])}, with 95% intervals."
    return chart("Generators ranked", axes, [KeyEntry(JUDGE_COLOURS[0], cell_label(cell))], remark)


def sample_in_two_dimensions(X: LazyFeature, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Return a random sample of rows, and their first two principal components, for the scatter chart alone.

    Each part of a join is given the same variance.
    """
    rows = np.random.default_rng([seed, 5]).permutation(len(X))[:MOST_POINTS]
    total = np.zeros((len(rows), len(rows)))
    for part in X.take(rows).parts():
        gram = gram_matrix(part, WORKSPACE)
        variance = gram.diagonal().mean() - gram.mean()
        if variance > 1e-12 * gram.mean():  # a view's separator has none
            total += gram / variance
    return rows, pca_scores(total, np.arange(len(rows)), 2)


def chart(title: str, axes: Axes, key: list[KeyEntry], remark: str) -> Chart:
    """Return the finished chart. Its SVG scales with its box, and a screen reader calls it by its title."""
    figure, text = axes.get_figure(root=True), io.StringIO()
    assert figure is not None
    figure.savefig(text, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
    # Every figure numbers its groups alike, and ids must not repeat in a page.
    drawing = re.sub(r'<g id="\w+"', "<g", text.getvalue().partition("<svg")[2].partition(">")[2])
    width, height = figure.get_size_inches() * 72
    opening = Markup('<svg viewBox="0 0 {:g} {:g}" role="img" aria-label="{}">').format(width, height, title)
    return Chart(title, opening + Markup(drawing), key, remark)


def new_axes(xlabel: str, ylabel: str, height: float = 3.3) -> Axes:
    return Figure((4.8, height), layout="constrained").add_subplot(xlabel=xlabel, ylabel=ylabel)


def bar_axes(xlabel: str, ylabel: str, labels: list[str]) -> Axes:
    """Return axes with a line for each label, from the top down."""
    axes = new_axes(xlabel, ylabel, 0.9 + 0.27 * len(labels))
    axes.set(yticks=range(len(labels)), yticklabels=[*map(_shortened, labels)], ylim=(len(labels) - 0.4, -0.6))
    return axes


def _unit_square(xlabel: str, ylabel: str) -> Axes:
    axes = new_axes(xlabel, ylabel)
    axes.plot([0, 1], [0, 1], ":", color=GREY)
    return axes


def _bounds(figures: list[Figures], name: str) -> np.ndarray:
    """Return the lower and upper ends (2, n) of a metric's intervals. Without an interval, both are its value."""
    return np.transpose([each["intervals"][name] or [each[name]] * 2 for each in figures])


def _shortened(name: str) -> str:
    line = " ".join(name.split())
    return line if len(line) <= LONGEST_LABEL else line[: LONGEST_LABEL - 1] + "…"
