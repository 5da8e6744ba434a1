"""Each feature family's score and cost on coco/pairs-7000.csv, and whether the photo helps.

Arguments choose among the steps `embed`, `scores`, `photos` and `costs`. With none, all run.
"""

import sys
import tempfile

import numpy as np
import pandas as pd

import embedstore
import judges
from embedstore._names import joined
from embedstore.encoders._registry import requests
from embedstore.job._encoding import encode_requests
from embedstore.job._engines import LocalEngine
from embedstore.store._views import Agreement
from embedstore.table._inputs import Inputs
from tests.benchmarks.timing import DATA, seconds

PAIRS, IMAGES = DATA / "coco/pairs-7000.csv", DATA / "coco/images"
STORE, SLOW_STORE, SLOW_ROWS = "stores/coco.zarr", "stores/coco-1400.zarr", 1400
SLOW = "smolvlm+smolvlm-logprob"
FAMILIES = [
    "surface",
    "ngrams",
    "bert-mean",
    "bert-mean:layer=6",
    "roberta:layer=6",
    "gpt2-logprob",
    "gpt2+gpt2-logprob",
    "smolvlm-text+smolvlm-text-logprob",
    "vit",
    "bert-mean+vit",
    "siglip-text",
    "siglip",
    "style",
    "style-and-fit",
]


def with_other_photos(rows):
    """For each row, a row of another photo: one random cycle through the photos."""
    codes = rows["image"].factorize()[0]
    cycle = np.random.default_rng(0).permutation(codes.max() + 1)
    return np.unique(codes, return_index=True)[1][np.roll(cycle, 1)[np.argsort(cycle)]][codes]


def embed():
    rows = embedstore.read_table(PAIRS)[:SLOW_ROWS]
    shuffled = rows.assign(image=rows["image"].to_numpy()[with_other_photos(rows)])
    embedstore.embed(pd.concat([rows, shuffled]), SLOW_STORE, SLOW, images=IMAGES, precision="float32")
    embedstore.embed(PAIRS, STORE, FAMILIES, images=IMAGES, precision="float32")


def scores():
    print(judges.evaluate(STORE, FAMILIES, "kernel-svm"), flush=True)


def compared(rows, arrays, pairs):
    with tempfile.TemporaryDirectory() as folder:
        store = embedstore.create(f"{folder}/s.zarr", rows)
        for name, values in arrays.items():
            store.add(name, values)
        print(
            judges.evaluate(store, [name for pair in pairs for name in pair], "kernel-svm", compare=pairs), flush=True
        )


def photos():
    store, slow = embedstore.open(STORE), embedstore.open(SLOW_STORE)
    arrays = {name: store[name] for name in joined("style")}
    for kind, rows in (("own", np.arange(len(store))), ("other", with_other_photos(store.rows))):
        for name, summed in (("fit", True), ("product", False)):
            arrays[f"{kind}-{name}"] = Agreement(store["siglip-text"], store["siglip-image"].take(rows), summed)
    own, other = "style+own-fit+own-product", "style+other-fit+other-product"
    compared(store.rows, arrays, [(own, other), (own, "style")])

    arrays = {name: values.take(slice(SLOW_ROWS)) for name, values in arrays.items()}
    for kind, rows in (("own", slice(SLOW_ROWS)), ("other", slice(SLOW_ROWS, None))):
        arrays |= {f"{kind}-states": slow["smolvlm"].take(rows), f"{kind}-logprob": slow["smolvlm-logprob"].take(rows)}
    vlm, control = "own-states+own-logprob", "other-states+other-logprob"
    pairs = [(vlm, control), (vlm, "smolvlm-text+smolvlm-text-logprob"), (f"{own}+{vlm}", own), (own, "style")]
    compared(store.rows[:SLOW_ROWS], arrays, pairs)


def costs():
    """With the models loaded, on the first 210 rows (30 photos), or for the slow model 42."""
    rows = embedstore.read_table(PAIRS)
    for name in [*FAMILIES, SLOW]:
        engine, table = LocalEngine("cpu", "float32"), Inputs(rows[: 42 if name == SLOW else 210]).table()

        def run(table=table, name=name, engine=engine):
            return encode_requests(table, requests([name]), IMAGES, True, engine, False)[0]

        size = sum(values[0].nbytes for values in run(Inputs(rows[-1:]).table()).values())
        print(
            f"{name}: {seconds(run) * 1000 / len(table.rows):.3g} s for 1,000 rows; {size / 1000:.1f} KB a row",
            flush=True,
        )


def main():
    for step in (embed, scores, photos, costs):
        if step.__name__ in sys.argv[1:] or not sys.argv[1:]:
            step()


if __name__ == "__main__":
    main()
