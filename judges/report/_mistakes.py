"""The test rows that a judge got wrong most confidently, and their photos."""

import base64
import io
from typing import NamedTuple

import numpy as np
import pandas as pd

from embedstore.errors import InputError
from embedstore.table.photos import PhotoFolders, find_photo, quiet_decoding, thumbnail

from ..evaluation.fitting import Outcome
from ..selection import Selection, column_text

SHOWN = 16
THUMBNAIL = 280  # pixels


class Mistake(NamedTuple):
    """Texts are empty where the table has none. ``photo`` is a data URL."""

    row: int
    caption: str
    image: str
    source: str
    truth: str
    called: str
    probability: float | None
    photo: str | None


def worst_mistakes(runs: list[Outcome], selection: Selection, folders: PhotoFolders) -> dict[str, list[Mistake]]:
    """By heading: for two classes each kind of error, and otherwise all together. A row is shown once."""
    errors = pd.concat([_errors(run) for run in runs]).sort_values(["probability", "margin"], ascending=False)
    errors, classes = errors.drop_duplicates("place"), selection.classes
    kinds = {"All classes": errors}
    if len(classes) == 2:
        kinds = {f"'{classes[c]}' called '{classes[1 - c]}'": errors[errors["truth"] == c] for c in (0, 1)}
    return {
        heading: [_mistake(error, selection, folders) for error in rows.head(SHOWN // len(kinds)).to_dict("records")]
        for heading, rows in kinds.items()
        if len(rows)
    }


def _errors(run: Outcome) -> pd.DataFrame:
    """``probability`` is that of the wrong answer, and ``margin`` its lead, which breaks ties at certainty."""
    truth, called, rows = run.split.truth, run.predicted, np.arange(len(run.predicted))
    probability = np.full(len(rows), np.nan) if run.probabilities is None else run.probabilities
    if run.scores.ndim == 1:
        margin, probability = np.where(called, run.scores, -run.scores), np.where(called, probability, 1 - probability)
    else:
        margin = run.scores[rows, called] - run.scores[rows, truth]
    columns = {"place": run.split.test, "truth": truth, "called": called, "probability": probability, "margin": margin}
    return pd.DataFrame(columns)[truth != called]


def _mistake(error: dict, selection: Selection, folders: PhotoFolders) -> Mistake:
    row = selection.table.iloc[[error["place"]]].reindex(columns=["caption", "image", "source"])
    caption, image, source = (column_text(row, column, "--report")[0] for column in row)
    return Mistake(
        int(selection.rows[error["place"]]),
        caption,
        image,
        source,
        selection.classes[error["truth"]],
        selection.classes[error["called"]],
        None if np.isnan(error["probability"]) else error["probability"],
        _data_url(image, folders),
    )


def _data_url(name: str, folders: PhotoFolders) -> str | None:
    """None for a photo that is missing or unreadable, which is no reason to lose the evaluation."""
    try:
        if (photo := find_photo(name, folders)) is None:
            return None
        with quiet_decoding():
            image = thumbnail(photo, THUMBNAIL)
    except (InputError, OSError):
        return None
    image.save(data := io.BytesIO(), "JPEG", quality=75)
    return f"data:image/jpeg;base64,{base64.b64encode(data.getvalue()).decode()}"
