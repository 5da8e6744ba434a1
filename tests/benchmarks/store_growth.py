"""What it costs a store to grow, with no model: appends, and wide rows. Takes the number of rows."""

import os
import sys
import tempfile
import time
from dataclasses import replace
from itertools import count
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd

import embedstore
from embedstore._arrays.threads import map_ahead
from embedstore.store._format import FeatureRecord, Layout
from embedstore.store._forms import WRITE_THREADS

from .timing import seconds

VECTORS = FeatureRecord("x", Layout((64,), "float16"), capacity=512)
WIDE_ROWS = FeatureRecord("x", Layout((3 << 20,), "float16"), capacity=1)
WAVE_ROWS = 1 << 18


def table(start, n_rows):
    numbers = pd.Series(np.arange(start, start + n_rows)).astype(str)
    return pd.DataFrame({"image": numbers + ".jpg", "caption": "a dog on the beach " + numbers, "label": "human"})


def grow(path, n_rows, feature=VECTORS):
    """Add rows and their values as a job does, to a new store or a stored one."""
    first = len(embedstore.open(path)) if path.exists() else 0
    store = embedstore.open(path, "r+") if first else embedstore.create(path, table(0, n_rows))
    block = np.ones(feature.block(0).shape, "float16")

    def put(number):
        chunk = record.block(number)
        writer.put_block("x", number, chunk.padded(block[: record.end - chunk.start]))

    with store.writing() as writer:
        if first:
            store.put_rows(table(first, n_rows), start=first)
        for start in range(first, first + n_rows, WAVE_ROWS):
            counts = np.ones(min(WAVE_ROWS, first + n_rows - start), np.int64)
            record, offsets = replace(store.records.get("x", feature), planned_rows=first + n_rows).place(counts)
            writer.publish(writer.with_arrays(record, {"index": np.stack([offsets, counts], axis=1)}, start))
            list(map_ahead(put, record.pending, WRITE_THREADS))


def disk_bytes(folder):
    return sum(file.stat().st_blocks * 512 for file in folder.rglob("*"))


def measure(folder, suffix, n_rows):
    names = (folder / str(number) / f"store.{suffix}" for number in count())
    grow(large := next(names), n_rows)
    new, append = seconds(lambda: grow(next(names), 100), 5), seconds(lambda: grow(large, 100), 5)
    print(f"{suffix}: 100 rows onto {n_rows:,} take {append:.3f} s, and a new store of 100 rows {new:.3f} s")

    steps, once = next(names), next(names)
    grow(once, 300)
    for _ in range(60):
        grow(steps, 5)
    print(
        f"{suffix}: 60 appends of 5 rows take {disk_bytes(steps.parent) / disk_bytes(once.parent):.2f}x one job's disk"
    )

    with mock.patch("os.fsync", wraps=os.fsync) as fsync:
        started = time.perf_counter()
        grow(next(names), 200, WIDE_ROWS)
        each = (time.perf_counter() - started) / 200
    print(f"{suffix}: a row of 6 MB takes {each * 1000:.1f} ms and {fsync.call_count / 200:.2f} fsyncs")


def main():
    for suffix in ("zarr", "h5"):
        with tempfile.TemporaryDirectory() as folder:
            measure(Path(folder), suffix, int(sys.argv[1]) if sys.argv[1:] else 1_000_000)


if __name__ == "__main__":
    main()
