"""Work that runs ahead of its consumer on other threads, in bounded memory, and settings that threads share."""

import math
import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import TypeVar

from threadpoolctl import ThreadpoolController

T = TypeVar("T")
R = TypeVar("R")
_CGROUP = Path("/sys/fs/cgroup")


def cpu_count() -> int:
    """Return how many cores this process may use, which under SLURM or in a container is fewer than the machine has."""
    # joblib knows this too, but its import would delay a judge's first verdict.
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        with suppress(OSError, ValueError):  # there is no such file, or its quota is "max"
            quota, period = map(int, " ".join((_CGROUP / name).read_text() for name in files).split())
            cores = min(cores, math.ceil(quota / period)) if quota > 0 else cores
    return cores


def map_ahead(work: Callable[[T], R], items: Iterable[T], threads: int) -> Generator[R, None, None]:
    """Yield ``work(item)`` for each item, in order. Unlike ``Executor.map``, keep only ``2 * threads`` results."""
    pool = ThreadPoolExecutor(threads)
    try:
        yield from results_ahead(lambda item: pool.submit(work, item), items, lambda: 2 * threads)
    finally:
        pool.shutdown(cancel_futures=True)


def results_ahead(
    submit: Callable[[T], Future[R]], items: Iterable[T], most: Callable[[], int]
) -> Generator[R, None, None]:
    """Yield the result of the future ``submit(item)`` for each item, in order, with at most ``most()`` under way."""
    running: deque[Future[R]] = deque()
    try:
        for item in items:
            running.append(submit(item))
            # One result goes out for each item that comes in, so that a slow consumer never finds the workers idle.
            if len(running) >= most() or running[0].done():
                yield running[0].result()
                running.popleft()
    except Exception:
        # The work before a bad item is worth keeping. A future that failed is still the first, and ends this at once.
        yield from (future.result() for future in running)
        raise
    while running:
        yield running.popleft().result()


class SharedSetting:
    """Wraps a context manager that changes the whole process, so that threads can use it at overlapping times.

    The first thread to come enters it, and the last to leave undoes it. Otherwise one thread would undo the change
    under another, and that one would then restore the change for good.
    """

    def __init__(self, change: Callable[[], AbstractContextManager[object]]) -> None:
        self._change, self._lock, self._users, self._undo = change, threading.Lock(), 0, ExitStack()

    @contextmanager
    def __call__(self) -> Iterator[None]:
        with self._lock:
            if not self._users:
                self._undo.enter_context(self._change())
            self._users += 1
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1
                if not self._users:
                    self._undo.close()


@lru_cache(1)
def _thread_pools(n_modules: int) -> ThreadpoolController:
    """The loaded BLAS libraries. Finding them is slow, so it is done again only after an import."""
    return ThreadpoolController()


@SharedSetting
@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Keep matrix products on one thread, in the whole process, until the last such ``with`` block ends."""
    # Another thread may be the last. A recent threadpoolctl lets it restore the limit only after this one has
    # left a `with` block. So the limit is set outside of one, and two empty ones release and restore it.
    pools = _thread_pools(len(sys.modules))
    limit = pools.limit(limits=1, user_api="blas")
    with pools.limit():
        pass
    try:
        yield
    finally:
        with limit:
            pass
