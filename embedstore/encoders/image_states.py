"""A transformers image model's states, pooled."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass

import numpy as np
import torch
import transformers

from ..errors import InputError
from ..store.format import Layout
from .interface import Feature, Items, Model
from .layers import layer_states, pooled
from .model_files import ModelFiles
from .models.device import PhotoEncoder, PhotoModel
from .pretrained import load_network, preprocessing, read_config
from .specs.options import Options


def image_states(options: Options, files: ModelFiles) -> Feature:
    whole = read_config(files)
    config = getattr(whole, "vision_config", whole)
    with files.loading(), torch.device("meta"):
        outline = transformers.AutoModel.from_config(config)
        width = getattr(config, "hidden_size", None) or config.hidden_sizes[-1]
    if outline.main_input_name != "pixel_values":
        raise InputError(
            f"Cannot load the model {files.name} for photos. Name an image model from transformers or timm."
        )
    has_class_token = any(name.endswith(("cls_token", "class_embedding")) for name, _ in outline.named_parameters())
    pooling = options.choice("pooling", ("first", "mean", "max") if has_class_token else ("mean", "max"))
    # The stages of a convolutional or hierarchical model differ in width, and only its last is offered.
    depth = 0 if hasattr(config, "depths") else getattr(config, "num_hidden_layers", 0)
    output = {"layer": options.layer(depth) if depth else 0, "pooling": pooling}
    encoder = _StatesEncoder(files, *preprocessing(files), depth)
    identity = {**files.identity, **output, "preprocessing": asdict(encoder.frame)}
    return Feature(encoder, Layout((width,), "float32"), identity, output)


@dataclass(frozen=True)
class _StatesEncoder(PhotoEncoder):
    depth: int

    def load(self, device: str, precision: str) -> Model:
        return _StatesModel(self, device, precision)


class _StatesModel(PhotoModel):
    def __init__(self, encoder: _StatesEncoder, device: str, precision: str) -> None:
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
