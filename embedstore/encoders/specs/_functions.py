"""Features that are plain functions of captions or photos: ``ngrams``, ``surface`` and users' own."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from PIL import Image

from ..._arrays.threads import cpu_count
from ..._errors import InputError
from ...photos._photos import Framing
from ...store._format import Layout
from .._interface import Encoder, Feature, Items, Model, well_formed
from ._ngrams import hashed_ngrams
from ._options import Options

_ROWS_PER_BATCH = 64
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


def ngrams(options: Options, normalise: bool) -> Feature:
    """Hashed counts of a caption's word and character n-grams."""
    width = options.number("width", 8192, 16, 1 << 18)
    return Feature(_NgramEncoder(width, normalise), Layout((width,), "float16"), {"width": width})


@dataclass(frozen=True)
class _NgramEncoder(Encoder):
    """Counts n-grams by hashing, which needs no vocabulary, so that a row depends on no other."""

    width: int
    normalise: bool = True

    def tokenise(self, captions: list[str]) -> tuple[Items, np.ndarray]:
        return _code_points(captions), np.zeros(len(captions), bool)

    def lengths(self, items: Items) -> np.ndarray:
        # A batch's memory goes on its characters, and on its rows of values.
        return items.counts + 4 + self.width // 256

    def fetch(self) -> None:
        """It has no files."""

    def load(self, device: str, precision: str) -> Model:
        return _NgramModel(self.width)


class _NgramModel(Model):
    def __init__(self, width: int) -> None:
        self.width, self.batch_tokens, self.threads, self.provenance = width, 1 << 15, cpu_count(), {}

    def run(
        self, items: Items, pixels: Sequence[np.ndarray], features: Sequence[Feature]
    ) -> Callable[[], list[np.ndarray]]:
        values = hashed_ngrams(_captions(items), self.width)
        return lambda: [values] * len(features)


def _code_points(captions: list[str]) -> Items:
    """Items whose "tokens" are the captions' code points, from which ``_captions`` gives the text back."""
    points = np.frombuffer("".join(captions).encode("utf-32-le", "surrogatepass"), "<i4")
    return Items(points, np.fromiter(map(len, captions), np.int64))


def _captions(items: Items) -> list[str]:
    text = items.ids.astype("<i4").tobytes().decode("utf-32-le", "surrogatepass")
    return [text[start:end] for start, end in pairwise([0, *np.cumsum(items.counts).tolist()])]


def surface(options: Options, normalise: bool) -> Feature:
    """Simple counts, such as a caption's length."""
    return Feature(_FunctionEncoder("surface", _surface, normalise), Layout((len(SURFACE),), "float32"), {})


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
        encoder = _FunctionEncoder(self.name, self.function, normalise, self.reads_captions, self.image_size)
        photos = [np.full((self.image_size, self.image_size, 3), 128, np.uint8)] if self.image_size else []
        layout = Layout(encoder(["a dog on a beach"], photos).shape[1:], "float32")
        identity = {"version": self.version, "shape": list(layout.entry_shape), "image size": self.image_size}
        return Feature(encoder, layout, identity)


@dataclass(frozen=True)
class _FunctionEncoder(Encoder):
    """An encoder that calls a function."""

    name: str
    function: Callable[..., Any]
    normalise: bool = True
    reads_captions: bool = True
    image_size: int | None = None

    @property
    def framing(self) -> Framing | None:
        return Framing(self.image_size, self.image_size, True, "bicubic") if self.image_size else None

    def tokenise(self, captions: list[str]) -> tuple[Items, np.ndarray]:
        return _code_points(well_formed(captions)), np.zeros(len(captions), bool)

    def lengths(self, items: Items) -> np.ndarray:
        return np.ones(len(items), np.int64)

    def fetch(self) -> None:
        """A function has no files."""

    def load(self, device: str, precision: str) -> Model:
        return _FunctionModel(self)

    def __call__(self, captions: list[str], pixels: Sequence[np.ndarray]) -> np.ndarray:
        inputs: list[Any] = [captions] if self.reads_captions else []
        if self.image_size:
            inputs.append([Image.fromarray(photo) for photo in pixels])
        values = np.asarray(self.function(*inputs))
        if values.dtype.kind not in "biuf" or values.shape[:1] != (len(captions),) or not values.size:
            raise InputError(
                f"The encoder '{self.name}' gave {values.dtype} values of shape {values.shape} for "
                f"{len(captions)} rows. It must return an array of numbers with one row for each."
            )
        return values.reshape(len(values), 1) if values.ndim == 1 else values


class _FunctionModel(Model):
    def __init__(self, encoder: _FunctionEncoder) -> None:
        self.encoder, self.batch_tokens, self.provenance = encoder, _ROWS_PER_BATCH, {}

    def run(
        self, items: Items, pixels: Sequence[np.ndarray], features: Sequence[Feature]
    ) -> Callable[[], list[np.ndarray]]:
        values = self.encoder(_captions(items), pixels)
        if values.shape[1:] != (shape := features[0].layout.entry_shape):
            raise InputError(
                f"The encoder '{self.encoder.name}' gave rows of shape {values.shape[1:]}, and earlier of {shape}. "
                "Every row needs the same shape, whatever its batch."
            )
        with np.errstate(over="ignore"):  # the job names the row
            stored = values.astype(features[0].layout.dtype)
        return lambda: [stored] * len(features)
