"""The models behind ``siglip-image`` and ``siglip-text``. Each keeps only its own tower."""

from collections.abc import Sequence

import numpy as np
import torch

from .._interface import Feature, Items
from ..specs._siglip import ImageTower, TextTower
from ._device import PhotoModel, TorchModel, attention_kernels
from ._transformers import load_network


class ImageTowerModel(PhotoModel):
    def __init__(self, encoder: ImageTower, device: str, precision: str) -> None:
        super().__init__(encoder, device, precision, "transformers")
        self.network = load_network(encoder.files, self.dtype)
        del self.network.text_model
        self.network.to(self.device)

    def forward(self, items: Items, pixels: Sequence[np.ndarray], features: Sequence[Feature]) -> list[torch.Tensor]:
        with attention_kernels():
            return [self.network.get_image_features(self.scaled(pixels)).pooler_output] * len(features)


class TextTowerModel(TorchModel):
    def __init__(self, encoder: TextTower, device: str, precision: str) -> None:
        super().__init__(device, precision, "transformers")
        self.network = load_network(encoder.files, self.dtype)
        del self.network.vision_model
        self.network.to(self.device)

    def forward(self, items: Items, pixels: Sequence[np.ndarray], features: Sequence[Feature]) -> list[torch.Tensor]:
        ids = self.upload(items.ids.reshape(len(items), -1).astype(np.int64))
        with attention_kernels():
            return [self.network.get_text_features(ids).pooler_output] * len(features)
