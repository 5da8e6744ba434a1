"""References, results files and photos, from the command line into one store."""

import json
from itertools import permutations

import pandas as pd
import pytest
from click.testing import CliRunner
from PIL import Image

import embedstore
from embedstore import InputError
from embedstore_cli.main import commands
from tests import fakes  # noqa: F401
from tests.test_docs import run_examples

pytestmark = pytest.mark.slow

NAMES = {number: f"COCO_val2014_{number:012}.jpg" for number in (7, 42, 99)}
FLAGS = [("--human", "coco=refs.json"), ("--machine", "blip.json"), ("--machine", "ofa=strings.json")]


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    documents = {
        "refs": {
            "images": [{"id": number, "file_name": name} for number, name in NAMES.items()],
            "annotations": [{"image_id": number, "caption": f"human {number}"} for number in NAMES],
        },
        "blip": [{"image_id": number, "caption": f"machine {number}"} for number in (42, 7)],
        "strings": [{"image_id": f"{number:06}", "caption": f"machine {number}"} for number in (99, 42)],
    }
    for name, document in documents.items():
        (tmp_path / f"{name}.json").write_text(json.dumps(document))
    (tmp_path / "photos").mkdir()
    for number in NAMES:
        Image.new("RGB", (3, 3), (number, 0, 0)).save(tmp_path / f"photos/{number:012}.jpg", "png")


def embed(*arguments):
    done = CliRunner().invoke(commands, ["embed", "-o", "s.zarr", *arguments], catch_exceptions=False)
    assert done.exit_code == 0, done.stderr
    return done


@pytest.mark.parametrize("runs", [[sum(FLAGS, ())], *list(permutations(FLAGS))[::5]])
def test_one_store_whatever_the_order_of_the_runs(runs):
    for flags in [*runs, runs[0]]:
        embed(*flags, "-f", "fake-photo", "--images", "photos")
    store = embedstore.open("s.zarr")
    numbers = [int(caption.split()[1]) for caption in store.rows.caption]
    assert store.rows.image.tolist() == [NAMES[number] for number in numbers]
    assert store["fake-photo"][:][:, 0].tolist() == numbers
    assert store.rows.value_counts(["label", "source"]).to_dict() == {
        ("human", "coco"): 3,
        ("machine", "blip"): 2,
        ("machine", "ofa"): 2,
    }


def test_coverage_is_shown_before_anything_is_written(tmp_path):
    said = " ".join(embed(*sum(FLAGS, ()), "-f", "fake", "--dry-run").stdout.split())
    assert "3 sources cover 3 images, 1 in common: source images rows coco 3 3 blip 2 2" in said
    assert not (tmp_path / "s.zarr").exists()
    embed(*sum(FLAGS, ()), "-f", "fake", "--common-images")
    assert embedstore.open("s.zarr").rows.image.tolist() == [NAMES[42]] * 3


def test_flags_name_columns_and_labels(tmp_path):
    (tmp_path / "t.csv").write_text("Bild;Satz;KI;von\n7;собака;1;git\n7;кот;0;ann\n", "cp1251")
    flags = "--image-column Bild --caption-column Satz --label-column KI --source-column von --machine-label 1"
    embed("t.csv", "-f", "fake", "--encoding", "cp1251", *flags.split())
    embed("--machine", "lines=" + str(lines(tmp_path)), "-f", "fake")
    assert embedstore.open("s.zarr").rows.to_numpy().tolist() == [
        ["7", "собака", "machine", "git"],
        ["7", "кот", "human", "ann"],
        ["", "a dog", "machine", "lines"],
    ]


def lines(folder):
    (folder / "l.txt").write_text("a dog\n")
    return folder / "l.txt"


def test_an_id_in_the_store_does_not_join_two_photos():
    for name in ("1", "a/1.jpg", "b/1.jpg"):
        store = embedstore.embed(pd.DataFrame({"image": [name], "caption": name}), "s.zarr", "fake")
    assert store.rows.image.tolist() == ["a/1.jpg", "a/1.jpg", "b/1.jpg"]
    with pytest.raises(InputError, match="may be different photos"):
        embedstore.embed(pd.DataFrame({"image": [1], "caption": "new"}), "s.zarr", "fake")


@pytest.mark.parametrize(
    "tables",
    [
        [pd.DataFrame({"image_id": ["1"], "caption": "a", "model": "x"})],
        [pd.DataFrame({"image": [name], "caption": "a"}) for name in ("1", "1.jpg")],
    ],
)
def test_a_store_that_took_its_files_literally_gains_no_rows_from_them(tables):
    rows = embedstore.create("s.zarr", pd.concat(tables)).rows
    pd.testing.assert_frame_equal(embedstore.embed(tables, "s.zarr", "fake").rows, rows)


@pytest.mark.parametrize(("stored", "given"), [("caf\u00e9", "cafe\u0301"), ("cafe\u0301", "caf\u00e9")])
def test_accents_composed_the_other_way_add_no_rows(stored, given):
    for word in (stored, given):
        store = embedstore.embed(
            pd.DataFrame({"image": [f"{word}.jpg"], "caption": word, "source": word}), "s.zarr", "fake"
        )
    assert store.rows.to_numpy().tolist() == [[f"{stored}.jpg", stored, stored]]


def test_a_store_that_kept_a_formulas_quote_gains_no_row(tmp_path):
    embedstore.create("s.zarr", pd.DataFrame({"caption": ["'-a dog"]}))
    (tmp_path / "t.csv").write_bytes(b"caption\r\n'-a dog\r\n")
    assert embedstore.embed("t.csv", "s.zarr", "fake").rows.caption.tolist() == ["'-a dog"]


def test_a_store_without_images_takes_a_table_with_ids():
    embedstore.create("s.zarr", pd.DataFrame({"caption": ["a"]}))
    assert embedstore.embed("blip.json", "s.zarr", "fake").rows.image_id.tolist()[1:] == [42, 7]


def test_two_files_of_one_name_do_not_become_one_source_in_two_commands(tmp_path):
    embed("--machine", "blip.json", "-f", "fake")
    (tmp_path / "photos/blip.json").write_text(json.dumps([{"image_id": 7, "caption": "another model"}]))
    with pytest.raises(InputError, match="source 'blip', which the store has with other captions"):
        embedstore.embed([], "s.zarr", "fake", machine="photos/blip.json")
    assert len(embedstore.embed([], "s.zarr", "fake", machine="blip=photos/blip.json")) == 3


def test_sources_that_share_no_image_show_how_they_name_them(tmp_path):
    (tmp_path / "t.csv").write_text(f"image,caption\n/data/{NAMES[7]},a\n")
    said = embed("--human", "refs.json", "--machine", "t.csv", "-f", "fake", "--dry-run").stdout
    assert f"No two share an image. Check that they name images alike: '{NAMES[7]}' in 'refs', '/data/" in said


def test_a_bare_folder_is_its_own_place_for_photos():
    assert embedstore.embed("photos", "s.zarr", "fake-photo")["fake-photo"][:][:, 0].tolist() == list(NAMES)


def test_the_examples_of_the_page_run():
    assert len(run_examples("data.md")["rows"]) == 2
