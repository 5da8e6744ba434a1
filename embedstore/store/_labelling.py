"""``label``: setting some cells of a store's table from another table, which a spreadsheet may have saved."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pandas as pd

from .._errors import InputError, more, warn
from ..table._columns import same_name
from ..table._merging import with_cells
from ..table._reading import Sources, read_pieces
from ..table._respelling import is_respelling, parsed, with_type
from ..table._table import Table, as_text, comparable, is_frame, is_text
from ..table._writing import list_as_json
from ..table.formats._base import ReadOptions
from ._locations import PathLike
from ._store import Store, open

_SETTABLE_KINDS = ("string", "boolean", "integer", "floating", "date", "datetime", "datetime64", "empty")
# A column with no more distinct values than this may hold classes.
_MOST_CLASSES = 1000


class LabelCounts(NamedTuple):
    """How many cells :func:`label` filled that were blank, and how many others it changed."""

    added: int
    changed: int


def label(
    store: Store | PathLike, table: Sources, on: str | None = None, *, encoding: str | None = None
) -> LabelCounts:
    """Set some cells of a store's table from another table. The features and their caches stay valid.

    Every column but the key is set, and a blank leaves its cell alone. So does a value that a spreadsheet has only
    respelled, such as 7 for 007. Of a file from ``review``, the ``suggestion`` is never stored, and outside the
    target a cell changes only to another of its column's classes. An error changes nothing.

    Parameters
    ----------
    store : Store or path
        A store that can be written.
    table : path or table
        A CSV, a workbook or another file of rows, or a table of pandas, polars or Arrow.
    on : str, optional
        The column that tells which row is meant. Each of its keys must be in just one row of the store and of the
        table. By default ``row`` holds the rows' numbers, from 0.
    encoding : str, optional
        That of a text file, if it is not UTF-8.

    Returns
    -------
    LabelCounts
        The numbers of cells ``added`` and ``changed``.

    Examples
    --------
    >>> import embedstore, pandas as pd
    >>> store = embedstore.create("pets.zarr", pd.DataFrame({"name": ["Rex", "Tom"], "kind": ["cat", ""]}))
    >>> embedstore.label(store, pd.DataFrame({"name": ["Tom", "Rex"], "kind": ["cat", "dog"]}), on="name")
    LabelCounts(added=1, changed=1)
    """
    store = store if isinstance(store, Store) else open(store, "r+")
    with store.writing():
        rows, counts = labelled_rows(store, table, on, encoding)
        if any(counts):
            store.put_rows(rows)
    return counts


def labelled_rows(
    store: Store, table: Sources, on: str | None = None, encoding: str | None = None
) -> tuple[pd.DataFrame, LabelCounts]:
    """The store's rows as `label` would leave them, and how many cells differ. Nothing is written."""
    key = on or "row"
    given = Table.of(list(read_pieces(table, ReadOptions(encoding=encoding, key=key))))
    rows, added, changed = store.rows, 0, 0
    is_numbered = on is None or (on == "row" and on not in rows)
    if not is_numbered and on not in rows:
        raise InputError(f"{store.path} has no column '{on}'. Give `on` one of: row, {', '.join(rows)}.")
    numbers = _row_numbers(given, key, pd.Series(range(len(rows))) if is_numbered else rows[key])
    # A spreadsheet's user may have changed a name's letter case.
    names = [n if n in rows else next((m for m in rows if same_name(m, n)), n) for n in given.rows]
    suggestion = next((place for place, name in enumerate(names) if same_name(name, "suggestion")), None)
    suggested = set() if suggestion is None else set(as_text(given.rows.iloc[:, suggestion])) - {""}
    is_encoded = any(record.identity for record in store.records.values())
    for place, name in enumerate(names):
        if name in (key, "row") or place == suggestion:
            continue
        cells, stored = given.rows.iloc[:, place], rows[name] if name in rows else pd.Series("", rows.index)
        edits, old = _edits(cells, stored, numbers)
        is_fixed = (name in ("caption", "image") and is_encoded) or _kind(stored) not in _SETTABLE_KINDS
        # A review's target stands before the suggestions or, as it may have been moved, has their classes.
        is_target = suggestion in (None, place + 1) or (suggested and suggested <= set(as_text(stored).unique()))
        if is_fixed or not is_target:
            edits = _safe_edits(given, name, edits, old, stored[:0] if is_fixed else stored)
        if len(edits):
            if (as_text(stored) != "").any():
                rows[name] = _edited(stored, numbers[edits.index], _typed(given, name, edits, stored))
            else:  # Text from a file is read as numbers, if it plainly is.
                values = edits if is_text(cells) else cells[edits.index]
                values = with_type(values) if is_text(cells) and not is_frame(table) else values
                rows[name] = with_cells(rows[[]], numbers[edits.index], values)
            n_added = int((old[edits.index].str.strip() == "").sum())
            added, changed = added + n_added, changed + len(edits) - n_added
    return rows, LabelCounts(added, changed)


def _row_numbers(given: Table, key: str, stored: pd.Series) -> np.ndarray:
    """The store's row for each of the table's. Refuses a key that is blank, unknown or repeated."""
    known, keys = (
        comparable(cells).str.strip().str.replace(r"^(\d+)[.,]0+$", r"\1", regex=True)
        for cells in (stored, given.rows[key])
    )
    # A spreadsheet drops the zeros before a number, which does no harm unless they tell two keys apart.
    short, short_keys = (text.str.replace(r"^0+(\d+)$", r"\1", regex=True) for text in (known, keys))
    if not short.equals(known) and short.nunique() == known.nunique():
        known, keys = short, short_keys
    unique = known[~known.duplicated(keep=False) & (known != "")]
    places = pd.Index(unique).get_indexer(keys)
    for is_wrong, fault in [
        (~keys.isin(known) | (keys == ""), "is in no row of the store"),
        (places < 0, "is in several rows of the store"),
        (keys.duplicated(), "is repeated in this table"),
    ]:
        if len(wrong := np.flatnonzero(is_wrong)):
            raise InputError(
                f"{given.where(wrong[0])}: the {key} '{keys[wrong[0]]}' {fault}{more(len(wrong), 'are like it')}. "
                "Correct it, or name another key with `on`. Nothing was changed."
            )
    return unique.index.to_numpy()[places]


def _kind(column: pd.Series) -> str:
    cells = column.cat.categories if isinstance(column.dtype, pd.CategoricalDtype) else column
    return pd.api.types.infer_dtype(cells, skipna=True)


def _edits(cells: pd.Series, stored: pd.Series, numbers: np.ndarray) -> tuple[pd.Series, pd.Series]:
    """The cells that are neither blank nor respellings of those in the rows ``numbers``, and all of those, as text."""
    old = stored.iloc[numbers].set_axis(cells.index)
    old, new = (as_text(each.map(list_as_json) if _kind(each) == "mixed" else each) for each in (old, cells))
    new, classes = new.str.strip(), set(as_text(stored).unique()) - {""}
    # A respelling of just one of the stored classes is that class again.
    unknown = set(new.unique()) - classes - {""}
    if _kind(stored) == "string" and max(len(classes), len(unknown)) <= _MOST_CLASSES:
        found = {cell: [each for each in classes if is_respelling(each, cell)] for cell in unknown}
        new = new.replace({cell: alike[0] for cell, alike in found.items() if len(alike) == 1})
    new = new[(new != "") & (new != old)]
    return new[[not is_respelling(*pair) for pair in zip(old[new.index], new, strict=True)]], old


def _safe_edits(given: Table, name: str, edits: pd.Series, old: pd.Series, stored: pd.Series) -> pd.Series:
    """Those edits that no spreadsheet can have made: a blank that was filled, or a change to another stored class."""
    counts = as_text(stored).value_counts()
    is_class = edits.isin(counts.index) & (len(counts) <= min(_MOST_CLASSES, len(stored) // 2))
    is_safe = is_class | ((old[edits.index] == "") & (len(stored) > 0))
    if len(left := edits.index[~is_safe]):
        differs = f"{given.where(left[0])}: '{name}' differs from the store's{more(len(left), 'rows do too')}"
        if name in ("caption", "image", "text") and len(left) > max(1, len(old) / 2):
            raise InputError(f"{differs}. Check that the table is for this store, and was sorted by whole rows.")
        warn(f"{differs}, and stays as it is stored.")
    return edits[is_safe]


def _typed(given: Table, name: str, edits: pd.Series, stored: pd.Series) -> pd.Series:
    """The edits as values of the stored column's kind."""
    kind = _kind(stored)
    values = [parsed(cell, kind) for cell in edits.tolist()]
    if None in values:
        row = edits.index[values.index(None)]
        raise InputError(
            f"{given.where(row)}: '{edits[row]}' is not plainly {kind}, as the store's '{name}' is. Correct it, or "
            "leave it blank. Nothing was changed."
        )
    return pd.Series(values)


def _edited(stored: pd.Series, numbers: np.ndarray, values: pd.Series) -> pd.Series:
    """The column with these rows set, in its own type if that can hold them."""
    if isinstance(stored.dtype, pd.CategoricalDtype):
        stored = stored.cat.add_categories(values[~values.isin(stored.cat.categories)].unique())
    with suppress(TypeError, ValueError, OverflowError):
        if stored.dtype.kind == "f" or (values.astype(stored.dtype) == values).all():
            column = stored.copy()
            column.iloc[numbers] = values.astype(stored.dtype).array
            return column
    return with_cells(stored.to_frame(), numbers, values)
