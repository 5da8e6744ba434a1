import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import embedstore
from embedstore import DamagedStoreError, InputError
from tests import fakes
from tests.store.files import chunk_file

TABLE = fakes.table(40)
pytestmark = pytest.mark.usefixtures("small_blocks")


@pytest.fixture
def source(tmp_path):
    return embedstore.embed(TABLE, tmp_path / "source.zarr", ["fake", "fake-mean"], progress=False).path


@pytest.mark.slow
def test_a_round_trip_through_every_form_is_bit_for_bit(source, tmp_path):
    embedstore.copy(source, tmp_path / "packed.h5")
    embedstore.copy(tmp_path / "packed.h5", tmp_path / "blocks.h5", writable=True)
    embedstore.copy(tmp_path / "blocks.h5", tmp_path / "back.zarr")
    names = ["back.zarr", "blocks.h5", "blocks.h5.blocks", "packed.h5", "source.zarr"]
    assert sorted(file.name for file in tmp_path.iterdir()) == names
    originals = [file for file in source.rglob("*") if file.is_file() and file.name not in ("manifest.json", "lock")]
    assert len(originals) > 20
    for file in originals:
        assert (tmp_path / "back.zarr" / file.relative_to(source)).read_bytes() == file.read_bytes()
    assert embedstore.open(tmp_path / "back.zarr").records == embedstore.open(source).records


@pytest.mark.slow
def test_a_view_takes_its_parts_and_a_reduction_goes_alone(source, tmp_path, cli):
    store = embedstore.open(source, "r+")
    store.add("bert", store["fake"])
    store.add("resnet18", store["fake-mean"])
    embedstore.reduce(source, "contextual-disjoint", [3], progress=False)
    embedstore.copy(source, tmp_path / "view.h5", "contextual-disjoint")
    assert embedstore.open(tmp_path / "view.h5").features == ["bert", "resnet18"]
    assert "KB to" in cli("copy", source, tmp_path / "small.h5", "-f", "contextual-disjoint@3").stderr
    small = embedstore.open(tmp_path / "small.h5")
    assert small.features == ["contextual-disjoint@3"]
    np.testing.assert_array_equal(small["contextual-disjoint@3"], embedstore.open(source)["contextual-disjoint@3"])


def test_exports(source, tmp_path):
    vectors = fakes.expected(TABLE.caption, "fake-mean")
    for name in ("x.npy", "x.parquet"):
        embedstore.copy(source, tmp_path / name, "fake-mean")
    np.testing.assert_array_equal(np.load(tmp_path / "x.npy"), vectors, strict=True)
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "x.rows.csv"), TABLE)
    read = pd.read_parquet(tmp_path / "x.parquet")
    np.testing.assert_array_equal(np.stack(read.pop("fake-mean")), vectors, strict=True)
    pd.testing.assert_frame_equal(read, TABLE)


@pytest.mark.parametrize(
    ("name", "features", "message"),
    [
        ("x.npy", None, "holds one feature"),
        ("x.parquet", "fake", "only vectors"),
        ("x.txt", None, "ends in"),
        ("source.zarr", None, "exists already"),
        ("taken.npy", "fake-mean", "taken.rows.csv exists already"),
        ("x.h5", "nothing", "no feature 'nothing'"),
    ],
)
def test_refusals_leave_nothing(source, tmp_path, name, features, message):
    (tmp_path / "taken.rows.csv").write_text("mine")
    with pytest.raises(InputError, match=message):
        embedstore.copy(source, tmp_path / name, features)
    assert sorted(file.name for file in tmp_path.iterdir()) == ["source.zarr", "taken.rows.csv"]
    assert (tmp_path / "taken.rows.csv").read_text() == "mine"


@pytest.mark.parametrize("name", ["x.zarr", "x.h5", "x.npy"])
def test_damage_is_not_copied(source, tmp_path, name):
    file = chunk_file(source, embedstore.open(source).records["fake-mean"].block(2))
    file.write_bytes(file.read_bytes()[::-1])
    with pytest.raises(DamagedStoreError, match="block 2"):
        embedstore.copy(source, tmp_path / name, "fake-mean")
    assert list(tmp_path.iterdir()) == [source]


@pytest.mark.slow
@pytest.mark.parametrize(("name", "options"), [("x.h5", {"writable": True}), ("x.npy", {"features": "fake-mean"})])
def test_a_copy_that_was_killed_between_its_two_files_runs_again(source, tmp_path, name, options):
    code = f"""import os, sys, embedstore
sys.addaudithook(lambda event, args: event == "os.rename" and str(args[1]) == {str(tmp_path / name)!r} and os._exit(9))
embedstore.copy({str(source)!r}, {str(tmp_path / name)!r}, **{options})"""
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 9
    embedstore.copy(source, tmp_path / name, **options)
    values = np.load(tmp_path / name) if name == "x.npy" else embedstore.open(tmp_path / name)["fake-mean"]
    np.testing.assert_array_equal(values, fakes.expected(TABLE.caption, "fake-mean"))
    assert not list(tmp_path.glob("*.partial"))
