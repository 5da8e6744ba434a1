"""The model behind ``combined-vit``: seeded embeddings of patches and subwords, and a pretrained ViT's layers."""

import hashlib
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch.nn import functional
from transformers import AttentionInterface

from ...store._pooling import TEXT_POSITIONS
from .._interface import Feature, Items
from ..specs._combined_vit import CombinedEncoder
from ..specs._text import subword_processor
from ._device import TorchModel
from ._transformers import load_network

# Seeded patch positions are looked up by row and by column, each in this many bins.
_BINS = 128
_BLOCK_CHANNELS = 32


class CombinedModel(TorchModel):
    """Lays out each row's patches and subwords as one sequence, and runs the ViT's layers on it."""

    encoder: CombinedEncoder
    exact_on_cpu = True  # in bfloat16, a few tokens in a hundred come out quite different

    def __init__(self, encoder: CombinedEncoder, device: str, precision: str) -> None:
        super().__init__(encoder, device, precision)
        self.side = encoder.size // encoder.patch
        self.vit = load_network(encoder.files, torch.float32)
        self.vit.set_attn_implementation("end_to_end")
        layers = next(part for part in self.vit.modules() if isinstance(part, torch.nn.ModuleList))
        self.layers = torch.nn.ModuleList([*layers, self.vit.layernorm]).to(self.device, self.dtype)
        self.width, embeddings = self.vit.config.hidden_size, self.vit.embeddings.to(self.device)
        self.start = (embeddings.cls_token[0] + embeddings.position_embeddings[0, :1]).detach().to(self.dtype)
        self.kernels, self.patch_positions = self._seeded_patches()
        self.separator = self._seeded("separator", (1, self.width), 0.1).to(self.dtype)
        self.words = self._seeded("subwords", (subword_processor(encoder.subwords).get_piece_size(), self.width), 0.1)
        self.word_positions = self._seeded("text positions", (TEXT_POSITIONS, self.width), 0.02)
        self._last_photo: tuple[bytes, torch.Tensor] | None = None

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

    def _patch(self, pixels: np.ndarray) -> torch.Tensor:
        """One photo's patch embeddings in raster order, as ``(side * side, width)``."""
        patch, image = self.encoder.patch, self.upload_pixels([pixels])
        if self.encoder.patches == "pretrained":
            return self.vit.embeddings(image / 127.5 - 1, interpolate_pos_encoding=True)[0, 1:].to(self.dtype)
        grid = image.reshape(3, self.side, patch, self.side, patch)
        patches = (grid.permute(1, 3, 0, 2, 4).reshape(-1, 3, patch, patch) / 127.5 - 1) / patch**0.5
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
        states, lengths = torch.cat(pieces)[None], self.encoder.lengths(items).tolist()
        for layer in self.layers[:-1]:
            states = layer(states, lengths=lengths)
        return [self.layers[-1](states)[0]] * len(features)


def _attend_end_to_end(
    module: Any, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, mask: None, lengths: list[int], **_: Any
) -> tuple[torch.Tensor, None]:
    """Attention over sequences of these ``lengths``, which lie end to end.

    Each attends to itself alone, so there is no padding to compute or to mask, and the fused kernels can be used,
    whose memory is linear in the length.
    """
    sequences = zip(*(part.split(lengths, 2) for part in (query, key, value)), strict=True)
    return torch.cat([functional.scaled_dot_product_attention(*each).transpose(1, 2) for each in sequences], 1), None


AttentionInterface.register("end_to_end", _attend_end_to_end)


def seeded(seed: int, name: str, shape: tuple[int, ...], deviation: float) -> np.ndarray:
    """Uniform float32 weights of mean zero, the same on every machine.

    They come from SHAKE-256, because no library promises to keep its generator's stream.
    """
    stream = hashlib.shake_256(f"embedstore {seed} {name}".encode()).digest(2 * math.prod(shape))
    values = np.frombuffer(stream, "<i2").astype(np.float32) + np.float32(0.5)
    return (values * np.float32(deviation * math.sqrt(3) / 2**15)).reshape(shape)
