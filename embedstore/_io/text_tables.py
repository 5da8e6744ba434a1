"""Tables of text for a terminal."""

import re
from collections.abc import Sequence

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")


def one_line(text: str) -> str:
    """Return text without line breaks, or any other character that a terminal would obey."""
    return _CONTROL.sub(" ", text)


def aligned(rows: Sequence[Sequence[str]], names: int = 1) -> list[str]:
    """Return a table's lines, with its first ``names`` columns flush left and the others flush right."""
    from tabulate import tabulate  # few commands print a table, and the others should start without it

    cells = [[one_line(cell) for cell in row] for row in rows]
    sides = ["left" if column < names else "right" for column in range(len(rows[0]))]
    return tabulate(cells, tablefmt="plain", colalign=sides, disable_numparse=True).split("\n")
