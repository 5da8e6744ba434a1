"""Run tasks on threads, as many at once as their memory allows."""

import threading
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from joblib import Parallel, delayed

from ..classifiers.blas import one_blas_thread

T = TypeVar("T")


def run_within(memory: int, jobs: int, tasks: Sequence[tuple[int, Callable[[], T]]]) -> Iterator[T]:
    """The results of ``(bytes needed, work)`` tasks, in order. One that needs more than there is runs alone.

    Threads, so that tasks share a Gram matrix. Each gets one BLAS thread however many run, because the
    number of threads changes rounding and results must not depend on ``jobs``.
    """
    free = memory
    changed = threading.Condition()

    def run(need: int, work: Callable[[], T]) -> T:
        nonlocal free
        with changed:
            changed.wait_for(lambda: free >= need)
            free -= need
        try:
            return work()
        finally:
            with changed:
                free += need
                changed.notify_all()

    with one_blas_thread():
        pool = Parallel(jobs, backend="threading", batch_size=1, return_as="generator")
        yield from pool(delayed(run)(min(need, memory), work) for need, work in tasks)
