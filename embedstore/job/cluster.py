"""The engine for several GPUs or machines, on Dask distributed.

Workers only stage blocks, under names of their own. The process with the lock commits each block
once, so a worker that is lost, or a slow twin of a task, leaves nothing but a temporary file.
"""

import logging
import threading
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, TypeVar

import numpy as np
from distributed import Client, KilledWorker, LocalCluster, as_completed, get_worker

from ..encoders.interface import Encoder, Model
from ..errors import EmbedstoreError, InputError
from ..store.format import Chunk
from ..store.writer import Staged, Staging, Writer
from .plan import Work
from .run import LocalEngine, Stopwatch, run_work

T = TypeVar("T")
BLOCKS_PER_TASK = 32
_IN_FLIGHT_PER_WORKER = 3

# On a worker: the models of the latest job. A worker with several threads still runs one task at a time.
_loaded: dict[str, LocalEngine] = {}
_busy = threading.Lock()


@dataclass(frozen=True)
class _Job:
    token: str
    devices: tuple[str, ...]
    precision: str

    @contextmanager
    def engine(self) -> Iterator[LocalEngine]:
        with _busy:
            if self.token not in _loaded:
                _loaded.clear()
                # A local cluster numbers its workers, and keeps the number when it restarts one.
                device = self.devices[int(get_worker().name) if len(self.devices) > 1 else 0]
                _loaded[self.token] = LocalEngine(device, self.precision)
            yield _loaded[self.token]


def _load(job: _Job, encoder: Encoder) -> dict[str, Any]:
    with job.engine() as engine:
        return engine.load([encoder])[encoder]


def _call(job: _Job, function: Callable[[Work, Model], T], work: Work) -> T:
    with job.engine() as engine:
        engine.load([work.encoder])
        return engine.call(function, work)


def _stage(
    job: _Job, work: Work, staging: Staging, chunks: dict[str, Chunk]
) -> tuple[list[tuple[str, Staged]], dict[str, float]]:
    if not staging.is_reachable():
        raise InputError(
            f"A worker cannot see {staging.form.address}. Put the store on a file system that all workers share."
        )

    def stage(name: str, number: int, values: np.ndarray) -> tuple[str, Staged]:
        return name, staging.stage(chunks[name]._replace(number=number), values)

    watch = Stopwatch()
    return _call(job, lambda work, model: run_work(work, model, stage, watch), work), watch.seconds


class ClusterEngine:
    def __init__(self, client: Client, devices: Sequence[str], precision: str) -> None:
        self._client, self._job = client, _Job(uuid.uuid4().hex, tuple(devices), precision)

    def load(self, encoders: Sequence[Encoder]) -> dict[Encoder, dict[str, Any]]:
        # Of a cluster that we started, try every device. Of the user's, any one worker: the rest may be queued.
        places = [[worker] for worker in self._client.nthreads()] if len(self._job.devices) > 1 else [None]
        futures = {
            encoder: [
                self._client.submit(_load, self._job, encoder, workers=p, allow_other_workers=bool(p), pure=False)
                for p in places
            ]
            for encoder in encoders
        }
        return {encoder: self._client.gather(loads)[0] for encoder, loads in futures.items()}

    def call(self, function: Callable[[Work, Model], T], work: Work) -> T:
        return self._client.submit(_call, self._job, function, work, pure=False).result()

    def run(self, work: Work, writer: Writer, watch: Stopwatch, advance: Callable[[int], object]) -> None:
        chunks = {output.name: writer.manifest.features[output.name].block(0) for output in work.outputs}
        tasks, running = _tasks(work, self._n_workers()), as_completed(loop=self._client.loop)
        sizes: dict[str, int] = {}
        shares: dict[str, float] = {}
        with watch.stage("waiting for workers"):
            while True:
                # Counted anew each time, as a queueing system adds workers while the job runs.
                for task, size in islice(tasks, max(0, _IN_FLIGHT_PER_WORKER * self._n_workers() - len(sizes))):
                    future = self._client.submit(_stage, self._job, task, writer.staging, chunks, pure=False)
                    sizes[future.key] = size
                    running.add(future)
                if not sizes:
                    break
                future = next(running)
                staged, seconds = future.result()
                for name, block in staged:
                    writer.commit(name, block)
                shares = {stage: shares.get(stage, 0) + seconds.get(stage, 0) for stage in shares | seconds}
                advance(sizes.pop(future.key))
        # The wait is shared out as the workers' own time was.
        waited = watch.seconds.pop("waiting for workers")
        for stage, share in shares.items():
            watch.seconds[stage] += waited * share / sum(shares.values())

    def _n_workers(self) -> int:
        return max(1, len(self._client.nthreads()))


def _tasks(work: Work, n_workers: int) -> Iterator[tuple[Work, int]]:
    """Runs of whole blocks, in the order in which they would fill, and how many items each finishes."""
    spans = []
    for which, output in enumerate(work.outputs):
        items = np.flatnonzero(output.offsets >= 0)
        items = items[np.argsort(output.offsets[items])]
        for block in np.split(items, np.flatnonzero(np.diff(output.offsets[items] // output.capacity)) + 1):
            spans.append((int(block.max()) + 1, which, block))
    spans.sort(key=lambda span: span[:2])
    step, done = min(BLOCKS_PER_TASK, max(1, len(spans) // (4 * n_workers))), 0
    for start in range(0, len(spans), step):
        mine = spans[start : start + step]
        chosen = np.unique(np.concatenate([block for _, _, block in mine]))
        task = work.take(chosen)
        outputs = []
        for which, output in enumerate(task.outputs):
            owned = np.isin(chosen, np.concatenate([[-1], *(block for _, w, block in mine if w == which)]))
            outputs.append(replace(output, offsets=np.where(owned, output.offsets, -1)))
        yield replace(task, outputs=outputs).wanted(), mine[-1][0] - done
        done = mine[-1][0]


@contextmanager
def cluster_engine(scheduler: str | None, devices: Sequence[str], precision: str) -> Iterator[ClusterEngine]:
    with ExitStack() as stack:
        address = scheduler or stack.enter_context(
            LocalCluster(
                n_workers=len(devices),
                threads_per_worker=1,
                host="127.0.0.1",
                dashboard_address="127.0.0.1:0",
                worker_dashboard_address="127.0.0.1:0",
                scheduler_kwargs={"dashboard": False},
                memory_limit=0,
                silence_logs=logging.CRITICAL,
            )
        )
        try:
            client = stack.enter_context(Client(address, set_as_default=False))
        except (OSError, ValueError) as error:
            raise InputError(f"Cannot reach a Dask scheduler at {scheduler}: {error}. Check the address.") from None
        try:
            yield ClusterEngine(client, devices, precision)
        except KilledWorker as error:
            raise EmbedstoreError(
                f"{error.allowed_failures + 1} workers in turn died on the same task, perhaps for lack of memory. "
                "See their logs, then run the same command again; what was done is kept."
            ) from None
