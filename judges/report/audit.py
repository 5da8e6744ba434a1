"""An audit's page: the distribution of the scores, the shares, and examples from both ends."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.ticker import PercentFormatter
from scipy.special import expit, logit

from embedstore.urls import Location

from ..curating.result import Audit
from ..curating.tally import EDGES, FIRST_FLAGGED, Example
from ..evaluation.tables import Table
from . import _charts
from .page import write_page

_TICKS = [0.001, 0.01, 0.1, 0.5, 0.9, 0.99, 0.999]
_HUMAN, _MACHINE = (colour for colour, _, _ in _charts.CLASS_MARKS[:2])


def write_audit_report(
    found: Audit, scores: np.ndarray, examples: Sequence[Example], name: str, path: Location
) -> None:
    """Write the page. ``scores`` counts the captions in each bin, and ``examples`` are in rising order of score."""
    with _charts.chart_style():
        charts = [_distribution(scores)] if found.judged else []
        if found.by_length:
            charts.append(_shares("By length", "words", found.by_length))
        if groups := [each for each in found.by if each["judged"]]:
            charts.append(_shares(f"By {found.by_column}", "value", groups))
    half = len(examples) // 2
    write_page(
        "audit.html",
        path,
        name=name,
        found=found,
        counts=found._counts(),
        charts=charts,
        tables=[Table(title, rows) for title, rows in found._tables().items()],
        ends={"Most like a machine": examples[half:][::-1], "Most like a person": examples[:half]},
        probability=expit,
    )


def _distribution(scores: np.ndarray) -> _charts.Chart:
    axes, width = _charts._new_axes("p_machine", "share of the judged captions"), EDGES[1] - EDGES[0]
    colours = np.where(np.arange(len(scores)) < FIRST_FLAGGED, _HUMAN, _MACHINE)
    axes.bar(np.append(EDGES, EDGES[-1] + width) - width / 2, scores / scores.sum(), 0.88 * width, color=colours)
    axes.set_xticks(logit(_TICKS), [f"{tick:g}" for tick in _TICKS])
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    key = [_charts.KeyEntry(_HUMAN, "called human", "■"), _charts.KeyEntry(_MACHINE, "flagged", "■")]
    remark = "Two heaps far apart give a narrow interval. The outer bars also hold all scores beyond them."
    return _charts._chart("The distribution of scores", axes, key, remark)


def _shares(title: str, name: str, parts: list[dict[str, Any]]) -> _charts.Chart:
    """Draw each part's estimate with its interval, and the share flagged. ``name`` is the key that labels a part."""
    shown = parts[: _charts.MOST_BARS]
    axes = _charts._new_axes("share by machines", "words" * (name == "words"), max(3.3, 0.9 + 0.27 * len(shown)))
    places = range(len(shown))
    axes.hlines(places, *np.transpose([each["interval"] for each in shown]), color=_MACHINE, linewidth=2)
    axes.plot([each["share"] for each in shown], places, "o", color=_MACHINE)
    axes.plot([each["flagged"] for each in shown], places, "x", color=_HUMAN)
    axes.set_yticks(places, [_charts._shortened(each[name] or "(blank)") for each in shown])
    axes.set(xlim=(-0.02, 1.02), ylim=(len(shown) - 0.4, -0.6))
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    key = [
        _charts.KeyEntry(_MACHINE, "estimate, with 95% interval", "●"),
        _charts.KeyEntry(_HUMAN, "flagged", "✕"),
    ]
    return _charts._chart(title, axes, key, f"The commonest {len(shown)} are shown." * (len(parts) > len(shown)))
