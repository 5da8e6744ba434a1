"""Our block Lanczos against SciPy's ARPACK, on the Gram matrix of real captions' character n-grams.

python -m tests.benchmarks.pca_eigen [ROWS]
"""

import sys
import time

import numpy as np
import pandas as pd
from scipy.linalg.blas import dsymv
from scipy.sparse.linalg import LinearOperator, eigsh
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.preprocessing import KernelCenterer
from threadpoolctl import threadpool_limits

from embedstore.pca._eigen import top_eigenpairs

from .timing import DATA


def arpack(matrix, k, tol=1e-8):
    """SciPy at its quickest: a symmetric product reads half of the matrix."""
    operator = LinearOperator(matrix.shape, lambda vector: dsymv(1.0, matrix.T, vector), dtype=float)
    return eigsh(operator, k, which="LA", v0=np.random.default_rng(0).normal(size=len(matrix)), tol=tol)


def timed(solve, matrix, k):
    """The CPU time of a solver on one thread, and its eigenvalues in rising order."""
    with threadpool_limits(1):
        start = time.process_time()
        values = solve(matrix, k)[0]
        return time.process_time() - start, np.sort(values)


def compare_speed(captions):
    X = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 4), min_df=5).fit_transform(captions).toarray()
    gram = KernelCenterer().fit_transform(X @ X.T)
    for k in 10, 100, 300:
        (ours, values), (theirs, expected) = timed(top_eigenpairs, gram, k), timed(arpack, gram, k)
        print(f"{k} eigenpairs for {len(X):,} captions: {ours:.2f} s; ARPACK: {theirs:.2f} s; {theirs / ours:.2f}x")
        np.testing.assert_allclose(values, expected, rtol=1e-6)


def compare_repeats():
    """A spectrum whose largest eigenvalue comes 45 times, as one-hot columns of equally common values give."""
    spectrum = np.concatenate([np.full(45, 2.0), np.linspace(1.5, 0, 1055) ** 4 / 4])
    axes = np.linalg.qr(np.random.default_rng(0).normal(size=(len(spectrum),) * 2))[0]
    matrix = axes * spectrum @ axes.T
    for name, (values, _) in {
        "ours": top_eigenpairs(matrix, 50),
        "ARPACK": arpack(matrix, 50),
        "ARPACK at machine precision": arpack(matrix, 50, tol=0),
    }.items():
        print(f"Copies found of an eigenvalue that comes 45 times, {name}: {np.isclose(values, 2).sum()}")


def main(rows=5000):
    compare_repeats()
    file = DATA / "coco" / "pairs-7000.csv"
    if file.exists():
        compare_speed(pd.read_csv(file)["caption"][: int(rows)])
    else:
        print(f"Eigensolvers' speed: skipped, as there is no {file}.")


if __name__ == "__main__":
    main(*sys.argv[1:])
