"""A small input onto a large store, of which the job reads only what bears on the input."""

import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import embedstore
from embedstore import InputError, embed
from embedstore.job import _plan
from embedstore.store import _rows as parquet
from tests import fakes
from tests.job.test_growth import draw
from tests.store.files import chunk_file

TABLE = fakes.table(96).assign(fold=range(96), split=["train"] * 48 + ["test"] * 48)
TABLE.loc[40:43, "image"], TABLE.loc[44:47, "image"] = "COCO_val2014_000000000042.jpg", "77"
TABLE.loc[50, ["caption", "source"]] = "caf\u00e9 w1", "s\u00e9"
NEW = fakes.table(8, seed=1).assign(fold=range(8), split="test")
pytestmark = pytest.mark.usefixtures("small_blocks")


@pytest.fixture(autouse=True)
def _every_store_is_large(monkeypatch):
    monkeypatch.setattr(_plan, "LARGE_STORE_ROWS", 0)
    monkeypatch.setattr(parquet, "PART_ROWS", 20)


@pytest.fixture
def whole_reads(monkeypatch):
    """A list that grows each time that a store's whole table is read."""
    reads, rows = [], embedstore.Store.read_columns
    monkeypatch.setattr(embedstore.Store, "read_columns", lambda *arguments: reads.append(1) or rows(*arguments))
    return reads


def outcome(path, options):
    try:
        return embed(path=path, features="fake", **{"table": [], **options})
    except InputError as error:
        return str(error).replace(path.name, "")


APPENDS = {
    "new rows": {"table": NEW},
    "numbers as text": {"table": NEW.astype(str)},
    "some stored rows": {"table": pd.concat([TABLE[60:63], NEW])},
    "repeats": {"table": pd.concat([TABLE[70:72]] * 2)},
    "a stored caption, spelled otherwise": {"table": NEW.assign(caption=TABLE.caption[30].upper() + "!")},
    "other accents": {"table": pd.concat([TABLE[50:51].assign(caption="cafe\u0301 w1", source="se\u0301"), NEW])},
    "a source with other accents": {"table": NEW.assign(source="se\u0301")},
    "an id for a stored file": {"machine": {"blip": NEW[["caption", "fold"]].assign(image=42)}},
}
OTHERS = {
    "nothing new": {"table": TABLE[60:63]},
    "a correction": {"table": TABLE[60:63].assign(fold=-1), "overwrite": True},
    "a correction that is withheld": {"table": TABLE[60:63].assign(fold=-1)},
    "a correction among new rows": {"table": pd.concat([TABLE[60:61].assign(label="machine"), NEW])},
    "a file for a stored id": {"table": NEW.assign(image="77.jpg")},
    "a new column": {"table": NEW.assign(note="n")},
    "a missing column": {"table": NEW.drop(columns="fold")},
    "no images": {"table": NEW.drop(columns="image")},
    "other labels": {"table": NEW.assign(label="cat")},
}


@pytest.mark.parametrize("case", [*APPENDS, *OTHERS])
def test_it_ends_as_if_the_whole_store_had_been_read(tmp_path, monkeypatch, encoded, whole_reads, case):
    options = (APPENDS | OTHERS)[case]
    reference = shutil.copytree(embed(TABLE, tmp_path / "a.zarr", "fake").path, tmp_path / "b.zarr")
    encoded()
    ours, n_encoded = outcome(tmp_path / "a.zarr", options), encoded()
    assert not (case in APPENDS and (whole_reads or len(ours) == len(TABLE)))
    monkeypatch.setattr(_plan, "LARGE_STORE_ROWS", 10**9)
    theirs = outcome(reference, options)
    assert n_encoded == encoded()
    if isinstance(theirs, str):
        assert ours == theirs
    else:
        pd.testing.assert_frame_equal(ours.rows, theirs.rows)
        np.testing.assert_array_equal(ours["fake"], theirs["fake"])
        assert embedstore.verify(ours.path).ok


def test_a_file_named_as_a_stored_source_is_refused_unless_it_is_that_source(tmp_path):
    embed(TABLE.drop(columns="image"), path := tmp_path / "s.zarr", "fake")
    pd.concat([TABLE[1:2], NEW])[["caption"]].to_csv(tmp_path / "s1.csv", index=False)
    with pytest.raises(InputError, match="which the store has with other captions"):
        embed([], path, "fake", machine=tmp_path / "s1.csv")


def test_photos_are_checked_skipped_and_not_encoded_again(tmp_path, encoded, whole_reads):
    table, path = fakes.table(96), tmp_path / "s.zarr"
    later = pd.concat([fakes.table(8, seed=1), table[80:82].assign(source="new")])
    colours = draw(tmp_path / "a", pd.concat([table, later]))
    embed(table, path, "fake-photo", images=tmp_path / "a")
    (tmp_path / "a/1-0.png").unlink()
    encoded()
    store = embed(later, path, "fake-photo", images=tmp_path / "a", on_error="skip")
    assert (encoded(), len(store.skipped)) == (1, 4)
    np.testing.assert_array_equal(store["fake-photo"], np.delete(colours, range(96, 100), axis=0))
    Image.new("RGB", (9, 5), "red").save(tmp_path / "a/0-15.png")
    with pytest.raises(InputError, match=r"s.zarr, row 60: the image .*0-15.png has changed"):
        embed(table[60:61].assign(source="new"), path, "fake-photo", images=tmp_path / "a")
    assert not whole_reads


@pytest.mark.parametrize("block", [0, -1])
def test_damage_is_repaired_by_the_same_command(tmp_path, block):
    record = embed(TABLE, path := tmp_path / "s.zarr", "fake").records["fake"]
    chunk_file(path, record.block(block % len(record.blocks))).unlink()
    embed(NEW, path, "fake")
    assert embedstore.verify(path).ok == (block == -1)  # an append reads only the block that it goes on in
    store = embed(NEW, path, "fake")
    np.testing.assert_array_equal(store["fake"][96:], fakes.expected(NEW.caption))
    assert embedstore.verify(path).ok
