"""All that an evaluation settles before any fit: its rows, its splits, and which generator wrote each caption."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from embedstore import InputError
from embedstore._arrays.lazy import LazyFeature, stacked
from embedstore._recipe import Recipe
from embedstore.store._derived import projection_notes
from embedstore.table._columns import TRAIN

from ..training._selection import Selection, normalised_captions
from ..training._splitting import QUARTERS, Split, trial_fold, trial_quarter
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
    training rows, under ``leave_one_out``. With ``shuffle``, each trial permutes the labels.
    """

    def __init__(self, selection: Selection, trials: int | None, seed: int, shuffle: bool, leave_one_out: bool) -> None:
        self.selection, self.seed, self.n_classes = selection, seed, len(selection.classes)
        self.warnings: list[str] = []
        self._shuffle = shuffle
        if selection.sides is None:
            self.splits = [self._random_split(trial) for trial in range(trials or _USUAL_TRIALS)]
        else:
            self.splits = self._fixed_splits(selection.sides, trials)
        self.generators = _find_generators(selection)
        self.left_out = _leave_one_out_splits(self.splits, self.generators) if leave_one_out else []

    def read(self, feature: str) -> LazyFeature:
        """The selected rows of a feature. A second store must hold it under the same identity."""
        store, *others = self.selection.stores
        X = stacked(store[feature], Recipe.of(store, feature).read(others[0])) if others else store[feature]
        return X.take(self.selection.table.index.to_numpy())

    def notes_on(self, feature: str) -> list[str]:
        """The sentences that must stand beside a score on this feature."""
        store, *others = self.selection.stores
        return projection_notes(store, feature) + [
            f"'{part.name}' was added as an array, so only its name and shape were checked across the stores."
            for part in Recipe.of(store, feature).parts
            if others and not part.identity
        ]

    @cached_property
    def bootstrap(self) -> Bootstrap:
        """The resamples of the tested groups, which all intervals share."""
        return Bootstrap(self.selection.groups, np.concatenate([split.test for split in self.splits]), self.seed)

    @cached_property
    def captions(self) -> tuple[np.ndarray, np.ndarray] | None:
        """Each row's number among the distinct normalised captions, and those captions."""
        return normalised_captions(self.selection.table) if self.selection.has_captions else None

    @cached_property
    def unseen(self) -> list[np.ndarray] | None:
        """For each trial, which of its test rows have a caption that no training row has."""
        if self.captions is None:
            return None
        texts = self.captions[0]
        return [~np.isin(texts[split.test], texts[split.train], kind="table") for split in self.splits]

    def _order(self, trial: int) -> np.ndarray | slice:
        """For each row, the row whose label it gets in this trial."""
        rng = np.random.default_rng([self.seed, 1, trial])
        return rng.permutation(len(self.selection.truth)) if self._shuffle else slice(None)

    def _random_split(self, trial: int) -> Split:
        selection, order = self.selection, self._order(trial)
        train, test = trial_fold(selection.codes[order], selection.groups, selection.classes, trial, self.seed)
        return Split(train, test, selection.truth[order], trial)

    def _fixed_splits(self, sides: np.ndarray, trials: int | None) -> list[Split]:
        """The splits that a column or a second store decides. A group is never trained on in a trial that tests it."""
        selection, trained, tested = self.selection, sides == TRAIN, sides == sides.max()
        groups, column = selection.groups, selection.split_column
        on_both = np.intersect1d(groups[tested], groups[trained])
        shared = np.isin(groups, on_both)
        lost, where = np.count_nonzero(shared & trained), f"on both sides of '{column}'" if column else "in both stores"
        overlap = f"{len(on_both):,} of the groups (by {selection.grouped_by}) are {where}"

        if lost * QUARTERS <= trained.sum():
            masks = [shared] * (trials or 1)
            if lost:
                self.warnings.append(f"{overlap}. Their {lost:,} training rows were left out, and the test rows kept.")
        elif column:
            raise InputError(
                f"{overlap}, with {lost:,} of the {trained.sum():,} training rows, so the test would not be on new "
                "ones. Give each group one split, choose another `group`, or drop `split`."
            )
        else:
            masks = [np.isin(groups, trial_quarter(on_both, trial, self.seed)) for trial in range(trials or QUARTERS)]
            self.warnings.append(f"{overlap}. Each trial tests on a quarter of those, and trains only on the others.")

        splits = []
        for trial, held_out in enumerate(masks):
            train, test = np.flatnonzero(trained & ~held_out), np.flatnonzero(tested & (held_out | ~shared))
            splits.append(Split(train, test, selection.truth[self._order(trial)], trial))
            for side, rows in (("training", train), ("test", test)):
                if len(absent := np.setdiff1d(np.arange(self.n_classes), splits[-1].y[rows])):
                    raise InputError(
                        f"The {side} rows have no '{selection.classes[absent[0]]}', and every class must be both "
                        "trained on and tested. Add such rows, or leave the class out with `where`. "
                        "To score rows of one class, use `embedstore train` and `embedstore predict`."
                    )
        return splits


def _find_generators(selection: Selection) -> Generators | None:
    """The values of ``source`` among the machine rows, if the classes are human and machine."""
    classes, sources = selection.classes, selection.sources
    has_machines = "machine" in classes or ("human" in classes and selection.has_captions)
    if len(classes) != 2 or sources is None or not has_machines:
        return None
    human_class = classes.index("human") if "human" in classes else 1 - classes.index("machine")
    is_human = selection.codes == human_class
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
