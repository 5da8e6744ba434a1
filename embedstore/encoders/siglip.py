"""``siglip-image`` and ``siglip-text``: the two towers of a model that embeds photos and captions in one space."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import torch

from ..errors import InputError
from ..store.format import Layout
from .interface import Feature, Items, Model
from .model_files import ModelFiles
from .models.device import PhotoEncoder, PhotoModel, TorchEncoder, TorchModel, attention_kernels
from .pretrained import load_network, load_tokenizer, preprocessing, read_config
from .specs.options import Options

DEFAULT_MODEL = "google/siglip-base-patch16-224"


def siglip_image(options: Options, normalise: bool) -> Feature:
    files, _, layout = _outline(options)
    encoder = _ImageTower(files, *preprocessing(files))
    return Feature(encoder, layout, {**files.identity, "preprocessing": asdict(encoder.frame)})


def siglip_text(options: Options, normalise: bool) -> Feature:
    files, config, layout = _outline(options)
    vocabulary = ("spiece.model",) if config.model_type == "siglip" and config.text_config.vocab_size == 32000 else ()
    encoder = _TextTower(files, vocabulary, config.text_config.max_position_embeddings, normalise)
    return Feature(encoder, layout, files.identity)


def _outline(options: Options) -> tuple[ModelFiles, Any, Layout]:
    files = options.model(DEFAULT_MODEL)
    config = read_config(files)
    if config.model_type not in ("siglip", "clip"):
        raise InputError(f"{files.name} is not a SigLIP or CLIP model. Name one such as {DEFAULT_MODEL}.")
    width = config.projection_dim if config.model_type == "clip" else config.vision_config.hidden_size
    return files, config, Layout((width,), "float32")


@dataclass(frozen=True)
class _ImageTower(PhotoEncoder):
    def load(self, device: str, precision: str) -> Model:
        return _ImageModel(self, device, precision)


class _ImageModel(PhotoModel):
    def __init__(self, encoder: _ImageTower, device: str, precision: str) -> None:
        super().__init__(encoder, device, precision, "transformers")
        self.network = load_network(encoder.files, self.dtype)
        del self.network.text_model
        self.network.to(self.device)

    def forward(self, items: Items, pixels: Sequence[np.ndarray], features: Sequence[Feature]) -> list[torch.Tensor]:
        with attention_kernels():
            return [self.network.get_image_features(self.scaled(pixels)).pooler_output] * len(features)


@dataclass(frozen=True)
class _TextTower(TorchEncoder):
    """SigLIP was trained to attend to its padding and is read at the last position, so every caption is padded."""

    files: ModelFiles
    vocabulary: tuple[str, ...]
    length: int
    normalise: bool = True

    def tokenise(self, captions: list[str]) -> tuple[Items, np.ndarray]:
        tokenizer = load_tokenizer(self.files, *self.vocabulary)
        tokens = tokenizer(captions, truncation=True, max_length=self.length + 1)["input_ids"]
        rows = [(ids[:-1][: self.length - 1] + ids[-1:] + [tokenizer.pad_token_id] * self.length) for ids in tokens]
        return Items.of([ids[: self.length] for ids in rows]), np.array([len(ids) > self.length for ids in tokens])

    def fetch(self) -> None:
        load_tokenizer(self.files, *self.vocabulary)
        self.files.weights()

    def load(self, device: str, precision: str) -> Model:
        return _TextModel(self, device, precision)


class _TextModel(TorchModel):
    def __init__(self, encoder: _TextTower, device: str, precision: str) -> None:
        super().__init__(device, precision, "transformers")
        self.batch_tokens = self.tokens_per_batch()
        self.network = load_network(encoder.files, self.dtype)
        del self.network.vision_model
        self.network.to(self.device)

    def forward(self, items: Items, pixels: Sequence[np.ndarray], features: Sequence[Feature]) -> list[torch.Tensor]:
        ids = self.upload(items.ids.reshape(len(items), -1).astype(np.int64))
        with attention_kernels():
            return [self.network.get_text_features(ids).pooler_output] * len(features)
