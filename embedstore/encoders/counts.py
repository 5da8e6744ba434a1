"""``ngrams`` and ``surface``: what can be counted in a caption, without torch."""

from dataclasses import dataclass

import numpy as np
from sklearn.feature_extraction.text import HashingVectorizer

from ..store.format import Layout
from .column_names import COUNTED_WORDS, SURFACE
from .functions import FunctionEncoder
from .interface import Feature
from .specs.options import Options


def ngrams(options: Options, normalise: bool) -> Feature:
    width = options.number("width", 8192, 16, 1 << 18)
    encoder = FunctionEncoder("ngrams", _HashedNgrams(width), normalise)
    return Feature(encoder, Layout((width,), "float16"), {"width": width})


def surface(options: Options, normalise: bool) -> Feature:
    return Feature(FunctionEncoder("surface", _surface, normalise), Layout((len(SURFACE),), "float32"), {})


@dataclass(frozen=True)
class _HashedNgrams:
    """Hashing needs no vocabulary, so a row depends on no other."""

    width: int

    def __call__(self, captions: list[str]) -> np.ndarray:
        marked = [f"^ {caption} $" for caption in captions]
        words = HashingVectorizer(n_features=self.width, lowercase=False, ngram_range=(1, 3), token_pattern=r"\S+")
        letters = HashingVectorizer(n_features=self.width, lowercase=False, ngram_range=(2, 5), analyzer="char")
        return (words.transform(marked) + letters.transform(marked)).astype(np.float32).toarray()


def _surface(captions: list[str]) -> np.ndarray:
    return np.array([_counts(caption) for caption in captions], np.float32)


def _counts(caption: str) -> list[float]:
    words = caption.lower().split()
    lengths = [len(word) for word in words] or [0]
    return [
        len(words),
        len(caption),
        sum(lengths) / len(lengths),
        max(lengths),
        len(words) - len(set(words)),
        sum(word.endswith("ing") for word in words),
        sum("'" in word for word in words),
        sum(any(map(str.isdigit, word)) for word in words),
        words[:1] in (["a"], ["an"]),
        words[:1] == ["the"],
        *map(words.count, COUNTED_WORDS),
    ]
