"""The store against `.npy` and plain zarr, on a 2 GB feature. Reads come from the page cache on every side."""

import os
import tempfile
from itertools import count
from pathlib import Path

import numpy as np
import pandas as pd
import zarr

import embedstore
from tests.store.files import records_folder

from .timing import report, seconds


def save_synced(file, values):
    with file.open("wb") as stream:
        np.save(stream, values)
        stream.flush()
        os.fsync(stream.fileno())


def stream_npy(file):
    """The fastest plain read: into one buffer that stays in the cache."""
    buffer = bytearray(4 << 20)
    with file.open("rb", buffering=0) as stream:
        while stream.readinto(buffer):
            pass


def scan(path):
    return sum(len(block.rows) for block in embedstore.open(path)["x"].blocks())


def scans_and_writes(folder):
    values = np.random.default_rng(0).standard_normal((651_000, 768), np.float32)
    rows, numbers = pd.DataFrame({"row": np.arange(len(values))}), count()
    zarr.save_array(folder / "plain.zarr", values)
    os.sync()
    plain = zarr.open_array(folder / "plain.zarr", mode="r")
    step = plain.chunks[0]
    zarr_read = seconds(lambda: [len(plain[start : start + step]) for start in range(0, len(values), step)], 3)
    for suffix in ("zarr", "h5"):
        npy_write = seconds(lambda: save_synced(folder / f"{next(numbers)}.npy", values), 3)
        write = seconds(lambda s=suffix: embedstore.create(folder / f"{next(numbers)}.{s}", rows).add("x", values), 3)
        report(f"write, {suffix}", write, ".npy with fsync", npy_write, 0.7)
        stores, file = [max(folder.glob(f"[0-9]*.{suffix}"))], max(folder.glob("*.npy"))
        if suffix == "h5":
            embedstore.copy(stores[0], folder / "packed.h5")
            stores.append(folder / "packed.h5")
        for path in stores:
            label = f"checked scan, {'packed ' * ('packed' in path.name)}{suffix}"
            loaded, streamed = seconds(lambda f=file: np.load(f), 5), seconds(lambda f=file: stream_npy(f), 5)
            ours = seconds(lambda path=path: scan(path), 5)
            report(label, ours, "np.load", loaded, 0.5)
            report(label, ours, ".npy into one reused buffer", streamed, 0.5)
            report(label, ours, "plain zarr", zarr_read, 2)
        for old in folder.glob("*.npy"):
            old.unlink()


def one_row(folder):
    numbers = pd.Series(np.arange(1_000_000)).astype(str)
    rows = pd.DataFrame({"image": numbers + ".jpg", "caption": "a dog on the beach " + numbers, "label": "human"})
    for suffix in ("zarr", "h5"):
        path = folder / f"million.{suffix}"
        embedstore.create(path, rows).add("x", np.ones((len(rows), 768), np.float16))
        files = list(records_folder(path).glob("*.parquet"))
        ours = seconds(lambda path=path: embedstore.open(path)["x"][777_777], 9)
        report(
            f"open and read 1 of 1,000,000 rows, {suffix}",
            ours,
            "its table",
            seconds(lambda files=files: pd.read_parquet(files), 9),
            0.5,
        )


def main():
    for part in (scans_and_writes, one_row):
        with tempfile.TemporaryDirectory() as folder:
            part(Path(folder))


if __name__ == "__main__":
    main()
