"""The ``predict`` command: a table, a store or captions go to CSV with their verdicts, a chunk at a time."""

import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd
from tqdm import tqdm

import embedstore
from embedstore import InputError
from embedstore.store.locations import SUFFIXES
from embedstore.table.photos import Folders
from embedstore.table.reading import read_chunks
from embedstore.table.table import Table
from embedstore.table.writing import csv_text, write_csv

from ..arguments import checked_output, is_store
from ._scoring import Scorer, caption_table
from .decisions import REASONS, Assessment, DecisionRule, declined_note
from .judge import load

_OTHER_FORMATS = (".json", ".jsonl", ".parquet", ".tsv", ".xlsx", *SUFFIXES)
_STORED_ROWS_AT_ONCE = 1 << 16
_CAVEAT = "Using a shipped judge: it is for English captions, and its verdict is no evidence against a person."


def predict(
    data: str | None,
    *,
    texts: Sequence[str],
    image: str | None,
    judge: str | None,
    images: Folders,
    output: str | None,
    prior: float | None,
    max_fpr: float | None,
    explain: bool,
    device: str,
    columns: Mapping[str, str],
    encoding: str | None,
) -> None:
    """Write the rows of ``data``, or ``texts``, with their verdicts, to ``output`` or standard output."""
    if (data is None) == (not texts and image is None):
        raise InputError("Give either a table or a store, or `texts` (with `image` if the judge needs it).")
    if columns and (data is None or is_store(data)):
        raise InputError(
            f'`columns={{"{min(columns)}": ...}}` names a column of a table, not of a store or `texts`. Drop it.'
        )
    path = None if output is None or output == "-" else checked_output(output, [data, judge, image])
    if path is not None and path.suffix.lower() in _OTHER_FORMATS:
        raise InputError(f"predict writes CSV, and `output` {output} names another format. End the name in .csv.")
    saved = load(judge, device=device)
    predictor = _Predictor(saved._scorer, saved._rule(prior, max_fpr), images, explain)
    if explain:
        predictor.scorer.require_words()
    if judge is None or saved.declines:
        print(_CAVEAT, file=sys.stderr)

    if data is None:
        if "image" in predictor.scorer.recipe.columns and image is None:
            raise InputError(f"This judge looks at the photo too ({saved.feature}). Give it with `image`.")
        frames = predictor.on_tables([caption_table(texts or [""], image)])
    elif is_store(data):
        frames = predictor.on_store(embedstore.open(data))
    else:
        frames = predictor.on_tables(read_chunks(data, predictor.scorer.chunk_rows, columns=columns, encoding=encoding))
    if path is not None:
        write_csv(_with_progress(frames, predictor.reason_counts), path)
        return
    for number, frame in enumerate(_with_progress(frames, predictor.reason_counts)):
        sys.stdout.buffer.write(csv_text(frame, header=not number).encode())
        sys.stdout.buffer.flush()


@dataclass(frozen=True)
class _Predictor:
    """Adds the verdicts to rows, a chunk at a time."""

    scorer: Scorer
    rule: DecisionRule
    images: Folders
    explain: bool
    reason_counts: np.ndarray = field(default_factory=lambda: np.zeros(len(REASONS), int))

    def on_tables(self, tables: Iterable[Table]) -> Iterator[pd.DataFrame]:
        for table in tables:
            yield self._judged(table, self.scorer.assess(table, self.images))

    def on_store(self, store: embedstore.Store) -> Iterator[pd.DataFrame]:
        rows = store.rows
        for start in range(0, len(rows), _STORED_ROWS_AT_ONCE):
            chosen = slice(start, start + _STORED_ROWS_AT_ONCE)
            own = rows.iloc[chosen].reset_index(drop=True)
            table = Table(own, np.full(len(own), str(store.path), object), start + np.arange(len(own)), (Path(),))
            yield self._judged(table, self.scorer.assess_stored(store, chosen, own))

    def _judged(self, table: Table, found: Assessment) -> pd.DataFrame:
        """The table's columns, then the verdicts. A column with a verdict's name gets ``input_`` before it."""
        added = self.rule.verdicts(found)
        self.reason_counts[:] += found.reason_counts
        if self.explain:
            added["explanation"] = self.scorer.explanations(table, self.images, found)
        own = table.rows
        for name in added.columns.intersection(own.columns):
            renamed = f"input_{name}"
            while renamed in own:
                renamed = f"input_{renamed}"
            own = own.rename(columns={name: renamed})
        return pd.concat([own, added], axis=1)


def _with_progress(frames: Iterator[pd.DataFrame], reason_counts: np.ndarray) -> Iterator[pd.DataFrame]:
    """Pass the frames on while a bar counts their rows, and warn at the end of any that were declined."""
    with tqdm(unit="row", disable=None, leave=False, delay=1) as bar:
        for frame in frames:
            bar.update(len(frame))
            yield frame
    if note := declined_note(reason_counts):
        print(f"Warning: {note}", file=sys.stderr)
