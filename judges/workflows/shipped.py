"""Rebuilding the shipped judge: ``python -m judges.workflows.shipped coco/captions.csv stores/shipped.zarr``."""

import sys

import pandas as pd

import embedstore
from embedstore.table.captions import normalise

from .. import train
from ..shipped import PATH

FEATURE, JUDGE = "style", "logistic:C=1"
# Only what may be built on: COCO's own captions (CC BY 4.0), and outputs published under Apache-2.0.
SOURCES = [
    "coco",
    "dai2017-cgan",
    "liu2017-mat",
    "mun2017-text-guided-att",
    "ofa-large",
    "shetty2016-scene-context",
    "shetty2017",
    "tavakoli2017-saliency",
    "vinyals2017-show-and-tell",
    "wu2016-attributes",
    "zhou2017-text-cond-att",
]
# The only one of them from after 2017 has the fewest captions, so its rows are repeated.
NEWEST, REPEATS = "ofa-large", 8


def rebuild(captions: str, store: str) -> None:
    rows = embedstore.read_table(captions)
    rows = rows[rows["source"].isin(SOURCES)]
    # The old systems say one sentence for many photos. It counts once.
    again = rows.assign(caption=rows["caption"].map(normalise)).duplicated(["caption", "label"])
    rows = rows.assign(used=again.map({False: "yes", True: "no"}))
    rows = pd.concat([rows, *[rows[rows["source"] == NEWEST].assign(used="yes")] * (REPEATS - 1)])
    embedstore.embed(rows, store, FEATURE, precision="float32")
    judge = train(store, FEATURE, JUDGE, where="used=yes", progress=True)
    judge.save(PATH)
    print(judge)


if __name__ == "__main__":
    rebuild(*sys.argv[1:])
