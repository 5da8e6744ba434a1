"""A causal model reading captions: its pooled states, and how likely it finds them.

A caption's tokens are the one that comes before it, its own, and a full stop. The stop is predicted and never read.
"""

import inspect
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from ..store.format import Layout
from .column_names import LIKELIHOOD
from .interface import Encoder, Feature, Items
from .layers import layer_states, pooled
from .likelihood import summaries, token_figures
from .model_files import ModelFiles
from .models.device import TorchModel
from .pretrained import load_tokenizer, token_ids
from .specs.options import Options


def states_feature(options: Options, encoder: Encoder, config: Any, layer: int, identity: dict[str, Any]) -> Feature:
    pooling = options.choice("pooling", ("mean", "max", "last"))
    output = {"layer": options.layer(config.num_hidden_layers, layer), "pooling": pooling}
    return Feature(encoder, Layout((config.hidden_size,), "float32"), identity | output, output)


def likelihood_feature(encoder: Encoder, config: Any, identity: dict[str, Any]) -> Feature:
    return Feature(encoder, Layout((len(LIKELIHOOD),), "float32"), identity, {"layer": config.num_hidden_layers})


def framed_tokens(files: ModelFiles, before: int, captions: list[str], length: int) -> tuple[Items, np.ndarray]:
    tokens, cut = token_ids(files, captions, length, marks=False)
    stop = load_tokenizer(files).convert_tokens_to_ids(".")
    return Items.of([[before, *(ids or [stop]), stop] for ids in tokens]), cut


class ContinuationModel(TorchModel):
    decoder: Any
    head: Any

    def read(self, items: Items, features: Sequence[Feature], context: Any = None) -> list[torch.Tensor]:
        """``context`` caches what comes before each row. Padding follows the real tokens, so it needs no mask."""
        padded, real = items.padded(0, items.counts.max())
        ids, counts = self.upload(padded), self.upload(items.counts - 2)
        depth, layers = self.decoder.config.num_hidden_layers, [feature.output["layer"] for feature in features]
        states = layer_states(self.decoder, depth, layers, input_ids=ids[:, :-1], **self.caching(context))
        return [
            pooled(states[layer][:, 1:], counts, feature.output["pooling"])
            if "pooling" in feature.output
            else summaries(self._figures(states[layer], ids[:, 1:], real[:, 1:]), counts)
            for layer, feature in zip(layers, features, strict=True)
        ]

    def caching(self, cache: Any) -> dict[str, Any]:
        """The argument that passes a cache, whose name depends on the version of transformers."""
        name = "cache" if "cache" in inspect.signature(self.decoder.forward).parameters else "past_key_values"
        return {} if cache is None else {name: cache}

    def _figures(self, states: torch.Tensor, targets: torch.Tensor, real: np.ndarray) -> torch.Tensor:
        """A token's logits span the vocabulary, so few are made at once, and on a CPU fewer still are summed up."""
        made, summed = (256, 4) if self.device.type == "cpu" else (4096, 4096)
        figures = torch.zeros((real.size, 5), device=self.device)
        for places in self.upload(np.flatnonzero(real)).split(made):
            logits, wanted = self.head(states.flatten(0, 1)[places]), targets.flatten()[places]
            figures[places] = torch.cat(list(map(token_figures, logits.split(summed), wanted.split(summed))))
        return figures.view(*real.shape, 5)
