"""`import` of a Parquet file, beside pyarrow reading the same file.

python -m tests.benchmarks.store_import FOLDER [--rows N]

The file is made in FOLDER on the first run, and kept. Each side runs in a process of its own, start-up included.
"""

import argparse
import shutil
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from .timing import run_measured

WIDTH, GROUP_ROWS = 768, 50_000


def write_input(file, n_rows):
    random = np.random.default_rng(0)
    schema = pa.schema({"id": pa.int64(), "topic": pa.string(), "x": pa.list_(pa.float32(), WIDTH)})
    with pq.ParquetWriter(file, schema) as writer:
        for start in range(0, n_rows, GROUP_ROWS):
            ids = np.arange(start, min(start + GROUP_ROWS, n_rows))
            vectors = pa.FixedSizeListArray.from_arrays(random.random(len(ids) * WIDTH, np.float32), WIDTH)
            writer.write_table(pa.table([ids, [f"topic {n % 20}" for n in ids], vectors], schema=schema))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rows", type=int, default=1_000_000)
    arguments = parser.parse_args()
    file, store = arguments.folder / f"{arguments.rows}.parquet", arguments.folder / "imported.zarr"
    if not file.exists():
        write_input(file, arguments.rows)
        return print(f"Wrote {file}. Run this again to measure.")
    ours = f"import embedstore; embedstore.import_vectors({str(file)!r}, {str(store)!r})"
    reading = f"import pyarrow.parquet as pq; file = {str(file)!r}; "
    sides = {
        "pyarrow, in batches": reading + "sum(map(len, pq.ParquetFile(file, pre_buffer=False).iter_batches(8192)))",
        "pyarrow, read_table": reading + "pq.read_table(file)",
        "import": ours,
        "import again, which adds nothing": ours,
    }
    shutil.rmtree(store, ignore_errors=True)
    for name, code in sides.items():
        seconds, peak = run_measured([sys.executable, "-c", code])
        print(f"{name}: {seconds:.1f} s; {arguments.rows / seconds:,.0f} rows/s; peak {peak / 1e9:.2f} GB", flush=True)
    shutil.rmtree(store)


if __name__ == "__main__":
    main()
