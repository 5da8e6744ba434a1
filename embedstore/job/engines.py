"""Where work runs. This is the engine for one process; ``cluster`` has the one for many."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeVar

import numpy as np

from ..encoders.interface import Encoder, Model
from ..store.writer import Writer
from .runner import run_work
from .stopwatch import Stopwatch
from .work import Work

T = TypeVar("T")


class Engine(Protocol):
    def load(self, encoders: Sequence[Encoder]) -> dict[Encoder, dict[str, Any]]:
        """Load the models, so that a fault shows before anything is written. Returns their provenance."""

    def call(self, function: Callable[[Work, Model], T], work: Work) -> T:
        """Run ``function`` where the work's model is."""

    def run(self, work: Work, writer: Writer, watch: Stopwatch, advance: Callable[[int], object]) -> None:
        """Fill and commit the work's blocks."""


class LocalEngine:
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

    def run(self, work: Work, writer: Writer, watch: Stopwatch, advance: Callable[[int], object]) -> None:
        def commit(name: str, number: int, values: np.ndarray) -> None:
            writer.commit(name, writer.backend.stage(writer.manifest.features[name].block(number), values))

        run_work(work, self.models.pop(work.encoder), commit, watch, advance)
