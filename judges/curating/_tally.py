"""What an audit keeps of the rows that it has read: counts of scores, and a few examples. Its size is bounded."""

from dataclasses import dataclass, field
from typing import NamedTuple
from zlib import crc32

import numpy as np
import pandas as pd

from embedstore.table._columns import role_of, same_name
from embedstore.table._table import Table, as_text

from ..saved._decisions import JUDGED, REASONS, Assessment
from ._judging import Judging, Source

BANDS = (1, 8, 15, 25, 40, 80)  # the least words of each band of length
EDGES = np.linspace(-8, 8, 33)  # of the bins of log-odds. These and the bands are as in a shipped judge's record.
SHAPE = (len(BANDS), len(EDGES) + 1)
FIRST_FLAGGED = int(np.searchsorted(EDGES, 0, "right"))  # the first bin above even odds
MOST_GROUPS = 1000
_BUCKETS = 128
_EXAMPLES = 12  # from each end


class Example(NamedTuple):
    """A caption with its score, and its file and row."""

    log_odds: float
    caption: str
    where: str


class Counts(NamedTuple):
    """Some rows' ``scores`` ``(bands, bins)``, the ``reasons`` of the declined, and their captions' ``hashes``."""

    scores: np.ndarray
    reasons: np.ndarray
    hashes: np.ndarray

    @classmethod
    def of(cls, array: np.ndarray) -> "Counts":
        return cls(array[:-1, : SHAPE[1]], array[-1, : len(REASONS)], array[:-1, SHAPE[1] :])

    @property
    def repeats(self) -> float:
        """How often the commonest caption stands, if there is one such, or the root sum of squares of several."""
        # Repeats fall into one bucket, so the buckets' variance estimates the sum of each caption's count squared.
        squares = _BUCKETS * self.hashes.var(axis=1, ddof=1)
        return float(np.sqrt(np.maximum(squares - 1.5 * self.hashes.sum(axis=1), 0).sum()))


@dataclass
class Tally:
    """For each value of ``by``, the array of its `Counts`."""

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
    for table in judging.tables(source, [by] if by else [], rows=rows):
        found, column = judging.assess(table, source), by and _find_column(table, by, judging)
        groups = count_scores(table.rows.filter(judging.judge.columns), found, table.rows[column] if column else None)
        tally.add(Tally(groups, _extremes(table, found) if has_examples and "caption" in table.rows else []))
        if len(tally.groups) > MOST_GROUPS:
            break
    return tally


def _find_column(table: Table, by: str, judging: Judging) -> str | None:
    """The column that ``by`` names, which reading may have renamed to its role, as ``model`` to ``source``."""
    names = (by, *(name for name in table.rows if same_name(name, by)), role_of(by, judging.reading.columns))
    return next((name for name in names if name in table.rows), None)


def count_scores(rows: pd.DataFrame, found: Assessment, values: pd.Series | None) -> dict[str, np.ndarray]:
    """The array of `Counts` for each of ``values``. Without those, all rows count as blank."""
    words, judged = found.words, found.reasons == JUDGED
    if "caption" in rows and not words.any():  # this judge takes no account of length
        words = as_text(rows["caption"]).str.count(r"\S+").to_numpy(int)
    bands = np.where(judged, np.searchsorted(BANDS[1:], words, "right"), len(BANDS))
    bins = np.where(judged, np.searchsorted(EDGES, found.log_odds), found.reasons)
    codes, names = np.zeros_like(bins), [""]
    if values is not None:
        # Whole numbers are floats in a shard where one is missing, and must fall in the same groups.
        codes, names = pd.factorize(as_text(values).str.removesuffix(".0" if values.dtype.kind == "f" else ""))
    # One group more than the limit is enough to tell that it is exceeded.
    shape = min(len(names), MOST_GROUPS + 1), len(BANDS) + 1, SHAPE[1] + _BUCKETS
    places = [np.ravel_multi_index((codes, bands, bins), shape, "clip")]
    if known_by := next((name for name in ("caption", "image") if name in rows), None):
        hashes = np.fromiter(map(crc32, map(str.encode, as_text(rows[known_by]).tolist())), np.int64, len(rows))
        places.append(places[0] - bins + SHAPE[1] + hashes % 65521 % _BUCKETS)
    counts = np.bincount(np.concatenate(places), minlength=np.prod(shape))
    return dict(zip(names, counts.reshape(shape), strict=False))


def _extremes(table: Table, found: Assessment) -> list[Example]:
    """The captions with the lowest and the highest scores. Those of equal score are mostly repeats, so one is taken."""
    rows, log_odds = np.flatnonzero(found.reasons == JUDGED), found.log_odds
    rows = rows[np.unique(log_odds[rows], return_index=True)[1]]
    ends = np.union1d(rows[:_EXAMPLES], rows[-_EXAMPLES:]).tolist()
    return [Example(float(log_odds[row]), table.rows["caption"].iloc[row], table.where(row)) for row in ends]
