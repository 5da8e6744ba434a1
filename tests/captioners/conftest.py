import pytest

from embedstore import captioners
from tests.captioners.samples import SMALL, shapes_store


@pytest.fixture(scope="session")
def store(tmp_path_factory):
    return shapes_store(tmp_path_factory.mktemp("shapes"))


@pytest.fixture(scope="session")
def model(store):
    """The folder of a captioner that has learned the colours. The last quarter of the photos are new to it."""
    captioners.train(store, folder := store.path.parent / "colours", SMALL, test_share=0.25)
    return folder
