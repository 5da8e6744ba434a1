"""Naming a cell, and the paired difference between two."""

from collections.abc import Iterable, Mapping
from numbers import Integral
from typing import Any

from embedstore.errors import InputError

from .bootstrap import Draws, estimate, interval
from .fitting import Cell
from .metrics import Figures

CellName = str | int | tuple[str, int | None, str] | Mapping[str, Any]


def find_cell(name: CellName, cells: list[Cell]) -> Cell:
    found = [cell for number, cell in enumerate(cells) if _matches(name, cell, number - len(cells), number)]
    if len(found) == 1:
        return found[0]
    choices = [repr(f"{cell.feature} {cell.pca or 'none'} {cell.judge}") for cell in found or cells]
    raise InputError(
        f"{name!r} names {len(found) or 'none'} of the cells, and a comparison needs one. Give as much of its "
        f"feature, PCA size and judge as tells it apart: {', '.join(choices)}."
    )


def find_pairs(pairs: Iterable[tuple[CellName, CellName]], cells: list[Cell]) -> list[tuple[Cell, Cell]]:
    listed = list(pairs or [])
    if not all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in listed):
        raise InputError(f"compare takes a list of pairs of cells, like [('bert', 'bert-mean')], not {pairs!r}.")
    return [(find_cell(a, cells), find_cell(b, cells)) for a, b in listed]


def difference(a: Cell, b: Cell, draws: dict[Cell, dict[str, Draws]]) -> Figures:
    """``a`` less ``b``. Both were resampled by the same draws, so what they share cancels."""
    gaps = {name: values - draws[b][name] for name, values in draws[a].items()}
    return {
        "a": a._asdict(),
        "b": b._asdict(),
        **{name: estimate(gap) for name, gap in gaps.items()},
        "intervals": {name: interval(gap) for name, gap in gaps.items()},
    }


def _matches(name: CellName, cell: Cell, *places: int) -> bool:
    if isinstance(name, Integral):
        return name in places
    if isinstance(name, Mapping):
        return all(name.get(key, value) == value for key, value in cell._asdict().items())
    if not isinstance(name, str):
        return name == cell
    rest = f" {name} "
    for field in (cell.feature, cell.judge, str(cell.pca or "none")):  # any of them may hold spaces
        rest = rest.replace(f" {field} ", " ", 1)
    return not rest.strip()
