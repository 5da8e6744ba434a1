"""The encoders against the usual scripts. Both sides load their model, and end with the values on disk."""

import tempfile
from itertools import count
from pathlib import Path
from statistics import median

import numpy as np
import pandas as pd
import torch
from sentence_transformers import SentenceTransformer

import embedstore
from embedstore.encoders.models._device import choose_precision
from embedstore.text._captions import normalise
from tests import models

from . import scripts
from .timing import DATA, report, seconds


def alternately(ours, theirs, rounds=3):
    """Medians over turns, so that a drift in the machine's speed hits both sides."""
    return [median(side) for side in zip(*((seconds(ours), seconds(theirs)) for _ in range(rounds)), strict=True)]


def main():
    captions = pd.read_csv(DATA / "coco/pairs-7000.csv").caption.map(normalise).drop_duplicates()[:2000]
    table, photos = captions.to_frame(), sorted((DATA / "coco/images").iterdir())
    precision = choose_precision("auto", torch.device("cpu"))
    print(f"CPU in {precision}, {torch.get_num_threads()} threads")
    with tempfile.TemporaryDirectory() as temporary:
        out, paths, results = Path(temporary, "out.npy"), (Path(temporary, f"{n}.zarr") for n in count()), {}

        def job(rows, feature):
            results[feature] = embedstore.embed(rows, next(paths), feature, device="cpu", progress=False)[feature]

        def agreement(feature):
            print(f"  least cosine between the two: {models.cosines(results[feature][:], np.load(out)).min():.6f}")

        job(pd.DataFrame({"caption": ["warm"], "image": [str(photos[0])]}), "bert-mean+resnet18")
        script = scripts.BertScript(models.BERT, "cpu")
        padded = seconds(lambda: script(captions[:192], out)) * len(captions) / 192
        report("bert, 2,000 captions", seconds(lambda: job(table, "bert"), 3), "padded to 200 (scaled)", padded, 12)

        ours, theirs = alternately(
            lambda: job(table, "bert-mean"),
            lambda: np.save(out, SentenceTransformer(models.BERT, device="cpu").encode(captions.tolist())),
        )
        report(
            "bert-mean, 2,000 captions", ours, "sentence-transformers", theirs, 1.1 if precision == "float32" else 1.5
        )
        agreement("bert-mean")

        ours, theirs = alternately(
            lambda: job(pd.DataFrame({"image": map(str, photos)}), "resnet18"),
            lambda: scripts.TimmScript(f"hf-hub:{models.RESNET}", "cpu")(photos, out),
        )
        report("resnet18, 1,500 photos", ours, "timm with a DataLoader", theirs, 1.2)
        agreement("resnet18")


if __name__ == "__main__":
    main()
