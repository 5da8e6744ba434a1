"""Attention masks that are made without asking the device anything.

transformers looks at each mask's values to see whether it can do without, and at the positions if there is no mask.
Either makes the host wait for the device in every batch. The host knows the answer, so it tells it here.
"""

from typing import Any

import torch
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import causal_mask_function, sdpa_mask

from ..specs._pretrained import quiet_transformers

_NAME = "without_waits"


def use_masks_without_waits(network: Any) -> None:
    """Have a transformers network use these masks, if it runs torch's attention and lets that be replaced."""
    if network.get_correct_attn_implementation(None) == "sdpa":
        with quiet_transformers():
            network.set_attn_implementation(_NAME)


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


AttentionInterface.register(_NAME, _attend)
AttentionMaskInterface.register(_NAME, _mask)
