import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from PIL import Image
from sklearn.cluster import AgglomerativeClustering
from sklearn.neighbors import KNeighborsClassifier

import embedstore
import judges
from embedstore import InputError
from embedstore.encoders import _registry as registry
from embedstore.similarity import _duplicates as twins
from embedstore_cli.main import commands
from tests import fakes
from tests.benchmarks.duplicates import planted, recall
from tests.benchmarks.timing import DATA


def store_of(path, values, **columns):
    store = embedstore.create(path, pd.DataFrame({"id": range(len(values)), **columns}))
    store.add("v", values)
    return store


def single_linkage(values, threshold):
    model = AgglomerativeClustering(None, metric="cosine", linkage="single", distance_threshold=1 - threshold)
    labels = model.fit_predict(values.reshape(len(values), -1).astype(float))
    rows = np.flatnonzero(np.bincount(labels)[labels] > 1)
    found = pd.DataFrame({"row": rows, "cluster": pd.factorize(labels[rows])[0]})
    return found.sort_values(["cluster", "row"], ignore_index=True)


@pytest.mark.parametrize("memory", ["1GB", 2000])
@pytest.mark.parametrize("threshold", [0.9, 0.98])
def test_equals_single_linkage(path, monkeypatch, memory, threshold):
    monkeypatch.setattr(twins, "_TILE", 32)
    monkeypatch.setattr(twins, "_WAITING_LINKS", 10)
    values = np.random.default_rng(0).normal(size=(300, 5))
    found = embedstore.duplicates(store_of(path, values), "v", threshold, memory=memory)
    assert found["cluster"].nunique() > 10
    pd.testing.assert_frame_equal(found, single_linkage(values, threshold))


@pytest.mark.parametrize("feature", ["fake-mean", "fake", "fake+fake-mean"])
def test_repeated_captions(path, small_blocks, feature):
    embedstore.embed(fakes.table(60), path, ["fake", "fake-mean"], progress=False)
    expected = single_linkage(embedstore.open(path)[feature][:], 0.98)
    assert len(expected) >= 20
    pd.testing.assert_frame_equal(embedstore.duplicates(path, feature), expected)


def test_exact_copies_reach_one_and_zeros_have_no_twin(path, tmp_path, monkeypatch):
    values = np.random.default_rng(0).normal(size=(50, 768)).astype("float32")
    found = embedstore.duplicates(store_of(path, np.concatenate([values, values, values * 0])), "v", 1)
    assert found["row"].tolist() == [row + shift for row in range(50) for shift in (0, 50)]

    monkeypatch.setattr(registry, "FEATURES", registry.FEATURES.copy())
    embedstore.register_encoder("letters", lambda captions: [[len(caption)] for caption in captions])
    embedstore.embed(pd.DataFrame({"caption": ["", "a dog"] * 2}), tmp_path / "n.zarr", "letters", progress=False)
    assert embedstore.duplicates(tmp_path / "n.zarr", "letters")["row"].tolist() == [1, 3]


def test_across_and_the_command(path):
    split = ["train", "train", "train", "test", "test", None, "test", "", "test"]
    store = store_of(path, np.eye(5)[[0, 0, 1, 1, 2, 2, 3, 3, 4]], split=split)
    assert embedstore.duplicates(store, "v", across="split").to_numpy().tolist() == [[2, 1], [3, 1]]
    done = CliRunner().invoke(commands, ["duplicates", str(path), "-f", "v", "--across", "split", "--save", "twin"])
    assert done.stdout.split() == ["row,cluster,id,split,twin", "2,1,2,train,1", "3,1,3,test,1"]
    assert "2 of 9 rows are in 1 cluster " in done.stderr
    assert embedstore.open(path).rows["twin"].tolist() == [0, 0, 1, 1, 2, 2, 3, 3, 4]

    store.add("distinct", np.eye(9))
    done = CliRunner().invoke(commands, ["duplicates", str(path), "-f", "distinct", "--across", "split"])
    assert done.stdout.split() == ["row,cluster,id,split,twin"]


@pytest.mark.slow
def test_saved_clusters_stop_a_leak(tmp_path):
    random = np.random.default_rng(0)
    values, labels = random.normal(size=(60, 100)).repeat(4, axis=0), random.choice(["a", "b"], 60).repeat(4)
    store = store_of(tmp_path / "x.zarr", values, label=labels)
    embedstore.duplicates(store, "v", save="cluster")
    leaky, grouped = (
        judges.evaluate(store, "v", KNeighborsClassifier(1), group=group, trials=4).results[0]["balanced_accuracy"]
        for group in ("id", "cluster")
    )
    assert leaky > 0.9 > 0.7 > grouped


def test_bad_arguments_change_nothing(path):
    store = store_of(path, np.ones((3, 2)))
    for arguments, message in [
        ({"threshold": 98}, "at most 1"),
        ({"threshold": float("nan")}, "at most 1"),
        ({"across": "split"}, "no column 'split'"),
        ({"save": "id"}, "has a column 'id'"),
    ]:
        with pytest.raises(InputError, match=message):
            embedstore.duplicates(store, "v", **arguments)
    with pytest.raises(InputError, match="read-only"):
        embedstore.duplicates(embedstore.open(path), "v", save="cluster")
    assert embedstore.open(path).rows.to_dict("list") == {"id": [0, 1, 2]}
    embedstore.duplicates(path, "v", save="id", overwrite=True)
    assert embedstore.open(path).rows["id"].tolist() == [0, 0, 0]


@pytest.mark.slow
@pytest.mark.parametrize(("threshold", "memory"), [(0.98, "1GB"), (0.8, "1MB")])
def test_the_index_finds_nearly_all_pairs_and_no_others(tmp_path, monkeypatch, threshold, memory):
    monkeypatch.setattr(twins, "EXACT_ROWS", 1000)
    values, pairs = planted(8000, 96, threshold, topics=0)
    found = embedstore.duplicates(store_of(tmp_path / "x.zarr", values), "v", threshold, memory=memory)
    assert recall(found, pairs) >= 0.95
    assert set(found["row"]) <= set(pairs.ravel())


@pytest.mark.slow
@pytest.mark.skipif(not (DATA / "coco").exists(), reason="needs the real photos")
def test_resized_and_recompressed_photos(tmp_path):
    for number, file in enumerate(sorted((DATA / "coco" / "images").iterdir())[:12]):
        with Image.open(file) as photo:
            photo.save(tmp_path / f"{number:02}.png")
            photo.resize((photo.width * 3 // 4, photo.height * 3 // 4)).save(tmp_path / f"{number:02}b.jpg", quality=80)
    embedstore.embed(tmp_path, tmp_path / "x.zarr", "resnet18", progress=False)
    found = embedstore.duplicates(tmp_path / "x.zarr", "resnet18")
    assert found.to_numpy().tolist() == [[row, row // 2] for row in range(24)]
    printed = CliRunner().invoke(commands, ["duplicates", str(tmp_path / "x.zarr"), "-f", "resnet18"])
    assert "24 of 24 rows are in 12 clusters" in printed.stderr


@pytest.mark.slow
def test_texts_that_differ_in_meaning_stay_apart(tmp_path):
    captions = [
        "A dog chases a cat in the garden.",
        "A cat chases a dog in a garden.",
        "a dog chases a cat in the garden",
    ]
    store = embedstore.embed(pd.DataFrame({"caption": captions}), tmp_path / "x.zarr", "sentence", progress=False)
    assert embedstore.duplicates(store, "sentence")["row"].tolist() == [0, 2]
    assert len(embedstore.duplicates(store, "sentence", 0.95)) == 3


@pytest.mark.slow
def test_near_equal_rows_are_listed_once(tmp_path, monkeypatch):
    monkeypatch.setattr(twins, "EXACT_ROWS", 100)
    monkeypatch.setattr(twins, "_TILE", 128)
    random = np.random.default_rng(0)
    values = 1 + random.normal(size=(2000, 12)) * np.where(random.random((2000, 1)) < 0.05, 1, 0.01)
    store = store_of(tmp_path / "x.zarr", values)
    assert sum(map(len, twins.cells(store["v"], 0.98, 10**6))) < 8 * len(values)
    pd.testing.assert_frame_equal(embedstore.duplicates(store, "v"), single_linkage(values, 0.98))
