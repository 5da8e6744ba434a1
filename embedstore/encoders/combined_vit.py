"""``combined-vit``: a photo's patches and its caption's subwords, through a ViT as one sequence.

A row is the class token, the patches, a separator, the text positions and a last separator.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file
from torch.nn import functional

from ..errors import InputError
from ..store.format import Layout
from ..table.photos import Framing
from .interface import Feature, Items, Model
from .model_files import ModelFiles
from .models.device import TorchEncoder, TorchModel, choose_device
from .seeded import seeded
from .specs.options import Options
from .subwords import DEFAULT_MODEL as DEFAULT_SUBWORDS
from .subwords import Subwords, find_subwords
from .vit_layers import VitLayers

DEFAULT_MODEL = "google/vit-base-patch16-224"
_TEXT_POSITIONS = 200
_BINS = 128
_BLOCK_CHANNELS = 32


def combined_vit(options: Options, normalise: bool) -> Feature:
    files = options.model(DEFAULT_MODEL)
    config = _config(files)
    patch, width = config["patch_size"], config["hidden_size"]
    size = options.number("size", 1024, patch, 4096)
    if size % patch:
        raise InputError(f"'{options.feature}': size must be a multiple of the patch's {patch} pixels.")
    patches = options.choice("patches", ("seeded", "pretrained"))
    if patches == "seeded" and width != 3 * patch**2:
        raise InputError(f"{files.name} is {width} wide, and a seeded patch {3 * patch**2}. Use patches=pretrained.")
    seed = options.number("seed", 0, 0, 2**32 - 1)
    pieces = find_subwords(options.text("subwords", DEFAULT_SUBWORDS), options.text("subwords-revision", "main"))
    encoder = CombinedVit(files, Subwords(pieces, _TEXT_POSITIONS), size, patch, patches, seed, normalise)
    layout = Layout((width,), "float16", encoder.fixed_tokens + _TEXT_POSITIONS, trailing=1)
    identity = {**files.identity, "subwords": pieces.identity, "size": size, "patches": patches, "seed": seed}
    return Feature(encoder, layout, identity)


def _config(files: ModelFiles) -> dict[str, Any]:
    with files.loading():
        config = json.loads(files.file(["config.json"]).read_bytes())
    if (config.get("model_type"), config.get("hidden_act")) != ("vit", "gelu"):
        raise InputError(f"{files.name} is not a transformers ViT. Name one such as {DEFAULT_MODEL}.")
    return config


@dataclass(frozen=True)
class CombinedVit(TorchEncoder):
    files: ModelFiles
    subwords: Subwords
    size: int
    patch: int
    patches: str
    seed: int
    normalise: bool = True

    @property
    def fixed_tokens(self) -> int:
        return (self.size // self.patch) ** 2 + 3

    @property
    def framing(self) -> Framing:
        return Framing(self.size, self.size, squash=True, interpolation="bilinear")

    def tokenise(self, captions: list[str]) -> tuple[Items, np.ndarray]:
        return self.subwords.tokenise(captions)

    def lengths(self, items: Items) -> np.ndarray:
        return items.counts + self.fixed_tokens

    def fetch(self) -> None:
        self.subwords.fetch()
        self.files.file(["model.safetensors"])

    def load(self, device: str, precision: str) -> Model:
        return _CombinedModel(self, device, precision)


class _CombinedModel(TorchModel):
    def __init__(self, encoder: CombinedVit, device: str, precision: str) -> None:
        # In bfloat16, which a CPU might be given, a few tokens in a hundred come out quite different.
        if precision == "auto" and choose_device(device).type == "cpu":
            precision = "float32"
        super().__init__(device, precision, "safetensors")
        self.encoder, self.side = encoder, encoder.size // encoder.patch
        self.batch_tokens = {"cuda": 65536, "mps": 8192}.get(self.device.type, 1024)
        config = _config(encoder.files)
        self.width = config["hidden_size"]
        with encoder.files.loading():
            checkpoint = load_file(encoder.files.file(["model.safetensors"]))
            weights = {name.removeprefix("vit."): values for name, values in checkpoint.items()}
            self.layers = VitLayers(weights, config, self.device, self.dtype)
            start = weights["embeddings.cls_token"][0] + weights["embeddings.position_embeddings"][0, :1]
            self.start = start.to(self.device, self.dtype)
            self.kernels, self.patch_positions = (
                self._seeded_patches() if encoder.patches == "seeded" else self._pretrained_patches(weights)
            )
        self.separator = self._seeded("separator", (1, self.width), 0.1).to(self.dtype)
        self.words = self._seeded("subwords", (encoder.subwords.processor().get_piece_size(), self.width), 0.1)
        self.word_positions = self._seeded("text positions", (_TEXT_POSITIONS, self.width), 0.02)
        self._last_photo: tuple[bytes, torch.Tensor] | None = None

    def _seeded(self, name: str, shape: tuple[int, ...], deviation: float) -> torch.Tensor:
        return torch.from_numpy(seeded(self.encoder.seed, name, shape, deviation)).to(self.device)

    def _seeded_patches(self) -> tuple[list[torch.Tensor], torch.Tensor]:
        kernels = [
            self._seeded("patch in", (_BLOCK_CHANNELS, 3, 3, 3), 27**-0.5),
            # Scaled so that the branch is about as large as the pixels that it is added to.
            self._seeded("patch out", (3, _BLOCK_CHANNELS, 3, 3), 0.25 * (9 * _BLOCK_CHANNELS) ** -0.5),
        ]
        bins = (2 * torch.arange(self.side) + 1) * _BINS // (2 * self.side)  # of each patch's centre
        rows, columns = (self._seeded(name, (_BINS, self.width), 0.02)[bins] for name in ("rows", "columns"))
        return kernels, (rows[:, None] + columns).flatten(0, 1)

    def _pretrained_patches(self, weights: Mapping[str, torch.Tensor]) -> tuple[list[torch.Tensor], torch.Tensor]:
        table = weights["embeddings.position_embeddings"][0, 1:].float()
        grid = table.T.reshape(1, self.width, round(len(table) ** 0.5), -1)
        positions = functional.interpolate(grid, (self.side, self.side), mode="bicubic")[0].flatten(1).T
        kernel, bias = (weights[f"embeddings.patch_embeddings.projection.{k}"].float() for k in ("weight", "bias"))
        return [kernel.flatten(1).to(self.device)], (positions + bias).to(self.device)

    def _patch(self, pixels: np.ndarray) -> torch.Tensor:
        """``(side * side, width)``, in raster order."""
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
