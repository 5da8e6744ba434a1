"""Cells that come back from a spreadsheet: telling an edit from a respelling, and giving text its type again."""

import re
import unicodedata
from decimal import Decimal
from typing import Any

import pandas as pd

from ._table import as_text
from ._writing import unquote_formula

# Before just three digits, a comma may be a decimal point or mark thousands.
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+|\d+,(?!\d{3}$)\d+|0,\d+)([eE][+-]?\d{1,3})?")
_DATE = re.compile(r"\d{1,4}([-/.])\d\d?\1\d{1,4}([ T]\d\d?:[\d:. APM]+)?")
_FORMULA_ERROR = re.compile(r"#(NAME\?|VALUE!|REF!|ERROR!|DIV/0!)|Err:5\d\d")
_TRUTHS = {"true": True, "false": False, "1": True, "0": False}
# The plain spellings of each type, which nothing is lost by reading.
_PLAIN = {
    "boolean": "(?i:true|false)",
    "integer": r"0|-?[1-9]\d{0,17}",
    "floating": r"-?(0|[1-9]\d{0,14})(\.\d+)?(e-\d+)?",
}


def is_respelling(stored: str, given: str) -> bool:
    """Return whether a spreadsheet may have made ``given`` of ``stored``: 7 of 007, TRUE of true, 1.2E+18 of an id."""
    stored, given = (" ".join(unicodedata.normalize("NFC", unquote_formula(cell)).split()) for cell in (stored, given))
    if stored == given or stored.lower() == given.lower() in _TRUTHS or _FORMULA_ERROR.fullmatch(given):
        return True
    if _NUMBER.fullmatch(stored) and _NUMBER.fullmatch(given):
        exact, shown = (Decimal(cell.replace(",", ".")).normalize() for cell in (stored, given))
        # A spreadsheet keeps 15 digits, and shows fewer only with an exponent or in a long fraction.
        is_rounded = "E" in given or abs(shown) >= 10**15 or (len(shown.as_tuple().digits) > 5 and shown != int(shown))
        return exact == shown or (is_rounded and abs(exact - shown) < Decimal(10) ** int(shown.as_tuple().exponent))
    if _DATE.fullmatch(stored) and _DATE.fullmatch(given):
        first, second = ([int(part) % 100 for part in re.findall(r"\d+", cell)] + [0, 0] for cell in (stored, given))
        # Unless the year comes first in both, the order of day and month depends on the country.
        in_order = list if stored[:4].isdigit() and given[:4].isdigit() else sorted
        return in_order(first[:3]) == in_order(second[:3]) and (first[3] - second[3]) % 12 == first[4] - second[4] == 0
    return False


def with_type(column: pd.Series) -> pd.Series:
    """Return a column as booleans or numbers, if each of its cells is blank or plainly one."""
    text = as_text(column)
    for kind, pattern in _PLAIN.items() if len(filled := text[text != ""]) else ():
        if filled.str.fullmatch(pattern).all():
            typed = pd.Series([parsed(cell, kind) for cell in filled.tolist()], filled.index)
            if typed.nunique() < filled.nunique():  # such as the codes 1.1 and 1.10
                break
            return typed if len(typed) == len(text) else typed.convert_dtypes().reindex(text.index)
    return column


def parsed(cell: str, kind: str) -> Any:
    """Return text as a value for a column of this kind, by pandas' ``infer_dtype``, or None if it cannot be one."""
    if kind == "boolean":
        return _TRUTHS.get(cell.lower().removesuffix(".0"))
    if kind in ("integer", "floating"):
        number = Decimal(cell.replace(",", ".")) if _NUMBER.fullmatch(cell) else None
        return None if number is None else int(number) if kind == "integer" and number == int(number) else float(number)
    if kind.startswith("date"):
        moment = pd.to_datetime(cell, format="ISO8601", errors="coerce")
        return None if pd.isna(moment) else moment.date() if kind == "date" else moment
    return cell
