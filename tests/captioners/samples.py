"""Plain photos whose captions name their colour, and networks with random weights."""

import numpy as np
import pandas as pd
import torch
from PIL import Image

import embedstore
from embedstore.captioners import Settings
from embedstore.captioners._network import WordModel

COLOURS = ["red", "green", "blue"]
N_PHOTOS = 24
RIGHT = [f"a {COLOURS[number % 3]} square" for number in range(N_PHOTOS)]
SMALL = Settings(
    state_size=16, embedding_size=16, min_count=1, image_dropout=0, learning_rate=0.05, batch_size=12, epochs=12
)


def shapes_store(folder):
    (folder / "photos").mkdir()
    rows = []
    for number in range(N_PHOTOS):
        name, colour = f"{number:012}.png", COLOURS[number % 3]
        Image.new("RGB", (4, 4), tuple(np.eye(3, dtype=int)[number % 3] * 200 + number)).save(folder / "photos" / name)
        rows += [(name, f"A {colour} square.", "human", "people")] * 2
        rows += [(name, f"a {colour} square named n{number}", "human", "people"), (name, "beep", "machine", "robot")]
    table = pd.DataFrame(rows, columns=["image", "caption", "label", "source"])
    features = ["fake", "fake-mean", "fake-photo"]
    return embedstore.embed(table, folder / "shapes.zarr", features, images=folder / "photos", progress=False)


def array_store(path, rows):
    """With a feature `mine` that depends on the image's name alone."""
    store = embedstore.create(path, rows := pd.DataFrame(rows))
    store.add("mine", np.sin(np.outer(pd.factorize(rows["image"])[0], [1, 2, 3])))
    return store


def random_network(architecture, cell="gru", n_words=6, seed=0):
    """Large weights make it prefer different captions for different images."""
    torch.manual_seed(seed)
    network = WordModel(Settings(architecture=architecture, cell=cell, state_size=5, embedding_size=4), n_words, 3)
    for weight in network.parameters():
        torch.nn.init.normal_(weight, std=0.7)
    return network.double().eval().requires_grad_(False)
