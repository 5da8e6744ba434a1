"""Captions as batches of similar length, so that little is computed on padding."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from .vocabulary import END, START

# One pasted page would otherwise set the memory that a batch needs.
MOST_WORDS = 100


class Batch(NamedTuple):
    vectors: Tensor  # (n, image width)
    words: Tensor  # (steps, n), from the start mark on
    real: Tensor  # the positions in words.flatten() that are not padding
    targets: Tensor  # the word after each of those


class Examples:
    """Caption ``i`` describes the photo ``vectors[photos[i]]``."""

    def __init__(self, captions: Sequence[list[int]], photos: np.ndarray, vectors: Tensor) -> None:
        marked = [[START, *ids, END][: MOST_WORDS + 2] for ids in captions]
        self._ids = np.array([number for ids in marked for number in ids])
        self._steps = np.array([len(ids) - 1 for ids in marked])
        self._starts = np.cumsum(self._steps + 1) - self._steps - 1
        self._photos, self._vectors = photos, vectors
        self.n_targets = int(self._steps.sum())

    def __len__(self) -> int:
        return len(self._steps)

    def word_counts(self, n_words: int) -> np.ndarray:
        return np.bincount(self._ids[self._ids != START], minlength=n_words)

    def batches(self, size: int, random: np.random.Generator | None = None) -> Iterator[Batch]:
        # The jitter mixes neighbouring lengths: a batch of one length would teach where captions end.
        order = np.argsort(self._steps + (random.uniform(0, 3, len(self)) if random else 0), kind="stable")
        starts = np.arange(0, len(self), size)
        for start in random.permutation(starts) if random else starts:
            yield self._batch(order[start : start + size])

    def _batch(self, chosen: np.ndarray) -> Batch:
        steps = self._steps[chosen]
        step = np.arange(steps.max())[:, None]
        places, real = self._starts[chosen] + np.minimum(step, steps), np.flatnonzero(step < steps)
        arrays = self._photos[chosen], self._ids[places], real, self._ids[places.ravel()[real] + 1]
        photos, *rest = (torch.from_numpy(array).to(self._vectors.device) for array in arrays)
        return Batch(self._vectors[photos], *rest)
