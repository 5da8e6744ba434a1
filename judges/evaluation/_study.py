"""All that an evaluation settles before any fit: its rows, its splits, and which generator wrote each caption."""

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
from ..training._splitting import QUARTERS, Split, trial_fold, trial_quarter
from ..training._target import Task
from ._bootstrap import Bootstrap

_USUAL_TRIALS = 5
MOST_GENERATORS = 100  # beyond, `source` holds something else, such as a URL for each row


class Generators(NamedTuple):
    """The models that wrote the machine captions, and which of them wrote each row."""

    names: list[str]
    # For each row, the number of its generator; then one number for humans, and one for machines without a name.
    codes: np.ndarray
    human_class: int

    @property
    def human(self) -> int:
        """The number that ``codes`` gives to the human rows."""
        return len(self.names)


class Study:
    """The rows and splits that all cells of an evaluation share.

    ``splits`` has one split for each trial. ``left_out`` has those splits again, each without one generator's
    training rows, under ``leave_one_out``. With ``shuffle``, each trial permutes the labels. With
    ``on_validation``, the val rows of a split column are tested in place of its test rows.
    """

    def __init__(
        self,
        selection: Selection,
        trials: int | None,
        seed: int,
        shuffle: bool,
        leave_one_out: bool,
        on_validation: bool = False,
    ) -> None:
        self.selection, self.target, self.seed, self._shuffle = selection, selection.target, seed, shuffle
        self.n_classes = len(self.target.classes)
        if (sides := selection.sides) is None:
            self.splits = [self._random_split(trial) for trial in range(trials or _USUAL_TRIALS)]
        else:
            tested = sides == (VALIDATION if on_validation else sides.max())
            self.splits = self._fixed_splits(sides == TRAIN, tested, trials)
        self.generators = _find_generators(selection)
        self.left_out = _leave_one_out_splits(self.splits, self.generators) if leave_one_out else []

    @property
    def can_validate(self) -> bool:
        """Whether there are val rows of every class, besides the test rows."""
        sides = self.selection.sides
        if sides is None or not {VALIDATION, TEST} <= set(np.unique(sides)):
            return False
        orders = (self._order(split.trial) for split in self.splits)
        return all(np.bincount(self.target.codes[order], sides == VALIDATION).all() for order in orders)

    def read(self, feature: str) -> LazyFeature:
        """The selected rows of a feature. A second store must hold it under the same identity."""
        store, *others = self.selection.stores
        X = stacked(store[feature], Recipe.of(store, feature).read(others[0])) if others else store[feature]
        return X.take(self.selection.table.index.to_numpy())

    def notes(self, features: list[str]) -> list[str]:
        """The sentences that must stand beside the scores on these features."""
        (store, *others), sides, notes = self.selection.stores, self.selection.sides, list(self.selection.notes)
        if sides is not None and sides.max() == VALIDATION:
            notes.append(f"'{self.selection.split_column}' has no test rows, so its val rows were tested.")
        elif sides is not None and VALIDATION in sides and VALIDATION not in sides[self.tested]:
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
        if self._shuffle:
            notes.append("The labels were shuffled, as a control: every judge should be at chance.")
        return list(dict.fromkeys(notes))

    @property
    def tested(self) -> np.ndarray:
        """The test rows of all trials."""
        return np.concatenate([split.test for split in self.splits])

    @cached_property
    def bootstrap(self) -> Bootstrap:
        """The resamples of the tested groups, which all intervals share."""
        return Bootstrap(self.selection.groups, self.tested, self.seed)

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

    def _order(self, trial: int) -> np.ndarray | slice:
        """For each row, the row whose label it gets in this trial."""
        rng = np.random.default_rng([self.seed, 1, trial])
        return rng.permutation(len(self.target.y)) if self._shuffle else slice(None)

    def _random_split(self, trial: int) -> Split:
        target, order = self.target, self._order(trial)
        train, test = trial_fold(target.codes[order], self.selection.groups, target.names, trial, self.seed)
        return Split(train, test, target.y[order], trial)

    def _fixed_splits(self, trained: np.ndarray, tested: np.ndarray, trials: int | None) -> list[Split]:
        """The splits that a column or a second store decides. Trials take turns with the groups on both sides."""
        groups, splits = self.selection.groups, []
        on_both = np.intersect1d(groups[tested], groups[trained])
        shared = np.isin(groups, on_both)
        for trial in range(trials or (QUARTERS if len(on_both) else 1)):
            held_out, order = np.isin(groups, trial_quarter(on_both, trial, self.seed)), self._order(trial)
            train, test = np.flatnonzero(trained & ~held_out), np.flatnonzero(tested & (held_out | ~shared))
            splits.append(Split(train, test, self.target.y[order], trial))
            for side, rows in (("training", train), ("test", test)):
                if len(absent := np.setdiff1d(self.target.codes, self.target.codes[order][rows])):
                    ignore = ', or ignore the split column with `split="none"`' if self.selection.split_column else ""
                    raise InputError(
                        f"The {side} rows have no '{self.target.classes[absent[0]]}', and every class must be both "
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


def _leave_one_out_splits(splits: list[Split], generators: Generators | None) -> list[Split]:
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
            train, test = split.train[trained != code], split.test[(tested == code) | (tested == generators.human)]
            if all(np.ptp(split.y[rows]) for rows in (train, test)):
                result.append(split._replace(train=train, test=test, left_out=code))
    if not result:
        raise InputError(
            f"`leave_one_out` has no machine captions to train on without '{generators.names[0]}'. "
            "Add another generator's captions, or drop `leave_one_out`."
        )
    return result
