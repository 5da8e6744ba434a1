"""Numbers that users give, checked against their ranges. ``what`` starts the message: a flag, or "The seed"."""

import math
from numbers import Integral, Real

from .errors import InputError


def whole_number(what: str, value: object, least: int) -> int:
    if not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"{what} must be a whole number from {least} up, not {value!r}.")
    return int(value)


def number_below(what: str, value: object, limit: float = math.inf) -> float:
    if not isinstance(value, Real) or not 0 <= float(value) < limit:
        below = f" and below {limit:g}" if limit < math.inf else ""
        raise InputError(f"{what} must be a number, at least 0{below}, not {value!r}.")
    return float(value)
