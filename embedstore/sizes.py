"""Byte counts as people write them."""

import re

from .errors import InputError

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
