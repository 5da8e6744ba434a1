"""Choosing a table's rows by conditions on their cells, as the argument ``where`` does."""

import operator
import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from .._errors import InputError

Where = Mapping[str, Any] | Iterable[str] | Iterable[bool] | str | None
_ORDERS = {"<=": operator.le, ">=": operator.ge, "<": operator.lt, ">": operator.gt}
_SIGN = "|".join(["!=", "==", *_ORDERS, "="])


def matching_rows(table: pd.DataFrame, where: Where) -> np.ndarray:
    """Return a mask of the rows that ``where`` chooses, and refuse if there are none.

    ``where`` is a mask, a dict of the values allowed in each column, or conditions that must all hold, such as
    ``"source=human,blip"``, ``"source!=git"``, ``"score>0.5"`` or ``"day<2024-05-01"``.

    >>> matching_rows(pd.DataFrame({"n": [1, 5, 10], "kind": [*"aba"]}), "n>2,kind!=b").tolist()
    [False, False, True]
    """
    listed = [] if where is None else _listed(where)
    if isinstance(where, Mapping):
        masks = [_is_among(table, column, _listed(values)) for column, values in where.items()]
    elif all(isinstance(text, str) for text in listed):
        masks = [_meets(table, *condition) for text in listed for condition in _conditions(table, text)]
    else:
        masks = [_checked_mask(table, where if isinstance(where, pd.Series) else pd.Series(listed))]
    chosen = np.all([np.ones(len(table), bool), *masks], axis=0)
    if not chosen.any():
        raise InputError("No row meets all the conditions of `where` together. Drop or widen one of them.")
    return chosen


def _listed(values: Any) -> list[Any]:
    """Return one value, or those of any kind of list or array, as a list."""
    if hasattr(values, "__array__"):
        return np.atleast_1d(values).tolist()
    return list(values) if pd.api.types.is_list_like(values) else [values]


def _checked_mask(table: pd.DataFrame, mask: pd.Series) -> np.ndarray:
    """Return a mask in the table's order. A missing value chooses no row."""
    if pd.api.types.infer_dtype(mask) != "boolean" or len(mask) != len(table):
        raise InputError(
            f"`where` takes conditions, or a mask of True or False for each of the {len(table):,} rows; "
            f"not {len(mask):,} values of {mask.dtype}."
        )
    if mask.index.sort_values().equals(table.index):  # a Series from a sorted table still knows its rows
        mask = mask.reindex(table.index)
    return mask.astype("boolean").to_numpy(bool, na_value=False)


def _conditions(table: pd.DataFrame, text: str) -> list[tuple[str, str, str]]:
    """Return each condition's column, sign and values. In ``"a=1,2,b>3"``, a column's name starts a new one."""
    names = "|".join(map(re.escape, table.columns))
    if not (found := re.fullmatch(rf"\s*({names}|.*?)\s*({_SIGN})(.*)", text, re.DOTALL)):
        raise InputError(f"The condition '{text}' has no '=', '!=', '<' or '>'. Write `where=\"source=human,blip\"`.")
    values, *others = re.split(rf",(?=\s*(?:{names})\s*(?:{_SIGN}))", found[3], maxsplit=1)
    if not others or found[3].strip() in column_text(table, found[1], "where"):
        return [(found[1], found[2], found[3].strip())]
    return [(found[1], found[2], values.strip()), *_conditions(table, others[0])]


def _meets(table: pd.DataFrame, column: str, sign: str, value: str) -> np.ndarray:
    """Return which rows meet one condition. A blank cell is neither less nor more than anything."""
    texts = column_text(table, column, "where")
    if sign not in _ORDERS:
        return _is_among(table, column, [value] if value in texts else value.split(",")) != (sign == "!=")
    given = pd.Series([value, *texts[texts != ""]])
    parsed = pd.to_numeric(given, errors="coerce")
    if pd.isna(parsed[0]):
        parsed = pd.to_datetime(given, errors="coerce", utc=True, format="ISO8601")
    if parsed.hasnans:
        raise InputError(
            f"'{column}{sign}{value}' compares two numbers, or two dates such as 2024-05-01, "
            f"and '{given[parsed.isna().argmax()][:40]}' does not fit."
        )
    meets = np.zeros(len(table), bool)
    meets[texts != ""] = _ORDERS[sign](parsed[1:], parsed[0])
    return meets


def _is_among(table: pd.DataFrame, column: str, values: Iterable[object]) -> np.ndarray:
    """Return which rows have one of these values. A value that no row has is a mistake, unless it is blank."""
    cells = pd.Series(column_text(table, column, "where"))
    wanted = ["" if pd.isna(value) is True else str(value).strip() for value in values]
    if pd.api.types.infer_dtype(table[column]) in ("boolean", "integer", "floating", "datetime64"):
        cells, wanted = cells.map(plain_spelling), [*map(plain_spelling, wanted)]
    present = set(cells.unique())
    if absent := [value for value in wanted if value and value not in present]:
        raise InputError(f"No row has {column}='{absent[0]}'. Choose from: {first_few(sorted(present))}.")
    return cells.isin(wanted).to_numpy()


def plain_spelling(value: object) -> str:
    """Return a Boolean, a number or a date as text in which true is True, 3 is 3.0, and a day is its midnight."""
    return str(value).lower().removesuffix(".0").removesuffix(" 00:00:00")


def column_of(table: pd.DataFrame, column: str, argument: str) -> pd.Series:
    """Return the column that ``argument`` names, or refuse it with the columns that there are."""
    if column not in table:
        raise InputError(f"The store has no column '{column}'. Give `{argument}` one of: {first_few(list(table))}.")
    return table[column]


def column_text(table: pd.DataFrame, column: str, argument: str = "column") -> np.ndarray:
    """Return a column of any type as stripped text, with "" for a missing value."""
    cells = column_of(table, column, argument)
    codes, values = pd.factorize(cells.map(str, na_action="ignore") if cells.dtype == object else cells)  # lists too
    distinct = np.asarray(values) if cells.dtype.kind == "f" else values.tolist()  # a float32 keeps its short spelling
    return np.array([*(str(value).strip() for value in distinct), ""], object)[codes]


def first_few(values: list[str], most: int = 20) -> str:
    """Return a list of choices for a message."""
    return ", ".join(values[:most]) + (f" and {len(values) - most:,} more" if len(values) > most else "")
