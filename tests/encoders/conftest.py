import numpy as np
import pandas as pd
import pytest
from PIL import Image

from embedstore.encoders import _registry as registry
from tests import models

SMALL = {"num_hidden_layers": 2, "intermediate_size": 64}
CAPTIONS = [
    "a dog",
    "two people walk along a windy beach with their very old dog",
    "",
    "a dog",
    "a plate of zucchini fritters",
    "a red bus on a street",
]


@pytest.fixture(autouse=True)
def _own_registry():
    before = dict(registry.FEATURES)
    yield
    registry.FEATURES.clear()
    registry.FEATURES.update(before)


@pytest.fixture(scope="session")
def small_bert(tmp_path_factory):
    return models.random_bert(tmp_path_factory.mktemp("bert"), hidden_size=48, **SMALL)


@pytest.fixture(scope="session")
def small_vit(tmp_path_factory):
    # Large weights make attention sharp, so that a wrong mask shows.
    return models.random_vit(tmp_path_factory.mktemp("vit"), initializer_range=0.06, **SMALL)


@pytest.fixture(scope="session")
def pairs(tmp_path_factory):
    """Six rows on three photos of different shapes, with absolute paths."""
    folder, random, files = tmp_path_factory.mktemp("photos"), np.random.default_rng(0), []
    for number, size in enumerate([(320, 240), (201, 333), (90, 90)]):
        files += [str(folder / f"{number}.jpg")] * 2
        Image.fromarray(random.integers(0, 256, (12, 12, 3), np.uint8)).resize(size).save(files[-1])
    return pd.DataFrame({"image": files, "caption": CAPTIONS}).iloc[[0, 2, 4, 1, 3, 5]].reset_index(drop=True)
