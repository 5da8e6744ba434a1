"""Runs each docstring example in an empty folder of its own, since many of them write a store."""

import pytest


@pytest.fixture(autouse=True)
def _empty_folder_for_doctests(request):
    if isinstance(request.node, pytest.DoctestItem):
        monkeypatch, folder = request.getfixturevalue("monkeypatch"), request.getfixturevalue("tmp_path")
        monkeypatch.chdir(folder)
        monkeypatch.setenv("EMBEDSTORE_CACHE", str(folder / ".cache"))
