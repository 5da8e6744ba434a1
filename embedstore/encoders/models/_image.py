"""``resnet18``, ``vgg`` and ``vit``: the pooled output of any timm or transformers image model.

The width of its output, and whether it has a class token, are found by building the network without weights.
A quick resize and crop is tried against the model's own preprocessing. Where they differ, the model's own is used.
"""

import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import timm
import torch
import transformers
from PIL import Image
from torch.fx.experimental.optimization import fuse

from ..._errors import InputError
from ...photos._photos import Framing
from ...store._format import Layout
from .._files import ModelFiles
from .._framing import QuickFraming
from .._interface import Feature, Items
from .._options import Options
from ._device import TorchEncoder, TorchModel
from ._transformers import layer_states, load_network, pooled, quiet_transformers, read_config

VIT = "google/vit-base-patch16-224"
# Libraries that resize with the same filter differ by up to this much, out of 255.
_ROUNDING = 3


def pooled_output(options: Options, normalise: bool, model: str = VIT) -> Feature:
    files = options.model(model)
    if _is_timm(files):
        width = _timm_network(files, pretrained=False).head_hidden_size
        return photo_feature(options, files, TimmModel, width, {"pooling": "model"})
    config = read_config(files)
    config = getattr(config, "vision_config", config)
    with files.loading(), quiet_transformers(), torch.device("meta"):
        network = transformers.AutoModel.from_config(config, trust_remote_code=False, dtype=torch.float32).eval()
        if network.main_input_name != "pixel_values":
            raise InputError(f"Cannot load the model {files.name} for photos. Name a timm or transformers image model.")
        if not (width := getattr(config, "hidden_size", 0)):
            side = getattr(config, "image_size", 224)
            states = network(pixel_values=torch.empty(1, 3, side, side)).last_hidden_state
            width = states.shape[1 if states.ndim == 4 else -1]
    has_class_token = any(name.endswith(("cls_token", "class_embedding")) for name, _ in network.named_parameters())
    pooling = options.choice("pooling", ("first", "mean", "max") if has_class_token else ("mean", "max"))
    output = {"layer": options.layer(depth) if (depth := _depth(config)) else 0, "pooling": pooling}
    if config.model_type == "vit_mae":  # left to itself, it hides three quarters of the patches at random
        output["masking"] = "none"
    return photo_feature(options, files, TransformersModel, width, output)


def _depth(config: Any) -> int:
    """How many layers' states can be read. A convolutional or hierarchical model's stages differ in width."""
    is_uniform = hasattr(config, "hidden_size") and not hasattr(config, "depths")
    return getattr(config, "num_hidden_layers", 0) if is_uniform else 0


def photo_feature(
    options: Options, files: ModelFiles, model_class: type["PhotoModel"], width: int, output: dict[str, Any]
) -> Feature:
    """A model's ``output`` for photos, with the framing that suits the model and the options."""
    framing: QuickFraming | OwnFraming | None = _own_framing(files)
    if framing is None:
        quick = _preprocessing(files).frame
        crop = options.revised("crop", "floor", "round") if quick.crop == "floor" else "round"
        resizing = options.revised("resizing", "torch", "pillow")
        if quick.squash and (quick.scale - quick.size) % 2 == 0:  # the margin is always whole
            crop = "round"
        if quick.interpolation not in ("bilinear", "bicubic"):
            resizing = "pillow"
        decoding = options.revised("decoding", "draft", "original")
        framing = replace(quick, crop=crop, resizing=resizing, decoding=decoding)
    encoder = PhotoEncoder(files, model_class, framing=framing)
    return Feature(encoder, Layout((width,), "float32"), files.identity | output | framing.identity, output)


class PhotoEncoder(TorchEncoder):
    """A model of photos alone, where each photo counts as one token of a batch."""

    def lengths(self, items: Items) -> np.ndarray:
        return np.ones(len(items), np.int64)


class PhotoModel(TorchModel):
    """The base of the models of photos, which standardise each channel of a quick framing's bytes on the device."""

    def __init__(self, encoder: PhotoEncoder, device: str, precision: str, library: str = "transformers") -> None:
        super().__init__(encoder, device, precision, library)
        self.batch_tokens = {"cuda": 128, "mps": 32}.get(self.device.type, 4 * torch.get_num_threads())
        _, _, *moments = _preprocessing(encoder.files)
        self.mean, self.std = 255 * torch.tensor(moments, device=self.device).view(2, 1, 3, 1, 1)
        if isinstance(encoder.framing, OwnFraming) and encoder.framing.varies:
            self.batch_tokens = 1

    @abstractmethod
    def outputs(self, features: Sequence[Feature], photos: torch.Tensor) -> list[torch.Tensor]:
        """Each feature's values for ``(n, 3, height, width)`` photos that are standardised."""

    def forward(self, items: Items, pixels: Sequence[np.ndarray], features: Sequence[Feature]) -> list[torch.Tensor]:
        return self.outputs(features, self.standardised(self.upload_pixels(pixels)))

    def standardised(self, pixels: torch.Tensor) -> torch.Tensor:
        scaled = pixels if pixels.is_floating_point() else (pixels.float() - self.mean).div_(self.std)
        return scaled.to(self.dtype)


class TimmModel(PhotoModel):
    """A timm network without its classifier."""

    def __init__(self, encoder: PhotoEncoder, device: str, precision: str) -> None:
        super().__init__(encoder, device, precision, "timm")
        encoder.fetch()
        network = _timm_network(encoder.files, pretrained=True)
        if isinstance(network, timm.models.ResNet):
            network = fuse(network, inplace=True)  # folds each batch norm into its convolution
        self.network = network.to(self.device, self.dtype, memory_format=torch.channels_last)

    def outputs(self, features: Sequence[Feature], photos: torch.Tensor) -> list[torch.Tensor]:
        return [self.network(photos)] * len(features)


class TransformersModel(PhotoModel):
    """A transformers image network, whose states are pooled over patches or over a feature map's positions."""

    def __init__(self, encoder: PhotoEncoder, device: str, precision: str) -> None:
        super().__init__(encoder, device, precision)
        network = load_network(encoder.files, self.dtype)
        self.network = getattr(network, "vision_model", network).to(self.device)
        self.depth = _depth(getattr(network.config, "vision_config", network.config))

    def outputs(self, features: Sequence[Feature], photos: torch.Tensor) -> list[torch.Tensor]:
        inputs = {"pixel_values": photos}
        if "masking" in features[0].output:  # ViT-MAE keeps the patches with the least noise, in that order
            self.network.config.mask_ratio = 0.0
            order = torch.arange(self.network.embeddings.patch_embeddings.num_patches, device=self.device)
            inputs["noise"] = order.expand(photos.shape[0], -1)
        states = layer_states(self.network, self.depth, features, **inputs)
        return [
            pooled(values.flatten(2).mT if values.ndim == 4 else values, feature.output["pooling"])
            for values, feature in zip(states, features, strict=True)
        ]


def _is_timm(files: ModelFiles) -> bool:
    config = files.settings()
    return "pretrained_cfg" in config or "model_type" not in config


def _timm_network(files: ModelFiles, pretrained: bool) -> Any:
    """The network without its classifier. Unless it is ``pretrained``, it has no weights at all."""
    folder = files.file(["config.json"]).parent
    with files.loading(), torch.device("cpu" if pretrained else "meta"):
        return timm.create_model(f"local-dir:{folder}", pretrained=pretrained, num_classes=0).eval()


def torch_resized(image: Image.Image, width: int, height: int, interpolation: str) -> np.ndarray:
    """An RGB image at another size, as uint8 ``(height, width, 3)``. This runs on the CPU, and releases the GIL."""
    pixels = torch.from_numpy(np.array(image))[None].permute(0, 3, 1, 2)
    scaled = torch.nn.functional.interpolate(pixels, (height, width), mode=interpolation, antialias=True)
    return scaled[0].permute(1, 2, 0).numpy()


class TorchFraming(QuickFraming):
    def resized_as_torch(self, image: Image.Image, width: int, height: int) -> np.ndarray:
        return torch_resized(image, width, height, self.interpolation)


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
        return _preprocessing(self.files).function(image).float().numpy().transpose(1, 2, 0)


class _Preprocessing(NamedTuple):
    """A model's own ``function`` from a photo to ``(3, height, width)``, and what its settings seem to mean."""

    function: Callable[[Image.Image], torch.Tensor]
    frame: QuickFraming
    mean: Sequence[float]
    std: Sequence[float]


def sample_photos() -> list[Image.Image]:
    """Photos of noise in several shapes, in which any shift, scale or swap of channels shows."""
    noise = Image.fromarray(np.random.default_rng(0).integers(256, size=(40, 40, 3), dtype=np.uint8))
    return [noise.resize(size) for size in [(640, 427), (251, 400), (90, 90)]]


@lru_cache(maxsize=8)
def _own_framing(files: ModelFiles) -> OwnFraming | None:
    """The model's own preprocessing as a framing, or None if the quick one gives the same pixels."""
    _, quick, mean, std = _preprocessing(files)
    own = OwnFraming(quick.size, quick.size, True, quick.interpolation, "full", files=files, varies=False)
    with files.loading():
        pairs = [(quick.framed(photo), own.framed(photo)) for photo in sample_photos()]
    if all(a.shape == b.shape and np.abs(a - 255 * (b * std + mean)).max() < _ROUNDING + 0.5 for a, b in pairs):
        return None
    shapes = {pixels.shape for _, pixels in pairs}
    return replace(own, size=max(max(shapes)), varies=len(shapes) > 1)


@lru_cache(maxsize=8)
def _preprocessing(files: ModelFiles) -> _Preprocessing:
    with files.loading(), quiet_transformers():
        return _timm_preprocessing(files) if _is_timm(files) else _transformers_preprocessing(files)


def _timm_preprocessing(files: ModelFiles) -> _Preprocessing:
    settings = timm.data.resolve_model_data_config(_timm_network(files, pretrained=False))
    transform = timm.data.create_transform(**settings)
    size, squash = settings["input_size"][-1], settings["crop_mode"] == "squash"
    scale = max(size, math.floor(size / settings["crop_pct"]))
    frame = TorchFraming(size, scale, squash, settings["interpolation"], crop="round", resizing="pillow")
    return _Preprocessing(transform, frame, settings["mean"], settings["std"])


def _transformers_preprocessing(files: ModelFiles) -> _Preprocessing:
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
    frame = TorchFraming(size, scale, squash, interpolation, crop="floor", resizing="pillow")
    mean, std = np.broadcast_to([own.image_mean, own.image_std] if own.do_normalize else [[0], [1]], (2, 3)).tolist()
    return _Preprocessing(lambda image: own(image, return_tensors="pt")["pixel_values"][0], frame, mean, std)
