"""Which rows are judged, what is to be predicted for each, and the groups that must stay on one side of a split."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from embedstore import InputError, Store
from embedstore._holding_out import declared_sides, photo_numbers
from embedstore.table._columns import TEST, TRAIN, VALIDATION
from embedstore.table._where import Where, column_text, matching_rows
from embedstore.text._captions import normalise

from ._target import is_a_quantity, read_classes, read_numbers


class Selection(NamedTuple):
    """The rows that ``evaluate`` or ``train`` uses. Classes and groups are numbered from 0."""

    stores: list[Store]  # the store, and any second one to test on
    table: pd.DataFrame  # its index counts the rows of the stores, laid end to end
    target: str
    classes: list[str]  # none, if the target is a number
    truth: np.ndarray  # each row's class or number
    groups: np.ndarray
    grouped_by: str
    split_column: str | None
    sides: np.ndarray | None  # TRAIN, VALIDATION or TEST for each row, if a column or a second store decides that
    notes: list[str]

    @property
    def rows(self) -> np.ndarray:
        """Each row's number in its own store."""
        places, first = self.table.index.to_numpy(), len(self.stores[0])
        return np.where(places < first, places, places - first)

    @property
    def codes(self) -> np.ndarray:
        """Each row's class, by which splits are drawn. For a number, all rows count as one class."""
        return self.truth if self.classes else np.zeros(len(self.truth), np.intp)

    @property
    def has_captions(self) -> bool:
        """Whether any row has a caption."""
        return "caption" in self.table and bool(self.table["caption"].astype("string").str.len().any())

    @property
    def is_about_writers(self) -> bool:
        """Whether the classes say who wrote a caption, as against what a text or a photo is about."""
        return self.has_captions and (self.target == "source" or bool({"human", "machine"} & set(self.classes)))

    @property
    def sources(self) -> np.ndarray | None:
        """Who or what wrote each row, as text, if the table says."""
        return column_text(self.table, "source") if "source" in self.table else None


def select(
    stores: list[Store], target: str, group: str | None, where: Where, split: str | None, numeric: bool | None
) -> Selection:
    """The rows of one or two stores that meet ``where``.

    ``numeric`` says whether the judges predict a number. If it is None, the target's values decide.
    """
    table, notes = _one_table(stores, target, group)
    table = table[matching_rows(table, where)]
    group = group or ("image" if "image" in table else None)
    groups, grouped_by = _groups(table, group, stores), group or ("caption" if "caption" in table else "row")

    sides = np.where(table.index < len(stores[0]), TRAIN, TEST) if len(stores) > 1 else None
    if split is not None:
        sides = declared_sides(table, split)
        if sides.min() > TRAIN or sides.max() == TRAIN:
            words = ", ".join(table[split].dropna().unique())
            raise InputError(f"'{split}' holds only {words}. `split` needs train rows, and test or val rows.")
        if sides.max() == VALIDATION:
            notes.append(f"'{split}' has no test rows, so its val rows were tested.")
        elif unused := np.count_nonzero(sides == VALIDATION):
            notes.append(f"The {unused:,} val rows were neither trained on nor tested.")

    if not numeric and is_a_quantity(table, target, groups, sides):
        finding = f"'{target}' has values that are too rare to be classes"
        if numeric is not None:
            raise InputError(f"{finding}. Leave those out with `where`, or to predict a number use the judge 'ridge'.")
        notes.append(f"{finding}, so it is predicted as a number.")
        numeric = True
    classes, truth = ([], read_numbers(table, target)) if numeric else read_classes(table, target)
    return Selection(stores, table, target, classes, truth, groups, grouped_by, split, sides, notes)


def normalised_captions(table: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """Each row's number among the distinct normalised captions, and those captions."""
    spelling, spellings = pd.factorize(column_text(table, "caption"))
    numbers, captions = pd.factorize(np.array([*map(normalise, spellings)], object))
    return numbers[spelling], captions


def _one_table(stores: list[Store], target: str, group: str | None) -> tuple[pd.DataFrame, list[str]]:
    """The rows of the stores as one table, and a note if the images of two cannot be matched."""
    tables = [store.rows for store in stores]
    if len(tables) == 1:
        return tables[0], []
    for store, table in zip(stores, tables, strict=True):
        if missing := [column for column in (target, group) if column is not None and column not in table]:
            raise InputError(f"{store.path} has no column '{missing[0]}', which `test` needs in both stores.")
    # As objects, or else a column of whole numbers that one table lacks would turn into floats.
    both = pd.concat([table.astype(object) for table in tables], ignore_index=True)
    if group is None and not all("image" in table for table in tables):
        return both, ["A store has no column 'image', so images that both describe could not be kept apart."]
    return both, []


def _groups(table: pd.DataFrame, column: str | None, stores: list[Store]) -> np.ndarray:
    """Each row's group, numbered from 0. Where the column is blank, rows go by their normalised caption, if any."""
    groups, named = len(table) + np.arange(len(table)), np.zeros(len(table), bool)
    if column is not None:
        names = column_text(table, column, "group")
        named = names != ""
        groups[named] = photo_numbers(table[named], stores) if column == "image" else pd.factorize(names[named])[0]
    if "caption" in table:
        groups[~named] = len(table) + normalised_captions(table[~named])[0]
    return pd.factorize(groups)[0]
