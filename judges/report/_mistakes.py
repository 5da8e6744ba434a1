"""The test rows that a judge got wrong most confidently, and their photos."""

import numpy as np
import pandas as pd

from embedstore.photos._photos import PhotoFolders
from embedstore.table._where import column_text

from ..evaluation._outcomes import Outcome
from ..training._selection import Selection
from ._html import photo_url

SHOWN = 16  # mistakes in all


def worst_mistakes(trials: list[Outcome], selection: Selection, folders: PhotoFolders) -> dict[str, list[dict]]:
    """Return lists by heading: one for each kind of error of two classes, or else one. No row is there twice.

    A mistake has what ``_errors`` gives, the ``row``, its ``caption``, ``image`` and ``source``, and a ``photo``.
    """
    errors = pd.concat(map(_errors, trials)).sort_values(["probability", "margin"], ascending=False)
    errors, target = errors.drop_duplicates("place"), selection.target
    errors = errors.groupby("truth").head(SHOWN // 2) if target.is_binary else errors.head(SHOWN)
    own = selection.table.iloc[errors["place"]].reindex(columns=["caption", "image", "source"])
    errors = errors.assign(row=selection.rows[errors["place"]], **{name: column_text(own, name) for name in own})
    kinds: dict[str, list[dict]] = {}
    for error in errors.to_dict("records"):
        truth, called = map(_spelled, target.decoded(np.array([error["truth"], error["called"]])))
        heading = f"'{truth}' called '{called}'" if target.is_binary else f"True and predicted '{target.column}'"
        mistake = error | {"truth": truth, "called": called, "photo": photo_url(error["image"], folders)}
        kinds.setdefault(heading, []).append(mistake)
    return dict(sorted(kinds.items()))


def _errors(trial: Outcome) -> pd.DataFrame:
    """Return a trial's errors, with the wrong answer's ``probability`` and its ``margin``, which breaks ties."""
    truth, called, rows = trial.split.truth, trial.predicted, np.arange(len(trial.predicted))
    probability = np.full(len(rows), np.nan) if trial.probabilities is None else trial.probabilities
    if truth.dtype.kind == "f":  # a numeric target
        margin = np.abs(called - truth)
    elif truth.ndim == 2:  # several labels
        margin = np.abs(trial.scores * (truth != called)).max(axis=1)
    elif trial.scores.ndim == 1:
        margin = np.where(called, trial.scores, -trial.scores)
        probability = np.where(called, probability, 1 - probability)
    else:
        margin = trial.scores[rows, called] - trial.scores[rows, truth]
    columns = {"truth": truth.tolist(), "called": called.tolist(), "probability": probability, "margin": margin}
    return pd.DataFrame(columns).assign(place=trial.split.test)[(truth != called).reshape(len(rows), -1).any(axis=1)]


def _spelled(value: object) -> str:
    if isinstance(value, list):
        return ", ".join(map(str, value)) or "no label"
    return f"{value:,.6g}" if isinstance(value, float) else str(value)
