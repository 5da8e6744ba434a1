"""The quick resize and crop of a pretrained image model's photos, and what a feature's identity says of it."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from PIL import Image

from ..photos._photos import Framing

# A smaller photo costs little to resize, so it keeps exactly the pixels that Pillow gives.
_LARGE_PIXELS = 1 << 17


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
        """torch's very pixels without torch, for an exported judge. Pillow's would move probabilities by .01."""
        columns = _resampled(np.asarray(image).swapaxes(0, 1).copy(), width, self.interpolation)
        return _resampled(columns.swapaxes(0, 1).copy(), height, self.interpolation)


def _resampled(lines: np.ndarray, count: int, interpolation: str) -> np.ndarray:
    """Bytes resized to ``count`` along their first axis, by an antialiasing filter with 16-bit weights."""
    scale = len(lines) / count
    stretch, centres = max(scale, 1), (np.arange(count)[:, None] + 0.5) * scale
    reach = stretch * (2 if interpolation == "bicubic" else 1)
    places = (centres - reach + 0.5).astype(int).clip(0) + np.arange(int(2 * reach) + 2)
    x = np.abs(places + 0.5 - centres) / stretch
    cubic = np.where(x < 1, (1.5 * x - 2.5) * x * x + 1, (((5 - x) * x - 8) * x / 2 + 2) * (x < 2))
    weights = (cubic if interpolation == "bicubic" else (1 - x).clip(0)) * (places < len(lines))
    weights /= weights.sum(1, keepdims=True)
    bits = min(22, int(np.log2(32767.5 / weights.max())))
    whole = np.trunc(weights * (1 << bits) + np.copysign(0.5, weights)).astype(np.int32)
    total = np.full((count, *lines.shape[1:]), 1 << (bits - 1), np.int32)
    for tap in range(places.shape[1]):
        total += lines.take(places[:, tap], 0, mode="clip") * whole[:, tap, None, None]
    return (total >> bits).clip(0, 255).astype(np.uint8)
