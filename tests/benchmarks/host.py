"""What the host spends on one row: `ngrams` against scikit-learn, and a photo's framing against Pillow alone.

    python -m tests.benchmarks.host [CAPTIONS]

Times are CPU time on one thread, the least of five turns.
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from PIL import Image
from sklearn.feature_extraction.text import HashingVectorizer

import embedstore
from embedstore.encoders._registry import requests
from embedstore.job._batches import batch_size
from embedstore.photos._photos import find_photo
from embedstore.text._captions import normalise
from tests import models

from .timing import DATA


def least_seconds(*sides):
    """Each function's least CPU time. They take turns, so that a drift in the machine's speed hits all."""

    def timed(work):
        start = time.process_time()
        work()
        return time.process_time() - start

    return np.min([[timed(side) for side in sides] for _ in range(5)], axis=0)


def ngrams(kind, captions):
    feature = requests(["ngrams"])[0].build(True)
    encoder, model = feature.encoder, feature.encoder.load("cpu", "auto")

    def ours():
        items, start = encoder.tokenise(captions)[0], 0
        lengths = encoder.lengths(items)
        while start < len(items):
            size = batch_size(lengths[start:], model.batch_tokens, encoder.pads)
            yield model.run(items.take(np.arange(start, start + size)), [], [feature])()[0]
            start += size

    def theirs():
        marked = [f"^ {caption} $" for caption in captions]
        words = HashingVectorizer(n_features=8192, lowercase=False, ngram_range=(1, 3), token_pattern=r"\S+")
        letters = HashingVectorizer(n_features=8192, lowercase=False, ngram_range=(2, 5), analyzer="char")
        return words.transform(marked) + letters.transform(marked)

    same = np.array_equal(np.concatenate(list(ours())), theirs().astype(np.float32).toarray().astype(np.float16))
    fast, slow = 1e6 * least_seconds(lambda: sum(map(len, ours())), theirs) / len(captions)
    print(f"ngrams, {kind}: {fast:.1f} us; HashingVectorizer: {slow:.0f} us; {slow / fast:.1f}x; same values: {same}")


def photos(count):
    names = ["resnet18", "resnet18:resizing=pillow"]
    framings = [request.build(True).encoder.framing for request in requests(names)]
    with tempfile.TemporaryDirectory() as folder:
        files = []
        for source in sorted((DATA / "coco/images").iterdir())[:count]:
            image, files = Image.open(source).convert("RGB"), [*files, str(Path(folder, source.name))]
            image.resize([640 * side // max(image.size) for side in image.size]).save(files[-1], quality=90)
        found = [find_photo(file, [Path(folder)]) for file in files]
        sides = [lambda framing=framing: [framing(photo) for photo in found] for framing in framings]
        fast, slow = 1e3 * least_seconds(*sides) / len(files)
        values = embedstore.encode(pd.DataFrame({"image": files}), names, device="cpu", precision="float32")
    print(
        f"a 640 px JPEG for resnet18: {fast:.2f} ms; resized by Pillow: {slow:.2f} ms; {slow / fast:.1f}x; "
        f"least cosine of the features: {models.cosines(*values.values()).min():.6f}"
    )


def main(size=5000):
    torch.set_num_threads(1)
    captions = pd.read_csv(DATA / "coco/pairs-7000.csv").caption.map(normalise)[:size].tolist()
    ngrams("a short caption", captions)
    ngrams("15 captions as one", [" ".join(captions[start : start + 15]) for start in range(0, len(captions), 15)])
    photos(size // 25)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
