"""The models behind ``resnet18``, ``vgg`` and ``vit``: one for timm's networks, and one for transformers'."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import timm
import torch
from torch.fx.experimental.optimization import fuse

from ..._errors import InputError
from .._interface import Feature, Items
from ..specs._image import TimmEncoder, TransformersEncoder
from ..specs._pretrained import ModelFiles, quiet_transformers
from ._device import PhotoModel
from ._transformers import layer_states, load_network, pooled


class TimmModel(PhotoModel):
    """A timm network without its classifier."""

    def __init__(self, encoder: TimmEncoder, device: str, precision: str) -> None:
        super().__init__(encoder, device, precision, "timm")
        encoder.fetch()
        with encoder.files.loading():
            network = _timm_network(encoder.files, pretrained=True)
        if isinstance(network, timm.models.ResNet):
            network = fuse(network, inplace=True)  # folds each batch norm into its convolution
        self.network = network.to(self.device, self.dtype, memory_format=torch.channels_last)

    def forward(self, items: Items, pixels: Sequence[np.ndarray], features: Sequence[Feature]) -> list[torch.Tensor]:
        return [self.network(self.scaled(pixels))] * len(features)


def timm_settings_and_width(files: ModelFiles) -> tuple[dict[str, Any], int]:
    """A timm network's preprocessing settings and the width of its output, found without its weights."""
    with files.loading(), torch.device("meta"):
        network = _timm_network(files, pretrained=False)
        return timm.data.resolve_model_data_config(network), network.head_hidden_size


def _timm_network(files: ModelFiles, pretrained: bool) -> Any:
    folder = files.file(["config.json"]).parent
    return timm.create_model(f"local-dir:{folder}", pretrained=pretrained, num_classes=0).eval()


class TransformersModel(PhotoModel):
    """A transformers image network, whose states are pooled over patches or over a feature map's positions."""

    def __init__(self, encoder: TransformersEncoder, device: str, precision: str) -> None:
        super().__init__(encoder, device, precision, "transformers")
        network = load_network(encoder.files, self.dtype)
        self.network, self.depth = getattr(network, "vision_model", network).to(self.device), encoder.depth

    def forward(self, items: Items, pixels: Sequence[np.ndarray], features: Sequence[Feature]) -> list[torch.Tensor]:
        layers = [feature.output["layer"] for feature in features]
        states, outputs = layer_states(self.network, self.depth, layers, pixel_values=self.scaled(pixels)), []
        for layer, feature in zip(layers, features, strict=True):
            tokens = states[layer].flatten(2).mT if states[layer].ndim == 4 else states[layer]
            counts = torch.full((len(tokens),), tokens.shape[1], device=self.device)
            outputs.append(pooled(tokens, counts, feature.output["pooling"]))
        return outputs


def has_class_token(files: ModelFiles, config: Any) -> bool:
    """Whether a transformers network has a class token. Raises InputError if it does not read photos."""
    with files.loading(), quiet_transformers() as transformers, torch.device("meta"):
        network = transformers.AutoModel.from_config(config, trust_remote_code=False)
    if network.main_input_name != "pixel_values":
        raise InputError(
            f"Cannot load the model {files.name} for photos. Name an image model from transformers or timm."
        )
    return any(name.endswith(("cls_token", "class_embedding")) for name, _ in network.named_parameters())
