"""A network in training: its optimiser, the running average of its weights, and the best average so far."""

import math
from collections.abc import Callable
from copy import deepcopy
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from .batches import Batch, Examples
from .network import Network

_MOST_GRADIENT = 5.0


class Learner:
    def __init__(self, network: Network) -> None:
        self.network, self.settings = network, network.settings
        self.average, self.best = deepcopy(network).eval(), deepcopy(network).eval()
        self._networks = nn.ModuleDict({"network": network, "average": self.average, "best": self.best})
        for each in (network, self.average, self.best):
            each.rnn.flatten_parameters()
        self._weights = list(network.parameters())
        groups: list[dict[str, Any]] = [
            {"params": [weight for weight in self._weights if weight.ndim > 1]},
            {"params": [weight for weight in self._weights if weight.ndim == 1], "weight_decay": 0},
        ]
        self._optimiser = torch.optim.AdamW(
            groups,
            self.settings.learning_rate,
            betas=(0.9, 0.99),
            weight_decay=self.settings.weight_decay,
            fused=True,
        )

    def run_epoch(self, examples: Examples, epoch: int, advance: Callable[[int], object]) -> None:
        """Its draws depend on the seed and ``epoch`` alone, so a resumed run repeats them."""
        random, size = np.random.default_rng([self.settings.seed, epoch]), self.settings.batch_size
        torch.manual_seed(random.integers(2**63))
        n_batches, averages = math.ceil(len(examples) / size), list(self.average.parameters())
        for step, batch in enumerate(examples.batches(size, random), epoch * n_batches):
            self._optimiser.zero_grad()
            # One divisor for all batches, or the words of short captions would weigh more.
            (_loss(self.network, batch) * (n_batches / examples.n_targets)).backward()
            nn.utils.clip_grad_norm_(self._weights, _MOST_GRADIENT)
            self._optimiser.step()
            # The average looks back about one epoch, and less while training is young.
            share = max(1 / n_batches, 9 / (step + 10))
            with torch.no_grad():
                for average, weight in zip(averages, self._weights, strict=True):
                    average.lerp_(weight, share)
            advance(len(batch.vectors))

    @torch.no_grad()
    def perplexity(self, examples: Examples) -> float:
        losses = torch.stack([_loss(self.average, batch) for batch in examples.batches(4 * self.settings.batch_size)])
        return (losses.cpu().double().sum() / examples.n_targets).exp().item()

    def keep_average(self) -> None:
        self.best.load_state_dict(self.average.state_dict())

    def tensors(self) -> dict[str, Tensor]:
        moments = self._optimiser.state_dict()["state"]
        named = {f"adam.{number}.{name}": value for number in moments for name, value in moments[number].items()}
        return {**self._networks.state_dict(), **named}

    def restore(self, tensors: dict[str, Tensor]) -> None:
        self._networks.load_state_dict({name: tensors[name] for name in self._networks.state_dict()})
        state = self._optimiser.state_dict()
        for key in (key for key in tensors if key.startswith("adam.")):
            _, number, name = key.split(".")
            state["state"].setdefault(int(number), {})[name] = tensors[key]
        self._optimiser.load_state_dict(state)


def _loss(network: Network, batch: Batch) -> Tensor:
    """Summed cross-entropy. The softmax, which costs most, is taken at real positions only."""
    outputs, _ = network.read(batch.words, network.begin(batch.vectors))
    logits = network.logits(outputs.flatten(0, 1).index_select(0, batch.real))
    return nn.functional.cross_entropy(logits, batch.targets, reduction="sum")
