"""Linear models on stores that are larger than their memory, each command in a process of its own.

python -m tests.benchmarks.judges_stores [FOLDER [logistic] [ridge] [classes]]

The stores are made in FOLDER unless they are there, and take 3.7 GB. Each command starts from an empty cache.
"""

import os
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import embedstore
from embedstore._arrays.ranges import format_size

from .judges_samples import made_up
from .timing import run_measured

WIDTH = 768
RUNS = {  # the rows, the classes, the command and its target
    "logistic": (1_000_000, 2, "evaluate -j logistic --trials 5", "60 s, 1.5 GB"),
    "ridge": (1_000_000, 2, "train -j ridge --target price -o {scratch}/price.judge", "20 s"),
    "classes": (200_000, 1000, "evaluate -j logistic --trials 1", "900 s, 2 GB"),
}


def store_in(folder, n_rows, n_classes):
    path = Path(folder, f"{n_rows}-{n_classes}.zarr")
    if not path.exists():
        X, y = made_up(n_rows, WIDTH, n_classes)
        rng = np.random.default_rng(1)
        price = X @ rng.standard_normal(WIDTH, np.float32) + rng.normal(size=n_rows)
        rows = pd.DataFrame({"image": np.arange(n_rows) // 4, "label": y}).astype(str).assign(price=price)
        embedstore.create(path, rows.assign(label="c" + rows["label"])).add("vectors", X)
    return path


def main(folder=None, *names):
    for name in names or RUNS:
        n_rows, n_classes, words, target = RUNS[name]
        with tempfile.TemporaryDirectory() as scratch:
            command, *options = words.format(scratch=scratch).split()
            program = [
                Path(sys.executable).with_name("embedstore"),
                command,
                store_in(folder or scratch, n_rows, n_classes),
            ]
            time, peak = run_measured(program + options, os.environ | {"EMBEDSTORE_CACHE": scratch})
        print(f"{name}, {n_rows:,} x {WIDTH}: {time:.3g} s, {format_size(peak)} (target {target})", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
