"""All that an evaluation settles before any fit: its rows, its splits, and what is known of each row."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from embedstore._arrays.lazy import LazyFeature
from embedstore.recipe import Recipe
from embedstore.store.derived import projection_notes
from embedstore.store.store import Store

from .bootstrap import Bootstrap
from .generators import Generators, find_generators, leaving_one_out
from .given_splits import given_splits
from .selection import Selection, normalised_captions
from .splits import Split, draw_splits
from .stacked import stacked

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
