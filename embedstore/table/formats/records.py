"""Records of JSON values as a table."""

import json
from collections.abc import Collection, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from ...errors import InputError
from .pieces import Origin, Piece


def records_piece(records: Sequence[Any], lines: np.ndarray, origin: Origin, without: Collection[str] = ()) -> Piece:
    """A record is an object, or a bare caption."""
    kinds = set(map(type, records))
    if kinds == {str}:
        records = [{"caption": record} for record in records]
    elif kinds - {dict}:
        row = next(row for row, record in enumerate(records) if not isinstance(record, dict))
        raise InputError(
            f"{origin}, {origin.unit} {lines[row]}: {json.dumps(records[row])[:80]} is not a record such as "
            '{"image": "1.jpg", "caption": "a dog"}. Correct or delete it.'
        )
    names = [name for name in dict.fromkeys(chain.from_iterable(records)) if name not in without]
    rows = pd.DataFrame({name: column([record.get(name) for record in records]) for name in names})
    return Piece(rows, lines, origin)


def column(values: list[Any]) -> pd.Series:
    """In the values' own type if they share one. Integers never become floats."""
    kinds = set(map(type, values))
    gaps, kinds = type(None) in kinds, kinds - {type(None)}
    if kinds <= {str}:
        return pd.Series(values, dtype=str).fillna("")
    if kinds == {int}:
        with suppress(OverflowError, TypeError):  # too large: they become text
            return pd.Series(np.array(values, np.int64) if not gaps else pd.array(values, "Int64"))
    if kinds == {bool}:
        return pd.Series(values, dtype="boolean" if gaps else "bool")
    return pd.Series(values, dtype="float64" if kinds == {float} else object)
