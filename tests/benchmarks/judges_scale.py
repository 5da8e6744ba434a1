"""Ten times the rows: time and memory of each step. Then the approximate judges against the exact ones."""

import os
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import embedstore
from embedstore._arrays.ranges import format_size

from .timing import run_measured, seconds

SIZES = (50_000, 500_000)
WIDTH = 768
STORE = Path(__file__).parents[2] / "stores" / "coco.zarr"
JUDGES = ["linear-svm", "poly-svm", "naive-bayes", "dnn"]
SMALL_MEMORY = "200MB"  # too little for a kernel of 5,250 training rows


def make_source(folder, n_rows):
    """Seven rows an image, two of them human, with a decaying spectrum and classes that overlap."""
    rng = np.random.default_rng(0)
    machine = np.arange(n_rows) % 7 >= 2
    spread = (np.arange(1, WIDTH + 1) ** -0.5).astype(np.float32)
    shift = 0.06 * spread * rng.standard_normal(WIDTH, np.float32)
    with (folder / "source.bin").open("wb") as file:
        for chosen in np.array_split(machine, n_rows // 10_000):
            noise = rng.standard_normal((len(chosen), WIDTH), np.float32)
            file.write(noise * spread + chosen[:, None] * shift + 1)
    rows = pd.DataFrame({"image": np.arange(n_rows) // 7, "label": np.where(machine, "machine", "human")})
    rows.astype(str).to_parquet(folder / "rows.parquet")


def write(folder):
    rows = pd.read_parquet(folder / "rows.parquet")
    values = np.memmap(folder / "source.bin", np.float32, "r", shape=(len(rows), WIDTH))
    embedstore.create(folder / "first.zarr", rows).add("vectors", values)


def copy(folder):
    embedstore.copy(folder / "first.zarr", folder / "copy.zarr")


def reduce(folder):
    embedstore.reduce(folder / "copy.zarr", "vectors", dims=[10, 50, 100], progress=False)


def evaluate(folder):
    import judges

    print(judges.evaluate(folder / "copy.zarr", "vectors", JUDGES), file=sys.stderr)


STEPS = {step.__name__: step for step in (write, copy, reduce, evaluate)}


def measure(n_rows):
    """Each step's seconds, without Python's start-up, and its peak memory, in a process of its own."""
    with tempfile.TemporaryDirectory() as name:
        folder, figures = Path(name), {}
        make_source(folder, n_rows)
        for step in STEPS:
            command = [sys.executable, "-m", __spec__.name, step, folder]
            _, peak = run_measured(command, {**os.environ, "EMBEDSTORE_CACHE": str(folder / "cache")})
            figures[step] = (float((folder / "seconds").read_text()), peak)
            print(f"{step} {n_rows:,} x {WIDTH}: {figures[step][0]:.3g} s, {format_size(peak)}", flush=True)
        return figures


def run_step(step, folder):
    import judges  # noqa: F401  (imports are not part of the work)

    _ = embedstore.copy, embedstore.reduce, embedstore.create
    (folder / "seconds").write_text(str(seconds(lambda: STEPS[step](folder))))
    if "torch" in sys.modules:
        raise SystemExit(f"{step} imported torch")


def growth():
    small, large = map(measure, SIZES)
    for step in STEPS:
        print(f"{step}: {large[step][0] / small[step][0]:.1f}x the time for 10x the rows")
    ratio = sum(time for time, _ in large.values()) / sum(time for time, _ in small.values())
    peak = max(peak for _, peak in large.values())
    print(f"all four steps: {ratio:.1f}x (target at most 12x, {verdict(ratio <= 12)})")
    print(f"peak memory: {format_size(peak)} (target under 4 GB, {verdict(peak < 4e9)}); torch never imported")


def approximation(feature="bert-mean"):
    import judges

    if not STORE.exists():
        print(f"approximate against exact: skipped, since there is no {STORE}")
        return
    with tempfile.TemporaryDirectory() as cache:
        os.environ["EMBEDSTORE_CACHE"] = cache
        exact = judges.evaluate(STORE, feature, JUDGES).results
        # The DNN is approximate only when even its rows do not fit.
        tight = judges.evaluate(STORE, feature, JUDGES[:3], memory=SMALL_MEMORY).results
        tight += judges.evaluate(STORE, feature, "dnn", memory="40MB").results
    for full, cell in zip(exact, tight, strict=True):
        gap = cell["balanced_accuracy"] - full["balanced_accuracy"]
        print(
            f"{feature}, {cell['judge']}: exact {full['balanced_accuracy']:.3f}; in little memory "
            f"{cell['balanced_accuracy']:.3f} ({'approximate' if cell['approximate'] else 'still exact'}); "
            f"{gap:+.3f} (target within .015, {verdict(abs(gap) <= 0.015)})",
            flush=True,
        )


def verdict(met):
    return "met" if met else "MISSED"


def main():
    growth()
    approximation()


if __name__ == "__main__":
    if sys.argv[1:]:
        run_step(sys.argv[1], Path(sys.argv[2]))
    else:
        main()
