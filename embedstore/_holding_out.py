"""What decides whether a row may be trained on: which rows show the same photo, and what a split column says."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from ._errors import InputError
from .photos._names import image_keys, with_possible_synonyms
from .store._store import Store
from .table._columns import SPLIT_SIDES, TRAIN
from .table._table import as_text
from .table._where import column_text


def photo_numbers(rows: pd.DataFrame, stores: Sequence[Store]) -> np.ndarray:
    """Give one number to the rows that name one image, in any spelling, or whose photos have the same bytes.

    Every row must name an image. The index of ``rows`` counts the rows of ``stores``, laid end to end.
    """
    names = as_text(rows["image"]).str.strip()
    [alike] = with_possible_synonyms([rows.assign(image=names)])
    names.loc[alike.index] = image_keys(alike["image"], alike.get("image_id"))
    by_name = pd.factorize(names)[0]

    # Half of a digest tells photos apart. It is 0 for a photo that no encoder has read.
    digests = [np.zeros(len(store), np.uint64) for store in stores]
    for own, store in zip(digests, stores, strict=True):
        if (read := store.photo_digests()) is not None:
            own[: len(read)] = read.view(np.uint64)[:, 0]
    photos = np.concatenate(digests)[rows.index]
    ends = by_name[photos > 0], len(rows) + pd.factorize(photos[photos > 0])[0]
    links = coo_array((np.ones(len(ends[0])), ends), (2 * len(rows),) * 2)
    return connected_components(links, directed=False)[1][by_name]


def split_column(rows: pd.DataFrame, split: str | None) -> str | None:
    """Return the column to follow: the one named by ``split``, or by default any called split. "none" follows none."""
    if split is None:
        return "split" if "split" in rows else None
    return None if str(split).lower() in ("none", "false") else split


def declared_sides(rows: pd.DataFrame, column: str) -> np.ndarray:
    """Return the side that a column names for each row: TRAIN, VALIDATION or TEST. A blank means TRAIN."""
    codes, words = pd.factorize(column_text(rows, column, "split"))
    sides = np.array([SPLIT_SIDES.get(word.lower(), -1) if word else TRAIN for word in words], int)[codes]
    if len(wrong := np.flatnonzero(sides < 0)):
        raise InputError(
            f"Row {rows.index[wrong[0]]} has the split '{words[codes[wrong[0]]]}' in the column '{column}', "
            'not train, val or test. Correct that column with store.set_column, or ignore it with `split="none"`.'
        )
    return sides


def group_sides(sides: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return each group's side. Where its rows differ, it is held out: TEST comes before VALIDATION and TRAIN."""
    furthest = np.full(groups.max() + 1, TRAIN)
    np.maximum.at(furthest, groups, sides)
    return furthest
