"""``words``: an id for each word of a caption, which is what the judge ``fast`` trains on."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ...store._format import Layout
from ...text._words import WORD_IDS, split_words
from .._interface import Encoder, Feature, Items, Model
from ._options import Options

_CAPTIONS_AT_ONCE = 1 << 13


def words(options: Options, normalise: bool) -> Feature:
    encoder = _WordEncoder(options.number("length", 1000, 1, 100_000), normalise)
    return Feature(encoder, Layout((), "int32", encoder.length), {"ids": WORD_IDS, "length": encoder.length})


@dataclass(frozen=True)
class _WordEncoder(Encoder):
    """Its tokens are the feature's values, so nothing is left to run."""

    length: int
    normalise: bool = True

    def tokenise(self, captions: list[str]) -> tuple[Items, np.ndarray]:
        kept, lengths = [], []
        for start in range(0, len(captions) + 1, _CAPTIONS_AT_ONCE):
            ids, counts, *_ = split_words(captions[start : start + _CAPTIONS_AT_ONCE])
            places = np.arange(len(ids)) - np.repeat(counts.cumsum() - counts, counts)
            kept.append(ids[places < self.length])
            lengths.append(counts)
        counts = np.concatenate(lengths)
        return Items(np.concatenate(kept), np.minimum(counts, self.length)), counts > self.length

    def fetch(self) -> None:
        """Ids are computed from the letters, and need no files."""

    def load(self, device: str, precision: str) -> Model:
        return _WordModel()


class _WordModel(Model):
    def __init__(self) -> None:
        self.batch_tokens, self.provenance = 1 << 16, {}

    def run(
        self, items: Items, pixels: Sequence[np.ndarray], features: Sequence[Feature]
    ) -> Callable[[], list[np.ndarray]]:
        return lambda: [items.ids] * len(features)
