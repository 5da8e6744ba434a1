"""Which rows are judged, what is to be predicted for each, and the groups that must stay on one side of a split."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from embedstore import InputError, Store
from embedstore._holding_out import declared_sides, group_sides, photo_numbers, split_column
from embedstore.table._columns import TEST, TRAIN, VALIDATION
from embedstore.table._table import as_text
from embedstore.table._where import Where, column_text, first_few, matching_rows
from embedstore.text._captions import normalise

from ._splitting import QUARTERS
from ._target import Label, Target, filled_cells, is_a_quantity, read_target


class Selection(NamedTuple):
    """The rows that ``evaluate`` or ``train`` uses. Groups are numbered from 0."""

    stores: list[Store]  # the store, and any second one to test on
    table: pd.DataFrame  # its index counts the rows of the stores, laid end to end
    target: Target
    groups: np.ndarray
    grouped_by: str
    split_column: str | None
    sides: np.ndarray | None  # TRAIN, VALIDATION or TEST for each row, if a column or a second store decides that
    n_blank: int  # rows that were left out because their target is blank
    notes: list[str]
    warnings: list[str]

    @property
    def rows(self) -> np.ndarray:
        """Each row's number in its own store."""
        places, first = self.table.index.to_numpy(), len(self.stores[0])
        return np.where(places < first, places, places - first)

    @property
    def has_captions(self) -> bool:
        """Whether any row has a caption."""
        return "caption" in self.table and bool(self.table["caption"].astype("string").str.len().any())

    @property
    def is_about_writers(self) -> bool:
        """Whether the classes say who wrote a caption, as against what a text or a photo is about."""
        column, classes = self.target.column, set(self.target.classes)
        return self.has_captions and (column == "source" or bool({"human", "machine"} & classes))

    @property
    def sources(self) -> np.ndarray | None:
        """Who or what wrote each row, as text, if the table says."""
        return column_text(self.table, "source") if "source" in self.table else None


def select(
    stores: list[Store],
    column: str,
    group: str | None,
    where: Where,
    split: str | None,
    positive: Label | None,
    numeric: bool | None,
    training_only: bool = False,
) -> Selection:
    """The rows of one or two stores that meet ``where``, and have a value in the target ``column``.

    ``numeric`` says whether the judges predict a number. If it is None, the target's values decide.
    With ``training_only``, rows that a split column holds out are left out.
    """
    table, notes = _one_table(stores, column, group)
    table = table[matching_rows(table, where)]
    cells = filled_cells(table, column)
    if cells.empty:
        raise InputError(f"'{column}' is blank in all {len(table):,} rows. Label some, or choose another `target`.")
    if n_blank := len(table) - len(cells):
        notes.append(f"{n_blank:,} of the {len(table):,} rows were left out, because '{column}' is blank in them.")

    followed = None if split is None and column == "split" else split_column(table, split)
    must_test = len(stores) > 1 or (split is not None and followed is not None and not training_only)
    table, sides = _sides(table[table.index.isin(cells.index)], followed, len(stores[0]), must_test, notes)
    followed = followed if len(stores) == 1 and sides is not None else None
    group = group or ("image" if "image" in table else None)
    groups, grouped_by = row_groups(table, group, stores), group or ("caption" if "caption" in table else "row")
    warnings: list[str] = []
    if sides is not None:
        kept, warnings = _kept_apart(sides, groups, grouped_by, followed)
        kept &= (sides == TRAIN) | (not training_only)
        table, groups, sides = table[kept], pd.factorize(groups[kept])[0], sides[kept]

    cells = cells.loc[table.index]
    if not numeric and is_a_quantity(cells, groups, sides):
        finding = f"'{column}' has values that are too rare to be classes"
        if numeric is not None:
            raise InputError(f"{finding}. Leave those out with `where`, or to predict a number use the judge 'ridge'.")
        notes.append(f"{finding}, so it is predicted as a number.")
        numeric = True
    target = read_target(cells, bool(numeric), positive)
    return Selection(stores, table, target, groups, grouped_by, followed, sides, n_blank, notes, warnings)


def normalised_captions(table: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """Each row's number among the distinct normalised captions, and its counts of spaces and characters ``(n, 2)``."""
    spelling, spellings = pd.factorize(as_text(table["caption"]))
    # A hash stands for each text, since a million strings would take more memory than the fits.
    traits = np.fromiter(
        ((hash(text), text.count(" "), len(text)) for text in map(normalise, spellings)), (np.int64, 3)
    )
    return pd.factorize(traits[spelling, 0])[0], traits[spelling, 1:]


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


def _sides(
    table: pd.DataFrame, column: str | None, n_first: int, must_test: bool, notes: list[str]
) -> tuple[pd.DataFrame, np.ndarray | None]:
    """The rows to use and their sides, or None for those if nothing holds any out. It adds to ``notes``.

    The first store has ``n_first`` rows. Those of a second are all tested, in place of the first one's held-out rows.
    """
    first = table.index < n_first
    sides = np.where(first, TRAIN, TEST)
    if column is not None:
        sides[first] = declared_sides(table[first], column)
        if TRAIN not in sides and VALIDATION in sides:
            sides[sides == VALIDATION] = TRAIN
            notes.append(f"'{column}' has no train rows, so its val rows take their place.")
        _, n_val, n_test = np.bincount(sides[first], minlength=3)
        if n_val or n_test:
            notes.append(
                f"The column '{column}' was followed: its {n_test:,} test rows and {n_val:,} val rows were not "
                'trained on. `split="none"` ignores it.'
            )
    if TRAIN not in sides or (must_test and not sides.any()):
        held = first_few(sorted(set(column_text(table[first], column)) - {""})) if column else ""
        cause = f": '{column}' holds only {held}. Ignore it with `split=\"none\"`, or" if held else ". Add rows, or"
        raise InputError(f"There are no rows to {'test' if TRAIN in sides else 'train'} on{cause} widen any `where`.")
    used = ~first | (sides == TRAIN) | first.all()
    return table[used], sides[used] if sides.any() else None


def _kept_apart(
    sides: np.ndarray, groups: np.ndarray, grouped_by: str, column: str | None
) -> tuple[np.ndarray, list[str]]:
    """A mask without the rows whose group is also on a side that is further held out, and a warning of such groups.

    Two stores that share too many groups for that keep all their rows, and the trials take turns with those groups.
    """
    kept = sides == group_sides(sides, groups)[groups]
    lost, n_training = np.count_nonzero(~kept & (sides == TRAIN)), np.count_nonzero(sides == TRAIN)
    where = f"on both sides of '{column}'" if column else "in both stores"
    overlap = f"{len(np.unique(groups[~kept])):,} of the groups (by {grouped_by}) are {where}"
    if lost * QUARTERS <= n_training:
        return kept, [f"{overlap}. Their {lost:,} training rows were left out, and the test rows kept."] if lost else []
    if column:
        raise InputError(
            f"{overlap}, with {lost:,} of the {n_training:,} training rows, so the test would not be on new ones. "
            'Give each group one split, choose another `group`, or ignore the column with `split="none"`.'
        )
    return np.ones_like(kept), [f"{overlap}. Each trial tests on a quarter of those, and trains only on the others."]


def row_groups(table: pd.DataFrame, column: str | None, stores: list[Store]) -> np.ndarray:
    """Each row's group, numbered from 0. Where the column is blank, rows go by their normalised caption, if any."""
    groups, named = len(table) + np.arange(len(table)), np.zeros(len(table), bool)
    if column is not None:
        names = column_text(table, column, "group")
        named = names != ""
        groups[named] = photo_numbers(table[named], stores) if column == "image" else pd.factorize(names[named])[0]
    if "caption" in table:
        groups[~named] = len(table) + normalised_captions(table[~named])[0]
    return pd.factorize(groups)[0]
