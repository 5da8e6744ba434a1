"""Real processes, really killed, and a real full disk. EMBEDSTORE_KILLS sets the number of kills."""

import json
import multiprocessing
import os
import random
import signal
import subprocess
import sys
import time

import numpy as np
import pytest

import embedstore
from embedstore import EmbedstoreError, IncompleteFeatureError, InputError, StoreBusyError
from embedstore.job import _plan
from embedstore.store._locations import exists
from tests import fakes
from tests.conftest import ROOT
from tests.store.files import chunk_file, records_folder

TABLE, NAMES = fakes.table(120), ["fake", "fake-mean"]
KILLS = int(os.environ.get("EMBEDSTORE_KILLS", 6))
pytestmark = [pytest.mark.usefixtures("small_blocks"), pytest.mark.slow]

# Children fork from a server that has imported the libraries, so that kills land in the job itself.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(["tests.fakes", "embedstore.job._commands", "zarr", "h5py", "pyarrow.parquet"])


def until(condition):
    deadline = time.monotonic() + 60
    while time.monotonic() < deadline:
        if condition():
            return
        time.sleep(0.005)
    pytest.fail("waited in vain")


def committed(path):
    records = embedstore.open(path).records if exists(path) else {}
    return {(name, n) for name, record in records.items() for n, digest in enumerate(record.blocks) if digest}


def chunks(path):
    manifest = embedstore.open(path).manifest
    return {chunk: chunk_file(path, chunk).read_bytes() for chunk in manifest.chunks()}


def run_and_kill(work, arguments, after):
    """Returns how long the work ran."""
    started = PROCESSES.Event()
    child = PROCESSES.Process(target=fakes.in_child, args=(started, work, *arguments))
    child.start()
    assert started.wait(60)
    start = time.perf_counter()
    child.join(after)
    child.kill()
    child.join()
    assert child.exitcode in (0, -signal.SIGKILL)
    return time.perf_counter() - start


def test_kills_at_random_moments_end_as_an_unbroken_run(path, small_waves):
    """The job creates the store and then grows it, in waves, so every step of the protocol can be hit."""
    duration, chance = run_and_kill(fakes.embed_in_two_steps, (TABLE, path, NAMES), 60), random.Random(0)
    for number in range(KILLS):
        broken = path.with_stem(f"killed{number}")
        run_and_kill(fakes.embed_in_two_steps, (TABLE, broken, NAMES), chance.uniform(0, duration))
        kept = {}
        if exists(broken):
            assert not embedstore.verify(broken).damage
            records = embedstore.open(broken).records
            # Only a last block is ever written again, when it takes more rows.
            sealed = [(name, n) for name, n in committed(broken) if n not in records[name].unsealed]
            files = [chunk_file(broken, records[name].block(n)) for name, n in sealed]
            kept = {file: file.stat().st_ino for file in files}
        fakes.embed_in_two_steps(TABLE, broken, NAMES)
        assert {file: file.stat().st_ino for file in kept} == kept
        assert chunks(broken) == chunks(path)
        assert embedstore.verify(broken).ok
        assert not (records_folder(broken) / "staging").exists()
    np.testing.assert_array_equal(embedstore.open(path)["fake"], fakes.expected(TABLE.caption))


def test_a_killed_copy_never_looks_finished(path, tmp_path):
    embedstore.create(source := tmp_path / "source.zarr", TABLE).add("x", values := np.ones((120, 40_000)))
    duration, chance = run_and_kill(embedstore.copy, (source, path), 60), random.Random(0)
    for number in range(4):
        copy = path.with_stem(f"copy{number}")
        run_and_kill(embedstore.copy, (source, copy), chance.uniform(0, duration))
        if not exists(copy):
            embedstore.copy(source, copy)
            assert not copy.with_name(f"{copy.name}.partial").exists()
        np.testing.assert_array_equal(embedstore.open(copy)["x"], values)
    # A kill just after the last rename leaves the draft's folder, but nothing in it.
    assert not list(tmp_path.glob("*.partial/*"))


@pytest.mark.parametrize(
    ("name", "number"), [("s.zarr", signal.SIGINT), ("s.h5", signal.SIGTERM), ("s.zarr", signal.SIGKILL)]
)
def test_during_a_job_and_after_a_signal(tmp_path, name, number, cli, encoded):
    path = tmp_path / name
    TABLE.to_csv(tmp_path / "t.csv", index=False)
    embedstore.create(path, TABLE).add("ready", ready := np.arange(120))
    job = subprocess.Popen(
        [sys.executable, "-m", "tests.fakes", "embed", tmp_path / "t.csv", "-o", path, "-f", "fake"],
        cwd=ROOT,
        env=os.environ | {"FAKE_SECONDS": "0.2"},
        stderr=subprocess.PIPE,
        text=True,
        # A shell's background jobs ignore Ctrl-C, and children inherit that.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    until(lambda: len(committed(path)) > 2)
    with pytest.raises(StoreBusyError):
        embedstore.embed(TABLE, path, "fake")
    np.testing.assert_array_equal(embedstore.open(path)["ready"], ready)
    with pytest.raises(IncompleteFeatureError, match="'fake' is unfinished, and lacks rows"):
        np.asarray(embedstore.open(path)["fake"])
    job.send_signal(number)
    errors = job.communicate()[1]
    assert job.returncode == (-number if number == signal.SIGKILL else 130)
    assert "Traceback" not in errors

    state = json.loads(cli("info", path, "--json").stdout)["features"]["fake"]
    assert 2 <= state["blocks_committed"] < state["blocks"]
    assert "unfinished" in cli("verify", path, status=3).stdout
    (lacking,) = embedstore.verify(path).unfinished
    np.testing.assert_array_equal(embedstore.embed(TABLE, path, "fake")["fake"], fakes.expected(TABLE.caption))
    assert encoded() == TABLE.caption[list(lacking.rows)].nunique()


@pytest.fixture
def small_disk(tmp_path):
    """A tmpfs, and a call that remounts it with other options."""
    (folder := tmp_path / "disk").mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1m", "tmpfs", folder], capture_output=True).returncode:
        pytest.skip("mounting a tmpfs needs root on Linux")
    yield folder, lambda options: subprocess.run(["mount", "-o", f"remount,{options}", folder], check=True)
    subprocess.run(["umount", "--lazy", folder], check=True)


@pytest.mark.parametrize("name", ["s.zarr", "s.h5"])
def test_a_full_disk_is_survived(small_disk, name, monkeypatch):
    (folder, remount), feature = small_disk, "fake:width=2048"
    with pytest.raises(InputError, match=r"needs .* MB more, and its disk has 1.0 MB free"):
        embedstore.embed(TABLE, folder / name, feature)
    # As if something else filled the disk after the check.
    monkeypatch.setattr(_plan, "check_space", lambda *_: 0)
    progress = [set()]
    for kilobytes in (8, 16, 24, 32, 600, 1500, 2600):
        remount(f"size={kilobytes}k")
        with pytest.raises(EmbedstoreError, match="No space is left"):
            embedstore.embed(TABLE, folder / name, feature)
        progress.append(committed(folder / name))
        assert progress[-2] <= progress[-1]
        assert not (exists(folder / name) and embedstore.verify(folder / name).damage)
    assert progress[-1]
    remount("size=20m")
    embedstore.embed(TABLE, folder / name, feature)

    remount("ro")
    assert embedstore.verify(folder / name).ok
    np.testing.assert_array_equal(embedstore.open(folder / name)[feature], fakes.expected(TABLE.caption, width=2048))
    with pytest.raises(InputError, match="read-only place"):
        embedstore.embed(TABLE, folder / name, "fake")


@pytest.mark.parametrize("name", ["s.zarr", "s.h5"])
def test_removing_a_feature_frees_a_full_disk(small_disk, name):
    path = embedstore.embed(TABLE[:40], small_disk[0] / name, ["fake:width=256", "fake-mean"]).path
    with pytest.raises(OSError, match="No space"):
        (small_disk[0] / "filler").write_bytes(bytes(1 << 20))
    embedstore.open(path, "r+").remove("fake:width=256")
    assert embedstore.open(path).features == ["fake-mean"]
    assert embedstore.verify(path).ok
