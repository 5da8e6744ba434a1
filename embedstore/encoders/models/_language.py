"""``gpt2``, ``smolvlm`` and their kin: a causal model's pooled states over a caption, and how likely it finds it.

``gpt2`` reads the caption as the start of a text. ``smolvlm`` reads it as its own answer to a request for a caption,
with the photo or without. An item's tokens are the one before the caption, the caption's own, and a full stop.
The stop is predicted and never read.
"""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
import transformers
from tokenizers.processors import TemplateProcessing
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES, MODEL_FOR_MASKED_LM_MAPPING_NAMES

from ..._errors import InputError
from ...photos._photos import Framing
from ...store._format import Layout
from .._interface import Encoder, Feature, Items
from .._options import Options
from .._registry import LIKELIHOOD
from .._tokens import CaptionTokenizer
from ._captions import CaptionEncoder, load_tokenizer, no_padding, truncating, use_masks_without_waits
from ._device import TorchModel, chosen_kernels
from ._transformers import layer_states, load_network, pooled, read_config

_GPT2 = "openai-community/gpt2"
_SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"
REQUEST = "Write a short caption for the photo."
_CHAT = "<|im_start|>User:{}" + REQUEST + "<end_of_utterance>\nAssistant:"
_PHOTO = "<fake_token_around_image><global-img>{}<fake_token_around_image>"
# Logits span the vocabulary, so only this many are made at once. With their temporaries they take under 0.3 GB.
LOGITS_AT_ONCE = 1 << 24


def gpt2(options: Options, normalise: bool, likelihood: bool = False) -> Feature:
    files = options.model(_GPT2)
    config = read_config(files)
    # BERT has a causal head too, but would see the very tokens that it is asked to predict.
    sees_ahead = config.model_type in MODEL_FOR_MASKED_LM_MAPPING_NAMES and not getattr(config, "is_decoder", False)
    if config.model_type not in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES or sees_ahead or config.is_encoder_decoder:
        raise InputError(f"{files.name} is not a causal language model. Name one such as {_GPT2}.")
    most = getattr(config, "max_position_embeddings", 512) - 1
    length = options.number("length", min(200, most), 1, most)
    encoder = LanguageEncoder(files, CausalModel, length, likelihood, normalise=normalise)
    return _feature(options, encoder, config, {}, default_layer=config.num_hidden_layers * 2 // 3)


def smolvlm(options: Options, normalise: bool, photo: bool = False, likelihood: bool = False) -> Feature:
    files = options.model(_SMOLVLM)
    config = read_config(files)
    if config.model_type not in ("idefics3", "smolvlm"):
        raise InputError(f"{files.name} is not a SmolVLM model. Name one such as {_SMOLVLM}.")
    size, length = config.vision_config.image_size, options.number("length", 200, 1, 1000)
    frame = Framing(size, size, True, "lanczos", options.revised("decoding", "full", "original")) if photo else None
    photo_tokens = (size // config.vision_config.patch_size // config.scale_factor) ** 2
    prompt = _CHAT.format(_PHOTO.format("<image>" * photo_tokens) if photo else " ")
    encoder = LanguageEncoder(files, ChatModel, length, likelihood, prompt, normalise=normalise, framing=frame)
    preprocessing = {"size": size, "scale": size, "squash": True, "interpolation": "lanczos"}
    identity = {"request": REQUEST} | ({"preprocessing": preprocessing} if photo else {})
    return _feature(options, encoder, config.text_config, identity, config.text_config.num_hidden_layers // 2)


def _feature(
    options: Options, encoder: "LanguageEncoder", config: Any, identity: dict[str, Any], default_layer: int
) -> Feature:
    """The encoder's summary of likelihood, or else its pooled states."""
    identity, depth = {**encoder.files.identity, "length": encoder.length, **identity}, config.num_hidden_layers
    if encoder.likelihood:
        return Feature(encoder, Layout((len(LIKELIHOOD),), "float32"), identity, {"layer": depth})
    pooling = options.choice("pooling", ("mean", "max", "last"))
    output = {"layer": options.layer(depth, default_layer), "pooling": pooling}
    return Feature(encoder, Layout((config.hidden_size,), "float32"), identity | output, output)


@dataclass(frozen=True)
class LanguageEncoder(CaptionEncoder):
    """A causal model that reads a caption after any ``prompt``. With a ``framing``, it sees the photo too.

    With ``likelihood`` it gives logits as well as states, which needs more precision.
    """

    likelihood: bool
    prompt: str = ""

    @property
    def fits_float16(self) -> bool:
        # The default SmolVLM is measured to, and its likelihoods would otherwise need float32.
        return (self.likelihood and self.files.name == _SMOLVLM) or super().fits_float16

    def covers(self, other: Encoder) -> bool:
        return other in (self, replace(self, likelihood=False))

    def prompt_ids(self) -> list[int]:
        """The tokens before a caption. Without a prompt, that is the one that starts a text."""
        tokenizer = load_tokenizer(self.files)
        start = tokenizer.eos_token_id if tokenizer.bos_token_id is None else tokenizer.bos_token_id
        return tokenizer.encode(self.prompt, add_special_tokens=False) if self.prompt else [start or 0]

    def new_tokenizer(self, source: Any) -> CaptionTokenizer:
        before, stop = self.prompt_ids()[-1], source.convert_tokens_to_ids(".")
        backend = truncating(source, self.length + 2)
        backend.post_processor = TemplateProcessing("before $A stop", None, [("before", before), ("stop", stop)])
        return CaptionTokenizer(backend, [before, stop, stop], " " if self.prompt else "")

    def lengths(self, items: Items) -> np.ndarray:
        # A batch holds a copy of the photo's keys and values for each row.
        return items.counts + (64 if self.framing else 0)


class _ContinuationModel(TorchModel):
    """A ``decoder`` that reads each caption as the continuation of a text, and a ``head`` from states to logits."""

    encoder: LanguageEncoder
    decoder: Any
    head: Callable[[torch.Tensor], torch.Tensor]
    padding = 0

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

    def forward(self, items: Items, pixels: Sequence[np.ndarray], features: Sequence[Feature]) -> list[torch.Tensor]:
        ids, real = items.padded(self.padding, items.counts.max())
        return self.outputs(features, self.upload(ids), self.upload(real), real)

    def context(self, ids: torch.Tensor) -> dict[str, Any]:
        """The decoder's arguments that say what each row of ``ids`` attends to."""
        return {"attention_mask": no_padding(ids)}  # padding follows the real tokens, which never look ahead

    def outputs(
        self, features: Sequence[Feature], ids: torch.Tensor, real: torch.Tensor, on_host: Any = None
    ) -> list[torch.Tensor]:
        """Each feature's values for padded ``ids``. A likelihood needs the mask ``real`` as an array ``on_host``."""
        depth, read, own = self.decoder.config.num_hidden_layers, ids[:, :-1], real[:, 2:]
        states = layer_states(self.decoder, depth, features, input_ids=read, **self.context(read))
        return [
            pooled(values[:, 1:], feature.output["pooling"], own)
            if "pooling" in feature.output
            else _summaries(self._figures(values, ids[:, 1:], on_host[:, 1:]), own.sum(1))
            for values, feature in zip(states, features, strict=True)
        ]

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
        use_masks_without_waits(self.network)
        if encoder.likelihood:  # some networks cap or scale their output layer's result, as Gemma 2 and Granite do
            logits = torch.linspace(-50, 50, self.vocabulary)[None]
            with torch.inference_mode():
                if not torch.equal(self._through_network(torch.clone, logits), logits):
                    self.head = partial(self._through_network, self.head)
        self.decoder = self.network.to(self.device).base_model

    def _through_network(self, layer: Callable[[torch.Tensor], torch.Tensor], states: torch.Tensor) -> torch.Tensor:
        """The network's logits on one dummy token, with ``layer(states)`` put in as its output layer's result."""
        with self.network.get_output_embeddings().register_forward_hook(lambda *_: layer(states)[None]):
            ids = torch.zeros((1, 1), dtype=torch.long, device=states.device)
            return self.network(input_ids=ids, attention_mask=no_padding(ids)).logits[0]


class ChatModel(_ContinuationModel):
    """SmolVLM. The prompt runs once for each photo, and its keys and values serve all of the photo's captions."""

    def __init__(self, encoder: LanguageEncoder, device: str, precision: str) -> None:
        super().__init__(encoder, device, precision)
        network = self.load("AutoModelForImageTextToText")
        if not encoder.framing:
            del network.model.vision_model
        use_masks_without_waits(network.to(self.device))
        self.network, self.decoder = network.model, network.model.text_model
        prompt = np.array(encoder.prompt_ids()[:-1])
        self.prompt = self.upload(prompt[None])
        self.photo_places = self.upload(np.flatnonzero(prompt == self.network.image_token_id))
        # The prompt's keys and values, as (layers, 2, heads, positions, width), for each photo of the latest batch.
        # A photo's captions may span two batches.
        self._by_photo: dict[bytes, torch.Tensor] = {}
        # The same with an axis of rows, after the second. Without photos, one row serves all.
        with torch.no_grad(), chosen_kernels():
            self._by_row = self._contexts([]).movedim(0, 2)

    def forward(self, items: Items, pixels: Sequence[np.ndarray], features: Sequence[Feature]) -> list[torch.Tensor]:
        if keys := [photo.key for photo in items.photos]:
            self._by_photo = {key: self._by_photo[key] for key in self._by_photo.keys() & keys}
            if new := {key: photo for key, photo in zip(keys, pixels, strict=True) if key not in self._by_photo}:
                self._by_photo.update(zip(new, self._contexts(list(new.values())), strict=True))
            self._by_row = torch.stack([self._by_photo[key] for key in keys], 2)
        return super().forward(items, pixels, features)

    def context(self, ids: torch.Tensor) -> dict[str, Any]:
        layers = self._by_row.expand(-1, -1, ids.shape[0], -1, -1, -1)
        return {"cache": transformers.DynamicCache([tuple(layer) for layer in layers])}

    def _contexts(self, photos: list[np.ndarray]) -> torch.Tensor:
        """The prompt's keys and values with each of ``photos``. With no photos, there is one result."""
        embedded = self.decoder.get_input_embeddings()(self.prompt).repeat(max(1, len(photos)), 1, 1)
        if photos:
            # The vision model's own `forward` would mask padding, of which a squashed photo has none.
            vision, scaled = self.network.vision_model, (self.upload_pixels(photos) / 127.5 - 1).to(self.dtype)
            patches = torch.ones_like(scaled[:, 0, :: vision.patch_size, :: vision.patch_size], dtype=torch.bool)
            states = vision.encoder(vision.embeddings(scaled, patches.contiguous())).last_hidden_state
            seen = self.network.connector(vision.post_layernorm(states))
            embedded[:, self.photo_places] = seen
        cache = transformers.DynamicCache()
        self.decoder(inputs_embeds=embedded, use_cache=True, cache=cache)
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
