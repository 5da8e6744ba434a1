import json

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.naive_bayes import GaussianNB

import embedstore
from embedstore import InputError
from embedstore._names import JOINS
from judges import LinearSVM, evaluate, train
from tests import fakes
from tests.judges.samples import make_rows, make_store, make_values

QUICK = {"features": "x", "judges": "naive-bayes"}


def store_of(path, rows, seed=0):
    return make_store(path, rows, x=make_values(rows, (5,), seed=seed))


def assert_trained_on(store, rows, predictions, tested):
    bayes = GaussianNB(priors=[0.5, 0.5]).fit(store["x"][rows].astype(float), store.rows["label"][rows])
    expected = np.diff(bayes.predict_log_proba(tested["x"][predictions["row"].to_numpy()].astype(float)))[:, 0]
    np.testing.assert_allclose(predictions["score"], expected, atol=1e-5)


@pytest.mark.parametrize("output", ["predictions", "report"])
def test_an_output_cannot_replace_a_store(tmp_path, output):
    first, second = (store_of(tmp_path / name, make_rows(4)) for name in ("a.zarr", "b.h5"))
    for path in (second.path, first.path / "zarr.json"):
        before = path.read_bytes()
        with pytest.raises(InputError, match=f"`{output}` .* would write"):
            evaluate(first, test=second, **QUICK, **{output: path})
        assert path.read_bytes() == before


def karpathy(words=("train", "restval", "val", " Test")):
    return make_rows(40).assign(split=np.repeat(words, 50))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("words", "note"),
    [
        (("train", "restval", "val", " Test"), "50 val rows were neither"),
        (("training", "train", "dev", "test"), "50 val rows were neither"),
        (("train",) * 3 + ("val",), "were tested"),
    ],
)
def test_a_split_column(tmp_path, words, note):
    store = store_of(tmp_path / "s.zarr", karpathy(words))
    result = evaluate(store, **QUICK, split="split", leave_one_out=True)
    assert result.predictions["row"].tolist() == list(range(150, 200)) and note in str(result)
    assert_trained_on(store, store.rows["split"].str.contains("train|restval").to_numpy(), result.predictions, store)
    assert result.results[0]["left_out_balanced_accuracy"] > 0.6 and not result.warnings


@pytest.mark.parametrize("second", [False, True])
def test_a_column_named_split_is_followed_unless_told_not_to(tmp_path, second):
    store = store_of(tmp_path / "s.zarr", karpathy())
    other = store_of(tmp_path / "t.zarr", make_rows(4).assign(image=lambda rows: "new" + rows["image"]), 1)
    result, ignoring = (evaluate(store, **QUICK, split=name, test=other if second else None) for name in (None, "none"))
    assert_trained_on(store, np.arange(100), result.predictions, other if second else store)
    assert "'split' was followed" in str(result) and "followed" not in str(ignoring)
    assert json.loads(ignoring.to_json())["n_train"] == ([200] if second else [150] * 5)


def test_train_learns_nothing_from_held_out_rows(tmp_path):
    store, bare = store_of(tmp_path / "s.zarr", karpathy()), store_of(tmp_path / "t.zarr", make_rows(20))
    judge, X = train(store, "x", "naive-bayes"), store["x"][:]
    np.testing.assert_array_equal(judge.predict_proba(X), train(bare, "x", "naive-bayes").predict_proba(X))
    assert "50 test rows and 50 val rows were not trained on" in str(judge)
    assert train(store, "x", "naive-bayes", split="none").training["n_rows"] == 200
    with pytest.raises(InputError, match=r'no rows to train on.*holds only Test.*split="none"'):
        train(store, "x", "naive-bayes", where="split=Test")


@pytest.mark.parametrize("word", ["train", "val", ""])
def test_a_split_column_that_holds_nothing_out_leaves_the_splits_random(tmp_path, word):
    document = json.loads(evaluate(store_of(tmp_path / "s.zarr", karpathy([word] * 4)), **QUICK).to_json())
    assert (document["split"], document["n_test"]) == (None, [50] * 5)


def test_an_image_on_both_sides_is_not_trained_on(tmp_path):
    rows = karpathy()
    rows.loc[2, "split"] = "test"
    store = store_of(tmp_path / "s.zarr", rows)
    result = evaluate(store, **QUICK, split="split")
    assert_trained_on(store, np.arange(5, 100), result.predictions, store)
    assert train(store, "x", "naive-bayes").training["n_rows"] == 95
    assert "Their 4 training rows were left out" in result.warnings[0]


@pytest.mark.parametrize(
    ("split", "message"),
    [
        (["train", "test"] * 100, "40 of the groups .* both sides of 'split'"),
        (["train"] * 200, "holds only train"),
        (["train"] * 199 + [None], "holds only train"),
        (["train"] * 199 + ["test"], "test rows have no 'human'"),
    ],
)
def test_bad_split_columns(tmp_path, split, message):
    with pytest.raises(InputError, match=message):
        evaluate(store_of(tmp_path / "s.zarr", make_rows(40).assign(split=split)), **QUICK, split="split")


def test_another_store_whose_images_are_spelled_otherwise(tmp_path):
    first = store_of(tmp_path / "a.zarr", make_rows(40))
    rows = make_rows(20).assign(image=[f"{38 + row // 5:06}" for row in range(100)], own=7)
    rows.loc[10:, "caption"] = [f"new {row}" for row in range(90)]
    second = store_of(tmp_path / "b.h5", rows, seed=1)
    result = evaluate(first, **QUICK, test=second.path)
    assert result.predictions["row"].tolist() == list(range(100)) and str(result.predictions["own"][0]) == "7"
    assert_trained_on(first, np.arange(190), result.predictions, second)
    assert "2 of the groups (by image) are in both stores" in result.warnings[0] and "name and shape" in result.notes[0]
    assert json.loads(result.to_json())["seen_captions"] == pytest.approx({"human": 0.1, "machine": 0.1})


def test_stores_on_the_same_images_take_turns(tmp_path):
    first, second = (store_of(tmp_path / f"{seed}.zarr", make_rows(20), seed) for seed in (0, 1))
    result = evaluate(first, **QUICK, test=second)
    assert sorted(result.predictions["row"]) == list(range(100)) and "a quarter of those" in result.warnings[0]
    for _, rows in result.predictions.groupby("trial"):
        assert_trained_on(first, ~first.rows["image"].isin(rows["image"]).to_numpy(), rows, second)


def test_without_images_a_shared_caption_is_not_trained_on(tmp_path):
    rows = make_rows(20).drop(columns="image")
    first, second = store_of(tmp_path / "a.zarr", rows[:60]), store_of(tmp_path / "b.zarr", rows[55:], seed=1)
    result = evaluate(first, **QUICK, test=second)
    assert_trained_on(first, np.arange(55), result.predictions, second)
    assert "(by caption)" in result.warnings[0] and "no column 'image'" in result.notes[0]


@pytest.fixture(scope="module")
def embedded(tmp_path_factory):
    """Two stores with one photo in common, under two names."""
    folder, stores = tmp_path_factory.mktemp("two"), []
    for seed in (0, 1):
        rows = fakes.table(48, seed)
        for number, name in enumerate(rows["image"].unique()):
            Image.new("RGB", (8, 8), (number + 11 * seed, 0, 0)).save(folder / name)
        features = ["fake:width=180", "fake-photo", f"fake-mean:name=x,width={3 + seed}"]
        embedstore.embed(rows, folder / f"{seed}.zarr", features, images=[folder], progress=False)
        stores.append(embedstore.open(folder / f"{seed}.zarr"))
    return stores


@pytest.mark.slow
def test_a_wide_join_across_stores_and_a_photo_under_another_name(embedded):
    (first, second), name = embedded, "fake:width=180+fake-photo"
    result = evaluate(first, name, "linear-svm", test=second, pca="none,2")
    svm = LinearSVM().fit(first[name][:44], first.rows["label"][:44])
    scores = result.predictions["score"][pd.isna(result.predictions["pca"])]
    np.testing.assert_allclose(scores, svm.decision_function(second[name][:]), atol=5e-3)
    assert "Their 4 training rows" in result.warnings[0] and not result.notes


def test_another_store_must_have_the_feature_and_the_column(embedded, tmp_path):
    with pytest.raises(InputError, match=r"another identity.*width 4, not 3"):
        evaluate(embedded[0], **QUICK, test=embedded[1])
    bare = make_store(tmp_path / "bare.zarr", make_rows(4).drop(columns="label"))
    with pytest.raises(InputError, match=r"bare\.zarr has no column 'label'"):
        evaluate(embedded[0], **QUICK, test=bare)


@pytest.mark.slow
def test_the_default_feature_is_the_best_that_both_stores_hold(tmp_path):
    rows = make_rows(12)
    others = rows.assign(image="other-" + rows["image"])
    first = make_store(
        tmp_path / "a.zarr", rows, **dict.fromkeys([*JOINS["style"], "bert-mean"], make_values(rows, (3,)))
    )
    second = make_store(tmp_path / "b.zarr", others, **{"bert-mean": make_values(others, (3,))})
    assert evaluate(first, judges="naive-bayes", trials=1).results[0]["feature"] == "style"
    assert evaluate(first, judges="naive-bayes", test=second).results[0]["feature"] == "bert-mean"
