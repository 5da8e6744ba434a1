"""Which generator wrote each machine caption, and the splits that leave one of them out of training.

Splits that the user decides: by a column, or by giving a second store to test on.

All that an evaluation settles before any fit: its rows, its splits, and what is known of each row.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from embedstore._arrays.lazy import LazyFeature, stacked
from embedstore.errors import InputError
from embedstore.recipe import Recipe
from embedstore.store.derived import projection_notes
from embedstore.store.store import Store

from ..selection import Selection, normalised_captions
from ..splitting import FOLDS, Split, draw_splits, trial_labels
from ._bootstrap import Bootstrap

MOST_GENERATORS = 100  # beyond, `source` holds something else, such as a URL for each row


class Generators(NamedTuple):
    names: list[str]
    # For each row, the number of its generator; then one number for humans, and one for machines without a name.
    codes: np.ndarray
    human_class: int

    @property
    def human(self) -> int:
        return len(self.names)


def find_generators(selection: Selection) -> Generators | None:
    """The values of ``source`` among the machine rows, if the classes are human and machine."""
    classes, sources = selection.classes, selection.sources
    if len(classes) != 2 or sources is None or not {"human", "machine"} & set(classes):
        return None
    human_class = classes.index("human") if "human" in classes else 1 - classes.index("machine")
    is_human = selection.codes == human_class
    names = sorted(set(sources[~is_human]) - {""})
    if not 0 < len(names) <= MOST_GENERATORS:
        return None
    codes = pd.Index(names).get_indexer(sources)
    return Generators(names, np.select([is_human, codes < 0], [len(names), len(names) + 1], codes), human_class)


def leaving_one_out(splits: list[Split], generators: Generators | None) -> list[Split]:
    """For each split and each generator that it tests: train without it, and test on it and the humans."""
    if generators is None:
        raise InputError(
            "--leave-one-out needs the two classes human and machine, and a column 'source' that names each "
            f"machine row's generator (at most {MOST_GENERATORS} of them). Add that column, or drop the flag."
        )
    result = []
    for split in splits:
        trained, tested = generators.codes[split.train], generators.codes[split.test]
        for code in np.intersect1d(tested, range(len(generators.names))).tolist():
            train, test = split.train[trained != code], split.test[(tested == code) | (tested == generators.human)]
            if all(np.ptp(split.codes[rows]) for rows in (train, test)):
                result.append(split._replace(train=train, test=test, left_out=code))
    if not result:
        raise InputError(
            f"--leave-one-out has no machine captions to train on without '{generators.names[0]}'. "
            "Add another generator's captions, or drop the flag."
        )
    return result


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


USUAL_TRIALS = 5


@dataclass(frozen=True)
class Study:
    """``splits`` has one split for each trial, and ``left_out`` those that leave a generator out of them."""

    store: Store
    test_store: Store | None
    split_column: str | None
    target: str
    seed: int
    selection: Selection
    splits: list[Split]
    left_out: list[Split]
    generators: Generators | None
    warnings: list[str]

    @classmethod
    def plan(
        cls,
        store: Store,
        test: Store | None,
        column: str | None,
        target: str,
        selection: Selection,
        trials: int | None,
        seed: int,
        shuffle_labels: bool,
        leave_one_out: bool,
    ) -> Self:
        if selection.for_test is None:
            groups, codes, warnings = selection.groups, selection.codes, list[str]()
            splits = draw_splits(groups, codes, selection.classes, trials or USUAL_TRIALS, seed, shuffle_labels)
        else:
            splits, warnings = given_splits(selection, column, trials, seed, shuffle_labels)
        generators = find_generators(selection)
        left_out = leaving_one_out(splits, generators) if leave_one_out else []
        return cls(store, test, column, target, seed, selection, splits, left_out, generators, warnings)

    def read(self, feature: str) -> LazyFeature:
        """The selected rows of a feature. A second store must hold it under the same identity."""
        rows, for_test = self.selection.rows, self.selection.for_test
        if self.test_store is None or for_test is None:
            return self.store[feature].take(rows)
        other = Recipe.of(self.store, feature).read(self.test_store)
        return stacked(self.store[feature].take(rows[~for_test]), other.take(rows[for_test]))

    def notes_on(self, feature: str) -> list[str]:
        """What a score on this feature must disclose."""
        notes = projection_notes(self.store, feature)
        if self.test_store is not None:
            notes += [
                f"'{part.name}' was added as an array, so only its name and shape were checked across the stores."
                for part in Recipe.of(self.store, feature).parts
                if not part.identity
            ]
        return notes

    @property
    def n_classes(self) -> int:
        return len(self.selection.classes)

    @cached_property
    def bootstrap(self) -> Bootstrap:
        return Bootstrap(self.selection.groups, np.concatenate([split.test for split in self.splits]), self.seed)

    @cached_property
    def captions(self) -> tuple[np.ndarray, np.ndarray] | None:
        """Each row's number among the distinct normalised captions, and those captions."""
        return normalised_captions(self.selection.table) if "caption" in self.selection.table else None

    @cached_property
    def unseen(self) -> list[np.ndarray] | None:
        """For each trial, which of its test rows have a caption that no training row has."""
        if self.captions is None:
            return None
        texts = self.captions[0]
        return [~np.isin(texts[split.test], texts[split.train], kind="table") for split in self.splits]
