"""The searches against scoring every caption of a tiny network in full."""

from collections import Counter
from itertools import product

import pytest
import torch

from embedstore.captioners._data import END, START, UNKNOWN
from embedstore.captioners._decoding import beam_search, sample
from embedstore.captioners._settings import ARCHITECTURES
from tests.captioners.samples import random_network

WORDS, LONGEST = [3, 4, 5], 4
IMAGES = torch.randn(12, 3, dtype=torch.float64, generator=torch.Generator().manual_seed(0))


def log_probabilities(network, images, caption):
    """``(images, words + 1, vocabulary)``, from one pass over the whole caption."""
    words = torch.tensor([START, *caption])[:, None].expand(-1, len(images))
    return network.logits(network.read(words, network.begin(images))[0]).log_softmax(2).transpose(0, 1)


def captions(ids):
    return [tuple(row[: row.index(END)]) for row in ids.tolist()]


def greedy(network, image):
    caption = []
    while len(caption) < LONGEST:
        scores = log_probabilities(network, image[None], caption)[0, -1]
        if (word := max(WORDS + [END] * bool(caption), key=lambda word: scores[word])) == END:
            break
        caption.append(word)
    return tuple(caption)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize("penalty", [0, 1])
def test_a_beam_of_one_is_greedy_and_a_wide_one_finds_the_best(architecture, penalty):
    network = random_network(architecture, "lstm", seed=0)
    network.word_bias[END] -= 1
    every = [caption for length in range(1, LONGEST + 1) for caption in product(WORDS, repeat=length)]
    scores = [
        log_probabilities(network, IMAGES, words)[:, range(len(words) + 1), [*words, END]].sum(1)
        / (len(words) + 1) ** penalty
        for words in every
    ]
    best, first = [every[n] for n in torch.stack(scores).argmax(0)], [greedy(network, image) for image in IMAGES]
    assert best != first
    assert captions(beam_search(network, IMAGES, 1, LONGEST, penalty)) == first
    assert captions(beam_search(network, IMAGES, 200, LONGEST, penalty)) == best


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_a_batch_gives_what_each_image_gives_alone(architecture):
    network = random_network(architecture, n_words=12)
    together = captions(beam_search(network, IMAGES, 3, 8, 0.7))
    assert together == [captions(beam_search(network, image[None], 3, 8, 0.7))[0] for image in IMAGES]
    assert len(set(together)) > 1
    draws = torch.rand(len(IMAGES), 9)
    alone = [sample(network, image[None], 1, row[None]) for image, row in zip(IMAGES, draws, strict=True)]
    assert torch.equal(sample(network, IMAGES, 1, draws), torch.cat(alone))


def test_samples_follow_the_tempered_probabilities():
    network, n = random_network("merge"), 4000
    drawn = Counter(captions(sample(network, IMAGES[:1].expand(n, -1), 2, torch.rand(n, 3))))
    first = (log_probabilities(network, IMAGES[:1], [])[0, 0, WORDS] / 2).softmax(0)
    for word, chance in zip(WORDS, first, strict=True):
        second = (log_probabilities(network, IMAGES[:1], [word])[0, 1, [END, *WORDS]] / 2).softmax(0)
        found = [drawn[(word, *rest)] / n for rest in [(), *product(WORDS)]]
        assert found == pytest.approx((chance * second).tolist(), abs=0.025)
    cold = captions(sample(network, IMAGES, 1e-6, torch.rand(len(IMAGES), LONGEST + 1)))
    assert cold == [greedy(network, image) for image in IMAGES]


def test_marks_and_empty_captions_are_never_written():
    network = random_network("init-inject")
    network.word_bias[[START, END, UNKNOWN]] += 30
    draws = torch.tensor([0, 0.5, 1 - 2**-24]).repeat(4)[:, None].expand(-1, 5)
    for ids in (beam_search(network, IMAGES, 50, 4, 0), sample(network, IMAGES, 1, draws)):
        assert all(caption and set(caption) <= set(WORDS) for caption in captions(ids))
