"""``smolvlm`` and its kin: a vision-language model, reading a caption as its own answer to a request for one.

The request, with or without the photo, is run once, and its keys and values serve every caption that follows it.
"""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import torch
import transformers

from ..errors import InputError
from ..table.photos import Framing
from .continuation import ContinuationModel, framed_tokens, likelihood_feature, states_feature
from .interface import Feature, Items, Model
from .model_files import ModelFiles
from .models.device import TorchEncoder, attention_kernels
from .pretrained import load_network, load_tokenizer, read_config, tokenizer_folder
from .specs.options import Options

DEFAULT_MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
REQUEST = "Write a short caption for the photo."
_CHAT = "<|im_start|>User:{}" + REQUEST + "<end_of_utterance>\nAssistant:"
_PHOTO = "<fake_token_around_image><global-img>{}<fake_token_around_image>"


def smolvlm(options: Options, normalise: bool) -> Feature:
    return _states(options, *_outline(options, normalise, photo=True))


def smolvlm_logprob(options: Options, normalise: bool) -> Feature:
    return likelihood_feature(*_outline(options, normalise, photo=True))


def smolvlm_text(options: Options, normalise: bool) -> Feature:
    return _states(options, *_outline(options, normalise, photo=False))


def smolvlm_text_logprob(options: Options, normalise: bool) -> Feature:
    return likelihood_feature(*_outline(options, normalise, photo=False))


def _states(options: Options, encoder: "_ChatEncoder", config: Any, identity: dict[str, Any]) -> Feature:
    return states_feature(options, encoder, config, config.num_hidden_layers // 2, identity)


def _outline(options: Options, normalise: bool, photo: bool) -> tuple["_ChatEncoder", Any, dict[str, Any]]:
    files = options.model(DEFAULT_MODEL)
    config = read_config(files)
    if config.model_type not in ("idefics3", "smolvlm"):
        raise InputError(f"{files.name} is not a SmolVLM model. Name one such as {DEFAULT_MODEL}.")
    size, length = config.vision_config.image_size, options.number("length", 200, 1, 1000)
    frame = Framing(size, size, True, "lanczos") if photo else None
    photo_tokens = (size // config.vision_config.patch_size // config.scale_factor) ** 2
    prompt = _CHAT.format(_PHOTO.format("<image>" * photo_tokens) if photo else " ")
    identity = {**files.identity, "length": length, "request": REQUEST}
    if frame:
        identity["preprocessing"] = asdict(frame)
    return _ChatEncoder(files, prompt, frame, length, normalise), config.text_config, identity


@dataclass(frozen=True)
class _ChatEncoder(TorchEncoder):
    files: ModelFiles
    prompt: str
    frame: Framing | None
    length: int
    normalise: bool = True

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
        return framed_tokens(self.files, self.prompt_ids()[-1], spaced, self.length)

    def lengths(self, items: Items) -> np.ndarray:
        # A batch holds a copy of the photo's keys and values for each row.
        return items.counts + (64 if self.frame else 0)

    def fetch(self) -> None:
        tokenizer_folder(self.files)
        self.files.weights()

    def load(self, device: str, precision: str) -> Model:
        return _ChatModel(self, device, precision)


class _ChatModel(ContinuationModel):
    def __init__(self, encoder: _ChatEncoder, device: str, precision: str) -> None:
        super().__init__(device, precision, "transformers")
        self.batch_tokens = self.tokens_per_batch()
        network = load_network(encoder.files, self.dtype, "AutoModelForImageTextToText")
        if not encoder.frame:
            del network.model.vision_model
        network.to(self.device)
        self.network, self.decoder, self.head = network.model, network.model.text_model, network.lm_head
        self.prompt = self.upload(np.array([encoder.prompt_ids()[:-1]]))
        # By photo, (layers, 2, heads, positions, width). A photo's captions may span two batches.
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
        embedded = self.decoder.get_input_embeddings()(self.prompt).repeat(max(1, len(photos)), 1, 1)
        with attention_kernels():
            if photos:
                scaled = (self.upload_pixels(photos) / 127.5 - 1).to(self.dtype)
                seen = self.network.connector(self.network.vision_model(pixel_values=scaled).last_hidden_state)
                embedded[:, self.prompt[0] == self.network.image_token_id] = seen
            cache = transformers.DynamicCache()
            self.decoder(inputs_embeds=embedded, use_cache=True, **self.caching(cache))
        return torch.stack([torch.stack([layer.keys, layer.values], 1) for layer in cache.layers], 1)
