"""Splits that the user decides: by a column, or by giving a second store to test on."""

import numpy as np

from embedstore.errors import InputError

from .selection import Selection
from .splits import FOLDS, Split, trial_labels


def given_splits(
    selection: Selection, column: str | None, trials: int | None, seed: int, shuffle_labels: bool
) -> tuple[list[Split], list[str]]:
    """Splits that never train on a group which they test, and warnings of what that took.

    ``column`` is the one that gave the split, or None for a second store.
    """
    groups, for_test = selection.groups, selection.for_test
    assert for_test is not None
    on_both = np.intersect1d(groups[for_test], groups[~for_test])
    shared = np.isin(groups, on_both)
    lost, n_training = np.count_nonzero(shared & ~for_test), np.count_nonzero(~for_test)
    where = f"on both sides of '{column}'" if column else "in both stores"
    overlap = f"{len(on_both):,} of the groups (by {selection.grouped_by}) are {where}"

    if lost * FOLDS <= n_training:
        held_out = [shared] * (trials or 1)
        warnings = [f"{overlap}. Their {lost:,} training rows were left out, and the test rows kept."] * bool(lost)
    elif column:
        raise InputError(
            f"{overlap}, with {lost:,} of the {n_training:,} training rows, so the test would not be on new ones. "
            "Give each group one split, choose another --group, or drop --split."
        )
    else:
        held_out = [np.isin(groups, _quarter(on_both, trial, seed)) for trial in range(trials or FOLDS)]
        warnings = [f"{overlap}. Each trial tests on a quarter of those, and trains only on the others."]

    splits = []
    for trial, held in enumerate(held_out):
        train, test = np.flatnonzero(~for_test & ~held), np.flatnonzero(for_test & (held | ~shared))
        codes = trial_labels(selection.codes, np.random.default_rng([seed, 1, trial]), shuffle_labels)
        _require_classes(selection.classes, codes[train], "training", overlap if lost else "")
        _require_classes(selection.classes, codes[test], "test", overlap if lost else "")
        splits.append(Split(train, test, codes, trial))
    return splits, warnings


def _quarter(groups: np.ndarray, trial: int, seed: int) -> np.ndarray:
    return np.random.default_rng([seed, 0, trial // FOLDS]).permutation(groups)[trial % FOLDS :: FOLDS]


def _require_classes(classes: list[str], codes: np.ndarray, side: str, overlap: str) -> None:
    if len(absent := np.flatnonzero(np.bincount(codes, minlength=len(classes)) == 0)):
        raise InputError(
            f"The {side} rows have no '{classes[absent[0]]}'{f' ({overlap})' if overlap else ''}, and every class "
            "must be both trained on and tested. Add such rows, or leave the class out with --where. "
            "To score rows of one class, use `embedstore train` and `embedstore predict`."
        )
