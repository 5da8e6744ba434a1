import csv
import io

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from embedstore import InputError
from embedstore.table.reading import load_table
from embedstore.table.writing import write_csv

CLEAN = 'image,caption,label,fold\na.jpg,"None, café\nand ""more""",human,007\nb.jpg,null,machine,\n'
ROWS = [["a.jpg", 'None, café\nand "more"', "human", "007"], ["b.jpg", "null", "machine", ""]]


def read(tmp_path, content, encoding=None):
    (tmp_path / "t.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_table(tmp_path / "t.csv", encoding)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace(",", ", ").replace("None,  ", "None, "),
        "\ufeff" + CLEAN,
        CLEAN.replace("image,caption,label", "Image, CAPTION ,Label").replace("human", " Human"),
        "My captions,,,\n\n" + CLEAN + ",,,\n\n",
        "sep=;\n" + CLEAN.replace(",", ";").replace("None;", "None,"),
        CLEAN.replace(",", "\t").replace("None\t", "None,"),
        CLEAN.replace("fold\n", "fold,,\n").replace("007\n", "007,,\r\n").replace("machine,\n", "machine"),
        CLEAN.replace("007\n", "007,\n").replace("machine,\n", "machine,,\n"),
        CLEAN.replace("b.jpg", "\ufeffimage,caption,label,fold\nb.jpg"),
    ],
)
def test_files_as_people_save_them(tmp_path, content):
    rows = read(tmp_path, content).rows
    assert (list(rows), rows.to_numpy().tolist()) == (["image", "caption", "label", "fold"], ROWS)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_other_encodings(tmp_path, encoding):
    with pytest.raises(InputError, match=r"line \d is not utf-8 text.*`encoding="):
        read(tmp_path, CLEAN.encode(encoding), "utf-8")
    assert read(tmp_path, CLEAN.encode(encoding)).rows.to_numpy().tolist() == ROWS


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("words,who\na,b\n", "no 'caption' or 'image' column: it starts 'words,who'"),
        (CLEAN + "c.jpg,a dog, a cat,human,1\n", "line 5: 5 cells under 4"),
        ('caption\tlabel\n"stop\thuman\nsize 12"\tmachine\n', "line 2: a quote opens here"),
        ("label,caption,notes\nhuman,a cat,\nhuman,a dog, running,\n", "line 3: 4 cells under 3"),
        (CLEAN + "c.jpg,a do", "line 5: 2 cells under 4"),
        (CLEAN + 'c.jpg,"a dog,human,1\nd.jpg,a cat,human,1\n', "line 5: unexpected end"),
        (CLEAN + "c.jpg,a dog,robot,1\n", "line 5: the label is 'robot'"),
        ("caption,Caption\na,b\n", "two columns named 'caption'"),
    ],
)
def test_errors_name_the_line(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, content)


@given(
    st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\0"), max_size=12), min_size=1, max_size=6),
    st.sampled_from(",;\t"),
)
def test_any_caption_comes_back(tmp_path_factory, captions, separator):
    rows = [[caption, "human"] for caption in captions]
    csv.writer(text := io.StringIO(), delimiter=separator).writerows([["caption", "label"], *rows])
    assert read(tmp_path_factory.getbasetemp(), text.getvalue()).rows.to_numpy().tolist() == rows


def test_several_tables_stack(tmp_path):
    read(tmp_path, CLEAN)
    table = load_table([tmp_path / "t.csv", pd.DataFrame({"image": ["c"], "caption": [None], "fold": [3]})])
    assert table.rows.to_numpy().tolist() == [*ROWS, ["c", "", "", "3"]]
    assert [table.where(row).split("/")[-1] for row in (1, 2)] == ["t.csv, line 4", "the table, row 0"]


def test_written_text_cannot_run_as_a_formula(tmp_path):
    write_csv(pd.DataFrame({"=a": ["=1+1", " @x", "-2", "-a", "ok"], "n": [-1.5] * 5}), tmp_path / "out.csv")
    with (tmp_path / "out.csv").open(newline="") as file:
        first, second = zip(*csv.reader(file), strict=True)
    assert (first, second[1]) == (("'=a", "'=1+1", "' @x", "-2", "'-a", "ok"), "-1.5")


@given(st.lists(st.text("'=+-@ \t\r\n\"1a,é", max_size=5), min_size=1, max_size=8))
def test_what_we_write_reads_back_the_same(tmp_path_factory, captions):
    table = pd.DataFrame({"image": "-1.jpg", "caption": captions, "=note": captions[::-1]})
    write_csv(
        (table[start : start + 3] for start in range(0, len(table), 3)),
        path := tmp_path_factory.getbasetemp() / "o.csv",
    )
    assert load_table(path).rows.to_dict("list") == table.to_dict("list")


def test_a_caption_that_resembles_rows_reads_back(tmp_path):
    captions = ["tags: dog,human,cat\n1.jpg,outdoors"]
    write_csv(pd.DataFrame({"caption": captions, "p": 0.5}), tmp_path / "t.csv")
    assert load_table(tmp_path / "t.csv").rows.caption.tolist() == captions


def test_a_title_that_was_passed_over_is_reported(tmp_path):
    assert "(CSV with its header on line 3)" in read(tmp_path, "My captions\n\n" + CLEAN).notes[0]


def test_other_people_keep_their_quotes(tmp_path):
    captions = ["'tis a dog", "'Stop' sign", "'-2", "'", "'@home' on a van"]
    assert read(tmp_path, "\n".join(["caption", *captions])).rows.caption.tolist() == captions
    assert read(tmp_path, "\r\n".join(["caption", *captions[:-1]])).rows.caption.tolist() == captions[:-1]


def test_a_failed_write_leaves_the_old_file(tmp_path):
    (tmp_path / "out.csv").write_text("old")
    with pytest.raises(ZeroDivisionError):
        write_csv((pd.DataFrame({"a": [1 / n]}) for n in (1, 0)), tmp_path / "out.csv")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]
