import pytest


@pytest.fixture(params=["narrow", "wide", "padded"])
def sample(request, store, padded):
    """A lazy feature, and its table."""
    if request.param == "padded":
        return padded
    return store[request.param], store.rows
