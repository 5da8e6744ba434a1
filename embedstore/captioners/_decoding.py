"""Beam search and sampling, which turn a batch of image vectors into word numbers.

Both return a tensor of shape ``(n, max_words + 1)``, in which each caption is followed by end marks.
"""

import torch
from torch import Tensor

from ._data import END, START, UNKNOWN
from ._network import Memory, WordModel


def beam_search(network: WordModel, vectors: Tensor, beam: int, max_words: int, length_penalty: float) -> Tensor:
    """Return the best caption found for each image, by log-probability over ``(words + 1) ** length_penalty``."""
    device, n = vectors.device, len(vectors)
    best = torch.full((n, max_words + 1), END, device=device)
    best_scores = vectors.new_full((n,), -torch.inf)
    # The images still being searched, and for each its unfinished captions and their log-probabilities.
    images, memory = torch.arange(n, device=device), network.begin(vectors)
    captions, totals = torch.full((n, 1, 1), START, device=device), vectors.new_zeros(n, 1)
    for step in range(max_words + 1):
        scores, memory = _next_words(network, captions[:, :, -1].flatten(), memory, step, max_words)
        n_words, each = scores.shape[1], torch.arange(len(images), device=device)
        scores = scores.add_(totals.view(-1, 1)).view(len(images), -1)
        totals, chosen = scores.topk(min(beam, scores.shape[1]))
        parents, words = chosen // n_words + each[:, None] * captions.shape[1], chosen % n_words
        captions = torch.cat([captions.flatten(0, 1)[parents], words[:, :, None]], dim=2)

        ended, ended_beam = totals.masked_fill(words != END, -torch.inf).max(dim=1)
        ended /= (step + 1) ** length_penalty
        better = (ended > best_scores[images]).nonzero()[:, 0]
        best_scores[images[better]] = ended[better]
        best[images[better], : step + 1] = captions[better, ended_beam[better], 1:]

        # More words only lower a log-probability, so this is the most that an unfinished caption can reach.
        totals = totals.masked_fill(words == END, -torch.inf)
        ceilings = totals.amax(dim=1) / (max_words + 1) ** length_penalty
        can_improve = (ceilings > best_scores[images]).nonzero()[:, 0]
        if not len(can_improve):
            break
        images, captions, totals = images[can_improve], captions[can_improve], totals[can_improve]
        memory = memory.take(parents[can_improve].flatten())
    return best


def sample(network: WordModel, vectors: Tensor, temperature: float, draws: Tensor) -> Tensor:
    """Return a sampled caption for each image.

    ``draws`` has shape ``(n, max_words + 1)`` and is uniform in [0, 1). The caller draws it, so that the captions
    do not depend on the batch size.
    """
    captions = torch.full(draws.shape, END, device=vectors.device)
    images, memory = torch.arange(len(vectors), device=vectors.device), network.begin(vectors)
    words = torch.full_like(images, START)
    # Outside the range of the scores' type, it would give 0 / 0 or infinity / infinity.
    temperature = min(max(temperature, torch.finfo(vectors.dtype).tiny), torch.finfo(vectors.dtype).max)
    for step in range(draws.shape[1]):
        scores, memory = _next_words(network, words, memory, step, draws.shape[1] - 1)
        cumulative = ((scores - scores.amax(dim=1, keepdim=True)) / temperature).exp().cumsum(dim=1)
        words = torch.searchsorted(cumulative, (1 - draws[images, step, None]) * cumulative[:, -1:])[:, 0]
        captions[images, step] = words
        unfinished = (words != END).nonzero()[:, 0]
        if not len(unfinished):
            break
        images, words, memory = images[unfinished], words[unfinished], memory.take(unfinished)
    return captions


def _next_words(network: WordModel, words: Tensor, memory: Memory, step: int, max_words: int) -> tuple[Tensor, Memory]:
    """Return the next word's log-probabilities, minus infinity for those not allowed here, and the new memory."""
    outputs, memory = network.read(words[None], memory)
    scores = network.logits(outputs[0]).log_softmax(dim=1)
    scores[:, START] = scores[:, UNKNOWN] = -torch.inf
    if step == 0:
        scores[:, END] = -torch.inf
    if step == max_words:
        scores[:, END + 1 :] = -torch.inf
    return scores, memory
