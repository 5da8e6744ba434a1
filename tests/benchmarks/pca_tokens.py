"""Two-stage PCA of a full-shape ViT feature: python -m tests.benchmarks.pca_tokens [SIZE, such as 1GB]"""

import math
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import sklearn.decomposition

import embedstore
from embedstore._arrays.lazy import Block, LazyFeature
from embedstore._arrays.ranges import format_size, parse_size

from .timing import report, run_measured, seconds

SHAPE = (4299, 768)
ROW_BYTES = 2 * math.prod(SHAPE)
SAMPLE_ROWS = 10
REDUCE = "import embedstore, sys; embedstore.reduce(sys.argv[1], 'vit', token_dims=20, progress=False)"


class Synthetic(LazyFeature):
    """Each row draws its tokens from one pool, which has a mean and a falling spectrum."""

    def __init__(self, rows, pool=None):
        if pool is None:
            random = np.random.default_rng(0)
            mixing = random.normal(size=(768, 768)) / np.sqrt(np.arange(1, 769))[:, None] / 3
            pool = (random.normal(size=(50_000, 768)) @ mixing + random.normal(size=768)).astype(np.float16)
        self.rows, self.pool = rows, pool
        self.shape, self.dtype = (len(rows), *SHAPE), pool.dtype

    def blocks(self):
        for place, row in enumerate(self.rows):
            tokens = self.pool[np.random.default_rng(row).integers(len(self.pool), size=SHAPE[0])]
            yield Block(np.array([place]), slice(0, self.n_columns), tokens.reshape(1, -1))

    def _take(self, rows):
        return Synthetic(self.rows[rows], self.pool)


def main(size="10GB"):
    with tempfile.TemporaryDirectory() as folder:
        n_rows = max(101, min(parse_size(size), shutil.disk_usage(folder).free // 2) // ROW_BYTES)
        store = embedstore.create(Path(folder) / "vit.zarr", pd.DataFrame({"row": range(n_rows)}))
        store.add("vit", Synthetic(np.arange(n_rows)))
        ours, peak = run_measured([sys.executable, "-c", REDUCE, store.path])
        tokens = store["vit"][:SAMPLE_ROWS].reshape(-1, SHAPE[1]).astype(np.float32)
    # Its time covers the first stage alone, on tokens already in memory; ours is the whole process.
    sample = seconds(lambda: sklearn.decomposition.IncrementalPCA(20).fit(tokens).transform(tokens))
    work = f"two-stage PCA of {n_rows:,} rows of {SHAPE}, {format_size(n_rows * ROW_BYTES)}"
    against = f"scikit-learn's IncrementalPCA on the tokens, scaled from {SAMPLE_ROWS} rows"
    report(work, ours, against, sample * n_rows / SAMPLE_ROWS, 8)
    print(f"  peak memory: {format_size(peak)} (target 2 GB, {'met' if peak < 2e9 else 'MISSED'})")


if __name__ == "__main__":
    main(*sys.argv[1:])
