"""PCA 100 of 1,500 wide rows against scikit-learn's IncrementalPCA: python -m tests.benchmarks.pca [STORE]"""

import sys
from pathlib import Path

import numpy as np
import sklearn.decomposition

import embedstore

from .timing import report, seconds

STORE = Path(__file__).parents[2] / "stores" / "coco.zarr"
ROWS, COMPONENTS = 1500, 100


def compare(work, X, target):
    """scikit-learn gets the dense array ready in memory; reading the store counts against us."""
    dense = np.asarray(X, np.float32)
    ours, theirs = embedstore.IncrementalPCA(COMPONENTS), sklearn.decomposition.IncrementalPCA(COMPONENTS)
    ours_time = seconds(lambda: ours.fit(X), repeats=3)
    report(work, ours_time, "scikit-learn's IncrementalPCA", seconds(lambda: theirs.fit(dense)), target)
    # Its default batch holds all these rows, so its answer is exact too.
    np.testing.assert_allclose(ours.singular_values_, theirs.singular_values_, rtol=1e-3)


def main(store=STORE):
    if not Path(store).exists():
        print(f"PCA: skipped, as there is no {store}. Embed pairs-7000.csv with -f contextual-disjoint.")
        return
    X = embedstore.open(store)["contextual-disjoint"].take(slice(ROWS))
    compare(f"PCA {COMPONENTS} of {len(X):,} rows of contextual-disjoint", X, 20)
    dense = np.random.default_rng(0).standard_normal(X.shape, np.float32)
    compare(f"PCA {COMPONENTS} of {len(X):,} dense rows of that width", dense, 5)


if __name__ == "__main__":
    main(*sys.argv[1:])
