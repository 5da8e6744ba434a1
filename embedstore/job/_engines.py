"""Engines, which hold the models and run work on them: in this process, or on a Dask cluster.

A cluster's workers only stage blocks, under names of their own. The process with the lock commits each block once,
so a worker that is lost, or a slow twin of a task, leaves nothing but a temporary file.
"""

import ctypes
import gc
import logging
import os
import platform
import sys
import threading
import traceback
import uuid
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from .._errors import EmbedstoreError, InputError
from .._io.locks import DISK_FULL
from .._io.workers import GO_ON, dask_client, queued_results
from ..encoders._interface import Encoder, Model
from ..store._writer import Staged, Staging
from ._batches import Keep, Stopwatch, Work, stage_blocks

if TYPE_CHECKING:
    from distributed import Client

T = TypeVar("T")
Provenance = dict[Encoder, dict[str, Any]]
PRECISIONS = ("auto", "float32", "bfloat16", "float16")
_BLOCKS_PER_TASK = 32
_MOST_TASKS_UNDER_WAY = 4096
_ATTEMPTS = 3
# M_TRIM_THRESHOLD and M_MMAP_THRESHOLD, at the values up to which glibc would raise them by itself.
_MALLOC_THRESHOLDS = {-1: 64 << 20, -3: 32 << 20}


@dataclass
class LocalEngine:
    """Runs models in this process, on one device."""

    device: str
    precision: str
    # The precision of the rows that an encoder has stored already, which "auto" keeps to if the device can.
    stored_precisions: Mapping[Encoder, str] = field(default_factory=dict)
    _models: dict[Encoder, Model] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        if self.precision not in PRECISIONS:
            raise InputError(f"There is no precision '{self.precision}'. Choose from: {', '.join(PRECISIONS)}.")

    def load(self, encoders: Sequence[Encoder]) -> Provenance:
        """Load the models, so that a fault shows before anything is written."""
        return {encoder: self.call(encoder, _provenance) for encoder in encoders}

    def call(self, encoder: Encoder, function: Callable[[Model], T]) -> T:
        """Call ``function`` with the encoder's model, which is loaded once."""
        if encoder not in self._models:
            stored = self.precision == "auto" and self.stored_precisions.get(encoder)
            self._models[encoder] = encoder.load(self.device, f"auto:{stored}" if stored else self.precision)
        return function(self._models[encoder])

    def run(self, encoder: Encoder, works: Iterable[Work], staging: Staging, keep: Keep, watch: Stopwatch) -> None:
        """Do `stage_blocks` for all of an encoder's works, and then free its model."""
        stage_blocks(works, self._models.pop(encoder), staging, keep, watch)


class ClusterEngine:
    """Does what `LocalEngine` does, on a cluster. A task that fails is tried again, on another worker if it can be."""

    def __init__(self, client: "Client", job: str, engines: Sequence[LocalEngine]) -> None:
        self._client, self._job, self._engines = client, job, engines
        # The workers whose last task failed. A CUDA error usually spoils its process for good.
        self._failing: set[str] = set()

    def load(self, encoders: Sequence[Encoder]) -> Provenance:
        # Of a cluster that we started, try every device. Of the user's, any one worker: the rest may be queued.
        workers = list(self._client.nthreads()) if len(self._engines) > 1 else [""]
        calls = [(encoder, worker) for encoder in encoders for worker in workers]
        return dict(self._results(lambda call: (call[0], self.call(call[0], _provenance, call[1])), calls))

    def call(self, encoder: Encoder, function: Callable[[Model], T], worker: str = "") -> T:
        """Give up once the call has failed on three workers, or three times with no sound worker left."""
        failures: Counter[str] = Counter()
        while True:
            sound = sorted(set(self._client.nthreads()) - self._failing) if self._failing else []
            workers = [worker] if worker and not failures else sound or None
            places = {"workers": workers, "allow_other_workers": bool(workers)}
            task = partial(_attempt, self._job, self._engines, encoder, function)
            worker, result, fault = self._client.submit(task, pure=False, **places).result()
            if not fault:
                self._failing.discard(worker)
                return result
            self._failing.add(worker)
            failures[worker] += 1
            if (failures.total() if self._failing.issuperset(self._client.nthreads()) else len(failures)) >= _ATTEMPTS:
                raise EmbedstoreError(
                    f"A task failed {failures.total()} times, last on the worker {worker} ({fault}). "
                    f"See that worker's log, restart the workers if their devices failed, {GO_ON}"
                )

    def run(self, encoder: Encoder, works: Iterable[Work], staging: Staging, keep: Keep, watch: Stopwatch) -> None:
        parts = (part for work in works for part in _split(work, max(1, len(self._client.nthreads()))))
        results = self._results(lambda part: (self.call(encoder, partial(_stage, part[0], staging)), part[1]), parts)
        shares: Counter[str] = Counter()
        with watch.stage("waiting for workers"):
            for (blocks, seconds), n_items in results:
                for block in blocks:
                    keep(*block)
                shares.update(seconds)
                watch.advance(n_items)
        # The wait is shared out as the workers' own time was.
        waited = watch.seconds.pop("waiting for workers")
        for stage, share in shares.items():
            watch.seconds[stage] += waited * share / shares.total()

    def _results(self, call: Callable[[Any], T], items: Iterable[Any]) -> Iterator[T]:
        """Yield ``call(item)`` for each item. Each call waits on its own thread, so a retry holds up no other."""
        threads = ThreadPoolExecutor(_MOST_TASKS_UNDER_WAY)
        try:
            yield from queued_results(self._client, partial(threads.submit, call), items)
        finally:
            threads.shutdown(wait=False, cancel_futures=True)


Engine = LocalEngine | ClusterEngine


def device_engines(device: str, precision: str, scheduler: str | None) -> list[LocalEngine]:
    """Check these arguments, and return an engine for each device. No model is loaded yet."""
    if scheduler and "," in device:
        raise InputError("With `scheduler`, name one device, and give each worker its own by CUDA_VISIBLE_DEVICES.")
    return [LocalEngine(name.strip(), precision) for name in device.split(",")]


@contextmanager
def cluster_engine(scheduler: str | None, engines: Sequence[LocalEngine]) -> Iterator[ClusterEngine]:
    """Join the cluster at ``scheduler``, or start one with a worker for each of ``engines``."""
    job = uuid.uuid4().hex
    with dask_client(scheduler, len(engines)) as client:
        try:
            yield ClusterEngine(client, job, engines)
        finally:
            if client.status == "running":
                with suppress(OSError, CancelledError):  # a worker that is gone holds no model
                    client.run(_unload, job, on_error="ignore")


def _provenance(model: Model) -> dict[str, Any]:
    return model.provenance


def _split(work: Work, n_workers: int) -> Iterator[tuple[Work, int]]:
    """Cut a work into runs of whole blocks, in the order in which they fill. Yields how many items each finishes."""
    blocks = []
    for name, offsets in work.offsets.items():
        items = np.argsort(offsets)[(offsets < 0).sum() :]
        for block in np.split(items, np.flatnonzero(np.diff(offsets[items] // work.first_blocks[name].capacity)) + 1):
            blocks.append((int(block.max()) + 1, name, block))
    blocks.sort(key=lambda block: block[:2])
    step, done = min(_BLOCKS_PER_TASK, max(1, len(blocks) // (4 * n_workers))), 0
    for start in range(0, len(blocks), step):
        owned, earlier = {name: np.full(len(work.items), -1) for name in work.offsets}, done
        for stop, name, block in blocks[start : start + step]:
            owned[name][block], done = work.offsets[name][block], stop
        yield work.placed(owned), done - earlier


# The rest runs on a worker, one task at a time. It keeps the latest job's engine, and the jobs that have ended.
_loaded: dict[str, LocalEngine] = {}
_ended: set[str] = set()
_busy = threading.Lock()


def _attempt(
    job: str, engines: Sequence[LocalEngine], encoder: Encoder, function: Callable[[Model], Any]
) -> tuple[str, Any, str]:
    """Return this worker's address, and ``function``'s result or else an error that another attempt may escape."""
    from distributed import get_worker

    worker = get_worker()
    with _busy:
        try:
            if job in _ended:
                return worker.address, None, "the job has ended"
            if job not in _loaded:
                _loaded.clear()
                # A local cluster numbers its workers, and keeps the number when it restarts one.
                _loaded[job] = replace(engines[int(worker.name) if len(engines) > 1 else 0])
                _keep_freed_memory()
            return worker.address, _loaded[job].call(encoder, function), ""
        except Exception as error:
            # A bad photo or a full disk would stop any worker.
            if isinstance(error, EmbedstoreError) or getattr(error, "errno", None) in DISK_FULL:
                raise
            logging.getLogger(__name__).exception("A task failed, and will be tried again.")
            _loaded.clear()  # after a device's error, its models cannot be trusted
            traceback.clear_frames(error.__traceback__)  # or they would keep the model on the device
            return worker.address, None, f"{type(error).__name__}: {str(error).strip()}".splitlines()[0]
        finally:
            # If the job ended meanwhile, this task was still using its model, which could not be freed then.
            if job in _ended:
                _unload(job)


def _keep_freed_memory() -> None:
    """Undo Dask's setting for glibc, by which each photo gets new pages from the system, and decodes half as fast."""
    if os.environ.pop("MALLOC_TRIM_THRESHOLD_", None) and platform.libc_ver()[0] == "glibc":
        for parameter, nbytes in _MALLOC_THRESHOLDS.items():
            ctypes.CDLL(None).mallopt(parameter, nbytes)


def _stage(work: Work, staging: Staging, model: Model) -> tuple[list[tuple[int, str, Staged]], dict[str, float]]:
    """Fill and stage the work's blocks. Returns them, and the seconds that each stage took."""
    if not staging.is_reachable():
        raise InputError(
            f"A worker cannot see {staging.form.address}. Put the store on a file system that all workers share."
        )
    blocks: list[tuple[int, str, Staged]] = []
    stage_blocks([work], model, staging, lambda *block: blocks.append(block), watch := Stopwatch())
    return blocks, watch.seconds


def _unload(job: str) -> None:
    """Drop a job's models, and give their memory back to the device."""
    _ended.add(job)
    _loaded.pop(job, None)
    gc.collect()
    if torch := sys.modules.get("torch"):
        torch.cuda.empty_cache()
