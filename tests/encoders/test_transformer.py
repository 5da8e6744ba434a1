"""`judges.Encoder` in scikit-learn."""

import pickle

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

import embedstore
import judges
from embedstore import InputError
from embedstore.encoders._functions import SURFACE

TEXTS = ["A dog!", "", "a red bus on a street", "A dog!"]


@pytest.mark.parametrize("form", [list, tuple, np.array, pd.Series, lambda texts: pd.DataFrame({"text": texts})])
def test_it_gives_what_embed_stores(tmp_path, form):
    name, table = "ngrams:width=32+surface", pd.DataFrame({"caption": TEXTS, "id": range(4)})
    expected = embedstore.embed(table, tmp_path / "s.zarr", name, progress=False)[name][:]
    np.testing.assert_array_equal(judges.Encoder(name).transform(form(TEXTS)), expected)


def test_it_is_cloned_searched_and_pickled_in_a_pipeline():
    table = pd.DataFrame({"text": [f"a dog {n}" for n in range(9)] + [f"a dog {n}!" for n in range(9)]})
    steps = make_pipeline(make_column_transformer((judges.Encoder("ngrams"), "text")), LogisticRegression())
    grid = {"columntransformer__encoder__normalise": [True, False]}
    search = GridSearchCV(steps, grid, cv=3).fit(table, [0] * 9 + [1] * 9)
    assert (list(search.best_params_.values()), search.best_score_) == ([False], 1)
    np.testing.assert_array_equal(search.predict_proba(table), pickle.loads(pickle.dumps(search)).predict_proba(table))
    named = clone(judges.Encoder("surface")).set_output(transform="pandas").fit_transform(TEXTS)
    assert tuple(named.columns) == SURFACE


def test_photos_are_given_by_name_or_as_themselves(tmp_path):
    embedstore.register_encoder("rgb", lambda ims: [im.getpixel((0, 0)) for im in ims], captions=False, image_size=2)
    Image.new("RGB", (4, 3), "red").save(file := tmp_path / "a.png")
    for photos in (["a.png"], [file], [file.read_bytes()], [Image.open(file).copy()]):
        assert judges.Encoder("rgb", images=tmp_path).fit_transform(photos).tolist() == [[255, 0, 0]]


def test_a_fitted_encoder_refuses_another_version():
    embedstore.register_encoder("size", lambda texts: list(map(len, texts)))
    saved = pickle.dumps(judges.Encoder("size").fit(TEXTS))
    embedstore.register_encoder("size", lambda texts: [0] * len(texts), version="2")
    with pytest.raises(InputError, match="version 2, not 1"):
        pickle.loads(saved).transform(TEXTS)


def test_one_text_is_not_taken_for_the_path_of_a_table():
    with pytest.raises(InputError, match="in a list"):
        judges.Encoder("surface").transform("a dog")


@pytest.mark.slow
def test_a_projection_is_refused_as_it_would_be_fitted_to_each_call(small_bert):
    with pytest.raises(InputError, match="Drop '@tokens'"):
        judges.Encoder(f"bert:model={small_bert}@tokens2").fit()
