"""``resnet18``, ``vgg`` and ``vit``: an image model's pooled output. This file runs timm's models."""

import json
import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import timm
import torch
from torch.fx.experimental.optimization import fuse

from ..store.format import Layout
from ..table.photos import Framing
from .interface import Feature, Items, Model
from .model_files import ModelFiles
from .models.device import PhotoEncoder, PhotoModel
from .specs.options import Options


def resnet18(options: Options, normalise: bool) -> Feature:
    return _feature(options, "timm/resnet18.a1_in1k")


def vgg(options: Options, normalise: bool) -> Feature:
    return _feature(options, "timm/vgg16.tv_in1k")


def vit(options: Options, normalise: bool) -> Feature:
    return _feature(options, "google/vit-base-patch16-224")


def _feature(options: Options, default: str) -> Feature:
    files = options.model(default)
    with files.loading():
        config = json.loads(files.file(["config.json"]).read_bytes())
    if "model_type" in config and "pretrained_cfg" not in config:
        from .image_states import image_states  # transformers takes seconds to import

        return image_states(options, files)
    with files.loading(), torch.device("meta"):
        outline = _network(files, pretrained=False)
        settings = timm.data.resolve_model_data_config(outline)
    size = settings["input_size"][-1]
    scale = max(size, math.floor(size / settings["crop_pct"]))
    framing = Framing(size, scale, settings["crop_mode"] == "squash", settings["interpolation"])
    encoder = _TimmEncoder(files, framing, tuple(settings["mean"]), tuple(settings["std"]))
    identity = {**files.identity, "pooling": "model", "preprocessing": asdict(framing)}
    return Feature(encoder, Layout((outline.head_hidden_size,), "float32"), identity)


def _network(files: ModelFiles, pretrained: bool) -> Any:
    folder = files.file(["config.json"]).parent
    return timm.create_model(f"local-dir:{folder}", pretrained=pretrained, num_classes=0).eval()


@dataclass(frozen=True)
class _TimmEncoder(PhotoEncoder):
    def load(self, device: str, precision: str) -> Model:
        return _TimmModel(self, device, precision)


class _TimmModel(PhotoModel):
    def __init__(self, encoder: PhotoEncoder, device: str, precision: str) -> None:
        super().__init__(encoder, device, precision, "timm")
        encoder.fetch()
        with encoder.files.loading():
            network = _network(encoder.files, pretrained=True)
        if isinstance(network, timm.models.ResNet):
            network = fuse(network, inplace=True)  # folds each batch norm into its convolution
        self.network = network.to(self.device, self.dtype, memory_format=torch.channels_last)

    def forward(self, items: Items, pixels: Sequence[np.ndarray], features: Sequence[Feature]) -> list[torch.Tensor]:
        return [self.network(self.scaled(pixels))] * len(features)
