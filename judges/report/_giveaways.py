"""The report's section on what gives each generator away. It describes the captions, and no judge has a part in it."""

import numpy as np
import pandas as pd

from embedstore.scoring._giveaways import HABITS, HABITS_LEGEND, Giveaways, find_giveaways
from embedstore.table._columns import label_meanings
from embedstore.table._where import column_text

from ..evaluation._study import MOST_GENERATORS
from ..evaluation._tables import FigureTable
from ..training._selection import Selection

MOST_CHARACTERS = 10_000_000  # of captions; beyond, images are sampled


def generator_giveaways(selection: Selection, seed: int) -> tuple[FigureTable, dict[str, Giveaways]] | None:
    """Return a table of habits and each generator's phrases, or None unless both people and machines wrote."""
    table = selection.table
    column = selection.target.column if {"human", "machine"} <= set(selection.target.classes) else "label"
    if "caption" not in table or column not in table or selection.target.y.ndim > 1:
        return None
    captions, names = column_text(table, "caption"), column_text(table.reindex(columns=["image"]), "image")
    images = np.where(names == "", len(table) + np.arange(len(table)), pd.factorize(names)[0])  # a blank is no image
    rows = _sample(captions, images, seed)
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
    return _habits(title, found), found


def _habits(title: str, found: dict[str, Giveaways]) -> FigureTable:
    rows, legend = [["source", "captions", *(heading for heading, _ in HABITS.values())]], HABITS_LEGEND
    for name, each in found.items():
        own, people = each["habits"], each["people"]
        cells = [f"{form.format(own[key])} ({form.format(people[key])})" for key, (_, form) in HABITS.items()]
        rows.append([name + ("" if each["same_images"] else " †"), f"{own['n_captions']:,}", *cells])
    caution = "† People describe few or none of its images, so a difference may be one of subject and not of style."
    return FigureTable(
        title, rows, 1, legend if all(each["same_images"] for each in found.values()) else (*legend, caution)
    )


def _sample(captions: np.ndarray, images: np.ndarray, seed: int) -> np.ndarray:
    """Return the rows of as many random images as `MOST_CHARACTERS` allows."""
    order = np.argsort(np.random.default_rng([seed, 6]).permutation(images.max() + 1)[images], kind="stable")
    return np.sort(order[np.cumsum([len(caption) for caption in captions[order]]) <= MOST_CHARACTERS])
