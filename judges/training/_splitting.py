"""Seeded hold-outs that keep each group of rows, such as the captions of one photo, on one side.

They all work alike: rank the groups at random, then hold out the lowest ranks or every n-th rank.
``codes`` and ``groups`` give each row's class and group as a number from 0.

- ``trial_fold`` draws the test rows of ``evaluate``.
- ``group_folds`` draws the folds that calibrate a judge.
- ``hold_out`` and ``hold_out_every_class`` draw the rows on which a classifier tunes itself or stops early.
"""

import math

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from embedstore import InputError

QUARTERS = 4
_CALIBRATION_FOLDS = 5
_FOLD_REDRAWS = 50

Fold = tuple[np.ndarray, np.ndarray]  # the rows to train on, and those held out


def trial_fold(codes: np.ndarray, groups: np.ndarray, classes: list[str], trial: int, seed: int) -> Fold:
    """The rows of one trial, with a quarter of the groups held out and every class on both sides.

    Four trials in a row hold out the four quarters of one shuffle, so that every row is tested. Where that
    would leave a class on one side only, the groups are dealt class by class.
    """
    if groups.max() + 1 < QUARTERS:
        raise InputError(
            f"The rows form only {groups.max() + 1} group(s), and holding out a quarter takes at least {QUARTERS}. "
            "Add rows of other images or captions, or choose another `group`."
        )
    ranks, quarter = _random_ranks(groups, trial_rng(trial, seed)), trial % QUARTERS
    held_out = ranks % QUARTERS == quarter
    if not (np.bincount(codes, held_out).all() and np.bincount(codes, ~held_out).all()):
        held_out = _deal_by_class(codes, groups, classes, ranks, quarter, np.random.default_rng([seed, 1, trial]))
    return _fold(held_out)


def trial_rng(trial: int, seed: int) -> np.random.Generator:
    """A generator that starts alike in four trials in a row."""
    return np.random.default_rng([seed, 0, trial // QUARTERS])


def groups_per_class(codes: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """The number of groups that each class occurs in. It takes two to both train on a class and hold it out."""
    return np.diff(csr_array((np.ones(len(codes), bool), (codes, groups))).indptr)


def group_folds(codes: np.ndarray, groups: np.ndarray, seed: int) -> list[Fold]:
    """Up to five folds that hold each row out once, and that each train on every class."""
    groups = np.unique(groups, return_inverse=True)[1]
    counts, n_folds = np.bincount(codes), min(_CALIBRATION_FOLDS, int(groups.max()) + 1)
    rng = np.random.default_rng([seed, 3])
    for _ in range(_FOLD_REDRAWS):
        ranks = _rarest_class_first(_random_ranks(groups, rng), codes, counts)
        folds = [_fold(ranks % n_folds == fold) for fold in range(n_folds)]
        if all(np.bincount(codes[train], minlength=len(counts)).all() for train, _ in folds):
            return folds
    raise InputError(
        "A class is in too few groups to be both trained on and held out. "
        "Add rows of it, leave it out with `where`, or choose another `group`."
    )


def thinned(folds: list[Fold], codes: np.ndarray, share: float) -> list[Fold]:
    """As few of the folds as it takes to hold out this share of each class, and at least two rows of it."""
    order = np.concatenate([np.random.default_rng(0).permutation(test) for _, test in folds])
    earlier = pd.Series(order).groupby(codes[order]).cumcount().to_numpy()  # rows of the same class
    wanted = np.zeros(len(codes), bool)
    wanted[order] = earlier < np.maximum(share * np.bincount(codes), 2)[codes[order]]
    return [(train, test[wanted[test]]) for train, test in folds if wanted[test].any()]


def hold_out(codes: np.ndarray, groups: np.ndarray, fraction: float, rng: np.random.Generator) -> Fold:
    """Rows to train on, among which is every class, and the rows of a ``fraction`` of the groups to validate on.

    With no group to spare, the training rows validate themselves.
    """
    held_out = _random_ranks(groups, rng) < math.ceil(fraction * (int(groups.max()) + 1))
    untrained = np.bincount(codes, ~held_out) == 0
    train, validation = _fold(held_out & ~np.isin(groups, groups[untrained[codes]]))
    return train, validation if len(validation) else train


def hold_out_every_class(
    codes: np.ndarray, groups: np.ndarray, fraction: float, rng: np.random.Generator
) -> np.ndarray:
    """A mask of the rows of a ``fraction`` of the groups, and of one more group for each class that those lack."""
    ranks = _random_ranks(groups, rng)
    lowest = [ranks[codes == code].min() for code in range(codes.max() + 1)]
    return (ranks < fraction * ranks.max()) | np.isin(ranks, lowest)


def _random_ranks(groups: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """For each row, the place of its group in a shuffle of the groups."""
    return rng.permutation(int(groups.max()) + 1)[groups]


def _rarest_class_first(ranks: np.ndarray, codes: np.ndarray, class_sizes: np.ndarray) -> np.ndarray:
    """Rank the groups again by their rarest class, so that taking every n-th spreads a small class evenly."""
    rarest = np.full(ranks.max() + 1, np.inf)
    np.minimum.at(rarest, ranks, class_sizes[codes] * len(class_sizes) + codes)
    return np.argsort(np.argsort(rarest, kind="stable"))[ranks]


def _fold(held_out: np.ndarray) -> Fold:
    return np.flatnonzero(~held_out), np.flatnonzero(held_out)


def _deal_by_class(
    codes: np.ndarray, groups: np.ndarray, classes: list[str], ranks: np.ndarray, quarter: int, rng: np.random.Generator
) -> np.ndarray:
    """A mask of the rows to test on, where classes are so many and so small that chance always misses one."""
    members = csr_array((np.ones(len(groups), bool), (groups, codes))).astype(np.intp)  # groups x classes
    n_groups, by_class = members.sum(axis=0), members.tocsc()
    held_out = np.zeros(members.shape[0], bool)
    held_out[groups] = _rarest_class_first(ranks, codes, n_groups) % QUARTERS == quarter

    # For each class that is still on one side, move a group across that strands no other class.
    tested = held_out @ members
    for code in np.argsort(n_groups, kind="stable"):
        if 0 < tested[code] < n_groups[code]:
            continue
        step = -1 if tested[code] else 1
        for group in rng.permutation(by_class.indices[by_class.indptr[code] : by_class.indptr[code + 1]]):
            present = members.indices[members.indptr[group] : members.indptr[group + 1]]
            after = tested[present] + step
            if ((after > 0) & (after < n_groups[present])).all():
                held_out[group], tested[present] = step > 0, after
                break
        else:
            raise InputError(
                f"No split has every class in both its training and its test rows: '{classes[code]}' is in "
                f"only {n_groups[code]} of the {len(held_out):,} groups. "
                "Add rows of that class, leave it out with `where`, or choose another `group`."
            )
    return held_out[groups]
