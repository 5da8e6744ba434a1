"""Each architecture against the paper's description, written out one step at a time."""

import numpy as np
import pytest
import torch

from embedstore.captioners._data import END, START
from embedstore.captioners._settings import ARCHITECTURES, CELLS
from embedstore.captioners._training import MAX_TRAINING_WORDS, CaptionSet, Learner
from tests.captioners.samples import random_network

WORDS = torch.tensor([[START, START], [3, 3], [5, 5], [4, 4]])
IMAGES = torch.tensor([[1.0, -2, 0.5], [-1, 0.3, 2]], dtype=torch.float64)


def as_in_the_paper(network, vector, words):
    architecture, cell = network.settings.architecture, network.settings.cell
    step = {"lstm": torch.nn.LSTMCell, "gru": torch.nn.GRUCell, "rnn": torch.nn.RNNCell}[cell]
    step = step(network.rnn.input_size, network.rnn.hidden_size).double()
    step.load_state_dict({name.removesuffix("_l0"): value for name, value in network.rnn.state_dict().items()})
    image, state = network.projection(vector), None
    if architecture == "init-inject":
        state = (image, image) if cell == "lstm" else image
    if architecture == "pre-inject":
        state = step(image)
    for word in network.embedding.weight[words]:
        state = step(torch.cat([word, image]) if architecture == "par-inject" else word, state)
        joined, layer = state[0] if cell == "lstm" else state, network.readout.weight
        if architecture == "merge":
            joined, layer = torch.cat([joined, image]), torch.cat([layer, torch.eye(len(image))], dim=1)
        yield network.embedding.weight @ (layer @ joined + network.readout.bias) + network.word_bias


@pytest.mark.parametrize("cell", CELLS)
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_the_network_computes_what_the_paper_describes(architecture, cell):
    network = random_network(architecture, cell)
    logits = network.logits(network.read(WORDS, network.begin(IMAGES))[0])
    for number, vector in enumerate(IMAGES):
        torch.testing.assert_close(logits[:, number], torch.stack([*as_in_the_paper(network, vector, WORDS[:, 0])]))


@pytest.mark.parametrize(
    ("architecture", "places"),
    [
        ("init-inject", {"first state"}),
        ("pre-inject", {"input 0"}),
        ("par-inject", {"input 0", "input 1", "input 2", "input 3"}),
        ("merge", {"output layer"}),
    ],
)
def test_the_image_enters_only_where_the_paper_says(architecture, places):
    """Two images with one caption: whatever differs between them has seen the image."""
    network, calls = random_network(architecture), []
    network.rnn.register_forward_pre_hook(lambda _, arguments: calls.append(arguments))
    network.readout.register_forward_hook(lambda _, __, output: torch.zeros_like(output))
    outputs, _ = network.read(WORDS, network.begin(IMAGES))
    inputs = torch.cat([inputs for inputs, _ in calls])
    pairs = {"first state": calls[0][1][0], "output layer": outputs.transpose(0, 1)}
    pairs |= {f"input {step}": values for step, values in enumerate(inputs)}
    assert {place for place, pair in pairs.items() if not torch.equal(*pair)} == places
    assert len(inputs) == len(WORDS) + (architecture == "pre-inject")


def test_padding_counts_for_nothing():
    network, captions = random_network("par-inject"), [[3], [4, 5, 3, 3], [5, 2], [3] * 150]
    total, count = 0, 0
    for image, ids in zip([0, 1, 1, 0], captions, strict=True):
        marked = [START, *ids, END][: MAX_TRAINING_WORDS + 2]
        logits = torch.stack([*as_in_the_paper(network, IMAGES[image], marked[:-1])]).detach()
        total += torch.nn.functional.cross_entropy(logits, torch.tensor(marked[1:]), reduction="sum").item()
        count += len(logits)
    examples = CaptionSet(captions, np.array([0, 1, 1, 0]), IMAGES)
    assert Learner(network).perplexity(examples) == pytest.approx(np.exp(total / count))


def test_dropout_drops_its_share_and_keeps_the_mean():
    dropped = random_network("merge").train()._drop(torch.ones(301, 333), 0.3)
    assert (dropped == 0).float().mean() == pytest.approx(0.3, abs=0.01)
    assert dropped.mean() == pytest.approx(1, abs=0.01)
