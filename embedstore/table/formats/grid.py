"""Cells under a header, as CSV files and spreadsheets both have them."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import pandas as pd

from ...errors import InputError
from ..columns import OWN_COLUMNS, role_of, tidy


class Header(NamedTuple):
    line: int
    names: list[str]
    # What each column is likely to hold.
    roles: list[str | None]
    separator: str = ""

    def is_data(self, cells: Sequence[str]) -> bool:
        """Not an empty row, nor the header again, as in files that were joined end to end."""
        if not "".join(cells).strip():
            return False
        if len(self.names) < 2 or cells[0].strip("\ufeff ").lower() != self.names[0].lower():
            return True
        return [cell.strip().lower() for cell in cells[1:]] != [name.lower() for name in self.names[1:]]

    @property
    def remark(self) -> str:
        """Lines that were passed over as a title might have been rows, so the user is told."""
        return f" with its header on line {self.line}" * (self.line > 1)

    def frame(self, records: list[list[str]]) -> pd.DataFrame:
        """A column without a name is kept only if it holds something."""
        width = max(len(self.names), *map(len, records))
        names, rows = padded(self.names, width), pd.DataFrame([padded(cells, width) for cells in records], dtype=str)
        kept = [number for number, name in enumerate(names) if name or (rows[number] != "").any()]
        return rows[kept].set_axis([names[n] or f"column {n + 1}" for n in kept], axis=1)


def padded(cells: list[str], width: int) -> list[str]:
    return cells if len(cells) >= width else cells + [""] * (width - len(cells))


def find_header(readings: Iterable[tuple[int, Sequence[str], str]], named: Mapping[str, str]) -> Header | None:
    """Of these ``(line, cells, separator)``, the first that names most of our columns."""
    headers = [
        Header(line, [tidy(cell.strip()) for cell in cells], [role_of(cell, named) for cell in cells], separator)
        for line, cells, separator in readings
    ]
    best = None
    for header in headers:
        if ("image" in header.roles or "caption" in header.roles) and (best is None or _is_better(header, best)):
            best = header
    return best


def no_header(name: object, first: str | None) -> InputError:
    return InputError(
        f"{name} has no 'caption' or 'image' column: it {f'starts {first.strip()[:80]!r}' if first else 'is empty'}. "
        f"Name yours with --caption-column or --image-column, or give it a header such as {','.join(OWN_COLUMNS)}."
    )


def _is_better(later: Header, earlier: Header) -> bool:
    """A row under a header in our own names is data, even if it says "photo,text"."""
    _, own, width = _merit(earlier)
    if width > 1 and _merit(later)[1] < 2 and _is_row_under(later, earlier):
        return False
    if own and (width > 1 or _merit(later)[1]):
        return _merit(later)[1] > own
    return _merit(later) > _merit(earlier)


def _is_row_under(row: Header, header: Header) -> bool:
    """Whether it has words, a number or a file where the header has its caption or image."""
    return (row.separator, len(row.names)) == (header.separator, len(header.names)) and any(
        role in ("image", "caption") and not its_role and re.search(r"[\s\d.]", cell)
        for role, cell, its_role in zip(header.roles, row.names, row.roles, strict=True)
    )


def _merit(header: Header) -> tuple[int, int, int]:
    """Its roles, our own names, and its width, which tells a header from a title such as "Captions"."""
    return len(set(header.roles) - {None}), len(set(header.names) & set(OWN_COLUMNS)), sum(map(bool, header.names))
