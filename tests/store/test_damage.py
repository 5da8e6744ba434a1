"""A read gives the values that were written, or an error."""

import json
import random
import shutil

import numpy as np
import pytest

import embedstore
from embedstore import DamagedStoreError, EmbedstoreError, InputError
from embedstore.store._format import checksum
from tests import fakes
from tests.store.files import chunk_file, flip, records_folder

TABLE, NAMES = fakes.table(40), ["fake", "fake-mean"]
pytestmark = pytest.mark.usefixtures("small_blocks")


def block_file(path, name, number):
    return chunk_file(path, embedstore.open(path).records[name].block(number))


@pytest.mark.parametrize("form", ["a.zarr", "a.h5", "packed.h5"])
@pytest.mark.slow
def test_200_random_faults_give_no_wrong_value_and_verify_sees_them(tmp_path, form):
    path, chance = tmp_path / "home" / form, random.Random(form)
    embedstore.embed(TABLE, tmp_path / "s.zarr", NAMES, progress=False)
    embedstore.copy(tmp_path / "s.zarr", path, writable="packed" not in form)
    files = sorted(file for file in path.parent.rglob("*") if file.is_file() and file.name != "lock")
    for _ in range(200):
        file = chance.choice(files)
        good, fault = file.read_bytes(), chance.choice(["flip", "flip", "cut", "delete"])
        if fault == "flip":
            flip(file, chance.randrange(len(good)), chance.randrange(8))
        elif fault == "cut":
            file.write_bytes(good[: chance.randrange(len(good))])
        else:
            file.unlink()
        for name in [*NAMES, None]:
            try:
                store = embedstore.open(path)
                read = np.asarray(store[name]) if name else store.rows
            except EmbedstoreError:
                continue
            assert np.array_equal(read, fakes.expected(TABLE.caption, name) if name else TABLE)
        try:
            noticed = not embedstore.verify(path).ok
        except EmbedstoreError:
            noticed = True
        assert noticed or json.loads(file.read_bytes()) == json.loads(good), (file, fault)
        file.write_bytes(good)
    assert embedstore.verify(path).ok


@pytest.mark.slow
def test_verify_names_blocks_and_rows_and_embed_redoes_only_those(path, encoded, cli):
    embedstore.embed(TABLE, path, "fake-mean", progress=False)
    first, second, third = (block_file(path, "fake-mean", number) for number in (0, 1, 3))
    swapped = first.read_bytes(), second.read_bytes()
    first.write_bytes(swapped[1])
    second.write_bytes(swapped[0])
    third.unlink()

    unreadable = set()
    for row in range(40):
        try:
            embedstore.open(path)["fake-mean"][row]
        except DamagedStoreError as error:
            assert "feature 'fake-mean', rows " in str(error)
            unreadable.add(row)
    damage = embedstore.verify(path).damage
    assert [(fault.feature, fault.block) for fault in damage] == [("fake-mean", n) for n in (0, 1, 3)]
    assert {row for fault in damage for row in fault.rows} == unreadable
    assert "'fake-mean', block 3 is missing: rows " in cli("verify", path, status=1).stdout
    assert "damaged or half copied" in cli("info", path).stdout

    encoded()
    store = embedstore.embed(TABLE, path, "fake-mean", progress=False)
    assert encoded() == TABLE.caption[list(unreadable)].nunique() == 24
    np.testing.assert_array_equal(store["fake-mean"], fakes.expected(TABLE.caption, "fake-mean"))
    assert embedstore.verify(path).ok


@pytest.mark.slow
def test_embed_rewrites_the_files_for_plain_readers(path, encoded):
    embedstore.embed(TABLE, path, "fake", progress=False)
    (path / "features/fake/values/zarr.json" if path.is_dir() else path).unlink()
    assert not embedstore.verify(path).ok
    encoded()
    embedstore.embed(TABLE, path, "fake", progress=False)
    assert embedstore.verify(path).ok
    assert encoded() == 0


def rewrite_manifest(path, change):
    file = records_folder(path) / "manifest.json"
    body = json.loads(file.read_bytes())
    del body["checksum"]
    change(body)
    file.write_text(json.dumps({**body, "checksum": checksum(json.dumps(body).encode())}))


def test_a_newer_format_is_refused(path):
    embedstore.create(path, TABLE)
    rewrite_manifest(path, lambda body: body.update(format_version=3))
    with pytest.raises(InputError, match=r"format 3.*Upgrade"):
        embedstore.open(path)


@pytest.mark.parametrize(
    "change",
    [
        lambda body: body["table"][0].update(file="../../elsewhere"),
        lambda body: body["features"]["fake"]["arrays"]["index"].update(checksums=["../../elsewhere"]),
        lambda body: body["features"]["fake"]["layout"].update(dtype="object"),
        lambda body: body["features"]["fake"]["arrays"].update({"../x": body["features"]["fake"]["arrays"]["index"]}),
    ],
)
def test_a_manifest_cannot_name_other_files_or_objects(path, change):
    embedstore.embed(TABLE, path, "fake", progress=False)
    rewrite_manifest(path, change)
    with pytest.raises(DamagedStoreError, match="no store has"):
        embedstore.open(path)


def test_a_link_out_of_the_store_is_not_followed(path, tmp_path):
    embedstore.embed(TABLE, path, "fake", progress=False)
    folder = block_file(path, "fake", 0).parent
    folder.symlink_to(outside := shutil.move(folder, tmp_path / "outside"))
    before = {file: file.stat().st_ino for file in outside.iterdir()}
    with pytest.raises(DamagedStoreError, match="leads out of the store"):
        np.asarray(embedstore.open(path)["fake"])
    with pytest.raises(InputError, match="leads out of the store"):
        embedstore.embed(TABLE, path, "fake", progress=False)
    assert {file: file.stat().st_ino for file in outside.iterdir()} == before
