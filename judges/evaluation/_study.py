"""All that an evaluation settles before any fit: its rows, its splits, and which generator wrote each caption."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from embedstore import InputError
from embedstore._arrays.lazy import LazyFeature, stacked
from embedstore._recipe import Recipe
from embedstore.store._derived import projection_notes
from embedstore.table._columns import TEST, TRAIN, VALIDATION

from ..training._selection import Selection, normalised_captions
from ..training._splitting import QUARTERS, trial_fold, trial_rng
from ..training._target import Target, Task
from ._bootstrap import resample

_USUAL_TRIALS = 5
MOST_GENERATORS = 100  # beyond, `source` holds something else, such as a URL for each row


class Split(NamedTuple):
    """The rows that one trial trains and tests on."""

    train: np.ndarray
    test: np.ndarray
    y: np.ndarray  # what is to be predicted for every row in this trial
    trial: int
    left_out: int | None = None  # the number of a generator that is tested but not trained on

    @property
    def truth(self) -> np.ndarray:
        return self.y[self.test]


class Generators(NamedTuple):
    """The models that wrote the machine captions, and which of them wrote each row."""

    names: list[str]
    codes: np.ndarray  # a row's place in `names`. The next number is for humans, and the one after for the unnamed.
    human_class: int


@dataclass
class Study:
    """The rows and splits that all cells of an evaluation share.

    ``splits`` has one split for each trial. Under ``leave_one_out``, ``all_splits`` also has those again, each
    without one generator's training rows.
    """

    selection: Selection
    trials: int | None
    seed: int
    shuffle: bool  # whether each trial permutes the labels
    leave_one_out: bool
    on_validation: bool = False  # whether the val rows of a split column are tested in place of its test rows

    def __post_init__(self) -> None:
        self.target, self.n_classes = self.selection.target, len(self.selection.target.classes)
        if (sides := self.selection.sides) is None:
            self.splits = [self._random_split(trial) for trial in range(self.trials or _USUAL_TRIALS)]
        else:
            self.splits = self._fixed_splits(sides)
        self.generators = _find_generators(self.selection)
        self.all_splits = self.splits + (_leave_one_out(self.splits, self.generators) if self.leave_one_out else [])
        self.resamples = resample(self.selection.groups, np.concatenate([s.test for s in self.splits]), self.seed)

    @property
    def can_validate(self) -> bool:
        """Whether there are val rows of every class, besides the test rows."""
        sides = self.selection.sides
        return sides is not None and TEST in sides and bool(np.bincount(self.target.codes, sides == VALIDATION).all())

    def read(self, feature: str) -> LazyFeature:
        """The selected rows of a feature. A second store must hold it under the same identity."""
        store, *others = self.selection.stores
        X = stacked(store[feature], Recipe.of(store, feature).read(others[0])) if others else store[feature]
        return X.take(self.selection.table.index.to_numpy())

    def notes(self, features: list[str]) -> list[str]:
        """The sentences that must stand beside the scores on these features."""
        (store, *others), sides, notes = self.selection.stores, self.selection.sides, list(self.selection.notes)
        if sides is not None and TEST not in sides:
            notes.append(f"'{self.selection.split_column}' has no test rows, so its val rows were tested.")
        elif sides is not None and VALIDATION in sides and not self.on_validation:
            notes.append(
                f"The {np.count_nonzero(sides == VALIDATION):,} val rows were neither trained on nor tested. "
                "They pick among several cells, if they hold every class."
            )
        for feature in features:
            notes += projection_notes(store, feature) + [
                f"'{part.name}' was added as an array, so only its name and shape were checked across the stores."
                for part in Recipe.of(store, feature).parts
                if others and not part.identity
            ]
        if self.shuffle:
            notes.append("The labels were shuffled, as a control: every judge should be at chance.")
        return list(dict.fromkeys(notes))

    @cached_property
    def captions(self) -> tuple[np.ndarray, np.ndarray] | None:
        """Each row's number among the distinct normalised captions, and its counts of spaces and characters."""
        return normalised_captions(self.selection.table) if self.selection.has_captions else None

    @cached_property
    def unseen(self) -> list[np.ndarray] | None:
        """For each trial, which of its test rows have a caption that no training row has."""
        if self.target.task is not Task.CLASS or self.captions is None:
            return None
        texts = self.captions[0]
        return [~np.isin(texts[split.test], texts[split.train], kind="table") for split in self.splits]

    @property
    def seen_shares(self) -> dict[str, float] | None:
        """For each class, the share of its test rows whose caption is among the training rows."""
        if self.unseen is None:
            return None
        seen = pd.Series(~np.concatenate(self.unseen)).groupby(np.concatenate([s.truth for s in self.splits]))
        return dict(zip(self.target.names, seen.mean(), strict=True))

    def _target(self, trial: int) -> Target:
        rng = np.random.default_rng([self.seed, 1, trial])
        return self.target._replace(y=rng.permutation(self.target.y)) if self.shuffle else self.target

    def _random_split(self, trial: int) -> Split:
        target = self._target(trial)
        return Split(*trial_fold(target.codes, self.selection.groups, target.names, trial, self.seed), target.y, trial)

    def _fixed_splits(self, sides: np.ndarray) -> list[Split]:
        """The splits that a column or a second store decides. Trials take turns with the groups on both sides."""
        groups, splits = self.selection.groups, []
        trained, tested = sides == TRAIN, sides == (VALIDATION if self.on_validation else sides.max())
        on_both = np.intersect1d(groups[tested], groups[trained])
        for trial in range(self.trials or (QUARTERS if len(on_both) else 1)):
            quarter = trial_rng(trial, self.seed).permutation(on_both)[trial % QUARTERS :: QUARTERS]
            train, target = trained & ~np.isin(groups, quarter), self._target(trial)
            test = tested & ~np.isin(groups, groups[train])
            splits.append(Split(np.flatnonzero(train), np.flatnonzero(test), target.y, trial))
            for side, rows in (("training", train), ("test", test)):
                if not (counts := np.bincount(target.codes, rows)).all():
                    ignore = ', or ignore the split column with `split="none"`' if self.selection.split_column else ""
                    raise InputError(
                        f"The {side} rows have no '{target.classes[counts.argmin()]}', and every class must be both "
                        f"trained on and tested. Add such rows, or leave the class out with `where`{ignore}. "
                        "To score rows of one class, use `embedstore train` and `embedstore predict`."
                    )
        return splits


def _find_generators(selection: Selection) -> Generators | None:
    """The values of ``source`` among the machine rows, if the classes are human and machine."""
    classes, sources = selection.target.classes, selection.sources
    has_machines = "machine" in classes or ("human" in classes and selection.has_captions)
    if not selection.target.is_binary or sources is None or not has_machines:
        return None
    human_class = classes.index("human") if "human" in classes else 1 - classes.index("machine")
    is_human = selection.target.y == human_class
    names = sorted(set(sources[~is_human]) - {""})
    if not 0 < len(names) <= MOST_GENERATORS:
        return None
    codes = pd.Index(names).get_indexer(sources)
    return Generators(names, np.select([is_human, codes < 0], [len(names), len(names) + 1], codes), human_class)


def _leave_one_out(splits: list[Split], generators: Generators | None) -> list[Split]:
    """For each split and each generator that it tests: train without it, and test on it and the humans."""
    if generators is None:
        raise InputError(
            "`leave_one_out` needs the two classes human and machine, and a column 'source' that names each "
            f"machine row's generator (at most {MOST_GENERATORS} of them). Add that column, or drop `leave_one_out`."
        )
    result = []
    for split in splits:
        trained, tested = generators.codes[split.train], generators.codes[split.test]
        for code in np.intersect1d(tested, range(len(generators.names))).tolist():
            train, test = split.train[trained != code], split.test[(tested == code) | (tested == len(generators.names))]
            if all(np.ptp(split.y[rows]) for rows in (train, test)):
                result.append(split._replace(train=train, test=test, left_out=code))
    if not result:
        raise InputError(
            f"`leave_one_out` has no machine captions to train on without '{generators.names[0]}'. "
            "Add another generator's captions, or drop `leave_one_out`."
        )
    return result
