"""How `reduce` grows from 50,000 to 500,000 rows of 768 columns: python -m tests.benchmarks.pca_rows"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import embedstore
from embedstore.sizes import format_size

from .timing import run_measured

# Timed inside the process, since its start would hide the growth.
REDUCE = """
import pathlib, sys, time
from embedstore import reduce
start = time.perf_counter()
reduce(sys.argv[1], "x", progress=False)
pathlib.Path(sys.argv[2]).write_text(str(time.perf_counter() - start))
"""


def measure(n_rows):
    with tempfile.TemporaryDirectory() as folder:
        path, clock = Path(folder) / "rows.zarr", Path(folder) / "seconds"
        values = np.random.default_rng(0).standard_normal((n_rows, 768), np.float32)
        embedstore.create(path, pd.DataFrame({"row": range(n_rows)})).add("x", values)
        _, peak = run_measured([sys.executable, "-c", REDUCE, path, clock])
        return float(clock.read_text()), peak


def main():
    (small, _), (large, peak) = measure(50_000), measure(500_000)
    verdict = "met" if large / small <= 12 and peak < 2e9 else "MISSED"
    print(
        f"reduce of 50,000 rows: {small:.3g} s; of 500,000: {large:.3g} s in {format_size(peak)}; "
        f"{large / small:.1f}x (target at most 12x and 2 GB, {verdict})"
    )


if __name__ == "__main__":
    main()
