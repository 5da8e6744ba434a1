"""A store in format 1 is upgraded by its first write, in place, and by a copy."""

import os
import shutil
from contextlib import suppress
from dataclasses import replace
from itertools import count
from unittest import mock

import numpy as np
import pytest

import embedstore
from embedstore.store import _format as store_format
from embedstore.store._writer import Writer
from tests import fakes
from tests.conftest import ROOT
from tests.store.files import chunk_file, contents, old_store
from tests.store.test_format import TABLE, WRITTEN

pytestmark = pytest.mark.usefixtures("small_blocks")
WRITABLE = ["store.zarr", "blocks.h5"]


@pytest.fixture(autouse=True)
def short_chunks(monkeypatch):
    """Format 1 has one chunk for an index of any length, which the upgrade must cut."""
    monkeypatch.setattr(store_format, "CHUNK_ROWS", 8)


@pytest.fixture
def grown_store(tmp_path):
    """A store in format 1 after five small appends. It is archived, as Windows cannot hold its folder ``aux``."""
    shutil.unpack_archive(ROOT / "tests/fixtures/grown-1.zip", tmp_path)
    return tmp_path / "grown-1.zarr"


def assert_whole(path):
    store = embedstore.open(path)
    assert store.rows["caption"].tolist()[:14] == TABLE["caption"].tolist() and not embedstore.verify(path).damage
    for name, values in WRITTEN.items():
        np.testing.assert_array_equal(store[name][:14], values, strict=True)


@pytest.mark.parametrize("name", WRITABLE)
def test_the_first_write_upgrades_the_records_and_leaves_the_blocks(name, tmp_path):
    path = old_store(name, tmp_path)
    old, before = embedstore.open(path), contents(tmp_path)
    with pytest.raises(embedstore.InputError):
        embedstore.open(path, "r+").set_column("fold", [1])
    embedstore.embed(TABLE, path, "fake", progress=False)
    assert contents(tmp_path) == before

    embedstore.open(path, "r+").set_column("fold", range(14))
    new = embedstore.open(path)
    assert new.manifest.version == 2 and new["fake@2"].shape == (14, 2)
    assert [r.digest() for r in new.records.values()] == [r.digest() for r in old.records.values()]
    grown = embedstore.embed(fakes.table(5, seed=1), path, "fake", progress=False)
    np.testing.assert_array_equal(grown["fake"], fakes.expected(grown.rows.caption))
    blocks = {file: data for file, data in before.items() if file.parent.name == "values" and file.suffix != ".json"}
    assert blocks.items() <= contents(tmp_path).items() and embedstore.verify(path).ok
    assert_whole(path)


@pytest.mark.slow
@pytest.mark.parametrize("name", WRITABLE)
def test_an_upgrade_may_die_at_any_step(name, tmp_path):
    for steps in count(0, 2):
        path, left = old_store(name, tmp_path / str(steps)), iter(range(steps))

        def failing(step, left=left):
            return lambda *arguments: 1 / 0 if next(left, None) is None else step(*arguments)

        with (
            mock.patch("os.replace", failing(os.replace)),
            mock.patch.object(Writer, "end"),
            suppress(ZeroDivisionError),
        ):
            embedstore.open(path, "r+").set_column("fold", range(14))
            break
        assert_whole(path)
        embedstore.open(path, "r+").set_column("fold", range(14))
        assert embedstore.verify(path).ok and embedstore.open(path).manifest.version == 2
    assert steps > 10


def test_a_feature_with_a_lost_index_can_still_be_removed(tmp_path):
    store = embedstore.open(old_store("store.zarr", tmp_path), "r+")
    chunk_file(store.path, store.records["My ids"].chunks()[0]).unlink()
    store.remove("My ids")
    assert embedstore.verify(store.path).ok


def test_a_store_that_grew_in_steps_is_compacted_by_a_copy(grown_store, tmp_path):
    old = embedstore.open(grown_store)
    embedstore.copy(old.path, tmp_path / "new.zarr")
    new = embedstore.open(tmp_path / "new.zarr")
    assert new.manifest.version == 2 and new.rows.equals(old.rows)
    for feature in old.features:
        np.testing.assert_array_equal(new[feature], old[feature], strict=True)
        was, now = old.records[feature], new.records[feature]
        assert now.digest() == was.digest() != replace(now, blocks=now.blocks[1:]).digest()
    assert len(new.records["fake"].blocks) < len(old.records["fake"].blocks)
    grown = embedstore.embed(fakes.table(3, 9), new.path, "fake", progress=False)
    np.testing.assert_array_equal(grown["fake"], fakes.expected(grown.rows.caption))
    assert embedstore.verify(new.path).ok


def test_a_feature_whose_folder_windows_cannot_hold_gets_another(grown_store):
    store = embedstore.open(grown_store, "r+")
    store.set_column("fold", range(len(store)))
    assert store["aux"][:].tolist() == list(range(len(store))) and embedstore.verify(store.path).ok
    assert not (store.path / "features/aux").exists()
