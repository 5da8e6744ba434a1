"""The model behind ``combined-vit``: seeded embeddings of patches and subwords, and a pretrained ViT's layers."""

import hashlib
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file
from torch.nn import functional

from ...store._pooling import TEXT_POSITIONS
from .._interface import Feature, Items
from ..specs._combined_vit import CombinedEncoder
from ._device import TorchModel, attention_kernels

# Seeded patch positions are looked up by row and by column, each in this many bins.
_BINS = 128
_BLOCK_CHANNELS = 32
# The checkpoint's names for the parts of a layer. Those in one list are joined into one matrix.
_PARTS = {
    "norm1": ["layernorm_before"],
    "qkv": [f"attention.attention.{name}" for name in ("query", "key", "value")],
    "mix": ["attention.output.dense"],
    "norm2": ["layernorm_after"],
    "up": ["intermediate.dense"],
    "down": ["output.dense"],
}


class CombinedModel(TorchModel):
    """Lays out each row's patches and subwords as one sequence, and runs the ViT's layers on it."""

    def __init__(self, encoder: CombinedEncoder, device: str, precision: str) -> None:
        super().__init__(device, precision, "safetensors")
        self.encoder, self.side = encoder, encoder.size // encoder.patch
        config = encoder.files.config()
        self.width = config["hidden_size"]
        with encoder.files.loading():
            checkpoint = load_file(encoder.files.file(["model.safetensors"]))
            weights = {name.removeprefix("vit."): values for name, values in checkpoint.items()}
            self.layers = _VitLayers(weights, config, self.device, self.dtype)
            start = weights["embeddings.cls_token"][0] + weights["embeddings.position_embeddings"][0, :1]
            self.start = start.to(self.device, self.dtype)
            self.kernels, self.patch_positions = (
                self._seeded_patches() if encoder.patches == "seeded" else self._pretrained_patches(weights)
            )
        self.separator = self._seeded("separator", (1, self.width), 0.1).to(self.dtype)
        self.words = self._seeded("subwords", (encoder.subwords.processor().get_piece_size(), self.width), 0.1)
        self.word_positions = self._seeded("text positions", (TEXT_POSITIONS, self.width), 0.02)
        self._last_photo: tuple[bytes, torch.Tensor] | None = None

    def precision_for(self, asked: str) -> str:
        # In bfloat16, which a CPU might be given, a few tokens in a hundred come out quite different.
        return "float32" if asked == "auto" and self.device.type == "cpu" else super().precision_for(asked)

    def _seeded(self, name: str, shape: tuple[int, ...], deviation: float) -> torch.Tensor:
        return torch.from_numpy(seeded(self.encoder.seed, name, shape, deviation)).to(self.device)

    def _seeded_patches(self) -> tuple[list[torch.Tensor], torch.Tensor]:
        """The kernels of a small residual block that embeds a patch, and each patch's position embedding."""
        kernels = [
            self._seeded("patch in", (_BLOCK_CHANNELS, 3, 3, 3), 27**-0.5),
            # Scaled so that the branch is about as large as the pixels that it is added to.
            self._seeded("patch out", (3, _BLOCK_CHANNELS, 3, 3), 0.25 * (9 * _BLOCK_CHANNELS) ** -0.5),
        ]
        bins = (2 * torch.arange(self.side) + 1) * _BINS // (2 * self.side)  # of each patch's centre
        rows, columns = (self._seeded(name, (_BINS, self.width), 0.02)[bins] for name in ("rows", "columns"))
        return kernels, (rows[:, None] + columns).flatten(0, 1)

    def _pretrained_patches(self, weights: Mapping[str, torch.Tensor]) -> tuple[list[torch.Tensor], torch.Tensor]:
        """The checkpoint's patch projection, and its position embeddings resized to this grid."""
        table = weights["embeddings.position_embeddings"][0, 1:].float()
        grid = table.T.reshape(1, self.width, round(len(table) ** 0.5), -1)
        positions = functional.interpolate(grid, (self.side, self.side), mode="bicubic")[0].flatten(1).T
        kernel, bias = (weights[f"embeddings.patch_embeddings.projection.{k}"].float() for k in ("weight", "bias"))
        return [kernel.flatten(1).to(self.device)], (positions + bias).to(self.device)

    def _patch(self, pixels: np.ndarray) -> torch.Tensor:
        """One photo's patch embeddings in raster order, as ``(side * side, width)``."""
        patch = self.encoder.patch
        image = self.upload_pixels([pixels])[0].reshape(3, self.side, patch, self.side, patch)
        patches = image.permute(1, 3, 0, 2, 4).reshape(-1, 3, patch, patch) / 127.5 - 1
        if self.encoder.patches == "pretrained":
            vectors = patches.flatten(1) @ self.kernels[0].T
        else:
            patches = patches / patch**0.5
            hidden = functional.group_norm(functional.conv2d(patches, self.kernels[0], padding=1), 4)
            vectors = (patches + functional.conv2d(functional.gelu(hidden), self.kernels[1], padding=1)).flatten(1)
        return (vectors + self.patch_positions).to(self.dtype)

    def forward(self, items: Items, pixels: Sequence[np.ndarray], features: Sequence[Feature]) -> list[torch.Tensor]:
        places = np.concatenate([np.arange(count) for count in items.counts])
        words = self.words[self.upload(items.ids)] + self.word_positions[self.upload(places)]
        pieces = []
        for photo, image, text in zip(
            items.photos, pixels, words.to(self.dtype).split(items.counts.tolist()), strict=True
        ):
            # A photo's captions come one after another, even across batches.
            if self._last_photo is None or self._last_photo[0] != photo.key:
                self._last_photo = (photo.key, self._patch(image))
            pieces += [self.start, self._last_photo[1], self.separator, text, self.separator]
        return [self.layers(torch.cat(pieces), self.encoder.lengths(items).tolist())] * len(features)


class _VitLayers:
    """A ViT checkpoint's layers, run on sequences that lie end to end.

    Each sequence attends to itself alone, so there is no padding to compute or to mask, and attention
    can use the fused kernels, whose memory is linear in the length.
    """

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
        """The last layer's states, of the same shape ``(sum(lengths), width)`` as the input, which is overwritten."""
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


def seeded(seed: int, name: str, shape: tuple[int, ...], deviation: float) -> np.ndarray:
    """Uniform float32 weights of mean zero, the same on every machine.

    They come from SHAKE-256, because no library promises to keep its generator's stream.
    """
    stream = hashlib.shake_256(f"embedstore {seed} {name}".encode()).digest(2 * math.prod(shape))
    values = np.frombuffer(stream, "<i2").astype(np.float32) + np.float32(0.5)
    return (values * np.float32(deviation * math.sqrt(3) / 2**15)).reshape(shape)
