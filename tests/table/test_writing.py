import csv

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from embedstore.table._writing import write_csv
from tests.table.samples import load_table


def test_written_text_cannot_run_as_a_formula(tmp_path):
    write_csv(pd.DataFrame({"=a": ["=1+1", " @x", "-2", "-a", "ok"], "n": [-1.5] * 5}), tmp_path / "out.csv")
    with (tmp_path / "out.csv").open(newline="") as file:
        first, second = zip(*csv.reader(file), strict=True)
    assert (first, second[1]) == (("'=a", "'=1+1", "' @x", "-2", "'-a", "ok"), "-1.5")


@pytest.mark.slow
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


def test_a_failed_write_leaves_the_old_file(tmp_path):
    (tmp_path / "out.csv").write_text("old")
    with pytest.raises(ZeroDivisionError):
        write_csv((pd.DataFrame({"a": [1 / n]}) for n in (1, 0)), tmp_path / "out.csv")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize(("separator", "encoding"), [(",", "utf-8-sig"), (";", "utf-8"), ("\t", "utf-8")])
def test_a_review_reads_back_after_a_spreadsheet_has_saved_it(tmp_path, separator, encoding):
    table = pd.DataFrame({"row": ["3", "9"], "caption": ["=é", "'-ish'"], "tone": ["-ve", "+"], "suggestion": "-ve"})
    write_csv(table, path := tmp_path / "review.csv")
    with path.open(newline="", encoding="utf-8") as file:
        cells = list(csv.reader(file))
    with path.open("w", newline="", encoding=encoding) as file:
        csv.writer(file, delimiter=separator).writerows([*cells, [""] * 4])
    assert load_table(path).rows.to_dict("list") == table.to_dict("list")
