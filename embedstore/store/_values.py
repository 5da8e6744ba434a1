"""From what a user passes for a feature or a column to an array, with its rows in the store's order."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from .._errors import InputError
from .._names import canonical
from ..table._table import as_frame, is_frame
from ..table._vectors import dense
from ._format import DTYPES


def feature_name(name: str) -> str:
    """The name under which a feature is stored. Refuses one that could not be read again."""
    if not isinstance(name, str) or not name.strip() or "+" in name:
        raise InputError(f"{name!r} cannot name a feature. Use some text without '+', which joins names.")
    return canonical(name)


def as_array(name: str, values: Any, index: pd.Index | range, former: pd.Index | None = None) -> Any:
    """A feature's values for the rows of ``index``. Memmaps and lazy features are returned unread."""
    values = _in_order(name, values, index, former)
    if is_frame(values):
        is_pandas = isinstance(values, pd.DataFrame)
        columns = [cells for _, cells in values.items()] if is_pandas else pa.table(values).columns
        values = np.column_stack([_column_values(name, column) for column in columns] or [np.empty(0)])
    elif isinstance(values, pd.Series | pa.Array) or hasattr(values, "__arrow_c_stream__"):
        values = _column_values(name, values)
    elif not isinstance(getattr(values, "dtype", None), np.dtype):
        is_ragged = isinstance(values, list) and len({np.shape(row) for row in values}) > 1
        values = _column_values(name, values) if is_ragged else np.asarray(values)
    if hasattr(values, "toarray") or np.ma.is_masked(values):
        raise InputError(f"'{name}' is sparse or has masked values. Pass a dense array, from toarray() or filled().")
    if values.dtype.name not in DTYPES:
        raise InputError(f"'{name}' holds {values.dtype}, and a feature holds numbers. Convert it first.")
    if values.shape[:1] != (len(index),) or 0 in values.shape:
        raise InputError(f"'{name}' has shape {values.shape}; it needs values for the {len(index):,} rows.")
    return values


def as_column(name: str, values: Any, n_rows: int, former: pd.Index | None) -> Any:
    """A column's cells for all of a store's rows."""
    if not isinstance(values, pd.Series) and not is_frame(values) and hasattr(values, "__arrow_c_stream__"):
        values = as_frame(pa.table({name: pa.chunked_array(values)}))[name]
    if np.shape(values) != (n_rows,):
        raise InputError(f"'{name}' needs {n_rows:,} values, and has shape {np.shape(values)}. `label` sets some rows.")
    return _in_order(name, values, range(n_rows), former)


def _column_values(name: str, column: Any) -> np.ndarray:
    """A column of numbers or of vectors, from pandas, polars or Arrow."""
    if isinstance(column, pd.Series) and isinstance(column.dtype, np.dtype) and column.dtype != object:
        return column.to_numpy()
    try:
        is_stream = hasattr(column, "__arrow_c_stream__") and not isinstance(column, pd.Series)
        return dense(pa.chunked_array(column if is_stream else [column]), lambda row: f"'{name}', row {row}")
    except pa.ArrowException as error:
        raise InputError(f"'{name}' does not hold numbers or vectors of one type: {error}.") from None


def _in_order(name: str, values: Any, index: pd.Index | range, former: pd.Index | None) -> Any:
    """Rows of pandas in the order of ``index``. The default index, ``former`` and all else go by position."""
    if not isinstance(values, pd.Series | pd.DataFrame) or len(values) != len(index):
        return values
    if any(map(values.index.equals, [index := pd.Index(index), pd.RangeIndex(len(index)), former])):
        return values
    if not (index.is_unique and index.isin(values.index).all()):
        raise InputError(
            f"The index of '{name}' is not that of the rows, which in a store are numbered from 0. If the values are "
            "in the rows' order, pass their to_numpy(). To match them on a column, use `label`."
        )
    return values.reindex(index)
