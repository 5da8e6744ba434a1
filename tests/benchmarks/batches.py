"""A shuffled epoch of `store.batches` beside one from memory: `python -m tests.benchmarks.batches [BUFFER_MB]`."""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch.utils.data import DataLoader, TensorDataset

import embedstore

from .timing import report, run_measured, seconds

WIDTH, BATCH_SIZE = 768, 256


def epoch(batches):
    return seconds(lambda: sum(1 for _ in batches))


def classes_in_a_batch(batches, n_rows, n_classes):
    """The mean number of classes in a batch of row numbers, if the store is sorted by class."""
    return np.mean([len(np.unique(rows * n_classes // n_rows)) for rows in batches])


def compare(path, n_rows, memory):
    random = np.random.default_rng(0)
    values, labels = random.standard_normal((n_rows, WIDTH), np.float32), np.arange(n_rows)
    store = embedstore.create(path, pd.DataFrame({"label": labels}))
    store.add("v", values)
    batches = store.batches(["v", "label"], BATCH_SIZE, memory=memory)
    shuffled = np.split(random.permutation(n_rows), range(BATCH_SIZE, n_rows, BATCH_SIZE))
    for n_classes in (10, 100, 1000):
        ours = classes_in_a_batch([batch["label"] for batch in batches], n_rows, n_classes)
        perfect = classes_in_a_batch(shuffled, n_rows, n_classes)
        print(f"of {n_classes} classes, a batch has {ours:.1f}; perfectly shuffled, {perfect:.1f}")

    ours = epoch(DataLoader(batches, batch_size=None))
    work = f"{n_rows:,} rows, {values.nbytes / memory:.1f} buffers, {n_rows / ours:,.0f} rows a second"
    in_memory = DataLoader(TensorDataset(torch.from_numpy(values), torch.from_numpy(labels)), BATCH_SIZE, shuffle=True)
    report(work, ours, "DataLoader from memory", epoch(in_memory), 0.2)
    report(work, ours, "NumPy indexing", epoch((values[rows], labels[rows]) for rows in shuffled), 0.2)
    code = f"import embedstore\nfor _ in embedstore.open({str(path)!r}).batches(['v', 'label'], memory={memory}): pass"
    print(f"peak of a process without torch: {run_measured([sys.executable, '-c', code])[1] / 1e9:.2f} GB")


def main(megabytes=256):
    memory = megabytes * 10**6
    for buffers in (0.9, 10):
        with tempfile.TemporaryDirectory() as folder:
            compare(Path(folder, "x.zarr"), int(buffers * memory / (4 * WIDTH)), memory)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
