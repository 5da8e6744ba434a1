"""Numbers and amounts of memory that users pass, checked against their ranges.

``what`` starts the error message. It is usually the argument's name in backticks, such as "`seed`".
"""

import math
import re
from numbers import Integral, Real

from .._errors import InputError

_UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "t": 10**12}


def whole_number(what: str, value: object, least: int, limit: float = math.inf) -> int:
    """Return ``value`` as an int, if it is an integer from ``least`` up and below ``limit``. A bool is refused."""
    if isinstance(value, bool) or not isinstance(value, Integral) or not least <= int(value) < limit:
        end = "up" if limit == math.inf else f"to {limit - 1:,.0f}"
        raise InputError(f"{what} must be a whole number from {least} {end}, not {value!r}.")
    return int(value)


def number_below(what: str, value: object, limit: float = math.inf, *, zero: bool = True) -> float:
    """Return ``value`` as a float, if it is below ``limit`` and above 0, or 0 with ``zero``. A bool is refused."""
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 <= float(value) < limit or not (zero or value):
        start = "from 0" if zero else "above 0"
        end = "" if limit == math.inf else f" and below {limit:g}"
        raise InputError(f"{what} must be a number {start}{end}, not {value!r}.")
    return float(value)


def parse_size(size: int | str) -> int:
    """Return the bytes in ``size``, which is a number or text such as ``"500MB"`` or ``"1.5 GB"``."""
    match = re.fullmatch(r"(\d+(?:\.\d+)?)\s*([kmgt]?)b?", str(size).strip().lower())
    if not match or not float(match[1]):
        raise InputError(f"{size!r} is not an amount of memory. Write it like 500MB or 2GB.")
    return int(float(match[1]) * _UNITS[match[2]])


def format_size(size: float) -> str:
    """Return a count of bytes as text, such as ``"1.5 GB"``."""
    for unit in "tgmk":
        if size >= _UNITS[unit]:
            return f"{size / _UNITS[unit]:.1f} {unit.upper()}B"
    return f"{size:.0f} bytes"
