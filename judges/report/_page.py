"""The report's page: an evaluation's tables, charts, worst mistakes and giveaways, filled into page.html."""

import numpy as np
import pandas as pd

from embedstore._io.urls import Location
from embedstore.photos._photos import PhotoFolders
from embedstore.scoring._giveaways import HABITS, HABITS_LEGEND, Giveaways, find_giveaways
from embedstore.table._columns import label_meanings
from embedstore.table._where import column_text

from ..evaluation import _tables as tables
from ..evaluation._evidence import Evidence, ranking_metric
from ..evaluation._fitting import Outcome
from ..evaluation._metrics import Figures
from ..evaluation._study import MOST_GENERATORS, Study
from ..training._selection import Selection
from . import _charts
from ._html import photo_url, write_page

_MISTAKES = 16  # that are shown in all
_MOST_CHARACTERS = 10_000_000  # of captions that are searched for phrases; beyond, images are sampled


def write_report(
    document: Figures, study: Study, cells: list[Evidence], path: Location, folders: list[Location]
) -> None:
    """Write the page whole or not at all. ``cells`` are in order from the best down."""
    best, selection = tables.winner(document), study.selection
    name, _ = ranking_metric(best)
    corrected = {name: document["best"][name], "intervals": best["intervals"] | {name: document["best"]["interval"]}}
    with _charts.chart_style():
        charts = _charts.of_cells(cells, study)
        bars = _charts.generators(best) if best["generators"] else None
    write_page(
        "page.html",
        path,
        selection=selection,
        document=document,
        tables=tables,
        best=best | corrected,
        best_row=[tables.is_best(cell, document) for cell in document["results"]].index(True) + 1,
        charts=charts,
        bars=bars,
        giveaways=_giveaways(selection, study.seed),
        mistakes=_worst_mistakes(cells[0].trials, selection, PhotoFolders(folders)),
        folders=folders,
    )


def _worst_mistakes(trials: list[Outcome], selection: Selection, folders: PhotoFolders) -> dict[str, list[dict]]:
    """Return lists by heading: one for each kind of error of two classes, or else one. No row is there twice.

    A mistake has what ``_errors`` gives, the ``row``, its ``caption``, ``image`` and ``source``, and a ``photo``.
    """
    errors = pd.concat(map(_errors, trials)).sort_values(["probability", "margin"], ascending=False)
    errors, target = errors.drop_duplicates("place"), selection.target
    errors = errors.groupby("truth").head(_MISTAKES // 2) if target.is_binary else errors.head(_MISTAKES)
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
    truth, called, probability = trial.split.truth, trial.predicted, trial.probabilities
    rows = np.arange(len(truth))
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


def _giveaways(selection: Selection, seed: int) -> tuple[tables.FigureTable, dict[str, Giveaways]] | None:
    """Return a table of habits and each generator's phrases, or None unless both people and machines wrote."""
    table = selection.table
    column = selection.target.column if {"human", "machine"} <= set(selection.target.classes) else "label"
    if "caption" not in table or column not in table or selection.target.y.ndim > 1:
        return None
    captions, names = column_text(table, "caption"), column_text(table.reindex(columns=["image"]), "image")
    images = np.where(names == "", len(table) + np.arange(len(table)), pd.factorize(names)[0])  # a blank is no image
    order = np.argsort(np.random.default_rng([seed, 6]).permutation(images.max() + 1)[images], kind="stable")
    rows = np.sort(order[np.cumsum([len(caption) for caption in captions[order]]) <= _MOST_CHARACTERS])
    labels = label_meanings(table[column].iloc[rows]).to_numpy(object, na_value="")
    if not {"human", "machine"} <= set(labels):
        return None
    machines = np.flatnonzero(labels == "machine")
    sources = np.full(len(machines), "") if selection.sources is None else selection.sources[rows[machines]]
    sources = np.where((sources == "") | (len(set(sources)) > MOST_GENERATORS), "machine", sources)
    generators = {str(name): machines[sources == name] for name in sorted(set(sources))}
    found = find_giveaways(captions[rows].tolist(), images[rows], np.flatnonzero(labels == "human"), generators, seed)

    title = "Each generator's habits. In brackets are people's, in as many captions of the same images."
    if len(rows) < len(table):
        title += f" This section reads a sample of {len(rows):,} rows."
    lines, legend = [["source", "captions", *(heading for heading, _ in HABITS.values())]], list(HABITS_LEGEND)
    for name, each in found.items():
        own, people = each["habits"], each["people"]
        cells = [f"{form.format(own[key])} ({form.format(people[key])})" for key, (_, form) in HABITS.items()]
        lines.append([name + ("" if each["same_images"] else " †"), f"{own['n_captions']:,}", *cells])
    if not all(each["same_images"] for each in found.values()):
        legend.append("† People describe few or none of its images, so a difference may be one of subject.")
    return tables.FigureTable(title, lines, 1, legend), found
