"""Seeded splits that keep each group on one side."""

from typing import NamedTuple

import numpy as np

from embedstore.errors import InputError

FOLDS = 4
REDRAWS = 200


class Split(NamedTuple):
    train: np.ndarray
    test: np.ndarray
    codes: np.ndarray  # every row's class in this trial


def draw_splits(
    groups: np.ndarray, codes: np.ndarray, classes: list[str], trials: int, seed: int, shuffle_labels: bool
) -> list[Split]:
    """One split a trial, with a quarter of the groups (numbered from 0) held out.

    Four trials in a row hold out the four quarters of one shuffle, so that every row is tested. A split
    that would leave a class on one side only is drawn again.
    """
    n_groups = int(groups.max()) + 1
    if n_groups < FOLDS:
        raise InputError(
            f"The rows form only {n_groups} group(s), and holding out a quarter takes at least {FOLDS}. "
            "Add rows of other images or captions, or choose another --group."
        )
    splits = []
    for trial in range(trials):
        rng = np.random.default_rng([seed, 1, trial])
        labels = rng.permutation(codes) if shuffle_labels else codes
        totals = np.bincount(labels)
        order = np.random.default_rng([seed, 0, trial // FOLDS]).permutation(n_groups)
        for _ in range(REDRAWS):
            held_out = (order % FOLDS == trial % FOLDS)[groups]
            tested = np.bincount(labels[held_out], minlength=len(totals))
            if ((tested > 0) & (tested < totals)).all():
                break
            order = rng.permutation(n_groups)
        else:
            spread = np.bincount(np.unique(labels * n_groups + groups) // n_groups)
            rarest = spread.argmin()
            raise InputError(
                f"No split has every class in both its training and its test rows: '{classes[rarest]}' is in "
                f"only {spread[rarest]} of the {n_groups:,} groups. "
                "Add rows of that class, leave it out with --where, or choose another --group."
            )
        splits.append(Split(np.flatnonzero(~held_out), np.flatnonzero(held_out), labels))
    return splits
