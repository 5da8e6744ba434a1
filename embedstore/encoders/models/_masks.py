"""Attention masks that are made without asking the device anything.

transformers looks at each mask's values to see whether it can do without, and at the positions if there is no mask.
Either makes the host wait for the device in every batch. The host knows the answer, so it tells it here.
"""

from typing import Any

import torch
from torch.nn.attention.bias import causal_lower_right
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
        # After a cached prompt, flash attention takes the mask in this form alone.
        return causal_lower_right(sizes["q_length"], sizes["kv_length"])
    return sdpa_mask(**sizes)


AttentionInterface.register(_NAME, sdpa_attention_forward)
AttentionMaskInterface.register(_NAME, _mask)
