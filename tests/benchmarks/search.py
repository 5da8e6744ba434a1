"""`search` beside FAISS's flat index, for 100 queries: `python -m tests.benchmarks.search [ROWS]`."""

import sys
import tempfile
from pathlib import Path

import faiss
import numpy as np
import pandas as pd

import embedstore

from .timing import report, run_measured, seconds


def main(n_rows=1_000_000):
    random = np.random.default_rng(0)
    values, queries = (random.standard_normal((n, 768), np.float32) for n in (n_rows, 100))
    for side in (values, queries):
        faiss.normalize_L2(side)
    index = faiss.IndexFlatIP(768)
    index.add(values)
    with tempfile.TemporaryDirectory() as folder:
        path, file = Path(folder, "x.zarr"), f"{folder}/x.faiss"
        embedstore.create(path, pd.DataFrame({"id": range(n_rows)})).add("v", values)
        del values
        faiss.write_index(index, file)
        found = embedstore.search(path, "v", queries)
        np.testing.assert_allclose(found["similarity"], index.search(queries, 10)[0].ravel(), atol=1e-5)
        ours = seconds(lambda: embedstore.search(path, "v", queries), 3)
        # FAISS has a path for few queries and one for many. Each is timed, and the faster counts.
        times = {}
        for least in (faiss.cvar.distance_compute_blas_threshold, 1):
            faiss.cvar.distance_compute_blas_threshold = least
            times[least] = seconds(lambda: index.search(queries, 10))
        faiss.cvar.distance_compute_blas_threshold = min(times, key=times.get)
        work = f"search {n_rows:,} rows, reading included"
        report(work, ours, "FAISS, in memory already", seconds(lambda: index.search(queries, 10), 3), 0.7)
        index.reset()
        theirs = seconds(lambda: faiss.read_index(file).search(queries, 10), 3)
        report(work, ours, "FAISS, reading included", theirs, 0.7)
        code = f"import embedstore; embedstore.search({str(path)!r}, 'v', range(100))"
        print(f"peak of a process that searches: {run_measured([sys.executable, '-c', code])[1] / 1e9:.2f} GB")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
