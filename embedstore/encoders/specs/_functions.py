"""The encoder that is a plain function, and three features that use it: ``ngrams``, ``surface`` and users' own."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
from PIL import Image

from ..._arrays.threads import cpu_count
from ..._errors import InputError
from ...photos._photos import Framing
from ...store._format import Layout
from ...text._surrogates import without_surrogates
from .._interface import Encoder, Feature, Items, Model
from ._ngrams import hashed_ngrams
from ._options import Options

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
    frame: Framing | None = None
    most_ids: int | None = None
    row_cost: int | None = None

    @property
    def framing(self) -> Framing | None:
        return self.frame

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
        return _FunctionModel(self)

    def values(self, items: Items, pixels: Sequence[np.ndarray]) -> np.ndarray:
        if self.most_ids:
            return items.ids
        text = items.ids.astype("<i4").tobytes().decode("utf-32-le")
        captions = [text[start:end] for start, end in pairwise([0, *np.cumsum(items.counts).tolist()])]
        inputs: list[Any] = [captions] if self.reads_captions else []
        if self.frame:
            inputs.append([Image.fromarray(photo) for photo in pixels])
        return self.function(*inputs, *self.settings)


class _FunctionModel(Model):
    def __init__(self, encoder: FunctionEncoder) -> None:
        self.encoder, self.batch_tokens, self.provenance = encoder, _BATCH_TOKENS, {}
        self.threads = cpu_count() if encoder.row_cost else 1

    def run(
        self, items: Items, pixels: Sequence[np.ndarray], features: Sequence[Feature]
    ) -> Callable[[], list[np.ndarray]]:
        values = self.encoder.values(items, pixels)
        return lambda: [values] * len(features)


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


@dataclass(frozen=True)
class UserSpec:
    """The spec of a feature from ``register_encoder``. It runs the function on one sample row to learn the shape."""

    name: str
    function: Callable[..., Any]
    reads_captions: bool
    image_size: int | None
    version: str

    def __call__(self, options: Options, normalise: bool) -> Feature:
        size = self.image_size
        frame = Framing(size, size, True, "bicubic", options.revised("decoding", "full", "original")) if size else None
        encoder = FunctionEncoder(_UserFunction(self), (), normalise, self.reads_captions, frame)
        photos = [np.full((size, size, 3), 128, np.uint8)] if size else []
        shape = encoder.values(encoder.tokenise(["a dog on a beach"])[0], photos).shape[1:]
        identity = {"version": self.version, "shape": list(shape), "image size": self.image_size}
        return Feature(replace(encoder, function=_UserFunction(self, shape)), Layout(shape, "float32"), identity)


@dataclass(frozen=True)
class _UserFunction:
    """A user's function, whose result is checked, against the ``shape`` of its rows once that is known."""

    spec: UserSpec
    shape: tuple[int, ...] | None = None

    def __call__(self, *inputs: list[Any]) -> np.ndarray:
        values, n_rows = np.asarray(self.spec.function(*inputs)), len(inputs[0])
        if values.dtype.kind not in "biuf" or values.shape[:1] != (n_rows,) or not values.size:
            raise InputError(
                f"The encoder '{self.spec.name}' gave {values.dtype} values of shape {values.shape} for "
                f"{n_rows} rows. It must return an array of numbers with one row for each."
            )
        values = values[:, None] if values.ndim == 1 else values
        if self.shape not in (None, values.shape[1:]):
            raise InputError(
                f"The encoder '{self.spec.name}' gave rows of shape {values.shape[1:]}, and earlier of {self.shape}. "
                "Every row needs the same shape, whatever its batch."
            )
        with np.errstate(over="ignore"):  # the job names the row
            return values.astype(np.float32)
