"""Columns, labels and images under the names that people give them."""

import json

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from embedstore import InputError, read_table
from embedstore.photos._names import image_id, image_keys
from embedstore.table._diagnostics import table_warnings
from tests.table.samples import load_table, read_chunks

COCO = "COCO_val2014_000000000042.jpg"


@pytest.fixture
def read(tmp_path):
    def run(text, **options):
        (tmp_path / "t.csv").write_text(text)
        return read_table(tmp_path / "t.csv", **options).to_dict("list")

    return run


def table(*images, **columns):
    return pd.DataFrame({"image": list(images), "caption": "a dog", **columns})


def test_common_names_and_spellings(read):
    rows = read("Model,File Name,text,Class\ngit,1.jpg,a,AI-generated\ncoco,1.jpg,b, Human.\n")
    assert rows == {
        "image": ["1.jpg"] * 2,
        "caption": ["a", "b"],
        "label": ["machine", "human"],
        "source": ["git", "coco"],
    }


def test_a_csv_in_our_layout_keeps_every_column(read):
    assert list(read("image,caption,label,model,text\n1,a,human,x,y\n")) == [
        "image",
        "caption",
        "label",
        "model",
        "text",
    ]
    assert list(read("image_id,caption,class\n1,a,cat\n")) == ["image", "caption", "class"]


def test_named_columns_win_and_doubt_is_not_guessed(read):
    assert read("caption,de\na,b\n", columns={"caption": "DE"}) == {"caption": ["b"], "original_caption": ["a"]}
    assert read("Title\nfoto;satz\n1;a\n", columns={"image": "foto", "caption": "satz"}) == {
        "image": ["1"],
        "caption": ["a"],
    }
    assert "caption" not in read("file,text,description\n1,a,b\n")
    with pytest.raises(InputError, match=r"no column 'en' for `columns=.*caption.*`. It has: caption, de"):
        read("caption,de\na,b\n", columns={"caption": "en"})


def test_the_user_says_which_number_is_the_machine(read):
    with pytest.raises(InputError, match=r"row 0: the label is '0'.*`machine_label=1`"):
        read_table(table("1", "2", label=["0", "1"]), human=table("1"))
    assert read("caption,label\na,0\nb,1.0\n", machine_label=1)["label"] == ["human", "machine"]
    assert read("caption,is_human\na,FALSE\nb,TRUE\n", machine_label="false")["label"] == ["machine", "human"]
    assert read("caption,label\na,0\nb,\n", check_labels=False)["label"] == ["0", ""]
    with pytest.raises(InputError, match="line 3: the label is '1'"):
        read("caption,label\na,0\nb,1\n", machine_label=2)
    with pytest.raises(InputError, match="line 2: the label is 'ofa'"):
        read("caption,label\na,ofa\nb,blip\nc,human\n", machine_label="blip")
    with pytest.raises(InputError, match="row 0: the label is 'ofa'"):
        read_table([table("1", label="blip"), table("1", label="ofa")], machine_label="blip")
    assert read_table([table("1", label=0), table("1", label=1)], machine_label=1).label.tolist() == [
        "human",
        "machine",
    ]


@pytest.mark.parametrize(
    "labels",
    [
        "pos neg pos",
        "0 1 1",
        "manual automatic",
        "person computer",
        "real fake real",
        "human model",
        "person dog person person",
        "h m l h m",
        "human cat dog",
        "woman man woman",
        "person computer dog cat bus",
        "human machine edited human machine edited",
    ],
)
def test_other_classes_are_kept(read, labels):
    assert read("caption,label\n" + "".join(f"a,{label} \n" for label in labels.split()))["label"] == labels.split()


@pytest.mark.parametrize("labels", ["human machine machien", "human human humna", "humna machien", "AI human AI robot"])
def test_a_slip_among_human_and_machine_is_caught(read, labels):
    with pytest.raises(InputError, match="not 'human' or 'machine'"):
        read("caption,label\n" + "".join(f"a,{label}\n" for label in labels.split()))


def test_the_kind_of_label_is_that_of_all_files_and_of_the_store():
    robots, pets = table("1", label="AI"), table("2", "3", label=["cat", "dog"])
    assert read_table(robots).label.tolist() == ["machine"]
    assert read_table([robots, pets]).label.tolist() == ["AI", "cat", "dog"]
    assert load_table(robots, stored=pets).rows.label.tolist() == ["AI"]
    with pytest.raises(InputError, match="the label is 'cat'"):
        load_table(pets, stored=table("1", label="human"))


def test_labels_that_are_stored_under_another_word_are_reported_and_blanks_stay():
    loaded = load_table(table("1", "2", "3", label=["Human", "AI", ""]))
    assert loaded.rows.label.tolist() == ["human", "machine", ""]
    assert next(table_warnings(loaded)) == "The labels are read: 'AI' as 'machine'."


def test_rows_without_a_label_are_told_that_another_target_will_do():
    loaded = load_table(pd.DataFrame({"caption": ["a puppy", "a tram"], "topic": ["pets", "travel"]}))
    assert next(table_warnings(loaded)).startswith("The rows have no label. Unless a judge gets another target, ")


def test_a_label_for_the_whole_file_keeps_the_files_own_classes():
    assert read_table(human=table("1", "2", label=["cat", "dog"])).original_label.tolist() == ["cat", "dog"]


def test_a_file_answers_to_every_id_that_it_was_given():
    assert read_table([table("7.jpg", "7.jpg", image_id=[0, 7]), table(0), table(7)]).image.tolist() == ["7.jpg"] * 4


def test_whole_files_are_labelled_and_named(tmp_path):
    for name in ("a/lr=3.txt", "b/lr=3.txt"):
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_text("a dog\n")
    first, second = str(tmp_path / "a/lr=3.txt"), str(tmp_path / "b/lr=3.txt")
    rows = read_table(human=table("1", source="ann"), machine=[first, f"blip={second}"])
    assert rows[["image", "label", "source"]].to_numpy().tolist() == [
        ["1", "human", "ann"],
        ["", "machine", "lr=3"],
        ["", "machine", "blip"],
    ]
    with pytest.raises(InputError, match="would both be the source 'lr=3'"):
        read_table(machine=[first, second])
    with pytest.raises(InputError, match=r"row 1: the label is 'machine'.*given as `human`"):
        read_table(human=table("1", "2", label=["human", "machine"]))


@pytest.mark.parametrize(
    "groups",
    [
        [[42, "000042", "42.0", COCO, "000000000042.jpg", f"val2014/{COCO}", COCO[:-4]], [43]],
        [["a/1.jpg", "a\\1.jpg"], ["b/1.jpg"], ["1.jpg"], ["01.jpg"], ["1.png"], ["000000000001.jpg"]],
        [["1000_69ab.jpg", "1000_69ab"], ["1000_77cd.jpg"], ["1000"], ["caf\u00e9.png", "cafe\u0301.png"]],
        [["clean/000000000042.jpg"], ["blurred/000000000042.jpg"], ["http://example.org/7.jpg"], [7]],
    ],
)
def test_names_match_only_for_one_photo(groups):
    keys = image_keys([name for group in groups for name in group])
    assert pd.factorize(keys)[0].tolist() == [number for number, group in enumerate(groups) for _ in group]


def test_the_integer_in_a_name():
    assert [image_id(name) for name in (f"x/{COCO}", "007", "1000_69ab.jpg", "IMG_3.jpg")] == [42, 7, None, None]


def test_files_share_the_file_name_unless_it_is_in_doubt():
    assert read_table([table("42", "7"), table(COCO), table("000007")]).image.tolist() == [COCO, "7", COCO, "7"]
    alone = ["1", "01", "a/1.jpg", "b/1.jpg"]
    assert read_table([table(*alone), table("2")]).image.tolist() == [*alone, "2"]
    with pytest.raises(InputError, match=r"'1' could be 'a/1.jpg' or 'b/1.jpg'"):
        read_table([table("a/1.jpg", "b/1.jpg"), table("1")])


def test_results_follow_the_ids_and_the_split_of_their_references(tmp_path):
    entries = [("2.jpg", "train"), ("1.jpg", "test"), ("x.jpg", "test")]
    images = [
        {"filename": name, "imgid": number, "split": split, "sentences": [{"raw": "a"}]}
        for number, (name, split) in enumerate(entries, 1)
    ]
    (tmp_path / "k.json").write_text(json.dumps({"images": images}))
    rows = read_table(human=tmp_path / "k.json", machine={"git": table(2, 1)}, common_images=True)
    assert rows[["image", "split"]].to_numpy().tolist() == [list(entries[n]) for n in (0, 1, 1, 0)]
    with pytest.raises(InputError, match="No image is covered by every source"):
        read_table(human=tmp_path / "k.json", machine=table(9), common_images=True)


@pytest.mark.parametrize("make", [pl.DataFrame, pa.table, pa.record_batch])
def test_polars_and_arrow_tables_are_read_as_dataframes_are(make):
    cells = {"text": ["a", None], "id": [2**60 + 1, None], "label": ["AI", "human"]}
    rows = read_table(make(cells))
    assert rows.equals(read_table(pd.DataFrame(cells | {"id": pd.array(cells["id"], "Int64")})))
    assert read_table(machine=[make({"caption": ["a"]})]).source.tolist() == ["machine"]


@pytest.mark.parametrize("other", [None, float("nan"), 2.0, 0.5, "", 2**63 + 1, "x"])
def test_a_long_id_keeps_its_digits_beside_any_other_file(other):
    ids = read_table([table("1", id=2**60 + 1), table("2", id=other), table("3")]).id
    assert str(ids[0]) == str(2**60 + 1)
    assert other != 0.5 or ids[1] == "0.5"


@pytest.mark.parametrize(
    ("content", "key", "expected"),
    [
        ("My labels,\n\nROW;text\n3;photo\n", "row", {"row": ["3"], "text": ["photo"]}),
        ("id\n7\n9\n", "id", {"id": ["7", "9"]}),
        ("Title\nsku,captions\n1,\"['a', 'b']\"\n", "", {"sku": ["1"], "captions": ["['a', 'b']"]}),
        ('{"row": 3, "tags": ["a"]}', "row", {"row": [3], "tags": ['["a"]']}),
        ("Row,Tone,Suggestion\n3,'-ve,\n", "row", {"row": ["3"], "Tone": ["-ve"], "Suggestion": [""]}),
    ],
)
def test_a_table_with_a_key_needs_no_caption_and_keeps_its_names(tmp_path, content, key, expected):
    (path := tmp_path / ("t.jsonl" if content[0] == "{" else "t.csv")).write_text(content)
    assert next(read_chunks(path, key=key)).rows.to_dict("list") == expected
    with pytest.raises(InputError, match=f"has no column 'other'. It has: (?i:{next(iter(expected))})"):
        next(read_chunks(path, key="other"))


@pytest.mark.parametrize("column", ["caption", "label", "source"])
def test_a_column_of_bytes_is_utf_8_or_refused(tmp_path, column):
    rows, path = (
        pd.DataFrame({"caption": ["café", "b"], "label": ["é", "b"], "source": ["é", "b"]}),
        tmp_path / "t.parquet",
    )
    rows.assign(**{column: rows[column].str.encode("utf-8")}).to_parquet(path)
    assert read_table(path).to_dict("list") == rows.to_dict("list")
    rows.assign(**{column: rows[column].str.encode("cp1252")}).to_parquet(path)
    with pytest.raises(InputError, match=f"row 1: the {column} is not UTF-8"):
        read_table(path)


def test_a_caption_that_spells_a_python_object_is_refused_by_its_line(read):
    with pytest.raises(InputError, match=r"line 2: the caption is .* not text"):
        read('caption\n"[{(1, 2): 2}]"\n')
