"""How a pretrained image model's photos become its input, and what its identity says of that.

A quick resize and crop is tried against the model's own preprocessing. Where they differ, the model's own is used.
"""

import math
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from ...photos._photos import Framing
from ._options import Options
from ._pretrained import ModelFiles, from_models, quiet_transformers

# A smaller photo costs little to resize, so it keeps exactly the pixels that Pillow gives.
_LARGE_PIXELS = 1 << 17
# Libraries that resize with the same filter differ by up to this much, out of 255.
_ROUNDING = 3


@dataclass(frozen=True, kw_only=True)
class QuickFraming(Framing):
    """A framing with the options ``crop``, ``resizing`` and ``decoding``, whose pixels the model standardises.

    Where the crop's margin is not whole, timm rounds it and transformers floors it. torch resizes with Pillow's
    filters, several times as fast, and differs from it only by rounding.
    """

    crop: str
    resizing: str

    @property
    def identity(self) -> dict[str, Any]:
        """Its part of a feature's identity. The original settings go unnamed, as they do in old stores."""
        settings, original = asdict(self), {"crop": "round", "resizing": "pillow"}
        preprocessing = {key: settings[key] for key in ("size", "scale", "squash", "interpolation")}
        return {"preprocessing": preprocessing} | {k: settings[k] for k in original if settings[k] != original[k]}

    def margin(self, side: int) -> int:
        return (side - self.size) // 2 if self.crop == "floor" else super().margin(side)

    def resized(self, image: Image.Image, width: int, height: int) -> np.ndarray:
        if self.resizing == "pillow" or image.width * image.height <= _LARGE_PIXELS:
            return super().resized(image, width, height)
        return self.resized_as_torch(image, width, height)

    def resized_as_torch(self, image: Image.Image, width: int, height: int) -> np.ndarray:
        return from_models("resizing:resized")(image, width, height, self.interpolation)


@dataclass(frozen=True, kw_only=True)
class OwnFraming(Framing):
    """The model's own preprocessing, which gives float32 pixels that are standardised already."""

    files: ModelFiles
    # Whether the result's shape depends on the photo's, so that photos cannot share a batch.
    varies: bool

    @property
    def identity(self) -> dict[str, Any]:
        return {"preprocessing": "the model's own"}

    def framed(self, image: Image.Image) -> np.ndarray:
        return _preprocessing(self.files).function(image)


class _Preprocessing(NamedTuple):
    """A model's own ``function`` from a photo to ``(height, width, 3)``, and what its settings seem to mean."""

    function: Callable[[Image.Image], np.ndarray]
    frame: QuickFraming
    mean: tuple[float, ...]
    std: tuple[float, ...]


def framing_of(
    options: Options, files: ModelFiles
) -> tuple[QuickFraming | OwnFraming, tuple[float, ...], tuple[float, ...]]:
    """The model's framing, and each channel's mean and deviation, out of 1, by which its pixels are standardised."""
    if own := _own_framing(files):
        return own, (0.0,) * 3, (1 / 255,) * 3
    _, frame, mean, std = _preprocessing(files)
    crop = options.revised("crop", "floor", "round") if frame.crop == "floor" else "round"
    resizing = options.revised("resizing", "torch", "pillow")
    if frame.squash and (frame.scale - frame.size) % 2 == 0:  # the margin is always whole
        crop = "round"
    if frame.interpolation not in ("bilinear", "bicubic"):
        resizing = "pillow"
    decoding = options.revised("decoding", "draft", "original")
    return replace(frame, crop=crop, resizing=resizing, decoding=decoding), mean, std


def is_timm(files: ModelFiles) -> bool:
    config = files.config()
    return "pretrained_cfg" in config or "model_type" not in config


def sample_photos() -> list[Image.Image]:
    """Photos of noise in several shapes, in which any shift, scale or swap of channels shows."""
    noise = Image.fromarray(np.random.default_rng(0).integers(256, size=(40, 40, 3), dtype=np.uint8))
    return [noise.resize(size) for size in [(640, 427), (251, 400), (90, 90)]]


@lru_cache(maxsize=8)
def _own_framing(files: ModelFiles) -> OwnFraming | None:
    """The model's own preprocessing as a framing, or None if the quick one gives the same pixels."""
    function, frame, mean, std = _preprocessing(files)
    with files.loading():
        pairs = [(frame.framed(photo), function(photo)) for photo in sample_photos()]
    if all(a.shape == b.shape and np.abs(a - 255 * (b * std + mean)).max() < _ROUNDING + 0.5 for a, b in pairs):
        return None
    shapes = {own.shape for _, own in pairs}
    size = max(max(shapes))
    return OwnFraming(size, size, True, frame.interpolation, "full", files=files, varies=len(shapes) > 1)


@lru_cache(maxsize=8)
def _preprocessing(files: ModelFiles) -> _Preprocessing:
    with files.loading():
        return _timm_preprocessing(files) if is_timm(files) else _transformers_preprocessing(files)


def _timm_preprocessing(files: ModelFiles) -> _Preprocessing:
    transform, settings = from_models("image:timm_transform")(files)
    size, squash = settings["input_size"][-1], settings["crop_mode"] == "squash"
    scale = max(size, math.floor(size / settings["crop_pct"]))
    frame = QuickFraming(size, scale, squash, settings["interpolation"], crop="round", resizing="pillow")
    mean, std = tuple(settings["mean"]), tuple(settings["std"])
    return _Preprocessing(lambda image: transform(image).numpy().transpose(1, 2, 0), frame, mean, std)


def _transformers_preprocessing(files: ModelFiles) -> _Preprocessing:
    with quiet_transformers() as transformers:
        folder = files.file(["preprocessor_config.json", "processor_config.json"]).parent
        own = transformers.AutoImageProcessor.from_pretrained(folder, trust_remote_code=False)
    sizes = dict(own.size or {})
    scale = size = sizes.get("shortest_edge") or sizes.get("height") or 1
    squash = not sizes.get("shortest_edge")
    if getattr(own, "crop_size", None) and getattr(own, "do_center_crop", False):
        size = dict(own.crop_size)["height"]
    elif share := getattr(own, "crop_pct", None):  # ConvNeXt's rule, which ResNet's processor follows
        scale, squash = (size, True) if size >= 384 else (math.floor(size / share), False)
    interpolation = Image.Resampling(own.resample).name.lower()
    frame = QuickFraming(size, scale, squash, interpolation, crop="floor", resizing="pillow")
    mean, std = np.broadcast_to([own.image_mean, own.image_std] if own.do_normalize else [[0], [1]], (2, 3)).tolist()

    def function(image: Image.Image) -> np.ndarray:
        return own(image, return_tensors="pt")["pixel_values"][0].float().numpy().transpose(1, 2, 0)

    return _Preprocessing(function, frame, tuple(mean), tuple(std))
