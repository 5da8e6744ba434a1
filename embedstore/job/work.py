"""What is left to encode, in a form that can be cut up and sent to workers."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ..encoders.interface import Encoder, Feature, Items


@dataclass(frozen=True)
class Output:
    """Where a feature wants each item: an offset into its values, or -1 for nowhere."""

    name: str
    feature: Feature
    capacity: int
    offsets: np.ndarray


@dataclass(frozen=True)
class Work:
    """One encoder's items, in the order in which they run. ``rows`` has the first row of each."""

    encoder: Encoder
    items: Items
    rows: np.ndarray
    outputs: list[Output]

    @property
    def noun(self) -> str:
        return "captions" if not self.items.photos else "pairs" if self.items.counts.any() else "photos"

    @property
    def title(self) -> str:
        return ", ".join(output.name for output in self.outputs)

    def wanted(self) -> Self:
        """Without the items that no output wants, and the outputs that want no item."""
        outputs = [output for output in self.outputs if (output.offsets >= 0).any()]
        chosen = np.flatnonzero(np.any([output.offsets >= 0 for output in self.outputs], axis=0))
        return replace(self, outputs=outputs).take(chosen)

    def take(self, chosen: np.ndarray) -> Self:
        outputs = [replace(output, offsets=output.offsets[chosen]) for output in self.outputs]
        return replace(self, items=self.items.take(chosen), rows=self.rows[chosen], outputs=outputs)


def entry_counts(feature: Feature, items: Items) -> np.ndarray:
    """How many entries of a feature's values each item takes."""
    is_sequence = feature.layout.positions is not None
    return feature.encoder.lengths(items) if is_sequence else np.ones(len(items), np.int64)
