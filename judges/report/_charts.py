"""The report's charts, drawn by Matplotlib as inline SVG in which every label stays plain text.

A chart's legend is left to the HTML, which can wrap a long name.
"""

import io
import re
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
from embedstore.pca.gram import gram_matrix, pca_scores

from ..evaluation.evidence import Evidence, pooled_calibration
from ..evaluation.metrics import Figures, one_against_rest
from ..evaluation.tables import cell_label, ranked_generators

COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9"]  # told apart by the colour-blind too
GREY = "#8b939c"
MOST_BARS = 30
LONGEST_LABEL = 24
MOST_POINTS = 1000
WORKSPACE = 64_000_000  # bytes, for the scatter's Gram matrices
_RATES = np.linspace(0, 1, 201) ** 2  # dense where false positives are rare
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
    "xtick.color": "#4d5560",
    "ytick.color": "#4d5560",
    "axes.labelcolor": "#1d232b",
}

Key = list[tuple[str, str]]  # a chart's legend: each colour, and what it stands for


class Chart(NamedTuple):
    title: str
    svg: Markup
    key: Key
    remark: str


@contextmanager
def chart_style() -> Iterator[None]:
    """Draw in the report's style, whatever the user's own Matplotlib settings are."""
    with style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not")  # the browser has fonts
        yield


def roc(ranked: list[Evidence], classes: list[str]) -> Chart:
    """Draw the ROC curves of the first few cells of ``ranked``, which starts with the best."""
    axes, key = _unit_square("false positive rate", "true positive rate"), Key()
    for (cell, _, trials), colour in zip(ranked, COLOURS, strict=False):
        problems = [each for trial in trials for each in one_against_rest(trial.split.truth, trial.scores)]
        curves = [np.interp(_RATES, *roc_curve(positive, scores)[:2]) for positive, scores in problems]
        axes.plot([0, *_RATES], [0, *np.mean(curves, axis=0)], color=colour, zorder=9 - len(key))
        key.append((colour, f"{cell_label(cell)}: AUROC {cell['auroc']:.3f}"))
    subject = f"Catching '{classes[1]}'" if len(classes) == 2 else "Each class against the rest"
    return _chart("ROC curves", axes, key, f"{subject}, averaged over the trials.{_best_of(len(ranked), 'cells')}")


def calibration(ranked: list[Evidence], classes: list[str]) -> Chart:
    """Draw the calibration curves of the first few cells of ``ranked``."""
    axes, key = _unit_square("probability given", "how often it came true"), Key()
    for (cell, _, trials), colour in zip(ranked, COLOURS, strict=False):
        if curve := pooled_calibration(trials):
            axes.plot(curve.predicted, curve.observed, "o-", color=colour, markersize=4, zorder=9 - len(key))
            key.append((colour, f"{cell_label(cell)}: ECE {cell['calibration_error']:.3f}"))
    subject = f"'{classes[1]}'" if len(classes) == 2 else "the class predicted"
    remark = f"The probability of {subject}, at even odds. A judge on the diagonal means what it says."
    return _chart("Calibration", axes, key, remark if key else "There are too few groups to calibrate on.")


def by_pca_size(ranked: list[Figures], n_classes: int) -> Chart:
    """Draw balanced accuracy against PCA size, with a line for each of the best pairs of a feature and a judge."""
    axes, key = _new_axes("PCA components", "balanced accuracy"), []
    sizes = sorted({cell["pca"] for cell in ranked}, key=lambda size: size or np.inf)
    lines: dict[str, dict[int | None, Figures]] = {}
    for cell in ranked:
        lines.setdefault(f"{cell['feature']}, {cell['judge']}", {})[cell["pca"]] = cell
    shown = min(len(lines), len(COLOURS))
    for number, ((name, cells), colour) in enumerate(zip(lines.items(), COLOURS, strict=False)):
        tested = [size for size in sizes if size in cells]  # the judge that `train` saves has no PCA
        places = np.array([*map(sizes.index, tested)]) + 0.06 * (number - (shown - 1) / 2)
        axes.plot(places, [cells[size]["balanced_accuracy"] for size in tested], "o-", color=colour, markersize=4)
        axes.vlines(places, *_bounds([cells[size] for size in tested], "balanced_accuracy"), color=colour, linewidth=1)
        key.append((colour, name))
    axes.axhline(1 / n_classes, color=GREY, linestyle=":")
    axes.set_xticks(range(len(sizes)), [str(size or "no PCA") for size in sizes])
    axes.set_xlim(-0.5, len(sizes) - 0.5)
    remark = f"With 95% intervals; the dotted line is chance.{_best_of(len(lines), 'lines')}"
    if len(sizes) == 1:
        remark += " For more sizes, add --pca none,10,50,100."
    return _chart("Accuracy against PCA size", axes, key, remark)


def scatter(points: np.ndarray, codes: np.ndarray, classes: list[str], feature: str) -> Chart:
    """Draw ``points`` (n, 2), coloured by their classes ``codes``. Rare classes are grey once the colours run out."""
    axes = _new_axes("first component", "second component")
    commonest = np.sort(np.argsort(-np.bincount(codes, minlength=len(classes)), kind="stable")[: len(COLOURS)])
    colours = dict(zip(commonest.tolist(), COLOURS, strict=False))
    dots = [colours.get(code, GREY) for code in codes.tolist()]
    axes.scatter(points[:, 0], points[:, 1], s=12, c=dots, alpha=0.6, linewidths=0)
    axes.set(xticks=[], yticks=[])
    key = [(colour, classes[code]) for code, colour in colours.items()]
    if len(classes) > len(colours):
        key.append((GREY, "other classes"))
    remark = f"{len(points):,} rows of {feature}. Each part of a join is given the same variance."
    return _chart("PCA scatter", axes, key, remark)


def generators(cell: Figures) -> Chart:
    """Draw a bar for each generator: the share of its captions that this cell calls human."""
    ranked = ranked_generators(cell)[:MOST_BARS]
    axes = _new_axes("share that passes as human", "", 0.9 + 0.27 * len(ranked))
    places = range(len(ranked))
    axes.barh(places, [each["passes_as_human"] for each in ranked], 0.62, color=COLOURS[1])
    axes.hlines(places, *_bounds(ranked, "passes_as_human"), color="#1d232b", linewidth=1)
    axes.set_yticks(places, [_shortened(each["source"]) for each in ranked])
    axes.set(xlim=(0, max(0.1, axes.get_xlim()[1])), ylim=(len(ranked) - 0.4, -0.6))
    axes.grid(False, axis="y")
    cut = f" The first {MOST_BARS} are shown." if len(cell["generators"]) > MOST_BARS else ""
    return _chart("Generators ranked", axes, [], f"With 95% intervals.{cut}")


def sample_in_two_dimensions(X: LazyFeature, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Return a random sample of rows, and their first two principal components, for the scatter chart alone.

    Each part of a join is given the same variance.
    """
    rows = np.random.default_rng([seed, 5]).permutation(len(X))[:MOST_POINTS]
    total = np.zeros((len(rows), len(rows)))
    for part in X.take(rows)._parts():
        gram = gram_matrix(part, WORKSPACE)
        variance = gram.diagonal().mean() - gram.mean()
        if variance > 1e-12 * gram.mean():  # a view's separator has none
            total += gram / variance
    return rows, pca_scores(total, np.arange(len(rows)), 2)


def _chart(title: str, axes: Axes, key: Key, remark: str) -> Chart:
    """Return the finished chart. Its SVG scales with its box, and a screen reader calls it by its title."""
    figure, text = axes.get_figure(root=True), io.StringIO()
    assert figure is not None
    figure.savefig(text, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
    # Every figure numbers its groups alike, and ids must not repeat in a page.
    drawing = re.sub(r'<g id="\w+"', "<g", text.getvalue().partition("<svg")[2].partition(">")[2])
    width, height = figure.get_size_inches() * 72
    opening = Markup('<svg viewBox="0 0 {:g} {:g}" role="img" aria-label="{}">').format(width, height, title)
    return Chart(title, opening + Markup(drawing), key, remark)


def _new_axes(xlabel: str, ylabel: str, height: float = 3.3) -> Axes:
    return Figure((4.8, height), layout="constrained").add_subplot(xlabel=xlabel, ylabel=ylabel)


def _unit_square(xlabel: str, ylabel: str) -> Axes:
    axes = _new_axes(xlabel, ylabel)
    axes.plot([0, 1], [0, 1], ":", color=GREY)
    axes.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    return axes


def _bounds(figures: list[Figures], name: str) -> np.ndarray:
    """Return the lower and upper ends (2, n) of a metric's intervals. Without an interval, both are its value."""
    return np.transpose([each["intervals"][name] or [each[name]] * 2 for each in figures])


def _best_of(count: int, things: str) -> str:
    return f" The best {len(COLOURS)} of {count} {things}." if count > len(COLOURS) else ""


def _shortened(name: str) -> str:
    line = " ".join(name.split())
    return line if len(line) <= LONGEST_LABEL else line[: LONGEST_LABEL - 1] + "…"
