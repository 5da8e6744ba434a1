"""A real Dask scheduler and real worker processes, on loopback."""

import gc
import ipaddress
import json
import logging
import os
import platform
import resource
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import psutil
import pytest
from dask import config
from distributed import Client, LocalCluster

import embedstore
from embedstore import EmbedstoreError
from embedstore.job import _engines
from embedstore.store._locations import open_form
from embedstore.store._writer import Staging
from tests import fakes
from tests.conftest import ROOT
from tests.job.test_faults import chunks, committed, until
from tests.store.files import records_folder

TABLE, NAMES = fakes.table(300), ["fake", "fake-mean", "fake@tokens3"]
pytestmark = [pytest.mark.usefixtures("small_blocks"), pytest.mark.slow]


def logged(log, what):
    lines = (line.split() for line in (log.read_text().splitlines() if log.exists() else []))
    return [(int(pid), detail) for pid, kind, detail in lines if kind == what]


def cluster_of(n_workers, **variables):
    return LocalCluster(
        n_workers=n_workers,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        env={"PYTHONPATH": str(ROOT), **variables},
        silence_logs=logging.CRITICAL,
    )


def test_a_worker_killed_mid_job_changes_nothing(tmp_path, small_waves):
    log, path = tmp_path / "log", tmp_path / "cluster.zarr"
    with cluster_of(2, FAKE_LOG=str(log), FAKE_SECONDS="0.02") as cluster, ThreadPoolExecutor(1) as pool:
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


def test_a_failing_device_costs_only_its_worker_and_no_model_stays(tmp_path):
    with cluster_of(2) as cluster, Client(cluster) as client:
        first, second = client.nthreads()
        client.run(fakes.break_device, workers=[first])
        store = embedstore.embed(TABLE, tmp_path / "s.zarr", "fake", scheduler=cluster.scheduler_address)
        np.testing.assert_array_equal(store["fake"], fakes.expected(TABLE.caption))
        assert client.run(fakes.failures)[first] > 0
        assert client.run(fakes.models_alive) == {first: 0, second: 0}

        client.run(fakes.break_device, workers=[second])
        with pytest.raises(EmbedstoreError, match=r"failed \d+ times, .*\(RuntimeError: CUDA error.*same command"):
            embedstore.embed(TABLE, tmp_path / "s.zarr", "fake-mean", scheduler=cluster.scheduler_address)
        until(lambda: not any(client.run(fakes.models_alive).values()))
    assert not embedstore.verify(tmp_path / "s.zarr").damage


def test_a_task_that_fails_after_its_job_has_ended_leaves_no_model():
    def outlast(model):
        _engines._unload("late")
        error = RuntimeError("CUDA error")
        raise error  # from a variable, so that the error and this frame refer to each other

    engine, encoder = _engines.LocalEngine("cpu", "auto"), fakes.FakeEncoder(8, False, True)
    with cluster_of(1) as cluster, Client(cluster) as client:
        client.run(gc.disable)
        assert "CUDA error" in client.submit(_engines._attempt, "late", engine, encoder, outlast).result()[2]
        assert not any(client.run(fakes.models_alive).values())


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="the setting is glibc's")
def test_a_worker_reuses_the_memory_of_one_photo_for_the_next(tmp_path):
    def page_faults():
        before = resource.getrusage(resource.RUSAGE_THREAD).ru_minflt
        for _ in range(50):
            bytearray(2 << 20)
        return resource.getrusage(resource.RUSAGE_THREAD).ru_minflt - before

    with cluster_of(1) as cluster, Client(cluster) as client:
        as_dask_starts_it = client.submit(page_faults, pure=False).result()
        embedstore.embed(TABLE[:8], tmp_path / "s.zarr", "fake", scheduler=cluster.scheduler_address)
        assert client.submit(page_faults, pure=False).result() < as_dask_starts_it / 10


def test_a_lost_scheduler_is_named_and_the_job_goes_on_later(tmp_path):
    path, file = tmp_path / "s.zarr", tmp_path / "scheduler.json"
    dask, environment = [sys.executable, "-m", "dask"], os.environ | {"FAKE_SECONDS": "0.1"}
    place = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0", "--scheduler-file", file]
    with ExitStack() as stack:
        for program in (["worker", "--no-nanny", "--nthreads", "1"], ["scheduler", "--port", "0"]):
            process = subprocess.Popen([*dask, *program, *place], cwd=ROOT, env=environment, stderr=subprocess.DEVNULL)
            stack.enter_context(process)
            stack.callback(process.kill)
        until(lambda: file.exists() and file.read_text().endswith("}"))
        stack.enter_context(config.set({"distributed.comm.timeouts.connect": "5s"}))
        pool = stack.enter_context(ThreadPoolExecutor(1))
        job = pool.submit(embedstore.embed, TABLE, path, "fake", scheduler=json.loads(file.read_text())["address"])
        until(lambda: job.done() or committed(path))
        process.kill()
        with pytest.raises(EmbedstoreError, match=r"scheduler at tcp://127.0.0.1:\d+ was lost.*same command again"):
            job.result(timeout=120)
    assert committed(path) and not embedstore.verify(path).damage
    np.testing.assert_array_equal(embedstore.embed(TABLE, path, "fake")["fake"], fakes.expected(TABLE.caption))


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
    record = embedstore.embed(TABLE, path, "fake").records["fake"]
    before, form, staging = chunks(path), open_form(path), records_folder(path) / "staging"
    staging.mkdir()
    Staging(form, form.backend).stage(record.block(0), record.empty_block())
    assert chunks(path) == before
    embedstore.embed(TABLE, path, "fake-mean")
    assert embedstore.verify(path).ok
    assert not staging.exists()
