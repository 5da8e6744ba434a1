"""Reading a transformer's states at chosen layers, and pooling them."""

from collections.abc import Collection
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

import torch

from .models.device import attention_kernels


class _Enough(Exception):
    """Stops a forward pass."""


def layer_states(network: Any, depth: int, layers: Collection[int], **inputs: Any) -> dict[int, torch.Tensor]:
    """By layer, where 0 is the embeddings and ``depth`` the output. Layers past the last one wanted do not run."""
    stacks = [part for part in network.modules() if isinstance(part, torch.nn.ModuleList) and len(part) == depth]
    states: dict[int, torch.Tensor] = {}

    def keep(layer: int, module: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        states[layer] = arguments[0] if arguments else keywords["hidden_states"]
        if layer == max(layers):
            raise _Enough

    inner = set(layers) - {depth}
    with attention_kernels(), ExitStack() as hooks, suppress(_Enough):
        if inner and len(stacks) != 1:  # ALBERT, for one, runs a single layer many times
            result = network(**inputs, output_hidden_states=True)
            return {**dict(enumerate(result.hidden_states)), depth: result.last_hidden_state}
        for layer in inner:
            hooks.enter_context(stacks[0][layer].register_forward_pre_hook(partial(keep, layer), with_kwargs=True))
        states[depth] = network(**inputs).last_hidden_state
    return states


def pooled(states: torch.Tensor, counts: torch.Tensor, pooling: str) -> torch.Tensor:
    """One vector for each row of ``(n, positions, width)``, from its first ``counts[row]`` positions."""
    if pooling == "first":
        return states[:, 0]
    if pooling == "last":
        return states[torch.arange(len(states), device=states.device), counts - 1]
    padding = (torch.arange(states.shape[1], device=states.device) >= counts[:, None])[..., None]
    if pooling == "max":
        return states.masked_fill(padding, -torch.inf).amax(1)
    return states.masked_fill(padding, 0).sum(1, dtype=torch.float32) / counts[:, None]
