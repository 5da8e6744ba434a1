import io
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from PIL import Image
from sklearn.metrics.pairwise import cosine_similarity

import embedstore
from embedstore import InputError
from embedstore._arrays.lazy import whole_rows
from embedstore.similarity import _search as nearest
from embedstore.store import _writer as writer
from embedstore_cli.main import commands
from tests import fakes

VALUES = np.random.default_rng(0).normal(size=(500, 12)) * np.random.default_rng(1).lognormal(size=(500, 1))


@pytest.fixture
def store(path, monkeypatch):
    monkeypatch.setattr(writer, "BLOCK_BYTES", 3000)
    monkeypatch.setattr(nearest, "_TILE", 100)
    monkeypatch.setattr(whole_rows, "__defaults__", (2000,))
    store = embedstore.create(path, pd.DataFrame({"id": [f"={row}+1" for row in range(len(VALUES))]}))
    store.add("v", VALUES)
    return store


def assert_nearest(found, queries, values, k):
    cosines = cosine_similarity(*(np.reshape(side, (len(side), -1)).astype(float) for side in (queries, values)))
    assert list(found) == ["query", "row", "similarity"]
    assert found["query"].tolist() == np.repeat(range(len(queries)), k).tolist()
    assert not found.duplicated(["query", "row"]).any()
    np.testing.assert_allclose(found["similarity"], cosines[found["query"], found["row"]], atol=1e-5)
    np.testing.assert_allclose(found["similarity"], -np.sort(-cosines)[:, :k].ravel(), atol=1e-5)


@pytest.mark.parametrize("k", [1, 7, 100, 600])
def test_equals_scikit_learn(store, k):
    queries = np.random.default_rng(2).normal(size=(9, 12))
    assert_nearest(embedstore.search(store.path, "v", queries, k), queries, VALUES, min(k, 500))


def test_any_type_shape_and_magnitude(store):
    arrays = {"half": VALUES.astype("float16"), "bytes": VALUES.clip(-9, 9).astype("int8").reshape(-1, 3, 4) | 1}
    for name, values in arrays.items():
        store.add(name, values)
        assert_nearest(embedstore.search(store, name, values[5], 4), values[5:6], values, 4)
    store.add("extreme", VALUES * 10.0 ** np.linspace(-200, 200, 500)[:, None])
    assert_nearest(embedstore.search(store, "extreme", [0, 499], 4), VALUES[[0, 499]], VALUES, 4)


def test_ties_go_by_row_and_zeros_score_zero(store):
    store.add("ties", np.tile([[0, 0], [2, 0], [-1, 0], [0, 3]], (125, 1)))
    assert embedstore.search(store, "ties", 9, 3)["row"].tolist() == [1, 5, 9]
    assert embedstore.search(store, "ties", 1, 126).iloc[-1].tolist() == [0, 0, 0]
    with pytest.raises(InputError, match="Query 1 is all zeros"):
        embedstore.search(store, "ties", [1, 0, 2])


@pytest.mark.parametrize("feature", ["fake-mean", "fake", "fake+fake-mean"])
def test_texts_are_encoded_as_the_feature_was(path, small_blocks, feature):
    rows = fakes.table(60)
    embedstore.embed(rows, path, ["fake", "fake-mean"], progress=False)
    values = embedstore.open(path)[feature][:]
    found = embedstore.search(path, feature, [rows["caption"][1].upper() + ".", rows["caption"][8]], 5)
    assert_nearest(found, values[[1, 8]], values, 5)


@pytest.mark.parametrize(
    ("queries", "message"),
    [
        (500, "from 0 to 499, not 500"),
        (-1, "from 0 to 499, not -1"),
        (np.ones((2, 5)), r"shape \(2, 5\), and a row of 'v' has \(12,\)"),
        (np.full(12, np.nan), "Query 0 holds NaN"),
        ([[1.0], [1.0, 2.0]], "differ in length"),
        ([], "one or more"),
        (None, "one or more"),
        ({"caption": "a dog"}, "not a dict"),
        ("a dog", "'v' is an added array"),
        ("absent.jpg", "no photo absent.jpg"),
        (["a dog", "dog.jpg"], "both texts and photos"),
    ],
)
def test_bad_queries(store, queries, message):
    with pytest.raises(InputError, match=message):
        embedstore.search(store, "v", queries)


def test_queries_from_a_generator_or_a_column_of_vectors(store):
    vectors = store["v"][:]
    for queries in (iter(vectors[:3]), pd.Series(list(vectors[:3]))):
        assert_nearest(embedstore.search(store, "v", queries, 4), vectors[:3], vectors, 4)
    with pytest.raises(InputError, match="given by its name"):
        embedstore.search(store, ["v"], 0)


@pytest.fixture
def photos(tmp_path):
    (tmp_path / "photos").mkdir()
    for number, pixels in enumerate(np.random.default_rng(0).integers(0, 256, (6, 3, 3, 3), np.uint8)):
        Image.fromarray(pixels).resize((40, 40)).save(tmp_path / "photos" / f"{number}.png")
    return tmp_path / "photos"


def test_the_command(store, photos, monkeypatch):
    def run(*arguments):
        return CliRunner().invoke(commands, ["search", *map(str, arguments)])

    printed = pd.read_csv(io.StringIO(run(store.path, "-f", "v", "--row", 3, "--row", 4, "-k", 2).stdout))
    assert printed["row"].tolist() == embedstore.search(store, "v", [3, 4], 2)["row"].tolist()
    assert printed["id"].tolist() == [f"'={row}+1" for row in printed["row"]]
    assert "Give one of" in run(store.path, "-f", "v").stderr

    monkeypatch.chdir(photos)
    embedstore.embed(photos, "../photos.zarr", "fake-photo", progress=False)
    assert run("../photos.zarr", "-f", "fake-photo", "--image", "4.png").stdout.split()[1] == "0,4,1.0,4.png"
    assert "embed and search siglip-image" in str(
        run("../photos.zarr", "-f", "fake-photo", "--text", "4.png").exception
    )


@pytest.mark.slow
def test_one_tower_searches_the_other(photos, tmp_path):
    from tests import models

    model, captions = models.random_siglip(tmp_path / "siglip"), [f"{number} red dogs" for number in range(6)]
    image, text = (f"siglip-{tower}:model={model}" for tower in ("image", "text"))
    rows = pd.DataFrame({"image": sorted(map(str, photos.iterdir())), "caption": captions})
    embedstore.embed(rows, tmp_path / "both.zarr", [image, text], progress=False)
    store = embedstore.open(tmp_path / "both.zarr")
    assert_nearest(embedstore.search(store, image, captions[2], 3), store[text][2:3], store[image][:], 3)
    assert_nearest(embedstore.search(store, text, photos / "1.png", 3), store[image][1:2], store[text][:], 3)


@pytest.mark.slow
def test_a_text_gets_the_prompt_for_queries(tmp_path):
    from sentence_transformers import SentenceTransformer

    from tests import models

    bert = models.random_bert(tmp_path / "bert", hidden_size=24, num_hidden_layers=1, num_attention_heads=2)
    prompts = {"query": "Find a+b: ", "document": "Text: "}
    folder, e5 = models.sentence_model(tmp_path / "model", bert, prompts=prompts), "intfloat/e5-small-v2"
    named, plain = (SentenceTransformer(str(model), device="cpu") for model in (folder, e5))
    text, rows = ["what do dogs eat"], pd.DataFrame({"caption": ["Dogs eat meat.", "A red bus.", "Cats sleep."]})
    expected = {
        f"sentence:model={folder},prompt-name=document": named.encode_query(text),
        f"sentence:model={e5},prompt=passage: ": plain.encode(text, prompt="query: "),
        f"sentence:model={e5}": plain.encode(text),
    }
    store = embedstore.embed(rows, tmp_path / "x.zarr", [*expected], progress=False)
    expected["+".join(expected)] = np.hstack([*expected.values()])
    for feature, query in expected.items():
        assert_nearest(embedstore.search(store, feature, text, 3), query, store[feature][:], 3)


@pytest.mark.slow
def test_rows_need_no_torch(tmp_path):
    code = """
import sys, embedstore, pandas as pd
store = embedstore.create("x.zarr", pd.DataFrame({"id": [1, 2]}))
store.add("v", [[1.0, 2.0], [2.0, 4.0]])
assert len(embedstore.search(store, "v", 0)) == len(embedstore.duplicates(store, "v")) == len([*store.batches("v", 1)])
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)


def test_whole_numbers_that_could_be_a_vector_are_rows_with_a_warning(store):
    store.add("flat", VALUES[:, :3].astype("float32"))
    with pytest.warns(UserWarning, match="taken as 3 row numbers"):
        assert embedstore.search(store, "flat", [1, 0, 0], 1)["row"].tolist() == [1, 0, 0]


def test_where_limits_what_is_found_and_not_the_query(tmp_path):
    store = embedstore.create(tmp_path / "x.zarr", pd.DataFrame({"split": ["test", "train", "test", "train"]}))
    store.add("v", [[1.0, 0.0], [0.0, 1.0], [1.0, 0.1], [1.0, 1.0]])
    for where in ("split!=test", np.array([False, True, False, True])):
        assert embedstore.search(store, "v", 0, where=where)["row"].tolist() == [3, 1]
