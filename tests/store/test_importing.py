"""Vectors in by `import` and `append`, and out by `copy`."""

import os
from contextlib import suppress
from itertools import count
from unittest import mock

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import feather

import embedstore
from embedstore import InputError, import_vectors
from embedstore.store import _values, _writer
from embedstore.table import _vectors
from tests import fakes
from tests.store.files import contents
from tests.test_docs import run_examples

X = np.random.default_rng(0).normal(size=(50, 4)).astype("float32")
ROWS = pd.DataFrame({"id": 2**62 + np.arange(50), "topic": ["a", "b"] * 25})


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    for module in (_values, _writer):
        monkeypatch.setattr(module, "BLOCK_BYTES", X[:16].nbytes)
    monkeypatch.setattr(_vectors, "BATCH_BYTES", 700)


def table(rows=slice(None), values=X):
    return pa.table(ROWS[rows].reset_index(drop=True)).append_column("x", pa.array(list(values[rows])))


def assert_holds(path, n_rows=50):
    store = embedstore.open(path)
    np.testing.assert_array_equal(store["x"][:], X[:n_rows], strict=True)
    pd.testing.assert_frame_equal(store.rows, ROWS[:n_rows])
    assert embedstore.verify(path).ok


def test_shards_append_and_the_same_input_adds_nothing(path, tmp_path):
    (shards := tmp_path / "shards").mkdir()
    for number, rows in enumerate([slice(0, 3), slice(3, 20), slice(20, 50)]):
        pq.write_table(table(rows), shards / f"{number}.parquet")
        import_vectors(shards, path)
        assert_holds(path, rows.stop)
    assert len(embedstore.open(path).records["x"].blocks) == 4
    plain = run_examples("format.md")["with_zarr" if path.suffix == ".zarr" else "with_h5py"]
    np.testing.assert_array_equal([plain(path, "x", row) for row in (0, 17, 49)], X[[0, 17, 49]])

    embedstore.label(path, pd.DataFrame({"row": [1], "topic": ["corrected"], "note": ["seen"]}))
    embedstore.copy(path, tmp_path / "export.parquet")
    before = contents(tmp_path)
    import_vectors(shards, path)
    import_vectors(tmp_path / "export.parquet", path)
    assert contents(tmp_path) == before


def test_a_row_is_known_by_its_vectors_and_its_cells(path):
    import_vectors(table(slice(0, 30)), path)
    edited = table(slice(0, 30)).set_column(1, "topic", pa.array(["z", *ROWS["topic"][1:30]]))
    with pytest.raises(InputError, match=r"row 0 .*other cells"):
        import_vectors(edited, path)
    import_vectors(table(slice(20, 50)), path)
    assert_holds(path)
    assert len(import_vectors(pa.concat_tables([table(), table(slice(0, 1))]), path)) == 51
    assert len(import_vectors(table().set_column(0, "id", pa.array(range(50))), path)) == 101


@pytest.mark.parametrize("form", ["feather", "stream", "npy"])
def test_other_files(form, tmp_path):
    file, options = tmp_path / ("x.npy" if form == "npy" else "x.arrow"), {}
    if form == "feather":
        feather.write_feather(table(), file, chunksize=7)
    elif form == "stream":
        with pa.ipc.new_stream(file, table().schema) as stream:
            stream.write(table())
    else:
        np.save(file, np.asfortranarray(X).astype(">f4"))
        ROWS.assign(id=range(50)).to_csv(tmp_path / "rows.csv", index=False)
        options = {"rows": tmp_path / "rows.csv"}
    for _ in range(2):
        store = import_vectors(file, tmp_path / "s.zarr", **options)
    np.testing.assert_array_equal(store["x"][:], X, strict=True)
    pd.testing.assert_frame_equal(store.rows, ROWS.assign(id=range(50)) if options else ROWS)


def test_an_array_without_a_table(tmp_path):
    for name, values in [("a", X[:9]), ("b", X[8:]), ("again", X[:9])]:
        np.save(tmp_path / f"{name}.npy", values.astype("float16"))
        store = import_vectors(tmp_path / f"{name}.npy", tmp_path / "s.zarr")
    np.testing.assert_array_equal(store["a"][:], np.concatenate([X[:9], X[8:]]).astype("float16"), strict=True)
    with pytest.raises(InputError, match="50 rows for 9 vectors"):
        import_vectors(tmp_path / "a.npy", tmp_path / "t.zarr", rows=ROWS)


@pytest.mark.slow
def test_a_saved_data_set_keeps_its_splits_and_class_names(tmp_path):
    import datasets

    whole = datasets.Dataset(table()).class_encode_column("topic")
    splits = datasets.DatasetDict(test=whole.select(range(10)), train=whole.select(range(10, 50)))
    splits.save_to_disk(tmp_path / "saved", num_shards={"test": 1, "train": 2})
    datasets.load_from_disk(tmp_path / "saved").map(lambda row: row)  # which leaves more Arrow files there
    store = import_vectors(tmp_path / "saved", tmp_path / "s.zarr")
    np.testing.assert_array_equal(store["x"][:], X, strict=True)
    pd.testing.assert_frame_equal(store.rows, ROWS.assign(split=["test"] * 10 + ["train"] * 40))


@pytest.mark.parametrize("bad", [None, [1.0, None, 2.0, 3.0], [1.0], [], [1.0, 2.0, np.inf, 3.0], [np.nan] * 4])
def test_bad_vectors_are_refused_with_their_row(bad, tmp_path):
    vectors = pa.array([*X[:37].tolist(), bad, *X[38:].tolist()], pa.list_(pa.float32()))
    pq.write_table(table().set_column(2, "x", vectors), tmp_path / "bad.parquet")
    import_vectors(table(slice(0, 5)), tmp_path / "old.zarr")
    before = contents(tmp_path)
    for store in ("new.zarr", "old.zarr"):
        with pytest.raises(InputError, match=r"bad\.parquet, row 37 "):
            import_vectors(tmp_path / "bad.parquet", tmp_path / store)
    assert contents(tmp_path) == before


@pytest.mark.slow
def test_an_export_gives_back_the_same_store(tmp_path, cli):
    rows = ROWS.assign(
        kind=pd.Categorical(["u", "v"] * 25),
        rank=pd.array([None, *range(49)], "Int32"),
        tokens=[np.arange(n % 3) for n in range(50)],
    )
    store = embedstore.create(tmp_path / "a.zarr", rows)
    arrays = {"x": X, "Half size": X.astype("float16"), "signs": X > 0, "weight": np.arange(50, dtype="uint8")}
    for name, values in arrays.items():
        store.add(name, values)
    embedstore.copy(store.path, tmp_path / "all.parquet", list(arrays))
    assert "Added 50 rows" in cli("import", tmp_path / "all.parquet", "-o", tmp_path / "b.zarr").stdout
    back = embedstore.open(tmp_path / "b.zarr")
    pd.testing.assert_frame_equal(back.rows, rows)
    assert back.features == list(arrays)
    for name, values in arrays.items():
        np.testing.assert_array_equal(back[name][:], values, strict=True)

    cli("copy", store.path, tmp_path / "table.parquet")
    cli("copy", store.path, tmp_path / "table.zarr", "--table-only")
    assert list(pd.read_parquet(tmp_path / "table.parquet")) == list(rows)
    assert embedstore.open(tmp_path / "table.zarr").features == []


@pytest.mark.parametrize("library", [pa.Table.to_pandas, pl.from_arrow, pa.table])
def test_pandas_polars_and_arrow_alike(library, tmp_path):
    first, rest = library(table(slice(0, 20))), library(table(slice(20, 50)))
    store = embedstore.create(tmp_path / "s.zarr", library(table(slice(0, 20)).drop_columns("x")))
    store.add("x", first["x"])
    store.add("columns", library(pa.table({"a": X[:20, 0], "b": X[:20, 1]})))
    store.set_column("topic", first["topic"])
    store.append(library(table(slice(20, 50)).drop_columns("x")), {"x": rest["x"], "columns": X[20:, :2].tolist()})
    assert_holds(store.path)
    np.testing.assert_array_equal(store["columns"][:], X[:, :2], strict=True)


@pytest.mark.parametrize(
    ("features", "message"),
    [
        ({}, r"needs them for \['x'\]"),
        ({"x": X[:2], "y": X[:2]}, "Give just those"),
        ({"x": X[:3]}, "for the 2 rows"),
        ({"x": X[:2, :3]}, r"has shape \(3,\)"),
        ({"x": np.full((2, 4), 0.1)}, "would change its values"),
        ({"x": [[1.0] * 4, [1.0] * 3]}, "row 1: a vector has 3 values"),
    ],
)
def test_an_append_that_does_not_fit_changes_nothing(features, message, tmp_path):
    store = import_vectors(table(), tmp_path / "s.zarr")
    before = contents(tmp_path)
    with pytest.raises(InputError, match=message):
        store.append(ROWS[:2], features)
    assert contents(tmp_path) == before


def test_an_append_keeps_ids_and_earlier_readers_and_embed_follows(tmp_path, monkeypatch):
    monkeypatch.setattr("embedstore.store._rows.SHORT_PART_ROWS", 1)
    rows = fakes.table(3).assign(id=ROWS["id"][:3])
    embedstore.embed(rows, path := tmp_path / "s.zarr", "fake", progress=False)
    (store := embedstore.open(path, "r+")).add("x", X[:3])
    early = embedstore.open(path)
    store.append(fakes.table(20, seed=1), {"x": X[3:23]})
    store.append(fakes.table(1, seed=2).assign(id=7.0), {"x": X[23:24]})
    np.testing.assert_array_equal(early["x"], X[:3])
    assert store.rows["id"].tolist() == [*ROWS["id"][:3], *[pd.NA] * 20, 7]
    grown = embedstore.embed(store.rows, path, "fake", progress=False)
    np.testing.assert_array_equal(grown["fake"], fakes.expected(store.rows["caption"]))


@pytest.mark.slow
@pytest.mark.parametrize("n_stored", [0, 3, 20])
def test_an_import_may_die_at_any_step(path, n_stored):
    """From some rename on, nothing more reaches the disk, as after a kill."""
    replace = os.replace
    for steps in count():
        each, left = path.parent / str(steps) / path.name, iter(range(steps))
        if n_stored:
            import_vectors(table(slice(0, n_stored)), each)

        def dying(*arguments, left=left):
            return 1 / 0 if next(left, None) is None else replace(*arguments)

        with mock.patch("os.replace", dying), mock.patch.object(_writer.Writer, "end"), suppress(ZeroDivisionError):
            import_vectors(table(), each)
            break
        if n_stored:
            store = embedstore.open(each)
            assert len(store) in (n_stored, 50) and embedstore.verify(each).ok
            np.testing.assert_array_equal(store["x"], X[: len(store)])
            embedstore.open(each, "r+").set_column("topic", store.rows["topic"])
            assert_holds(each, len(store))
        import_vectors(table(), each)
        assert_holds(each)
    assert steps > 10


def test_a_grown_file_whose_integers_became_floats_adds_only_its_new_rows(tmp_path):
    grown = pd.DataFrame({"id": ROWS["id"][:4], "stars": [1, 2, 3, None], "x": list(X[:4])})
    import_vectors(grown[:3].astype({"stars": "int8"}), tmp_path / "s.zarr")
    assert len(import_vectors(grown, tmp_path / "s.zarr")) == 4
    assert len(import_vectors(grown[:1].assign(id=ROWS["id"][9]), tmp_path / "s.zarr")) == 5


def test_an_index_of_consecutive_ids_is_kept(tmp_path):
    pd.DataFrame({"x": list(X)}, pd.RangeIndex(100, 200, 2, name="key")).to_parquet(tmp_path / "x.parquet")
    assert import_vectors(tmp_path / "x.parquet", tmp_path / "s.zarr").rows["key"].tolist() == [*range(100, 200, 2)]
