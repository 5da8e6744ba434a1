"""The models behind ``gpt2``, ``smolvlm`` and their kin, and the summary of a caption's likelihood."""

import copy
import inspect
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
import transformers

from .._interface import Feature, Items
from ..specs._language import LIKELIHOOD, LanguageEncoder
from ._device import TorchModel
from ._transformers import layer_states, load_network, pooled

# Logits span the vocabulary, so only this many are made at once. With their temporaries they take under 0.3 GB.
LOGITS_AT_ONCE = 1 << 24


class _ContinuationModel(TorchModel):
    """A ``decoder`` that reads each caption as the continuation of a text, and a ``head`` from states to logits."""

    decoder: Any
    head: Callable[[torch.Tensor], torch.Tensor]

    def __init__(self, encoder: LanguageEncoder, device: str, precision: str) -> None:
        self.encoder = encoder
        super().__init__(device, precision, "transformers")

    def precision_for(self, asked: str) -> str:
        # bfloat16 states move a log-probability by .06 nats even under a float32 head. float16 ones move it by .01.
        precision = super().precision_for(asked)
        return "float32" if precision == "bfloat16" and self.encoder.likelihood else precision

    def load(self, kind: str) -> Any:
        """The network, still on the CPU. For likelihoods, this also sets ``head`` to its output layer in float32."""
        if not self.encoder.likelihood:
            return load_network(self.encoder.files, self.dtype, kind)
        # The head is taken from the weights as they were saved, before the rest are rounded to half precision.
        network = load_network(self.encoder.files, self.dtype if self.dtype == torch.float32 else "auto", kind)
        layer = network.get_output_embeddings()
        self.vocabulary = len(layer.weight)
        exact = layer if self.dtype == torch.float32 else copy.deepcopy(layer).to(self.device, torch.float32)
        self.head = exact.forward  # which runs none of the layer's hooks
        for weights in network.parameters():  # and not the buffers, such as rotary frequencies, which stay exact
            weights.data = weights.data.to(self.dtype)
        return network

    def read(self, items: Items, features: Sequence[Feature], context: Any = None) -> list[torch.Tensor]:
        """Each feature's values for a batch. ``context`` caches the keys and values of the text before each row."""
        # Padding follows the real tokens, which never look ahead, so it needs no mask.
        padded, real = items.padded(0, items.counts.max())
        ids, own = self.upload(padded), self.upload(real)[:, 2:]
        depth = self.decoder.config.num_hidden_layers
        states = layer_states(self.decoder, depth, features, input_ids=ids[:, :-1], **self.cache_argument(context))
        return [
            pooled(values[:, 1:], feature.output["pooling"], own)
            if "pooling" in feature.output
            else _summaries(self._figures(values, ids[:, 1:], real[:, 1:]), own.sum(1))
            for values, feature in zip(states, features, strict=True)
        ]

    def cache_argument(self, cache: Any) -> dict[str, Any]:
        """The argument that passes a cache, whose name depends on the version of transformers."""
        name = "cache" if "cache" in inspect.signature(self.decoder.forward).parameters else "past_key_values"
        return {} if cache is None else {name: cache}

    def _figures(self, states: torch.Tensor, targets: torch.Tensor, real: np.ndarray) -> torch.Tensor:
        """The ``_token_figures`` of every real position, as ``(n, positions, 5)``."""
        made = max(1, LOGITS_AT_ONCE // self.vocabulary)
        reduced = 4 if self.device.type == "cpu" else made  # so few stay in a CPU's cache
        figures = torch.zeros((real.size, 5), device=self.device)
        states, targets = states.flatten(0, 1), targets.flatten()
        for places in self.upload(np.flatnonzero(real)).split(made):
            logits, wanted = self.head(states[places].float()), targets[places]
            figures[places] = torch.cat(list(map(_token_figures, logits.split(reduced), wanted.split(reduced))))
        return figures.view(*real.shape, 5)


class CausalModel(_ContinuationModel):
    """Any causal language model from transformers."""

    def __init__(self, encoder: LanguageEncoder, device: str, precision: str) -> None:
        super().__init__(encoder, device, precision)
        self.network = self.load("AutoModelForCausalLM")
        if encoder.likelihood and self._changes_its_logits():
            self.head = partial(self._through_network, self.head)
        self.decoder = self.network.to(self.device).base_model

    def _changes_its_logits(self) -> bool:
        """Whether the network caps or scales its output layer's result, as Gemma 2 and Granite do."""
        logits = torch.linspace(-50, 50, self.vocabulary)[None]
        with torch.inference_mode():
            return not torch.equal(self._through_network(torch.clone, logits), logits)

    def _through_network(self, layer: Callable[[torch.Tensor], torch.Tensor], states: torch.Tensor) -> torch.Tensor:
        """The network's logits on one dummy token, with ``layer(states)`` put in as its output layer's result."""
        with self.network.get_output_embeddings().register_forward_hook(lambda *_: layer(states)[None]):
            return self.network(input_ids=torch.zeros((1, 1), dtype=torch.long, device=states.device)).logits[0]

    def forward(self, items: Items, pixels: Sequence[np.ndarray], features: Sequence[Feature]) -> list[torch.Tensor]:
        return self.read(items, features)


class ChatModel(_ContinuationModel):
    """SmolVLM. The prompt runs once for each photo, and its keys and values serve all of the photo's captions."""

    def __init__(self, encoder: LanguageEncoder, device: str, precision: str) -> None:
        super().__init__(encoder, device, precision)
        network = self.load("AutoModelForImageTextToText")
        if not encoder.frame:
            del network.model.vision_model
        network.to(self.device)
        self.network, self.decoder = network.model, network.model.text_model
        prompt = np.array(encoder.prompt_ids()[:-1])
        self.prompt = self.upload(prompt[None])
        self.photo_places = self.upload(np.flatnonzero(prompt == self.network.image_token_id))
        # The prompt's keys and values by photo, as (layers, 2, heads, positions, width).
        # A photo's captions may span two batches.
        self.contexts: dict[bytes, torch.Tensor] = {}

    def forward(self, items: Items, pixels: Sequence[np.ndarray], features: Sequence[Feature]) -> list[torch.Tensor]:
        keys = [photo.key for photo in items.photos] or [b""] * len(items)
        self.contexts = {key: self.contexts[key] for key in self.contexts.keys() & keys}
        if new := {key: row for row, key in enumerate(keys) if key not in self.contexts}:
            photos = [pixels[row] for row in new.values()] if pixels else []
            self.contexts.update(zip(new, self._contexts(photos), strict=True))
        if pixels:
            by_row = torch.stack([self.contexts[key] for key in keys], 2)
        else:
            by_row = self.contexts[b""][:, :, None].expand(-1, -1, len(keys), -1, -1, -1)
        return self.read(items, features, transformers.DynamicCache([tuple(layer) for layer in by_row]))

    def _contexts(self, photos: list[np.ndarray]) -> torch.Tensor:
        """The prompt's keys and values with each of ``photos``. With no photos, there is one result."""
        embedded = self.decoder.get_input_embeddings()(self.prompt).repeat(max(1, len(photos)), 1, 1)
        if photos:
            scaled = (self.upload_pixels(photos) / 127.5 - 1).to(self.dtype)
            seen = self.network.connector(self.network.vision_model(pixel_values=scaled).last_hidden_state)
            embedded[:, self.photo_places] = seen
        cache = transformers.DynamicCache()
        self.decoder(inputs_embeds=embedded, use_cache=True, **self.cache_argument(cache))
        return torch.stack([torch.stack([layer.keys, layer.values], 1) for layer in cache.layers], 1)


def _token_figures(logits: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    """Five figures for each target: its log-probability and rank, and its distribution's entropy, variance and peak."""
    logs = logits.log_softmax(-1, dtype=torch.float32)
    own = logs.gather(1, targets[:, None])
    # Summing booleans would copy them to int64. float32 counts exactly up to 16 million.
    rank = (logs > own).sum(1, dtype=torch.float32)
    weighted = logs.exp().mul_(logs)
    entropy = -weighted.sum(1)
    variance = weighted.mul_(logs).sum(1) - entropy**2
    return torch.stack([own[:, 0], rank, entropy, variance, logs.amax(1)], 1)


def _summaries(figures: torch.Tensor, n: torch.Tensor) -> torch.Tensor:
    """The columns of ``LIKELIHOOD``, from the tokens' figures of shape ``(rows, positions, 5)``.

    A row has ``n[row]`` tokens, and then the full stop that follows them.
    """
    rows = torch.arange(len(figures), device=figures.device)
    real = torch.arange(figures.shape[1], device=figures.device) < n[:, None]
    logs, ranks, entropies, variances, peaks = figures.unbind(-1)

    def mean(values: torch.Tensor) -> torch.Tensor:
        return (values * real).sum(1) / n

    def spread(values: torch.Tensor) -> torch.Tensor:
        return mean((values - mean(values)[:, None]) ** 2).sqrt()

    columns = {
        "mean log-probability": mean(logs),
        "spread of log-probability": spread(logs),
        "least log-probability": logs.masked_fill(~real, torch.inf).amin(1),
        "greatest log-probability": logs.masked_fill(~real, -torch.inf).amax(1),
        "first log-probability": logs[:, 0],
        "last log-probability": logs[rows, n - 1],
        "total log-probability": mean(logs) * n,
        "mean entropy": mean(entropies),
        "spread of entropy": spread(entropies),
        "mean log rank": mean(ranks.log1p()),
        "share ranked first": mean(ranks == 0),
        "share in the top 10": mean(ranks < 10),
        "share past the top 100": mean(ranks >= 100),
        "standard score": mean(logs + entropies) * (n / mean(variances).clamp(min=1e-6)).sqrt(),
        "mean gap to the likeliest": mean(logs - peaks),
        "log-probability of ending": logs[rows, n],
        "entropy at the end": entropies[rows, n],
        "log of tokens": n.log(),
    }
    return torch.stack([columns[name] for name in LIKELIHOOD], 1)
