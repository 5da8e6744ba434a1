"""A piece of work for a model: some items, and the place of each in the blocks of one or more features."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ..encoders._interface import Encoder, Feature, Items
from ..store._format import Chunk


@dataclass(frozen=True)
class Output:
    """Where a feature wants each item: an offset into its values, or -1 for nowhere."""

    name: str
    feature: Feature
    first_block: Chunk
    offsets: np.ndarray

    @property
    def capacity(self) -> int:
        """The number of entries in a block."""
        return self.first_block.shape[0]


@dataclass(frozen=True)
class Work:
    """One encoder's items, in the order in which they run. It can be cut up, and sent to workers."""

    encoder: Encoder
    items: Items
    # The first row that has each item, for messages.
    rows: np.ndarray
    outputs: list[Output]
    # The number of the wave that it belongs to.
    wave: int = 0

    def wanted(self) -> Self:
        """The same work without the items that no output wants, or the outputs that want no item."""
        work = replace(self, outputs=[output for output in self.outputs if (output.offsets >= 0).any()])
        chosen = np.any([output.offsets >= 0 for output in self.outputs], axis=0)
        return work if chosen.all() else work.take(np.flatnonzero(chosen))

    def take(self, chosen: np.ndarray) -> Self:
        """The work on the items at the positions ``chosen``."""
        outputs = [replace(output, offsets=output.offsets[chosen]) for output in self.outputs]
        return replace(self, items=self.items.take(chosen), rows=self.rows[chosen], outputs=outputs)


def entry_counts(feature: Feature, items: Items) -> np.ndarray:
    """How many entries of a feature's values each item takes."""
    is_sequence = feature.layout.positions is not None
    return feature.encoder.lengths(items) if is_sequence else np.ones(len(items), np.int64)
