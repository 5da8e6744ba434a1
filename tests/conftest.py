import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings

from embedstore.job import plan
from tests import fakes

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
