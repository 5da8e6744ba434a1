"""The models that read photos alone: timm's networks, transformers', and the image tower of SigLIP or CLIP."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
import timm
import torch
from torch.fx.experimental.optimization import fuse

from ..._errors import InputError
from .._interface import Feature, Items
from ..specs._framing import OwnFraming
from ..specs._image import PhotoEncoder
from ..specs._pretrained import ModelFiles, quiet_transformers
from ._device import TorchModel
from ._transformers import layer_states, load_network, pooled


class PhotoModel(TorchModel):
    """The base of these models, where each photo counts as one token of a batch."""

    def __init__(self, encoder: PhotoEncoder, device: str, precision: str, library: str = "transformers") -> None:
        super().__init__(encoder, device, precision, library)
        self.batch_tokens = {"cuda": 128, "mps": 32}.get(self.device.type, 4 * torch.get_num_threads())
        if isinstance(encoder.frame, OwnFraming) and encoder.frame.varies:
            self.batch_tokens = 1
        self.mean, self.std = (
            255 * torch.tensor(values, device=self.device).view(1, 3, 1, 1) for values in (encoder.mean, encoder.std)
        )

    @abstractmethod
    def outputs(self, features: Sequence[Feature], photos: torch.Tensor) -> list[torch.Tensor]:
        """Each feature's values for ``(n, 3, height, width)`` photos that are standardised."""

    def forward(self, items: Items, pixels: Sequence[np.ndarray], features: Sequence[Feature]) -> list[torch.Tensor]:
        return self.outputs(features, self.standardised(self.upload_pixels(pixels)))

    def standardised(self, pixels: torch.Tensor) -> torch.Tensor:
        return (pixels.float() - self.mean).div_(self.std).to(self.dtype)


class TimmModel(PhotoModel):
    """A timm network without its classifier."""

    def __init__(self, encoder: PhotoEncoder, device: str, precision: str) -> None:
        super().__init__(encoder, device, precision, "timm")
        encoder.fetch()
        with encoder.files.loading():
            network = _timm_network(encoder.files, pretrained=True)
        if isinstance(network, timm.models.ResNet):
            network = fuse(network, inplace=True)  # folds each batch norm into its convolution
        self.network = network.to(self.device, self.dtype, memory_format=torch.channels_last)

    def outputs(self, features: Sequence[Feature], photos: torch.Tensor) -> list[torch.Tensor]:
        return [self.network(photos)] * len(features)


def timm_transform(files: ModelFiles) -> tuple[Any, dict[str, Any]]:
    """A timm network's own preprocessing, and its settings."""
    with torch.device("meta"):
        settings = timm.data.resolve_model_data_config(_timm_network(files, pretrained=False))
    return timm.data.create_transform(**settings), settings


def timm_width(files: ModelFiles) -> int:
    with files.loading(), torch.device("meta"):
        return _timm_network(files, pretrained=False).head_hidden_size


def _timm_network(files: ModelFiles, pretrained: bool) -> Any:
    folder = files.file(["config.json"]).parent
    return timm.create_model(f"local-dir:{folder}", pretrained=pretrained, num_classes=0).eval()


class TransformersModel(PhotoModel):
    """A transformers image network, whose states are pooled over patches or over a feature map's positions."""

    def __init__(self, encoder: PhotoEncoder, device: str, precision: str) -> None:
        super().__init__(encoder, device, precision)
        network = load_network(encoder.files, self.dtype)
        self.network, self.depth = getattr(network, "vision_model", network).to(self.device), encoder.depth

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


class ImageTowerModel(PhotoModel):
    def __init__(self, encoder: PhotoEncoder, device: str, precision: str) -> None:
        super().__init__(encoder, device, precision)
        self.network = load_network(encoder.files, self.dtype)
        del self.network.text_model
        self.network.to(self.device)

    def outputs(self, features: Sequence[Feature], photos: torch.Tensor) -> list[torch.Tensor]:
        return [self.network.get_image_features(photos).pooler_output] * len(features)


def width_and_class_token(files: ModelFiles, config: Any) -> tuple[int, bool]:
    """The width of a transformers network's states, and whether it has a class token. It must read photos."""
    with files.loading(), quiet_transformers() as transformers, torch.device("meta"):
        network = transformers.AutoModel.from_config(config, trust_remote_code=False, dtype=torch.float32).eval()
        if network.main_input_name != "pixel_values":
            raise InputError(
                f"Cannot load the model {files.name} for photos. Name an image model from transformers or timm."
            )
        if not (width := getattr(config, "hidden_size", 0)):
            side = getattr(config, "image_size", 224)
            states = network(pixel_values=torch.empty(1, 3, side, side)).last_hidden_state
            width = states.shape[1 if states.ndim == 4 else -1]
    return width, any(name.endswith(("cls_token", "class_embedding")) for name, _ in network.named_parameters())
