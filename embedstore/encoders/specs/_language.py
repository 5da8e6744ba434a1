"""``gpt2``, ``smolvlm`` and their kin: a causal model's pooled states over a caption, and how likely it finds it.

``gpt2`` reads the caption as the start of a text. ``smolvlm`` reads it as its own answer to a request for a caption,
with the photo or without. An item's tokens are the one before the caption, the caption's own, and a full stop.
The stop is predicted and never read.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..._errors import InputError
from ...photos._photos import Framing
from ...store._format import Layout
from .._interface import Encoder, Feature, Items
from ._options import Options
from ._pretrained import CaptionEncoder, load_tokenizer, read_config
from ._tokens import CaptionTokenizer, truncating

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


def gpt2(options: Options, normalise: bool, likelihood: bool = False) -> Feature:
    files = options.model(_GPT2)
    config = read_config(files)
    if not _is_causal(config):
        raise InputError(f"{files.name} is not a causal language model. Name one such as {_GPT2}.")
    most = getattr(config, "max_position_embeddings", 512) - 1
    length = options.number("length", min(200, most), 1, most)
    encoder = LanguageEncoder(files, "language:CausalModel", length, normalise, likelihood)
    return _feature(options, encoder, config, {}, default_layer=config.num_hidden_layers * 2 // 3)


def smolvlm(options: Options, normalise: bool, photo: bool, likelihood: bool = False) -> Feature:
    files = options.model(_SMOLVLM)
    config = read_config(files)
    if config.model_type not in ("idefics3", "smolvlm"):
        raise InputError(f"{files.name} is not a SmolVLM model. Name one such as {_SMOLVLM}.")
    size, length = config.vision_config.image_size, options.number("length", 200, 1, 1000)
    frame = Framing(size, size, True, "lanczos", options.revised("decoding", "full", "original")) if photo else None
    photo_tokens = (size // config.vision_config.patch_size // config.scale_factor) ** 2
    prompt = _CHAT.format(_PHOTO.format("<image>" * photo_tokens) if photo else " ")
    encoder = LanguageEncoder(files, "language:ChatModel", length, normalise, likelihood, prompt, frame)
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


def _is_causal(config: Any) -> bool:
    from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES as CAUSAL
    from transformers.models.auto.modeling_auto import MODEL_FOR_MASKED_LM_MAPPING_NAMES as MASKED

    # BERT has a causal head too, but would see the very tokens that it is asked to predict.
    sees_ahead = config.model_type in MASKED and not getattr(config, "is_decoder", False)
    return config.model_type in CAUSAL and not sees_ahead and not config.is_encoder_decoder


@dataclass(frozen=True)
class LanguageEncoder(CaptionEncoder):
    """A causal model that reads a caption after any ``prompt``. With a ``frame``, it sees the photo too.

    With ``likelihood`` it gives logits as well as states, which needs more precision.
    """

    likelihood: bool
    prompt: str = ""
    frame: Framing | None = None

    @property
    def framing(self) -> Framing | None:
        return self.frame

    @property
    def pads(self) -> bool:
        return self.frame is None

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
        from tokenizers.processors import TemplateProcessing

        before, stop = self.prompt_ids()[-1], source.convert_tokens_to_ids(".")
        backend = truncating(source, self.length + 2)
        backend.post_processor = TemplateProcessing("before $A stop", None, [("before", before), ("stop", stop)])
        return CaptionTokenizer(backend, [before, stop, stop], " " if self.prompt else "")

    def lengths(self, items: Items) -> np.ndarray:
        # A batch holds a copy of the photo's keys and values for each row.
        return items.counts + (64 if self.frame else 0)
