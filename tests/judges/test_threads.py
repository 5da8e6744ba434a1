"""Evaluations on several threads at once change nothing for each other, and leave the process as it was."""

import os
import subprocess
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest
from sklearn.exceptions import ConvergenceWarning
from sklearn.naive_bayes import GaussianNB

import judges

FIRST_IN, SECOND_IN, FIRST_OUT = (threading.Event() for _ in range(3))


class First(GaussianNB):
    def fit(self, X, y):
        FIRST_IN.set()
        assert SECOND_IN.wait(60)
        warnings.warn("stopped", ConvergenceWarning, stacklevel=1)
        return super().fit(X, y)


class Second(GaussianNB):
    """Starts while the first evaluation runs, and goes on after that has ended."""

    def fit(self, X, y):
        SECOND_IN.set()
        assert FIRST_OUT.wait(60)
        warnings.warn("stopped", ConvergenceWarning, stacklevel=1)
        return super().fit(X, y)


def test_overlapping_evaluations(store):
    with pytest.warns(ConvergenceWarning) as caught, ThreadPoolExecutor(2) as pool:
        before = warnings.showwarning, list(warnings.filters)
        first = pool.submit(judges.evaluate, store, "narrow", First(), trials=1)
        first.add_done_callback(lambda _: FIRST_OUT.set())
        assert FIRST_IN.wait(60)
        second = pool.submit(judges.evaluate, store, "narrow", Second(), trials=1)
        assert [run.result().results[0]["converged"] for run in (first, second)] == [False, False]
        assert (warnings.showwarning, warnings.filters) == before
    assert [str(warning.message).split()[0] for warning in caught] == ["First", "Second"]


@pytest.mark.slow
def test_the_last_thread_to_leave_restores_the_blas_threads():
    # In a process of its own, since these tests all run under a limit.
    code = """
from concurrent.futures import ThreadPoolExecutor
import scipy.linalg
from threadpoolctl import threadpool_info
from embedstore._arrays.threads import one_blas_thread
threads = lambda: {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}
before, second, other = threads(), one_blas_thread(), ThreadPoolExecutor(1)
with one_blas_thread():
    other.submit(second.__enter__).result()
assert threads() == {1}
other.submit(second.__exit__, None, None, None).result()
assert threads() == before
"""
    subprocess.run([sys.executable, "-c", code], check=True, env=os.environ | {"OPENBLAS_NUM_THREADS": "2"})


def test_threads_share_the_cache(store):
    with ThreadPoolExecutor(4) as pool:
        runs = [pool.submit(judges.evaluate, store, "wide", "naive-bayes", pca=3, trials=1) for _ in range(4)]
    alone = judges.evaluate(store, "wide", "naive-bayes", pca=3, trials=1)
    assert all(run.result().to_json() == alone.to_json() for run in runs)
