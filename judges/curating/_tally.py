"""What an audit keeps of the rows that it has read: counts of scores, and a few examples. Its size is bounded."""

from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple
from zlib import crc32

import numpy as np
import pandas as pd
import pyarrow as pa

from embedstore import InputError
from embedstore.table._columns import role_of, same_name
from embedstore.table._table import as_text

from ..saved._decisions import JUDGED, REASONS, Assessment
from ._judging import Judging, Source
from ._shares import BANDS, EDGES

_MOST_GROUPS, _BUCKETS, _EXAMPLES = 1000, 128, 12
_SHARDS_TO_FIND_COLUMN = 20  # a column that so many lack is taken for a typing error
# An array of counts has a row for each band of length. Its columns count the judged rows by the bins of their scores
# and again by a hash of their captions, and the declined ones by their reasons.
SCORES = slice(0, len(EDGES) + 1)
_HASHES = slice(SCORES.stop, SCORES.stop + _BUCKETS)
DECLINED = slice(_HASHES.stop, _HASHES.stop + len(REASONS))


class Example(NamedTuple):
    """A caption with its score, and its file and row."""

    log_odds: float
    caption: str
    where: str


@dataclass
class Tally:
    """The counts for each value of ``by``, and distinct examples from both ends, in rising order of score."""

    groups: dict[str, np.ndarray] = field(default_factory=dict)
    examples: list[Example] = field(default_factory=list)
    drawn_from: int = 0  # the number of rows, if these are a sample of them

    def add(self, other: "Tally") -> None:
        for value, counts in other.groups.items():
            self.groups[value] = self.groups.get(value, 0) + counts
        ranked = sorted({each.caption: each for each in other.examples + self.examples}.values())
        self.examples = ranked[:_EXAMPLES] + ranked[_EXAMPLES:][-_EXAMPLES:]


def tally_rows(judging: Judging, sample: int | None, seed: int, by: str | None, has_examples: bool) -> Tally:
    """Judge all rows or a sample, and stop at a column ``by`` that is absent or has too many values."""
    tally, with_rows = Tally(), []
    drawn, sizes = judging.draw(sample, seed) if sample else ([None] * len(judging.sources), None)
    for number, part in judging.each_source(partial(_tally_source, judging, by, has_examples), drawn):
        tally.add(part)
        tally.drawn_from += 0 if sizes is None else int(sizes[number])
        with_rows += [judging.sources[number]] if part.groups else []
        if len(tally.groups) > _MOST_GROUPS:
            raise InputError(f"The column '{by}' has over {_MOST_GROUPS:,} values. Give `by` one with fewer.")
        if by and list(tally.groups) == [""] and len(with_rows) == _SHARDS_TO_FIND_COLUMN:
            break
    judging.warn_of_skipped()
    if not tally.groups:
        raise InputError("`data` has no rows. Check the path.")
    if by and list(tally.groups) == [""]:
        first = next(judging.tables(with_rows[0], None))
        names = ", ".join(first.rows)
        raise InputError(f"{first.origins[0]} has no column '{by}' for `by`, or only blanks. It has: {names}.")
    return tally


def _tally_source(
    judging: Judging, by: str | None, has_examples: bool, source: Source, drawn: np.ndarray | None
) -> Tally:
    tally = Tally()
    for table, found in judging.assessed(source, drawn, [by] if by else []):
        rows, examples = table.rows, []
        # Reading may have renamed the column to its role, as `model` to `source`.
        names = (
            [by, *(name for name in rows if same_name(name, by)), role_of(by, judging.reading.columns)] if by else []
        )
        values = next((rows[name] for name in names if name in rows), None)
        if has_examples and "caption" in rows:
            # Captions of equal score are mostly repeats, so one is taken.
            scores, firsts = np.unique(found.log_odds, return_index=True)
            firsts = firsts[~np.isnan(scores)]
            for row in {*firsts[:_EXAMPLES], *firsts[-_EXAMPLES:]}:
                examples.append(Example(found.log_odds[row], rows["caption"].iloc[row], table.where(row)))
        tally.add(Tally(count_scores(rows.filter(judging.judge.columns), found, values), examples))
        if len(tally.groups) > _MOST_GROUPS:
            break
    return tally


def count_scores(rows: pd.DataFrame, found: Assessment, values: pd.Series | None) -> dict[str, np.ndarray]:
    """The array of counts for each of ``values``. Without those, all rows count as blank."""
    words, is_judged = found.words, found.reasons == JUDGED
    if "caption" in rows and not words.any():  # this judge takes no account of length
        words = as_text(rows["caption"]).str.count(r"\S+").to_numpy(int)
    groups, names = np.zeros_like(words), [""]
    if values is not None:
        # Whole numbers are floats in a shard where one is missing, and must fall in the same groups.
        groups, names = pd.factorize(as_text(values).str.removesuffix(".0" if values.dtype.kind == "f" else ""))
    # One group more than the limit is enough to tell that it is exceeded.
    shape = min(len(names), _MOST_GROUPS + 1), len(BANDS), DECLINED.stop
    starts = np.ravel_multi_index((groups, np.searchsorted(BANDS[1:], words, "right"), 0), shape, "clip")
    places = starts + np.where(
        is_judged, EDGES.searchsorted(found.log_odds), DECLINED.start + found.reasons.astype(int)
    )
    if known_by := next((name for name in ("caption", "image") if name in rows), None):
        cells = np.asarray(pa.array(as_text(rows[known_by]), pa.large_string()).cast(pa.large_binary()))
        buckets = np.fromiter(map(crc32, cells), np.int64, len(rows)) % 65521 % _BUCKETS
        places = np.append(places, (starts + _HASHES.start + buckets)[is_judged])
    return dict(zip(names, np.bincount(places, minlength=np.prod(shape)).reshape(shape), strict=False))


def repeats(counts: np.ndarray) -> float:
    """How often the commonest caption stands, if there is one such, or the root sum of squares of several."""
    # Repeats fall into one bucket, so the buckets' variance estimates the sum of each caption's count squared.
    squares = _BUCKETS * counts[:, _HASHES].var(axis=1, ddof=1)
    return float(np.sqrt(np.maximum(squares - 1.5 * counts[:, _HASHES].sum(axis=1), 0).sum()))
