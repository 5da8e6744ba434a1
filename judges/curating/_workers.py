"""Work on many shards: in this process, in one process for each core, or on a Dask cluster."""

import multiprocessing
import os
import signal
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import BrokenExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple, Self, TypeVar

from tqdm import tqdm

from embedstore import EmbedstoreError, InputError
from embedstore._arrays.threads import cpu_count
from embedstore.table._files import stamp
from embedstore.table._shards import Shard

from ._judging import Judging, Source

T = TypeVar("T")
R = TypeVar("R")
# Less than this is judged before new processes would have started.
_BYTES_WORTH_PROCESSES = 16 << 20
_QUEUED_PER_WORKER = 4
_DIED = "A worker died, perhaps for lack of memory. Run the same command again: any shard that was written is kept."

# In a worker process: the function that it runs on each item.
_work: Callable[[Any], Any]


class _Bar(tqdm):
    monitor_interval = 0  # so that it starts no thread, which would rule out forking


class _Pool(NamedTuple):
    """Workers that hold one function. ``submit(item)`` returns a future, and ``size()`` is their number now."""

    submit: Callable[[Any], Any]
    size: Callable[[], int]


@dataclass
class Workers:
    """Where a command's work runs, and what becomes of a broken shard.

    ``processes`` is false for a judge with models, which are loaded once and use every core by themselves.
    ``skipped`` gathers the error of each shard that was left out, by its path.
    """

    scheduler: str | None
    on_error: str
    processes: bool
    progress: bool
    skipped: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of(
        cls, sources: Sequence[Source], judging: Judging, scheduler: str | None, on_error: str, progress: bool = True
    ) -> Self:
        """The workers for a command, whose arguments are checked."""
        if on_error not in ("stop", "skip"):
            raise InputError(f"`on_error` is 'stop' or 'skip', not {on_error!r}.")
        if scheduler and not all(isinstance(source, Shard) for source in sources):
            raise InputError("`scheduler` is for files and folders of shards, and not for a store or text. Drop it.")
        return cls(scheduler, on_error, judging.judge._fast is not None, progress)

    def each_source(
        self, work: Callable[..., R], tasks: Sequence[tuple[Any, ...]], writes: bool = False
    ) -> Iterator[tuple[Any, R]]:
        """Yield ``(source, work(source, *rest))`` for each task ``(source, *rest)`` in order, but for those skipped."""
        sources = [source for source, *_ in tasks]
        if self.scheduler:
            tasks = [(_absolute(source), *rest) for source, *rest in tasks]
        # A worker that writes spends about a third of its time waiting for the disk.
        wanted = cpu_count() * 3 // 2 if writes else cpu_count()
        processes = min(wanted, len(tasks)) if self.processes and _is_large(sources) else 1
        results = self.map(partial(_or_error, work), tasks, processes)
        hidden = None if self.progress and len(tasks) > 1 else True
        with _Bar(total=len(tasks), unit="shard", disable=hidden, leave=False, delay=1) as bar:
            for result, source in zip(results, sources, strict=True):
                bar.update()
                if not isinstance(result, InputError):
                    yield source, result
                    continue
                name = str(source.path) if isinstance(source, Shard) else ""
                message = str(result) if name in str(result) else f"{name}: {result}"
                if self.on_error == "skip" and name:
                    self.skipped[name] = message
                    continue
                results.close()
                advice = ' Or pass `on_error="skip"` to leave this shard out.' if len(tasks) > 1 else ""
                raise InputError(message + advice)

    def require_some(self, n_sources: int) -> None:
        """Raise an InputError if every source was skipped."""
        if self.skipped and len(self.skipped) >= n_sources:
            raise InputError(f"No shard could be judged. The first fault: {next(iter(self.skipped.values()))}")

    def map(self, work: Callable[[T], R], items: Iterable[T], processes: int = 1) -> Generator[R, None, None]:
        """Yield ``work(item)`` for each item, in order. Only a few items for each worker are held at a time."""
        if not self.scheduler and processes == 1:
            yield from map(work, items)
            return
        with _cluster(work, self.scheduler) if self.scheduler else _processes(work, processes) as pool:
            running: deque[Any] = deque()
            for item in items:
                running.append(pool.submit(item))
                while len(running) > _QUEUED_PER_WORKER * pool.size():
                    yield running.popleft().result()
            while running:
                yield running.popleft().result()


def skipped_note(skipped: dict[str, str]) -> str:
    """The list of the shards that were left out, each with its fault."""
    count = "1 shard was" if len(skipped) == 1 else f"{len(skipped):,} shards were"
    return "\n  ".join([f"{count} left out:", *skipped.values()])


def _or_error(work: Callable[..., R], task: tuple[Any, ...]) -> R | InputError:
    try:
        return work(*task)
    except InputError as error:
        # Without its traceback, which would keep the shard's rows in memory.
        return InputError(str(error))


def _absolute(shard: Shard) -> Shard:
    """The same shard, for a worker with another working folder."""
    return shard._replace(path=shard.path.absolute(), folder=shard.folder.absolute())


def _is_large(sources: Sequence[Source]) -> bool:
    files = (source.path for source in sources if isinstance(source, Shard) and source.path.is_file())
    return any(total > _BYTES_WORTH_PROCESSES for total in accumulate(stamp(file)[0] for file in files))


@contextmanager
def _processes(work: Callable[[T], R], count: int) -> Iterator[_Pool]:
    # Unlike the standard library's pool, this one does not run the user's script again in each worker.
    from joblib.externals.loky import ProcessPoolExecutor

    # A fork is ready at once, where a new process spends over a second on imports. But it is safe only without other
    # threads, and the client for object storage has some that Python does not count.
    can_fork = sys.platform == "linux" and threading.active_count() == 1 and "obstore" not in sys.modules
    pool = ProcessPoolExecutor(
        count,
        context=multiprocessing.get_context("fork") if can_fork else None,
        initializer=_start_worker,
        initargs=(work, os.getpid(), max(1, cpu_count() // count)),
    )
    try:
        yield _Pool(partial(pool.submit, _run), lambda: count)
    except BrokenExecutor:
        raise EmbedstoreError(_DIED) from None
    finally:
        pool.shutdown(kill_workers=True)


def _start_worker(work: Callable[[Any], Any], parent: int, threads: int) -> None:
    """Keep the function, and see to it that the worker does not go on writing after its command is killed."""
    global _work
    _work, os.environ["OMP_NUM_THREADS"] = work, str(threads)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # at Ctrl-C, the command stops its workers

    def exit_with_parent() -> None:
        while os.getppid() == parent:
            time.sleep(0.1)
        os._exit(1)

    threading.Thread(target=exit_with_parent, daemon=True).start()


def _run(item: Any) -> Any:
    return _work(item)


@contextmanager
def _cluster(work: Callable[[T], R], scheduler: str) -> Iterator[_Pool]:
    try:
        from distributed import Client, KilledWorker
    except ImportError:
        raise InputError('`scheduler` needs Dask: run pip install ".[dask]" in the embedstore folder.') from None

    with ExitStack() as stack:
        try:
            client = stack.enter_context(Client(scheduler, set_as_default=False))
        except (OSError, ValueError) as error:
            raise InputError(f"Cannot reach a Dask scheduler at {scheduler}: {error}. Check the address.") from None
        # As a task's result, the judge travels to each worker once, and is made again if that worker is lost.
        shared_work = client.submit(lambda: work, pure=False)
        try:
            yield _Pool(
                # In a lambda, so that Dask does not look inside the item for tasks of its own.
                lambda item: client.submit(lambda work: work(item), shared_work, pure=False),
                lambda: max(1, sum(client.nthreads().values())),
            )
        except KilledWorker:
            raise EmbedstoreError(_DIED) from None
