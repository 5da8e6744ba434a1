"""What the models of captions share: their tokenizers, padded batches, and attention masks.

transformers looks at each mask's values to see whether it can do without, and at the positions if there is no mask.
Either makes the host wait for the device in every batch. The host knows the answer, so the masks here are told it.
"""

import copy
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from transformers import AttentionInterface, AttentionMaskInterface, AutoTokenizer
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import causal_mask_function, sdpa_mask

from .._files import ModelFiles
from .._interface import Feature, Items
from .._tokens import CaptionTokenizer
from ._device import TorchEncoder, TorchModel
from ._transformers import quiet_transformers

_VOCABULARIES = ["tokenizer.json", "vocab.txt", "vocab.json", "spiece.model", "sentencepiece.bpe.model"]
TOKENIZER_SETTINGS = ["tokenizer_config.json", "special_tokens_map.json", "added_tokens.json", "merges.txt"]
_ATTENTION = "without_waits"


@dataclass(frozen=True)
class CaptionEncoder(TorchEncoder):
    """An encoder that gives its model at most ``length`` tokens of a caption."""

    length: int

    def new_tokenizer(self, source: Any) -> CaptionTokenizer:
        """The encoder's tokenizer, made from the model's own."""
        backend = truncating(source, self.length)
        # GPT-2's tokenizer adds no special tokens, and a blank caption must still have a token.
        return CaptionTokenizer(backend, backend.encode("").ids or [source.eos_token_id or 0])

    @lru_cache(maxsize=16)  # noqa: B019 (equal encoders share one)
    def tokenizer(self) -> CaptionTokenizer:
        with self.files.loading():
            return self.new_tokenizer(load_tokenizer(self.files))

    def tokenise(self, captions: list[str]) -> tuple[Items, np.ndarray]:
        return self.tokenizer()(captions)

    def fetch(self) -> None:
        self.tokenise([])
        super().fetch()


class CaptionModel(TorchModel):
    """The base of the models that give a transformers ``network`` a batch of padded token ids."""

    network: Any
    encoder: CaptionEncoder

    @property
    def padding(self) -> int:
        """The id with which a batch is padded."""
        return getattr(self.network.config, "pad_token_id", None) or 0

    @abstractmethod
    def outputs(self, features: Sequence[Feature], ids: torch.Tensor, real: torch.Tensor) -> list[torch.Tensor]:
        """Each feature's values for ``(n, positions)`` ids. ``real`` is true for those that are not padding."""

    def forward(self, items: Items, pixels: Sequence[np.ndarray], features: Sequence[Feature]) -> list[torch.Tensor]:
        lengths = self.encoder.lengths(items)
        ids, real = items.padded(self.padding, lengths.max())
        tokens = self.upload(ids)
        outputs = self.outputs(features, tokens, no_padding(tokens) if real.all() else self.upload(real))
        # Sequences lose their padding. Indexing by a mask would make the host wait for the device.
        kept = np.flatnonzero(np.arange(ids.shape[1]) < lengths[:, None])
        return [values.flatten(0, 1)[self.upload(kept)] if values.ndim == 3 else values for values in outputs]


@lru_cache(maxsize=8)  # loading a tokenizer takes longer than using it
def load_tokenizer(files: ModelFiles) -> Any:
    """The model's tokenizer. Threads share it, so it must not be changed, as calling it with ``truncation`` would."""
    with files.loading(), quiet_transformers():
        folder = files.file(_VOCABULARIES, TOKENIZER_SETTINGS).parent
        return AutoTokenizer.from_pretrained(folder, trust_remote_code=False)


def truncating(tokenizer: Any, most: int, side: str = "right") -> Any:
    """A copy of a transformers tokenizer's Rust back end that gives at most ``most`` tokens, and no padding."""
    backend = copy.deepcopy(tokenizer.backend_tokenizer)
    backend.no_padding()
    backend.enable_truncation(most, direction=side)
    return backend


def use_masks_without_waits(network: Any) -> None:
    """Have a transformers network use these masks, if it runs torch's attention and lets that be replaced."""
    if network.get_correct_attn_implementation(None) == "sdpa":
        with quiet_transformers():
            network.set_attn_implementation(_ATTENTION)


def no_padding(ids: torch.Tensor) -> torch.Tensor:
    """The mask of a batch without padding. It is one value repeated, which the host can tell from its strides."""
    return torch.ones((), dtype=torch.bool, device=ids.device).expand(ids.shape)


def _mask(attention_mask: torch.Tensor | None = None, **sizes: Any) -> torch.Tensor | None:
    if attention_mask is not None and attention_mask.stride(-1):
        no_skipping = {"allow_is_causal_skip": False, "allow_is_bidirectional_skip": False}
        return sdpa_mask(attention_mask=attention_mask, **sizes | no_skipping)
    if sizes["mask_function"] is causal_mask_function and sizes["q_offset"] and sizes["device"].type == "cuda":
        return None  # any mask would rule out flash attention, so `_attend` does without
    return sdpa_mask(**sizes)


def _attend(
    module: Any, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, attention_mask: Any, **options: Any
) -> tuple[torch.Tensor, None]:
    """torch's attention. Unmasked queries after a cached prompt get blanks before them, to line up with their keys."""
    cached = key.shape[2] - query.shape[2] if attention_mask is None and getattr(module, "is_causal", False) else 0
    padded = torch.nn.functional.pad(query, (0, 0, cached, 0)) if cached else query
    return sdpa_attention_forward(module, padded, key, value, attention_mask, **options)[0][:, cached:], None


AttentionInterface.register(_ATTENTION, _attend)
AttentionMaskInterface.register(_ATTENTION, _mask)
