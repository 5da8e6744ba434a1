"""The features that need no torch, users' own, and recipes."""

import json
import math
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.utils import murmurhash3_32

import embedstore
from embedstore import InputError
from embedstore.encoders import registry
from embedstore.encoders.specs.functions import SURFACE
from embedstore.recipe import Recipe
from tests import fakes


@pytest.fixture(autouse=True)
def _own_registry():
    before = dict(registry.FEATURES)
    yield
    registry.FEATURES.clear()
    registry.FEATURES.update(before)


def captions(*texts):
    return pd.DataFrame({"caption": texts})


def hashed(grams, width):
    row = np.zeros(width)
    for gram, count in Counter(grams).items():
        code = murmurhash3_32(gram)
        row[abs(code) % width] += math.copysign(count, code)
    return row / np.linalg.norm(row)


def test_ngrams():
    found = embedstore.encode(captions("A dog, a d\u00f6g!", "", "a cat"), "ngrams:width=64")["ngrams:width=64"]
    text = "^ a dog a d\u00f6g $"
    words = [" ".join(text.split()[i : i + n]) for n in (1, 2, 3) for i in range(7 - n)]
    letters = [text[i : i + n] for n in range(2, 6) for i in range(len(text) - n + 1)]
    np.testing.assert_allclose(found[0], hashed(words, 64) + hashed(letters, 64), atol=1e-3)


def test_surface():
    found = embedstore.encode(captions("A man's 2 dogs sitting in a car.", ""), "surface")["surface"]
    assert {name: value for name, value in zip(SURFACE, found[0], strict=True) if value} == {
        "words": 8,
        "characters": 31,
        "mean word length": 3,
        "longest word": 7,
        "repeated words": 1,
        "words ending in 'ing'": 1,
        "words with an apostrophe": 1,
        "words with a digit": 1,
        "starts with 'a' or 'an'": 1,
        "count of 'a'": 2,
        "count of 'in'": 1,
    }
    assert not found[1].any()


def test_an_encoder_of_ones_own(tmp_path):
    for name, colour in (("a.png", "red"), ("b.png", "blue")):
        Image.new("RGB", (9, 5), colour).save(tmp_path / name)
    table = pd.DataFrame({"image": ["a.png", "b.png", "a.png"], "caption": ["One \U0001f415", "", "Three  words here"]})
    embedstore.register_encoder("size", lambda texts: [len(text) for text in texts])
    embedstore.register_encoder("red", lambda ims: [im.getpixel((3, 3)) for im in ims], captions=False, image_size=4)
    embedstore.register_encoder(
        "both",
        lambda texts, ims: [[len(t), im.getpixel((0, 0))[2]] for t, im in zip(texts, ims, strict=True)],
        image_size=2,
    )
    store = embedstore.embed(table, tmp_path / "s.zarr", "size+red+both", images=tmp_path, progress=False)
    assert store["size+red+both"][:].tolist() == [[5, 255, 0, 0, 5, 0], [0, 0, 0, 255, 0, 255], [16, 255, 0, 0, 16, 0]]
    embedstore.register_encoder("size", lambda texts: [0 for _ in texts], version="2")
    with pytest.raises(InputError, match=r"version 1 \(now 2\)"):
        embedstore.embed(table, tmp_path / "s.zarr", "size")


@pytest.mark.parametrize(
    ("name", "function", "message"),
    [
        ("bert", len, "built-in"),
        ("style", len, "built-in"),
        ("a+b", len, "cannot name"),
        ("mine", "len", "is a function"),
        ("mine", lambda texts: texts, "array of numbers"),
        ("mine", lambda texts: [[1.0]], "for 2 rows"),
        ("mine", lambda texts: np.ones((len(texts), len(texts))), "the same shape"),
        ("mine", lambda texts: np.full(len(texts), np.nan), "NaN"),
    ],
)
def test_bad_encoders(name, function, message):
    with pytest.raises(embedstore.EmbedstoreError, match=message):
        embedstore.register_encoder(name, function)
        embedstore.encode(captions("a", "b"), name)


def test_a_recipe_remakes_its_feature_whatever_its_name(tmp_path, small_bert):
    table, feature = (
        fakes.table(12).assign(caption=lambda t: t.caption + " Dog!"),
        f"mine+surface+bert-mean:model={small_bert}",
    )
    embedstore.embed(table, tmp_path / "a.zarr", "ngrams:width=32,name=mine", normalise=False, progress=False)
    store = embedstore.embed(table, tmp_path / "a.zarr", feature.split("+")[1:], precision="float32", progress=False)
    recipe = Recipe.from_json(json.loads(json.dumps(Recipe.of(store, feature).to_json())))
    assert (recipe.columns, recipe.n_columns, recipe.encodable) == (("caption",), 32 + len(SURFACE) + 48, True)
    assert recipe.column_names[31:33] == ["mine[31]", "words"]
    np.testing.assert_allclose(recipe.encoder(precision="float32")(table[3:]), store[feature][3:], atol=1e-5)

    recipe = Recipe.of(store, "mine")
    other = embedstore.embed(table, tmp_path / "b.zarr", "ngrams:width=32,name=mine", progress=False)
    for refused in (lambda: recipe.read(other), lambda: recipe.check(other["mine"])):
        with pytest.raises(InputError, match=r"another identity: normalisation nfkc.*, not none"):
            refused()
    other = embedstore.embed(table, other.path, "ngrams:width=32", normalise=False, progress=False)
    np.testing.assert_array_equal(recipe.read(other), store["mine"])


def test_another_stores_projection_is_refused(tmp_path):
    for seed in (0, 1):
        embedstore.embed(fakes.table(12, seed), tmp_path / f"{seed}.zarr", "surface", progress=False)
        embedstore.reduce(tmp_path / f"{seed}.zarr", "surface", [2])
    recipe = Recipe.of(embedstore.open(tmp_path / "0.zarr"), "surface@2")
    with pytest.raises(InputError, match="another identity: projection"):
        recipe.read(embedstore.open(tmp_path / "1.zarr"))
    with pytest.raises(InputError, match="a stored projection"):
        recipe.encoder()
    embedstore.open(tmp_path / "1.zarr", "r+").remove("surface@2")
    with pytest.raises(InputError, match="pass `pca`"):
        recipe.read(embedstore.open(tmp_path / "1.zarr"))


def test_a_view_of_agreement_is_checked_by_the_features_behind_it(tmp_path):
    towers = [f"fake-mean:name=siglip-{name}" for name in ("text", "image")]
    store, raw = (
        embedstore.embed(fakes.table(4), tmp_path / f"{flag}.zarr", towers, normalise=flag, progress=False)
        for flag in (True, False)
    )
    Recipe.of(store, "siglip-product+siglip-text").check(store["siglip-product+siglip-text"].take([2, 0]))
    for feature, given in (("siglip-product", raw), ("siglip-text", store)):
        with pytest.raises(InputError, match="another identity"):
            Recipe.of(store, feature).check(given["siglip-product"])


def test_a_recipe_knows_that_it_reads_captions_where_its_encoder_is_not_registered(tmp_path):
    embedstore.register_encoder("size", lambda texts: [len(text) for text in texts])
    recipe = Recipe.of(embedstore.embed(captions("a"), tmp_path / "s.zarr", "size", progress=False), "size")
    del registry.FEATURES["size"]
    assert (recipe.columns, recipe.encodable) == (("caption",), False)


def test_a_named_join_passes_on_normalise():
    names = [request.spelled() for request in registry.requests(["style-and-fit:normalise=false"])]
    assert [name for name in names if "normalise=false" not in name] == ["siglip-image"]
    with pytest.raises(InputError, match="no option 'layer'"):
        registry.requests(["style:layer=3"])
