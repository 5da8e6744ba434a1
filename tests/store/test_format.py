"""Stores of every released format still open, and the docs' recipes read them."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest

import embedstore
from embedstore.store._format import DTYPES, FORMAT_VERSION, fill_value
from tests import fakes
from tests.conftest import ROOT
from tests.test_docs import run_examples

TABLE = fakes.table(14)
WRITTEN = {
    "fake": fakes.expected(TABLE.caption),
    "fake-mean:width=3": fakes.expected(TABLE.caption, "fake-mean", 3),
    "My ids": np.arange(28, dtype=np.int16).reshape(14, 2),
}
FORMS = ["store.zarr", "blocks.h5", "packed.h5"]


def write_stores(folder):
    """How each folder of fixtures was made, with small blocks."""
    fakes.embed_in_two_steps(TABLE, folder / FORMS[0], ["fake", "fake-mean:width=3"])
    embedstore.open(folder / FORMS[0], "r+").add("My ids", WRITTEN["My ids"])
    embedstore.reduce(folder / FORMS[0], "fake", [2], token_dims=2, progress=False)
    embedstore.copy(folder / FORMS[0], folder / FORMS[1], writable=True)
    embedstore.copy(folder / FORMS[0], folder / FORMS[2])


@pytest.fixture(params=[pytest.param("today", marks=pytest.mark.slow), "format-1", "format-2"])
def folder(request, tmp_path, small_blocks):
    if request.param == "today":
        write_stores(tmp_path)
        return tmp_path
    return shutil.copytree(ROOT / "tests/fixtures" / request.param, tmp_path / "copy")


@pytest.mark.parametrize("form", FORMS)
def test_it_opens_whole_with_embedstore_and_with_the_recipes(folder, form):
    store, recipes = embedstore.open(folder / form), run_examples("format.md")
    plain = recipes["with_zarr" if form.endswith("zarr") else "with_h5py"]
    assert embedstore.verify(store.path).ok
    assert store.features == [*WRITTEN, "fake@tokens2", "fake@2"]
    for table in (store.rows, recipes["read_table"](store.path)):
        pd.testing.assert_frame_equal(table, TABLE, check_dtype=False, check_column_type=False)
    for name in store.features:
        np.testing.assert_array_equal([plain(store.path, name, row) for row in range(14)], store[name])
    for name, values in WRITTEN.items():
        np.testing.assert_array_equal(store[name][:], values, strict=True)


@pytest.mark.parametrize("form", FORMS[:2])
@pytest.mark.slow
def test_it_still_grows(folder, form):
    table = pd.concat([TABLE, fakes.table(5, seed=1)])
    np.testing.assert_array_equal(embedstore.embed(table, folder / form, "fake")["fake"], fakes.expected(table.caption))


@pytest.mark.slow
def test_the_newest_fixtures_have_the_files_that_are_written_today(tmp_path, small_blocks):
    def arrays(folder):
        return sorted(file.relative_to(folder) for file in folder.glob("*/features/*/*/*"))

    write_stores(tmp_path)
    assert arrays(tmp_path) == arrays(ROOT / f"tests/fixtures/format-{FORMAT_VERSION}") != []


def test_the_skipped_rows_of_format_2_open_and_outlast_an_upgrade(tmp_path):
    embedstore.copy(ROOT / "tests/fixtures/skipped-1.h5", tmp_path / "upgraded.zarr")
    for path in (ROOT / "tests/fixtures/skipped-2.h5", tmp_path / "upgraded.zarr"):
        store = embedstore.open(path)
        assert store.skipped.to_numpy().tolist() == [["gone.png", "a cat", "it was not found"]]
        assert store["fake-photo"][:].tolist() == [[1, 2, 3]] and embedstore.verify(path).ok


def test_an_arrays_metadata_is_what_zarr_itself_writes(tmp_path):
    import zarr

    store = embedstore.create(tmp_path / "s.zarr", TABLE)
    for dtype in DTYPES:
        store.add(dtype, values := np.ones((14, 3), dtype))
        np.testing.assert_array_equal(zarr.open_array(folder := store.path / "features" / dtype / "values"), values)
        options = {"fill_value": fill_value(dtype), "chunk_key_encoding": {"name": "default", "separator": "."}}
        zarr.create_array(tmp_path / dtype, shape=(14, 3), chunks=(14, 3), dtype=dtype, **options)
        ours, theirs = (json.loads((each / "zarr.json").read_text()) for each in (folder, tmp_path / dtype))
        for key in ours.keys() - {"codecs", "dimension_names"}:
            assert json.dumps(ours[key]) == json.dumps(theirs[key])


def test_xarray_opens_a_feature():
    import xarray

    path = ROOT / "tests/fixtures/format-2/store.zarr"
    for name in ("fake", "fake@tokens2"):
        feature = xarray.open_zarr(path, group=f"features/{name}", consolidated=False, chunks=None)
        offset, length = feature["index"].isel(row=3).to_numpy()
        entries = feature["values"].isel(entry=slice(offset, offset + length))
        row = embedstore.open(path)[name][3]
        np.testing.assert_array_equal(entries, row[row.any(axis=1)])
