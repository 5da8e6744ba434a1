"""Engines, which hold the models and run work on them: in this process, or on a cluster."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Protocol, TypeVar

import numpy as np

from .._errors import InputError
from ..encoders._interface import Encoder, Model
from ._arguments import check_precision, device_names
from ._batches import Block, Stopwatch, run_works
from ._commits import Commits
from ._work import Work

T = TypeVar("T")


class Engine(Protocol):
    """Where the models run."""

    def load(self, encoders: Sequence[Encoder]) -> dict[Encoder, dict[str, Any]]:
        """Load the models, so that a fault shows before anything is written. Returns their provenance."""

    def call(self, function: Callable[[Work, Model], T], work: Work) -> T:
        """Run ``function`` where the work's model is."""

    def run(
        self,
        encoder: Encoder,
        works: Iterable[Work],
        commits: Commits,
        watch: Stopwatch,
        advance: Callable[[int], object],
    ) -> None:
        """Fill and stage the blocks of all of an encoder's works, and then free its model.

        ``advance`` is told how many items are done.
        """


class LocalEngine:
    """The engine for one process and one device."""

    def __init__(self, device: str, precision: str) -> None:
        self._device, self._precision = device, precision
        self.models: dict[Encoder, Model] = {}

    def load(self, encoders: Sequence[Encoder]) -> dict[Encoder, dict[str, Any]]:
        for encoder in encoders:
            if encoder not in self.models:
                self.models[encoder] = encoder.load(self._device, self._precision)
        return {encoder: self.models[encoder].provenance for encoder in encoders}

    def call(self, function: Callable[[Work, Model], T], work: Work) -> T:
        return function(work, self.models[work.encoder])

    def run(
        self,
        encoder: Encoder,
        works: Iterable[Work],
        commits: Commits,
        watch: Stopwatch,
        advance: Callable[[int], object],
    ) -> None:
        def store(block: Block, values: np.ndarray) -> None:
            commits.add_block(block.work.wave, block.output.name, commits.staging.stage(block.chunk, values))

        run_works(works, self.models.pop(encoder), store, watch, advance)


def choose_engine(device: str, precision: str, scheduler: str | None) -> AbstractContextManager[Engine]:
    """A context that gives the engine. The arguments are checked now, and a cluster starts only on entering it."""
    check_precision(precision)
    devices = device_names(device)
    if not scheduler and len(devices) == 1:
        return nullcontext(LocalEngine(device, precision))
    if scheduler and len(devices) > 1:
        raise InputError("With `scheduler`, name one device, and give each worker its own by CUDA_VISIBLE_DEVICES.")
    try:
        from ._cluster import cluster_engine
    except ImportError:
        raise InputError('Several workers need Dask: run pip install ".[dask]" in the embedstore folder.') from None
    return cluster_engine(scheduler, devices, precision)
