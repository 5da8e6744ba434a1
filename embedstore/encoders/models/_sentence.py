"""The model behind ``sentence``: a transformer, its poolings, and the layers on the pooled vector."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from transformers.modeling_utils import load_state_dict

from .._interface import Feature, Items
from ..specs._pretrained import read_config
from ..specs._sentence import SentenceEncoder
from ..specs._sentence_settings import Module
from ._device import TorchModel, attention_kernels
from ._transformers import load_network


class SentenceModel(TorchModel):
    """A sentence-transformers model. Everything after its transformer runs in float32."""

    def __init__(self, encoder: SentenceEncoder, device: str, precision: str) -> None:
        super().__init__(device, precision, "transformers")
        self.poolings, self.unpooled_tokens = encoder.poolings, encoder.unpooled_tokens()
        # A T5 model is saved without its decoder.
        is_t5 = read_config(encoder.files).model_type in ("t5", "mt5", "umt5")
        network = load_network(encoder.files, self.dtype, "AutoModelForTextEncoding" if is_t5 else "AutoModel")
        self.filler = getattr(network.config, "pad_token_id", None) or 0
        self.network = (network.get_encoder() if network.config.is_encoder_decoder else network).to(self.device)
        with encoder.files.loading():
            layers = [_load_layer(encoder, module) for module in encoder.layers]
        self.layers = torch.nn.Sequential(*layers).eval().to(self.device)

    def precision_for(self, asked: str) -> str:
        # bfloat16, which a CPU might be given, does not keep within 1e-3 of sentence-transformers.
        return "float32" if asked == "auto" and self.device.type == "cpu" else super().precision_for(asked)

    def forward(self, items: Items, pixels: Sequence[np.ndarray], features: Sequence[Feature]) -> list[torch.Tensor]:
        ids, real = items.padded(self.filler, items.counts.max())
        mask = self.upload(real)
        with attention_kernels():
            result = self.network(input_ids=self.upload(ids), attention_mask=None if real.all() else mask)
        states = result.last_hidden_state.float()
        counted = mask & (torch.arange(ids.shape[1], device=self.device) >= self.unpooled_tokens)
        vectors = self.layers(torch.cat([_pooled(states, counted, pooling) for pooling in self.poolings], 1))
        # A model may ask for only the first columns of its vector.
        return [vectors[:, : feature.layout.entry_shape[0]] for feature in features]


def _pooled(states: torch.Tensor, counted: torch.Tensor, pooling: str) -> torch.Tensor:
    """One vector for each row of ``(n, positions, width)``, from the positions where ``counted`` is true."""
    rows = torch.arange(len(states), device=states.device)
    ordinals = counted * torch.arange(1, states.shape[1] + 1, device=states.device)
    if pooling == "cls":
        return states[rows, counted.int().argmax(1)]
    if pooling == "lasttoken":
        return states[rows, ordinals.argmax(1)] * counted.any(1, keepdim=True)
    if pooling == "max":
        return states.masked_fill(~counted[..., None], -torch.inf).amax(1)
    weights = (ordinals if pooling == "weightedmean" else counted).float()[..., None]
    total = weights.sum(1).clamp(min=1e-9)
    return (states * weights).sum(1) / (total.sqrt() if pooling == "mean_sqrt_len_tokens" else total)


def _load_layer(encoder: SentenceEncoder, module: Module) -> torch.nn.Module:
    if module.kind == "Normalize":
        return _UnitLength()
    # The layers' parts have the names that their weights are saved under.
    layer: torch.nn.Module = torch.nn.Sequential()
    if module.kind == "Dense":
        layer = _Dense(module.config)
    else:
        layer.add_module("norm", torch.nn.LayerNorm(module.config["dimension"]))
    layer.load_state_dict(load_state_dict(str(encoder.layer_weights(module)), weights_only=True))
    return layer


class _UnitLength(torch.nn.Module):
    def forward(self, vectors: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.normalize(vectors)


class _Dense(torch.nn.Module):
    """A linear layer and its activation, to which the input may be added."""

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__()
        before, after = config["in_features"], config["out_features"]
        self.linear = torch.nn.Linear(before, after, config.get("bias", True))
        self.activation_function = getattr(torch.nn, config.get("activation_function", "Tanh").rpartition(".")[2])()
        self.residual: torch.nn.Module | None = None
        if config.get("use_residual"):
            self.residual = torch.nn.Identity() if before == after else torch.nn.Linear(before, after, bias=False)

    def forward(self, vectors: torch.Tensor) -> torch.Tensor:
        result = self.activation_function(self.linear(vectors))
        return result if self.residual is None else result + self.residual(vectors)
