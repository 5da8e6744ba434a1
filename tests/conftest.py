import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings

from embedstore.job import _plan as plan
from embedstore.job import _waves
from tests import fakes, object_storage

ROOT = Path(__file__).parents[1]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")


@pytest.fixture(autouse=True, scope="session")
def _own_cache(tmp_path_factory):
    os.environ["EMBEDSTORE_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(params=["zarr", "h5"])
def path(request, tmp_path):
    """Where a new store goes, once for each back end."""
    return tmp_path / f"store.{request.param}"


@pytest.fixture
def small_blocks(monkeypatch):
    for name, value in fakes.SMALL_BLOCKS.items():
        monkeypatch.setattr(plan, name, value)


@pytest.fixture
def small_waves(monkeypatch):
    for name, value in fakes.SMALL_WAVES.items():
        monkeypatch.setattr(_waves, name, value)


@pytest.fixture
def encoded():
    """A call that counts the items which the fake encoder has run since the last call."""

    def count():
        total = sum(map(len, fakes.BATCHES))
        fakes.BATCHES.clear()
        return total

    count()
    return count


@pytest.fixture(scope="session")
def cli():
    """Run the command, with the fake features, as a real process."""

    def run(*arguments, status=0, **variables):
        command = [sys.executable, "-m", "tests.fakes", *map(str, arguments)]
        done = subprocess.run(command, cwd=ROOT, env=os.environ | variables, capture_output=True, text=True)
        assert done.returncode == status, done.stderr
        assert "Traceback" not in done.stderr
        return done

    return run


@pytest.fixture(scope="session")
def _s3_port(tmp_path_factory):
    with object_storage.seaweedfs(tmp_path_factory.mktemp("seaweedfs")) as port:
        yield port


@pytest.fixture
def relay(_s3_port, monkeypatch):
    """The way to SeaweedFS, which the environment names as the only S3 server."""
    with object_storage.Relay(_s3_port) as relay:
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{relay.server_address[1]}")
        monkeypatch.delenv("AWS_ENDPOINT_URL_S3", raising=False)
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", object_storage.ACCESS_KEY)
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", object_storage.SECRET_KEY)
        monkeypatch.setenv("AWS_REGION", "us-east-1")
        monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        yield relay
        relay.shutdown()


@pytest.fixture
def bucket(relay, tmp_path):
    """The URL of an empty folder in a real bucket."""
    return f"s3://bucket/{tmp_path.name}"
