"""A fast deterministic encoder, for tests of the job and the store.

Importing this registers `fake` (a padded (12, 8) float16 sequence with a token for each word and one
more), `fake-mean` (its float32 mean) and `fake-photo`. `expected` computes them independently of the job.
As a program, this is the `embedstore` command with those features and small blocks.
"""

import gc
import os
import time
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

import embedstore
from embedstore.encoders import _registry as registry
from embedstore.encoders._interface import Encoder, Feature, Items, Model
from embedstore.job import _plan as plan
from embedstore.job import _waves
from embedstore.photos._photos import Framing
from embedstore.store._format import Layout

POSITIONS, WIDTH = 12, 8
# The items of every batch that ran in this process.
BATCHES = []
DEVICE = {"broken": False, "failures": 0}


def word_ids(caption):
    return [zlib.crc32(word.encode()) % 9973 for word in [*caption.split(), "<end>"]]


def token_values(ids, width=WIDTH):
    ids = np.asarray(ids, np.float64)
    return np.sin((ids + ids.sum())[:, None] * np.arange(1, width + 1))


def expected(captions, name="fake", width=WIDTH):
    """For captions that are already normalised."""
    tokens = [token_values(word_ids(caption)[:POSITIONS], width) for caption in captions]
    if name == "fake-mean":
        return np.array([values.mean(axis=0) for values in tokens], np.float32)
    return np.array([np.pad(values, ((0, POSITIONS - len(values)), (0, 0))) for values in tokens], np.float16)


def table(n_rows, seed=0):
    random = np.random.default_rng(seed)
    words = [f"w{number}" for number in range(30)]
    captions = [" ".join(random.choice(words, random.integers(1, POSITIONS))) for _ in range(n_rows)]
    for row in range(5, n_rows, 6):
        captions[row] = captions[row - 4]
    return pd.DataFrame(
        {
            "image": [f"{seed}-{row // 4}.png" for row in range(n_rows)],
            "caption": captions,
            "label": ["human" if row % 4 == 0 else "machine" for row in range(n_rows)],
            "source": [f"s{row % 4}" for row in range(n_rows)],
        }
    )


@dataclass(frozen=True)
class FakeEncoder(Encoder):
    width: int
    photos: bool = False
    normalise: bool = True

    @property
    def pads(self):
        return not self.photos

    @property
    def framing(self):
        return Framing(4, 4, True, "bilinear") if self.photos else None

    def tokenise(self, captions):
        tokens = [word_ids(caption) for caption in captions]
        return Items.of([ids[:POSITIONS] for ids in tokens]), np.array([len(ids) > POSITIONS for ids in tokens])

    def lengths(self, items):
        return np.maximum(items.counts, 1)

    def fetch(self):
        pass

    def load(self, device, precision):
        log(f"load {device}")
        return FakeModel(self.width)


class FakeModel(Model):
    def __init__(self, width):
        self.width, self.batch_tokens, self.provenance = width, 24, {"device": "fake", "precision": "float64"}

    def run(self, items, pixels, features):
        BATCHES.append(items)
        log(f"batch {len(items)}")
        if DEVICE["broken"]:
            DEVICE["failures"] += 1
            raise RuntimeError("CUDA error: an illegal memory access was encountered\nCompile with more options.")
        time.sleep(float(os.environ.get("FAKE_SECONDS", 0)))
        if pixels:
            return lambda: [np.array(pixels, np.float32).mean(axis=(1, 2))]
        tokens = [token_values(ids, self.width) for ids in np.split(items.ids, np.cumsum(items.counts)[:-1])]
        outputs = []
        for feature in features:
            values = np.concatenate(tokens) if feature.layout.positions else [t.mean(axis=0) for t in tokens]
            if feature.projection is not None:
                values = (values - feature.projection[0]) @ feature.projection[1].T
            outputs.append(np.array(values, feature.layout.dtype))
        return lambda: outputs


def break_device():
    """Make every later batch in this process fail, as a CUDA error does."""
    DEVICE["broken"] = True


def failures():
    return DEVICE["failures"]


def models_alive():
    return sum(type(each) is FakeModel for each in gc.get_objects())


def log(line):
    if file := os.environ.get("FAKE_LOG"):
        with Path(file).open("a") as lines:
            lines.write(f"{os.getpid()} {line}\n")


def sequence(options, normalise):
    width = options.number("width", WIDTH, 1, 4096)
    return Feature(FakeEncoder(width, False, normalise), Layout((width,), "float16", POSITIONS), {"width": width})


def mean(options, normalise):
    width = options.number("width", WIDTH, 1, 4096)
    return Feature(FakeEncoder(width, False, normalise), Layout((width,), "float32"), {"width": width})


def photo(options, normalise):
    return Feature(FakeEncoder(3, photos=True), Layout((3,), "float32"), {})


registry.FEATURES["fake"] = registry.Entry(sequence, ("caption",))
registry.FEATURES["fake-mean"] = registry.Entry(mean, ("caption",))
registry.FEATURES["fake-photo"] = registry.Entry(photo, ("image",))
SMALL_BLOCKS = {"VECTORS_PER_BLOCK": 8, "TOKENS_PER_BLOCK": 40}
SMALL_WAVES = {"FIRST_WAVE_ROWS": 16, "WAVE_ROWS": 16}


def embed_in_two_steps(rows, path, names):
    for part in (rows[: len(rows) // 2], rows):
        embedstore.embed(part, path, names, progress=False)


def in_child(started, work, *arguments):
    vars(plan).update(SMALL_BLOCKS)
    vars(_waves).update(SMALL_WAVES)
    started.set()
    work(*arguments)


if __name__ == "__main__":
    from embedstore_cli.main import main
    from tests import fakes  # registers the features again, from a module that workers can import

    vars(plan).update(fakes.SMALL_BLOCKS)
    main()
