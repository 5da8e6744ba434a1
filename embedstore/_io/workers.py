"""Work in other processes or on a Dask cluster: starting them, keeping them fed, and explaining how they failed."""

import logging
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import BrokenExecutor, CancelledError
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from .._arrays.threads import cpu_count, results_ahead
from .._errors import EmbedstoreError, InputError
from .extras import needing

if TYPE_CHECKING:
    from distributed import Client

T = TypeVar("T")
R = TypeVar("R")
_QUEUED_PER_WORKER = 4
_LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
GO_ON = "then run the same command again; what was done is kept."

# In a worker process: the function that it runs on each item.
_work: Callable[[Any], Any]


@contextmanager
def dask_client(scheduler: str | None, n_workers: int = 1) -> Iterator["Client"]:
    """Join the cluster at ``scheduler``, or without one, start ``n_workers`` processes that listen on loopback."""
    with needing("dask", "`scheduler`" if scheduler else "A job on several devices"):
        from distributed import Client, KilledWorker, LocalCluster
        from distributed.comm import CommClosedError

    with ExitStack() as stack:
        quiet = {"scheduler_kwargs": {"dashboard": False}, "silence_logs": logging.CRITICAL}
        start = partial(LocalCluster, n_workers=n_workers, threads_per_worker=1, memory_limit=0, **_LOOPBACK, **quiet)
        address = scheduler or stack.enter_context(start())
        try:
            client = stack.enter_context(Client(address, set_as_default=False))
        except (OSError, ValueError) as error:
            raise InputError(f"Cannot reach a Dask scheduler at {scheduler}: {error}. Check the address.") from None
        try:
            yield client
        except KilledWorker:
            raise EmbedstoreError(f"Workers died, perhaps for lack of memory. See their logs, {GO_ON}") from None
        except Exception as error:
            # What Dask raises depends on the call that the loss interrupts.
            lost = isinstance(error, CancelledError | CommClosedError) or client.status != "running"
            if isinstance(error, EmbedstoreError) or not lost:
                raise
            name = f"The Dask scheduler at {scheduler or 'this machine'}"
            raise EmbedstoreError(f"{name} was lost, or it cancelled the job. Check that it runs, {GO_ON}") from error


def queued_results(client: "Client", submit: Callable[[T], Any], items: Iterable[T]) -> Generator[Any, None, None]:
    """Yield the result of the future ``submit(item)`` for each item, in order, with a few queued for each worker."""
    # The workers are counted anew each time, as a queueing system adds some while a job runs.
    return results_ahead(submit, items, lambda: _QUEUED_PER_WORKER * max(1, sum(client.nthreads().values())))


def map_on_workers(
    work: Callable[[T], R], items: Iterable[T], scheduler: str | None, processes: int = 1
) -> Generator[R, None, None]:
    """Yield ``work(item)`` for each item, in order: from a cluster, from several processes, or from this one."""
    if not scheduler:
        yield from _map_on_processes(work, items, processes) if processes > 1 else map(work, items)
        return
    with dask_client(scheduler) as client:
        # As a task's result, the function travels to each worker once, and is made again if that worker is lost.
        shared = client.submit(lambda: work, pure=False)
        # The item is in a lambda, so that Dask does not look inside it for tasks of its own.
        yield from queued_results(client, lambda item: client.submit(lambda f: f(item), shared, pure=False), items)


def _map_on_processes(work: Callable[[Any], R], items: Iterable[Any], count: int) -> Generator[R, None, None]:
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
        # No more than loky passes on at once: it prints a traceback if it is stopped while it holds back any.
        yield from results_ahead(partial(pool.submit, _run), items, lambda: 2 * count + 1)
    except BrokenExecutor:
        raise EmbedstoreError(f"A worker died, perhaps for lack of memory. Allow more, {GO_ON}") from None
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
