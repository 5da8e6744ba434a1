"""``words``: an id for each word of a caption, which is what the judge ``fast`` trains on."""

import numpy as np

from ...store._format import Layout
from ...text._words import WORD_IDS, split_words
from .._interface import Feature, Items
from ._functions import FunctionEncoder
from ._options import Options

_CAPTIONS_AT_ONCE = 1 << 13


def words(options: Options, normalise: bool) -> Feature:
    length = options.number("length", 1000, 1, 100_000)
    encoder = FunctionEncoder(_word_ids, (), normalise, most_ids=length)
    return Feature(encoder, Layout((), "int32", length), {"ids": WORD_IDS, "length": length})


def _word_ids(captions: list[str]) -> Items:
    starts = range(0, len(captions) + 1, _CAPTIONS_AT_ONCE)
    ids, counts = zip(*(split_words(captions[start : start + _CAPTIONS_AT_ONCE])[:2] for start in starts), strict=True)
    return Items(np.concatenate(ids), np.concatenate(counts))
