"""A comparison of systems as text for a terminal, and as CSV, Markdown or LaTeX. Names stay text in each."""

from collections.abc import Callable, Sequence
from itertools import groupby, zip_longest
from typing import TYPE_CHECKING, Any

import pandas as pd

from .._errors import InputError
from .._io.text_tables import aligned, one_line
from .._io.urls import Location
from ..table._writing import csv_text
from ._giveaways import HABITS, HABITS_LEGEND

if TYPE_CHECKING:
    from ._comparison import SystemComparison

LEVEL = 0.05
_TITLES = {f"bleu_{n}": f"BLEU-{n}" for n in (1, 2, 3, 4)}
_TITLES |= {"rouge_l": "ROUGE-L", "cider": "CIDEr", "clipscore": "CLIPScore"}
_PHRASES_PRINTED = 5
_MARKDOWN = str.maketrans({c: f"\\{c}" for c in "\\`*_[]|~$#"} | {"&": "&amp;", "<": "&lt;", ">": "&gt;"})
_LATEX = str.maketrans(
    {c: f"\\{c}" for c in "&%$#_{}"}
    # After a row's closing \\, these would be read as its options.
    | {c: f"{{{c}}}" for c in "[]*"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
)
# The header, the rows and the legend of a table with a column for each metric. A cell is a few short lines, and a
# row's first holds names.
_MetricTable = tuple[list[str], list[list[list[str]]], list[str]]


def table_format(path: Location) -> Callable[["SystemComparison"], str]:
    """Return the function that gives the text of this file."""
    formats = {".csv": _as_csv, ".md": _as_markdown, ".tex": _as_latex}
    if path.suffix.lower() not in formats:
        raise InputError(f"{path} names no format for a table. End its name in .csv, .md or .tex.")
    return formats[path.suffix.lower()]


def as_text(scores: "SystemComparison") -> str:
    """Return the scores, the paired tests and what gives each system away. One system's scores are a plain list."""
    first, *others = scores.systems.values()
    paragraphs: list[Sequence[str]] = []
    if others:
        for header, body, legend in _tables(scores, {}):
            lines = [line for cells in body for line in zip_longest(*cells, fillvalue="")]
            paragraphs += [aligned([header, *lines]), legend]
    else:
        figures = {key: _number(first[key], ".1%" if key == "passes_as_human" else ".4f") for key in scores.metric_keys}
        rows = [["images", f"{first['n_images']:,}"], *([_title(key), text] for key, text in figures.items())]
        paragraphs += [aligned(rows), scores.legend]
    paragraphs += _giveaways({name: system["giveaways"] for name, system in scores.systems.items()})
    return "\n\n".join("\n".join(map(one_line, lines)) for lines in paragraphs if lines)


def _giveaways(systems: dict[str, dict[str, Any]]) -> list[Sequence[str]]:
    """Return paragraphs on the systems' habits beside people's, and on each system's phrases."""
    writers = [(name, each["habits"]) for name, each in systems.items()]
    writers.append(("(people)", next(iter(systems.values()))["people"]))
    habits = [[name, *(form.format(own[key]) for key, (_, form) in HABITS.items())] for name, own in writers]
    paragraphs: list[Sequence[str]] = [
        ["What gives each system away"],
        aligned([["", *(heading for heading, _ in HABITS.values())], *habits]),
        [*HABITS_LEGEND, "(people): one reference for each image. A phrase's figures are its uses in 1,000 words."],
    ]
    for name, each in systems.items():
        for kind, whose in (("overuses", "its example"), ("avoids", "people's example")):
            phrases = each[kind][:_PHRASES_PRINTED]
            rows = [[f"{name} {kind}", "it", "people"]]
            rows += [[f"  {p['phrase']}", f"{p['rate']:.1f}", f"{p['people_rate']:.1f}"] for p in phrases]
            examples = [whose, *(phrase["example"] for phrase in phrases)]
            lines = [f"{line}  {example}" for line, example in zip(aligned(rows), examples, strict=True)]
            paragraphs.append(lines if phrases else [f"{name} {kind} no phrase beyond chance."])
    return paragraphs


def _as_csv(scores: "SystemComparison") -> str:
    rows = []
    for name, system in scores.systems.items():
        row = {"system": name, "n_images": system["n_images"], "n_left_out": system["n_left_out"]}
        for key in scores.metric_keys:
            low, high = system["intervals"][key] or (None, None)
            row |= {key: system[key], f"{key}_low": low, f"{key}_high": high}
        rows.append(row)
    return csv_text(pd.DataFrame(rows))


def _as_markdown(scores: "SystemComparison") -> str:
    paragraphs = []
    for header, rows, legend in _tables(scores, _MARKDOWN):
        lines = [header, [":--", *["--:"] * len(scores.metric_keys)], *([*map(" ".join, cells)] for cells in rows)]
        paragraphs += ["\n".join(f"| {' | '.join(line)} |" for line in lines), "\n".join(legend)]
    return "\n\n".join(paragraphs) + "\n"


def _as_latex(scores: "SystemComparison") -> str:
    """Return a float for each table. They need no package."""
    lines = []
    for header, rows, legend in _tables(scores, _LATEX):
        lines += [r"\begin{table*}", r"\centering\small\setlength{\tabcolsep}{3pt}"]
        lines += [rf"\begin{{tabular}}{{l{'r' * len(scores.metric_keys)}}}", r"\hline"]
        lines += [" & ".join(header) + r" \\", r"\hline"]
        for cells in rows:
            for number, (name, *texts) in enumerate(zip_longest(*cells, fillvalue="")):
                size = r"\scriptstyle " if number else ""
                figures = [f"${size}{text.replace('*', '^*')}$" for text in texts]
                lines.append(" & ".join([name, *figures]) + r" \\")
            lines[-1] += "[4pt]"
        lines += [r"\hline", r"\end{tabular}", rf"\caption{{{' '.join(legend)}}}", r"\end{table*}", ""]
    return "\n".join(lines)


def _tables(scores: "SystemComparison", escapes: dict[int, str]) -> list[_MetricTable]:
    """Return the table of systems and, if there are several, the table of pairs, with ``escapes`` in their text."""

    def text(*lines: str) -> list[str]:
        return [one_line(line).translate(escapes) for line in lines]

    titles = text(*map(_title, scores.metric_keys))
    systems = []
    for name, own in scores.systems.items():
        cells = [[_number(own[key], ".4f"), _bounds(own["intervals"][key], ".3f")] for key in scores.metric_keys]
        systems.append([text(name), *cells])
    pairs = [
        [text(first, f"minus {second}"), *map(_difference, comparisons)]
        for (first, second), comparisons in groupby(scores.comparisons, lambda each: each["systems"])
    ]
    legend = [
        "p is from a paired randomisation test, unadjusted: between equal systems, one in twenty is under 0.05.",
        f"A * marks a gap with p under {LEVEL}"
        + (f" even after Holm's adjustment for the {len(pairs):,} pairs." if len(pairs) > 1 else "."),
        "Several metrics are multiple comparisons too, so choose the one that decides before you look.",
    ]
    tables = [(["system", *titles], systems, text(*scores.notes, *scores.legend))]
    return [*tables, (["difference", *titles], pairs, text(*legend))] if pairs else tables


def _difference(comparison: dict[str, Any]) -> list[str]:
    mark, p = "*" if comparison["p_holm"] < LEVEL else "", comparison["p_value"]
    p_text = "p < 0.001" if p < 0.001 else f"p = {p:.3f}"
    return [_number(comparison["difference"], "+.4f") + mark, _bounds(comparison["interval"], "+.3f"), p_text]


def _title(key: str) -> str:
    return _TITLES.get(key, key.replace("_", " "))


def _number(value: float | None, form: str) -> str:
    return "-" if value is None else format(value, form)


def _bounds(interval: list[float] | None, form: str) -> str:
    return "-" if interval is None else f"[{interval[0]:{form}}, {interval[1]:{form}}]"
