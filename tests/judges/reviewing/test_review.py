import io
import shutil

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from PIL import Image

import embedstore
import judges
from embedstore import InputError
from embedstore_cli.main import commands

MARKUP = '</script><img src=x onerror="document.title=1">{{ 7 * 7 }} <!-- & "ü",\n' + "w" * 200
CLASSES = np.repeat(["common", "rare", "rarer"], [240, 45, 15])


def blobs(path, labels, gap=6, **columns):
    """A store whose rows lie in three blobs, by `CLASSES`."""
    store = embedstore.create(path / "s.zarr", pd.DataFrame({"topic": labels, **columns}))
    store.add("x", gap * np.eye(8)[pd.factorize(CLASSES)[0]] + np.random.default_rng(0).normal(size=(300, 8)))
    return store


def test_planted_labels_are_found_with_their_true_class(tmp_path):
    planted, labels = [3, 100, 250, 299], CLASSES.astype(object)
    labels[planted], labels[10:30] = ["rare", "rarer", "common", "rare"], None
    store = blobs(tmp_path, labels, note=range(300))
    found = judges.review(store, target="topic", wrong=4)
    assert list(found) == ["row", "note", "topic", "suggestion"] and sorted(found["row"]) == planted
    assert found["topic"].tolist() == labels[found["row"]].tolist()
    assert found["suggestion"].tolist() == CLASSES[found["row"]].tolist()
    assert judges.review(store, target="topic", wrong=2, where="note>200")["row"].sort_values().tolist() == planted[2:]
    assert len(judges.review(store, target="topic", wrong=1000)) == 280


def test_a_large_store_is_ranked_from_a_sample_of_it(tmp_path, monkeypatch):
    monkeypatch.setattr("judges.reviewing._picking._TRAINING_ROWS", 10)
    labels, planted = pd.factorize(CLASSES)[0], np.arange(0, 240, 24)
    labels[planted] = 1
    found = judges.review(blobs(tmp_path, labels), "x", target="topic", wrong=10)
    assert sorted(found["row"]) == planted.tolist() and found["suggestion"].tolist() == [0] * 10


def test_a_mistyped_class_comes_first(tmp_path):
    labels = CLASSES.astype(object)
    labels[250] = "raer"
    found = judges.review(blobs(tmp_path, labels), target="topic", wrong=1)
    assert found.iloc[0].tolist() == [250, "raer", "rare"]


def test_without_labels_the_rows_spread_over_the_data(tmp_path):
    found = judges.review(blobs(tmp_path, [""] * 300, gap=20), target="new", next=3)
    assert sorted(CLASSES[found["row"]]) == ["common", "rare", "rarer"]
    assert found[["new", "suggestion"]].isna().all(axis=None)


def test_the_next_rows_are_unlabelled_and_favour_rare_classes(tmp_path):
    known = np.isin(np.arange(300), [*range(30), 240, 241, 290])
    split = np.where(np.arange(300) % 7 == 5, "test", "train")
    store = blobs(tmp_path, np.where(known, CLASSES, ""), gap=4, split=split)
    rows = judges.review(store, target="topic", next=20)["row"]
    assert rows.nunique() == 20 and not known[rows].any() and set(split[rows]) == {"train"}
    assert np.mean(CLASSES[rows] != "common") > 0.35  # a random fifth would be
    assert judges.review(store, target="topic", next=20)["row"].equals(rows)
    assert sorted(judges.review(store, target="topic", next=999)["row"]) == [
        *np.flatnonzero(~known & (split == "train"))
    ]


@pytest.mark.parametrize(("column", "split"), [("split", None), ("side", "side")])
def test_held_out_rows_are_offered_only_if_the_split_is_ignored(tmp_path, column, split):
    store = blobs(tmp_path, [""] * 300, **{column: ["train", "val", "test"] * 100})
    assert sorted(judges.review(store, target="topic", next=300, split=split)["row"]) == list(range(0, 300, 3))
    assert len(judges.review(store, target="topic", next=300, split="none")) == 300


def test_a_stored_class_is_offered_once_however_it_is_named(tmp_path):
    store = blobs(tmp_path, [0.0, 1.0, np.nan] * 100)
    judges.review(store, target="topic", next=2, classes="1,0,2,", page=tmp_path / "p.html")
    assert '"classes": ["1.0", "0.0", "2"]' in (tmp_path / "p.html").read_text()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "topic"}, "one of `next` and `wrong`"),
        ({"target": "topic", "next": 5}, "already"),
        ({"target": "topic", "wrong": 0}, "whole number"),
        ({"target": "topci", "wrong": 5}, "no column 'topci'"),
        ({"target": "topic", "wrong": 5, "images": "no/such/folder"}, "no image folder"),
        ({"target": "blank", "wrong": 5}, "two classes"),
        ({"target": "price", "wrong": 5}, "one class for each row"),
    ],
)
def test_what_cannot_be_reviewed_is_refused(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        judges.review(blobs(tmp_path, CLASSES, blank=None, price=np.arange(300) / 7), **options)


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_a_file_with_labels_that_are_not_stored_yet_is_not_replaced(tmp_path, encoding):
    store, file = blobs(tmp_path, np.where(np.arange(300) % 10, "", CLASSES)), tmp_path / "next.csv"
    judges.review(store, target="topic", next=9, output=file)
    found = judges.review(store, target="topic", next=5, output=file)  # nobody has touched the first file
    found.assign(topic="café").to_csv(file, index=False, encoding=encoding)
    edited = file.read_bytes()
    with pytest.raises(InputError, match="holds labels that the store lacks"):
        judges.review(store, target="topic", next=5, output=file)
    assert file.read_bytes() == edited

    embedstore.label(store, file, encoding=encoding)
    found.assign(topic="café").to_csv(file, index=False)
    following = judges.review(store, target="topic", next=5, output=file)
    assert pd.read_csv(file)["row"].tolist() == following["row"].tolist() != found["row"].tolist()


def test_a_suggestion_never_becomes_a_label(tmp_path):
    known = np.arange(300) % 10 == 0
    store, file = blobs(tmp_path, np.where(known, CLASSES, "")), tmp_path / "next.csv"

    def run(*words):
        assert CliRunner().invoke(commands, [*map(str, words)], catch_exceptions=False).exit_code == 0

    run("review", store.path, "--target", "topic", "--next", 5, "-o", file)
    found = pd.read_csv(file)
    assert found["suggestion"].notna().all()
    found.assign(topic=["mine", *[""] * 4]).to_csv(file, sep=";", index=False, encoding="utf-8-sig")
    run("label", store.path, file)
    expected = store.rows
    expected.loc[found["row"][0], "topic"] = "mine"
    assert embedstore.open(store.path).rows.to_dict("list") == expected.to_dict("list")


@pytest.mark.slow
def test_classes_are_suggested_from_their_names_by_the_real_model(tmp_path):
    rows = pd.DataFrame({"caption": ["a bowl of noodle soup", "two teams play football", "pizza with olives"]})
    store = embedstore.embed(rows, tmp_path / "s.zarr", "sentence", progress=False)
    found = judges.review(store, target="topic", next=3, classes=["food", "sport"]).sort_values("row")
    assert found["suggestion"].tolist() == ["food", "sport", "food"]


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on the PATH")
@pytest.mark.parametrize("width", [340, 1300])
def test_the_page_in_a_browser(tmp_path, width):
    from playwright.sync_api import sync_playwright

    Image.new("RGB", (600, 300), "red").save(tmp_path / "0.jpg")
    labels = np.where(np.arange(300) % 10 == 0, np.where(CLASSES == "rare", "=<b>1</b>", CLASSES), "")
    store = blobs(tmp_path, labels, caption=[f"={MARKUP}{n}" for n in range(300)], image="0.jpg")
    files = {"output": tmp_path / "next.csv", "page": tmp_path / "next.html", "images": tmp_path}
    found = judges.review(store, target="topic", next=4, **files)
    with sync_playwright() as driver:
        quiet = ["--disable-quic", "--disable-background-networking", "--disable-component-update"]
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"), args=quiet)
        page, events = browser.new_page(viewport={"width": width, "height": 700}), []
        page.on("pageerror", lambda error: events.append(error))
        page.on("request", lambda request: request.url.startswith("http") and events.append(request.url))
        page.goto(files["page"].as_uri())

        def saved():
            with page.expect_download() as download:
                page.click("#save")
            return download.value.path().read_bytes()

        assert page.locator(".caption").all_text_contents() == found["caption"].tolist()
        assert page.evaluate("[...document.images].map(image => image.naturalWidth)") == [280] * 4
        assert page.evaluate("document.documentElement.scrollWidth") <= width and not page.locator("b").count()
        assert saved() == files["output"].read_bytes()

        page.keyboard.press("1")
        page.locator(".card").nth(1).get_by_text("common").last.click()
        page.fill("#name", '+new, "2"')
        page.keyboard.press("Enter")
        for key in ("4", "2", "Backspace"):
            page.keyboard.press(key)
        page.reload()
        assert page.inner_text("#count") == "3 of 4 picked" and not events
        page.screenshot(path=tmp_path / "page.png")
        (tmp_path / "saved.csv").write_bytes(data := saved())
        browser.close()
    assert pd.read_csv(io.BytesIO(data))["topic"].fillna("").tolist() == ["'=<b>1</b>", "common", '\'+new, "2"', ""]
    embedstore.label(store.path, tmp_path / "saved.csv")
    after = embedstore.open(store.path).rows
    assert after["topic"][found["row"]].tolist() == ["=<b>1</b>", "common", '+new, "2"', ""]
    assert after.drop(columns="topic").equals(store.rows.drop(columns="topic"))
