"""``gpt2`` and ``gpt2-logprob``: any causal language model, reading a caption as the start of a text."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
import transformers

from ..errors import InputError
from .continuation import ContinuationModel, framed_tokens, likelihood_feature, states_feature
from .interface import Feature, Items, Model
from .model_files import ModelFiles
from .models.device import TorchEncoder
from .pretrained import load_network, load_tokenizer, read_config, tokenizer_folder
from .specs.options import Options

DEFAULT_MODEL = "openai-community/gpt2"


def gpt2(options: Options, normalise: bool) -> Feature:
    encoder, config, identity = _outline(options, normalise)
    return states_feature(options, encoder, config, config.num_hidden_layers * 2 // 3, identity)


def gpt2_logprob(options: Options, normalise: bool) -> Feature:
    return likelihood_feature(*_outline(options, normalise))


def _outline(options: Options, normalise: bool) -> tuple["_LanguageEncoder", Any, dict[str, Any]]:
    files = options.model(DEFAULT_MODEL)
    config = read_config(files)
    # BERT has a causal head too, but would see the very tokens that it is asked to predict.
    masked = type(config) in transformers.MODEL_FOR_MASKED_LM_MAPPING and not getattr(config, "is_decoder", False)
    if masked or config.is_encoder_decoder or type(config) not in transformers.MODEL_FOR_CAUSAL_LM_MAPPING:
        raise InputError(f"{files.name} is not a causal language model. Name one such as {DEFAULT_MODEL}.")
    most = getattr(config, "max_position_embeddings", 512) - 1
    length = options.number("length", min(200, most), 1, most)
    return _LanguageEncoder(files, length, normalise), config, {**files.identity, "length": length}


@dataclass(frozen=True)
class _LanguageEncoder(TorchEncoder):
    files: ModelFiles
    length: int
    normalise: bool = True
    pads = True

    def tokenise(self, captions: list[str]) -> tuple[Items, np.ndarray]:
        tokenizer = load_tokenizer(self.files)
        start = tokenizer.eos_token_id if tokenizer.bos_token_id is None else tokenizer.bos_token_id
        return framed_tokens(self.files, start or 0, captions, self.length)

    def fetch(self) -> None:
        tokenizer_folder(self.files)
        self.files.weights()

    def load(self, device: str, precision: str) -> Model:
        return _LanguageModel(self.files, device, precision)


class _LanguageModel(ContinuationModel):
    def __init__(self, files: ModelFiles, device: str, precision: str) -> None:
        super().__init__(device, precision, "transformers")
        self.batch_tokens = self.tokens_per_batch()
        self.network = load_network(files, self.dtype, "AutoModelForCausalLM").to(self.device)
        self.decoder = self.network.base_model

    @cached_property
    def head(self) -> Any:
        """From last states to logits. Gemma 2, Granite and others cap or scale what their last layer gives."""
        layer = self.network.get_output_embeddings()

        def finished(states: torch.Tensor) -> torch.Tensor:
            with layer.register_forward_pre_hook(lambda *_: states[None]):
                return self.network(input_ids=torch.zeros((1, 1), dtype=torch.long, device=self.device)).logits[0]

        sample = torch.ones_like(layer.weight[:1])
        return layer if torch.equal(finished(sample).float(), layer(sample[None])[0].float()) else finished

    def forward(self, items: Items, pixels: Sequence[np.ndarray], features: Sequence[Feature]) -> list[torch.Tensor]:
        return self.read(items, features)
