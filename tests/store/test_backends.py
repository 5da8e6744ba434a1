"""Get, put and list are all that a back end needs for a store to be written whole and read."""

import numpy as np
import pandas as pd
import pytest

import embedstore
from embedstore import DamagedStoreError, InputError
from embedstore.store._backends import BadBytes, LocalBackend
from embedstore.store._forms import ZarrFolder
from embedstore.store._hdf5 import Hdf5Folder, Hdf5Packed, open_hdf5
from embedstore.store._store import Store
from tests import fakes

TABLE = fakes.table(30)


class MemoryBackend:
    """Like a bucket, it has no folders, renames or locks."""

    def __init__(self):
        self.objects, self.bytes_read = {}, 0

    def address(self, key):
        return f"memory/{key}"

    def size(self, key):
        if key not in self.objects:
            raise BadBytes("is missing")
        return len(self.objects[key])

    def get(self, key, start=0, size=None):
        stop = self.size(key)
        data = self.objects[key][start : stop if size is None else start + size]
        self.bytes_read += len(data)
        return data

    def get_into(self, key, start, buffer, expected=None):
        buffer[:] = self.get(key, start, len(buffer))

    def put(self, key, pieces):
        self.objects[key] = b"".join(pieces)

    def list(self, prefix):
        below = [key.removeprefix(f"{prefix}/") for key in self.objects if key.startswith(f"{prefix}/")]
        return list({key.partition("/")[0] for key in below})


def test_bytes_by_key_and_range(tmp_path):
    backend = LocalBackend(tmp_path)
    backend.put("s/a/x", [b"012", memoryview(b"3456789")])
    backend.put("s/y", [])
    assert (backend.size("s/a/x"), backend.get("s/a/x"), backend.get("s/y")) == (10, b"0123456789", b"")
    assert [backend.get("s/a/x", *span) for span in [(2, 3), (8, 1 << 60), (11, 1)]] == [b"234", b"89", b""]
    assert [sorted(backend.list(prefix)) for prefix in ("s", "s/a", "s/y", "t")] == [["a", "y"], ["x"], [], []]
    with pytest.raises(BadBytes, match="cut short"):
        backend.get_into("s/a/x", 8, memoryview(bytearray(3)))
    with pytest.raises(BadBytes, match="missing"):
        backend.get("s/z")


@pytest.mark.parametrize(("form", "name"), [(ZarrFolder, "s.zarr"), (Hdf5Folder, "s.h5"), (Hdf5Packed, "s.h5")])
def test_a_store_needs_no_file_system(form, name, tmp_path, small_blocks):
    source = embedstore.embed(TABLE, tmp_path / "source.zarr", "fake", progress=False)
    record = source.records["fake"]
    checksums = {"values": record.blocks} | {name: array.checksums for name, array in record.arrays.items()}
    backend = MemoryBackend()
    form(backend, name).write_new(
        source.manifest,
        source.part_bytes,
        lambda chunk: source.form.read(chunk, checksums[chunk.array][chunk.number]),
    )
    assert list(backend.objects)[-1].endswith(name if form is Hdf5Packed else "manifest.json")

    opened = ZarrFolder(backend, name) if form is ZarrFolder else open_hdf5(backend, name)
    store, expected = Store(opened), fakes.expected(TABLE.caption)
    assert type(opened) is form
    pd.testing.assert_frame_equal(store.rows, TABLE)
    backend.bytes_read = 0
    np.testing.assert_array_equal(store["fake"], expected)
    whole, backend.bytes_read = backend.bytes_read, 0
    np.testing.assert_array_equal(store["fake"][7], expected[7])
    assert backend.bytes_read < whole / 3
    with pytest.raises(InputError, match="read-only"):
        store.remove("fake")

    values = source.reader("fake").block(0).tobytes()
    backend.objects = {key: data.replace(values, values[::-1]) for key, data in backend.objects.items()}
    with pytest.raises(DamagedStoreError, match=r"memory/s.*block 0 does not match its checksum"):
        np.asarray(store["fake"])
