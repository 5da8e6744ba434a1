"""Where a store's files are, for tests that look at them or damage them."""

import shutil

from embedstore.store._locations import open_form
from tests.conftest import ROOT


def chunk_file(path, chunk):
    return path.parent / open_form(path).chunk_key(chunk)


def records_folder(path):
    return path.parent / open_form(path).records


def contents(folder):
    """The bytes of every file under a folder, but for locks."""
    return {file: file.read_bytes() for file in sorted(folder.rglob("*")) if file.is_file() and file.name != "lock"}


def flip(file, position=-1, bit=0):
    data = bytearray(file.read_bytes())
    data[position] ^= 1 << bit
    file.write_bytes(data)


def old_store(name, folder):
    """A copy of one of the stores in format 1."""
    return shutil.copytree(ROOT / "tests/fixtures/format-1", folder / "old") / name
