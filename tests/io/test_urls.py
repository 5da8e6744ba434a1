"""URLs as names, and tables and photos read from a real bucket and a real web server."""

import io
import json
import subprocess
import sys
import tarfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import embedstore
from embedstore import InputError
from embedstore._io.urls import RemoteError, locate
from embedstore.table._reading import read_pieces
from embedstore.table._shards import shards_of
from embedstore.table.formats._base import ReadOptions
from tests import object_storage


@pytest.mark.parametrize(
    "name", ["s3://key:SECRET@bucket/x", "https://me:SECRET@127.0.0.1/x.csv", "https://127.0.0.1/x.csv?sig=SECRET"]
)
def test_a_url_with_a_secret_is_refused_without_quoting_it(name):
    with pytest.raises(InputError, match="may be secret") as caught:
        locate(name)
    assert "SECRET" not in str(caught.value)


@pytest.mark.parametrize("name", ["ftp://host/x.zarr", "s3:///x.zarr", "s3://b/../x.zarr", Path("s3://b/x.zarr")])
def test_a_mistyped_url_never_becomes_a_local_folder(name):
    with pytest.raises(InputError):
        locate(name)


@pytest.mark.parametrize("name", ["s3://b", "gs://b/a b/100%?.csv", "https://127.0.0.1:1/100%25%3F.csv"])
def test_a_url_survives_being_written_as_text(name):
    assert str(locate(name)) == name


@pytest.mark.slow
def test_a_listing_of_over_a_thousand_shards_is_whole(bucket):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: locate(f"{bucket}/{n // 600}/{n:04}.csv").write(b"caption\nrow %d\n" % n), range(1010)))
    assert [shard.name for shard in shards_of(bucket)] == [f"{n // 600}/{n:04}.csv" for n in range(1010)]
    for pattern, numbers in [("**/100?.csv", range(1000, 1010)), ("0/{0007..0009}.csv", range(7, 10))]:
        assert embedstore.read_table(f"{bucket}/{pattern}")["caption"].tolist() == [f"row {n}" for n in numbers]


SECOND_THREAD_DURING_THE_IMPORT = """
import sys, threading, time
from concurrent.futures import ThreadPoolExecutor
from embedstore._io.urls import locate

url, pool, second = locate(sys.argv[1]), ThreadPoolExecutor(1), []

def pause_halfway(event, arguments):
    is_first = threading.current_thread() is threading.main_thread()
    if is_first and event == "import" and arguments[0] == "obstore.store":
        second.append(pool.submit((url / "b").write, b"second"))
        time.sleep(0.5)

sys.addaudithook(pause_halfway)
(url / "a").write(b"first")
second[0].result()
"""


@pytest.mark.slow
def test_two_threads_may_make_a_process_s_first_requests(bucket):
    subprocess.run([sys.executable, "-c", SECOND_THREAD_DURING_THE_IMPORT, bucket], check=True, timeout=60)
    assert [locate(f"{bucket}/{name}").read_bytes() for name in "ab"] == [b"first", b"second"]


@pytest.mark.slow
def test_only_the_needed_columns_are_fetched(bucket, relay):
    noise = [np.random.default_rng(n).bytes(50_000) for n in range(100)]
    locate(f"{bucket}/0.parquet").write(pd.DataFrame({"blob": noise, "TEXT": ["a dog"] * 100}).to_parquet())
    relay.passed = 0
    (table,) = read_pieces(f"{bucket}/0.parquet", ReadOptions(chunk_size=1000, only=["caption"]))
    assert table.rows["caption"].tolist() == ["a dog"] * 100 and relay.passed < 500_000


@pytest.mark.slow
def test_an_object_that_changes_while_it_is_read_is_refused(bucket):
    url = locate(f"{bucket}/x")
    url.write(bytes(200_000))
    with url.open() as file:
        file.read(10)
        url.write(b"1" * 200_000)
        with pytest.raises(RemoteError, match="changed while"):
            file.read()


@pytest.mark.slow
@pytest.mark.parametrize("data", ["0.tar", "photos", "pairs.csv"])
def test_photos_at_urls_give_the_features_of_local_ones(bucket, tmp_path, data):
    site = tmp_path / "site"
    (site / "photos").mkdir(parents=True)
    for n in range(3):
        Image.new("RGB", (20, 20), (80 * n, 0, 0)).save(site / f"photos/{n}.png")
        (site / f"photos/{n}.txt").write_text(f"shade {n}")
    (site / "pairs.csv").write_text("image,caption\n" + "".join(f"photos/{n}.png,shade {n}\n" for n in range(3)))
    with tarfile.open(site / "0.tar", "w") as archive:
        for file in sorted((site / "photos").iterdir()):
            archive.add(file, file.name)
    for file in site.rglob("*.*"):
        (locate(bucket) / file.relative_to(site)).write(file)

    with object_storage.web_server(site) as address:
        places = [site, bucket] if data == "photos" else [site, bucket, address]
        stores = [embedstore.embed(f"{at}/{data}", tmp_path / f"{n}.zarr", "fake-photo") for n, at in enumerate(places)]
    assert len(np.unique(stores[0]["fake-photo"][:], axis=0)) == 3
    for store in stores[1:]:
        assert store.rows.equals(stores[0].rows)
        np.testing.assert_array_equal(store["fake-photo"][:], stores[0]["fake-photo"][:])


@pytest.mark.slow
def test_shards_are_audited_and_filtered_from_bucket_to_bucket(bucket, tmp_path, cli):
    captions = [
        "my old dog asleep on the porch",
        "The image features a serene scene, showcasing vibrant colors.",
    ]
    (tmp_path / "in").mkdir()
    for name in ("0.parquet", "1.parquet"):
        pd.DataFrame({"TEXT": captions, "n": np.int8([1, 2])}).to_parquet(tmp_path / "in" / name)
        locate(f"{bucket}/in/{name}").write(tmp_path / "in" / name)
    assert json.loads(cli("audit", f"{bucket}/in", "--json").stdout)["rows"] == 4

    cli("predict", tmp_path / "in", "--judge", "fast", "--keep", "human", "-o", f"{tmp_path}/out/")
    command = ["predict", f"{bucket}/in/*.parquet", "--judge", "fast", "--keep", "human", "-o"]
    cli(*command, f"{bucket}/out/")
    locate(f"{bucket}/out/1.parquet").unlink()
    assert "1 were done already" in cli(*command, f"{bucket}/out/").stderr
    for name in ("0.parquet", "1.parquet"):
        kept = pd.read_parquet(io.BytesIO(locate(f"{bucket}/out/{name}").read_bytes()))
        assert kept["n"].tolist() == [1] and kept.equals(pd.read_parquet(tmp_path / "out" / name))
    for output in ("in/", "in/0.parquet"):
        assert "would write" in cli(*command, f"{bucket}/{output}", status=1).stderr
