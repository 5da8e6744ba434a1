"""What a saved judge remembers of its feature."""

import json

import numpy as np
import pandas as pd
import pytest

import embedstore
import judges
from embedstore import InputError
from embedstore._recipe import Recipe
from embedstore.encoders import _registry as registry
from embedstore.encoders._functions import SURFACE
from embedstore.job._encoding import as_table
from tests import fakes


@pytest.mark.slow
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
    recipe = Recipe.of(
        embedstore.embed(pd.DataFrame({"caption": ["a"]}), tmp_path / "s.zarr", "size", progress=False), "size"
    )
    del registry.FEATURES["size"]
    assert (recipe.columns, recipe.encodable) == (("caption",), False)


@pytest.mark.slow
def test_a_recipe_says_which_captions_a_model_reads_only_the_start_of(tmp_path, small_bert):
    feature = f"bert-mean:length=6,model={small_bert}+surface"
    recipe = Recipe.of(embedstore.embed(fakes.table(60), tmp_path / "s.zarr", feature, progress=False), feature)
    captions = ["a dog on grass", "a dog on the grass", "A dog, on grass!", ""]
    assert recipe.encoder().encode(as_table(captions), None)[1].tolist() == [False, True, False, False]
    judge = judges.train(tmp_path / "s.zarr", feature=feature, judge="logistic")
    with pytest.warns(UserWarning, match="1 of 3 captions are too long .* only their start is read"):
        judge.predict(captions[:3])
