"""What an audit keeps of the rows that it has read: counts of scores, and a few examples. Its size is bounded."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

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
_EXAMPLES = 12  # from each end
_CELLS = SHAPE[0] * SHAPE[1]


class Example(NamedTuple):
    """A caption with its score, and its file and row."""

    log_odds: float
    caption: str
    where: str


@dataclass
class Tally:
    """For each value of ``by``, a vector: the flattened counts ``(bands, bins)``, then each reason's count."""

    groups: dict[str, np.ndarray] = field(default_factory=dict)
    # In rising order of score, without repeats.
    examples: list[Example] = field(default_factory=list)
    # Whether any of the rows had the column ``by``. Those without it count as blank.
    has_column: bool = False

    @property
    def total(self) -> np.ndarray:
        return sum(self.groups.values(), np.zeros(_CELLS + len(REASONS), int))

    def add(self, other: "Tally") -> None:
        self.has_column |= other.has_column
        for value, vector in other.groups.items():
            self.groups[value] = self.groups.get(value, 0) + vector
        ranked = sorted({each.caption: each for each in other.examples + self.examples}.values())
        self.examples = ranked if len(ranked) <= 2 * _EXAMPLES else ranked[:_EXAMPLES] + ranked[-_EXAMPLES:]


def scores_and_reasons(vector: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A tally's vector as its counts ``(bands, bins)``, and the number of rows with each reason code."""
    return vector[:_CELLS].reshape(SHAPE), vector[_CELLS:]


def tally_source(judging: Judging, by: str | None, source: Source, chosen: np.ndarray | None = None) -> Tally:
    """Judge a source's rows, or those whose numbers are in ``chosen``. It stops early if ``by`` has too many values."""
    tally = Tally()
    for table in _chosen_rows(judging.tables(source, [by] if by else []), chosen):
        values = _by_column(table, by, judging) if by else None
        tally.add(tally_rows(table, judging.assess(table, source), values))
        if len(tally.groups) > MOST_GROUPS:
            break
    return tally


def tally_rows(table: Table, found: Assessment, values: pd.Series | None) -> Tally:
    """The tally of some judged rows, grouped by ``values``."""
    words, log_odds, judged = found.words, found.log_odds, found.reasons == JUDGED
    if "caption" in table.rows and not words.any():  # this judge takes no account of length
        words = as_text(table.rows["caption"]).str.count(r"\S+").to_numpy(int)
    bands = np.searchsorted(BANDS[1:], np.arange(BANDS[-1] + 1), "right").take(words, mode="clip")
    bins = np.ceil((log_odds - EDGES[0]) / (EDGES[1] - EDGES[0])).clip(0, len(EDGES))
    places = np.where(judged, bands * SHAPE[1] + bins, found.reasons + np.intp(_CELLS)).astype(np.intp)

    codes, names = (0, [""]) if values is None else pd.factorize(values)
    # One group more than the limit is enough to tell that it is exceeded.
    names, width = names[: MOST_GROUPS + 1], _CELLS + len(REASONS)
    vectors = np.bincount(np.minimum(codes, MOST_GROUPS) * width + places, minlength=len(names) * width)
    groups = dict(zip(names, vectors.reshape(-1, width), strict=True))
    return Tally(groups, _extremes(table, log_odds, judged), values is not None)


def _extremes(table: Table, log_odds: np.ndarray, judged: np.ndarray) -> list[Example]:
    """The captions with the lowest and the highest scores. Those of equal score are mostly repeats, so one is taken."""
    if "caption" not in table.rows:
        return []
    rows, many = np.flatnonzero(judged), 50 * _EXAMPLES
    if len(rows) > 2 * many:
        ranked = rows[np.argpartition(log_odds[rows], [many, -many])]
        rows = np.sort(np.append(ranked[:many], ranked[-many:]))
    rows = rows[np.unique(log_odds[rows], return_index=True)[1]]
    rows = np.union1d(rows[:_EXAMPLES], rows[-_EXAMPLES:])
    captions = table.rows["caption"].take(rows)
    return [
        Example(float(log_odds[row]), text, table.where(row)) for row, text in zip(rows.tolist(), captions, strict=True)
    ]


def _chosen_rows(tables: Iterator[Table], chosen: np.ndarray | None) -> Iterator[Table]:
    if chosen is None:
        yield from tables
        return
    start = 0
    for table in tables:
        if (kept := np.isin(start + np.arange(len(table.rows)), chosen)).any():
            yield table.keeping(kept)
        if (start := start + len(kept)) > chosen.max():
            return


def _by_column(table: Table, by: str, judging: Judging) -> pd.Series | None:
    """The column as text, if it is there. Reading may have renamed it to its role, as ``model`` to ``source``."""
    for name in (by, *(name for name in table.rows if same_name(name, by)), role_of(by, judging.reading.columns)):
        if name in table.rows:
            # Whole numbers are floats in a shard where one is missing, and must fall in the same groups.
            column = table.rows[name]
            return as_text(column).str.removesuffix(".0") if column.dtype.kind == "f" else as_text(column)
    return None
