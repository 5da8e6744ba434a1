"""What every back end must do: Zarr, HDF5 in blocks, and for reading, packed HDF5."""

import os
import pickle
import shutil
import tracemalloc

import numpy as np
import pandas as pd
import pytest

import embedstore
from embedstore import DamagedStoreError, IncompleteFeatureError, InputError
from embedstore.store import _writer as writer
from tests import fakes

TABLE = fakes.table(30)
VECTORS = np.random.default_rng(0).normal(size=(30, 5)).astype(np.float32)


@pytest.fixture(autouse=True)
def _several_blocks(monkeypatch, small_blocks):
    monkeypatch.setattr(writer, "BLOCK_BYTES", 150)


@pytest.fixture(params=["a.zarr", "a.h5", "packed.h5"])
def filled(request, tmp_path):
    path = tmp_path / "home" / request.param
    built = tmp_path / "built.zarr" if "packed" in request.param else path
    embedstore.embed(TABLE, built, "fake", progress=False)
    embedstore.open(built, "r+").add("mine", VECTORS)
    if built != path:
        embedstore.copy(built, path)
    return path


def files(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int64", "uint64", "float16", ">f4", "float64", "complex64"])
@pytest.mark.slow
def test_any_array_keeps_its_values_and_dtype(path, dtype):
    store, random = embedstore.create(path, TABLE), np.random.default_rng(0)
    arrays = {f"{len(shape)}-d": random.integers(0, 9, shape).astype(dtype) for shape in [(30,), (30, 7), (30, 3, 2)]}
    arrays |= {"zeros": np.zeros((30, 4), dtype), "fortran": np.asfortranarray(arrays["2-d"])}
    for name, array in arrays.items():
        store.add(name, array)
    for name, array in arrays.items():
        read = np.asarray(embedstore.open(path)[name])
        assert read.dtype.name == array.dtype.name
        np.testing.assert_array_equal(read, array)


@pytest.mark.parametrize(
    "key",
    [3, -1, slice(None), slice(20, 3, -4), slice(4, 4), [], [7, 7, 0], np.arange(30) % 3 == 0, [[1, 2], [3, 4]],
     (2, 1), (slice(2, 9), 0, slice(3)), ([1, 2], [0, 1]), (..., 1), ([4, 5], ...)],
    ids=str,
)  # fmt: skip
def test_indexing_is_numpys(tmp_path, key):
    X = embedstore.embed(TABLE, tmp_path / "s.zarr", "fake", progress=False)["fake"]
    np.testing.assert_array_equal(X[key], fakes.expected(TABLE.caption)[key], strict=True)


def test_reading(filled):
    store, dense = embedstore.open(filled), fakes.expected(TABLE.caption)
    pd.testing.assert_frame_equal(store.rows, TABLE)
    joined = np.hstack([VECTORS, dense.reshape(30, -1)])
    np.testing.assert_array_equal(store["mine+fake"], joined, strict=True)
    taken = pickle.loads(pickle.dumps(store["mine+fake"].take([9, 3, 3, 20]).take(slice(1, None))))
    np.testing.assert_array_equal(list(taken), joined[[3, 3, 20]])
    with pytest.raises(IndexError):
        store["mine"][30]
    with pytest.raises(KeyError, match=r"no feature 'bert', which 'contextual-disjoint' needs. It has: fake, mine"):
        store["contextual-disjoint"]


def test_blocks_give_each_real_value_once_and_no_padding(filled):
    seen = np.zeros((30, 96), int)
    for rows, columns, _ in embedstore.open(filled)["fake"].blocks():
        np.add.at(seen, (rows, columns), 1)
    np.testing.assert_array_equal(seen, fakes.expected(TABLE.caption).reshape(30, -1) != 0)


@pytest.mark.slow
def test_a_store_can_move_holds_no_path_and_ignores_strays(filled, tmp_path):
    home = shutil.move(filled.parent, tmp_path / "elsewhere")
    assert not any(os.fsencode(tmp_path) in data for data in files(home).values())
    for folder in [home, *(p for p in home.rglob("*") if p.is_dir())]:
        for name in (".DS_Store", "Thumbs.db", "._manifest.json"):
            (folder / name).write_bytes(b"junk")
    before = files(home)
    assert embedstore.verify(home / filled.name).ok
    np.testing.assert_array_equal(embedstore.open(home / filled.name)["mine"], VECTORS)
    assert files(home) == before


def test_it_is_read_only_unless_asked(filled):
    with pytest.raises(InputError, match="read-only"):
        embedstore.open(filled).add("more", VECTORS)
    if "packed" in filled.name:
        with pytest.raises(InputError, match=r"packed.*embedstore copy"):
            embedstore.embed(TABLE, filled, "fake-mean")


@pytest.mark.parametrize(
    ("name", "array", "message"),
    [
        ("mine", VECTORS, "has 'mine' already"),
        ("a+b", VECTORS, "cannot name"),
        ("x", VECTORS[:29], "the 30 rows"),
        ("x", np.array(["a"] * 30), "holds numbers"),
        ("x", np.ma.masked_less(VECTORS, 0), "masked"),
        ("x", np.where(np.arange(30)[:, None] == 23, np.nan, VECTORS), "row 23: NaN or infinity"),
        ("x", np.where(np.arange(30) == 29, -np.inf, 1).astype(np.float16), "row 29: NaN or infinity"),
    ],
)
def test_a_refused_array_changes_nothing(path, name, array, message):
    store = embedstore.create(path, TABLE)
    store.add("mine", VECTORS)
    before = files(path.parent)
    with pytest.raises(InputError, match=message):
        store.add(name, array)
    assert files(path.parent) == before


@pytest.mark.slow
def test_create_never_overwrites(filled):
    before = files(filled.parent)
    with pytest.raises(InputError, match="exists already"):
        embedstore.create(filled, TABLE)
    assert files(filled.parent) == before


@pytest.mark.slow
def test_any_name_stays_inside_and_apart(path):
    store, names = (
        embedstore.create(path, TABLE),
        ["../up", "X", "x", "zarr.json", "é 100%", "m:b=1,a=/c", "n" * 300],
    )
    for number, name in enumerate(names):
        store.add(name, VECTORS + number)
    for number, name in enumerate(names):
        np.testing.assert_array_equal(embedstore.open(path)[name], VECTORS + number)
    assert all(file.name.startswith(path.name) for file in path.parent.iterdir())


@pytest.mark.slow
def test_a_memmap_is_streamed(path, tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "BLOCK_BYTES", 1 << 20)
    big = np.lib.format.open_memmap(tmp_path / "big.npy", "w+", np.float32, (300, 50_000))
    big[:] = np.arange(300)[:, None]
    store = embedstore.create(path, fakes.table(300))
    store.add("warm", big[:, 0])
    tracemalloc.start()
    store.add("big", big)
    total = sum(values[:, 0].sum() for _, _, values in store["big"].blocks())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert total == 299 * 150
    assert peak < big.nbytes / 4


def test_columns_are_corrected_and_features_removed(path):
    embedstore.embed(TABLE, path, ["fake", "fake-mean"], progress=False)
    store, size = embedstore.open(path, "r+"), len(files(path.parent))
    store.set_column("fold", pd.Series(range(30), index=range(29, -1, -1)))
    store.remove("fake")
    with pytest.raises(InputError, match="encoded from 'caption'"):
        store.set_column("caption", ["x"] * 30)
    again = embedstore.open(path)
    assert (again.features, again.rows.fold.tolist()) == (["fake-mean"], list(range(29, -1, -1)))
    assert len(files(path.parent)) < size
    assert embedstore.verify(path).ok


def test_two_handles_do_not_undo_each_other(path):
    first, second = embedstore.create(path, TABLE), embedstore.open(path, "r+")
    first.add("a", VECTORS)
    second.add("b", VECTORS)
    assert embedstore.open(path).features == ["a", "b"]


@pytest.mark.slow
def test_a_reduction_is_stale_once_its_source_is_replaced(path, tmp_path):
    store = embedstore.create(path, TABLE)
    store.add("mine", VECTORS)
    embedstore.reduce(path, "mine", [2], progress=False)
    store.remove("mine")
    store.add("mine", VECTORS * 2)
    with pytest.raises(IncompleteFeatureError, match="stale"):
        store["mine@2"]
    with pytest.raises(IncompleteFeatureError, match="stale"):
        embedstore.copy(path, tmp_path / "alone.h5", "mine@2")
    store.remove("mine")
    assert store.features == []


def test_paths_that_are_not_stores(tmp_path):
    (tmp_path / "other.h5").write_bytes(b"\x89HDF")
    (tmp_path / "other.zarr" / "data").mkdir(parents=True)
    embedstore.create(tmp_path / "alone.h5", TABLE)
    shutil.rmtree(tmp_path / "alone.h5.blocks")
    before = sorted(tmp_path.rglob("*"))
    for name, error, message in [
        ("none.zarr", InputError, "no store"),
        ("x.txt", InputError, "ends in .zarr or .h5"),
        ("other.h5", DamagedStoreError, "not a store"),
        ("other.zarr", DamagedStoreError, "not a store"),
        ("alone.h5", DamagedStoreError, "needs the folder alone.h5.blocks"),
    ]:
        with pytest.raises(error, match=message):
            embedstore.open(tmp_path / name, "r+")
    assert sorted(tmp_path.rglob("*")) == before
