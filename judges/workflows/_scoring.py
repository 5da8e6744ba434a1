"""``score``: a comparison of captioning systems, with the share of their captions that a judge takes for human."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from embedstore import InputError
from embedstore.photos._photos import Folders
from embedstore.scoring._comparison import SystemComparison, system_names
from embedstore.scoring._files import match
from embedstore.scoring._photo_fit import photo_fit

from ..saved._decisions import NO_VERDICT
from ..saved._judge import load
from ..saved._lengths import error_rates

SHIPPED = "shipped"


def score_files(
    results: Sequence[str],
    references: str,
    *,
    judge: str | None,
    images: Folders,
    fit_model: str | None,
    device: str,
    resamples: int,
    seed: int,
    columns: Mapping[str, str],
    encoding: str | None,
) -> SystemComparison:
    """Compare the systems as ``compare_systems`` does, with the metric ``passes_as_human`` if there is a judge."""
    names, matched = system_names(results), match(results, references, columns, encoding)
    fit = photo_fit(images, fit_model, device)
    if judge is None:
        return SystemComparison(names, matched, {}, resamples, seed, fit)
    test = TuringTest(judge, images or matched.folders, device)
    comparison = SystemComparison(names, matched, {"passes_as_human": test.passing}, resamples, seed, fit)
    for name, captions in zip(names, matched.results, strict=True):
        figures = test.figures(pd.DataFrame({"image": matched.images, "caption": captions}))
        comparison.annotate(name, figures, _judge_note(name, figures))
    return comparison


def _judge_note(name: str, figures: Mapping[str, Any]) -> list[str]:
    """Return lines on how many of a system's captions a shipped judge declined, and how far to trust it."""
    if "declined" not in figures:
        return []
    trust = trust_note(figures["judge_errors"]).splitlines() if "judge_errors" in figures else []
    return [f"The judge declined {figures['declined']:,} of the captions in {name}.", *trust]


def trust_note(errors: Mapping[str, Mapping[str, float]]) -> str:
    """Return what ``judge_errors`` says, as a sentence."""
    people, machines = (
        "{mean:.0%} ({least:.0%} to {most:.0%})".format(**errors[name]) for name in ("human", "machine")
    )
    return (
        f"On captions of this length by writers that it never saw, this judge passed {machines} of a model's,\n"
        f"and called {people} of a human set's machine. The ranges are over those writers."
    )


class TuringTest:
    """Asks a saved judge whether captions are human: once for each caption, however many generators wrote it."""

    def __init__(self, judge: str, images: Folders, device: str) -> None:
        self._judge, self._images = load(judge, device=device), images
        if "human" not in self._judge.classes_:
            raise InputError(
                f"{judge} has no class 'human', only: {', '.join(map(str, self._judge.classes_))}. "
                "Give `judge` one that was trained on the label."
            )
        self._found: dict[tuple[str, ...], tuple[str, int]] = {}

    def figures(self, results: pd.DataFrame) -> dict[str, Any]:
        """Return ``passes_as_human``, the share of these captions that the judge calls human.

        With a judge of your own, a blank caption does not pass. A shipped judge gives the share of those that it
        judged, or None if there are none; the number that it ``declined``; and ``judge_errors`` at their lengths.
        """
        predictions, words = self._verdicts(results)
        if not self._judge.declines:
            return {"passes_as_human": float(np.mean(predictions == "human"))}
        judged = predictions != NO_VERDICT
        if not judged.any():
            return {"passes_as_human": None, "declined": len(results)}
        return {
            "passes_as_human": float(np.mean(predictions[judged] == "human")),
            "declined": int((~judged).sum()),
            "judge_errors": error_rates(self._judge.training["left_out"], words[judged]),
        }

    def passing(self, results: pd.DataFrame) -> np.ndarray:
        """Return 1 for each caption that passes as human, 0 for one that does not, and NaN for one that is declined."""
        predictions, _ = self._verdicts(results)
        return np.where((predictions == NO_VERDICT) & self._judge.declines, np.nan, predictions == "human")

    def share_passing(self, results: pd.DataFrame) -> float:
        """Return ``passes_as_human`` alone, or 0 if every caption was declined."""
        return self.figures(results)["passes_as_human"] or 0.0

    def _verdicts(self, results: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        """Each caption's prediction, and its length."""
        columns = ["image", "caption"] if "image" in self._judge.columns else ["caption"]
        rows = list(results[columns].itertuples(index=False, name=None))
        if new := [row for row in dict.fromkeys(rows) if row not in self._found]:
            found = self._judge.assess(pd.DataFrame(new, columns=columns), self._images, warn=True)
            verdicts = zip(self._judge.rule().predictions(found), found.words, strict=True)
            self._found.update(zip(new, verdicts, strict=True))
        predictions, words = zip(*(self._found[row] for row in rows), strict=True)
        return np.array(predictions), np.array(words)
