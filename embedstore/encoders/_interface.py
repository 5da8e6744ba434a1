"""What the job needs from an encoder.

A ``Feature`` is one output of an ``Encoder``. The encoder turns rows into ``Items`` and plans without weights.
Only running a batch needs the ``Model`` that it loads.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np

from ..photos._photos import Framing, Photo
from ..store._format import Layout

# A function that waits for a batch's values.
Pending = Callable[[], list[np.ndarray]]


@dataclass(frozen=True)
class Items:
    """An encoder's distinct inputs. Item ``i`` has ``counts[i]`` of the flat token ``ids``, a photo, or both."""

    ids: np.ndarray
    counts: np.ndarray
    photos: Sequence[Photo] = ()

    @classmethod
    def of(cls, tokens: Sequence[Sequence[int]]) -> "Items":
        """Items without photos, from a list of token ids for each."""
        counts = np.fromiter(map(len, tokens), np.int64, len(tokens))
        return cls(np.fromiter(chain.from_iterable(tokens), np.int32, counts.sum()), counts)

    @cached_property
    def _starts(self) -> np.ndarray:
        return np.cumsum(self.counts) - self.counts

    def take(self, chosen: np.ndarray) -> "Items":
        """The items at the positions ``chosen``, in that order."""
        counts = self.counts[chosen]
        shifts = np.repeat(self._starts[chosen] - (np.cumsum(counts) - counts), counts)
        photos = [self.photos[item] for item in chosen] if self.photos else ()
        return Items(self.ids[shifts + np.arange(len(shifts))], counts, photos)

    def cut_to(self, length: int) -> tuple["Items", np.ndarray]:
        """Each item's first ``length`` ids, and which items had more."""
        places = np.arange(len(self.ids)) - np.repeat(self._starts, self.counts)
        return Items(self.ids[places < length], np.minimum(self.counts, length)), self.counts > length

    def padded(self, filler: int, length: int) -> tuple[np.ndarray, np.ndarray]:
        """The ids padded to int64 ``(n, length)``, and a mask that is true where they are not padding."""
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
    # Everything that decides the values. It is saved with them, so that values of two kinds never mix.
    identity: dict[str, Any]
    # What the model needs to tell this output from its others, such as the layer.
    output: dict[str, Any] = field(default_factory=dict)
    # For NAME@tokensN: the mean and components by which each token is projected.
    projection: tuple[np.ndarray, np.ndarray] | None = None


class Model(ABC):
    """An encoder, loaded on a device."""

    # The device, precision and library versions, which a store records.
    provenance: dict[str, Any]
    # The largest sum of `Encoder.lengths` in one batch.
    batch_tokens: int
    # How many threads decode photos for it.
    decoders = 1
    # How many threads may run batches at once.
    threads = 1

    @abstractmethod
    def run(self, items: Items, pixels: Sequence[np.ndarray], features: Sequence[Feature]) -> Pending:
        """Start a batch, and return a function that waits for its result. Raises MemoryError if it is too large.

        The result has an array for each feature: the items' entries one after another, without padding.
        """


@dataclass
class PlainModel(Model):
    """A model on the CPU that is one function, from the arguments of ``run`` to its result."""

    compute: Callable[[Items, Sequence[np.ndarray], Sequence[Feature]], list[np.ndarray]]
    batch_tokens: int
    threads: int = 1
    provenance: dict[str, Any] = field(default_factory=dict)

    def run(self, items: Items, pixels: Sequence[np.ndarray], features: Sequence[Feature]) -> Pending:
        result = self.compute(items, pixels, features)
        return lambda: result


class Encoder(ABC):
    """A model and its preprocessing, described without loading it.

    Subclasses are small frozen dataclasses, because encoders are compared and sent to workers.
    """

    normalise = True
    # How photos are resized and cropped, or None if the encoder reads none.
    framing: Framing | None = None

    @property
    def pads(self) -> bool:
        """Whether items come longest first, and a batch is padded to its longest."""
        return not self.framing

    def covers(self, other: "Encoder") -> bool:
        """Whether this encoder's forward pass can give the other's features too."""
        return self == other

    def tokenise(self, captions: list[str]) -> tuple[Items, np.ndarray]:
        """The captions' tokens, and which captions were cut short. Several threads may call it at once."""
        return Items.of([[]] * len(captions)), np.zeros(len(captions), bool)

    def lengths(self, items: Items) -> np.ndarray:
        """The length of each item's sequence in the model."""
        return items.counts

    def check_device(self, device: str) -> None:  # noqa: B027
        """Raise InputError if the model could not run on ``device``."""

    def fetch(self) -> None:  # noqa: B027
        """Download whatever is still needed to load the model."""

    @abstractmethod
    def load(self, device: str, precision: str) -> Model:
        """Load the model on ``device``."""
