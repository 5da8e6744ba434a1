import numpy as np
import pytest
from PIL import Image
from sklearn.metrics import balanced_accuracy_score

import embedstore
from judges import evaluate
from tests.judges.samples import make_rows, make_store, make_values


def marked(result):
    return {cell["feature"]: cell["shortcuts"] for cell in result.results}


def by_rule(result, says_machine):
    trials = result.predictions.groupby("trial")
    return np.mean([balanced_accuracy_score(rows["label"] == "machine", says_machine(rows)) for _, rows in trials])


def test_an_honest_score_gets_no_warning(store):
    result = evaluate(store, "narrow", "naive-bayes")
    assert not result.warnings and result.shortcuts["photo_ceiling"]["balanced_accuracy"] == 0.5


@pytest.mark.parametrize(("share", "expected"), [(0.8, ["length"]), (0.2, [])])
def test_length_is_marked_only_where_it_gets_most_of_the_way(tmp_path, share, expected):
    rows = make_rows()
    wordy = (rows["label"] == "human") & (np.random.default_rng(0).random(len(rows)) < share)
    rows["caption"] = np.where(wordy, "a dog on a long lead", "a dog")
    noise = make_values(rows, (4,), gap=0)[:, 2:]
    store = make_store(tmp_path / "s.zarr", rows, x=make_values(rows, (4,)), noise=noise)
    result = evaluate(store, judges="naive-bayes")
    figure = by_rule(result, lambda rows: rows["caption"] == "a dog")
    assert result.shortcuts["length"]["balanced_accuracy"] == pytest.approx(figure)
    assert marked(result) == {"x": expected, "noise": []}
    assert (f"Warning: Length alone (the numbers of words and characters) scores {figure:.3f}" in str(result)) == bool(
        expected
    )


@pytest.mark.slow
def test_formatting_is_marked_only_on_features_that_could_see_it(tmp_path):
    rows = make_rows(20)
    rows["caption"] = np.where(rows["label"] == "human", "A cat.", "a dog")
    embedstore.embed(rows, tmp_path / "s.zarr", ["fake-mean", "fake-mean:name=raw,normalise=false"], progress=False)
    store = embedstore.open(tmp_path / "s.zarr", "r+")
    store.add("mine", make_values(rows, (4,)))
    for name in ("fake-mean", "raw"):
        embedstore.reduce(store.path, name, dims=[1], progress=False)
    result = evaluate(store.path, ["fake-mean", "fake-mean@1", "raw", "raw@1", "mine"], "naive-bayes", trials=4)
    assert all(cell["balanced_accuracy"] > 0.8 for cell in result.results)
    assert [name for name, found in marked(result).items() if found == ["formatting"]] == ["raw", "raw@1", "mine"]
    assert len(result.warnings) == 1 and "scores 1.000" in result.warnings[0]


@pytest.mark.slow
def test_the_photo_is_marked_where_the_mix_of_labels_differs(tmp_path):
    rows = make_rows(40).assign(image=lambda rows: rows["image"].str.replace("jpg", "png"))
    rows.loc[100:, "label"] = "machine"  # humans described only the dark photos
    rows["caption"] = np.where(rows["label"] == "human", "a cat", "a dog")
    for number in range(40):
        Image.new("RGB", (8, 8), (number + 200 * (number >= 20),) * 3).save(tmp_path / f"{number}.png")
    embedstore.embed(rows, tmp_path / "s.zarr", ["fake-mean", "fake-photo"], images=[tmp_path], progress=False)
    store = embedstore.open(tmp_path / "s.zarr", "r+")
    store.add("mine", store["fake-photo"])

    result = evaluate(store, ["fake-mean", "fake-photo"], "naive-bayes", trials=4)
    figure = by_rule(result, lambda rows: rows["row"] >= 100)
    assert marked(result) == {"fake-mean": [], "fake-photo": ["photo"]}
    assert f"the photo alone scores {figure:.3f}" in result.warnings[0]
    unknown = evaluate(store, "mine", "naive-bayes", trials=4)
    assert f"could score up to {figure:.3f}" in unknown.warnings[0]


@pytest.mark.slow
@pytest.mark.parametrize("captions", [False, True])
def test_a_probe_of_photos_hears_nothing_of_shortcuts_or_machines(tmp_path, captions):
    rows = make_rows(40)
    values = make_values(rows, (4,), gap=5)
    rows = rows.assign(image=rows.index.astype(str), folder=np.where(rows["label"] == "human", "cat", "pizza"))
    store = make_store(tmp_path / "s.zarr", rows[["image", "folder"] + ["caption"] * captions], x=values)
    result = evaluate(store, "x", "naive-bayes", target="folder", report=tmp_path / "r.html")
    text = str(result) + (tmp_path / "r.html").read_text().partition("<body>")[2].replace("figcaption", "")
    assert result.results[0]["balanced_accuracy"] > 0.95 and not result.warnings
    assert not any(word in text.lower() for word in ["machine", "human", "generator", "the photo at"])
    assert captions or not any(word in text.lower() for word in ["caption", "shortcut"])
