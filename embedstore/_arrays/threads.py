"""Work that runs ahead of its consumer on other threads, in bounded memory."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


def cpu_count() -> int:
    """Return how many cores this process may use, which under SLURM is fewer than the machine has."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def map_ahead(work: Callable[[T], R], items: Iterable[T], threads: int) -> Generator[R, None, None]:
    """Yield ``work(item)`` for each item, in order. Unlike ``Executor.map``, keep only ``2 * threads`` results."""
    pool = ThreadPoolExecutor(threads)
    running: deque[Future[R]] = deque()
    source, failure = iter(items), None
    try:
        while True:
            try:
                running.append(pool.submit(work, next(source)))
            except StopIteration:
                break
            except Exception as error:
                # The items that came before it are good, and their work is worth keeping.
                failure = error
                break
            while running and (len(running) >= 2 * threads or running[0].done()):
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
        if failure:
            raise failure
    finally:
        pool.shutdown(cancel_futures=True)
