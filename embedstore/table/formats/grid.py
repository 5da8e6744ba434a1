"""Cells under a header, as CSV files and spreadsheets both have them."""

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

    def frame(self, records: list[list[str]]) -> pd.DataFrame:
        """A column without a name is kept only if it holds something."""
        rows = pd.DataFrame(records, dtype=str)
        names = self.names + [""] * (rows.shape[1] - len(self.names))
        rows = rows.reindex(columns=range(len(names)), fill_value="").fillna("")
        kept = [number for number, name in enumerate(names) if name or (rows[number] != "").any()]
        return rows[kept].set_axis([names[n] or f"column {n + 1}" for n in kept], axis=1)


def find_header(readings: Iterable[tuple[int, Sequence[str], str]], named: Mapping[str, str]) -> Header | None:
    """Of these ``(line, cells, separator)``, the first that names most of our columns."""
    headers = [
        Header(line, [tidy(cell.strip()) for cell in cells], [role_of(cell, named) for cell in cells], separator)
        for line, cells, separator in readings
    ]
    return max((h for h in headers if "image" in h.roles or "caption" in h.roles), key=_merit, default=None)


def no_header(name: object, first: str | None) -> InputError:
    return InputError(
        f"{name} has no 'caption' or 'image' column: it {f'starts {first.strip()[:80]!r}' if first else 'is empty'}. "
        f"Name yours with --caption-column or --image-column, or give it a header such as {','.join(OWN_COLUMNS)}."
    )


def _merit(header: Header) -> tuple[int, int, int]:
    own = len(set(header.names) & set(OWN_COLUMNS))
    # The width tells a header from a title such as "Captions".
    return len(set(header.roles) - {None}), own, 0 if own else sum(map(bool, header.names))
