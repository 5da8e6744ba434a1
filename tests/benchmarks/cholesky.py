"""Why the kernel SVM calls LAPACK through ctypes: two of its factorisations in threads, as `evaluate` runs them."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from scipy.linalg import lapack

from embedstore._arrays.threads import one_blas_thread
from judges.classifiers._kernel_ridge import _inverse_root
from tests.benchmarks.timing import report, seconds


def with_scipy(matrix, penalty):
    work = np.tril(matrix)
    work[np.diag_indices_from(work)] += penalty
    factor, _ = lapack.spotrf(work.T, overwrite_a=True, clean=False)
    return lapack.strtri(factor, overwrite_c=True)[0]


def blocked_share(future):
    """The share of the time until `future` is done that this thread spends in waits of over 0.1 s for the GIL."""
    ticks = [time.perf_counter()]
    while not future.done():
        time.sleep(0.001)
        ticks.append(time.perf_counter())
    waits = np.diff(ticks)
    return waits[waits > 0.1].sum() / waits.sum()


def main():
    rows = np.random.default_rng(0).standard_normal((4000, 50), np.float32)
    matrix = rows @ rows.T / 50
    with one_blas_thread(), ThreadPoolExecutor(2) as pool:
        np.testing.assert_allclose(_inverse_root(matrix, 1), with_scipy(matrix, 1), atol=1e-5)
        for name, work in (("ctypes", _inverse_root), ("SciPy's wrappers", with_scipy)):
            print(f"{name}: other threads are blocked {blocked_share(pool.submit(work, matrix, 1)):.0%} of the time")
        ours = seconds(lambda: list(pool.map(_inverse_root, [matrix] * 2, [1, 1])), 3)
        theirs = seconds(lambda: list(pool.map(with_scipy, [matrix] * 2, [1, 1])), 3)
    report("Two inverse Cholesky factors in threads", ours, "SciPy's wrappers", theirs, 1.5)


if __name__ == "__main__":
    main()
