"""Which rows are judged, their classes, and the groups that must stay on one side of a split."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from embedstore.errors import InputError
from embedstore.store.store import Store
from embedstore.table.captions import normalise

Where = Mapping[str, Any] | Iterable[str] | str | None


class Selection(NamedTuple):
    rows: np.ndarray  # their numbers in the store
    table: pd.DataFrame
    classes: list[str]  # sorted, except that of two, "machine" is the second
    codes: np.ndarray
    groups: np.ndarray
    grouped_by: str


def select(store: Store, target: str, group: str | None, where: Where) -> Selection:
    table = store.rows
    rows = np.flatnonzero(_matching(table, where))
    if not len(rows):
        raise InputError("No row meets all the --where conditions together. Drop or widen one of them.")
    table = table.iloc[rows]

    labels = _text(table, target, "--target")
    if len(blank := rows[labels == ""]):
        raise InputError(
            f"'{target}' is blank in {len(blank):,} of the {len(rows):,} rows (the first is row {blank[0]}). "
            f"Fill it in, or keep only the rows that have a value, with --where {target}=VALUE,VALUE."
        )
    classes = sorted(set(labels))
    if len(classes) < 2:
        raise InputError(
            f"'{target}' has only one class, '{classes[0]}', in the {len(rows):,} rows chosen, and a judge "
            f"needs two. {'Widen --where' if where else 'Add rows of another'}, or choose another --target."
        )
    if len(classes) == 2 and classes[0] == "machine":
        classes.reverse()

    if group is None and "image" in table:
        group = "image"
    photos = store._image_keys() if group == "image" else None
    groups = _groups(table, group, None if photos is None else photos[rows])
    grouped_by = group or ("caption" if "caption" in table else "row")
    return Selection(rows, table, classes, pd.Index(classes).get_indexer(labels), groups, grouped_by)


def _groups(table: pd.DataFrame, column: str | None, photos: np.ndarray | None) -> np.ndarray:
    """Numbers from 0. Where ``column`` is blank, rows go by their normalised caption, if there are any."""
    names = np.full(len(table), "") if column is None else _text(table, column, "--group")
    groups, blank = pd.factorize(names)[0], np.flatnonzero(names == "")
    if len(blank) and "caption" in table:
        spelling, captions = pd.factorize(_text(table.iloc[blank], "caption", "--group"))
        groups[blank] = len(table) + pd.factorize(np.array([*map(normalise, captions)], object))[0][spelling]
    else:
        groups[blank] = len(table) + blank
    if photos is not None:
        # One photo under two names makes them one group.
        named = np.flatnonzero(names != "")
        size = 2 * len(table) + int(photos.max()) + 1
        links = coo_array((np.ones(len(named)), (groups[named], 2 * len(table) + photos[named])), (size, size))
        groups = connected_components(links, directed=False)[1][groups]
    return pd.factorize(groups)[0]


def _matching(table: pd.DataFrame, where: Where) -> np.ndarray:
    chosen = np.ones(len(table), bool)
    for column, wanted in _conditions(table, where):
        values = pd.Series(_text(table, column, "--where"))
        present = set(values.unique())
        for value in wanted:
            if value not in present:
                raise InputError(f"No row has {column}='{value}'. Choose from: {_some(sorted(present))}.")
        chosen &= values.isin(wanted).to_numpy()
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
            raise InputError(f"--where '{text}' has no '='. Write it like --where source=human,blip.")
        if "," in values and values in _text(table, column, "--where"):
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


def _text(table: pd.DataFrame, column: str, flag: str) -> np.ndarray:
    """A column of any type as stripped text, with "" for a missing value."""
    if column not in table:
        raise InputError(f"The store has no column '{column}'. Give {flag} one of: {_some(list(table.columns))}.")
    codes, values = pd.factorize(table[column])
    return np.array([*(str(value).strip() for value in values), ""], object)[codes]


def _some(values: list[str], most: int = 20) -> str:
    return ", ".join(values[:most]) + (f" and {len(values) - most:,} more" if len(values) > most else "")
