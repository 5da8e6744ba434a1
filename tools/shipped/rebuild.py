"""Rebuilding the shipped judges: ``python -m tools.shipped.rebuild DATA STORES [fast]``.

``DATA`` holds coco/captions.csv, modern/captions.parquet and wild/captions.parquet. ``STORES`` keeps what the judge
``shipped`` needs embedded, which takes about half an hour of one core the first time. With ``fast``, only that judge
is built, in a minute or two.
"""

import sys
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import embedstore
from judges.classifiers._base import State
from judges.saved._judge import SavedJudge
from judges.shipped import FILES

from .boilerplate import PHRASES
from .captions import LONG, read_captions, texts_of
from .english import english_state
from .fast import fast_state
from .heavy import COCO_JUDGE, heavy_state, train_coco_judge


def rebuild(data: str, stores: str, only: str | None = None) -> None:
    """Build the judges, and write them into the package."""

    def embedded(name: str, texts: pd.DataFrame, feature: str) -> np.ndarray:
        path = Path(stores, f"{name}.zarr")
        embedstore.embed(texts[["caption"]], path, feature, precision="float32")
        # A store that was kept from another sample has more rows, and in another order.
        store = embedstore.open(path)
        row_of = {caption: row for row, caption in enumerate(store.rows["caption"])}
        return store[feature][[row_of[caption] for caption in texts["caption"]]]

    rows = read_captions(Path(data))
    texts, screen = texts_of(rows), screen_state(rows)
    shipped_judge(*fast_state(texts), screen, rows).save(FILES["fast"])
    if only != "fast":
        Path(stores).mkdir(parents=True, exist_ok=True)
        if not COCO_JUDGE.exists():
            train_coco_judge(Path(data, "coco", "captions.csv"), Path(stores, "captioners.zarr"))
        shipped_judge(*heavy_state(texts, embedded), screen, rows).save(FILES["shipped"])


def screen_state(rows: pd.DataFrame) -> State:
    """The entries by which both judges decide some captions without scoring them."""
    # Long captions, and those with letters that English lacks, often quote other languages.
    short = rows["caption"][(rows["use"] == "ship") & (rows["words"] < LONG)].tolist()
    return english_state(filter(str.isascii, short)) | {"boilerplate": PHRASES}


def shipped_judge(model: State, figures: dict[str, Any], screen: State, rows: pd.DataFrame) -> SavedJudge:
    """A judge, with the record of the ``rows`` that it learned from."""
    rows = rows[rows["use"] == "ship"]
    record = {
        "n_rows": len(rows),
        "n_groups": rows["writer"].nunique(),
        "group": "writer",
        "classes": rows["label"].value_counts().sort_index().to_dict(),
        "sources": rows["writer"].value_counts().sort_index().to_dict(),
        "target": "label",
        "seed": 0,
        **figures,
        "approximate": False,
        "converged": True,
        "notes": ["Those figures are on writers that it never saw, and mostly on single sentences."],
        "embedstore": embedstore.__version__,
    }
    classes = {"classes": ["human", "machine"], "positive": "machine", "threshold": 0.5}
    return SavedJudge({**classes, "training": record, **model, **screen})


if __name__ == "__main__":
    rebuild(*sys.argv[1:])
