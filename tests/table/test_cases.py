"""Files that imitate public bug reports and public data sets, each with others of its kind."""

import json

import numpy as np
import pandas as pd
import pytest
from PIL import Image, PngImagePlugin

from embedstore import InputError, read_table
from embedstore.photos._photos import find_photo, thumbnail
from embedstore.table._diagnostics import table_warnings
from embedstore.table._reading import find_shards
from tests.table.samples import CASES, load_table, read_chunks

CAT, TRAM = "A grey cat sleeps on a sofa.", "A red tram crosses a bridge."
NAPS, STONE = "A cat naps on the couch.", "A tram on a stone bridge."


@pytest.fixture
def read(tmp_path):
    def run(name, content, **columns):
        (tmp_path / name).write_text(content if isinstance(content, str) else json.dumps(content), "utf-8")
        return read_table(tmp_path / name, columns=columns).to_dict("list")

    return run


@pytest.mark.parametrize(
    ("file", "columns", "first_image", "captions"),
    [
        ("stray-quotes/ids.tsv", {}, "1", ['"open all night sign', "a plain mug", 'a vinyl record, 12"', "a boat"]),
        ("stray-quotes/refused.tsv", {}, "http://example.com/a.jpg", ['"Blue Harbour" poster, framed', 'a 12" record']),
        (
            "id-space-caption/descriptions.txt",
            {},
            "1001_aa11bb22cc",
            ["grey cat sleeps on sofa", "cat naps on the couch", "red tram crosses bridge", "tram on stone bridge"],
        ),
        ("mturk-description/mturk.csv", {}, "http://example.com/a.jpg", [NAPS, STONE, "Two boys kick a ball."]),
        ("chat-json/llava.json", {}, "a.jpg", ["A cat naps on the couch."]),
        ("chat-json/llava.json", {"caption": "conversations"}, "a.jpg", ["A cat naps on the couch."]),
        ("chat-json/vg.json", {"caption": "regions.phrase", "image": "regions[].image_id"}, "1", ["a green clock"]),
        (
            "chat-json/labelstudio.json",
            {"caption": "annotations.0.result[*].value.text", "image": "data.captioning"},
            "/data/upload/1/ab-a.jpg",
            ["A cat."],
        ),
        ("headerless/id_tab.txt", {}, "SCAN_0001", [CAT, TRAM]),
        ("headerless/tokens.txt", {}, "a.jpg", ["A grey cat sleeps on a sofa .", "A cat naps ."]),
        ("headerless/val.en", {}, None, [CAT, TRAM]),
        ("sidecar-caption/photos", {}, "a.png", [NAPS, STONE]),
        ("sidecar-caption/both", {}, "a.png", [NAPS, STONE]),
        ("sidecar-caption/both", {"caption": "txt"}, "a.png", ["no humans, outdoors, day"] * 2),
    ],
)
def test_a_case_gives_its_rows(file, columns, first_image, captions):
    rows = read_table(CASES / file, columns=columns)
    assert (rows.get("image", [None])[0], rows.caption.tolist()) == (first_image, captions)
    chunks = (
        read_chunks(CASES / file, 1, columns=columns),
        read_chunks(find_shards(CASES / file)[0], 1, only=["caption"], columns=columns),
    )
    for tables in chunks:
        assert [table.rows.caption[0] for table in tables] == captions


@pytest.mark.parametrize(
    ("name", "content", "images"),
    [
        ("t.txt", "a.jpg a dog\nb.jpg a cat\n", ["a.jpg", "b.jpg"]),
        ("t.txt", "391895 a dog\n42 a cat\n522418 a cow\n", ["391895", "42", "522418"]),
        ("t.txt", "video10001 a dog\nvideo10002 a cat\n", ["video10001", "video10002"]),
        ("t.tsv", "abc\ta dog\nxyz\ta cat\n", ["abc", "xyz"]),
        ("t.tsv", "dQw4w9\ta dog\n9bZkp7\ta cat\nkJQPki\ta cow\n", ["dQw4w9", "9bZkp7", "kJQPki"]),
        ("t.csv", "IMG_0001,a dog\nIMG_0002,a cat\n", ["IMG_0001", "IMG_0002"]),
        ("t.txt", "1001_aa#0\ta dog\n1001_aa#1\ta cat\n", ["1001_aa"] * 2),
        ("t.tsv", "flickr30k_id\tcaption\n1\ta dog\n2\ta cat\n", None),
        ("t.csv", "coco_2017_id,text\n10001,a dog\n10002,a cat\n", None),
        ("t.dat", "id,text\n1,a dog\n2,a cat\n", None),
    ],
)
def test_an_id_before_a_caption_is_its_image(read, name, content, images):
    rows = read(name, content)
    assert (rows.get("image"), rows["caption"][:2]) == (images, ["a dog", "a cat"])


@pytest.mark.parametrize(
    "captions",
    [
        ["2 dogs play", "3 cats nap", "1950s car", "4x4 truck", "2019-2020 season", "1920x1080 wallpaper"],
        ["10000 people march", "20000 leagues", "1girl, solo", "007 poster"],
        ["[Untitled]", "[a dog] on a lawn", "['tis the season]", "(a dog)", "('Stop')"],
        ["a sign", "['open', 'closed']", "a door"],
    ],
)
def test_captions_that_start_with_a_number_or_a_bracket_stay(read, captions):
    assert read("t.txt", "\n".join(captions)) == {"caption": captions}


@pytest.mark.parametrize("write", [repr, json.dumps, lambda cell: repr(tuple(cell)), lambda cell: str(np.array(cell))])
def test_a_list_written_into_a_cell_gives_a_row_for_each(read, write):
    lists = [["a dog's bowl " * 9, 'a "café", \\ closed'], ["a 🐈", "two\nlines"]]
    text = pd.DataFrame({"image": [1, 2], "captions": map(write, lists)}).to_csv(index=False)
    rows = read("t.csv", text)
    assert (rows["image"], rows["caption"]) == (list("1122"), [*lists[0], *lists[1]])


def test_a_tsv_that_quotes_its_cells_is_still_unquoted(read):
    captions = ['"Blue" poster', "two\nlines", "a\ttab"]
    for some in (captions[:1], captions):
        assert read("t.tsv", pd.DataFrame({"n": 1, "text": some}).to_csv(sep="\t", index=False))["caption"] == some


def test_a_path_keeps_each_caption_with_its_image(read):
    records = [
        {"id": 1, "regions": [{"of": 5, "phrase": "a"}, {"of": 6}, {"of": 7, "phrase": "b"}]},
        {"id": 2, "regions": []},
    ]
    expected = {"image": ["5", "7"], "caption": ["a", "b"], "id": [1, 1]}
    assert read("t.json", records, caption="regions.phrase", image="regions.of") == expected
    assert read("t.json", {"all": records}, caption="all.regions.phrase", image="all.regions.of")["image"] == ["5", "7"]
    assert read("t.csv", pd.DataFrame(records).to_csv(index=False), caption="regions.phrase")["caption"] == ["a", "b"]
    with pytest.raises(InputError, match=r"has text at: regions.phrase. Give the path"):
        read("t.json", records)
    with pytest.raises(InputError, match=r"nothing at 'regions.text'.*regions.phrase"):
        read("t.json", records, caption="regions.text")


def test_a_chat_in_openais_layout(read):
    parts = [{"type": "image"}, {"type": "text", "text": "a dog"}]
    chat = [{"role": "user", "content": "Describe it."}, {"role": "assistant", "content": parts}]
    assert read("t.jsonl", {"images": ["1.jpg"], "messages": chat}) == {"image": ["1.jpg"], "caption": ["a dog"]}


def test_a_constant_caption_is_pointed_out(read):
    same = load_table(pd.DataFrame({"caption": ["Do it"] * 2}))
    assert any(line.startswith("Every row has the caption 'Do it'") for line in table_warnings(same))


def test_photos_without_metadata_and_caption_files_of_several_lines_are_pointed_out():
    with pytest.warns(UserWarning, match="The photos in test/ are left out"):
        assert read_table(CASES / "hf-split-dropped/data").image.tolist() == ["train/0.png"]
    with pytest.warns(UserWarning, match="Most .txt files in .* have several lines"):
        assert len(read_table(CASES / "sidecar-lines/photos")) == 2


def test_files_beside_the_photos_are_read_if_they_are_named(tmp_path):
    for name, content in {"a.jpg": "", "a.cap": CAT, "a.json": json.dumps({"blip": NAPS})}.items():
        (tmp_path / name).write_text(content)
    with pytest.raises(InputError, match="has no 'caption'"):
        load_table(tmp_path).require("caption", "surface")
    assert [read_table(tmp_path, columns={"caption": name}).caption[0] for name in ("cap", "blip")] == [CAT, NAPS]


def test_a_pngs_metadata_may_be_large(tmp_path):
    with Image.open(CASES / "png-big-metadata/photos/plain.png") as plain:
        assert thumbnail(find_photo("profile.png", [CASES / "png-big-metadata/photos"]), 999).size == plain.size
    for add in (PngImagePlugin.PngInfo.add_text, PngImagePlugin.PngInfo.add_itxt):
        add(text := PngImagePlugin.PngInfo(), "workflow", "a" * 3_000_000, zip=True)
        Image.new("RGB", (1, 1), (1, 2, 3)).save(tmp_path / "a.png", pnginfo=text)
        assert thumbnail(find_photo("a.png", [tmp_path]), 1).getpixel((0, 0)) == (1, 2, 3)


@pytest.mark.parametrize(
    ("photos", "expected"),
    [
        ("cat/1 dog/1", {"folder": ["cat", "dog"]}),
        ("bus/1 train/1", {"folder": ["bus", "train"]}),
        ("Test/cat/1 train/train/1", {"folder": ["cat", "train"], "split": ["test", "train"]}),
        ("Testing/a/1 Training/b/1", {"folder": ["a", "b"], "split": ["testing", "training"]}),
        ("cat/test/1 cat/train/1", {"folder": ["cat", "cat"], "split": ["test", "train"]}),
        ("pets/seg_test/cat/1 pets/seg_train/dog/1", {"folder": ["cat", "dog"], "split": ["test", "train"]}),
        ("train2017/1 val2017/1", {"split": ["train", "val"]}),
        ("extra/a/1 test/a/1 train/a/1", {"folder": ["a"] * 3, "split": ["extra", "test", "train"]}),
    ],
)
def test_folders_give_the_class_and_the_split(tmp_path, photos, expected):
    for photo in photos.split():
        (tmp_path / photo).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / f"{photo}.jpg").touch()
    assert read_table(tmp_path).drop(columns="image").to_dict("list") == expected


@pytest.mark.parametrize("ids", [["mv89psg6zh4_33_46", "-4wsuPCjDBc_5_15"], ["train/0001", "val/0002"]])
def test_short_ids_before_a_space_are_told_from_words(read, ids):
    rows = read("t.txt", f"{ids[0]} a dog\n{ids[1]} The cat\n")
    assert rows == {"image": ids, "caption": ["a dog", "The cat"]}


def test_a_first_caption_that_starts_like_json_stays(read):
    captions = ['["Untitled"] by a student', "a dog"]
    assert read("t.txt", "\n".join(captions)) == {"caption": captions}


@pytest.mark.parametrize("cell", ["[u'a dog', u'a cat']", "[{'raw': 'a dog'}, {'raw': 'a cat'}]"])
def test_other_written_lists_give_a_row_for_each(read, cell):
    assert read("t.csv", pd.DataFrame({"caption": [cell]}).to_csv(index=False)) == {"caption": ["a dog", "a cat"]}


def test_records_beside_notes_on_the_file_are_its_rows(read):
    document = {"model": "blip", "date": "today", "outputs": [{"image": "a.jpg", "caption": "a dog"}]}
    assert read("t.json", document) == {"image": ["a.jpg"], "caption": ["a dog"]}


def test_a_workers_comment_is_not_taken_for_the_caption(read):
    assert "caption" not in read("t.csv", "Input.image_url,Answer.summary,Answer.comment\na.jpg,a dog,nice task\n")


@pytest.mark.parametrize("names", ["Description,Answer.essay", "text,Answer.rating", "a,meta.text", "p_cat,prediction"])
def test_a_column_that_may_hold_anything_is_the_caption_only_if_it_is_named(read, names):
    content = f"image,{names}\n1.jpg,a,b\n"
    assert "caption" not in read("t.csv", content)
    assert read("t.csv", content, caption=names.split(",")[1])["caption"] == ["b"]


def test_quotes_that_may_join_rows_are_pointed_out(read):
    with pytest.warns(UserWarning, match="lines 2 to 4 are read as one row"):
        read("t.csv", 'name,caption\nalpha,"open all night\nbeta,a mug\ngamma,a 12"\n')


@pytest.mark.parametrize(
    ("name", "content", "fault"),
    [
        ("t.txt", "```\na dog\n```\n", "block of Markdown"),
        ("t.parquet", "version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ],
)
def test_a_file_that_is_not_yet_a_table_is_refused_with_its_cure(read, name, content, fault):
    with pytest.raises(InputError, match=fault):
        read(name, content)
