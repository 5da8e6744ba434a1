"""`label`, and the other ways in which a store's cells change or must not."""

import warnings

import numpy as np
import pandas as pd
import pytest

import embedstore
from embedstore import InputError, label
from embedstore.table._respelling import is_respelling
from embedstore.table._writing import write_csv
from tests import fakes
from tests.store.files import contents, old_store

ROWS = pd.DataFrame(
    {
        "code": ["007", "010", "1-2", "x", "y", "z"],
        "id": 2**62 + np.arange(6) * 1_000_003,
        "caption": ["-ish", "a café", "two  spaces ", "1/2", "a dog", "a dog"],
        "score": np.float32([0.123456789, 1, 2, 3, 4, 5]),
        "topic": ["cat", "", "dog", "", "dog", "cat"],
    }
)


@pytest.fixture
def store(tmp_path):
    return embedstore.create(tmp_path / "s.zarr", ROWS)


def csv(tmp_path, text):
    (file := tmp_path / "labels.csv").write_text(text, encoding="utf-8")
    return file


@pytest.mark.slow
def test_some_cells_are_set_and_counted(store, tmp_path, cli):
    store.add("x", np.eye(6))
    fingerprint = store["x"].fingerprint()
    file = csv(tmp_path, "Row,Topic,stars,sure\n2,cat ,3,\n1,bird,,TRUE\n0,,5,false\n4.0,dog,,\n")
    assert "5 added, 1 changed" in cli("label", store.path, file).stdout
    expected = ROWS.assign(
        topic=["cat", "bird", "cat", "", "dog", "cat"],
        stars=pd.array([5, None, 3, None, None, None], "Int64"),
        sure=pd.array([False, True, None, None, None, None], "boolean"),
    )
    pd.testing.assert_frame_equal((after := embedstore.open(store.path)).rows, expected)
    assert after["x"].fingerprint() == fingerprint
    assert label(store, file) == (0, 0)


def test_columns_keep_their_types(tmp_path):
    rows = pd.DataFrame(
        {"n": np.int8([1, 2]), "yes": [True, False], "kind": pd.Categorical(["a", "b"]), "p": np.float32([0.5, np.nan])}
    ).assign(day=pd.to_datetime(["2024-01-02", "2024-03-04"]), name=["01", None])
    store = embedstore.create(tmp_path / "s.zarr", rows)
    assert label(store, csv(tmp_path, "row;n;yes;kind;p;day;name\n1;7;TRUE;c;0,25;2025-01-01;1\n")) == (2, 4)
    assert store.rows.iloc[1].tolist() == [7, True, "c", 0.25, pd.Timestamp("2025-01-01"), "01"]
    assert list(map(str, store.rows.dtypes)) == list(map(str, rows.dtypes))
    label(store, pd.DataFrame({"row": [0], "n": [300.5]}))
    assert store.rows["n"].tolist() == [300.5, 7]


@pytest.mark.parametrize(("on", "keys"), [("id", ROWS["id"][[3, 1]]), ("code", ["x", "10"])])
def test_any_key(store, on, keys):
    assert label(store, pd.DataFrame({on: keys, "topic": ["ant", "bee"]}), on) == (2, 0)
    assert store.rows["topic"].tolist() == ["cat", "bee", "dog", "ant", "dog", "cat"]


@pytest.mark.parametrize(
    ("text", "on", "message"),
    [
        ("row,topic\n1,a\n6,a\n", None, "line 3: the row '6' is in no row"),
        ("row,topic\n-1,a\n", None, "is in no row"),
        ("row,topic\n1,a\n,b\n", None, "line 3: the row '' is in no row"),
        ("row,topic\n1,a\n1,a\n", None, "line 3: the row '1' is repeated"),
        ("caption,topic\na dog,a\n", "caption", "is in several rows"),
        ("id,topic\n4.61169E+18,a\n", "id", "is in no row"),
        ("id,topic\n1,a\n", None, "'row'"),
        ("name,topic\n1,a\n", "name", "no column 'name'"),
        ("row,topic,score\n1,a,high\n", None, "line 2: 'high' is not plainly floating"),
        ("row,caption,topic,suggestion\n0,a dog,a,\n1,-ish,b,\n", None, "for this store"),
    ],
)
def test_an_error_changes_nothing(store, tmp_path, text, on, message):
    file = csv(tmp_path, text)
    before = contents(tmp_path)
    with pytest.raises(InputError, match=message):
        label(store, file, on)
    assert contents(tmp_path) == before


def test_a_review_that_a_spreadsheet_has_saved_changes_only_its_target(store, tmp_path):
    file = csv(
        tmp_path,
        "\ufeffrow;code;id;caption;score;topic;suggestion\r\n"
        "0;7;4,61169E+18;#NAME?;0,123457;;dog\r\n"
        "2;02. Jan;4611686018429380000;two spaces;2;cat;cat\r\n"
        "3;x;4,61169E+18;1/2;3;;dog\r\n"
        "1;10;4,61169E+18;a cafe\u0301;1;bird;dog\r\n;;;;;;\r\n",
    )
    with pytest.warns(UserWarning, match="line 3: 'code' differs"):
        assert label(store, file) == (1, 1)
    pd.testing.assert_frame_equal(store.rows, ROWS.assign(topic=["cat", "bird", "cat", "", "dog", "cat"]))


def test_the_target_of_a_review_may_be_moved(store, tmp_path):
    assert label(store, csv(tmp_path, "topic,row,score,suggestion\nbird,0,0.123457,dog\n")) == (0, 1)
    assert store.rows["topic"][0] == "bird"


@pytest.mark.parametrize(
    ("stored", "given", "is_same"),
    [
        ("2024-01-02 13:05:07", "1/2/24 1:05 PM", True),
        ("True", "TRUE", True),
        ("2024-01-02", "2024-02-01", False),
        ("2.4", "2", False),
        ("1234567", "1234560", False),
        ("cat", "Cat", False),
    ],
)
def test_a_respelling_is_told_from_an_edit(stored, given, is_same):
    assert is_respelling(stored, given) == is_same


def test_a_series_is_matched_by_its_index(store):
    shuffled = ROWS.sample(frac=1, random_state=0)
    store.set_column("again", shuffled["topic"])
    store.add("x", shuffled[["score"]])
    assert store.rows["again"].tolist() == ROWS["topic"].tolist()
    np.testing.assert_array_equal(store["x"][:, 0], ROWS["score"])
    with pytest.raises(InputError, match="to_numpy"):
        store.set_column("again", ROWS.set_index("code")["topic"])


def test_embed_keeps_corrections_and_label_keeps_captions(path):
    rows = fakes.table(8).assign(sure=True, note="")
    embedstore.embed(rows, path, "fake", progress=False)
    with pytest.warns(UserWarning, match="'caption' differs"):
        label(path, pd.DataFrame({"row": [2], "caption": ["other"], "label": ["fixed"], "sure": [False]}))
    corrected = embedstore.open(path).rows
    assert corrected["caption"].equals(rows["caption"])
    with pytest.warns(UserWarning, match="overwrite"):
        again = embedstore.embed(rows.assign(note="filled"), path, "fake-mean", progress=False)
    pd.testing.assert_frame_equal(again.rows, corrected.assign(note="filled"))
    pd.testing.assert_frame_equal(embedstore.embed(rows, path, "fake", overwrite=True, progress=False).rows, rows)


def test_a_column_of_lists_comes_back_from_a_csv_unchanged(tmp_path):
    rows = pd.DataFrame({"tags": [["a", "b"], []], "topic": ["", "cat"]})
    store = embedstore.create(tmp_path / "s.zarr", rows)
    write_csv(store.rows.assign(topic="cat", suggestion="cat").reset_index(names="row"), tmp_path / "review.csv")
    with warnings.catch_warnings(action="error"):
        assert label(store, tmp_path / "review.csv") == (1, 0)


def test_rows_from_a_csv_leave_booleans_and_integers_as_they_are(tmp_path):
    rows = fakes.table(4).assign(sure=[True, False] * 2, stars=range(4))
    embedstore.embed(rows[:2], path := tmp_path / "s.zarr", "fake", progress=False)
    rows.to_csv(tmp_path / "rows.csv", index=False)
    pd.testing.assert_frame_equal(embedstore.embed(tmp_path / "rows.csv", path, "fake", progress=False).rows, rows)


@pytest.fixture(params=["fresh", "reopened", "copied", "imported"])
def made_from(request, tmp_path):
    def make(frame):
        if request.param == "imported":
            np.save(tmp_path / "v.npy", np.eye(len(frame)))
            return embedstore.import_vectors(tmp_path / "v.npy", tmp_path / "s.zarr", rows=frame)
        store = embedstore.create(path := tmp_path / "s.zarr", frame)
        if request.param == "copied":
            embedstore.copy(store.path, path := tmp_path / "copy.h5", writable=True)
        return store if request.param == "fresh" else embedstore.open(path, "r+")

    return make


@pytest.mark.parametrize(
    "chosen",
    [ROWS[ROWS["topic"] != ""], ROWS.iloc[[5, 1, 3]], ROWS.set_axis(list("fedcba")), pd.concat([ROWS[:2], ROWS[:3]])],
    ids=["filtered", "sampled", "named", "repeated"],
)
def test_columns_of_the_frame_that_made_the_store_stay_with_their_rows(made_from, chosen):
    store = made_from(chosen)
    store.set_column("again", chosen["code"])
    store.add("x", chosen["score"])
    store.set_column("once more", store.rows["code"])
    assert store.rows["again"].tolist() == store.rows["once more"].tolist() == chosen["code"].tolist()
    np.testing.assert_array_equal(store["x"], chosen["score"])
    with pytest.raises(InputError, match="to_numpy"):
        store.set_column("again", chosen["code"].iloc[::-1])


def test_shuffled_numbers_are_refused_if_the_store_was_made_from_such(made_from):
    store = made_from(shuffled := ROWS.sample(frac=1, random_state=0))
    # The first two have the same index, and need different orders.
    for frame in (shuffled, store.rows.sample(frac=1, random_state=0), shuffled.sort_values("score", ascending=False)):
        with pytest.raises(InputError, match=r"to_numpy.*sort_index"):
            store.set_column("again", frame["code"])
        with pytest.raises(InputError, match=r"to_numpy.*sort_index"):
            store.add("x", frame[["score"]])


def test_shuffled_row_numbers_are_matched_and_some_rows_are_refused(made_from):
    store = made_from(ROWS)
    store.set_column("again", store.rows["code"].iloc[::-1])
    assert store.rows["again"].tolist() == ROWS["code"].tolist()
    with pytest.raises(InputError, match="`label` sets some rows"):
        store.set_column("again", ROWS["code"][ROWS["topic"] != ""])


def test_a_store_of_an_earlier_release_may_have_been_made_from_a_shuffled_frame(tmp_path):
    store = embedstore.open(old_store("store.zarr", tmp_path), "r+")
    with pytest.raises(InputError, match="sort_index"):
        store.set_column("again", store.rows["caption"].iloc[::-1])


def test_appended_values_follow_the_index_of_their_rows(store):
    store.add("x", ROWS["score"])
    shuffled = ROWS.sample(frac=1, random_state=0)
    with pytest.raises(InputError, match="to_numpy"):
        store.append(shuffled, {"x": ROWS["score"]})
    store.append(shuffled, {"x": shuffled["score"]})
    store.append(shuffled, {"x": shuffled["score"].iloc[::-1]})
    store.append(ROWS[2:], {"x": ROWS["score"][2:].reset_index(drop=True)})
    np.testing.assert_array_equal(store["x"], store.rows["score"])
