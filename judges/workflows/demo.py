"""The whole path with the real models, on a synthetic sample."""

import os
import shutil
import tempfile
from pathlib import Path

import embedstore

from .. import evaluate
from .sample import write_sample

_FEATURES = ["static-disjoint", "contextual-disjoint"]
_CLOSING = """
This sample is synthetic: the scenes are drawn, and the "human" captions come from templates too.
Its scores mean nothing. On your own data, in a CSV with the columns image, caption and label:

  embedstore embed captions.csv --images photos -o stores/mine.zarr
  embedstore evaluate stores/mine.zarr --report report.html"""


def run_demo(output: str | os.PathLike[str]) -> None:
    folder = Path(output).expanduser()
    sample, path, report = folder / "demo-sample", folder / "demo.zarr", folder / "demo-report.html"
    # Drawn aside first, so that a missing library or model leaves nothing behind.
    with tempfile.TemporaryDirectory() as scratch:
        embedstore.embed(write_sample(Path(scratch)), path, _FEATURES, images=Path(scratch, "images"))
        shutil.copytree(scratch, sample, dirs_exist_ok=True)
    embedstore.reduce(path, "contextual-disjoint", (10, 50, 100))
    print(evaluate(path, _FEATURES, pca=(None, 10, 50), trials=3, report=report, images=sample / "images"))
    print(f"\nThe sample is in {sample}, its store is {path}, and the report is {report}.{_CLOSING}")
