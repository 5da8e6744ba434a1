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
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from .._errors import EmbedstoreError, InputError
from .._io.locks import DISK_FULL
from .._io.workers import GO_ON, dask_client, queued_results
from ..encoders._interface import Encoder, Model
from ..store._writer import Staged, Staging
from ._batches import Keep, Stopwatch, Work, stage_blocks

T = TypeVar("T")
PRECISIONS = ("auto", "float32", "bfloat16", "float16")
_BLOCKS_PER_TASK = 32
_MOST_TASKS_UNDER_WAY = 4096
_ATTEMPTS = 3
# M_TRIM_THRESHOLD and M_MMAP_THRESHOLD, at the values up to which glibc would raise them by itself.
_MALLOC_THRESHOLDS = {-1: 64 << 20, -3: 32 << 20}


@dataclass
class LocalEngine:
    """Runs models in this process, on one device. If it names several, each worker of a cluster gets one."""

    device: str
    precision: str
    # The precision of the rows that an encoder has stored already, which "auto" keeps to if the device can.
    stored_precisions: dict[Encoder, str] = field(default_factory=dict)
    _models: dict[Encoder, Model] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        if self.precision not in PRECISIONS:
            raise InputError(f"There is no precision '{self.precision}'. Choose from: {', '.join(PRECISIONS)}.")

    @property
    def devices(self) -> list[str]:
        return [name.strip() for name in self.device.split(",")]

    def model(self, encoder: Encoder) -> Model:
        """The encoder's model, which is loaded once."""
        if encoder not in self._models:
            stored = self.precision == "auto" and self.stored_precisions.get(encoder)
            self._models[encoder] = encoder.load(self.device, f"auto:{stored}" if stored else self.precision)
        return self._models[encoder]

    def call(self, encoder: Encoder, function: Callable[[Model], T]) -> T:
        return function(self.model(encoder))

    def run(self, encoder: Encoder, works: Iterable[Work], staging: Staging, keep: Keep, watch: Stopwatch) -> None:
        """Do `stage_blocks` for all of an encoder's works, and then free its model."""
        stage_blocks(works, staging, keep, watch, self.model(encoder))
        del self._models[encoder]


@dataclass
class ClusterEngine:
    """Does what ``local`` does, on a cluster. A task that fails is tried again, on another worker if it can be."""

    client: Any
    local: LocalEngine
    job: str = field(default_factory=lambda: uuid.uuid4().hex)
    # The workers whose last task failed. A CUDA error usually spoils its process for good.
    _failing: set[str] = field(default_factory=set)

    def call(self, encoder: Encoder, function: Callable[[Model], T]) -> T:
        """Give up once the call has failed on three workers, or three times with no sound worker left."""
        task, failures = partial(_attempt, self.job, self.local, encoder, function), Counter[str]()
        while True:
            sound = sorted(set(self.client.nthreads()) - self._failing) if self._failing else []
            future = self.client.submit(task, pure=False, workers=sound or None, allow_other_workers=bool(sound))
            worker, result, fault = future.result()
            if not fault:
                self._failing.discard(worker)
                return result
            self._failing.add(worker)
            failures[worker] += 1
            if (failures.total() if self._failing.issuperset(self.client.nthreads()) else len(failures)) >= _ATTEMPTS:
                raise EmbedstoreError(
                    f"A task failed {failures.total()} times, last on the worker {worker} ({fault}). "
                    f"See that worker's log, restart the workers if their devices failed, {GO_ON}"
                )

    def run(self, encoder: Encoder, works: Iterable[Work], staging: Staging, keep: Keep, watch: Stopwatch) -> None:
        def stage(work: Work, n_items: int) -> Any:
            return *self.call(encoder, partial(_stage, work, staging)), n_items

        parts = (part for work in works for part in _split(work, max(1, len(self.client.nthreads()))))
        # Each task waits on its own thread, so a retry holds up no other.
        threads, shares = ThreadPoolExecutor(_MOST_TASKS_UNDER_WAY), Counter[str]()
        with watch.stage("waiting"), ExitStack() as stack:
            stack.callback(threads.shutdown, wait=False, cancel_futures=True)
            for blocks, seconds, n_items in queued_results(self.client, lambda p: threads.submit(stage, *p), parts):
                for block in blocks:
                    keep(*block)
                shares.update(seconds)
                watch.advance(n_items)
        # The wait is shared out as the workers' own time was.
        waited = watch.seconds.pop("waiting")
        for name, share in shares.items():
            watch.seconds[name] += waited * share / shares.total()


Engine = LocalEngine | ClusterEngine


@contextmanager
def cluster_engine(scheduler: str | None, local: LocalEngine) -> Iterator[ClusterEngine]:
    """Join the cluster at ``scheduler``, or start one with a worker for each of the devices."""
    with dask_client(scheduler, len(local.devices)) as client:
        engine = ClusterEngine(client, local)
        try:
            yield engine
        finally:
            if client.status == "running":
                with suppress(OSError, CancelledError):  # a worker that is gone holds no model
                    client.run(_unload, engine.job, on_error="ignore")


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


def _attempt(job: str, engine: LocalEngine, encoder: Encoder, function: Callable[[Model], Any]) -> tuple[str, Any, str]:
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
                _loaded[job] = replace(engine, device=engine.devices[int(worker.name) if "," in engine.device else 0])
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
        raise InputError(f"A worker cannot see {staging.form.address}. Put the store on a disk that all workers share.")
    blocks: list[tuple[int, str, Staged]] = []
    stage_blocks([work], staging, lambda *block: blocks.append(block), watch := Stopwatch(), model)
    return blocks, watch.seconds


def _unload(job: str) -> None:
    """Drop a job's models, and give their memory back to the device."""
    _ended.add(job)
    _loaded.pop(job, None)
    gc.collect()
    if torch := sys.modules.get("torch"):
        torch.cuda.empty_cache()
