"""What an audit keeps of the rows that it has read: counts of scores, and a few examples. Its size is bounded."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pandas as pd

from embedstore.table._columns import role_of, same_name
from embedstore.table._table import Table, as_text

from ..saved._decisions import JUDGED, Assessment
from ._judging import Judging, Source

BANDS = (1, 8, 15, 25, 40, 80)  # the least words of each band of length
EDGES = np.linspace(-8, 8, 33)  # of the bins of log-odds. These and the bands are as in a shipped judge's record.
SHAPE = (len(BANDS), len(EDGES) + 1)
FIRST_FLAGGED = int(np.searchsorted(EDGES, 0, "right"))  # the first bin above even odds
MOST_GROUPS = 1000
_EXAMPLES = 12  # from each end


class Example(NamedTuple):
    """A caption with its score, and its file and row."""

    log_odds: float
    caption: str
    where: str


@dataclass
class Tally:
    """For each value of ``by``, the counts ``(bands + 1, bins)``. The last row counts declined rows by their reason."""

    groups: dict[str, np.ndarray] = field(default_factory=dict)
    # In rising order of score, without repeats.
    examples: list[Example] = field(default_factory=list)

    @property
    def total(self) -> np.ndarray:
        return np.sum(list(self.groups.values()), axis=0)

    def add(self, other: "Tally") -> None:
        for value, counts in other.groups.items():
            self.groups[value] = self.groups.get(value, 0) + counts
        ranked = sorted({each.caption: each for each in other.examples + self.examples}.values())
        self.examples = ranked if len(ranked) <= 2 * _EXAMPLES else ranked[:_EXAMPLES] + ranked[-_EXAMPLES:]


def tally_source(
    judging: Judging, by: str | None, has_examples: bool, source: Source, rows: np.ndarray | None
) -> Tally:
    """Judge a source's rows, or those with the numbers ``rows``. It stops early if ``by`` has too many values."""
    tally = Tally()
    for table in chosen_rows(judging.tables(source, [by] if by else []), rows):
        found, column = judging.assess(table, source), by and _find_column(table, by, judging)
        groups = count_scores(table, found, table.rows[column] if column else None)
        tally.add(Tally(groups, _extremes(table, found) if has_examples and "caption" in table.rows else []))
        if len(tally.groups) > MOST_GROUPS:
            break
    return tally


def chosen_rows(tables: Iterable[Table], rows: np.ndarray | None) -> Iterator[Table]:
    """The rows with these numbers, counted through all the tables. None stands for all rows."""
    start = 0
    for table in tables:
        chosen = table if rows is None else table.keeping(np.isin(start + np.arange(len(table.rows)), rows))
        start += len(table.rows)
        if len(chosen.rows):
            yield chosen


def _find_column(table: Table, by: str, judging: Judging) -> str | None:
    """The column that ``by`` names, which reading may have renamed to its role, as ``model`` to ``source``."""
    names = (by, *(name for name in table.rows if same_name(name, by)), role_of(by, judging.reading.columns))
    return next((name for name in names if name in table.rows), None)


def count_scores(table: Table, found: Assessment, values: pd.Series | None) -> dict[str, np.ndarray]:
    """The counts that a `Tally` keeps for each of ``values``. Without those, all rows count as blank."""
    words, judged = found.words, found.reasons == JUDGED
    if "caption" in table.rows and not words.any():  # this judge takes no account of length
        words = as_text(table.rows["caption"]).str.count(r"\S+").to_numpy(int)
    bands = np.where(judged, np.searchsorted(BANDS[1:], words, "right"), len(BANDS))
    bins = np.where(judged, np.searchsorted(EDGES, found.log_odds), found.reasons)
    codes, names = np.zeros_like(bins), [""]
    if values is not None:
        # Whole numbers are floats in a shard where one is missing, and must fall in the same groups.
        codes, names = pd.factorize(as_text(values).str.removesuffix(".0" if values.dtype.kind == "f" else ""))
    # One group more than the limit is enough to tell that it is exceeded.
    shape = min(len(names), MOST_GROUPS + 1), len(BANDS) + 1, SHAPE[1]
    counts = np.bincount(np.ravel_multi_index((codes, bands, bins), shape, "clip"), minlength=np.prod(shape))
    return dict(zip(names, counts.reshape(shape), strict=False))


def _extremes(table: Table, found: Assessment) -> list[Example]:
    """The captions with the lowest and the highest scores. Those of equal score are mostly repeats, so one is taken."""
    rows, log_odds = np.flatnonzero(found.reasons == JUDGED), found.log_odds
    rows = rows[np.unique(log_odds[rows], return_index=True)[1]]
    ends = np.union1d(rows[:_EXAMPLES], rows[-_EXAMPLES:]).tolist()
    return [Example(float(log_odds[row]), table.rows["caption"].iloc[row], table.where(row)) for row in ends]
