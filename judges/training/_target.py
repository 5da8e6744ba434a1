"""What a judge is to predict: a column of the store, read as classes or as a number."""

import numpy as np
import pandas as pd

from embedstore import InputError
from embedstore.table._columns import TRAIN
from embedstore.table._where import column_text

from ._splitting import groups_per_class


def is_a_quantity(table: pd.DataFrame, target: str, groups: np.ndarray, sides: np.ndarray | None) -> bool:
    """Whether a column holds mostly numbers, of which some are too rare to be both trained and tested on."""
    codes, values = pd.factorize(column_text(table, target, "target"))
    if len(values) < 3 or np.isfinite(pd.to_numeric(values, errors="coerce").astype(float)).mean() <= 0.5:
        return False
    ends = [] if sides is None else [codes[sides == side] for side in (TRAIN, sides.max())]
    return groups_per_class(codes, groups).min() < 2 or any(len(np.unique(end)) < len(values) for end in ends)


def read_classes(table: pd.DataFrame, target: str) -> tuple[list[str], np.ndarray]:
    """The classes, and each row's class number. They are sorted, except that of two, "machine" is the second."""
    labels = column_text(table, target, "target")
    if len(blank := table.index[labels == ""]):
        raise InputError(
            f"'{target}' is blank in {len(blank):,} of the {len(table):,} rows (the first is row {blank[0]}). "
            f'Fill it in, or keep only the rows that have a value, with `where="{target}=VALUE,VALUE"`.'
        )
    classes = sorted(set(labels))
    if len(classes) < 2:
        raise InputError(
            f"'{target}' has only one class, '{classes[0]}', in the {len(table):,} rows chosen, and a judge "
            "needs two. Add rows of another, widen any `where`, or choose another `target`."
        )
    if len(classes) == 2 and classes[0] == "machine":
        classes.reverse()
    return classes, pd.Index(classes).get_indexer(labels)


def read_numbers(table: pd.DataFrame, target: str) -> np.ndarray:
    """Each row's value of a numeric target."""
    texts = column_text(table, target, "target")
    if len(bad := np.flatnonzero(~np.isfinite(pd.to_numeric(texts, errors="coerce").astype(float)))):
        raise InputError(
            f"'{target}' is not a number in {len(bad):,} of the {len(table):,} rows (the first is row "
            f"{table.index[bad[0]]}, which holds '{texts[bad[0]][:40]}'). "
            "Write numbers like 1234.5, or leave those rows out with `where`."
        )
    numbers = texts.astype(float)  # exactly, which pandas' quicker parser is not
    if not np.ptp(numbers):
        raise InputError(f"'{target}' is {texts[0]} in all {len(table):,} rows chosen. Choose another `target`.")
    return numbers
