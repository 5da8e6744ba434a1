"""Choosing a table's rows by conditions on their cells, as the argument ``where`` does."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from .._errors import InputError

Where = Mapping[str, Any] | Iterable[str] | str | None


def matching_rows(table: pd.DataFrame, where: Where) -> np.ndarray:
    """A mask of the rows that meet every condition."""
    chosen = np.ones(len(table), bool)
    for column, wanted in _conditions(table, where):
        values = pd.Series(column_text(table, column, "where"))
        present = set(values.unique())
        for value in wanted:
            if value not in present:
                raise InputError(f"No row has {column}='{value}'. Choose from: {_first_few(sorted(present))}.")
        chosen &= values.isin(wanted).to_numpy()
    if not chosen.any():
        raise InputError("No row meets all the conditions of `where` together. Drop or widen one of them.")
    return chosen


def _conditions(table: pd.DataFrame, where: Where) -> list[tuple[str, list[str]]]:
    """Each column with the values allowed in it. In ``"a=1,2,b=3"``, a column's name starts a new one."""
    if isinstance(where, Mapping):
        listed = {column: value if pd.api.types.is_list_like(value) else [value] for column, value in where.items()}
        return [(column, [str(value).strip() for value in values]) for column, values in listed.items()]
    conditions: list[tuple[str, list[str]]] = []
    for text in [where] if isinstance(where, str) else where or []:
        column, equals, values = (part.strip() for part in text.partition("="))
        if not equals:
            raise InputError(f"The condition '{text}' has no '='. Write it like `where=\"source=human,blip\"`.")
        if "," in values and values in column_text(table, column, "where"):
            conditions.append((column, [values]))
            continue
        conditions.append((column, []))
        for value in values.split(","):
            column, equals, rest = value.partition("=")
            if equals and column.strip() in table:
                conditions.append((column.strip(), [rest.strip()]))
            else:
                conditions[-1][1].append(value.strip())
    return conditions


def column_text(table: pd.DataFrame, column: str, argument: str = "column") -> np.ndarray:
    """A column of any type as stripped text, with "" for a missing value. An error names ``argument``."""
    if column not in table:
        raise InputError(
            f"The store has no column '{column}'. Give `{argument}` one of: {_first_few(list(table.columns))}."
        )
    cells = table[column]
    codes, values = pd.factorize(cells.map(str, na_action="ignore") if cells.dtype == object else cells)  # lists too
    return np.array([*(str(value).strip() for value in values), ""], object)[codes]


def _first_few(values: list[str], most: int = 20) -> str:
    return ", ".join(values[:most]) + (f" and {len(values) - most:,} more" if len(values) > most else "")
