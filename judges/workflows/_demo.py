"""``demo``: embedding and evaluating with the real models, on drawn scenes with captions composed in two styles."""

import os
import random
import shutil
import tempfile
from pathlib import Path

import pandas as pd
from PIL import Image, ImageDraw

import embedstore
from embedstore._io.urls import local_path

from .. import evaluate

_FEATURES = ["static-disjoint", "contextual-disjoint"]
_CLOSING = """
This sample is synthetic: the scenes are drawn, and the "human" captions come from templates too.
Its scores mean nothing. On your own data, in a CSV with the columns image, caption and label:

  embedstore embed captions.csv --images photos -o stores/mine.zarr
  embedstore evaluate stores/mine.zarr --report report.html"""
_COLOURS = ["red", "blue", "green", "orange", "purple", "yellow"]
_SIDES = {"triangle": 3, "square": 4, "hexagon": 6, "circle": 48}
_GROUNDS = ["white", "grey", "black"]
_CHATTY = [
    "Someone has drawn a {first} just left of a {second}.",
    "Two shapes on {ground}: a {first}, then a {second}.",
    "The {second} sits to the right of a {first}.",
    "A {first} and a {second}.",
    "Looks like a {first} keeping a {second} company!",
]
_PLAIN = [
    "a {first} and a {second}",
    "a {first} on a {ground} background",
    "a picture of a {second} next to a {first}",
    "a close up of a {second}",
    "the {second} sits next to a {first}",
]


def run_demo(output: str | os.PathLike[str]) -> None:
    """Write the sample, its store and a report into the folder ``output``, and print the evaluation."""
    folder = local_path(output, "The demo's folder")
    sample, path, report = folder / "demo-sample", folder / "demo.zarr", folder / "demo-report.html"
    # Drawn aside first, so that a missing library or model leaves nothing behind.
    with tempfile.TemporaryDirectory() as scratch:
        embedstore.embed(write_sample(Path(scratch)), path, _FEATURES, images=Path(scratch, "images"))
        shutil.copytree(scratch, sample, dirs_exist_ok=True)
    embedstore.reduce(path, "contextual-disjoint", (10, 50, 100))
    print(evaluate(path, _FEATURES, pca=(None, 10, 50), trials=3, report=report, images=sample / "images"))
    print(f"\nThe sample is in {sample}, its store is {path}, and the report is {report}.{_CLOSING}")


def write_sample(folder: Path, n_scenes: int = 60) -> Path:
    """Write ``images/`` and ``captions.csv``, the same each time, and return the path of the latter."""
    (folder / "images").mkdir(parents=True, exist_ok=True)
    rng, rows = random.Random(0), []
    for number in range(n_scenes):
        words = {"ground": rng.choice(_GROUNDS)}
        image = Image.new("RGB", (224, 224), words["ground"])
        for place, x in (("first", 60), ("second", 164)):
            colour, shape = rng.choice(_COLOURS), rng.choice(list(_SIDES))
            circle = (x, rng.randint(60, 164), rng.randint(25, 48))
            ImageDraw.Draw(image).regular_polygon(circle, _SIDES[shape], fill=colour)
            words[place] = f"{colour} {shape}"
        name = f"scene-{number:03}.png"
        image.save(folder / "images" / name)
        for label, templates, count in (("human", _CHATTY, 2), ("machine", _PLAIN, 3)):
            rows += [(name, text.format(**words), label, f"synthetic-{label}") for text in rng.sample(templates, count)]
    pd.DataFrame(rows, columns=["image", "caption", "label", "source"]).to_csv(folder / "captions.csv", index=False)
    return folder / "captions.csv"
