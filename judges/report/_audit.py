"""An audit's page: the distribution of the scores, the shares, and examples from both ends."""

from typing import Any

import numpy as np
from matplotlib.ticker import PercentFormatter
from scipy.special import expit, logit

from embedstore._io.urls import Location

from ..curating._auditing import Audit, breakdowns, counts_sentence
from ..curating._shares import EDGES, FIRST_FLAGGED
from ..curating._tally import SCORES, Tally
from ..evaluation._tables import FigureTable
from . import _charts
from ._html import write_page

_TICKS = [0.001, 0.01, 0.1, 0.5, 0.9, 0.99, 0.999]
_HUMAN, _MACHINE = (colour for colour, _, _ in _charts.CLASS_MARKS[:2])
_ESTIMATE = _charts.JUDGE_COLOURS[0]


def write_audit_report(found: Audit, tally: Tally, name: str, path: Location) -> None:
    """Write the page on the data set called ``name``."""
    first, second = found.classes
    scores, examples = np.sum([*tally.groups.values()], axis=(0, 1))[SCORES], tally.examples
    with _charts.chart_style():
        distribution = _distribution(scores, found.classes) if found.judged else None
        keyed = ("words", found.by_length), ("value", found.by)
        charts = [_shares(key, parts, second) for key, parts in keyed if parts]
    tables = [FigureTable(title, rows) for title, rows in breakdowns(found).items()]
    half = len(examples) // 2
    write_page(
        "audit.html",
        path,
        name=name,
        found=found,
        counts=counts_sentence(found),
        distribution=distribution,
        breakdowns=zip(charts, tables, strict=True),
        ends={second: examples[half:][::-1], first: examples[:half]},
        probability=_probability,
    )


def _probability(log_odds: float) -> str:
    """Return a probability as text, without rounding it to certainty."""
    text = f"{expit(log_odds):.4f}"
    return {"0.0000": "under 0.0001", "1.0000": "over 0.9999"}.get(text, text)


def _distribution(scores: np.ndarray, classes: list[str]) -> _charts.Chart:
    axes, width = _charts.new_axes(f"p_{classes[1]}", "share of the judged rows"), EDGES[1] - EDGES[0]
    colours = np.where(np.arange(len(scores)) < FIRST_FLAGGED, _HUMAN, _MACHINE)
    axes.bar(np.append(EDGES, EDGES[-1] + width) - width / 2, scores / scores.sum(), 0.88 * width, color=colours)
    axes.set_xticks(logit(_TICKS), [f"{tick:g}" for tick in _TICKS])
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    key = [_charts.KeyEntry(_HUMAN, f"called {classes[0]}", "■"), _charts.KeyEntry(_MACHINE, "flagged", "■")]
    remark = "Two heaps far apart give a narrow interval. The outer bars also hold all scores beyond them."
    return _charts.chart("The distribution of scores", axes, key, remark)


def _shares(name: str, parts: list[dict[str, Any]], positive: str) -> _charts.Chart | None:
    """Draw each part's estimate with its interval, and the share flagged. ``name`` is the key that labels a part."""
    judged = [each for each in parts if each["judged"]]
    if not judged:
        return None
    shown = judged[: _charts.MOST_BARS]
    labels = [each[name] or "(blank)" for each in shown]
    axes = _charts.bar_axes("share of the judged rows", "words" * (name == "words"), labels)
    places = range(len(shown))
    axes.hlines(places, *np.transpose([each["interval"] for each in shown]), color=_ESTIMATE, linewidth=2)
    axes.plot([each["share"] for each in shown], places, "o", color=_ESTIMATE)
    axes.plot([each["flagged"] for each in shown], places, "x", color=_MACHINE)
    axes.set_xlim(-0.02, 1.02)
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    key = [_charts.KeyEntry(_ESTIMATE, "estimate, with 95% interval", "●"), _charts.KeyEntry(_MACHINE, "flagged", "✕")]
    remark = f"The commonest {len(shown)} are shown." if len(judged) > len(shown) else ""
    return _charts.chart(f"The share of the class {positive}", axes, key, remark)
