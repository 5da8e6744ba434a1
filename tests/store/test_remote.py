"""Stores in a real bucket, and on a real web server."""

import io
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import embedstore
import judges
from embedstore import DamagedStoreError, EmbedstoreError, InputError
from embedstore._io.urls import RemoteError, locate
from tests import object_storage
from tests.store.files import flip

pytestmark = pytest.mark.slow

VALUES = np.random.default_rng(0).normal(size=(3000, 1024)).astype(np.float32)  # three blocks
ROWS = pd.DataFrame({"caption": [f"photo {n}" for n in range(3000)], "label": ["human", "machine"] * 1500})


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    store = embedstore.create(tmp_path_factory.mktemp("source") / "x.zarr", ROWS)
    store.add("wide", VALUES)
    store.add("narrow", VALUES[:, :4] + np.arange(3000)[:, None] % 2)
    return store.path


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("EMBEDSTORE_CACHE", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    return tmp_path / "cache"


FORMS = pytest.mark.parametrize(("name", "writable"), [("x.zarr", False), ("x.h5", True), ("x.h5", False)])


@FORMS
def test_a_store_goes_to_a_bucket_and_back(source, bucket, tmp_path, name, writable):
    embedstore.copy(source, f"{bucket}/{name}", writable=writable)
    store = embedstore.open(f"{bucket}/{name}")
    assert str(store.path) == f"{bucket}/{name}" and store.rows["caption"].tolist() == ROWS["caption"].tolist()
    assert not embedstore.verify(store.path).damage
    embedstore.copy(store.path, "back.zarr")
    np.testing.assert_array_equal(embedstore.open("back.zarr")["wide"][:], VALUES)
    with pytest.raises(InputError, match="exists already"):
        embedstore.copy(source, f"{bucket}/{name}")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["back.zarr", "cache"]


@FORMS
def test_a_web_server_serves_a_store(source, tmp_path, name, writable):
    embedstore.copy(source, f"site/my stores/{name}", writable=writable)
    with object_storage.web_server(tmp_path / "site") as address:
        np.testing.assert_array_equal(embedstore.open(f"{address}/my%20stores/{name}")["wide"][2990:], VALUES[2990:])
        with pytest.raises(InputError, match="There is no store"):
            embedstore.open(f"{address}/{name}")
        with pytest.raises(InputError, match="can only be read"):
            embedstore.copy(source, f"{address}/{name}")


def test_only_the_blocks_that_are_needed_are_fetched_and_only_once(source, bucket, relay):
    embedstore.copy(source, f"{bucket}/x.zarr")
    relay.passed = 0
    remote = judges.evaluate(f"{bucket}/x.zarr", "narrow", "logistic", trials=1)
    assert remote.predictions.equals(judges.evaluate(source, "narrow", "logistic", trials=1).predictions)
    assert relay.passed < VALUES.nbytes / 10
    for least, most in [(VALUES.nbytes / 4, VALUES.nbytes / 2), (0, VALUES.nbytes / 50)]:
        relay.passed = 0
        np.testing.assert_array_equal(embedstore.open(f"{bucket}/x.zarr")["wide"][5], VALUES[5])
        assert least < relay.passed < most


def test_the_cache_is_bounded_and_its_damage_costs_only_time(source, bucket, cache, monkeypatch):
    monkeypatch.setenv("EMBEDSTORE_CACHE_SIZE", "9MB")
    embedstore.copy(source, f"{bucket}/x.zarr")
    for _ in range(2):
        np.testing.assert_array_equal(embedstore.open(f"{bucket}/x.zarr")["wide"][:], VALUES)
        assert 4e6 < sum(entry.stat().st_size for entry in cache.iterdir()) <= 9e6
        for entry in cache.iterdir():
            entry.write_bytes(b"x" + entry.read_bytes()[1:])


def test_a_damaged_block_is_noticed_although_it_was_cached(source, bucket):
    embedstore.copy(source, f"{bucket}/x.zarr")
    embedstore.open(f"{bucket}/x.zarr")["wide"][:]
    block = locate(f"{bucket}/x.zarr/features/wide/values/c.1.0")
    block.write(block.read_bytes()[::-1])
    with pytest.raises(DamagedStoreError, match="checksum"):
        embedstore.open(f"{bucket}/x.zarr")["wide"][:]
    block.unlink()
    assert "missing" in str(embedstore.verify(f"{bucket}/x.zarr"))


def test_a_copy_that_loses_its_connection_is_no_store_and_resumes(source, bucket, relay, monkeypatch):
    monkeypatch.setattr("embedstore.store._forms.WRITE_THREADS", 1)
    monkeypatch.setattr("embedstore._io.buckets._PATIENTLY", {"max_retries": 2})
    relay.limit = 0.8 * VALUES.nbytes
    with pytest.raises(RemoteError, match="connection was lost"):
        embedstore.copy(source, f"{bucket}/x.zarr")
    relay.passed, relay.limit = 0, float("inf")
    with pytest.raises(InputError, match="a copy to it is unfinished"):
        embedstore.open(f"{bucket}/x.zarr")
    with pytest.raises(InputError, match="part of another copy"):
        embedstore.copy(source, f"{bucket}/x.zarr", "narrow")
    embedstore.copy(source, f"{bucket}/x.zarr")
    assert relay.passed < 0.5 * VALUES.nbytes
    store = embedstore.open(f"{bucket}/x.zarr")
    relay.limit = 0
    with pytest.raises(RemoteError, match="connection was lost"):
        store["wide"][0]
    relay.limit = float("inf")
    np.testing.assert_array_equal(store["wide"][:], VALUES)


def test_a_feature_is_exported_to_a_bucket(source, bucket):
    embedstore.copy(source, f"{bucket}/wide.npy", "wide")
    np.testing.assert_array_equal(np.load(io.BytesIO(locate(f"{bucket}/wide.npy").read_bytes())), VALUES)
    assert embedstore.read_table(f"{bucket}/wide.rows.csv")["caption"].tolist() == ROWS["caption"].tolist()
    locate(f"{bucket}/taken.rows.csv").write(b"mine")
    with pytest.raises(InputError, match=r"taken\.rows\.csv exists already"):
        embedstore.copy(source, f"{bucket}/taken.npy", "narrow")


@FORMS
def test_damage_is_named_and_not_copied_to_a_bucket(source, bucket, name, writable):
    damaged = shutil.copytree(source, "damaged.zarr")
    flip(Path(damaged, "features/wide/values/c.2.0"))
    with pytest.raises(DamagedStoreError, match="block 2"):
        embedstore.copy(damaged, url := f"{bucket}/été 100% #1+[a]/{name}", writable=writable)
    with pytest.raises(InputError, match="unfinished"):
        embedstore.open(url)
    embedstore.copy(source, url, writable=writable)
    assert embedstore.verify(url).ok


@pytest.mark.parametrize("variable", ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"])
def test_a_wrong_key_is_named_as_the_cause_and_never_shown(source, bucket, cli, variable):
    embedstore.copy(source, f"{bucket}/x.zarr", "narrow")
    message = cli("info", f"{bucket}/x.zarr", status=1, **{variable: "WRONGKEY5"}).stderr
    assert "was denied" in message
    assert not any(key in message for key in ("WRONGKEY5", object_storage.ACCESS_KEY, object_storage.SECRET_KEY))


def test_a_store_is_not_made_or_changed_at_a_url(bucket, tmp_path):
    url = f"{bucket}/x.zarr"
    for call in (
        lambda: embedstore.embed(ROWS, url, "surface"),
        lambda: embedstore.create(url, ROWS),
        lambda: embedstore.open(url, "r+"),
    ):
        with pytest.raises(InputError, match=f"embedstore copy x.zarr {url}"):
            call()
    assert not list(tmp_path.iterdir())


def test_the_missing_extra_is_named(bucket, monkeypatch):
    monkeypatch.setitem(sys.modules, "obstore", None)
    with pytest.raises(EmbedstoreError, match=r"\[remote\]"):
        embedstore.open(f"{bucket}/x.zarr")
