"""Numbers that users give, checked against their ranges. ``what`` starts the message: a flag, or "The seed".

Byte counts as people write them.
"""

import math
import re
from numbers import Integral, Real

from ..errors import InputError


def whole_number(what: str, value: object, least: int) -> int:
    if not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"{what} must be a whole number from {least} up, not {value!r}.")
    return int(value)


def number_below(what: str, value: object, limit: float = math.inf) -> float:
    if not isinstance(value, Real) or not 0 <= float(value) < limit:
        below = f" and below {limit:g}" if limit < math.inf else ""
        raise InputError(f"{what} must be a number, at least 0{below}, not {value!r}.")
    return float(value)


_UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "t": 10**12}


def parse_size(size: int | str) -> int:
    """Bytes in ``size``: a number, or text such as ``"500MB"`` or ``"1.5 GB"``."""
    match = re.fullmatch(r"(\d+(?:\.\d+)?)\s*([kmgt]?)b?", str(size).strip().lower())
    if not match or not float(match[1]):
        raise InputError(f"{size!r} is not an amount of memory. Write it like 500MB or 2GB.")
    return int(float(match[1]) * _UNITS[match[2]])


def format_size(size: float) -> str:
    for unit in "tgmk":
        if size >= _UNITS[unit]:
            return f"{size / _UNITS[unit]:.1f} {unit.upper()}B"
    return f"{size:.0f} bytes"
