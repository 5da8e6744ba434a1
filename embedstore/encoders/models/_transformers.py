"""Loading a transformers network, reading its states at chosen layers, and pooling them."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any

import torch
import transformers

from ..._errors import InputError
from .._files import ModelFiles
from .._interface import Feature

# transformers imports its parts on first use, and changes torch's settings while it loads. Neither is thread-safe.
_TRANSFORMERS_LOCK = threading.RLock()


@contextmanager
def quiet_transformers() -> Iterator[None]:
    """Turn off transformers' loading bars and advice, and then restore the caller's settings."""
    with _TRANSFORMERS_LOCK:
        log = transformers.logging
        level, bars = log.get_verbosity(), log.is_progress_bar_enabled()
        log.set_verbosity_error()
        log.disable_progress_bar()
        try:
            yield
        finally:
            log.set_verbosity(level)
            if bars:
                log.enable_progress_bar()


def read_config(files: ModelFiles) -> Any:
    """The configuration of a transformers model, with the library's defaults filled in."""
    with files.loading(), quiet_transformers():
        return transformers.AutoConfig.from_pretrained(files.file(["config.json"]).parent, trust_remote_code=False)


def load_network(files: ModelFiles, dtype: torch.dtype | str, kind: str = "AutoModel") -> Any:
    """The network with its weights, on the CPU. ``kind`` names the transformers class that loads it."""
    with files.loading(), quiet_transformers():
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


def layer_states(network: Any, depth: int, features: Sequence[Feature], **inputs: Any) -> list[torch.Tensor]:
    """The states at each feature's layer, from 0 (the embeddings) to ``depth``. Layers past the last one do not run."""
    layers = [feature.output["layer"] for feature in features]
    stacks = [part for part in network.modules() if isinstance(part, torch.nn.ModuleList) and len(part) == depth]
    states: dict[int, torch.Tensor] = {}

    def keep(layer: int, module: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        states[layer] = arguments[0] if arguments else keywords["hidden_states"]
        if layer == max(layers) and not torch.compiler.is_exporting():  # an export drops unused layers itself
            raise _StopForward

    inner = set(layers) - {depth}
    with ExitStack() as hooks, suppress(_StopForward):
        if inner and len(stacks) != 1:  # ALBERT, for one, runs a single layer many times
            result = network(**inputs, output_hidden_states=True)
            return [result.last_hidden_state if layer == depth else result.hidden_states[layer] for layer in layers]
        for layer in inner:
            hooks.enter_context(stacks[0][layer].register_forward_pre_hook(partial(keep, layer), with_kwargs=True))
        states[depth] = network(**inputs).last_hidden_state
    return [states[layer] for layer in layers]


def pooled(states: torch.Tensor, pooling: str, real: torch.Tensor | None = None) -> torch.Tensor:
    """One vector for each row of ``(n, positions, width)``, or with "none" all of them. Padding is not ``real``."""
    if pooling in ("none", "first"):
        return states if pooling == "none" else states[:, 0]
    real = torch.ones_like(states[..., 0], dtype=torch.bool) if real is None else real
    counts = real.sum(1, keepdim=True)
    if pooling == "last":
        return states[torch.arange(states.shape[0], device=states.device), counts[:, 0] - 1]
    if pooling == "max":
        return states.masked_fill(~real[..., None], -torch.inf).amax(1)
    return states.masked_fill(~real[..., None], 0).sum(1, dtype=torch.float32) / counts
