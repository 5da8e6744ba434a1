"""Encoders that are plain functions of captions, photos or both: ours that need no torch, and users' own."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from ..errors import InputError
from ..store.format import Layout
from ..table.photos import Framing
from .interface import Encoder, Feature, Items, Model
from .specs.options import Options

ROWS_PER_BATCH = 64


@dataclass(frozen=True)
class FunctionEncoder(Encoder):
    """A caption's "tokens" are its code points, from which the model gets the text back."""

    name: str
    function: Callable[..., Any]
    normalise: bool = True
    reads_captions: bool = True
    image_size: int | None = None

    @property
    def framing(self) -> Framing | None:
        return Framing(self.image_size, self.image_size, True, "bicubic") if self.image_size else None

    def tokenise(self, captions: list[str]) -> tuple[Items, np.ndarray]:
        points = np.frombuffer("".join(captions).encode("utf-32-le", "surrogatepass"), "<i4")
        return Items(points, np.fromiter(map(len, captions), np.int64)), np.zeros(len(captions), bool)

    def lengths(self, items: Items) -> np.ndarray:
        return np.ones(len(items), np.int64)

    def fetch(self) -> None:
        """A function has no files."""

    def load(self, device: str, precision: str) -> Model:
        return _FunctionModel(self)

    def __call__(self, captions: list[str], pixels: Sequence[np.ndarray]) -> np.ndarray:
        photos = [Image.fromarray(photo) for photo in pixels]
        values = np.asarray(self.function(*[captions] * self.reads_captions, *[photos] * bool(self.image_size)))
        if values.dtype.kind not in "biuf" or values.shape[:1] != (len(captions),) or not values.size:
            raise InputError(
                f"The encoder '{self.name}' gave {values.dtype} values of shape {values.shape} for "
                f"{len(captions)} rows. It must return an array of numbers with one row for each."
            )
        return values.reshape(len(values), 1) if values.ndim == 1 else values


class _FunctionModel(Model):
    def __init__(self, encoder: FunctionEncoder) -> None:
        self.encoder, self.batch_tokens, self.provenance = encoder, ROWS_PER_BATCH, {}

    def run(
        self, items: Items, pixels: Sequence[np.ndarray], features: Sequence[Feature]
    ) -> Callable[[], list[np.ndarray]]:
        text, ends = items.ids.astype("<i4").tobytes().decode("utf-32-le", "surrogatepass"), np.cumsum(items.counts)
        values = self.encoder([text[end - count : end] for end, count in zip(ends, items.counts, strict=True)], pixels)
        if values.shape[1:] != (shape := features[0].layout.entry_shape):
            raise InputError(
                f"The encoder '{self.encoder.name}' gave rows of shape {values.shape[1:]}, and earlier of {shape}. "
                "Every row needs the same shape, whatever its batch."
            )
        with np.errstate(over="ignore"):  # the job names the row
            stored = values.astype(features[0].layout.dtype)
        return lambda: [stored] * len(features)


@dataclass(frozen=True)
class Registered:
    """The builder of a user's feature. One sample row shows its shape."""

    name: str
    function: Callable[..., Any]
    reads_captions: bool
    image_size: int | None
    version: str

    def __call__(self, options: Options, normalise: bool) -> Feature:
        encoder = FunctionEncoder(self.name, self.function, normalise, self.reads_captions, self.image_size)
        photos = [np.full((self.image_size, self.image_size, 3), 128, np.uint8)] if self.image_size else []
        layout = Layout(encoder(["a dog on a beach"], photos).shape[1:], "float32")
        identity = {"version": self.version, "shape": list(layout.entry_shape), "image size": self.image_size}
        return Feature(encoder, layout, identity)
