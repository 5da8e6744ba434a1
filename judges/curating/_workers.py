"""Work on many shards: in this process, in one process for each core, or on a Dask cluster."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate
from typing import Any, TypeVar

from tqdm import tqdm

from embedstore import InputError
from embedstore._arrays.threads import cpu_count
from embedstore._io.urls import Url
from embedstore._io.workers import map_on_workers
from embedstore.table._files import stamp
from embedstore.table._shards import Shard

from ._judging import Source

R = TypeVar("R")
# Less than this is judged before new processes would have started.
_BYTES_WORTH_PROCESSES = 16 << 20


class _Bar(tqdm):
    monitor_interval = 0  # so that it starts no thread, which would rule out forking


@dataclass
class Workers:
    """Where the work on a command's ``sources`` runs, and what becomes of a broken shard.

    ``processes`` is false for a judge with models, which are loaded once and use every core by themselves.
    ``skipped`` gathers the error of each shard that was left out, by its path.
    """

    sources: Sequence[Source]
    scheduler: str | None
    on_error: str
    processes: bool
    progress: bool = True
    skipped: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.on_error not in ("stop", "skip"):
            raise InputError(f"`on_error` is 'stop' or 'skip', not {self.on_error!r}.")
        if self.scheduler and not isinstance(self.sources[0], Shard):
            raise InputError("`scheduler` is for files and folders of shards, and not for a store or text. Drop it.")

    def each_source(
        self, work: Callable[..., R], sources: Sequence[Any], *arguments: Iterable[Any], writes: bool = False
    ) -> Iterator[tuple[Any, R]]:
        """Yield each source that is not skipped, in order, with what ``map(work, sources, *arguments)`` gives it."""
        tasks = zip(map(_absolute, sources) if self.scheduler else sources, *arguments, strict=True)
        # A worker that writes spends about a third of its time waiting for the disk.
        wanted = min(cpu_count() * 3 // 2 if writes else cpu_count(), len(sources))
        processes = wanted if self.processes and wanted > 1 and not self.scheduler and _is_large(sources) else 1
        results = map_on_workers(partial(_or_error, work), tasks, self.scheduler, processes)
        hidden = None if self.progress and len(sources) > 1 else True
        with closing(results), _Bar(total=len(sources), unit="shard", disable=hidden, leave=False, delay=1) as bar:
            for result, source in zip(results, sources, strict=True):
                bar.update()
                if isinstance(result, InputError):
                    self._skip(source, result)
                else:
                    yield source, result
        if len(self.skipped) == len(self.sources):
            raise InputError(f"No shard could be judged. The first fault: {next(iter(self.skipped.values()))}")

    def has_skipped(self, source: Source) -> bool:
        return isinstance(source, Shard) and str(source.path) in self.skipped

    def skipped_note(self) -> str:
        """The list of the shards that were left out, each with its fault. It is empty if there are none."""
        count = "1 shard was" if len(self.skipped) == 1 else f"{len(self.skipped):,} shards were"
        return "\n  ".join([f"{count} left out:", *self.skipped.values()]) if self.skipped else ""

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
        # Without its traceback, which would keep the shard's rows in memory.
        return type(error)(str(error))


def _absolute(shard: Shard) -> Shard:
    """The same shard, for a worker with another working folder."""
    return shard._replace(path=shard.path.absolute(), folder=shard.folder.absolute())


def _is_large(sources: Sequence[Source]) -> bool:
    # At a URL the waiting alone is worth processes, and asking for sizes would add to it.
    paths = [source.path for source in sources if isinstance(source, Shard)]
    sizes = (math.inf if isinstance(path, Url) else stamp(path)[0] if path.is_file() else 0 for path in paths)
    return any(total > _BYTES_WORTH_PROCESSES for total in accumulate(sizes))
