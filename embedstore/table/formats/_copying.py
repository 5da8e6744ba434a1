"""What the formats share for writing a shard again, with some records left out and verdicts added to the others.

A record is copied as it is stored, and never by way of a DataFrame, so nothing else in it changes. Each format's
rewriter is a generator. What writes stays outside it, so that a full disk is not reported as a broken shard.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

from ..._errors import InputError
from .._table import Origin

T = TypeVar("T")


class RecordVerdicts(NamedTuple):
    """For the records at the rising positions ``lines`` of a shard: whether each is kept, and the columns to add."""

    lines: np.ndarray
    kept: np.ndarray
    columns: pa.Table
    # Whether rows are chosen by their verdicts. Only then is a format written that has no place for one.
    is_filtered: bool
    # Whether a record is kept that is not listed, because it has no caption.
    keeps_unlisted: bool
    # None if the shard has no rows.
    origin: Origin | None

    def by_record(self) -> "RecordVerdicts":
        """Return one verdict for a record with several captions: of one that is not kept, or else the highest."""
        if (np.diff(self.lines) > 0).all():
            return self
        scores = [column for column in self.columns.columns if pa.types.is_floating(column.type)][-1]
        order = np.lexsort((-scores.to_numpy(), self.kept, self.lines))
        rows = order[np.unique(self.lines[order], return_index=True)[1]]
        return self._replace(lines=self.lines[rows], kept=self.kept[rows], columns=self.columns.take(rows))

    def select(self, records: Iterable[tuple[int, T]]) -> Iterator[tuple[T, dict[str, Any]]]:
        """Yield those of ``(position, record)`` that are kept, each with its new cells. An unlisted one has none."""
        rows = (row for batch in self.columns.to_batches(1 << 16) for row in batch.to_pylist())
        listed = zip(self.lines, self.kept, rows, strict=True)
        line, kept, cells = next(listed)
        for position, record in records:
            if position == line:
                if kept:
                    yield record, cells
                line, kept, cells = next(listed, (0, False, {}))
            elif self.keeps_unlisted:
                yield record, {}

    def refusal(self, fault: str = "cannot be written again as a shard. Instead") -> InputError:
        """Return the error for a shard that cannot be written with these verdicts."""
        return InputError(f"{self.origin} {fault} give `output` a name that ends in .csv or .parquet.")


def unclashed(names: Sequence[str], added: Sequence[str]) -> list[str]:
    """Return a table's column names, with ``input_`` before any that is among those to be ``added``."""
    renamed = list(names)
    for number, name in enumerate(names):
        while name in added or (name != names[number] and name in renamed):
            name = f"input_{name}"
        renamed[number] = name
    return renamed
