"""A reference: rows from the data's own domain whose class is known. One without labels is all by people."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from embedstore import InputError
from embedstore._errors import MissingColumnError
from embedstore.table._columns import read_labels
from embedstore.table._table import as_text

from ..saved._decisions import JUDGED, Assessment
from ._judging import Judging, find_sources
from ._sampling import judged_sample
from ._workers import Workers

LEAST_OF_EACH, _LEAST_ALONE = 10, 100
# More rows than these would add little to an estimate or a model, and much to the wait.
MOST_ROWS = 20_000


class Reference(NamedTuple):
    """Distinct rows that got a verdict, and whether each is of the judge's second class, such as ``machine``."""

    rows: pd.DataFrame
    found: Assessment
    is_positive: np.ndarray


def distinct_rows(rows: pd.DataFrame, found: Assessment, columns: Sequence[str]) -> np.ndarray:
    """The mask of the judged rows, less those that repeat another's ``columns``, which are no further evidence."""
    is_repeat = rows.duplicated(own).to_numpy() if (own := [name for name in columns if name in rows]) else False
    return (found.reasons == JUDGED) & np.logical_not(is_repeat)


def read_reference(
    reference: Any, judging: Judging, columns: Mapping[str, str], machine_label: str | int | None
) -> Reference:
    """Read and judge a reference, or a sample of a large one. Refuse one that cannot serve."""
    classes = judging.two_classes("`reference`")
    workers = Workers(find_sources(reference, {}), None, "stop", processes=False, progress=False)
    reading = replace(judging.reading, columns=columns, label_column="known" if machine_label is None else "any")
    try:
        table, found = judged_sample(replace(judging, reading=reading), workers, MOST_ROWS, 0)
    except MissingColumnError:  # the name that was given for the data's captions need not be the reference's
        reading = replace(reading, columns={role: name for role, name in columns.items() if role == "label"})
        table, found = judged_sample(replace(judging, reading=reading), workers, MOST_ROWS, 0)
    if machine_label is not None:
        table.require("label", "machine_label")
    labels = as_text(table.rows["label"]) if "label" in table.rows else pd.Series(classes[0], table.rows.index)
    if classes == ["human", "machine"]:
        labels = read_labels(labels, machine_label, table.where)
    elif strange := set(labels) - {"", *classes}:
        raise InputError(f"`reference` has the label {min(strange)!r}, and the judge knows {' and '.join(classes)}.")

    used = distinct_rows(table.rows, found, judging.judge.columns) & (labels != "").to_numpy()
    found, is_positive = Assessment(*(each[used] for each in found)), (labels == classes[1]).to_numpy()[used]
    sizes = np.bincount(is_positive, minlength=2)
    if sizes.min() < LEAST_OF_EACH and (sizes[1] or sizes[0] < _LEAST_ALONE):
        raise InputError(
            f"`reference` has {sizes[0]:,} {classes[0]} and {sizes[1]:,} {classes[1]} rows that are distinct and get a "
            f"verdict. Give about 2,000 of the first alone ({_LEAST_ALONE} at least), or about 500 of each."
        )
    if sizes[1] and (auroc := ranks_among(found.log_odds[is_positive], found.log_odds[~is_positive]).mean()) < 0.5:
        raise InputError(
            f"The judge does worse than chance on `reference` (AUROC {auroc:.2f}), so its labels may be swapped. "
            "Check them, and `machine_label`. If they are right, this judge is of no use here: train one."
        )
    if not sizes[1] and "caption" not in judging.judge.columns:
        raise InputError("A `reference` of one class needs a judge that reads captions. Label some rows of each.")
    return Reference(table.rows[used], found, is_positive)


def ranks_among(scores: np.ndarray, others: np.ndarray) -> np.ndarray:
    """The share of ``others`` that each score exceeds, with ties as halves. Their mean is the AUROC."""
    others = np.sort(others)
    return (np.searchsorted(others, scores, "left") + np.searchsorted(others, scores, "right")) / (2 * len(others))
