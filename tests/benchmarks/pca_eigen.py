"""Our block Lanczos against SciPy's eigensolvers, on the Gram matrix of real captions' character n-grams.

python -m tests.benchmarks.pca_eigen [ROWS]
"""

import sys
import time

import numpy as np
import pandas as pd
import scipy.linalg
import scipy.sparse.linalg
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.preprocessing import KernelCenterer
from threadpoolctl import threadpool_limits

from embedstore.pca._eigen import top_eigenpairs

from .timing import DATA, report

COMPONENTS = 100


def cpu_seconds(solve):
    """The CPU time of `solve()` on one thread, and the eigenvalues that it returns, in rising order."""
    with threadpool_limits(1):
        start = time.process_time()
        values = solve()[0]
        return time.process_time() - start, np.sort(values)


def main(rows=5000):
    file = DATA / "coco" / "pairs-7000.csv"
    if not file.exists():
        print(f"Eigensolvers: skipped, as there is no {file}.")
        return
    captions = pd.read_csv(file)["caption"][: int(rows)]
    X = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 4), min_df=5).fit_transform(captions).toarray()
    gram, size, k = KernelCenterer().fit_transform(X @ X.T), len(X), COMPONENTS
    start = np.random.default_rng(0).normal(size=(size, k))
    others = {
        "eigsh (ARPACK)": lambda: scipy.sparse.linalg.eigsh(gram, k, which="LA", v0=start[:, 0], tol=1e-8),
        "eigh (LAPACK)": lambda: scipy.linalg.eigh(gram, subset_by_index=(size - k, size - 1)),
        "lobpcg": lambda: scipy.sparse.linalg.lobpcg(gram, start, tol=1e-7, maxiter=500),
    }
    ours, values = cpu_seconds(lambda: top_eigenpairs(gram, k))
    for name, solve in others.items():
        theirs, expected = cpu_seconds(solve)
        report(f"{k} eigenpairs of {size:,} captions' Gram matrix", ours, name, theirs, 1.1)
        np.testing.assert_allclose(values, expected, rtol=1e-6)


if __name__ == "__main__":
    main(*sys.argv[1:])
