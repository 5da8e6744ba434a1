"""Growth rewrites only the ends of a store."""

from contextlib import suppress
from unittest import mock

import numpy as np
import pandas as pd
import pytest

import embedstore
from embedstore import DamagedStoreError, IncompleteFeatureError
from embedstore.store import _format as store_format
from embedstore.store import _rows as rows
from embedstore.store import _store
from embedstore.store._backends import LocalBackend
from embedstore.store._format import FeatureRecord, Layout
from embedstore.store._hdf5 import Hdf5Folder
from tests import fakes
from tests.store.files import chunk_file, contents, flip, records_folder
from tests.test_docs import run_examples

TABLE, NAMES = fakes.table(60), ["fake", "fake-mean"]


@pytest.fixture
def small_pieces(monkeypatch, small_blocks):
    monkeypatch.setattr(store_format, "CHUNK_ROWS", 16)
    monkeypatch.setattr(rows, "PART_ROWS", 16)
    monkeypatch.setattr(rows, "SHORT_PART_ROWS", 8)


def embed(table, path, names=NAMES):
    return embedstore.embed(table, path, names, progress=False)


def size(folder):
    return sum(map(len, contents(folder).values()))


@pytest.mark.slow
def test_small_appends_take_the_room_of_one_job(path, tmp_path):
    for stop in range(10, 61, 10):
        store = embed(TABLE[stop - 10 : stop], tmp_path / "steps" / path.name)
    once = embed(store.rows, tmp_path / "once" / path.name)
    np.testing.assert_array_equal(store["fake+fake-mean"], once["fake+fake-mean"])
    assert size(tmp_path / "steps") < 1.05 * size(tmp_path / "once")


@pytest.mark.slow
def test_an_append_rewrites_only_the_ends_and_every_reader_follows(path, small_pieces, tmp_path):
    early = embed(TABLE[:35], path)
    before = contents(tmp_path)
    embed(TABLE, path)
    after = contents(tmp_path)
    ends = [file for file in before if after.get(file) != before[file] and not file.name.endswith("json")]
    # The last part of the table, and for each feature its last block and the last chunks of its row arrays.
    n_arrays = sum(len(record.arrays) + 1 for record in early.records.values())
    assert len([file for file in ends if "mirror" not in file.parts and file != path]) <= 1 + n_arrays
    assert early.rows.equals(TABLE[:35])
    np.testing.assert_array_equal(early["fake-mean"], fakes.expected(TABLE.caption[:35], "fake-mean"))

    embedstore.copy(path, packed := tmp_path / "packed.h5")
    recipes = run_examples("format.md")
    for each in (path, packed):
        plain = recipes["with_zarr" if each.suffix == ".zarr" else "with_h5py"]
        np.testing.assert_array_equal(
            [plain(each, "fake", r) for r in range(0, 60, 7)], embedstore.open(each)["fake"][::7]
        )
        np.testing.assert_array_equal(embedstore.open(each)["fake"], fakes.expected(TABLE.caption))
        assert recipes["read_table"](each).equals(TABLE) and embedstore.verify(each).ok


def test_a_row_needs_only_its_own_chunk_of_the_index(path, small_pieces):
    values = np.random.default_rng(0).standard_normal((60, 3), np.float32)
    embedstore.create(path, TABLE).add("x", values)
    X = embedstore.open(path)["x"]
    for wanted in (*range(60), [47, 32, 40], [15, 16], [59, 0]):
        np.testing.assert_array_equal(X[wanted], values[wanted])

    first, digest = next(iter(embedstore.open(path).records["x"].small_chunks("index").items()))
    flip(chunk_file(path, first))
    (records_folder(path) / "mirror" / digest).unlink()
    X = embedstore.open(path)["x"]
    np.testing.assert_array_equal(X[50], values[50])
    with pytest.raises(DamagedStoreError, match="its index array"):
        X[3]


@pytest.mark.slow
def test_stored_rows_stay_readable_wherever_an_append_dies(tmp_path):
    """Every rename and every line of the journal is in turn the first step to fail."""
    for steps in range(100):
        path, left = tmp_path / f"{steps}.zarr", iter(range(steps))
        embed(TABLE[:5], path, "fake-mean")

        def failing(step, left=left):
            return lambda *arguments, **options: 1 / 0 if next(left, None) is None else step(*arguments, **options)

        broken = {name: failing(getattr(LocalBackend, name)) for name in ("rename", "append")}
        with mock.patch.multiple(LocalBackend, **broken), suppress(ZeroDivisionError):
            embed(TABLE[:9], path, "fake-mean")
            break
        expected = fakes.expected(TABLE.caption[:9], "fake-mean")
        np.testing.assert_array_equal(embedstore.open(path)["fake-mean"][:5], expected[:5])
        assert not embedstore.verify(path).damage
        np.testing.assert_array_equal(embed(TABLE[:9], path, "fake-mean")["fake-mean"], expected)
        assert embedstore.verify(path).ok
    assert 8 < steps < 99


def test_damage_to_a_tail_is_not_taken_for_growth(path):
    store = embed(TABLE[:5], path, "fake-mean")
    flip(chunk_file(path, store.records["fake-mean"].block(0)))
    with pytest.raises(DamagedStoreError, match="block 0"):
        store["fake-mean"][0]


def test_a_table_is_replaced_from_any_row(path, small_pieces, monkeypatch):
    monkeypatch.setattr(_store, "_CACHED_TABLE_BYTES", 0)
    table = pd.DataFrame({"same": [1] * 40 + [2] * 20, "kind": pd.Categorical(["b"] * 59 + ["a"])})
    store = embedstore.create(path, table)
    pd.testing.assert_frame_equal(store.rows, table)
    for row in (60, 62, 51, 20, 16, 0):
        store.put_rows(table[-2:], start=row)
        table = pd.concat([table[:row], table[-2:]], ignore_index=True)
        pd.testing.assert_frame_equal(embedstore.open(path).rows, table)
    assert len(list(records_folder(path).rglob("*.parquet"))) == 2


def test_a_feature_written_in_waves_is_unfinished_until_the_last(path, small_pieces, tmp_path):
    store = embedstore.create(path, TABLE)
    record = FeatureRecord("waves", Layout((), "int64"), capacity=64, planned_rows=60)
    for first in (0, 20, 40):
        with store.writing() as writer:
            record, offsets = record.place(np.ones(20, int))
            writer.publish(writer.with_arrays(record, {"index": np.stack([offsets, offsets * 0 + 1], 1)}, first))
            writer.put_block("waves", 0, np.where(np.isin(np.arange(64), offsets), np.arange(64), -1))
            record = writer.manifest.features["waves"]
        assert store["waves"][: first + 20].tolist() == list(range(first + 20))
        lacking = [fault.rows for fault in embedstore.verify(path).unfinished]
        assert lacking == ([tuple(range(first + 20, 60))] if first < 40 else [])
        if lacking:
            with pytest.raises(IncompleteFeatureError, match=f"unfinished, and lacks rows {first + 20}-59"):
                embedstore.copy(path, tmp_path / "copy.h5")


@pytest.mark.slow
def test_one_more_of_many_features_leaves_the_files_of_the_others_alone(path, monkeypatch):
    monkeypatch.setattr("embedstore.store._hdf5._FEW_FEATURES", 4)
    store = embedstore.create(path, TABLE)
    for number in range(9):
        store.add(f"v{number}", np.full(60, number))
    with (
        mock.patch.object(LocalBackend, "address", autospec=True, side_effect=LocalBackend.address) as address,
        mock.patch.object(Hdf5Folder, "_link", autospec=True, side_effect=Hdf5Folder._link) as link,
    ):
        store.add("v9", np.full(60, 9))
    assert link.call_count <= 1 and not [call for call in address.call_args_list if "/v3/" in call.args[1]]
    plain = run_examples("format.md")["with_zarr" if path.suffix == ".zarr" else "with_h5py"]
    assert [plain(path, name, 59) for name in store.features] == list(range(10)) and embedstore.verify(path).ok
