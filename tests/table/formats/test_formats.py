"""Random tables, written in each form by other code than ours, and read back."""

import csv
import json
from collections import defaultdict

import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from embedstore import InputError, read_table
from tests.benchmarks.timing import DATA
from tests.table.samples import read_chunks

TRAPS = st.sampled_from(["None", "null", "007", "NaN", "1e3", 'a "b", c', '"a" b', "'tis", " é ", "a|b;c", "#1", "[a]"])
ONE_LINE = (TRAPS | st.text(st.characters(exclude_categories=["C", "Zl", "Zp"]), max_size=12)).map(lambda t: f"{t}.")
ANY_TEXT = TRAPS | st.text(st.characters(codec="utf-8", exclude_characters="\0"), max_size=12)
# XML has no way to hold most control characters.
IN_A_SHEET = TRAPS | ONE_LINE.filter(lambda t: t[0] != "=") | st.just("two\nlines")


def by_image(rows):
    groups = defaultdict(list)
    for image, caption in rows:
        groups[image].append(caption)
    return groups


def delimited(separator, encoding, header=("image", "caption")):
    def write(path, rows):
        with path.open("w", encoding=encoding, newline="") as file:
            csv.writer(file, delimiter=separator, quoting=csv.QUOTE_ALL, lineterminator="\n").writerows([header, *rows])

    return write


def xlsx(path, rows):
    book = openpyxl.Workbook()
    for row in [["My captions"], [], ["File name", "Text"], *rows]:
        book.active.append(row)
    book.save(path)


def text(make):
    return lambda path, rows: path.write_text("".join(f"{line}\n" for line in make(rows)), "utf-8")


def document(make):
    return text(lambda rows: [json.dumps(make(rows), indent=len(rows) % 2 or None, ensure_ascii=len(rows) > 3)])


def coco(rows):
    ids = {image: number for number, image in enumerate(by_image(rows))}
    return {
        "images": [{"id": number, "file_name": image} for image, number in reversed(ids.items())],
        "annotations": [{"id": n, "image_id": ids[image], "caption": c} for n, (image, c) in enumerate(rows)],
    }


def karpathy(rows):
    entries = by_image(rows).items()
    return {"images": [{"filename": i, "split": "val", "sentences": [{"raw": c} for c in cs]} for i, cs in entries]}


def turing(rows):
    rest = {"groundtruth": "human", "human_groundtruth": "P1", "machine_groundtruth": ""}
    return {i: [{"imageID": i, "response": c, **rest} for c in captions] for i, captions in by_image(rows).items()}


def frame(rows):
    return pd.DataFrame(rows, columns=["image", "caption"])


FORMS = {
    "a.csv": (ANY_TEXT, delimited(",", "utf-8")),
    "bom.csv": (ANY_TEXT, delimited(";", "utf-8-sig", ("IMAGE_ID", "Sentence"))),
    "utf-16.tsv": (ANY_TEXT, delimited("\t", "utf-16")),
    "cp1252.txt": (st.text('abc ,"\néèüñß£€’“”–°', max_size=12), delimited(",", "cp1252")),  # noqa: RUF001
    "a.xlsx": (IN_A_SHEET, xlsx),
    "a.parquet": (ANY_TEXT, lambda path, rows: frame(rows).to_parquet(path)),
    "a.jsonl": (ANY_TEXT, text(lambda rows: [json.dumps({"file_name": i, "text": c}) for i, c in rows])),
    "annotations.json": (ANY_TEXT, document(coco)),
    "results.json": (ANY_TEXT, document(lambda rows: [{"caption": c, "image_id": i} for i, c in rows])),
    "lists.json": (ANY_TEXT, document(lambda rows: [{"image": i, "caption": c} for i, c in by_image(rows).items()])),
    "keyed.json": (ANY_TEXT, document(by_image)),
    "pandas.json": (ANY_TEXT, lambda path, rows: frame(rows).to_json(path)),
    "karpathy.json": (ANY_TEXT, document(karpathy)),
    "turing.json": (ANY_TEXT, document(turing)),
    "token.txt": (ONE_LINE.map(str.strip), text(lambda rows: [f"{i}#0\t{c}" for i, c in rows])),
    "kaggle.csv": (
        ONE_LINE,
        text(lambda rows: ["image_name| comment_number| comment", *(f"{i}| 0| {c}" for i, c in rows)]),
    ),
    "conceptual.tsv": (ONE_LINE, text(lambda rows: [f"{c}\t{i}" for i, c in rows])),
    "plain.txt": (ONE_LINE, text(lambda rows: [c for _, c in rows])),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", FORMS)
@settings(max_examples=12)
@given(st.data())
@pytest.mark.filterwarnings("ignore:.*read as one row")
def test_a_random_table_comes_back(tmp_path_factory, name, data):
    captions, write = FORMS[name]
    images = st.sampled_from(["1.jpg", "01.jpg", "a/1.png", "é.JPG"])
    rows = sorted(data.draw(st.lists(st.tuples(images, captions), min_size=1, max_size=6)), key=lambda row: row[0])
    write(path := tmp_path_factory.getbasetemp() / name, rows)
    columns = ["caption"] if name == "plain.txt" else ["image", "caption"]
    encoding = path.stem if path.stem in ("utf-16", "cp1252") else None
    assert read_table(path, encoding=encoding)[columns].to_dict("list") == frame(rows)[columns].to_dict("list")
    chunks = [chunk.rows[columns] for chunk in read_chunks(path, 4, encoding=encoding)]
    assert max(map(len, chunks)) <= 4
    assert pd.concat(chunks).to_dict("list") == frame(rows)[columns].to_dict("list")


@pytest.mark.skipif(not (DATA / "formats").is_dir(), reason="needs the real samples: set EMBEDSTORE_DATA")
@pytest.mark.parametrize(
    ("name", "n_rows", "n_images"),
    [
        ("Flickr8k.token.txt", 200, 40),
        ("coco_captions_annotations.json", 100, 20),
        ("coco_results_blip2.json", 20, 20),
        ("coco_results_ofa_string_ids.json", 20, 20),
        ("conceptual_captions_validation.tsv", 100, 100),
        ("hf_imagefolder_metadata.jsonl", 9, 9),
        ("kaggle_flickr30k_results.csv", 5, 1),
        ("kaggle_flickr8k_captions.txt", 5, 1),
        ("karpathy_dataset_flickr8k.json", 10, 2),
        ("turing_study_caption.json", 70, 10),
    ],
)
def test_the_real_samples(name, n_rows, n_images):
    rows, whole = read_table(DATA / "formats" / name), (DATA / "formats" / name).read_text("utf-8")
    assert (len(rows), rows.image.nunique()) == (n_rows, n_images)
    assert all(" " in text and (text in whole or json.dumps(text) in whole) for text in rows.caption)


def read(tmp_path, name, content, **options):
    (tmp_path / name).write_text(content if isinstance(content, str) else json.dumps(content), "utf-8")
    return read_table(tmp_path / name, **options).to_dict("list")


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("t.txt", "a dog\nstock, image, cat\n\nphoto, at night\n", ["a dog", "stock, image, cat", "photo, at night"]),
        ("t.txt", "a.jpg#0 a dog\na.jpg#1\ta cat\nb.jpg.1#0\ta cow", ["a dog", "a cat", "a cow"]),
        ("t.csv", 'image_name| comment_number| comment\n1.jpg| 4   A dog\n1.jpg| 0| " Hi "\n||', ["A dog", '" Hi "']),
        ("t.csv", '1.jpg,"a, b"\n2.jpg,c\n', ["a, b", "c"]),
        ("t.csv", "Captions,\nfile,text\n1.jpg,image\n", ["image"]),
        ("t.csv", "caption,kind\nphoto,text\n", ["photo"]),
        ("t.json", '{"text": "a"}\n{"text": "b"}\n', ["a", "b"]),
        ("t.jsonl", '{"file_name": "1.jpg", "text": ["a", "b"]}', ["a", "b"]),
        ("t.dat", {"model": "x", "results": [{"image_id": 1, "caption": 7}, {"image_id": 2}]}, ["7", ""]),
        ("t.json", ["a", "b"], ["a", "b"]),
        ("t.json", {"1.jpg": [], "2.jpg": ["a"]}, ["", "a"]),
        ("t.csv", "text,task\na dog,caption\na cat,vqa\n", ["a dog", "a cat"]),
        ("t.csv", "text,medium,by\na dog,photo,model\na cat,drawing,ann\n", ["a dog", "a cat"]),
        ("t.csv", "Description,my study\nid,caption\n1,a dog\n", ["a dog"]),
    ],
)
def test_odd_layouts(tmp_path, name, content, expected):
    assert read(tmp_path, name, content)["caption"] == expected


@pytest.mark.parametrize(
    "lines",
    [
        ["dog, grass, ball", "caption, meme, joke", "cat, sofa, nap"],
        ["caption, meme, joke", "dog, grass, ball", "cat, sofa, nap"],
        ["photo, caption, label", "dog, grass, ball"],
        ["dog,grass", "image,text,meme", "cat,sofa,nap"],
        ["a dog", "caption", "a cat"],
        ["text", "a dog"],
        ["1girl, solo", "text, poster", "2020, calendar"],
        ["photo, outdoors, 2020", "caption, meme, joke", "sign, text, 1999", "man, hat, 2001"],
        ["human, dog, park", "text, logo, sign", "human, cat, sofa", "human, hat, rain"],
    ],
)
def test_a_list_of_tags_is_no_header(tmp_path, lines):
    assert read(tmp_path, "t.txt", "\n".join(lines)) == {"caption": lines}


@pytest.mark.parametrize(
    "content",
    ["caption\na dog", "caption,source\na dog,blip", "text, score\na dog, 0.5", "Mine\n\nimage,caption\n1.jpg,a dog"],
)
def test_a_txt_may_still_hold_a_table(tmp_path, content):
    assert read(tmp_path, "t.txt", content)["caption"] == ["a dog"]


def test_the_name_of_a_list_of_captions_is_no_image(tmp_path):
    assert read(tmp_path, "t.json", {"predictions": ["a", "b"]}) == {"caption": ["a", "b"]}


def test_a_long_integer_among_floats_keeps_its_digits(tmp_path):
    assert read(tmp_path, "t.json", [{"caption": "a", "n": n} for n in (0.5, 2**60 + 1)])["n"][1] == str(2**60 + 1)


def test_linked_folders_of_photos_are_read_once(tmp_path):
    for name in ("photos", "elsewhere"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "1.jpg").touch()
    (tmp_path / "photos/val").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "elsewhere/back").symlink_to(tmp_path / "photos")
    assert read_table(tmp_path / "photos").image.tolist() == ["1.jpg", "val/1.jpg"]


def test_other_json_values_are_kept(tmp_path):
    records = [{"image_id": 1.0, "caption": "a", "n": 2**60 + 1, "tags": ["é"]}, {"image_id": 2.0, "caption": "b"}]
    rows = read(tmp_path, "t.json", records)
    assert (rows["image"], rows["n"][0], rows["tags"]) == (["1", "2"], 2**60 + 1, ['["é"]', ""])


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.json", '[{"caption": "a"},\n{"caption": ', "line 2, column 13 is not valid JSON"),
        ("t.jsonl", '{"caption": "a"}\n\n{"caption": "b"\n', "line 3, column 16 is not valid JSON"),
        ("t.jsonl", '{"caption": "a"}\n3\n', "line 2: 3 is not a record"),
        ("t.json", [{"caption": {"en": "a"}}], "record 1: the caption is .*not text"),
        ("t.json", [{"words": "a"}], "no 'caption' or 'image' column"),
        ("t.json", '[{"caption": "a \\ud83d"}]', "half a character"),
        ("t.json", {"annotations": [{"image_id": 1, "bbox": []}]}, "COCO's objects"),
        ("t.json", {"annotations": [{"image_id": 1, "caption": "a"}], "images": [{}]}, "lacks 'id'"),
        ("t.json", [], "has no rows"),
        ("t.jsonl", "{}\n{}\n", "no 'caption' or 'image' column"),
        ("t.json", ["a", None], "record 2: null is not"),
        ("t.json", '[{"caption": ["a \\ud83d"]}]', "half a character"),
        ("t.json", {"data": [{"caption": "a"}], "test": [{"caption": "b"}]}, "under both 'data' and 'test'"),
        ("t.json", {"annotations": [{"image_id": 1}], "images": [{"id": 1, "file_name": n} for n in "ab"]}, "id 1 to"),
        ("t.txt", "1.jpg,a dog, running\n2.jpg,a cat\n", "give it a header"),
        ("t.csv", 'image,caption\n1.jpg,"a dog\n2.jpg,a screen of 40"\n', "line 2: a quote opens here"),
        ("t.csv", "image,caption\n1.jpg,a\ncaption,image\nb,2.jpg\n", "line 3 is the header again"),
        ("t.txt", "a.jpg#0\ta\na.jpg#1\tb\nsecond line\n", "line 3: 'second line' is not like the other lines"),
        ("t.txt", "caption,meme\ndog,grass\n", "line 1: 'caption,meme' may be a header or a caption"),
        ("t.xlsx", "PK\x03\x04 cut short", "not a readable Excel workbook"),
        ("t.parquet", "PAR1 cut short", "not a readable Parquet file"),
    ],
)
def test_faults_are_named(tmp_path, name, content, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, name, content)


def test_a_workbook_gives_what_its_one_visible_table_shows(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Notes only"])
    for name in ("new", "old"):
        for row in [["image", "caption"], [42.0, 7], [], [43, True, "extra"]]:
            (book[name] if name in book else book.create_sheet(name)).append(row)
    book.save(tmp_path / "t.xlsx")
    with pytest.raises(InputError, match="the sheets 'new' and 'old'"):
        read_table(tmp_path / "t.xlsx")
    book["old"].sheet_state = "hidden"
    book.save(tmp_path / "t.xlsx")
    assert read_table(tmp_path / "t.xlsx").to_numpy().tolist() == [["42", "7", ""], ["43", "True", "extra"]]


def test_hugging_face_parquet_and_folders(tmp_path):
    images = [{"bytes": b"\xff", "path": "1.png"}, {"bytes": b"\xff", "path": "2.png"}]
    table = pd.DataFrame(
        {"image": images, "text": [["a", "b"], ["c"]], "n": pd.array([2**60 + 1, None], "Int64")}, index=[5, 3]
    )
    for split in ("test", "train"):
        (tmp_path / split).mkdir()
    table.to_parquet(tmp_path / "test/metadata.parquet")
    (tmp_path / "train/metadata.jsonl").write_text('{"file_name": "1.png", "text": "d"}')
    rows = read_table(tmp_path)
    assert rows.image.tolist() == ["test/1.png", "test/1.png", "test/2.png", "train/1.png"]
    assert ("".join(rows.caption), rows.split.tolist()) == ("abcd", ["test"] * 3 + ["train"])
    assert rows.n.dropna().tolist() == [2**60 + 1] * 2


def test_a_folder_of_photos(tmp_path):
    with pytest.raises(InputError, match="holds no photo"):
        read_table(tmp_path)
    (tmp_path / "sub").mkdir()
    for name in ("b.PNG", "sub/a.png", "._b.png"):
        Image.new("RGB", (1, 1)).save(tmp_path / name)
    assert read_table(tmp_path).to_dict("list") == {"image": ["b.PNG", "sub/a.png"], "folder": ["", "sub"]}
    assert read_table(tmp_path / "sub/a.png").to_dict("list") == {"image": ["a.png"]}
    (tmp_path / "sub/a.txt").write_text("a dog\n")
    assert read_table(tmp_path).caption.tolist() == ["", "a dog"]


def test_chunks_leave_labels_alone(tmp_path):
    (path := tmp_path / "t.jsonl").write_text('{"text": "a", "label": "AI"}\n{"text": "b", "label": "?", "x": "y"}\n')
    first, second = read_chunks(path, 1)
    assert first.rows.to_dict("list") == {"caption": ["a"], "label": ["AI"]}
    assert second.where(0) == f"{path}, line 2"
    path.write_text('{"text": "a"}\n{"text": "b"}\n{')
    with pytest.raises(InputError, match="line 3"):
        list(read_chunks(path, 1))
