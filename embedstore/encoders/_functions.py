"""The encoder that is a plain function, and its features, none of which needs torch.

They are ``ngrams``, ``surface``, ``words``, ``sentencepiece`` and users' own.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import pairwise
from typing import Any

import numpy as np
from PIL import Image

from .._arrays.threads import cpu_count
from .._errors import InputError
from ..photos._photos import Framing
from ..store._format import Layout
from ..text._surrogates import without_surrogates
from ..text._words import WORD_IDS, split_words
from ._files import ModelFiles
from ._interface import Encoder, Feature, Items, Model, PlainModel
from ._ngrams import hashed_ngrams
from ._options import Options

_CAPTIONS_AT_ONCE = 1 << 13
_T5 = "google-t5/t5-small"
_SUBWORD_FILES = ["spiece.model", "sentencepiece.bpe.model", "tokenizer.model"]
_BATCH_TOKENS = 1 << 15
_COUNTED_WORDS = ("a", "the", "of", "and", "with", "in", "on", "is", "are", "to", "at", "that", "his", "her", "it")
# The columns of `surface`, in their stored order.
SURFACE = (
    "words",
    "characters",
    "mean word length",
    "longest word",
    "repeated words",
    "words ending in 'ing'",
    "words with an apostrophe",
    "words with a digit",
    "starts with 'a' or 'an'",
    "starts with 'the'",
    *(f"count of '{word}'" for word in _COUNTED_WORDS),
)


@dataclass(frozen=True)
class FunctionEncoder(Encoder):
    """An encoder that calls ``function(captions, photos, *settings)``, leaving out what it does not read.

    The function returns a row of values for each item. With ``most_ids`` it returns ``Items`` instead, and that many
    of each one's ids are its values. With ``row_cost``, a batch is sized by its characters plus that many for each
    row, and several run at once. Otherwise one batch of 64 rows runs at a time.
    """

    function: Callable[..., Any]
    settings: tuple[Any, ...] = ()
    normalise: bool = True
    reads_captions: bool = True
    framing: Framing | None = None
    most_ids: int | None = None
    row_cost: int | None = None
    pads = False

    def tokenise(self, captions: list[str]) -> tuple[Items, np.ndarray]:
        captions = list(map(without_surrogates, captions))
        if self.most_ids:
            return self.function(captions, *self.settings).cut_to(self.most_ids)
        # The "tokens" are code points, from which `values` gets the text back.
        points = np.frombuffer("".join(captions).encode("utf-32-le"), "<i4")
        return Items(points, np.fromiter(map(len, captions), np.int64)), np.zeros(len(captions), bool)

    def lengths(self, items: Items) -> np.ndarray:
        if self.most_ids or self.row_cost:
            return items.counts + (self.row_cost or 0)
        return np.full(len(items), _BATCH_TOKENS // 64)

    def load(self, device: str, precision: str) -> Model:
        threads = cpu_count() if self.row_cost else 1
        return PlainModel(lambda items, pixels, each: [self.values(items, pixels)] * len(each), _BATCH_TOKENS, threads)

    def values(self, items: Items, pixels: Sequence[np.ndarray]) -> np.ndarray:
        if self.most_ids:
            return items.ids
        text = items.ids.astype("<i4").tobytes().decode("utf-32-le")
        captions = [text[start:end] for start, end in pairwise([0, *np.cumsum(items.counts).tolist()])]
        inputs: list[Any] = [captions] if self.reads_captions else []
        if self.framing:
            inputs.append([Image.fromarray(photo) for photo in pixels])
        return self.function(*inputs, *self.settings)


def ngrams(options: Options, normalise: bool) -> Feature:
    """Hashed counts of a caption's word and character n-grams. With no vocabulary, a row depends on no other."""
    width = options.number("width", 8192, 16, 1 << 18)
    encoder = FunctionEncoder(hashed_ngrams, (width,), normalise, row_cost=4 + width // 256)
    return Feature(encoder, Layout((width,), "float16"), {"width": width})


def surface(options: Options, normalise: bool) -> Feature:
    """Simple counts, such as a caption's length."""
    return Feature(FunctionEncoder(_surface, (), normalise), Layout((len(SURFACE),), "float32"), {})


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
        *map(words.count, _COUNTED_WORDS),
    ]


def words(options: Options, normalise: bool) -> Feature:
    """An id for each word of a caption, which is what the judge ``fast`` trains on."""
    length = options.number("length", 1000, 1, 100_000)
    encoder = FunctionEncoder(_word_ids, (), normalise, most_ids=length)
    return Feature(encoder, Layout((), "int32", length), {"ids": WORD_IDS, "length": length})


def _word_ids(captions: list[str]) -> Items:
    starts = range(0, len(captions) + 1, _CAPTIONS_AT_ONCE)
    ids, counts = zip(*(split_words(captions[start : start + _CAPTIONS_AT_ONCE])[:2] for start in starts), strict=True)
    return Items(np.concatenate(ids), np.concatenate(counts))


def sentencepiece(options: Options, normalise: bool) -> Feature:
    files, length = subword_files(options, "model", "revision"), options.number("length", 200, 1, 100_000)
    encoder = FunctionEncoder(subword_ids, (files,), normalise, most_ids=length)
    return Feature(encoder, Layout((), "int32", length), {**files.identity, "length": length})


def subword_files(options: Options, model_option: str, revision_option: str) -> ModelFiles:
    """The SentencePiece model that these two options name. Its one small file is downloaded now."""
    name = options.text(model_option, _T5)
    marker = _SUBWORD_FILES[0] if name == _T5 else "config.json"
    files = ModelFiles.find(name, options.text(revision_option, "main"), marker)
    subword_processor(files)
    return files


def subword_ids(captions: list[str], files: ModelFiles) -> Items:
    return Items.of(subword_processor(files).encode(captions))


@lru_cache(maxsize=4)
def subword_processor(files: ModelFiles) -> Any:
    from sentencepiece import SentencePieceProcessor

    with files.loading():
        return SentencePieceProcessor(model_file=str(files.file(_SUBWORD_FILES)))


@dataclass(frozen=True)
class UserFunction:
    """A function from ``register_encoder``, whose result is checked, against the ``shape`` of its rows if known."""

    name: str
    function: Callable[..., Any]
    reads_captions: bool
    image_size: int | None
    version: str
    shape: tuple[int, ...] | None = None

    def spec(self, options: Options, normalise: bool) -> Feature:
        """The function's feature. It is run on one sample row to learn the shape."""
        sample: list[Any] = [["a dog on a beach"]] if self.reads_captions else []
        framing = None
        if size := self.image_size:
            framing = Framing(size, size, True, "bicubic", options.revised("decoding", "full", "original"))
            sample.append([Image.new("RGB", (size, size), "grey")])
        shape = self(*sample).shape[1:]
        encoder = FunctionEncoder(replace(self, shape=shape), (), normalise, self.reads_captions, framing)
        identity = {"version": self.version, "shape": list(shape), "image size": size}
        return Feature(encoder, Layout(shape, "float32"), identity)

    def __call__(self, *inputs: list[Any]) -> np.ndarray:
        values, n_rows = np.asarray(self.function(*inputs)), len(inputs[0])
        if values.dtype.kind not in "biuf" or values.shape[:1] != (n_rows,) or not values.size:
            raise InputError(
                f"The encoder '{self.name}' gave {values.dtype} values of shape {values.shape} for "
                f"{n_rows} rows. It must return an array of numbers with one row for each."
            )
        values = values[:, None] if values.ndim == 1 else values
        if self.shape not in (None, values.shape[1:]):
            raise InputError(
                f"The encoder '{self.name}' gave rows of shape {values.shape[1:]}, and earlier of {self.shape}. "
                "Every row needs the same shape, whatever its batch."
            )
        with np.errstate(over="ignore"):  # the job names the row
            return values.astype(np.float32)
