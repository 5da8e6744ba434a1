"""Which photos train, validate and test."""

import math
import warnings

import numpy as np
import pandas as pd
import xxhash

from ..errors import InputError

TRAIN, VALIDATION, TEST = range(3)
VALIDATION_SHARE, MOST_VALIDATION = 0.1, 5000
PHOTO_COUNTS = "Photos: {train:,} train, {validation:,} validate, {test:,} test."
_NAMES = {
    **dict.fromkeys(["", "train", "training", "restval"], TRAIN),
    **dict.fromkeys(["val", "valid", "validation", "dev"], VALIDATION),
    "test": TEST,
}


def split_photos(rows: pd.DataFrame, photos: np.ndarray, test_share: float) -> np.ndarray:
    """Each row's side. ``photos`` has a number for each row, which copies of one photo share.

    The ``split`` column is followed. A side that it does not name is taken from the training photos.
    """
    first_names = rows["image"].groupby(photos).transform("min").to_numpy(object)
    names, photos = np.unique(first_names, return_inverse=True)
    given, sides = _given(rows), np.full(len(names), TRAIN)
    np.maximum.at(sides, photos, given)
    if len(moved := names[photos[sides[photos] != given]]):
        warnings.warn(
            f"The split column puts {len(set(moved)):,} photos, such as '{moved[0]}', on two sides. Each is held out.",
            stacklevel=2,
        )
    if TEST not in sides and test_share:
        sides[np.flatnonzero(sides == TRAIN)[::-1][: max(1, round(test_share * len(names)))]] = TEST
    if VALIDATION not in sides:
        # By a hash, since names are often sorted by subject. Every seed stops on the same photos.
        free = sorted(np.flatnonzero(sides == TRAIN), key=lambda p: xxhash.xxh3_64_intdigest(names[p].encode()))
        sides[free[: min(MOST_VALIDATION, math.ceil(VALIDATION_SHARE * len(free)))]] = VALIDATION
    if TRAIN not in sides:
        raise InputError(
            f"Of the {len(names):,} photos with human captions, {np.sum(sides == TEST):,} test and "
            f"{np.sum(sides == VALIDATION):,} validate, which leaves none to train on. "
            "Add photos, lower --test-share, or correct the split column."
        )
    return sides[photos]


def _given(rows: pd.DataFrame) -> np.ndarray:
    if "split" not in rows:
        return np.full(len(rows), TRAIN)
    names = rows["split"].astype("string").fillna("").str.strip().str.lower()
    if len(wrong := names[~names.isin(_NAMES)]):
        raise InputError(
            f"Row {wrong.index[0]} has the split '{wrong.iloc[0]}', not train, val or test. "
            "Correct that column with store.set_column."
        )
    return names.map(_NAMES).to_numpy(int)
