"""The engine for several GPUs or machines, on Dask distributed.

Workers only stage blocks, under names of their own. The process with the lock commits each block
once, so a worker that is lost, or a slow twin of a task, leaves nothing but a temporary file.
"""

import gc
import logging
import sys
import threading
import traceback
import uuid
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any, NamedTuple, TypeVar

import numpy as np
from distributed import Client, Future, KilledWorker, LocalCluster, as_completed, get_worker
from distributed.comm import CommClosedError

from .._errors import EmbedstoreError, InputError
from .._io.locks import DISK_FULL
from ..encoders._interface import Encoder, Model
from ..store._writer import Staged, Staging
from ._batches import Block, Stopwatch, run_works
from ._commits import Commits
from ._engines import LocalEngine
from ._work import Work

T = TypeVar("T")
_BLOCKS_PER_TASK = 32
_IN_FLIGHT_PER_WORKER = 3
_ATTEMPTS = 3
_GO_ON = "then run the same command again; what was done is kept."

# On a worker: the models of the latest job, and the jobs that have ended. It runs one task at a time.
_loaded: dict[str, LocalEngine] = {}
_ended: set[str] = set()
_busy = threading.Lock()


@dataclass(frozen=True)
class _Job:
    """What a worker needs in order to load a job's models."""

    token: str
    devices: tuple[str, ...]
    precision: str


class _Outcome(NamedTuple):
    """What a worker made of a task: its result, or the error that another attempt may escape."""

    worker: str
    result: Any = None
    fault: str = ""


def _attempt(job: _Job, encoder: Encoder, function: Callable[..., Any], *arguments: Any) -> _Outcome:
    """On a worker: call ``function(*arguments, model)``, with the model loaded once for the job."""
    with _busy:
        outcome = _call(job, encoder, function, arguments)
        # If the job ended meanwhile, this task was still using its model, which could not be freed then.
        if job.token in _ended:
            _unload(job.token)
        return outcome


def _call(job: _Job, encoder: Encoder, function: Callable[..., Any], arguments: tuple[Any, ...]) -> _Outcome:
    worker = get_worker()
    if job.token in _ended:
        return _Outcome(worker.address, fault="the job has ended")
    try:
        return _Outcome(worker.address, function(*arguments, _model(job, encoder)))
    except Exception as error:
        # A bad photo or a full disk would stop any worker.
        if isinstance(error, EmbedstoreError) or getattr(error, "errno", None) in DISK_FULL:
            raise
        logging.getLogger(__name__).exception("A task failed, and will be tried again.")
        _loaded.clear()  # after a device's error, its models cannot be trusted
        traceback.clear_frames(error.__traceback__)  # or they would keep the model on the device
        first_line = str(error).strip().partition("\n")[0]
        return _Outcome(worker.address, fault=f"{type(error).__name__}: {first_line}")


def _model(job: _Job, encoder: Encoder) -> Model:
    if job.token not in _loaded:
        _loaded.clear()
        # A local cluster numbers its workers, and keeps the number when it restarts one.
        device = job.devices[int(get_worker().name) if len(job.devices) > 1 else 0]
        _loaded[job.token] = LocalEngine(device, job.precision)
    engine = _loaded[job.token]
    engine.load([encoder])
    return engine.models[encoder]


def _provenance(model: Model) -> dict[str, Any]:
    return model.provenance


def _stage(work: Work, staging: Staging, model: Model) -> tuple[list[tuple[int, str, Staged]], dict[str, float]]:
    """On a worker: fill and stage the work's blocks. Returns them, and the seconds that each stage took."""
    if not staging.is_reachable():
        raise InputError(
            f"A worker cannot see {staging.form.address}. Put the store on a file system that all workers share."
        )

    def stage(block: Block, values: np.ndarray) -> tuple[int, str, Staged]:
        return work.wave, block.output.name, staging.stage(block.chunk, values)

    watch = Stopwatch()
    return run_works([work], model, stage, watch), watch.seconds


def _unload(token: str) -> None:
    """On a worker: drop a job's models, and give their memory back to the device."""
    _ended.add(token)
    _loaded.pop(token, None)
    gc.collect()
    if torch := sys.modules.get("torch"):
        torch.cuda.empty_cache()


@dataclass
class _Task:
    """A call for some worker, with the number of items that it finishes and the workers on which it has failed."""

    encoder: Encoder
    call: tuple[Any, ...]
    n_items: int = 0
    # The worker that it is meant for, if it matters.
    worker: str | None = None
    failures: Counter[str] = field(default_factory=Counter)


class ClusterEngine:
    """The engine for a Dask cluster. A task that fails is tried again, on another worker if there is one."""

    def __init__(self, client: Client, devices: Sequence[str], precision: str) -> None:
        self._client, self._job = client, _Job(uuid.uuid4().hex, tuple(devices), precision)
        # The workers whose last task failed. A CUDA error usually spoils its process for good.
        self._failing: set[str] = set()

    def load(self, encoders: Sequence[Encoder]) -> dict[Encoder, dict[str, Any]]:
        # Of a cluster that we started, try every device. Of the user's, any one worker: the rest may be queued.
        workers: list[str | None] = list(self._client.nthreads()) if len(self._job.devices) > 1 else [None]
        tasks = (_Task(encoder, (_provenance,), worker=worker) for encoder in encoders for worker in workers)
        return {task.encoder: provenance for task, provenance in self._results(tasks)}

    def call(self, function: Callable[[Work, Model], T], work: Work) -> T:
        ((_, result),) = self._results([_Task(work.encoder, (function, work))])
        return result

    def run(
        self,
        encoder: Encoder,
        works: Iterable[Work],
        commits: Commits,
        watch: Stopwatch,
        advance: Callable[[int], object],
    ) -> None:
        parts = (part for work in works for part in _split(work, max(1, len(self._client.nthreads()))))
        tasks = (_Task(encoder, (_stage, part, commits.staging), n_items) for part, n_items in parts)
        shares: Counter[str] = Counter()
        with watch.stage("waiting for workers"):
            for task, (blocks, seconds) in self._results(tasks):
                for wave, name, block in blocks:
                    commits.add_block(wave, name, block)
                shares.update(seconds)
                advance(task.n_items)
        # The wait is shared out as the workers' own time was.
        waited = watch.seconds.pop("waiting for workers")
        for stage, share in shares.items():
            watch.seconds[stage] += waited * share / shares.total()

    def unload(self) -> None:
        """Free the workers of this job's models. A worker that is gone holds none."""
        if self._client.status == "running":
            with suppress(OSError, CancelledError):
                self._client.run(_unload, self._job.token, on_error="ignore")

    def _results(self, tasks: Iterable[_Task]) -> Iterator[tuple[_Task, Any]]:
        """Run the tasks, a few for each worker at a time, and yield each with its result as it ends."""
        waiting, ending = iter(tasks), as_completed(loop=self._client.loop)
        running: dict[Future, _Task] = {}

        def submit(task: _Task) -> None:
            sound = sorted(set(self._client.nthreads()) - self._failing) if self._failing else []
            workers = [task.worker] if task.worker and not task.failures else sound or None
            places = {"workers": workers, "allow_other_workers": bool(workers)}
            future = self._client.submit(_attempt, self._job, task.encoder, *task.call, pure=False, **places)
            running[future] = task
            ending.add(future)

        while True:
            # Counted anew each time, as a queueing system adds workers while the job runs.
            room = _IN_FLIGHT_PER_WORKER * max(1, len(self._client.nthreads())) - len(running)
            for task in islice(waiting, max(0, room)):
                submit(task)
            if not running:
                return
            future = next(ending)
            task, outcome = running.pop(future), future.result()
            if outcome.fault:
                self._note_fault(task, outcome)
                submit(task)
            else:
                self._failing.discard(outcome.worker)
                yield task, outcome.result

    def _note_fault(self, task: _Task, outcome: _Outcome) -> None:
        """Give up once a task has failed on three workers, or three times with no sound worker left."""
        self._failing.add(outcome.worker)
        task.failures[outcome.worker] += 1
        all_failing = self._failing.issuperset(self._client.nthreads())
        if (task.failures.total() if all_failing else len(task.failures)) >= _ATTEMPTS:
            raise EmbedstoreError(
                f"A task failed {task.failures.total()} times, last on the worker {outcome.worker} "
                f"({outcome.fault}). See that worker's log, restart the workers if their devices failed, {_GO_ON}"
            )


def _split(work: Work, n_workers: int) -> Iterator[tuple[Work, int]]:
    """Cut a work into runs of whole blocks, in the order in which they fill. Yields how many items each finishes."""
    spans = []
    for which, output in enumerate(work.outputs):
        items = np.flatnonzero(output.offsets >= 0)
        items = items[np.argsort(output.offsets[items])]
        for block in np.split(items, np.flatnonzero(np.diff(output.offsets[items] // output.capacity)) + 1):
            spans.append((int(block.max()) + 1, which, block))
    spans.sort(key=lambda span: span[:2])
    step, done = min(_BLOCKS_PER_TASK, max(1, len(spans) // (4 * n_workers))), 0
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
    """Join the cluster at ``scheduler``, or start one with a worker for each device."""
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
        engine = ClusterEngine(client, devices, precision)
        stack.callback(engine.unload)
        try:
            yield engine
        except KilledWorker as error:
            raise EmbedstoreError(
                f"{error.allowed_failures + 1} workers in turn died on the same task, perhaps for lack of memory. "
                f"See their logs, {_GO_ON}"
            ) from None
        except Exception as error:
            # What Dask raises depends on the call that the loss interrupts.
            lost = isinstance(error, CancelledError | CommClosedError) or client.status != "running"
            if isinstance(error, EmbedstoreError) or not lost:
                raise
            raise EmbedstoreError(
                f"The connection to the Dask scheduler{f' at {scheduler}' if scheduler else ''} was lost, or it "
                f"cancelled the job. Check that it is running, {_GO_ON}"
            ) from error
