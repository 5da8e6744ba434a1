"""``combined-vit``: a photo's patches and its caption's subwords, through a ViT as one sequence.

A row is the class token, the patches, a separator, the text positions and a last separator. Patches and subwords
have seeded embeddings, and the layers are pretrained.
"""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.nn import functional
from transformers import AttentionInterface

from ..._errors import InputError
from ...photos._photos import Framing
from ...store._format import Layout
from ...store._pooling import TEXT_POSITIONS
from ...text._surrogates import without_surrogates
from .._files import ModelFiles
from .._functions import subword_files, subword_ids, subword_processor
from .._interface import Feature, Items
from .._options import Options
from ._device import TorchEncoder, TorchModel
from ._image import VIT, torch_resized
from ._transformers import load_network

# Seeded patch positions are looked up by row and by column, each in this many bins.
_BINS = 128
_BLOCK_CHANNELS = 32
_MARKERS = 3  # the class token and the two separators


def combined_vit(options: Options, normalise: bool) -> Feature:
    files = options.model(VIT)
    config = files.settings()
    if config.get("model_type") != "vit":
        raise InputError(f"{files.name} is not a transformers ViT. Name one such as {VIT}.")
    patch, width = config["patch_size"], config["hidden_size"]
    size = options.number("size", 1024, patch, 4096)
    side, spare = divmod(size, patch)
    if spare:
        raise InputError(f"'{options.feature}': size must be a multiple of the patch's {patch} pixels.")
    patches = options.choice("patches", ("seeded", "pretrained"))
    if patches == "seeded" and width != 3 * patch**2:
        raise InputError(f"{files.name} is {width} wide, and a seeded patch {3 * patch**2}. Use patches=pretrained.")
    seed = options.number("seed", 0, 0, 2**32 - 1)
    pieces = subword_files(options, "subwords", "subwords-revision")
    frame = _Squashed(size, size, True, "bilinear", options.revised("decoding", "full", "original"))
    encoder = CombinedEncoder(files, CombinedModel, pieces, side, patches, seed, normalise=normalise, framing=frame)
    layout = Layout((width,), "float16", side**2 + _MARKERS + TEXT_POSITIONS, trailing=1)
    identity = {**files.identity, "subwords": pieces.identity, "size": size, "patches": patches, "seed": seed}
    return Feature(encoder, layout, identity)


class _Squashed(Framing):
    """A framing that uses torch where it gives exactly Pillow's pixels, which it does in half the time."""

    def resized(self, image: Image.Image, width: int, height: int) -> np.ndarray:
        # Enlarging to a power of two has weights that are short binary fractions, which neither library rounds.
        if self.size.bit_count() == 1 and max(image.size) <= self.size:
            return torch_resized(image, width, height, self.interpolation)
        return super().resized(image, width, height)


@dataclass(frozen=True)
class CombinedEncoder(TorchEncoder):
    """A photo, cut into ``side`` by ``side`` patches, and its caption's subwords."""

    subwords: ModelFiles
    side: int
    patches: str
    seed: int

    def tokenise(self, captions: list[str]) -> tuple[Items, np.ndarray]:
        return subword_ids(list(map(without_surrogates, captions)), self.subwords).cut_to(TEXT_POSITIONS)

    def lengths(self, items: Items) -> np.ndarray:
        return items.counts + self.side**2 + _MARKERS


class CombinedModel(TorchModel):
    """Lays out each row's patches and subwords as one sequence, and runs the ViT's layers on it."""

    encoder: CombinedEncoder
    exact_on_cpu = True  # in bfloat16, a few tokens in a hundred come out quite different

    def __init__(self, encoder: CombinedEncoder, device: str, precision: str) -> None:
        super().__init__(encoder, device, precision)
        self.side = encoder.side
        self.vit = load_network(encoder.files, torch.float32)
        self.vit.set_attn_implementation("end_to_end")
        layers = next(part for part in self.vit.modules() if isinstance(part, torch.nn.ModuleList))
        self.layers = torch.nn.ModuleList([*layers, self.vit.layernorm]).to(self.device, self.dtype)
        self.width, embeddings = self.vit.config.hidden_size, self.vit.embeddings.to(self.device)
        self.start = (embeddings.cls_token[0] + embeddings.position_embeddings[0, :1]).detach().to(self.dtype)
        self.separator = self._seeded("separator", (1, self.width), 0.1).to(self.dtype)
        self.words = self._seeded("subwords", (subword_processor(encoder.subwords).get_piece_size(), self.width), 0.1)
        self.word_positions = self._seeded("text positions", (TEXT_POSITIONS, self.width), 0.02)
        # A small residual block embeds a patch. Its branch is scaled to be about as large as the pixels.
        self.kernel_in = self._seeded("patch in", (_BLOCK_CHANNELS, 3, 3, 3), 27**-0.5)
        self.kernel_out = self._seeded("patch out", (3, _BLOCK_CHANNELS, 3, 3), 0.25 * (9 * _BLOCK_CHANNELS) ** -0.5)
        bins = (2 * torch.arange(self.side) + 1) * _BINS // (2 * self.side)  # of each patch's centre
        rows, columns = (self._seeded(name, (_BINS, self.width), 0.02)[bins] for name in ("rows", "columns"))
        self.patch_positions = (rows[:, None] + columns).flatten(0, 1)
        self._last_photo: tuple[bytes, torch.Tensor] | None = None

    def _seeded(self, name: str, shape: tuple[int, ...], deviation: float) -> torch.Tensor:
        return torch.from_numpy(seeded(self.encoder.seed, name, shape, deviation)).to(self.device)

    def _patch(self, pixels: np.ndarray) -> torch.Tensor:
        """One photo's patch embeddings in raster order, as ``(side * side, width)``."""
        patch, image = self.vit.config.patch_size, self.upload_pixels([pixels])
        if self.encoder.patches == "pretrained":
            return self.vit.embeddings(image / 127.5 - 1, interpolate_pos_encoding=True)[0, 1:].to(self.dtype)
        grid = image.reshape(3, self.side, patch, self.side, patch)
        patches = (grid.permute(1, 3, 0, 2, 4).reshape(-1, 3, patch, patch) / 127.5 - 1) / patch**0.5
        hidden = functional.group_norm(functional.conv2d(patches, self.kernel_in, padding=1), 4)
        vectors = (patches + functional.conv2d(functional.gelu(hidden), self.kernel_out, padding=1)).flatten(1)
        return (vectors + self.patch_positions).to(self.dtype)

    def forward(self, items: Items, pixels: Sequence[np.ndarray], features: Sequence[Feature]) -> list[torch.Tensor]:
        places = np.concatenate([np.arange(count) for count in items.counts])
        words = self.words[self.upload(items.ids)] + self.word_positions[self.upload(places)]
        pieces, texts = [], words.to(self.dtype).split(items.counts.tolist())
        for photo, image, text in zip(items.photos, pixels, texts, strict=True):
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
