import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from embedstore import InputError
from embedstore.table._where import matching_rows

TABLE = pd.DataFrame(
    {
        "kind": ["a", "b", "a, b", None, "<c>"],
        "n": [1, 9, 10, 100, 2**60 + 1],
        "typed": ["1", "9", "10", " ", "-2.5"],
        "score": np.array([0.1, 0.5, np.nan, 3, 0.05], np.float32),
        "kept": [True, False, True, True, False],
        "day": pd.to_datetime(["2024-01-01", "2024-05-01", "2024-06-01", None, "2023-01-01"]),
        "a<b": [0, 0, 1, 1, 1],
    }
)


@pytest.mark.parametrize(
    ("where", "rows"),
    [
        (None, [0, 1, 2, 3, 4]),
        ((), [0, 1, 2, 3, 4]),
        ("kind=a,b", [0, 1]),
        ("kind=a, b", [2]),
        ("kind=<c>", [4]),
        ("kind!=a,b", [2, 3, 4]),
        ("kind=", [3]),
        ("n!=", [0, 1, 2, 3, 4]),
        ("n<10", [0, 1]),
        ("n <= 10", [0, 1, 2]),
        (f"n>{2**60}", [4]),
        ("typed>2", [1, 2]),
        ("typed<0", [4]),
        ("score>0.1", [1, 3]),
        ("score=0.1,3", [0, 3]),
        ("kept=true", [0, 2, 3]),
        ("day>=2024-05-01", [1, 2]),
        ("a<b=0", [0, 1]),
        ("n>1,n<100,kind!=b", [2]),
        (["n>1", "kept=False"], [1, 4]),
        ({"n": range(9, 11), "kept": True}, [2]),
        (TABLE["n"] > 9, [2, 3, 4]),
        (TABLE.sort_values("score")["n"] > 9, [2, 3, 4]),
        (pd.Series([True, None, False, True, False], dtype="boolean"), [0, 3]),
        *[(kind([True, False, False, True, False]), [0, 3]) for kind in (list, np.array, pl.Series, pa.array)],
    ],
)
def test_rows_are_chosen(where, rows):
    assert np.flatnonzero(matching_rows(TABLE, where)).tolist() == rows


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("kind", "has no '='"),
        ("size>3", "no column 'size'"),
        ("kind!=z", "No row has kind='z'"),
        ("kind>3", "'a' does not fit"),
        ("n>many", "'many' does not fit"),
        ("n<0", "No row meets"),
        (np.zeros(5, bool), "No row meets"),
        ([True, False], "each of the 5 rows"),
        (np.arange(5), "True or False"),
        (np.ones((5, 2), bool), "True or False"),
        (3, "True or False"),
    ],
)
def test_mistakes_are_named(where, message):
    with pytest.raises(InputError, match=message):
        matching_rows(TABLE, where)


@pytest.mark.parametrize("where", ["day=2024-05-02", "n==2.0", "ok=true", {"gap": None}, {"gap": [np.nan]}])
def test_a_value_is_found_as_people_spell_it(where):
    days = pd.date_range("2024-05-01", periods=3)
    table = pd.DataFrame({"day": days, "n": [1, 2, 3], "ok": [False, True, None], "gap": [0.5, None, 1]})
    assert matching_rows(table, where).tolist() == [False, True, False]
