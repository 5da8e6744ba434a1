"""``resnet18``: an image model's pooled output."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import timm
import torch
from torch.fx.experimental.optimization import fuse

from ..store.records import Layout
from ..table.photos import Framing
from .interface import Feature, Items, Model
from .model_files import ModelFiles
from .options import Options
from .torch_model import TorchEncoder, TorchModel

DEFAULT_MODEL = "timm/resnet18.a1_in1k"


def resnet18(options: Options, normalise: bool) -> Feature:
    files = ModelFiles.find(options.text("model", DEFAULT_MODEL), options.text("revision", "main"))
    with files.loading(), torch.device("meta"):
        outline = _network(files, pretrained=False)
        settings = timm.data.resolve_model_data_config(outline)
    size = settings["input_size"][-1]
    scale = max(size, math.floor(size / settings["crop_pct"]))
    framing = Framing(size, scale, settings["crop_mode"] == "squash", settings["interpolation"])
    encoder = ImageEncoder(files, framing, tuple(settings["mean"]), tuple(settings["std"]))
    identity = {**files.identity, "pooling": "model", "preprocessing": asdict(framing)}
    return Feature(encoder, Layout((outline.head_hidden_size,), "float32"), identity)


def _network(files: ModelFiles, pretrained: bool) -> Any:
    folder = files.file(["config.json"]).parent
    return timm.create_model(f"local-dir:{folder}", pretrained=pretrained, num_classes=0).eval()


@dataclass(frozen=True)
class ImageEncoder(TorchEncoder):
    files: ModelFiles
    frame: Framing
    mean: tuple[float, ...]
    std: tuple[float, ...]

    @property
    def framing(self) -> Framing:
        return self.frame

    def lengths(self, items: Items) -> np.ndarray:
        return np.ones(len(items), np.int64)

    def fetch(self) -> None:
        self.files.weights()

    def load(self, device: str, precision: str) -> Model:
        return _ImageModel(self, device, precision)


class _ImageModel(TorchModel):
    def __init__(self, encoder: ImageEncoder, device: str, precision: str) -> None:
        super().__init__(device, precision, "timm")
        self.batch_tokens = {"cuda": 128, "mps": 32}.get(self.device.type, 4 * torch.get_num_threads())
        encoder.fetch()
        with encoder.files.loading():
            network = _network(encoder.files, pretrained=True)
        if isinstance(network, timm.models.ResNet):
            network = fuse(network, inplace=True)  # folds each batch norm into its convolution
        self.network = network.to(self.device, self.dtype, memory_format=torch.channels_last)
        self.mean, self.std = (
            255 * torch.tensor(values, device=self.device).view(1, 3, 1, 1) for values in (encoder.mean, encoder.std)
        )

    def forward(self, items: Items, pixels: Sequence[np.ndarray], features: Sequence[Feature]) -> list[torch.Tensor]:
        batch = self.upload_pixels(pixels).float().sub_(self.mean).div_(self.std)
        return [self.network(batch.to(self.dtype))] * len(features)
