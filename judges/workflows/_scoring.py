"""``score``: a comparison of captioning systems, with the share of their captions that a judge takes for human."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from embedstore import InputError, SystemComparison, compare_systems
from embedstore.photos._photos import Folders

from ..saved._decisions import NO_VERDICT
from ..saved._judge import SavedJudge, load
from ..saved._lengths import error_rates

_RATE = "{mean:.0%} ({least:.0%} to {most:.0%})"
_TRUST = """On captions of this length by writers that it never saw, this judge passed {machines} of a model's,
and called {people} of a human set's machine. The ranges are over those writers."""


def score_files(results: Sequence[str], references: str, *, judge: str | None, **options: Any) -> SystemComparison:
    """Call ``compare_systems`` with these ``options``, and add the metric ``passes_as_human`` if there is a judge."""
    saved = None if judge is None else load_judge(judge, options["device"])
    comparison = compare_systems(results, references, **options)
    if saved is None:
        return comparison
    passes, words = passing(saved, comparison.matched.rows, options["images"] or comparison.matched.folders)
    comparison.add_metric("passes_as_human", passes)
    if saved.declines:
        names = comparison.names
        for name, own, lengths in zip(names, np.split(passes, len(names)), np.split(words, len(names)), strict=True):
            n_declined = int(np.isnan(own).sum())
            comparison.details[name] = {"declined": n_declined}
            comparison.legend.append(f"The judge declined {n_declined:,} of the captions in {name}.")
            if len(judged := lengths[~np.isnan(own)]):
                comparison.details[name]["judge_errors"] = errors = error_rates(saved.training["left_out"], judged)
                people, machines = (_RATE.format(**errors[label]) for label in ("human", "machine"))
                comparison.legend += _TRUST.format(people=people, machines=machines).splitlines()
    return comparison


def load_judge(name: str, device: str) -> SavedJudge:
    """Load a judge that can say whether a caption is human."""
    judge = load(name, device=device)
    if "human" not in judge.classes_:
        classes = ", ".join(map(str, judge.classes_))
        raise InputError(f"{name} has no class 'human', only: {classes}. Give `judge` one trained on the label.")
    return judge


def passing(judge: SavedJudge, results: pd.DataFrame, images: Folders) -> tuple[np.ndarray, np.ndarray]:
    """Return 1 for each caption that passes as human, 0 for one that does not, or NaN if declined, and its length.

    With a judge of your own, a blank caption does not pass.
    """
    found = judge.assess(results[["image", "caption"]], images, warn=True)
    predictions = judge.rule().predictions(found)
    return np.where((predictions == NO_VERDICT) & judge.declines, np.nan, predictions == "human"), found.words
