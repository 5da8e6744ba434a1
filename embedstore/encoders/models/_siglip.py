"""``siglip-image`` and ``siglip-text``: the two towers of a model that embeds photos and captions in one space."""

import re
import string
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from tokenizers import Regex, normalizers, processors
from transformers import TokenizersBackend
from transformers.convert_slow_tokenizer import SpmConverter

from ..._errors import InputError
from ...store._format import Layout
from ...text._surrogates import without_surrogates
from .._files import ModelFiles
from .._interface import Feature, Items
from .._options import Options
from .._tokens import CaptionTokenizer
from ._captions import TOKENIZER_SETTINGS, CaptionEncoder, CaptionModel, load_tokenizer, truncating
from ._image import PhotoEncoder, PhotoModel, photo_feature
from ._transformers import load_network, read_config

_SIGLIP = "google/siglip-base-patch16-224"


def siglip_image(options: Options, normalise: bool) -> Feature:
    files, _, width = _two_tower_model(options)
    return photo_feature(options, files, ImageTowerModel, width, {})


def siglip_text(options: Options, normalise: bool) -> Feature:
    files, config, width = _two_tower_model(options)
    if config.model_type == "siglip" and config.text_config.vocab_size == 32000:
        files.file(["spiece.model"], TOKENIZER_SETTINGS)  # its tokenizer reads this, even beside a tokenizer.json
    encoder = TextTower(files, TextTowerModel, config.text_config.max_position_embeddings, normalise=normalise)
    return Feature(encoder, Layout((width,), "float32"), files.identity)


def _two_tower_model(options: Options) -> tuple[ModelFiles, Any, int]:
    """The files and configuration of the model that the options name, and the width of either tower's output."""
    files = options.model(_SIGLIP)
    config = read_config(files)
    if config.model_type not in ("siglip", "clip"):
        raise InputError(f"{files.name} is not a SigLIP or CLIP model. Name one such as {_SIGLIP}.")
    return files, config, config.projection_dim if config.model_type == "clip" else config.vision_config.hidden_size


class TextTower(CaptionEncoder):
    """The text tower. SigLIP attends to its padding and is read at the last position, so every caption is padded."""

    def tokenise(self, captions: list[str]) -> tuple[Items, np.ndarray]:
        tokenizer = load_tokenizer(self.files)
        tokens = tokenizer(list(map(without_surrogates, captions)), verbose=False)["input_ids"] if captions else []
        # A caption that is cut short keeps its closing token.
        rows = [(ids[:-1][: self.length - 1] + ids[-1:] + [tokenizer.pad_token_id] * self.length) for ids in tokens]
        cut = np.array([len(ids) > self.length for ids in tokens], bool)
        return Items.of([ids[: self.length] for ids in rows]), cut

    def new_tokenizer(self, source: Any) -> CaptionTokenizer:
        """The same tokens without transformers, for an exported judge."""
        backend = truncating(source if source.is_fast else _converted(source), self.length)
        backend.enable_padding(length=self.length, pad_id=source.pad_token_id)
        return CaptionTokenizer(backend, backend.encode("").ids)


def _converted(source: Any) -> Any:
    """The first SigLIP models' tokenizer, which is written in Python, as one with a Rust back end."""

    class Converter(SpmConverter):
        handle_byte_fallback = True

    backend, end = Converter(source).converted(), source.eos_token
    # As in Python, a word's last sigma has a lower case of its own, and four control characters are white space.
    lowering = [normalizers.Replace(Regex(r"(?<=\p{Cased})\x{3a3}(?!\p{Cased})"), "\u03c2"), normalizers.Lowercase()]
    tidying = [
        *(lowering if source.do_lower_case else []),
        normalizers.Replace(Regex(f"[{re.escape(string.punctuation)}]"), ""),
        normalizers.Replace(Regex(r"[\s\x1c-\x1f]+"), " "),
    ]
    backend.normalizer = normalizers.Sequence([*tidying, backend.normalizer])
    backend.post_processor = processors.TemplateProcessing(f"$A {end}", None, [(end, source.eos_token_id)])
    return TokenizersBackend(tokenizer_object=backend)


class TextTowerModel(CaptionModel):
    """The text tower of SigLIP or CLIP."""

    def __init__(self, encoder: CaptionEncoder, device: str, precision: str) -> None:
        super().__init__(encoder, device, precision)
        self.network = load_network(encoder.files, self.dtype)
        del self.network.vision_model
        self.network.to(self.device)

    def outputs(self, features: Sequence[Feature], ids: torch.Tensor, real: torch.Tensor) -> list[torch.Tensor]:
        return [self.network.get_text_features(ids).pooler_output] * len(features)


class ImageTowerModel(PhotoModel):
    def __init__(self, encoder: PhotoEncoder, device: str, precision: str) -> None:
        super().__init__(encoder, device, precision)
        self.network = load_network(encoder.files, self.dtype)
        del self.network.text_model
        self.network.to(self.device)

    def outputs(self, features: Sequence[Feature], photos: torch.Tensor) -> list[torch.Tensor]:
        return [self.network.get_image_features(photos).pooler_output] * len(features)
