"""Where a job's time goes."""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

T = TypeVar("T")


class Stopwatch:
    """Seconds that the calling thread spends on, or waiting for, each stage. The innermost stage counts."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = defaultdict(float)
        self._stage, self._since = "", time.perf_counter()

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        outer = self._switch(name)
        try:
            yield
        finally:
            self._switch(outer)

    def each(self, name: str, items: Iterable[T]) -> Iterator[T]:
        source = iter(items)
        while True:
            with self.stage(name):
                try:
                    item = next(source)
                except StopIteration:
                    return
            yield item

    def _switch(self, name: str) -> str:
        now, previous = time.perf_counter(), self._stage
        if previous:
            self.seconds[previous] += now - self._since
        self._stage, self._since = name, now
        return previous
