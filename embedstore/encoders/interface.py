"""What the job needs from an encoder. Planning uses an ``Encoder``; only running needs its ``Model``."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np

from ..store.format import Layout
from ..table.photos import Framing, Photo


@dataclass(frozen=True)
class Items:
    """Distinct inputs: each has ``counts[i]`` of the token ``ids``, a photo, or both."""

    ids: np.ndarray
    counts: np.ndarray
    photos: Sequence[Photo] = ()

    @classmethod
    def of(cls, tokens: Sequence[Sequence[int]]) -> "Items":
        counts = np.fromiter(map(len, tokens), np.int64, len(tokens))
        return cls(np.fromiter(chain.from_iterable(tokens), np.int32, counts.sum()), counts)

    @cached_property
    def _starts(self) -> np.ndarray:
        return np.cumsum(self.counts) - self.counts

    def take(self, chosen: np.ndarray) -> "Items":
        counts = self.counts[chosen]
        shifts = np.repeat(self._starts[chosen] - (np.cumsum(counts) - counts), counts)
        photos = [self.photos[item] for item in chosen] if self.photos else ()
        return Items(self.ids[shifts + np.arange(len(shifts))], counts, photos)

    def padded(self, filler: int, length: int) -> tuple[np.ndarray, np.ndarray]:
        """The ids as int64 ``(n, length)``, and which of them are real."""
        real = np.arange(length) < self.counts[:, None]
        ids = np.full(real.shape, filler, np.int64)
        ids[real] = self.ids
        return ids, real

    def __len__(self) -> int:
        return len(self.counts)


@dataclass(frozen=True, eq=False)
class Feature:
    """One output of an encoder. Features with equal encoders share a forward pass."""

    encoder: "Encoder"
    layout: Layout
    identity: dict[str, Any]
    # What the model needs to tell this output from its others, such as the layer.
    output: dict[str, Any] = field(default_factory=dict)
    # For NAME@tokensN: the mean and components by which each token is projected.
    projection: tuple[np.ndarray, np.ndarray] | None = None


class Model(ABC):
    """An encoder, loaded on a device."""

    provenance: dict[str, Any]
    # The most `Encoder.lengths` in one batch.
    batch_tokens: int
    decoders = 1

    @abstractmethod
    def run(
        self, items: Items, pixels: Sequence[np.ndarray], features: Sequence[Feature]
    ) -> Callable[[], list[np.ndarray]]:
        """Start a batch, or raise MemoryError. The call that is returned waits for it.

        That gives, for each feature, the items' entries one after another, without padding.
        """


class Encoder(ABC):
    """Subclasses are small frozen dataclasses, which are compared and sent to workers."""

    normalise = True

    @property
    def pads(self) -> bool:
        """Whether items come longest first, and a batch is padded to its longest."""
        return False

    @property
    def framing(self) -> Framing | None:
        """How photos are prepared, if it reads them."""
        return None

    def tokenise(self, captions: list[str]) -> tuple[Items, np.ndarray]:
        """The captions' tokens, and which captions were cut short."""
        return Items.of([[]] * len(captions)), np.zeros(len(captions), bool)

    def lengths(self, items: Items) -> np.ndarray:
        """The length of each item's sequence in the model."""
        return items.counts

    def check_device(self, device: str) -> None:  # noqa: B027
        """Raise InputError if it could not run there."""

    @abstractmethod
    def fetch(self) -> None:
        """Download whatever is still needed to load the model."""

    @abstractmethod
    def load(self, device: str, precision: str) -> Model: ...
