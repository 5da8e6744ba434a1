"""Making a job's waves and blocks part of the store, in the order that the store needs, while the model runs on."""

import threading
from collections import defaultdict, deque
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ..store._format import FeatureRecord
from ..store._writer import Staged, Writer
from ._plan import Plan
from ._waves import Growth, Wave


def publish_first_waves(writer: Writer, plan: Plan, provenance: Mapping[Any, dict[str, Any]], tidy: bool) -> None:
    """List every feature with its first wave, so that from now on the store shows all that is unfinished.

    With ``tidy``, this completes a job that died in its last steps, even if nothing is new.
    """
    records = []
    for task in plan.tasks:
        for growth in task.first.growths:
            target, used = task.stream.targets[growth.name], provenance.get(task.stream.encoder)
            record = target.record
            if plan.sizes[growth.name].n_items and used is not None and used not in record.provenance:
                record = replace(record, provenance=[*record.provenance, used])
            record = _grown(writer, record, growth, plan.rows.n_rows)
            if target.feature.projection is not None and not target.reader:
                mean, components = target.feature.projection
                record = writer.with_arrays(record, {"mean": mean, "components": components})
            if record != writer.manifest.features.get(growth.name):
                records.append(record)
    if records or plan.nbytes or tidy:
        writer.publish(*records)
    for task in plan.tasks:
        for growth in task.first.growths:
            for number in growth.unused:
                writer.put_block(growth.name, number, writer.manifest.features[growth.name].empty_block())


class Commits:
    """Commits one encoder's blocks, from any thread and in any order. Its first wave must have been published.

    A wave goes on in the last block of the wave before it, so it is published only when all of that wave's blocks
    are committed. Blocks that are ready sooner wait here, staged, and the model does not wait at all.
    """

    def __init__(self, writer: Writer, first: Wave, n_rows: int) -> None:
        self.staging, self._writer, self._n_rows = writer.staging, writer, n_rows
        self._lock = threading.Lock()
        # The latest wave to be published, and how many of its blocks are still to come.
        self._wave, self._n_lacking = 0, _n_blocks(first.growths)
        self._unpublished: deque[list[Growth]] = deque()
        self._staged: dict[int, list[tuple[str, Staged]]] = defaultdict(list)

    def add_wave(self, wave: Wave) -> None:
        """Take the next wave, before any of its blocks."""
        with self._lock:
            self._unpublished.append(wave.growths)
            self._advance()

    def add_block(self, wave: int, name: str, block: Staged) -> None:
        with self._lock:
            self._staged[wave].append((name, block))
            self._advance()

    def _advance(self) -> None:
        while True:
            for name, block in self._staged.pop(self._wave, []):
                self._writer.commit(name, block)
                self._n_lacking -= 1
            if self._n_lacking or not self._unpublished:
                return
            growths, records = self._unpublished.popleft(), self._writer.manifest.features
            # Should this fail, the count never reaches zero, and no later wave is published over the gap.
            self._n_lacking = -1
            self._writer.publish(*(_grown(self._writer, records[g.name], g, self._n_rows) for g in growths))
            self._wave, self._n_lacking = self._wave + 1, _n_blocks(growths)


def _n_blocks(growths: list[Growth]) -> int:
    return sum(len(growth.blocks) for growth in growths)


def _grown(writer: Writer, record: FeatureRecord, growth: Growth, n_rows: int) -> FeatureRecord:
    """Write a wave's row arrays, and return the record that lists them and its blocks."""
    record, _ = record.place(growth.counts)
    if growth.arrays:
        record = writer.with_arrays(record, growth.arrays, growth.start)
    return replace(record, planned_rows=n_rows if record.n_rows < n_rows else 0)
