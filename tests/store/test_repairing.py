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
from embedstore import DamagedStoreError, InputError, StoreBusyError
from embedstore.store import _format as store_format
from embedstore.store import _hdf5
from embedstore.store import _rows as rows
from embedstore.store._store import catalogue_of, start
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
    assert len(catalogue_of(embedstore.open(path)).records["fake"].committed) == 5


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
    flip(chunk_file(whole, catalogue_of(embedstore.open(whole)).records["fake"].block(1)))
    assert "'fake', block 1 does not match" in cli("repair", whole, status=1).stdout


def test_a_running_job_is_left_alone(path):
    with catalogue_of(embedstore.create(path, TABLE)).writing(), pytest.raises(StoreBusyError):
        embedstore.repair(path)


@pytest.mark.parametrize("name", OLD_STORES)
def test_an_old_store_gets_back_a_manifest_with_one_wrong_bit(name, tmp_path):
    path, chance = old_store(name, tmp_path), random.Random(name)
    good = (file := records_folder(path) / "manifest.json").read_bytes()
    version_digit, checksum_digit = good.index(b"1"), len(good) - 5
    for position in [version_digit, checksum_digit, *(chance.randrange(len(good)) for _ in range(FAULTS // 4))]:
        flip(file, position, 1 if position == version_digit else chance.randrange(7))
        with pytest.raises(DamagedStoreError, match="embedstore repair"):
            embedstore.open(path)
        assert embedstore.repair(path).ok
        assert file.read_bytes() == good


@pytest.mark.parametrize("name", OLD_STORES)
def test_an_old_store_gets_back_what_its_checksums_prove(name, tmp_path):
    path = old_store(name, tmp_path)
    records, before = catalogue_of(embedstore.open(path)).records, contents(path.parent)
    index = {name: chunk_file(path, record.chunks()[0]) for name, record in records.items()}
    index["My ids"].unlink()  # one entry for each row
    index["fake@tokens2"].unlink()  # the same as its source's
    flip(index["fake-mean:width=3"])
    flip(next(records_folder(path).glob("*.parquet")), 100)
    assert len(embedstore.repair(path).restored) == 4
    assert contents(path.parent) == before

    for sequence in ("fake", "fake@tokens2"):
        index[sequence].unlink()
    assert [fault.feature for fault in embedstore.repair(path).damage] == ["fake", "fake@tokens2"]
    (records_folder(path) / "manifest.json").unlink()
    left, verdict = contents(path.parent), embedstore.repair(path)
    assert len(verdict.damage) == 1 + len(records) and ".parquet is intact" in str(verdict)
    assert contents(path.parent) == left


def test_an_index_of_vectors_is_worked_out_again(tmp_path):
    path = old_store("store.zarr", tmp_path)
    store = embedstore.open(path, "r+")
    record, before = catalogue_of(store).records["fake-mean:width=3"], contents(path.parent)
    assert len(np.unique(store[record.name][:], axis=0)) < len(store)  # some rows share an entry
    chunk_file(path, record.chunks()[0]).unlink()
    assert embedstore.repair(path).ok and contents(path.parent) == before


@pytest.mark.parametrize("name", NAMES)
def test_a_wrong_byte_is_found_in_an_index_too_large_to_search(name, tmp_path, small_blocks, monkeypatch):
    path, chance = tmp_path / "s.zarr", random.Random(name)
    record = catalogue_of(embedstore.embed(fakes.table(300), path, name, progress=False)).records[name]
    file, size = chunk_file(path, record.chunks()[0]), record.arrays["index"].nbytes
    monkeypatch.setattr("embedstore.store._guessing._MOST_HASHED_BYTES", 8 * size * size // 2)
    monkeypatch.setattr("embedstore.store._lost_chunks._vector_indexes", lambda *_: ())
    before = contents(tmp_path)
    for byte in [0, 0, 0, 1, 7, 8, 8, 15]:
        (records_folder(path) / "mirror" / record.arrays["index"].checksum).unlink()
        flip(file, 16 * chance.randrange(300) + byte, chance.randrange(8))
        assert embedstore.repair(path).ok and contents(tmp_path) == before


@pytest.mark.parametrize("name", OLD_STORES)
def test_the_features_of_a_store_without_a_table_can_be_copied(name, tmp_path):
    path, feature = old_store(name, tmp_path), "fake-mean:width=3"
    table, values = embedstore.open(path).rows, embedstore.open(path)[feature][:]
    next(records_folder(path).glob("*.parquet")).unlink()
    assert "embedstore copy" in str(embedstore.repair(path))
    with pytest.raises(DamagedStoreError, match="`features`"):
        embedstore.copy(path, tmp_path / "new.zarr")
    for copy in ("new.zarr", "new.npy"):
        with pytest.warns(UserWarning, match="only each row's number"):
            embedstore.copy(path, tmp_path / copy, feature)
    np.testing.assert_array_equal(np.load(tmp_path / "new.npy"), values, strict=True)

    new = embedstore.open(tmp_path / "new.zarr", "r+")
    assert new.rows.to_dict("list") == {"row_in_lost_table": list(range(len(table)))}
    for column in table:
        new.set_column(column, table[column])
    with pytest.raises(InputError, match="were encoded from"):
        new.set_column("caption", table["caption"])
    np.testing.assert_array_equal(new[feature], values, strict=True)
    assert embedstore.verify(new.path).ok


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
