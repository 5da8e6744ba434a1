"""Threads that share a store, and file systems that lack locks, room or POSIX's renames."""

import errno
import fcntl
import os
import pickle
import resource
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import embedstore
from embedstore import EmbedstoreError, InputError, StoreBusyError
from tests import fakes
from tests.store.files import records_folder

TABLE = fakes.table(20)
# Holds the lock on a file system without flock, and dies with it.
KILLED_JOB = """
import errno, fcntl, os, sys
def flock(*_): raise OSError(errno.ENOSYS, "no flock")
fcntl.flock = flock
from pathlib import Path
from embedstore._io.locks import locked
with locked(Path(sys.argv[1]), "store"):
    os._exit(0)
"""


def refuse_flock(monkeypatch, code):
    def flock(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(fcntl, "flock", flock)


@pytest.mark.slow
def test_threads_that_share_a_store_lose_nothing(path):
    store = embedstore.create(path, TABLE)

    def work(number):
        store.add(f"f{number}", np.full((20, 3), number))
        store.set_column(f"c{number}", np.full(20, number))
        assert (store[f"f{number}"][:] == number).all() and (store.rows[f"c{number}"] == number).all()
        if number % 2:
            store.remove(f"f{number}")

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(work, range(8)))
    again = pickle.loads(pickle.dumps(embedstore.open(path, "r+")))
    again.add("later", np.ones(20))
    assert sorted(again.features) == ["f0", "f2", "f4", "f6", "later"]
    assert len(again.rows.columns) == len(TABLE.columns) + 8 and embedstore.verify(path).ok


def test_of_two_threads_that_add_one_name_one_is_refused(path):
    store = embedstore.create(path, TABLE)
    with ThreadPoolExecutor(2) as threads:
        errors = [job.exception() for job in [threads.submit(store.add, "x", np.full(20, n)) for n in (0, 1)]]
    assert isinstance(errors[1 - errors.index(None)], InputError)
    assert (store["x"][:] == errors.index(None)).all()


@pytest.mark.filterwarnings("ignore:flock not supported")
def test_without_flock_a_killed_job_does_not_block_for_ever(tmp_path, monkeypatch):
    store = embedstore.create(tmp_path / "s.zarr", TABLE)
    lock = records_folder(store.path) / "lock"
    subprocess.run([sys.executable, "-c", KILLED_JOB, lock], check=True, capture_output=True)
    refuse_flock(monkeypatch, errno.ENOSYS)
    store.add("a", np.ones(20))
    with store.writing(), pytest.raises(StoreBusyError, match=f"process {os.getpid()}"):
        embedstore.open(store.path, "r+").add("b", np.ones(20))

    lock.write_text("77\nanother-machine\n")
    with pytest.raises(StoreBusyError, match=r"process 77 on another-machine.*delete .*records/lock"):
        store.add("b", np.ones(20))
    lock.unlink()
    store.add("b", np.ones(20))
    assert embedstore.create(tmp_path / "new.h5", TABLE).features == []


def test_a_file_system_that_refuses_locks_is_named(path, monkeypatch):
    refuse_flock(monkeypatch, errno.ENOLCK)
    with pytest.raises(InputError, match="cannot lock files"):
        embedstore.create(path, TABLE)


def test_a_file_that_is_too_large_names_the_store_and_the_cure(path, tmp_path):
    store, values = embedstore.create(path, TABLE), np.ones((20, 200_000))
    store.add("fits", values)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2 << 20, limits[1]))
    try:
        with pytest.raises(EmbedstoreError, match=f"{path.name}.*ulimit"):
            store.add("large", values)
        with pytest.raises(OSError, match=r"copy\.h5.*another disk"):
            embedstore.copy(path, tmp_path / "copy.h5")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert embedstore.open(path).features == ["fits"] and embedstore.verify(path).ok


def test_it_needs_nothing_that_windows_lacks(tmp_path, monkeypatch):
    def replace(source, target, replace=os.replace):
        if os.path.isdir(target):
            raise PermissionError("Access is denied")
        replace(source, target)

    monkeypatch.setattr(os, "replace", replace)
    (path := tmp_path / "ready.zarr").mkdir()
    store, devices = embedstore.create(path, TABLE), ["aux", "con", "nul", "prn", "com1", "lpt9"]
    for number, name in enumerate([*devices, "con.x"]):
        store.add(name, np.full(20, number))
        assert store[name][0] == number
    assert not {folder.name.partition(".")[0] for folder in (path / "features").iterdir()} & set(devices)
