"""``score``: the COCO metrics, and the share of captions that a judge takes for human."""

from collections.abc import Mapping

import pandas as pd

from embedstore import InputError
from embedstore.scoring.files import Captions, match
from embedstore.table.photos import Folders

from ..saved.judge import load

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
) -> dict[str, float]:
    """Return the COCO metrics by name, and ``passes_as_human`` if there is a judge."""
    matched = match(results, references, columns, encoding)
    scores = matched.scores()
    if judge is not None:
        scores["passes_as_human"] = TuringTest(judge, images or matched.folders, device).share_passing(matched.results)
    return scores


def format_scores(scores: Mapping[str, float]) -> str:
    """Return the result of `score_files` as a table."""
    lines = {"images": f"{scores['n_images']:,}"} | {title: f"{scores[name]:.4f}" for name, title in METRICS.items()}
    if "passes_as_human" in scores:
        lines["passes as human"] = f"{scores['passes_as_human']:.1%}"
    return pd.Series(lines).to_string()


class TuringTest:
    """Asks a saved judge whether captions are human: once for each caption, however many generators wrote it."""

    def __init__(self, judge: str, images: Folders, device: str) -> None:
        self._judge, self._images = load(None if judge == SHIPPED else judge, device=device), images
        if "human" not in self._judge.classes_:
            raise InputError(
                f"{judge} has no class 'human', only: {', '.join(map(str, self._judge.classes_))}. "
                "Give `judge` one that was trained on the label."
            )
        self._passed: dict[tuple[str, ...], bool] = {}

    def share_passing(self, results: pd.DataFrame) -> float:
        """Return the share of these captions that the judge calls human. A blank caption does not pass."""
        columns = ["image", "caption"] if "image" in self._judge._recipe.columns else ["caption"]
        rows = list(results[columns].itertuples(index=False, name=None))
        if new := [row for row in dict.fromkeys(rows) if row not in self._passed]:
            verdicts = self._judge.predict(pd.DataFrame(new, columns=columns), self._images)
            self._passed.update(zip(new, (verdicts == "human").tolist(), strict=True))
        return sum(self._passed[row] for row in rows) / len(rows)
