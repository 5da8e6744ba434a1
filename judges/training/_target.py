"""What a judge is to predict: a column of the store, read as a class, a number or several labels."""

from enum import Enum
from typing import NamedTuple

import numpy as np
import pandas as pd

from embedstore import InputError
from embedstore.table._columns import TRAIN
from embedstore.table._table import as_text, is_text
from embedstore.table._where import column_of, first_few, plain_spelling

from ._splitting import groups_per_class

Label = str | bool | int | float


class Task(Enum):
    """What a row's target is."""

    CLASS = "a class"
    NUMBER = "a number"
    LABELS = "several labels"


class Target(NamedTuple):
    """A column as judges learn it.

    ``y`` has each row's number, or its class's place in ``classes``, or a Boolean for each of the labels there.
    Classes have the column's own type. They are sorted, except that of two, the ``positive`` one is the second.
    """

    column: str
    task: Task
    y: np.ndarray
    classes: list[Label]
    positive: Label | None = None

    @property
    def names(self) -> list[str]:
        """The classes as text."""
        return [str(label) for label in self.classes]

    @property
    def is_binary(self) -> bool:
        return self.task is Task.CLASS and len(self.classes) == 2

    @property
    def codes(self) -> np.ndarray:
        """The classes that a split must have on both sides. For the other tasks, all rows count as one class."""
        return self.y if self.task is Task.CLASS else np.zeros(len(self.y), np.intp)

    @property
    def score_shape(self) -> tuple[int, ...]:
        """The shape of the scores that a judge gives one row."""
        return () if self.is_binary or self.task is Task.NUMBER else (len(self.classes),)

    def decoded(self, y: np.ndarray) -> np.ndarray:
        """Values like ``y`` as the column would hold them: classes, numbers, or lists of labels."""
        classes = pd.Series(self.classes).to_numpy()
        if self.task is Task.LABELS:
            return pd.Series([classes[row].tolist() for row in y], dtype=object).to_numpy()
        return classes[y] if self.task is Task.CLASS else y


def filled_cells(table: pd.DataFrame, column: str) -> pd.Series:
    """A column without its blanks: as Booleans, numbers or lists if it holds those, and else as stripped text."""
    cells = column_of(table, column, "target").dropna()
    if not is_text(cells):
        cells = cells.astype(object).infer_objects()  # a nullable or categorical column's own values
    if cells.dtype.kind in "biuf" or _holds_lists(cells):
        return cells
    text = as_text(cells).str.strip()
    return text[text != ""]


def is_a_quantity(cells: pd.Series, groups: np.ndarray, sides: np.ndarray | None) -> bool:
    """Whether the cells are mostly numbers, of which some are too rare to be both trained and tested on."""
    if _holds_lists(cells):
        return False
    codes, values = pd.factorize(cells)
    if len(values) < 3 or _are_numbers(pd.Series(values)).mean() <= 0.5:
        return False
    ends = [] if sides is None else [codes[sides == side] for side in (TRAIN, sides.max())]
    return groups_per_class(codes, groups).min() < 2 or any(len(np.unique(end)) < len(values) for end in ends)


def read_target(cells: pd.Series, numeric: bool, positive: Label | None) -> Target:
    """The target that ``filled_cells`` hold. Lists are labels; other cells are classes, unless ``numeric``."""
    column = str(cells.name)
    if _holds_lists(cells):
        target = Target(column, Task.LABELS, *_labels(cells))
    elif numeric:
        if len(bad := cells[~_are_numbers(cells)]):
            raise InputError(
                f"'{column}' is not a number in {len(bad):,} of the {len(cells):,} rows (the first is row "
                f"{bad.index[0]}, which holds '{str(bad.iloc[0])[:40]}'). "
                "Write numbers like 1234.5, or leave those rows out with `where`."
            )
        target = Target(column, Task.NUMBER, cells.to_numpy().astype(float), [])  # pandas' own parser would round
    else:
        codes, classes = pd.factorize(cells, sort=True)
        target = Target(column, Task.CLASS, codes, classes.tolist())
    if (target.y == target.y[0]).all():
        raise InputError(
            f"'{column}' has only one {'value' if numeric else 'class'}, '{cells.iloc[0]}', in the {len(cells):,} rows "
            "chosen, and a judge needs two. Add rows of another, widen any `where`, or choose another `target`."
        )
    target = target._replace(positive=_positive_class(target, positive))
    if target.is_binary and target.positive == target.classes[0]:
        return target._replace(y=1 - target.y, classes=target.classes[::-1])
    return target


def _positive_class(target: Target, named: Label | None) -> Label | None:
    """The class that is named; or else, of two, one that can only be the positive one: machine, True or 1."""
    spellings = [*map(plain_spelling, target.classes)]
    if named is None:
        if target.is_binary and "machine" in target.classes:
            return "machine"
        return target.classes[1] if target.is_binary and spellings in (["0", "1"], ["false", "true"]) else None
    for names, name in ((target.names, str(named)), (spellings, plain_spelling(named))):
        if name in names:
            return target.classes[names.index(name)]
    choices = f"Choose from: {first_few(target.names)}" if target.classes else "It is predicted as a number"
    raise InputError(f"`positive` names '{named}', which is no class of '{target.column}'. {choices}.")


def _holds_lists(cells: pd.Series) -> bool:
    return len(cells) > 0 and isinstance(cells.iloc[0], list | tuple | np.ndarray)


def _labels(cells: pd.Series) -> tuple[np.ndarray, list[Label]]:
    """A Boolean for each row and label, and the labels. A row with an empty list has none of them."""
    listed = filled_cells(cells.reset_index(drop=True).explode().to_frame("label"), "label")
    if _holds_lists(listed) or (listed.dtype.kind == "f" and (listed % 1).any()):
        raise InputError(f"'{cells.name}' holds lists of fractions or of lists, not labels. Choose another `target`.")
    codes, labels = pd.factorize(listed, sort=True)
    y = np.zeros((len(cells), len(labels)), bool)
    y[listed.index, codes] = True
    return y, labels.tolist()


def _are_numbers(cells: pd.Series) -> pd.Series:
    return np.isfinite(pd.to_numeric(cells, errors="coerce").astype(float))
