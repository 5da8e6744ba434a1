"""``bert``, ``bert-mean`` and ``roberta``: a transformer's states over a caption's tokens."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from ..store.format import Layout
from .interface import Feature, Items, Model
from .layers import layer_states, pooled
from .model_files import ModelFiles
from .models.device import TorchEncoder, TorchModel
from .pretrained import load_network, load_tokenizer, read_config, token_ids, tokenizer_folder
from .specs.options import Options

DEFAULT_MODEL = "google-bert/bert-base-uncased"
_POOLINGS = ("mean", "max", "first", "last")


def bert(options: Options, normalise: bool) -> Feature:
    return _feature(options, normalise, DEFAULT_MODEL, options.choice("pooling", ("none", *_POOLINGS)))


def bert_mean(options: Options, normalise: bool) -> Feature:
    return _feature(options, normalise, DEFAULT_MODEL, "mean")


def roberta(options: Options, normalise: bool) -> Feature:
    return _feature(options, normalise, "FacebookAI/roberta-base", options.choice("pooling", (*_POOLINGS, "none")))


def _feature(options: Options, normalise: bool, model: str, pooling: str) -> Feature:
    files = options.model(model)
    config = read_config(files)
    with files.loading():
        depth, width, _ = config.num_hidden_layers, config.hidden_size, config.vocab_size
    most = getattr(config, "max_position_embeddings", 512)
    length = options.number("length", min(200, most), 3, most)
    padding = options.choice("padding", ("zeros", "model")) if pooling == "none" else "zeros"
    layout = Layout((width,), "float16", length) if pooling == "none" else Layout((width,), "float32")
    output = {"layer": options.layer(depth), "pooling": pooling}
    identity = {**files.identity, **output, "length": length, "padding": padding}
    return Feature(TextEncoder(files, length, padding == "model", normalise), layout, identity, output)


@dataclass(frozen=True)
class TextEncoder(TorchEncoder):
    files: ModelFiles
    length: int
    keep_padding: bool
    normalise: bool = True
    pads = True

    def tokenise(self, captions: list[str]) -> tuple[Items, np.ndarray]:
        tokens, cut = token_ids(self.files, captions, self.length, marks=True)
        # GPT-2's tokenizer adds no marks of its own, and a blank caption must still have a token.
        blank = [load_tokenizer(self.files).eos_token_id or 0]
        return Items.of([ids or blank for ids in tokens]), cut

    def lengths(self, items: Items) -> np.ndarray:
        return np.full(len(items), self.length) if self.keep_padding else items.counts

    def fetch(self) -> None:
        tokenizer_folder(self.files)
        self.files.weights()

    def load(self, device: str, precision: str) -> Model:
        return _TextModel(self, device, precision)


class _TextModel(TorchModel):
    def __init__(self, encoder: TextEncoder, device: str, precision: str) -> None:
        super().__init__(device, precision, "transformers")
        self.encoder = encoder
        self.batch_tokens = self.tokens_per_batch()
        network = load_network(encoder.files, self.dtype)
        self.config = network.config
        self.network = (network.get_encoder() if self.config.is_encoder_decoder else network).to(self.device)

    def forward(self, items: Items, pixels: Sequence[np.ndarray], features: Sequence[Feature]) -> list[torch.Tensor]:
        ids, real = items.padded(getattr(self.config, "pad_token_id", None) or 0, self.encoder.lengths(items).max())
        mask = None if real.all() else self.upload(real)
        layers = [feature.output["layer"] for feature in features]
        by_layer = layer_states(
            self.network, self.config.num_hidden_layers, layers, input_ids=self.upload(ids), attention_mask=mask
        )
        outputs = []
        for feature in features:
            states, pooling = by_layer[feature.output["layer"]][:, : ids.shape[1]], feature.output["pooling"]
            if pooling != "none":
                outputs.append(pooled(states, self.upload(items.counts), pooling))
            elif mask is None or self.encoder.keep_padding:
                outputs.append(states.flatten(0, 1))
            else:
                # Indexing by the mask would make the host wait for the device.
                outputs.append(states.flatten(0, 1)[self.upload(np.flatnonzero(real))])
        return outputs
