"""An epoch off the store, and batched beam search: python -m tests.benchmarks.captioners [STORE]

STORE has coco/captions.csv with resnet18. Without one, it is embedded first.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import torch

import embedstore
from embedstore import captioners
from embedstore.captioners._data import TEST, TRAIN, read_corpus
from embedstore.captioners._training import new_record, prepare

from .timing import DATA, report, seconds

COCO, FEATURE = DATA / "coco", "resnet18"


def epochs(store, corpus):
    """The same epoch on both sides. One reads its vectors; the other decodes and encodes each photo once."""
    learner, examples, _ = prepare(corpus, new_record(corpus, captioners.Settings()), torch.device("cpu"))
    photos, encode = corpus.side(TRAIN).drop_duplicates("image")[["image"]], corpus.recipe.encoder("cpu")
    encode(photos[:8], COCO / "images")  # loading the CNN is not timed
    vectors = {}

    def epoch(name, get):
        vectors[name] = np.asarray(get())
        learner.run_epoch(examples, 0, int)

    ours = seconds(lambda: epoch("stored", lambda: store[FEATURE].take(photos.index)), 3)
    theirs = seconds(lambda: epoch("encoded", lambda: encode(photos, COCO / "images")))
    report(f"An epoch of {len(examples):,} captions off the store", ours, "running ResNet-18 too", theirs, 5)
    assert np.corrcoef(vectors["stored"].ravel(), vectors["encoded"].ravel())[0, 1] > 0.999


def searches(captioner, vectors):
    found = {}
    ours = seconds(lambda: found.update(batched=captioner.describe(vectors)), 3)
    theirs = seconds(lambda: found.update(alone=[captioner.describe(vector[None])[0] for vector in vectors]), 3)
    report(f"Beam search for {len(vectors):,} photos, batched", ours, "one at a time", theirs, 5)
    # Rounding differs with the batch's size, and can tip a near tie.
    assert np.mean(np.array(found["batched"]) == found["alone"]) > 0.98


def main(path=None):
    if not COCO.exists():
        print(f"Captioners: skipped, as there is no {COCO}.")
        return
    with tempfile.TemporaryDirectory() as scratch:
        if path is None:
            path = Path(scratch, "coco.zarr")
            embedstore.embed(COCO / "captions.csv", path, [FEATURE], images=COCO / "images", progress=False)
        corpus = read_corpus(store := embedstore.open(path), FEATURE, 0.2)
        epochs(store, corpus)
        settings = captioners.Settings(epochs=4)
        captioner = captioners.train(store, Path(scratch, "m"), settings, feature=FEATURE, test_share=0.2, device="cpu")
        searches(captioner, corpus.vectors[corpus.side(TEST)["vector"].unique()])


if __name__ == "__main__":
    main(*sys.argv[1:])
