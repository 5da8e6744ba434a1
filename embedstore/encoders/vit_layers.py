"""A ViT checkpoint's encoder, run on sequences that lie end to end.

Each sequence attends to itself alone, so there is no padding to compute or to mask, and attention
can use the fused kernels, whose memory is linear in the length.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.nn import functional

from .models.device import attention_kernels

_PARTS = {
    "norm1": ["layernorm_before"],
    "qkv": [f"attention.attention.{name}" for name in ("query", "key", "value")],
    "mix": ["attention.output.dense"],
    "norm2": ["layernorm_after"],
    "up": ["intermediate.dense"],
    "down": ["output.dense"],
}


class VitLayers:
    def __init__(
        self,
        weights: Mapping[str, torch.Tensor],
        config: dict[str, Any],
        device: torch.device,
        dtype: torch.dtype,
    ) -> None:
        def pair(prefixes: list[str]) -> tuple[torch.Tensor, torch.Tensor]:
            weight, bias = (
                torch.cat([weights[f"{prefix}.{kind}"].to(device, dtype) for prefix in prefixes])
                for kind in ("weight", "bias")
            )
            return weight, bias

        self.heads, self.epsilon = config["num_attention_heads"], config["layer_norm_eps"]
        self.layers = [
            {part: pair([f"encoder.layer.{number}.{name}" for name in names]) for part, names in _PARTS.items()}
            for number in range(config["num_hidden_layers"])
        ]
        self.last_norm = pair(["layernorm"])

    def __call__(self, states: torch.Tensor, lengths: Sequence[int]) -> torch.Tensor:
        """``(sum(lengths), width)`` in and out. The input is overwritten."""
        for layer in self.layers:
            qkv = functional.linear(self._norm(states, layer["norm1"]), *layer["qkv"])
            states += functional.linear(self._attend(qkv, lengths), *layer["mix"])
            hidden = functional.gelu(functional.linear(self._norm(states, layer["norm2"]), *layer["up"]))
            states += functional.linear(hidden, *layer["down"])
        return self._norm(states, self.last_norm)

    def _norm(self, states: torch.Tensor, weights: tuple[torch.Tensor, torch.Tensor]) -> torch.Tensor:
        return functional.layer_norm(states, states.shape[-1:], *weights, self.epsilon)

    def _attend(self, qkv: torch.Tensor, lengths: Sequence[int]) -> torch.Tensor:
        outputs = []
        with attention_kernels():
            for sequence in qkv.view(1, len(qkv), 3, self.heads, -1).permute(2, 0, 3, 1, 4).split(lengths, 3):
                outputs.append(functional.scaled_dot_product_attention(*sequence.unbind()).transpose(1, 2))
        return torch.cat(outputs, 1).view(len(qkv), -1)
