import csv
import io

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from embedstore import InputError
from embedstore.table._reading import find_shards
from embedstore.table.formats._base import RecordVerdicts
from embedstore.table.formats._choosing import copy_shard
from tests.table.samples import load_table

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


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le", "mac_roman"])
def test_other_encodings_must_be_named(tmp_path, encoding):
    with pytest.raises(InputError, match=r"line \d is not utf-8 text.*`encoding="):
        read(tmp_path, CLEAN.encode(encoding))
    assert read(tmp_path, CLEAN.encode(encoding), encoding).rows.to_numpy().tolist() == ROWS


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_one_stray_byte_is_refused_with_its_line(tmp_path, ending):
    with pytest.raises(InputError, match="line 5002 is not utf-8"):
        read(tmp_path, f"caption{ending}{f'a café{ending}' * 5000}".encode() + b"a caf\xe9")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("words,who\na,b\n", "no 'caption' or 'image' column: it starts 'words,who'"),
        (CLEAN + "c.jpg,a dog, a cat,human,1\n", "line 5: 5 cells under 4"),
        ('caption,label\n"stop,human\nsize 12",machine\n', "line 2: a quote opens here"),
        ('image_id,caption\n1,"open sign\n2,a mug\n3,a record of 12"\n', "line 2: a quote opens here"),
        ('text,kind\n"open sign,pos\na mug,neg\n12",pos\n', "line 2: a quote opens here"),
        ('caption,url\n"open sign,http://a.invalid/1\n12",http://a.invalid/2\n', "line 2: a quote opens here"),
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
@pytest.mark.filterwarnings("ignore:.*(read as one row|looks like JSON)")
def test_any_caption_comes_back(tmp_path_factory, captions, separator):
    rows = [[caption, "human"] for caption in captions]
    csv.writer(text := io.StringIO(), delimiter=separator).writerows([["caption", "label"], *rows])
    assert read(tmp_path_factory.getbasetemp(), text.getvalue()).rows.to_numpy().tolist() == rows


def test_several_tables_stack(tmp_path):
    read(tmp_path, CLEAN)
    table = load_table([tmp_path / "t.csv", pd.DataFrame({"image": ["c"], "caption": [None], "fold": [3]})])
    assert table.rows.to_numpy().tolist() == [*ROWS, ["c", "", "", "3"]]
    assert [table.where(row).split("/")[-1] for row in (1, 2)] == ["t.csv, line 4", "the table, row 0"]


def test_a_title_that_was_passed_over_is_reported(tmp_path):
    assert "(CSV with its header on line 3)" in read(tmp_path, "My captions\n\n" + CLEAN).notes[0]


def test_other_people_keep_their_quotes(tmp_path):
    captions = ["'tis a dog", "'Stop' sign", "'-2", "'", "'@home' on a van"]
    assert read(tmp_path, "\n".join(["caption", *captions])).rows.caption.tolist() == captions
    assert read(tmp_path, "\r\n".join(["caption", *captions[:-1]])).rows.caption.tolist() == captions[:-1]


@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC])
@pytest.mark.parametrize("width", [1, 2])
def test_a_users_file_from_windows_keeps_every_leading_quote(tmp_path, quoting, width):
    captions = ["'-ish' is a suffix", "'=1+1", "'@home', on a van", "'+"]
    rows = [["caption", "n"], *([caption, 1] for caption in captions)]
    csv.writer(text := io.StringIO(), quoting=quoting).writerows(row[:width] for row in rows)
    assert read(tmp_path, text.getvalue()).rows.caption.tolist() == captions


@pytest.mark.parametrize("names", [["caption", "Rating\n(1-5)"], ["Rating\r\n(1-5),\nor so", "caption"]])
@pytest.mark.parametrize("separator", [",", ";", "\t"])
def test_a_name_in_the_header_may_have_several_lines(tmp_path, names, separator):
    csv.writer(text := io.StringIO(), delimiter=separator).writerows([names, ["a", "b"], ["c", "d"]])
    assert read(tmp_path, text.getvalue()).rows.to_dict("list") == {names[0]: ["a", "c"], names[1]: ["b", "d"]}


def test_sparks_backslashes_are_named(tmp_path):
    with pytest.raises(InputError, match=r"line 2: .*no backslash: Spark"):
        read(tmp_path, 'id,caption\n1,"a 12\\" pizza"\n')


def test_a_row_with_an_empty_list_of_captions_stays(tmp_path):
    rows = read(tmp_path, "image,captions\n1,\"['a', 'b']\"\n2,[]\n3,['c']\n").rows
    assert rows.to_dict("list") == {"image": list("1123"), "caption": ["a", "b", "", "c"]}


def test_filtering_a_file_without_a_header_keeps_rows_of_several_lines_whole(tmp_path):
    start, last = "".join(f"{n}.jpg,a dog\n" for n in range(20)), '21.jpg,"a cat\nasleep"\n'
    table = read(tmp_path, f'{start}20.jpg,"a bus\nat night"\n{last}')
    kept, cells = table.lines != 21, pa.table({"p": np.zeros(22)})
    verdicts = RecordVerdicts(table.lines, kept, cells, True, True, table.origins[0])
    copy_shard(find_shards(tmp_path / "t.csv")[0], tmp_path / "copy.csv", verdicts)
    assert (tmp_path / "copy.csv").read_text() == start + last
