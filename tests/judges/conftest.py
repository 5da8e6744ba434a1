import pytest
from threadpoolctl import threadpool_limits

import embedstore
from tests import fakes
from tests.judges.samples import make_rows, make_store, make_values


@pytest.fixture(scope="package", autouse=True)
def one_blas_thread():
    """On a busy machine, threads that wait for each other make small products many times slower."""
    with threadpool_limits(1, user_api="blas"):
        yield


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    """An empty cache for each test."""
    monkeypatch.setenv("EMBEDSTORE_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(scope="session")
def store(tmp_path_factory):
    rows = make_rows()
    path = tmp_path_factory.mktemp("judges") / "store.zarr"
    make_store(path, rows, narrow=make_values(rows, (12,)), wide=make_values(rows, (30, 70)).astype("float16"))
    return embedstore.open(path)


@pytest.fixture(scope="session")
def padded(tmp_path_factory):
    """A wide join of padded sequences, some repeated, and a vector; and its table."""
    rows = make_rows().assign(caption=fakes.table(300)["caption"])
    path = tmp_path_factory.mktemp("judges") / "padded.zarr"
    embedstore.embed(rows, path, ["fake:width=180"])
    store = embedstore.open(path, "r+")
    store.add("vector", make_values(rows, (6,), gap=10))
    return store["fake:width=180+vector"], rows
