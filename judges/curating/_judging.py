"""A judge at work on a data set: finding its sources, reading or sampling their rows, and spreading that over cores."""

import math
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

import numpy as np
import pandas as pd
from tqdm import tqdm

from embedstore import InputError, Store
from embedstore._arrays.threads import cpu_count
from embedstore._errors import warn
from embedstore._io.workers import map_on_workers
from embedstore.photos._photos import Folders, image_folders
from embedstore.table._files import is_pipe
from embedstore.table._reading import as_list, find_shards, read_pieces
from embedstore.table._shards import Shard
from embedstore.table._table import Table, as_frame, is_frame, stack
from embedstore.table.formats._base import ReadOptions
from embedstore.text._words import Words

from ..saved._decisions import Assessment, DecisionRule
from ..saved._judge import SavedJudge
from ..training._arguments import is_store, open_store

R = TypeVar("R")
Source: TypeAlias = Shard | Store | pd.DataFrame
_STORED_ROWS_AT_ONCE = 1 << 16
_MOST_SAMPLED_SHARDS = 24
# Less than this is judged before new processes would have started.
_BYTES_WORTH_PROCESSES = 16 << 20


class _Bar(tqdm):
    monitor_interval = 0  # so that it starts no thread, which would rule out forking


def listed(data: Any) -> list[Any]:
    """One source, several or none as a list. What comes in no fixed order, as from `Path.glob`, is sorted."""
    if data is None:
        return []
    return sorted(data) if isinstance(data, Iterator | set) else [data] if isinstance(data, Store) else as_list(data)


def find_sources(data: Sequence[Any], columns: Mapping[str, str]) -> Sequence[Source]:
    """The shards that ``data`` names, or else the one store or DataFrame that it holds."""
    if not data:
        raise InputError("No table was given. Name a file or a folder.")
    if not any(isinstance(each, Store) or is_frame(each) or is_store(str(each)) for each in data):
        return find_shards(data)
    if len(data) > 1:
        raise InputError("A store or a DataFrame is judged alone. Give `data` only that, or only files and folders.")
    if is_frame(data[0]):
        return [as_frame(data[0])]
    if columns:
        raise InputError(f'`columns={{"{min(columns)}": ...}}` names a column of a table, not of a store. Drop it.')
    return [open_store(data[0])]


def paths_of(*inputs: Any) -> list[Any]:
    """The paths of those of a command's inputs that have one, which its output must not write over."""
    named = (each.path if isinstance(each, Shard | Store) else each for each in inputs)
    return [each for each in named if isinstance(each, str | os.PathLike)]


@dataclass
class Judging:
    """A judge, the sources that it judges, and the options for reading them. It is pickled to each worker."""

    judge: SavedJudge
    sources: Sequence[Source]
    images: Folders
    reading: ReadOptions
    on_error: str = "stop"
    scheduler: str | None = None
    progress: bool = False
    # Adds what was learned from a reference of people alone to the judge's assessment of some captions.
    rescore: Callable[[Words, Assessment], Assessment] | None = None
    # The fault of each broken shard that was left out, by its path.
    skipped: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.on_error not in ("stop", "skip"):
            raise InputError(f"`on_error` is 'stop' or 'skip', not {self.on_error!r}.")
        if self.scheduler and not isinstance(self.sources[0], Shard):
            raise InputError("`scheduler` is for files and folders of shards, and not for a store or text. Drop it.")
        self.images = [folder.absolute() for folder in image_folders(self.images)]

    def two_classes(self, what: str) -> list[str]:
        """The judge's classes as text, of which ``what`` needs there to be two."""
        rule = self.judge.rule()
        if not isinstance(rule, DecisionRule) or len(rule.classes) != 2:
            predicted = ", ".join(map(str, rule.classes)) or "a number"
            raise InputError(f"{what} needs a `judge` of two classes, and this one predicts {predicted}.")
        return [str(each) for each in rule.classes]

    def tables(self, source: Source, also: Sequence[str] | None = (), for_copying: bool = False) -> Iterator[Table]:
        """A source's rows in chunks, with the judge's columns and ``also``, or with all columns if that is None."""
        if isinstance(source, Store):
            stored = source.rows  # which copies the table
            for start in range(0, len(stored), _STORED_ROWS_AT_ONCE):
                rows = stored.iloc[start : start + _STORED_ROWS_AT_ONCE].reset_index(drop=True)
                yield Table(rows, np.full(len(rows), str(source.path), object), start + np.arange(len(rows)), (Path(),))
        else:
            only = None if also is None else [*self.judge.columns, *also]
            options = replace(self.reading, chunk_size=self.judge.chunk_rows, only=only, for_copying=for_copying)
            yield from (Table.of([piece]) for piece in read_pieces(source, options))

    def assessed(
        self, source: Source, rows: np.ndarray | None, also: Sequence[str] | None = (), for_copying: bool = False
    ) -> Iterator[tuple[Table, Assessment]]:
        """Each of `tables` with its assessment. Where there are ``rows``, only the rows with those numbers are used."""
        end = 0
        for table in self.tables(source, also, for_copying) if rows is None or len(rows) else ():
            start, end = end, end + len(table.rows)
            if rows is not None and not len((table := table.keeping(np.isin(np.arange(start, end), rows))).rows):
                continue
            if isinstance(source, Store):
                yield table, self.judge.assess_stored(source, table.lines, table.rows, self.rescore)
            else:
                yield table, self.judge.assess(table, self.images, rescore=self.rescore)

    def draw(self, size: int, seed: int) -> tuple[list[np.ndarray], np.ndarray]:
        """Draw ``size`` rows evenly. Returns the numbers of those from each source, and how many rows each has."""
        if pipes := [each.path for each in self.sources if isinstance(each, Shard) and is_pipe(each.path)]:
            raise InputError(f"A sample is drawn by reading twice, and {pipes[0]} is a pipe. Save it as a file.")
        sizes = np.zeros(len(self.sources), int)
        for number, count in self.each_source(lambda source: sum(len(table.rows) for table in self.tables(source))):
            sizes[number] = count
        rows = np.sort(np.random.default_rng(seed).choice(sizes.sum(), min(size, sizes.sum()), replace=False))
        parts = np.split(rows, np.searchsorted(rows, sizes.cumsum()[:-1]))
        return [part - start for part, start in zip(parts, sizes.cumsum() - sizes, strict=True)], sizes

    def sample(self, size: int) -> tuple[Table, Assessment]:
        """Up to ``size`` rows with any labels, and their assessment. So that it is quick, few shards are read."""
        few = replace(self, sources=self.sources[:: math.ceil(len(self.sources) / _MOST_SAMPLED_SHARDS)])
        drawn, _ = few.draw(size, 0)
        results = few.each_source(lambda source, rows: list(few.assessed(source, rows, ["label"])), drawn)
        if not (parts := [part for _, own in results for part in own]):
            raise InputError("There are no rows to judge. Check the paths.")
        rows, origins, lines, found = zip(*((t.rows, t.origins, t.lines, found) for t, found in parts), strict=True)
        return Table(stack(rows), np.concatenate(origins), np.concatenate(lines), ()), Assessment.joined(found)

    def each_source(
        self, work: Callable[..., R], *arguments: Iterable[Any], per_core: float = 1
    ) -> Iterator[tuple[int, R]]:
        """Yield the number of each source that is not skipped, with what ``map(work, sources, *arguments)`` gives it.

        The work runs on the cluster if there is one, or else in up to ``per_core`` processes for each core.
        """
        sources: Sequence[Any] = self.sources
        if self.scheduler:  # whose workers have other working folders
            sources = [each._replace(path=each.path.absolute(), folder=each.folder.absolute()) for each in sources]
        # Models are loaded once, and use every core by themselves.
        processes = 1 if self.judge.runs_models else min(int(per_core * cpu_count()), len(sources))
        # At a URL the waiting alone is worth processes, and asking for sizes would add to it.
        if processes > 1 and all(isinstance(each.path, Path) for each in sources):
            sizes = accumulate(each.path.stat().st_size for each in sources if each.path.is_file())
            processes = processes if any(total > _BYTES_WORTH_PROCESSES for total in sizes) else 1
        tasks, n_broken = zip(sources, *arguments, strict=True), 0
        results = map_on_workers(partial(_or_error, work), tasks, self.scheduler, processes)
        hidden = None if self.progress and len(sources) > 1 else True
        with closing(results), _Bar(results, total=len(sources), unit="shard", disable=hidden, leave=False) as bar:
            for number, result in enumerate(bar):
                if isinstance(result, InputError):
                    self._skip(self.sources[number], result)
                    n_broken += 1
                else:
                    yield number, result
        if n_broken == len(sources):
            raise InputError(f"No shard could be judged. The first fault: {next(iter(self.skipped.values()))}")

    def warn_of_skipped(self) -> None:
        if self.skipped:
            warn("\n  ".join([f"Broken shards that were left out: {len(self.skipped):,}.", *self.skipped.values()]))

    def _skip(self, source: Source, error: InputError) -> None:
        """Note a broken shard, or stop at it."""
        if not isinstance(source, Shard):
            raise error
        message = str(error) if str(source.path) in str(error) else f"{source.path}: {error}"
        if self.on_error == "stop":
            advice = ' Or pass `on_error="skip"` to leave this shard out.' if len(self.sources) > 1 else ""
            raise type(error)(message + advice)
        self.skipped[str(source.path)] = message


def _or_error(work: Callable[..., R], task: tuple[Any, ...]) -> R | InputError:
    try:
        return work(*task)
    except InputError as error:
        return type(error)(str(error))  # without its traceback, which would keep the shard's rows in memory
