"""What the host spends on a row, through the calls that users make, beside scikit-learn and timm.

    python -m tests.benchmarks.host ngrams [CAPTIONS]
    python -m tests.benchmarks.host photos [FOLDER]
    python -m tests.benchmarks.host cosines [FOLDER]

`ngrams` times `encode`, as the least of three turns. `photos` gives wall time on all cores, the least of two turns, of
`embed` from the files to a store, beside timm's transform in a `DataLoader`. Neither runs a network. The photos are
mosaics of real ones, so that they are sharp at every size. They are made once in FOLDER.
"""

import io
import shutil
import sys
import tarfile
import tempfile
import time
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
from PIL import Image
from sklearn.feature_extraction.text import HashingVectorizer

import embedstore
from embedstore._arrays.threads import cpu_count
from embedstore.text._captions import normalise

from .timing import DATA

# The size of the photos, how many there are, and how many of those differ in their pixels.
# Each kind's size, its number of files and of different mosaics, and the size of a mosaic's tiles.
PHOTOS = {
    "640 px": ((640, 480), 1500, 100, (320, 240)),
    "12 MP": ((4032, 3024), 64, 8, (320, 240)),
    "12 MP, smooth": ((4032, 3024), 64, 8, (2016, 1512)),
}


def least_seconds(clock, turns, *sides):
    """Each function's least time. They take turns, so that a drift in the machine's speed hits all."""

    def timed(work):
        start = clock()
        work()
        return clock() - start

    return np.min([[timed(side) for side in sides] for _ in range(turns)], axis=0)


def compare_ngrams(kind, captions):
    def ours():
        return embedstore.encode(captions, "ngrams")["ngrams"]

    def theirs():
        marked = [f"^ {caption} $" for caption in captions]
        words = HashingVectorizer(n_features=8192, lowercase=False, ngram_range=(1, 3), token_pattern=r"\S+")
        letters = HashingVectorizer(n_features=8192, lowercase=False, ngram_range=(2, 5), analyzer="char")
        return words.transform(marked) + letters.transform(marked)

    same = np.array_equal(ours(), theirs().astype(np.float32).toarray().astype(np.float16))
    for name, clock in (("CPU", time.process_time), ("wall", time.perf_counter)):
        fast, slow = 1e6 * least_seconds(clock, 3, ours, theirs) / len(captions)
        print(f"{kind}, {name}: {fast:.1f} us; HashingVectorizer: {slow:.0f} us; {slow / fast:.1f}x; same: {same}")


def ngrams(size=5000):
    """The captions are distinct and normalised, which spares scikit-learn that work, and us none."""
    captions = pd.read_csv(DATA / "coco/pairs-7000.csv").caption.map(normalise).unique()[: int(size)].tolist()
    compare_ngrams("a short caption", captions)
    compare_ngrams("15 captions as one", [" ".join(captions[row : row + 15]) for row in range(0, len(captions), 15)])


def mosaic(size, tiles, tile):
    image = Image.new("RGB", size)
    for top in range(0, size[1], tile[1]):
        for left in range(0, size[0], tile[0]):
            image.paste(Image.open(next(tiles)).convert("RGB").resize(tile), (left, top))
    image.save(file := io.BytesIO(), "jpeg", quality=90)
    return file.getvalue()


def made_photos(folder, kind):
    """The folder of loose photos and their tar. Each file has other bytes behind its end marker, so none repeats."""
    (size, count, n_mosaics, tile), loose, tar = PHOTOS[kind], Path(folder, kind), Path(folder, f"{kind}.tar")
    if not tar.exists():
        loose.mkdir(parents=True)
        tiles = iter(2 * sorted((DATA / "coco/images").iterdir()))
        mosaics = [mosaic(size, tiles, tile) for _ in range(n_mosaics)]
        with tarfile.open(tar, "w") as archive:
            for number in range(count):
                (file := loose / f"{number:06}.jpg").write_bytes(mosaics[number % n_mosaics] + str(number).encode())
                archive.add(file, file.name)
    return loose, tar


def with_timm(path):
    """timm's own readers of a folder and of a tar, and its transform for the model."""
    import timm.data
    import torch

    settings = timm.data.resolve_data_config(pretrained_cfg=timm.get_pretrained_cfg("resnet18.a1_in1k").to_dict())
    dataset = timm.data.ImageDataset(str(path), transform=timm.data.create_transform(**settings))
    for _ in torch.utils.data.DataLoader(dataset, 16, num_workers=cpu_count()):
        pass


def with_embedstore(path):
    from embedstore.encoders.models._device import TorchEncoder

    from .job import InstantModel

    store = Path(tempfile.mkdtemp(), "s.zarr")
    with mock.patch.object(TorchEncoder, "load", lambda *arguments: InstantModel(*arguments, batch_tokens=16)):
        embedstore.embed(path, store, "resnet18", progress=False)
    shutil.rmtree(store.parent)


def photos(folder="photos", *kinds):
    for kind in kinds or PHOTOS:
        count = PHOTOS[kind][1]
        for form, path in zip(("loose", "in a tar"), made_photos(folder, kind), strict=True):
            sides = (lambda path=path, side=side: side(path) for side in (with_embedstore, with_timm))
            fast, slow = count / least_seconds(time.perf_counter, 2, *sides)
            print(f"{kind}, {form}: {fast:,.0f} photos/s; timm: {slow:,.1f}; {fast / slow:.1f}x", flush=True)


def cosines(folder="photos"):
    """How far the quick decoding and resizing move the features from those of Pillow's whole photo."""
    from tests import models

    for kind in PHOTOS:
        files = sorted(made_photos(folder, kind)[0].iterdir())[:8]
        for name in ("resnet18", "vit"):
            names = [name, f"{name}:decoding=original,resizing=pillow"]
            values = embedstore.encode(files, names, device="cpu", precision="float32")
            print(f"{kind}, {name}: least cosine {models.cosines(*values.values()).min():.5f}", flush=True)


if __name__ == "__main__":
    {"ngrams": ngrams, "photos": photos, "cosines": cosines}[sys.argv[1]](*sys.argv[2:])
