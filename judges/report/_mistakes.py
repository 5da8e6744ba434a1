"""The test rows that a judge got wrong most confidently, and their photos."""

import base64
import io
from typing import NamedTuple

import numpy as np
import pandas as pd

from embedstore import InputError
from embedstore.photos._photos import PhotoFolders, find_photo, quiet_decoding, thumbnail
from embedstore.table._where import column_text

from ..evaluation._fitting import Outcome
from ..training._selection import Selection

SHOWN = 16  # mistakes in all
THUMBNAIL = 280  # pixels


class Mistake(NamedTuple):
    """A wrongly judged row. Its texts are empty where the table has none, and ``photo`` is a data URL."""

    row: int
    caption: str
    image: str
    source: str
    truth: str
    called: str
    probability: float | None
    photo: str | None


def worst_mistakes(trials: list[Outcome], selection: Selection, folders: PhotoFolders) -> dict[str, list[Mistake]]:
    """Return lists by heading: one for each kind of error of two classes, or else one. No row is there twice."""
    errors = pd.concat([_errors(trial) for trial in trials]).sort_values(["probability", "margin"], ascending=False)
    errors, classes = errors.drop_duplicates("place"), selection.classes
    kinds = {"All classes" if classes else f"True and predicted '{selection.target}'": errors}
    if len(classes) == 2:
        kinds = {f"'{classes[c]}' called '{classes[1 - c]}'": errors[errors["truth"] == c] for c in (0, 1)}
    return {
        heading: [_mistake(error, selection, folders) for error in rows.head(SHOWN // len(kinds)).to_dict("records")]
        for heading, rows in kinds.items()
        if len(rows)
    }


def _errors(trial: Outcome) -> pd.DataFrame:
    """Return a trial's errors, with the wrong answer's ``probability`` and its ``margin``, which breaks ties."""
    truth, called, rows = trial.split.truth, trial.predicted, np.arange(len(trial.predicted))
    probability = np.full(len(rows), np.nan) if trial.probabilities is None else trial.probabilities
    if truth.dtype.kind == "f":  # a numeric target
        margin = np.abs(called - truth)
    elif trial.scores.ndim == 1:
        margin = np.where(called, trial.scores, -trial.scores)
        probability = np.where(called, probability, 1 - probability)
    else:
        margin = trial.scores[rows, called] - trial.scores[rows, truth]
    columns = {"truth": truth, "called": called, "probability": probability, "margin": margin}
    return pd.DataFrame(columns).assign(place=trial.split.test)[truth != called]


def _mistake(error: dict, selection: Selection, folders: PhotoFolders) -> Mistake:
    row = selection.table.iloc[[error["place"]]].reindex(columns=["caption", "image", "source"])
    caption, image, source = (column_text(row, column)[0] for column in row)
    classes = selection.classes
    truth, called = (classes[error[key]] if classes else f"{error[key]:,.6g}" for key in ("truth", "called"))
    return Mistake(
        int(selection.rows[error["place"]]),
        caption,
        image,
        source,
        truth,
        called,
        None if np.isnan(error["probability"]) else error["probability"],
        _data_url(image, folders),
    )


def _data_url(name: str, folders: PhotoFolders) -> str | None:
    """Return a thumbnail, or None for a missing or unreadable photo, which is no reason to lose the evaluation."""
    try:
        if (photo := find_photo(name, folders)) is None:
            return None
        with quiet_decoding():
            image = thumbnail(photo, THUMBNAIL)
    except (InputError, OSError):
        return None
    data = io.BytesIO()
    image.save(data, "JPEG", quality=75)
    return f"data:image/jpeg;base64,{base64.b64encode(data.getvalue()).decode()}"
