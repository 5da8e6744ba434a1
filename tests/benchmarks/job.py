"""The embedding job with models that take no time: the host's ceiling, scale, and appends.

    python -m tests.benchmarks.job host [CAPTIONS [PAIRS]]
    python -m tests.benchmarks.job scale [ROWS...]
    python -m tests.benchmarks.job appends

Each job of `scale` is the command line in a process of its own, whose memory is sampled every 50 ms.
"""

import os
import sys
import tempfile
import time
from functools import cache
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd

import embedstore
from embedstore._arrays.threads import cpu_count
from embedstore.encoders._interface import Model
from embedstore.encoders.models._device import TorchEncoder
from embedstore.job._batches import entry_counts
from embedstore.store._writer import Writer
from tests.benchmarks.timing import DATA, run_measured

BATCH_TOKENS = 65536
# The command line, with a feature of four numbers that costs nothing.
COMMAND = """
import numpy as np, embedstore
from embedstore_cli.main import main
embedstore.register_encoder("instant", lambda captions: np.ones((len(captions), 4)))
main()
"""


class InstantModel(Model):
    """Gives values of the right shape at once, and takes batches as large as a CUDA device does."""

    def __init__(self, encoder, device, precision, batch_tokens=BATCH_TOKENS):
        self.batch_tokens, self.decoders, self.provenance = batch_tokens, cpu_count(), {}

    def run(self, items, pixels, features):
        (feature,) = features
        if pixels:
            np.stack(pixels, out=pinned(len(pixels), pixels[0].shape, "uint8"))
        return lambda: [pinned(entry_counts(feature, items).sum(), feature.layout.entry_shape, feature.layout.dtype)]


def pinned(length, shape, dtype):
    """Memory that is used again for each batch, as torch does with pinned memory."""
    return _buffer(shape, dtype)[:length]


@cache
def _buffer(shape, dtype):
    return np.ones((16 if dtype == "uint8" else BATCH_TOKENS, *shape), dtype)


def write_table(file, n_rows, first=0):
    """A CSV of nearly distinct captions, each the start of one real caption and the end of another, five to a photo."""
    words = [caption.split() for caption in pd.read_csv(DATA / "coco/captions.csv").caption.dropna()]
    starts, ends = (pd.Series([" ".join(each[part]) for each in words]) for part in (slice(6), slice(6, None)))
    random = np.random.default_rng(first)
    with open(file, "w") as text:
        text.write("image,caption,label,source\n")
        for start in range(first, first + n_rows, 100_000):
            rows = np.arange(start, min(start + 100_000, first + n_rows))
            start_of, end_of = (part.array[random.integers(len(words), size=len(rows))] for part in (starts, ends))
            table = {
                "image": [f"photos/{row // 5:08d}.jpg" for row in rows.tolist()],
                "caption": start_of + " " + end_of,
                "label": np.where(rows % 5, "machine", "human"),
                "source": np.array(["people", "blip", "ofa", "git", "clipcap"])[rows % 5],
            }
            pd.DataFrame(table).to_csv(text, header=False, index=False, lineterminator="\n")
    return file


def timed_job(table, path, feature, **options):
    """The CPU and wall seconds of a job, the wall seconds from its model to its first block, and its fsyncs."""
    moments, commit = {}, Writer.commit

    def load(*arguments):
        moments["loaded"] = time.perf_counter()
        return InstantModel(*arguments)

    def note_commit(*arguments):
        commit(*arguments)
        moments.setdefault("committed", time.perf_counter())

    with (
        mock.patch.multiple(TorchEncoder, load=load, check_device=lambda *_: None),
        mock.patch.object(Writer, "commit", note_commit),
        mock.patch("os.fsync", wraps=os.fsync) as fsync,
    ):
        cpu, wall = time.process_time(), time.perf_counter()
        embedstore.embed(table, path, feature, progress=False, **options)
        cpu, wall = time.process_time() - cpu, time.perf_counter() - wall
    return cpu, wall, moments["committed"] - moments.get("loaded", np.nan), fsync.call_count


def host(folder, n_captions=200_000, n_pairs=200):
    table, warm_up = write_table(folder / "t.csv", n_captions), write_table(folder / "few.csv", 10)
    for feature, target in (("bert-mean", " (at most 40)"), ("ngrams", "")):
        timed_job(warm_up, folder / f"few-{feature}.zarr", feature)
        cpu, wall, first, _ = timed_job(table, folder / f"{feature}.zarr", feature)
        print(
            f"{feature}: {cpu / n_captions * 1e6:.1f} µs of CPU a caption{target}; {n_captions / wall:,.0f} captions a "
            f"second, with {cpu / wall:.1f} of {cpu_count()} cores busy"
            + (f"; first block {first:.2f} s after the model" if target else ""),
            flush=True,
        )
    # Every row has a photo of its own, so that each pays for its decoding.
    pairs = pd.read_csv(DATA / "coco/pairs-7000.csv").drop_duplicates("image")[:n_pairs]
    timed_job(pairs[:1], folder / "few-pairs.zarr", "combined-vit", images=DATA / "coco/images")
    cpu, wall, _, fsyncs = timed_job(pairs, folder / "pairs.zarr", "combined-vit", images=DATA / "coco/images")
    print(
        f"combined-vit: {cpu / len(pairs) * 1e3:.1f} ms of CPU a row (at most 25); {len(pairs) / wall:,.0f} rows a "
        f"second, with {cpu / wall:.1f} cores busy; {fsyncs / len(pairs):.1f} fsyncs a row"
    )


def run_embed(table, path):
    """The wall seconds, CPU seconds and peak bytes of `embedstore embed`."""
    before = os.times()
    wall, peak = run_measured([sys.executable, "-c", COMMAND, "embed", table, "-o", path, "-f", "instant"])
    after = os.times()
    return wall, after.children_user + after.children_system - before.children_user - before.children_system, peak


def scale(folder, *sizes):
    more = write_table(folder / "more.csv", 100, first=10**8)
    new_wall, new_cpu, peak = min(run_embed(more, folder / f"new-{repeat}.zarr") for repeat in range(2))
    print(f"a new store of 100 rows: {new_wall:.2f} s, {new_cpu:.2f} s of CPU, peak {peak / 1e9:.2f} GB", flush=True)
    smallest = None
    for n_rows in sizes or (1_000_000, 10_000_000):
        path = folder / f"{n_rows}.zarr"
        wall, cpu, peak = run_embed(write_table(folder / "t.csv", n_rows), path)
        smallest = smallest or (wall, cpu)
        print(
            f"{n_rows:,} rows: {wall:.1f} s ({wall / smallest[0]:.1f}x), {cpu:.1f} s of CPU "
            f"({cpu / smallest[1]:.1f}x), peak {peak / 1e9:.2f} GB",
            flush=True,
        )
        wall, cpu, peak = run_embed(more, path)
        assert len(embedstore.open(path)) == n_rows + 100
        print(
            f"  100 more: {wall:.2f} s ({wall / new_wall:.1f}x a new store), {cpu:.2f} s of CPU "
            f"({cpu / new_cpu:.1f}x), peak {peak / 1e9:.2f} GB",
            flush=True,
        )


def appends(folder):
    rows = pd.read_csv(write_table(folder / "t.csv", 300))
    for feature in ("bert-mean", "ngrams", "surface"):
        whole, grown = folder / f"{feature}.zarr", folder / f"{feature}-grown.zarr"
        timed_job(rows, whole, feature)
        for start in range(0, 300, 5):
            timed_job(rows[start : start + 5], grown, feature)
        one, many = (sum(file.stat().st_size for file in path.rglob("*") if file.is_file()) for path in (whole, grown))
        print(f"{feature}: 60 appends of 5 rows take {many / one:.2f}x the disk of one job (at most 1.5x)", flush=True)


def main(*arguments):
    parts = {"host": host, "scale": scale, "appends": appends}
    for name in arguments[:1] or parts:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](Path(folder), *map(int, arguments[1:]))


if __name__ == "__main__":
    main(*sys.argv[1:])
