"""Loading a transformers network, reading its states at chosen layers, and pooling them."""

from collections.abc import Collection
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

import torch

from ..._errors import InputError
from ..specs._pretrained import ModelFiles, quiet_transformers
from ._device import attention_kernels


def load_network(files: ModelFiles, dtype: torch.dtype | str, kind: str = "AutoModel") -> Any:
    """The network with its weights, on the CPU. ``kind`` names the transformers class that loads it."""
    with files.loading(), quiet_transformers() as transformers:
        network, report = getattr(transformers, kind).from_pretrained(
            files.weights().parent, dtype=dtype, trust_remote_code=False, output_loading_info=True
        )
    # transformers would fill these in at random.
    if missing := sorted(key for key in report["missing_keys"] if "pooler" not in key):
        raise InputError(f"The model {files.name} has no weights for {missing[0]}. Name a complete one.")
    network.config.use_cache = False
    return network


class _StopForward(Exception):
    """Raised in a hook to end a forward pass early."""


def layer_states(network: Any, depth: int, layers: Collection[int], **inputs: Any) -> dict[int, torch.Tensor]:
    """The states at each of ``layers``, from 0 (the embeddings) to ``depth``. Layers past the last one do not run."""
    stacks = [part for part in network.modules() if isinstance(part, torch.nn.ModuleList) and len(part) == depth]
    states: dict[int, torch.Tensor] = {}

    def keep(layer: int, module: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        states[layer] = arguments[0] if arguments else keywords["hidden_states"]
        if layer == max(layers):
            raise _StopForward

    inner = set(layers) - {depth}
    with attention_kernels(), ExitStack() as hooks, suppress(_StopForward):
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
