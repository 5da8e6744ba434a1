"""The time and peak memory of `-j ridge` on a store that is larger than its memory. Arguments: rows, then commands."""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import embedstore
from embedstore._arrays.lazy import ArrayFeature
from embedstore._arrays.ranges import format_size

from .timing import run_measured

WIDTH = 768


def make_store(path, n_rows):
    """Rows drawn from a pool, which only spares this process their memory: the store holds each one."""
    rng = np.random.default_rng(0)
    pool, chosen = rng.standard_normal((20_000, WIDTH), np.float32), rng.integers(20_000, size=n_rows)
    price = (pool @ rng.standard_normal(WIDTH, np.float32))[chosen] + rng.normal(0, 10, n_rows)
    rows = pd.DataFrame({"image": [f"{row // 4}.jpg" for row in range(n_rows)], "price": price})
    embedstore.create(path, rows).add("vectors", ArrayFeature(pool, chosen))


def main(n_rows=1_000_000, *commands):
    with tempfile.TemporaryDirectory() as folder:
        make_store(store := Path(folder, "shop.zarr"), int(n_rows))
        options = {"evaluate": ["--trials", 2], "train": ["-o", Path(folder, "price.judge")]}
        for command in commands or options:
            program = [Path(sys.executable).with_name("embedstore"), command, store, "--target", "price", "-j", "ridge"]
            time, peak = run_measured(program + options[command])
            print(f"{command}, {int(n_rows):,} x {WIDTH}: {time:.3g} s, {format_size(peak)} (target 2 GB)", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
