"""``captioner compare``: the architectures over several seeds, beside two baselines, on the same test photos."""

import sys
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from statistics import fmean, stdev
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd

import embedstore
from embedstore._arrays.ranges import whole_number
from embedstore._io.extras import needing
from embedstore._io.text_tables import aligned
from embedstore._io.urls import local_path
from embedstore.captioners._data import read_corpus
from embedstore.captioners._settings import PHOTO_COUNTS, Decoding, Settings
from embedstore.photos._photos import Folders

from ._scoring import load_judge, passing

# Each figure's heading, and the formats of its mean and of its spread.
_COLUMNS = {
    "bleu_4": ("BLEU-4", "{:.3f}", " ±{:.3f}"),
    "rouge_l": ("ROUGE-L", "{:.3f}", " ±{:.3f}"),
    "cider": ("CIDEr", "{:.3f}", " ±{:.3f}"),
    "perplexity": ("perplexity", "{:.1f}", ""),
    "parameters": ("parameters", "{:,.0f}", ""),
    "training_seconds": ("training", "{:,.0f} s", ""),
    "words_used": ("words", "{:,.0f}", ""),
    "novel_share": ("novel", "{:.0%}", ""),
    "passes_as_human": ("passes", "{:.1%}", " ±{:.1%}"),
}
_LEGEND = """perplexity: on the validation photos. words: distinct words written. novel: captions that are not in
the training data. nearest-image copies a caption of the most similar known photo. blind is {} without the image."""


def compare(
    store: str,
    settings: Settings,
    decoding: Decoding,
    *,
    architectures: Sequence[str],
    seeds: int,
    feature: str | None,
    test_share: float,
    output: Path | None,
    judge: str | None,
    images: Folders,
    device: str,
    split: str | None = None,
) -> dict[str, Any]:
    """Train and score each architecture, and a blind copy of the first. Returns the document that ``--json`` prints.

    Runs that the folder ``output`` holds already are not trained again.
    """
    with needing("embed", "A captioner"):
        from embedstore.captioners._comparison import Comparison

    variants = {name: replace(settings, architecture=name) for name in architectures}
    variants["blind"] = replace(settings, architecture=architectures[0], blind=True)
    numbers = range(settings.seed, settings.seed + whole_number("`seeds`", seeds, 1))
    runs = {name: {f"{name}-seed{n}": replace(variants[name], seed=n) for n in numbers} for name in variants}
    saved = None if judge is None else load_judge(judge, device)

    def with_pass_rate(results: pd.DataFrame, figures: dict[str, float]) -> dict[str, float]:
        if saved is None:
            return figures
        passes, _ = passing(saved, results, images)
        return figures | {"passes_as_human": float(np.nansum(passes) / max(1, np.isfinite(passes).sum()))}

    with TemporaryDirectory() as scratch:
        folder = local_path(output or scratch, "The captioners' folder")
        comparison = Comparison(read_corpus(embedstore.open(store), feature, test_share, split), folder, device)
        comparison.check({run: each for group in runs.values() for run, each in group.items()})
        # First, so that a judge that cannot run here fails before any training.
        nearest = _summary("nearest-image", [with_pass_rate(*comparison.nearest_image())])
        results = []
        for name, group in runs.items():
            results.append(_summary(name, [with_pass_rate(*comparison.run(*run, decoding)) for run in group.items()]))
            print(f"{name}: CIDEr {results[-1]['cider']:.3f}", file=sys.stderr)
    return {
        **comparison.description,
        "settings": {name: value for name, value in asdict(settings).items() if name not in ("architecture", "blind")},
        "decoding": asdict(decoding),
        "seeds": list(numbers),
        "judge": judge,
        "results": [*results, nearest],
    }


def format_comparison(document: dict[str, Any]) -> str:
    """Return the result of `compare` as a table with a legend."""
    results, seeds = document["results"], len(document["seeds"])
    titles = {name: title for name, (title, *_) in _COLUMNS.items() if name in results[0]}
    table = [["", *titles.values()], *([row["model"], *(_cell(row, name) for name in titles)] for row in results)]
    lines = [
        f"{document['feature']}, {document['settings']['cell']}, beam {document['decoding']['beam']}. "
        + PHOTO_COUNTS.format(**document["photos"])
        + (f" Mean ± standard deviation of {seeds} seeds." if seeds > 1 else " One seed."),
        "",
        *aligned(table),
        "",
        _LEGEND.format(results[0]["model"]),
    ]
    if document["judge"] == "shipped":
        lines.append("passes: called human by the shipped judge, which was trained on captions of COCO val2017 photos.")
    elif document["judge"]:
        lines.append(f"passes: called human by {document['judge']}.")
    return "\n".join(lines)


def _summary(name: str, runs: list[dict[str, float]]) -> dict[str, Any]:
    """Return one model's entry: each figure's mean and standard deviation over its runs, and the runs."""
    figures = {figure: [run[figure] for run in runs] for figure in runs[0]}
    spreads = {figure: stdev(values) if len(runs) > 1 else None for figure, values in figures.items()}
    return {"model": name, **{figure: fmean(figures[figure]) for figure in figures}, "std": spreads, "runs": runs}


def _cell(row: dict[str, Any], figure: str) -> str:
    if figure not in row:
        return ""
    _, mean, spread = _COLUMNS[figure]
    return mean.format(row[figure]) + ("" if row["std"][figure] is None else spread.format(row["std"][figure]))
