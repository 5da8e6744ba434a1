"""Any one file but a block of values is restored exactly. EMBEDSTORE_FAULTS and EMBEDSTORE_KILLS set the trials."""

import os
import random
import shutil
from contextlib import suppress
from itertools import count
from unittest import mock

import numpy as np
import pytest

import embedstore
from embedstore import StoreBusyError
from embedstore.store import _format as store_format
from embedstore.store import _hdf5
from embedstore.store import _rows as rows
from embedstore.store._store import start
from embedstore.store._writer import Writer
from tests import fakes
from tests.job.test_faults import KILLS, run_and_kill
from tests.store.files import chunk_file, contents, flip, old_store, records_folder

TABLE, NAMES = fakes.table(40), ["fake", "fake-mean"]
FAULTS = int(os.environ.get("EMBEDSTORE_FAULTS", 15))
OLD_STORES = ["store.zarr", "blocks.h5"]


@pytest.fixture
def whole(path, small_blocks, monkeypatch):
    """A store with several parts and chunks, skipped rows, a projection and a user's array."""
    monkeypatch.setattr(store_format, "CHUNK_ROWS", 16)
    monkeypatch.setattr(rows, "PART_ROWS", 16)
    store = start(path, TABLE, TABLE[:1].assign(skip_reason="a reason"))
    store.add("mine", np.random.default_rng(0).normal(size=(40, 3, 4)))
    embedstore.reduce(store, "mine", [], token_dims=2, progress=False)
    embedstore.embed(TABLE, path, NAMES, progress=False)
    return path


def small_files(path):
    """Every file that is not a block of values."""
    return [file for file in contents(path.parent) if file.parent.name != "values" or file.name == "zarr.json"]


def damage(file, chance):
    size, kind = file.stat().st_size, chance.choice(["flip", "flip", "cut", "zero", "noise", "longer", "delete"])
    if kind == "flip":
        flip(file, chance.randrange(size), chance.randrange(8))
    elif kind == "delete":
        file.unlink()
    elif kind == "longer":
        file.write_bytes(file.read_bytes() + b"stray")
    else:
        cut = file.read_bytes()[: chance.randrange(size)]
        file.write_bytes({"cut": cut, "zero": bytes(size), "noise": chance.randbytes(size)}[kind])


@pytest.mark.slow
def test_any_one_file_is_restored_exactly(whole):
    before, files, chance = contents(whole.parent), small_files(whole), random.Random(0)
    chance.shuffle(files)
    for trial in range(FAULTS):
        damage(file := files[trial % len(files)], chance)
        assert "embedstore repair" in str(embedstore.verify(whole)), file
        store = embedstore.open(whole)
        assert store.rows.equals(TABLE) and len(store.skipped) == 1
        np.testing.assert_array_equal(store["fake"], fakes.expected(TABLE.caption))
        verdict = embedstore.repair(whole)
        assert verdict.ok and verdict.restored == [file.relative_to(whole.parent).as_posix()]
        assert contents(whole.parent) == before


@pytest.mark.slow
def test_a_killed_job_loses_no_block_with_its_journal_or_manifest(path, small_blocks):
    commit, commits = Writer.commit, count()

    def dying(*arguments):
        if next(commits) >= 5:
            raise InterruptedError
        commit(*arguments)

    with mock.patch.object(Writer, "commit", dying), mock.patch.object(Writer, "end"), suppress(InterruptedError):
        embedstore.embed(TABLE, path, "fake", progress=False)
    before, chance = contents(path.parent), random.Random(0)
    for name in ["journal", "mirror/journal", "manifest.json"] * 3:
        damage(records_folder(path) / name, chance)
        verdict = embedstore.repair(path)
        assert verdict.unfinished and not verdict.damage
        assert contents(path.parent) == before
    assert len(embedstore.open(path).records["fake"].committed) == 5


@pytest.mark.slow
def test_a_kill_during_a_repair_does_no_harm(whole):
    before, chance = contents(whole.parent), random.Random(0)
    files = [file for file in small_files(whole) if "mirror" not in file.parts]
    duration = 60
    for trial in range(KILLS // 2 + 1):
        for file in files:
            damage(file, chance)
        ran = run_and_kill(embedstore.repair, (whole,), chance.uniform(0, duration) if trial else duration)
        duration = duration if trial else ran
        assert embedstore.repair(whole).ok
        assert contents(whole.parent) == before


def test_an_older_manifest_gives_way_to_its_mirror(path):
    store = embedstore.create(path, TABLE)
    older = (file := records_folder(path) / "manifest.json").read_bytes()
    store.add("mine", np.arange(40))
    file.write_bytes(older)
    assert not embedstore.verify(path).ok
    assert embedstore.repair(path).ok
    assert embedstore.open(path).features == ["mine"]


@pytest.mark.slow
def test_the_command_lists_what_it_cannot_restore(whole, cli):
    (records_folder(whole) / "manifest.json").unlink()
    assert "manifest.json.\nEvery block is intact." in cli("repair", whole).stdout
    flip(chunk_file(whole, embedstore.open(whole).records["fake"].block(1)))
    assert "'fake', block 1 does not match" in cli("repair", whole, status=1).stdout


def test_a_running_job_is_left_alone(path):
    with embedstore.create(path, TABLE).writing(), pytest.raises(StoreBusyError):
        embedstore.repair(path)


@pytest.mark.parametrize("name", OLD_STORES)
def test_what_has_no_second_copy_is_reported_and_left_alone(name, tmp_path):
    path = old_store(name, tmp_path)
    records = embedstore.open(path).records
    for sequence in ("fake", "fake@tokens2"):
        chunk_file(path, records[sequence].chunks()[0]).unlink()
    assert [fault.feature for fault in embedstore.repair(path).damage] == ["fake", "fake@tokens2"]
    (records_folder(path) / "manifest.json").unlink()
    left, verdict = contents(path.parent), embedstore.repair(path)
    assert "no intact manifest" in str(verdict) and not verdict.ok
    assert contents(path.parent) == left


def test_a_header_from_another_version_of_h5py_is_no_damage(tmp_path, monkeypatch):
    def other_header(shape, dtype):
        return _hdf5._build_header({"kind": "block"}, {"data": (shape, dtype)}, lambda file: file.create_group("x"))[0]

    with monkeypatch.context() as patch:
        patch.setattr(_hdf5, "_block_header", other_header)
        embedstore.create(path := tmp_path / "s.h5", TABLE).add("mine", np.arange(40))
    assert embedstore.verify(path).ok and not embedstore.repair(path).restored


def test_what_is_not_a_writable_store_is_not_touched(tmp_path):
    packed = old_store("packed.h5", tmp_path)
    assert embedstore.repair(packed).ok
    flip(packed)
    assert "read-only" in str(embedstore.repair(packed))
    shutil.copytree(packed.with_name("store.zarr") / "features", tmp_path / "other.zarr")
    assert not embedstore.repair(tmp_path / "other.zarr").ok
    assert not (tmp_path / "other.zarr/records").exists()


def test_an_interrupt_between_the_two_manifests_leaves_nothing_to_repair(path):
    """A mirror that stayed ahead would list a table that was tidied away, and `repair` would believe it."""
    store, replace = embedstore.create(path, TABLE), os.replace
    interrupts = [KeyboardInterrupt]

    def interrupted(source, target):
        if target == str(records_folder(path) / "manifest.json") and interrupts:
            raise interrupts.pop()
        replace(source, target)

    with mock.patch("os.replace", interrupted), pytest.raises(KeyboardInterrupt):
        store.set_column("fold", range(40))
    verdict = embedstore.repair(path)
    assert verdict.ok and not verdict.restored
    assert embedstore.open(path).rows.equals(TABLE)
