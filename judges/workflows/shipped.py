"""Rebuilding the shipped judge: ``python -m judges.workflows.shipped coco/captions.csv stores/shipped.zarr``."""

import sys

import embedstore

from .. import train
from ..shipped import PATH

FEATURE, JUDGE = "style", "logistic"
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


def rebuild(captions: str, store: str) -> None:
    rows = embedstore.read_table(captions)
    embedstore.embed(rows[rows["source"].isin(SOURCES)], store, FEATURE, precision="float32")
    judge = train(store, FEATURE, JUDGE, where={"source": SOURCES}, progress=True)
    judge.save(PATH)
    print(judge)


if __name__ == "__main__":
    rebuild(*sys.argv[1:])
