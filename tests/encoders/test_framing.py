"""The crop and the resizing, and how features that were stored without naming either go on."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from PIL import Image

import embedstore
from embedstore import InputError
from embedstore._recipe import Part, Recipe
from embedstore.encoders._registry import requests
from embedstore.photos._photos import find_photo

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """Photos whose crop has a margin of 79.5 pixels, once the short side is 256."""
    folder, random = tmp_path_factory.mktemp("large"), np.random.default_rng(0)
    for number, size in enumerate([(640, 427), (427, 640)]):
        Image.fromarray(random.integers(0, 256, (90, 90, 3), np.uint8)).resize(size).save(folder / f"{number}.jpg")
    return pd.DataFrame({"image": sorted(map(str, folder.iterdir()))})


@pytest.fixture(scope="module")
def dino(tmp_path_factory):
    """A small DINOv2, with the preprocessing of facebook/dinov2-small."""
    torch.manual_seed(0)
    folder = tmp_path_factory.mktemp("dino")
    config = transformers.Dinov2Config(hidden_size=24, num_hidden_layers=1, num_attention_heads=2)
    transformers.Dinov2Model(config).save_pretrained(folder)
    transformers.BitImageProcessor(size={"shortest_edge": 256}, crop_size=224).save_pretrained(folder)
    return folder


def pixels(name, file):
    return requests([name])[0].build(True).encoder.framing(find_photo(file, [Path(file).parent])).astype(int)


def test_the_crop_is_that_of_transformers(large, dino):
    processor = transformers.AutoImageProcessor.from_pretrained(dino, do_rescale=False, do_normalize=False)
    for file in large.image:
        expected = processor(Image.open(file), return_tensors="pt").pixel_values[0].permute(1, 2, 0).numpy()
        assert np.abs(pixels(f"vit:model={dino}", file) - expected).max() <= 2
        assert np.abs(pixels(f"vit:model={dino},crop=round", file) - expected).max() > 20


def test_torch_resizes_as_pillow_does_but_for_rounding(large):
    file = large.image[0]
    expected = np.asarray(Image.open(file).resize((352, 235), Image.Resampling.BICUBIC))[6:230, 64:288]
    np.testing.assert_array_equal(pixels("resnet18:resizing=pillow", file), expected)
    differences = np.abs(pixels("resnet18", file) - expected)
    assert differences.max() <= 2 and 0 < differences.mean() < 0.05


def test_an_earlier_feature_grows_and_is_remade_as_it_was_made(tmp_path, large, dino):
    name, settings = f"vit:model={dino}", {"precision": "float32", "progress": False}
    earlier = f"{name},crop=round,resizing=pillow,decoding=original,name=mine"
    old = embedstore.embed(large[:1], tmp_path / "old.zarr", earlier, **settings)
    assert not {"crop", "resizing", "decoding"} & set(old.records["mine"].identity)  # as the first release wrote it
    [expected] = embedstore.encode(large, earlier, **settings).values()

    old = embedstore.embed(large, old.path, f"{name},name=mine", **settings)
    np.testing.assert_allclose(old["mine"][:], expected, atol=1e-6)
    recipe = Recipe.of(old, "mine")
    new = embedstore.embed(large, tmp_path / "new.zarr", f"{name},name=mine", **settings)
    assert np.abs(new["mine"][:] - expected).max() > 1e-4
    with pytest.raises(InputError, match="such as the option crop=round"):
        recipe.read(new)
    new = embedstore.embed(large, new.path, f"{name},crop=round", **settings)
    np.testing.assert_allclose(recipe.read(new)[:], expected, atol=1e-2)

    [part] = recipe.parts
    named = Recipe(name, [name], [Part(name, part.shape, part.identity)])
    np.testing.assert_allclose(named.encoder(precision="float32")(large)[:], expected, atol=1e-6)
