"""How a pretrained image model's photos are resized and cropped, and what its identity says of that."""

import math
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from PIL import Image

from ...photos._photos import Framing
from ._options import Options
from ._pretrained import ModelFiles, from_models, quiet_transformers

# A smaller photo costs little to resize, so it keeps exactly the pixels that Pillow gives.
_LARGE_PIXELS = 1 << 17


@dataclass(frozen=True)
class ModelFraming(Framing):
    """A framing with the options ``crop`` and ``resizing``.

    Where the crop's margin is not whole, timm rounds it and transformers floors it. torch resizes with Pillow's
    filters, several times as fast, and differs from it only by rounding.
    """

    files: ModelFiles
    crop: str
    resizing: str

    @classmethod
    def of(cls, options: Options, files: ModelFiles, frame: Framing, floors: bool) -> "ModelFraming":
        """The ``frame`` with the feature's options. ``floors`` says whether the model's library floors the margin."""
        crop = options.revised("crop", "floor", "round") if floors else "round"
        resizing = options.revised("resizing", "torch", "pillow")
        if frame.squash and (frame.scale - frame.size) % 2 == 0:  # the margin is always whole
            crop = "round"
        if frame.interpolation not in ("bilinear", "bicubic"):
            resizing = "pillow"
        return cls(**asdict(frame), files=files, crop=crop, resizing=resizing)

    @property
    def identity(self) -> dict[str, Any]:
        """Its part of a feature's identity. The original settings go unnamed, as they do in old stores."""
        identity: dict[str, Any] = {
            "preprocessing": asdict(Framing(self.size, self.scale, self.squash, self.interpolation))
        }
        if self.crop != "round":
            identity["crop"] = self.crop
        if self.resizing != "pillow":
            identity["resizing"] = self.resizing
        return identity

    def margin(self, side: int) -> int:
        return (side - self.size) // 2 if self.crop == "floor" else super().margin(side)

    def resized(self, image: Image.Image, width: int, height: int) -> np.ndarray:
        if self.resizing == "pillow" or image.width * image.height <= _LARGE_PIXELS:
            return super().resized(image, width, height)
        return from_models("resizing:resized", self.files)(image, width, height, self.interpolation)


def transformers_preprocessing(
    options: Options, files: ModelFiles
) -> tuple[ModelFraming, tuple[float, ...], tuple[float, ...]]:
    """A transformers image model's resize and crop, and the mean and deviation by which it scales pixels."""
    with files.loading(), quiet_transformers() as transformers:
        folder = files.file(["preprocessor_config.json"]).parent
        settings = transformers.AutoImageProcessor.from_pretrained(folder, trust_remote_code=False)
        sizes, crop = dict(settings.size), getattr(settings, "crop_size", None)
        scale = size = sizes.get("shortest_edge") or sizes["height"]
        squash = not sizes.get("shortest_edge")
        if crop and getattr(settings, "do_center_crop", False):
            size = dict(crop)["height"]
        elif share := getattr(settings, "crop_pct", None):  # ConvNeXt's rule, which ResNet's processor follows
            scale, squash = (size, True) if size >= 384 else (math.floor(size / share), False)
        frame = Framing(size, scale, squash, Image.Resampling(settings.resample).name.lower())
        framing = ModelFraming.of(options, files, frame, floors=True)
        if not settings.do_normalize:
            return framing, (0.0,) * 3, (1.0,) * 3
        return framing, tuple(settings.image_mean), tuple(settings.image_std)
