"""From image vectors to word ids, a batch at a time. Each row of a result holds an end mark."""

import torch
from torch import Tensor

from ._data import END, START, UNKNOWN
from ._network import Memory, Network


def beam_search(network: Network, vectors: Tensor, beam: int, max_words: int, length_penalty: float) -> Tensor:
    """Each image's best caption found, by log-probability over (words + 1) ** ``length_penalty``."""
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

        ended, which = totals.masked_fill(words != END, -torch.inf).max(dim=1)
        ended /= (step + 1) ** length_penalty
        better = (ended > best_scores[images]).nonzero()[:, 0]
        best_scores[images[better]] = ended[better]
        best[images[better], : step + 1] = captions[better, which[better], 1:]

        # More words only lower a log-probability, so this is the most that an unfinished caption can reach.
        totals = totals.masked_fill(words == END, -torch.inf)
        hopeful = (totals.amax(dim=1) / (max_words + 1) ** length_penalty > best_scores[images]).nonzero()[:, 0]
        if not len(hopeful):
            break
        images, captions, totals = images[hopeful], captions[hopeful], totals[hopeful]
        memory = memory.take(parents[hopeful].flatten())
    return best


def sample(network: Network, vectors: Tensor, temperature: float, draws: Tensor) -> Tensor:
    """``draws`` is ``(n, max_words + 1)``, uniform in [0, 1). It is given, so that batching changes nothing."""
    captions = torch.full(draws.shape, END, device=vectors.device)
    images, memory = torch.arange(len(vectors), device=vectors.device), network.begin(vectors)
    words = torch.full_like(images, START)
    # Outside the range of the scores' type, it would give 0 / 0 or infinity / infinity.
    temperature = min(max(temperature, torch.finfo(vectors.dtype).tiny), torch.finfo(vectors.dtype).max)
    for step in range(draws.shape[1]):
        scores, memory = _next_words(network, words, memory, step, draws.shape[1] - 1)
        edges = ((scores - scores.amax(dim=1, keepdim=True)) / temperature).exp().cumsum(dim=1)
        words = torch.searchsorted(edges, (1 - draws[images, step, None]) * edges[:, -1:])[:, 0]
        captions[images, step] = words
        going = (words != END).nonzero()[:, 0]
        if not len(going):
            break
        images, words, memory = images[going], words[going], memory.take(going)
    return captions


def _next_words(network: Network, words: Tensor, memory: Memory, step: int, max_words: int) -> tuple[Tensor, Memory]:
    """Log-probabilities, with minus infinity for what may not be written here."""
    outputs, memory = network.read(words[None], memory)
    scores = network.logits(outputs[0]).log_softmax(dim=1)
    scores[:, START] = scores[:, UNKNOWN] = -torch.inf
    if step == 0:
        scores[:, END] = -torch.inf
    if step == max_words:
        scores[:, END + 1 :] = -torch.inf
    return scores, memory
