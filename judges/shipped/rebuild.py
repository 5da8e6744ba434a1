"""Rebuilding the shipped judges: ``python -m judges.shipped.rebuild DATA STORES [fast]``.

``DATA`` holds coco/captions.csv and modern/captions.parquet. ``STORES`` keeps what the default judge needs embedded,
which takes about an hour of one core the first time. With ``fast``, only that judge is built, in a minute or two.

Each judge has two linear scores: one for chat models against all people, and one for captioners against COCO's
annotators on the same photos. Both are calibrated on writers that were left out of training.
"""

import sys
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from embedstore.recipe import Part, Recipe
from embedstore.table.captions import NORMALISATION
from embedstore.table.words import WORD_IDS, split_words

from ..classifiers.base import State, nested
from ..classifiers.fast import NgramCounts
from ..classifiers.ngrams import NgramWeights
from ..saved.judge import SavedJudge
from . import FAST_PATH
from ._captions import read_captions, training_texts
from ._english import english_state
from ._left_out import calibrated_state, left_out_scores

_MEMORY = 1 << 30


def fast_judge(texts: pd.DataFrame, english: State) -> SavedJudge:
    """The judge ``fast``, from the texts of ``training_texts``."""
    # COCO's annotators cannot be left out of the captioner score. It trains on some, and is calibrated on others.
    always = (texts["set"] == "coco_val_human").to_numpy()
    scored = texts[~always]

    def scores_without(left_out: np.ndarray) -> np.ndarray:
        others = ~texts["writer"].isin(scored["writer"][left_out]).to_numpy()
        words = split_words(scored["caption"][left_out].tolist())
        return _ngram_weights(texts[others], texts[others | always]).scores(words.ids, words.counts)

    lengths = split_words(scored["caption"].tolist()).counts
    calibration, figures = calibrated_state(scored, left_out_scores(scored, scores_without), lengths)
    identity = {"feature": "words", "ids": WORD_IDS, "length": 1000, "normalisation": NORMALISATION}
    recipe = Recipe("words", ["words"], [Part("words", [1000], identity)])
    model = {"judge": "fast", **nested("judge", _ngram_weights(texts, texts).state())}
    return _judge(recipe, model | calibration | english, texts, figures)


def _ngram_weights(chat_texts: pd.DataFrame, captioner_texts: pd.DataFrame) -> NgramWeights:
    chat = chat_texts[chat_texts["kind"] != "captioner"]
    captioner = captioner_texts[(captioner_texts["kind"] == "captioner") | (captioner_texts["writer"] == "coco_human")]
    tables = [_ngram_score(chat, C=0.5), _ngram_score(captioner, C=0.15)]
    slots = np.union1d(*(table.slots for table in tables))
    weights = np.zeros((len(slots), len(tables)))
    for column, table in zip(weights.T, tables, strict=True):
        column[np.searchsorted(slots, table.slots)] = table.weights[:, 0]
    return NgramWeights(slots, weights, np.concatenate([table.intercepts for table in tables]))


def _ngram_score(texts: pd.DataFrame, C: float) -> NgramWeights:
    words = split_words(texts["caption"].tolist())
    counts = NgramCounts([(words.ids, words.counts)], _MEMORY)
    # Targets short of 0 and 1 keep a few telling words from being all that it learns.
    solution, _ = counts.fit(np.where(texts["kind"] == "human", 0.05, 0.95), _training_weights(texts), C, 300)
    return counts.weights([solution])


def _training_weights(texts: pd.DataFrame) -> np.ndarray:
    """Weights of mean 1, by which people and machines count the same among long texts and among short ones.

    A writer counts as the root of its number of texts, so that no model family or data set decides alone.
    """
    long = texts["form"] == "long"
    weights = texts.groupby(["kind", "writer", "form"])["kind"].transform("size") ** -0.5
    weights *= np.where(long, 0.5, 1) / weights.groupby([texts["kind"], long]).transform("sum")
    return (weights / weights.mean()).to_numpy()


def _judge(recipe: Recipe, model: State, texts: pd.DataFrame, figures: dict[str, Any]) -> SavedJudge:
    labels = np.where(texts["kind"] == "human", "human", "machine")
    record = {
        "n_rows": len(texts),
        "n_groups": texts["writer"].nunique(),
        "group": "writer",
        "classes": {name: int((labels == name).sum()) for name in ("human", "machine")},
        "sources": texts["writer"].value_counts().sort_index().to_dict(),
        "target": "label",
        "seed": 0,
        **figures,
        "approximate": False,
        "converged": True,
        "notes": ["Most of those rows are single sentences. It does far better on long captions."],
        "embedstore": version("embedstore"),
    }
    classes = {"classes": ["human", "machine"], "threshold": 0.5}
    return SavedJudge({"recipe": recipe.to_json(), **classes, "training": record, **model})


def rebuild(data: str, stores: str, only: str | None = None) -> None:
    """Build the judges, and write them into the package."""
    rows = read_captions(Path(data))
    texts, english = training_texts(rows), english_state(rows["caption"][rows["use"] == "ship"])
    judge = fast_judge(texts[(texts["form"] != "later") | (texts["depth"] < 30)], english)
    judge.save(FAST_PATH)
    print(judge)


if __name__ == "__main__":
    rebuild(*sys.argv[1:])
