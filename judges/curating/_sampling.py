"""Drawing rows evenly from many sources."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from embedstore import InputError
from embedstore.table._files import is_pipe
from embedstore.table._shards import Shard
from embedstore.table._table import Table, stack

from ..saved._decisions import Assessment
from ._judging import Judging, Source
from ._workers import Workers

_MOST_SHARDS = 24


class Draw(NamedTuple):
    """A source of ``size`` rows, and the numbers of those that are drawn from it."""

    source: Source
    size: int
    rows: np.ndarray


def draw(judging: Judging, workers: Workers, size: int, seed: int) -> list[Draw]:
    """Draw ``size`` rows from the workers' sources, each row being as likely as any other."""
    if pipe := next((each for each in workers.sources if isinstance(each, Shard) and is_pipe(each.path)), None):
        raise InputError(f"A sample is drawn by reading the rows twice, and {pipe.path} is a pipe. Save it as a file.")
    sources, sizes = zip(*workers.each_source(judging.count_rows, workers.sources), strict=True)
    starts = np.cumsum([0, *sizes])
    rows = np.sort(np.random.default_rng(seed).choice(starts[-1], min(size, starts[-1]), replace=False))
    parts = np.split(rows, np.searchsorted(rows, starts[1:-1]))
    return list(map(Draw, sources, sizes, map(np.subtract, parts, starts)))


def judged_sample(judging: Judging, workers: Workers, size: int, seed: int) -> tuple[Table, Assessment]:
    """Up to ``size`` rows with their labels and their assessment. So that it is quick, few shards are read."""
    step = -(-len(workers.sources) // _MOST_SHARDS)
    workers = replace(workers, sources=workers.sources[::step], skipped={})
    drawn = draw(judging, workers, size, seed)
    results = workers.each_source(partial(_judge_rows, judging), [d.source for d in drawn], [d.rows for d in drawn])
    if not (parts := [part for _, own in results for part in own]):
        raise InputError("There are no rows to judge. Check the paths.")
    rows, origins, lines, found = zip(*parts, strict=True)
    return Table(stack(rows), np.concatenate(origins), np.concatenate(lines), ()), Assessment.joined(found)


def _judge_rows(judging: Judging, source: Source, rows: np.ndarray) -> list[tuple[Any, ...]]:
    tables = judging.tables(source, ["label"], rows=rows)
    return [(table.rows, table.origins, table.lines, judging.assess(table, source)) for table in tables]
