"""A real Dask scheduler and real worker processes, on loopback."""

import ipaddress
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
from distributed import Client, LocalCluster

import embedstore
from embedstore.store.locations import open_form
from embedstore.store.store import catalogue_of
from embedstore.store.writer import Staging
from tests import fakes
from tests.conftest import ROOT
from tests.job.test_faults import chunks, committed, until
from tests.store.files import records_folder

TABLE, NAMES = fakes.table(300), ["fake", "fake-mean", "fake@tokens3"]
pytestmark = pytest.mark.usefixtures("small_blocks")


def logged(log, what):
    lines = (line.split() for line in (log.read_text().splitlines() if log.exists() else []))
    return [(int(pid), detail) for pid, kind, detail in lines if kind == what]


def test_a_worker_killed_mid_job_changes_nothing(tmp_path):
    log, path = tmp_path / "log", tmp_path / "cluster.zarr"
    environment = {"FAKE_LOG": str(log), "FAKE_SECONDS": "0.02", "PYTHONPATH": str(ROOT)}
    with (
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            env=environment,
        ) as cluster,
        ThreadPoolExecutor(1) as pool,
    ):
        job = pool.submit(embedstore.embed, TABLE, path, NAMES, scheduler=cluster.scheduler_address)
        until(lambda: job.done() or (committed(path) and len({pid for pid, _ in logged(log, "batch")}) == 2))
        before = len(committed(path))
        os.kill(logged(log, "batch")[-1][0], signal.SIGKILL)
        job.result(timeout=120)
        with Client(cluster) as client:
            assert client.submit(abs, -1).result() == 1  # the user's cluster is left running
    assert 0 < before < len(committed(path))
    loads = [pid for pid, _ in logged(log, "load")]
    assert len(loads) == len(set(loads))
    assert chunks(path) == chunks(embedstore.embed(TABLE, tmp_path / "single.zarr", NAMES).path)
    assert embedstore.verify(path).ok


def test_several_devices_start_a_worker_each_on_loopback_only(tmp_path):
    log, path = tmp_path / "log", tmp_path / "s.h5"
    TABLE.to_csv(tmp_path / "t.csv", index=False)
    arguments = ["embed", tmp_path / "t.csv", "-o", path, "-f", "fake", "--device", "cuda:0,cuda:1"]
    with psutil.Popen(
        [sys.executable, "-m", "tests.fakes", *arguments],
        cwd=ROOT,
        env=os.environ | {"FAKE_LOG": str(log), "FAKE_SECONDS": "0.02"},
        stderr=subprocess.PIPE,
        text=True,
    ) as job:
        until(lambda: logged(log, "batch"))
        sockets = [s for process in [job, *job.children(recursive=True)] for s in process.net_connections()]
        errors = job.communicate()[1]
    listening = [socket.laddr.ip for socket in sockets if socket.status == psutil.CONN_LISTEN]
    assert len(listening) >= 3
    assert all(ipaddress.ip_address(address).is_loopback for address in listening)
    assert (job.returncode, "Traceback" in errors) == (0, False)
    assert sorted(device for _, device in logged(log, "load")) == ["cuda:0", "cuda:1"]
    np.testing.assert_array_equal(embedstore.open(path)["fake"], fakes.expected(TABLE.caption))


def test_a_slow_twin_cannot_touch_a_committed_block(path):
    record = catalogue_of(embedstore.embed(TABLE, path, "fake")).records["fake"]
    before, form, staging = chunks(path), open_form(path), records_folder(path) / "staging"
    staging.mkdir()
    Staging(form, form.backend).stage(record.block(0), record.empty_block())
    assert chunks(path) == before
    embedstore.embed(TABLE, path, "fake-mean")
    assert embedstore.verify(path).ok
    assert not staging.exists()
