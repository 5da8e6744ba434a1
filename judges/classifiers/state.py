"""What a fitted judge has learned, as named arrays and JSON values. docs/predicting.md lists the names."""

from collections.abc import Mapping
from typing import Any, TypeAlias

State: TypeAlias = dict[str, Any]


def nested(prefix: str, state: Mapping[str, Any]) -> State:
    """``state`` with ``prefix/`` before each name."""
    return {f"{prefix}/{name}": value for name, value in state.items()}


def section(prefix: str, state: Mapping[str, Any]) -> State:
    """The entries that ``nested`` put under ``prefix``."""
    start = f"{prefix}/"
    return {name.removeprefix(start): value for name, value in state.items() if name.startswith(start)}
