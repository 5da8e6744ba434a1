"""The scores of the judge ``fast``: one for chat models and one for captioners, each the sum of two regressions.

The first weighs each n-gram. The second sees only how many other writers' texts have each word and each pair of
words. Machines keep to common ones, whatever the subject, so this carries over to subjects that the first never met.
"""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression

from embedstore._recipe import Part, Recipe
from embedstore.text._captions import NORMALISATION
from embedstore.text._words import WORD_IDS, split_words, with_punctuation
from judges.classifiers._base import State, nested
from judges.classifiers._fast import NgramCounts
from judges.classifiers._ngrams import N_KINDS, N_SLOTS, PART_STARTS, REPEAT, NgramWeights, distinct_slots
from judges.saved._lengths import LengthCalibration

from .captions import rivals, training_weights
from .left_out import Role, calibration, error_state, left_out_scores, rounded

KINDS = ("chat", "captioner")
_ROLES = [Role(0, "chat", False, 0.3), Role(0, "chat", True, 0.7), Role(1, "captioner", False, 0.28)]
# What each regression adds to each kind's score: first those on n-grams, then those on how common they are.
_MIX = np.array([[1, 0], [0, 1], [0.7, 0], [0, 1.5]])
# The least counts of the classes of commonness. A rarer n-gram is left out of the file, which keeps it small.
_COMMONNESS = np.array([6, 20, 100, 1000])
_N_CLASSES = len(_COMMONNESS) + 1
_COUNTED_KINDS = 2  # of n-gram: words, and pairs of words
_RARITY_POWERS = {"chat": 3, "captioner": 2}
_SAFE_SETS = 0.85  # the share of sets for which `max_fpr` holds; at 0.9, a quarter fewer short captions are caught
_MEMORY = 1 << 31


def fast_state(texts: pd.DataFrame) -> tuple[State, dict[str, Any]]:
    """The entries of the judge's state, and those of its training record."""

    def scores_of(learned: np.ndarray, scored: np.ndarray) -> np.ndarray:
        tables.append(regressions(texts[learned]))
        return tables[-1].scores(*_tokens(texts[scored])) @ _MIX

    tables: list[NgramWeights] = []
    scores = left_out_scores(texts, scores_of)
    texts = texts.assign(words=split_words(texts["caption"].tolist()).counts)
    lines = calibration(texts, scores, _ROLES)
    errors, record = error_state(
        texts, LengthCalibration(lines).logits(scores, texts["words"].to_numpy())[:, 1], _SAFE_SETS
    )

    whole = tables[-1]  # which scored the texts for measuring, and so learned from all the others
    table = NgramWeights(whole.slots, rounded(whole.weights @ _MIX), whole.intercepts @ _MIX, whole.unlisted @ _MIX)
    identity = {"feature": "words", "ids": WORD_IDS, "length": 1000, "normalisation": NORMALISATION}
    recipe = Recipe("words", ["words"], [Part("words", [1000], identity)])
    model = {"recipe": recipe.to_json(), "judge": "fast", "punctuation": True, **nested("judge", table.state())}
    return model | lines | errors, record


def regressions(texts: pd.DataFrame) -> NgramWeights:
    """A table of four scores, in the order of the rows of ``_MIX``."""
    counts, features = _commonness(texts)
    slots = np.flatnonzero(counts[:REPEAT] >= _COMMONNESS[0])
    slot_kinds = PART_STARTS.searchsorted(slots, "right") - 1
    weights, intercepts, unlisted = np.zeros((len(slots), 4)), np.zeros(4), np.zeros((N_KINDS, 4))
    for column, kind in enumerate(KINDS):
        own = texts[rows := rivals(texts, kind)]
        machine, shares = (own["label"] == "machine").to_numpy(), training_weights(own)
        ngrams = NgramCounts([_tokens(own)], _MEMORY, _COMMONNESS[0], _RARITY_POWERS[kind], word_scale=1)
        table = ngrams.fit([machine], shares, 1, 300)[0]
        weights[slots.searchsorted(table.slots), column], intercepts[column] = table.weights[:, 0], table.intercepts[0]

        fitted = LogisticRegression(C=0.1, solver="newton-cholesky").fit(features[rows], machine, shares)
        by_class = np.zeros((N_KINDS, _N_CLASSES))
        by_class[:_COUNTED_KINDS] = fitted.coef_.reshape(_COUNTED_KINDS, -1)
        weights[:, 2 + column] = by_class[slot_kinds, _COMMONNESS.searchsorted(counts[slots], "right")]
        intercepts[2 + column], unlisted[:, 2 + column] = fitted.intercept_[0], by_class[:, 0]
    return NgramWeights(slots, weights, intercepts, unlisted)


def _commonness(texts: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """How many texts have each slot's n-gram; and each text's number of n-grams in each class, over its root length.

    A text's classes go by the counts among the other writers, as they will for a writer that is new.
    """
    slots, lengths = {}, {}
    for writer, own in texts.groupby("writer"):
        ids, lengths[writer] = _tokens(own)
        slots[writer] = distinct_slots(ids, lengths[writer])
    counts = np.bincount(np.concatenate(list(slots.values()), axis=1).reshape(-1), minlength=N_SLOTS)
    features = np.zeros((len(texts), _COUNTED_KINDS, _N_CLASSES))
    for writer, rows in texts.groupby("writer").indices.items():
        owners = np.repeat(rows, lengths[writer])
        for kind, own in enumerate(slots[writer][:_COUNTED_KINDS]):
            classes = _COMMONNESS.searchsorted(counts[own] - np.bincount(own)[own], "right")
            np.add.at(features[:, kind], (owners[own != REPEAT], classes[own != REPEAT]), 1)
        features[rows] /= np.sqrt(np.maximum(lengths[writer], 1))[:, None, None]
    return counts, features.reshape(len(texts), -1)


def _tokens(texts: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    return with_punctuation(split_words(texts["caption"].tolist()))[:2]
