"""Matplotlib figures as inline SVG, in which every label stays plain text."""

import io
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from markupsafe import Markup
from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.figure import Figure

GREY = "#8b939c"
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


@contextmanager
def chart_style() -> Iterator[None]:
    """Ours, whatever the user's own settings are."""
    with style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not")  # the browser has fonts
        yield


def new_axes(across: str, up: str, height: float = 3.3) -> Axes:
    return Figure((4.8, height), layout="constrained").add_subplot(xlabel=across, ylabel=up)


def inline_svg(axes: Axes, label: str) -> Markup:
    """It scales with its box, and ``label`` is what a screen reader says."""
    figure, text = axes.get_figure(root=True), io.StringIO()
    assert figure is not None
    figure.savefig(text, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
    # Every figure numbers its groups alike, and ids must not repeat in a page.
    drawing = re.sub(r'<g id="\w+"', "<g", text.getvalue().partition("<svg")[2].partition(">")[2])
    width, height = figure.get_size_inches() * 72
    return Markup('<svg viewBox="0 0 {:g} {:g}" role="img" aria-label="{}">').format(width, height, label) + Markup(
        drawing
    )
