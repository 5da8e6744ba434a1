"""``gpt2``, ``smolvlm`` and their kin: a causal model's pooled states over a caption, and how likely it finds it.

``gpt2`` reads the caption as the start of a text. ``smolvlm`` reads it as its own answer to a request for a caption,
with the photo or without. An item's tokens are the one before the caption, the caption's own, and a full stop.
The stop is predicted and never read.
"""

from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np

from ..._errors import InputError
from ...photos._photos import Framing
from ...store._format import Layout
from .._interface import Encoder, Feature, Items
from ._options import Options
from ._pretrained import ModelFiles, TorchEncoder, load_tokenizer, read_config, token_ids

_GPT2 = "openai-community/gpt2"
_SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"
REQUEST = "Write a short caption for the photo."
_CHAT = "<|im_start|>User:{}" + REQUEST + "<end_of_utterance>\nAssistant:"
_PHOTO = "<fake_token_around_image><global-img>{}<fake_token_around_image>"
# The columns of a `-logprob` feature, in their stored order.
LIKELIHOOD = (
    "mean log-probability",
    "spread of log-probability",
    "least log-probability",
    "greatest log-probability",
    "first log-probability",
    "last log-probability",
    "total log-probability",
    "mean entropy",
    "spread of entropy",
    "mean log rank",
    "share ranked first",
    "share in the top 10",
    "share past the top 100",
    "standard score",
    "mean gap to the likeliest",
    "log-probability of ending",
    "entropy at the end",
    "log of tokens",
)


def gpt2(options: Options, normalise: bool) -> Feature:
    encoder, config, identity = _causal_model(options, normalise)
    return _states(options, encoder, config, identity, default_layer=config.num_hidden_layers * 2 // 3)


def gpt2_logprob(options: Options, normalise: bool) -> Feature:
    return _likelihood(*_causal_model(options, normalise))


def smolvlm(options: Options, normalise: bool, photo: bool = True) -> Feature:
    encoder, config, identity = _chat_model(options, normalise, photo)
    return _states(options, encoder, config, identity, default_layer=config.num_hidden_layers // 2)


def smolvlm_logprob(options: Options, normalise: bool, photo: bool = True) -> Feature:
    return _likelihood(*_chat_model(options, normalise, photo))


def _states(options: Options, encoder: Encoder, config: Any, identity: dict[str, Any], default_layer: int) -> Feature:
    pooling = options.choice("pooling", ("mean", "max", "last"))
    output = {"layer": options.layer(config.num_hidden_layers, default_layer), "pooling": pooling}
    return Feature(encoder, Layout((config.hidden_size,), "float32"), identity | output, output)


def _likelihood(encoder: "LanguageEncoder", config: Any, identity: dict[str, Any]) -> Feature:
    layout = Layout((len(LIKELIHOOD),), "float32")
    return Feature(replace(encoder, likelihood=True), layout, identity, {"layer": config.num_hidden_layers})


@dataclass(frozen=True)
class LanguageEncoder(TorchEncoder):
    """A language model. With ``likelihood`` it gives logits as well as states, which needs more precision."""

    likelihood: bool = field(default=False, kw_only=True)

    def covers(self, other: Encoder) -> bool:
        return other in (self, replace(self, likelihood=False))


def _causal_model(options: Options, normalise: bool) -> tuple[LanguageEncoder, Any, dict[str, Any]]:
    """The encoder, configuration and identity of the causal model that the options name."""
    files = options.model(_GPT2)
    config = read_config(files)
    if not _is_causal(config):
        raise InputError(f"{files.name} is not a causal language model. Name one such as {_GPT2}.")
    most = getattr(config, "max_position_embeddings", 512) - 1
    length = options.number("length", min(200, most), 1, most)
    return CausalEncoder(files, length, normalise), config, {**files.identity, "length": length}


def _is_causal(config: Any) -> bool:
    from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES as CAUSAL
    from transformers.models.auto.modeling_auto import MODEL_FOR_MASKED_LM_MAPPING_NAMES as MASKED

    # BERT has a causal head too, but would see the very tokens that it is asked to predict.
    sees_ahead = config.model_type in MASKED and not getattr(config, "is_decoder", False)
    return config.model_type in CAUSAL and not sees_ahead and not config.is_encoder_decoder


@dataclass(frozen=True)
class CausalEncoder(LanguageEncoder):
    """A causal language model, which reads a caption as the start of a text."""

    length: int
    normalise: bool = True
    pads = True
    model_class = "language:CausalModel"

    def tokenise(self, captions: list[str]) -> tuple[Items, np.ndarray]:
        tokenizer = load_tokenizer(self.files)
        start = tokenizer.eos_token_id if tokenizer.bos_token_id is None else tokenizer.bos_token_id
        return _caption_items(self.files, start or 0, captions, self.length)


def _chat_model(options: Options, normalise: bool, photo: bool) -> tuple[LanguageEncoder, Any, dict[str, Any]]:
    """The encoder, text configuration and identity of the SmolVLM model that the options name."""
    files = options.model(_SMOLVLM)
    config = read_config(files)
    if config.model_type not in ("idefics3", "smolvlm"):
        raise InputError(f"{files.name} is not a SmolVLM model. Name one such as {_SMOLVLM}.")
    size, length = config.vision_config.image_size, options.number("length", 200, 1, 1000)
    frame = Framing(size, size, True, "lanczos") if photo else None
    photo_tokens = (size // config.vision_config.patch_size // config.scale_factor) ** 2
    prompt = _CHAT.format(_PHOTO.format("<image>" * photo_tokens) if photo else " ")
    identity = {**files.identity, "length": length, "request": REQUEST}
    if frame:
        identity["preprocessing"] = asdict(frame)
    return ChatEncoder(files, prompt, frame, length, normalise), config.text_config, identity


@dataclass(frozen=True)
class ChatEncoder(LanguageEncoder):
    """A chat model, which reads a caption as its answer to ``prompt``. With a ``frame``, it sees the photo too."""

    prompt: str
    frame: Framing | None
    length: int
    normalise: bool = True
    model_class = "language:ChatModel"

    @property
    def framing(self) -> Framing | None:
        return self.frame

    @property
    def pads(self) -> bool:
        return self.frame is None

    def prompt_ids(self) -> list[int]:
        return load_tokenizer(self.files).encode(self.prompt, add_special_tokens=False)

    def tokenise(self, captions: list[str]) -> tuple[Items, np.ndarray]:
        spaced = [f" {caption}" if caption else "" for caption in captions]
        return _caption_items(self.files, self.prompt_ids()[-1], spaced, self.length)

    def lengths(self, items: Items) -> np.ndarray:
        # A batch holds a copy of the photo's keys and values for each row.
        return items.counts + (64 if self.frame else 0)


def _caption_items(files: ModelFiles, before: int, captions: list[str], length: int) -> tuple[Items, np.ndarray]:
    """Each caption's tokens between the token ``before`` and a full stop, and which captions were cut short."""
    tokens, cut = token_ids(files, captions, length, special=False)
    stop = load_tokenizer(files).convert_tokens_to_ids(".")
    return Items.of([[before, *(ids or [stop]), stop] for ids in tokens]), cut
