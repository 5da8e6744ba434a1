import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import embedstore
from embedstore import InputError, captioners
from embedstore.captioners import Decoding, Settings
from embedstore.captioners import _files as folder
from embedstore.captioners._data import TEST, TRAIN, VALIDATION, read_corpus, split_photos
from embedstore.captioners._settings import ARCHITECTURES
from embedstore.captioners._training import Learner, prepare, skip_gram
from tests.captioners.samples import RIGHT, SMALL, array_store

FIXTURE = Path(__file__).parents[1] / "fixtures" / "captioner-1"
BRIEF = replace(SMALL, epochs=2)


def weights(path):
    return (path / folder.WEIGHTS).read_bytes()


@pytest.mark.slow
@pytest.mark.parametrize(("architecture", "cell"), [*zip(ARCHITECTURES, ["rnn", "gru", "lstm", "gru"], strict=True)])
def test_it_learns_to_describe_new_photos(store, tmp_path, architecture, cell):
    settings = replace(SMALL, architecture=architecture, cell=cell)
    captioner = captioners.train(store, tmp_path, settings, test_share=0.25)
    assert captioner.generate(store, unseen=True).caption.tolist() == RIGHT[18:]


@pytest.mark.slow
def test_a_blind_one_says_the_same_of_every_photo(store, tmp_path):
    captioner = captioners.train(store, tmp_path, replace(BRIEF, blind=True, architecture="merge"))
    sampled = [captioner.describe([vector], Decoding(temperature=1)) for vector in store["fake-photo"][:12:4]]
    assert sampled[0] == sampled[1] == sampled[2]


@pytest.mark.slow
def test_nothing_is_learned_from_test_photos_or_machines(store, model, tmp_path):
    rows, vectors = store.rows, np.asarray(store["fake-photo"])
    hidden = (rows.index >= 18 * 4) | (rows.label == "machine")
    rows.loc[hidden, "caption"], vectors[hidden] = "something else entirely", 1000
    embedstore.create(tmp_path / "s.zarr", rows).add("mine", vectors)
    captioners.train(tmp_path / "s.zarr", tmp_path / "m", SMALL, feature="mine", test_share=0.25)
    assert weights(tmp_path / "m") == weights(model)

    trained_on = read_corpus(store, None, 0.25).side(TRAIN)["image"].unique()
    names = {word for word in folder.read_model(model)[0].words if word[1:].isdigit()}
    assert names == {f"n{int(image[:12])}" for image in trained_on} and len(names) == 16


@pytest.mark.slow
def test_it_stops_early_and_keeps_the_best_epoch(store, tmp_path):
    captioners.train(store, tmp_path, replace(SMALL, epochs=200, patience=3))
    record, tensors = folder.read_model(tmp_path)
    assert np.argmin(record.perplexities) == len(record.perplexities) - 4
    learner, _, validation = prepare(read_corpus(store, None, 0), record, torch.device("cpu"))
    learner.average.load_state_dict(tensors)
    assert learner.perplexity(validation) == pytest.approx(min(record.perplexities))


@pytest.mark.slow
def test_a_resumed_run_ends_as_an_unbroken_one(store, model, tmp_path, monkeypatch):
    run_epoch, epochs = Learner.run_epoch, []

    def failing(self, examples, epoch, advance):
        epochs.append(epoch)
        run_epoch(self, examples, epoch, advance)
        if len(epochs) == 3:
            raise KeyboardInterrupt

    monkeypatch.setattr(Learner, "run_epoch", failing)
    with pytest.raises(KeyboardInterrupt):
        captioners.train(store, tmp_path, SMALL, test_share=0.25)
    with pytest.raises(InputError, match="still in training"):
        captioners.load(tmp_path)
    with pytest.raises(InputError, match="another run, with seed 0, not 1"):
        captioners.train(store, tmp_path, replace(SMALL, seed=1), test_share=0.25)
    for _ in range(2):
        resumed = captioners.train(store, tmp_path, SMALL, test_share=0.25)
    assert epochs == [0, 1, 2, *range(2, len(resumed.perplexities))]
    assert weights(tmp_path) == weights(model) and resumed.perplexities == captioners.load(model).perplexities
    assert {file.name for file in tmp_path.iterdir()} == {folder.DESCRIPTION, folder.WEIGHTS}


@pytest.mark.slow
def test_other_work_is_never_overwritten(store, model, tmp_path):
    with pytest.raises(InputError, match="other captions, vectors or splits"):
        captioners.train(store, model, SMALL)
    (tmp_path / folder.WEIGHTS).write_text("mine")
    for path in (tmp_path, tmp_path / folder.WEIGHTS):
        with pytest.raises(InputError, match="holds no captioner"):
            captioners.train(store, path, SMALL)
    assert weights(tmp_path) == b"mine"


@pytest.mark.slow
def test_skip_gram_puts_like_words_together(store, tmp_path):
    random = np.random.default_rng(0)
    sentences = [random.integers(low, low + 20, 8).tolist() for low in [3, 23] * 150]
    vectors = skip_gram(sentences, np.zeros((43, 16), np.float32), 0)[3:]
    assert (vectors[:20] @ vectors[:20].T).mean() > (vectors[:20] @ vectors[20:].T).mean() + 0.5
    for name, embeddings in {"a": "skip-gram", "b": "skip-gram", "c": "learned"}.items():
        captioners.train(store, tmp_path / name, replace(BRIEF, embeddings=embeddings))
    assert weights(tmp_path / "a") == weights(tmp_path / "b") != weights(tmp_path / "c")


def test_the_split_column_is_followed_and_copies_of_a_photo_stay_together():
    rows = pd.DataFrame({"image": [*"abcdef"], "split": ["Train", "restval", "val", "test", None, "train"]})
    with pytest.warns(UserWarning, match="such as 'd', on two sides"):
        sides = split_photos(rows, np.array([0, 1, 2, 3, 4, 3]), 0.5)
    assert sides.tolist() == [TRAIN, TRAIN, VALIDATION, TEST, TRAIN, TEST]
    assert TEST not in split_photos(rows, np.arange(6), 0, "none")
    sides = split_photos(pd.DataFrame({"image": [*"jihgfedcba"]}), np.arange(10), 0.2)
    assert sides[:2].tolist() == [TEST, TEST] and np.bincount(sides).tolist() == [7, 1, 2]


def test_a_test_photo_does_not_train_under_another_name(tmp_path):
    names = [*(f"COCO_val2014_{number:012}.jpg" for number in range(10)), *map(str, range(10))]
    sides = read_corpus(array_store(tmp_path / "s.zarr", {"image": names, "caption": "a"}), "mine", 0.2).rows["side"]
    assert sides[:10].tolist() == sides[10:].tolist() and np.bincount(sides).tolist() == [14, 2, 4]


def test_copies_stay_together_after_rows_are_added_without_their_photos(store, tmp_path):
    photos = shutil.copytree(store.path.parent / "photos", tmp_path / "photos")
    shutil.copy(photos / store.rows.image[0], photos / "copy.png")
    rows = pd.concat([store.rows, store.rows[:1].assign(image="copy.png")])
    embedstore.embed(rows, tmp_path / "s.zarr", "fake-photo", images=photos, progress=False)
    grown = embedstore.embed(rows[3:4].assign(caption="boop"), tmp_path / "s.zarr", "fake-mean", progress=False)
    sides = read_corpus(grown, None, 0.25).rows["side"]
    assert len(grown) == len(rows) + 1 and sides.iloc[0] == sides.iloc[-1]


@pytest.mark.parametrize(
    ("labels", "used"),
    [(["", None, "", "machine"], "abc"), (["Human-written", "human", "", "ai"], "ab")],
)
def test_unlabelled_captions_are_human_unless_others_are(tmp_path, labels, used):
    store = array_store(tmp_path / "s.zarr", {"image": [*"abcd"], "caption": "a dog", "label": labels})
    assert "".join(read_corpus(store, "mine", 0).rows["image"]) == used


def test_a_projection_fitted_on_test_photos_is_pointed_out(tmp_path):
    store = array_store(tmp_path / "s.zarr", {"image": [*"abcde"], "caption": "a dog"})
    embedstore.reduce(store, "mine", dims=[2])
    with pytest.warns(UserWarning, match="fitted on the test photos"):
        read_corpus(store := embedstore.open(store.path), store.features[-1], 0.2)


@pytest.mark.parametrize(
    ("feature", "message"),
    [("fake-mean", "computed from the caption"), ("fake-photo+fake", "from the caption"), ("vit", "no feature 'vit'")],
)
def test_a_feature_of_the_wrong_kind_is_refused(store, tmp_path, feature, message):
    with pytest.raises(InputError, match=message):
        captioners.train(store, tmp_path / "m", SMALL, feature=feature)
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("changes", "feature", "message"),
    [
        ({"label": "machine"}, "mine", "no human captions"),
        ({"caption": "..."}, "mine", "no human captions"),
        ({"image": "a"}, "mine", "leaves none to train on"),
        ({"image": ""}, "mine", "names no images"),
        ({"split": "holdout"}, "mine", "Row 0 has the split 'holdout'"),
        ({}, None, "no encoded image vectors"),
        ({}, "by-row", "differs between the rows of image 'a'"),
        ({}, "grid", r"shape \(2, 2\), not one vector"),
        ({}, "flat", "the same for every photo"),
        ({}, "mine", "No word occurs 9 times"),
    ],
)
def test_a_store_that_cannot_teach_is_refused(tmp_path, changes, feature, message):
    store = array_store(tmp_path / "s.zarr", {"image": [*"aabb"], "caption": ["a dog"] * 4} | changes)
    store.add("by-row", np.eye(4))
    store.add("flat", np.ones((4, 2)))
    store.add("grid", np.ones((4, 2, 2)))
    with pytest.raises(InputError, match=message):
        captioners.train(store, tmp_path / "m", Settings(min_count=9), feature=feature)
    assert not (tmp_path / "m").exists()


@pytest.mark.parametrize(
    "make",
    [
        lambda: Settings(architecture="inject"),
        lambda: Settings(state_size=0),
        lambda: Settings(epochs=1.5),
        lambda: Settings(dropout=1),
        lambda: Settings(learning_rate=float("nan")),
        lambda: Decoding(beam=0),
        lambda: Decoding(temperature=0),
    ],
)
def test_impossible_settings_are_refused(make):
    with pytest.raises(InputError):
        make()


@pytest.mark.parametrize("fixture", [FIXTURE, FIXTURE.with_name("captioner-1-release-2")])
def test_a_released_model_still_writes_the_same(fixture):
    """Each release trained one on the photos of samples.py."""
    assert captioners.load(fixture).describe(np.eye(3) * 200 + 10) == RIGHT[:3]


@pytest.mark.parametrize(
    ("file", "change", "message"),
    [
        (folder.DESCRIPTION, lambda data: json.dumps(json.loads(data) | {"version": 2}).encode(), "format 2.*Upgrade"),
        (folder.DESCRIPTION, lambda data: data.replace(b'"red"', b'"rod"'), "not those that were saved"),
        (folder.DESCRIPTION, lambda data: b"[]", "damaged"),
        (folder.WEIGHTS, lambda data: data[:-1] + bytes([data[-1] ^ 1]), "not those that were saved"),
        (folder.WEIGHTS, lambda data: data[:100], "damaged"),
    ],
)
def test_a_later_or_damaged_model_is_refused(tmp_path, file, change, message):
    copy = shutil.copytree(FIXTURE, tmp_path / "m")
    (copy / file).write_bytes(change((copy / file).read_bytes()))
    with pytest.raises(InputError, match=message):
        captioners.load(copy)
