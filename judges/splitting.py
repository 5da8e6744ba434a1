"""Seeded splits that keep each group on one side."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from embedstore.errors import InputError

FOLDS = 4
REDRAWS = 200


class Split(NamedTuple):
    train: np.ndarray
    test: np.ndarray
    codes: np.ndarray  # every row's class in this trial
    trial: int = 0
    left_out: int | None = None  # the number of a generator that is tested but not trained on

    @property
    def truth(self) -> np.ndarray:
        return self.codes[self.test]


def draw_splits(
    groups: np.ndarray, codes: np.ndarray, classes: list[str], trials: int, seed: int, shuffle_labels: bool
) -> list[Split]:
    """One split a trial, with a quarter of the groups (numbered from 0) held out.

    Four trials in a row hold out the four quarters of one shuffle, so that every row is tested. A split
    that would leave a class on one side only is drawn again, and dealt class by class if that keeps failing.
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
        labels = trial_labels(codes, rng, shuffle_labels)
        totals = np.bincount(labels)
        order = np.random.default_rng([seed, 0, trial // FOLDS]).permutation(n_groups)
        for _ in range(REDRAWS):
            held_out = (order % FOLDS == trial % FOLDS)[groups]
            tested = np.bincount(labels[held_out], minlength=len(totals))
            if ((tested > 0) & (tested < totals)).all():
                break
            order = rng.permutation(n_groups)
        else:
            order = np.random.default_rng([seed, 0, trial // FOLDS]).permutation(n_groups)
            held_out = _dealt(groups, labels, classes, order, trial % FOLDS, rng)[groups]
        splits.append(Split(np.flatnonzero(~held_out), np.flatnonzero(held_out), labels, trial))
    return splits


def trial_labels(codes: np.ndarray, rng: np.random.Generator, shuffle_labels: bool) -> np.ndarray:
    return rng.permutation(codes) if shuffle_labels else codes


def _dealt(
    groups: np.ndarray, labels: np.ndarray, classes: list[str], order: np.ndarray, fold: int, rng: np.random.Generator
) -> np.ndarray:
    """Which groups to hold out, where classes are so many and so small that chance always misses one."""
    n_groups = len(order)
    members = csr_array((np.ones(len(groups), bool), (groups, labels))).astype(np.intp)  # groups x classes
    spread, by_class = members.sum(axis=0), members.tocsc()
    rarest = np.minimum.reduceat(
        (spread * len(classes) + np.arange(len(classes)))[members.indices], members.indptr[:-1]
    )
    held_out = np.zeros(n_groups, bool)
    held_out[np.lexsort((order, rarest))[fold::FOLDS]] = True

    tested = held_out @ members
    for code in np.argsort(spread, kind="stable"):
        if 0 < tested[code] < spread[code]:
            continue
        step = -1 if tested[code] else 1
        for group in rng.permutation(by_class.indices[by_class.indptr[code] : by_class.indptr[code + 1]]):
            present = members.indices[members.indptr[group] : members.indptr[group + 1]]
            after = tested[present] + step
            if ((after > 0) & (after < spread[present])).all():
                held_out[group], tested[present] = step > 0, after
                break
        else:
            raise InputError(
                f"No split has every class in both its training and its test rows: '{classes[code]}' is in "
                f"only {spread[code]} of the {n_groups:,} groups. "
                "Add rows of that class, leave it out with --where, or choose another --group."
            )
    return held_out
