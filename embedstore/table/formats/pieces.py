"""What every reader is asked, and what it yields."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple, TypeVar

import numpy as np
import pandas as pd

T = TypeVar("T")


@dataclass(frozen=True)
class Wanted:
    encoding: str | None
    # The user's names for our columns.
    columns: Mapping[str, str]
    # The most rows in a piece, where the format can be read in parts.
    size: int | None = None


@dataclass(frozen=True)
class Origin:
    """A file, what it was read as, and what its positions count."""

    name: str
    form: str
    unit: str

    def __str__(self) -> str:
        return self.name


class Piece(NamedTuple):
    """Rows under the file's own column names, and the position of each."""

    rows: pd.DataFrame
    lines: np.ndarray
    origin: Origin

    def where(self, row: int) -> str:
        return f"{self.origin}, {self.origin.unit} {self.lines[row]}"


def numbered_batches(items: Iterable[tuple[int, T]], size: int | None) -> Iterator[tuple[np.ndarray, list[T]]]:
    source = iter(items)
    while batch := list(islice(source, size)):
        yield np.array([number for number, _ in batch]), [item for _, item in batch]
