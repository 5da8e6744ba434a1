"""``score``: the COCO metrics, and the share of captions that a judge takes for human."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from embedstore import InputError
from embedstore.scoring.files import Captions, match
from embedstore.table.photos import Folders

from ..saved.decisions import NO_VERDICT
from ..saved.judge import load
from ..saved.lengths import error_rates

SHIPPED = "shipped"
METRICS = {f"bleu_{n}": f"BLEU-{n}" for n in (1, 2, 3, 4)} | {"rouge_l": "ROUGE-L", "cider": "CIDEr"}


def score_files(
    results: Captions,
    references: Captions,
    judge: str | None,
    images: Folders,
    device: str,
    columns: Mapping[str, str],
    encoding: str | None,
) -> dict[str, Any]:
    """Return the COCO metrics by name, and the figures of ``TuringTest`` if there is a judge."""
    matched = match(results, references, columns, encoding)
    scores = matched.scores()
    if judge is not None:
        scores |= TuringTest(judge, images or matched.folders, device).figures(matched.results)
    return scores


def format_scores(scores: Mapping[str, Any]) -> str:
    """Return the result of `score_files` as a table."""
    lines = {"images": f"{scores['n_images']:,}"} | {title: f"{scores[name]:.4f}" for name, title in METRICS.items()}
    if "passes_as_human" in scores:
        lines["passes as human"] = "none judged" if (share := scores["passes_as_human"]) is None else f"{share:.1%}"
    if "declined" in scores:
        lines["declined"] = f"{scores['declined']:,}"
    table = pd.Series(lines).to_string()
    return f"{table}\n\n{trust_note(scores['judge_errors'])}" if "judge_errors" in scores else table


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

    def share_passing(self, results: pd.DataFrame) -> float:
        """Return ``passes_as_human`` alone, or 0 if every caption was declined."""
        return self.figures(results)["passes_as_human"] or 0.0

    def _verdicts(self, results: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        """Each caption's prediction, and its length."""
        columns = ["image", "caption"] if "image" in self._judge._recipe.columns else ["caption"]
        rows = list(results[columns].itertuples(index=False, name=None))
        if new := [row for row in dict.fromkeys(rows) if row not in self._found]:
            found = self._judge._assess_and_warn(pd.DataFrame(new, columns=columns), self._images)
            verdicts = zip(self._judge._rule(None, None).predictions(found), found.words, strict=True)
            self._found.update(zip(new, verdicts, strict=True))
        predictions, words = zip(*(self._found[row] for row in rows), strict=True)
        return np.array(predictions), np.array(words)
