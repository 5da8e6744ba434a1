"""What real services do and SeaweedFS does not, played by a small S3 server on loopback."""

import multiprocessing
import re
import warnings
from datetime import timedelta
from urllib.parse import parse_qsl, unquote, urlsplit

import numpy as np
import pandas as pd
import pytest

import embedstore
from embedstore._io import buckets
from embedstore._io.urls import RemoteError, locate
from tests.object_storage import Service, file_answer
from tests.table.samples import png


class Bucket:
    def __init__(self):
        self.objects, self.failures, self.may_list, self.parts = {}, [], True, []

    def __call__(self, request):
        address = urlsplit(request.path)
        key, query = unquote(address.path).removeprefix("/b").removeprefix("/"), dict(parse_qsl(address.query, True))
        if self.failures:
            return self.failures.pop(), {}, b""
        if request.command == "PUT":
            self.parts.append(len(request.body))
            return 200, {"ETag": '"1"'}, b""
        if request.command == "DELETE":
            return 204, {}, b""
        if request.command == "POST" and "delete" in query:
            return 200, {}, b"<DeleteResult><Deleted><Key>x</Key></Deleted></DeleteResult>"
        if request.command == "POST":
            return 200, {}, b"<Result><UploadId>1</UploadId><ETag>1</ETag></Result>"
        if key in self.objects:
            return file_answer(request, self.objects[key])
        if not self.may_list:
            return 403, {}, b""
        return (200, {}, self.listing(query)) if "list-type" in query else (404, {}, b"")

    def listing(self, query):
        prefix, entries = query.get("prefix", ""), {}
        for key in sorted(key for key in self.objects if key.startswith(prefix)):
            folder, slash, _ = key[len(prefix) :].partition("/")
            if slash and query.get("delimiter"):
                entries[f"<CommonPrefixes><Prefix>{prefix}{folder}/</Prefix></CommonPrefixes>"] = None
            else:
                details = f"<Size>{len(self.objects[key])}</Size><LastModified>2027-01-01T00:00:00Z</LastModified>"
                entries[f"<Contents><Key>{key}</Key>{details}</Contents>"] = None
        return f"<ListBucketResult>{''.join(entries)}</ListBucketResult>".encode()


@pytest.fixture
def server(monkeypatch):
    with Service(Bucket()) as server:
        monkeypatch.delenv("AWS_ENDPOINT_URL_S3", raising=False)
        monkeypatch.setenv("AWS_ENDPOINT_URL", server.address)
        for name, value in {"ACCESS_KEY_ID": "k", "SECRET_ACCESS_KEY": "s", "REGION": "us-east-1"}.items():
            monkeypatch.setenv(f"AWS_{name}", value)
        monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        yield server


@pytest.fixture
def short_waits(monkeypatch):
    for retries in (buckets._BRIEFLY, buckets._PATIENTLY):
        waits = {"init_backoff": timedelta(milliseconds=1), "max_backoff": timedelta(milliseconds=2), "base": 2}
        monkeypatch.setitem(retries, "backoff", waits)


@pytest.mark.parametrize("status", [429, 503])
def test_a_busy_server_is_ridden_out_from_the_first_request_on(server, short_waits, status):
    server.answer.objects["x"] = b"whole"
    for _ in range(2):
        server.answer.failures = [status] * 40
        assert locate("s3://b/x").read_bytes() == b"whole"


def test_a_server_that_stays_busy_is_named_as_the_cause(server, short_waits, monkeypatch):
    assert buckets._PATIENTLY["retry_timeout"] >= timedelta(minutes=2)
    monkeypatch.setitem(buckets._PATIENTLY, "max_retries", 3)
    server.answer.failures = [503] * 100
    with pytest.raises(RemoteError, match="busy or down: it answered 503") as caught:
        locate("s3://b/x").read_bytes()
    assert "REGION" not in str(caught.value)


@pytest.mark.parametrize("name", ["x.zarr", "x.h5"])
@pytest.mark.parametrize("writable", [False, True])
def test_a_store_opens_where_a_missing_key_is_answered_403(server, tmp_path, name, writable):
    values = np.arange(6, dtype=np.float32).reshape(3, 2)
    embedstore.create(tmp_path / "made.zarr", pd.DataFrame({"n": range(3)})).add("v", values)
    embedstore.copy(tmp_path / "made.zarr", tmp_path / "site" / name, writable=writable)
    files = [file for file in (tmp_path / "site").rglob("*") if file.is_file()]
    server.answer.objects = {file.relative_to(tmp_path / "site").as_posix(): file.read_bytes() for file in files}
    server.answer.may_list = False
    for place in ("s3://b", f"{server.address}/b"):
        np.testing.assert_array_equal(embedstore.open(f"{place}/{name}")["v"][:], values)
        with pytest.raises(RemoteError, match="was denied"):
            embedstore.open(f"{place}/other-{name}")


@pytest.mark.parametrize("stray", ["data//x.log", "data/logs//x.log"])
@pytest.mark.parametrize("source", ["data", "data/*.csv", "data/**/*.csv"])
def test_a_key_with_two_slashes_hides_no_other(server, stray, source):
    server.answer.objects = {"data/!.csv": b"caption\none\n", stray: b"", "data/z.csv": b"caption\ntwo\n"}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The object .* is not read")
        assert embedstore.read_table(f"s3://b/{source}")["caption"].tolist() == ["one", "two"]


@pytest.mark.parametrize("source", ["data", "data/**/*.csv", "data/out.csv"])
def test_the_object_that_marks_a_folder_is_no_shard(server, source):
    server.answer.objects = {"data/": b"", "data/out.csv/": b"", "data/out.csv/part-0.csv": b"caption\none\n"}
    assert embedstore.read_table(f"s3://b/{source}")["caption"].tolist() == ["one"]


@pytest.mark.parametrize("web", [False, True])
def test_a_table_and_its_photos_are_read_where_a_missing_key_is_answered_403(server, web):
    server.answer.objects = {"data/t.csv": b"image\nphotos/1.png\n", "data/photos/1.png": png(7)}
    server.answer.may_list = False
    table = f"{server.address}/b/data/t.csv" if web else "s3://b/data/t.csv"
    assert embedstore.encode(table, "fake-photo")["fake-photo"].tolist() == [[7, 0, 0]]


def test_a_glob_lists_only_the_folders_that_can_match(server):
    names = ["train/a/0.csv", "train/b/0.csv", "train/b/0.txt", "train/0.csv", "photos/a/0.csv"]
    server.answer.objects = dict.fromkeys(names, b"caption\none\n")
    assert len(embedstore.read_table("s3://b/t*/*/*.csv")) == 2
    queries = [dict(parse_qsl(urlsplit(path).query)) for _, path in server.requests if "list-type" in path]
    assert queries and not [query for query in queries if query.get("prefix", "").startswith("photos")]
    # Whether the bucket has anything at all is asked of one page.
    assert sum(not query.get("prefix") and "delimiter" not in query for query in queries) <= 1


@pytest.mark.parametrize("as_file", [False, True])
def test_a_large_upload_stays_within_the_limit_on_parts(server, tmp_path, monkeypatch, as_file):
    monkeypatch.setattr(buckets, "_MOST_PARTS", 4)
    monkeypatch.setattr(buckets, "_LEAST_PART_BYTES", 1000)
    values = np.zeros((1000, 100), np.float32)
    embedstore.create(tmp_path / "x.zarr", pd.DataFrame({"n": range(1000)})).add("v", values)
    embedstore.copy(tmp_path / "x.zarr", f"s3://b/x.{'npy' if as_file else 'h5'}", "v")
    large = [path for method, path in server.requests if method == "PUT" and re.search(r"x\.(npy|h5)\?", path)]
    assert sum(server.answer.parts) > values.nbytes and 4 <= len(large) <= 5


def test_a_downloaded_object_opens_without_requests(server):
    server.answer.objects["x"] = b"whole"
    with locate("s3://b/x").downloaded() as url, url.open() as file:
        assert (file.read(), url.info().size, url.is_dir(), url) == (b"whole", 5, False, locate("s3://b/x"))
    assert server.requests == [("GET", "/b/x")]


def read_x():
    return locate("s3://b/x").read_bytes()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_process_fails_at_once_and_the_cure_works(server):
    server.answer.objects["x"] = b"whole"
    assert read_x() == b"whole"
    with multiprocessing.get_context("fork").Pool(1) as pool, pytest.raises(RemoteError, match="'spawn'"):
        pool.apply_async(read_x).get(60)
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert pool.apply_async(locate("s3://b/x").read_bytes).get(60) == b"whole"
