"""The bounded queue, on threads and on a real Dask cluster."""

import threading
from concurrent.futures import Future

import pytest
from distributed import LocalCluster

from embedstore import InputError
from embedstore._arrays import threads
from embedstore._arrays.threads import map_ahead, results_ahead
from embedstore._io.workers import dask_client, map_on_workers


def test_the_queue_is_refilled_before_each_result_is_handed_over():
    futures = []

    def submit(item):
        futures.append(Future())
        if len(futures) >= 4:  # from now on the workers are faster than the consumer
            for number, future in enumerate(futures):
                if not future.done():
                    future.set_result(number)
        return futures[-1]

    seen = [(result, len(futures)) for result in results_ahead(submit, range(10), lambda: 4)]
    assert seen == [(number, min(10, number + 4)) for number in range(10)]


def test_the_results_before_a_bad_item_are_kept():
    failed, results = threading.Event(), []

    def items():
        yield from range(3)
        failed.set()
        raise KeyError

    with pytest.raises(KeyError):
        results.extend(map_ahead(lambda item: failed.wait() and -item, items(), 2))
    assert results == [0, -1, -2]


@pytest.mark.slow
def test_a_cluster_maps_in_order_and_takes_items_as_they_are():
    items = [(abs, -number) for number in range(20)]  # each of which looks like a task to Dask
    with LocalCluster(
        n_workers=2, processes=False, protocol="tcp", host="127.0.0.1", dashboard_address="127.0.0.1:0"
    ) as cluster:
        assert list(map_on_workers(lambda item: item[1], items, cluster.scheduler_address)) == list(range(0, -20, -1))


def test_a_bad_address_is_named():
    with pytest.raises(InputError, match="Cannot reach a Dask scheduler at nonsense://"), dask_client("nonsense://"):
        pass


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({}, 64),
        ({"cpu.max": "max 100000\n"}, 64),
        ({"cpu.max": "250000 100000\n"}, 3),
        ({"cpu.max": "50000 100000\n"}, 1),
        ({"cpu.max": "9900000 100000\n"}, 64),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 64),
        ({"cpu/cpu.cfs_quota_us": "400000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 4),
    ],
)
def test_a_containers_quota_limits_the_cores(tmp_path, monkeypatch, files, cores):
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(threads, "_CGROUP", tmp_path)
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(64), raising=False)
    assert threads.cpu_count() == cores
