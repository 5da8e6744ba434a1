"""A ``fast`` judge on raw captions: no table, no encoder, and no library slower to import than NumPy."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from embedstore._arrays.lazy import LazyFeature
from embedstore._arrays.threads import cpu_count, map_ahead
from embedstore.text._words import WORD_IDS, split_words, sums_by_caption

from ..classifiers._ngrams import NgramWeights, stored_words
from ._decisions import NO_WORDS, Assessment
from ._lengths import LengthCalibration
from ._scorer import Scorer, log_odds_of

if TYPE_CHECKING:
    import pandas as pd

    from embedstore import Store
    from embedstore.photos._photos import Folders
    from embedstore.table._table import Table

    from ..training._calibration import Calibration

# Enough to make each NumPy call worth its overhead, and few enough that a thread's arrays stay near its cache.
_CHARACTERS_AT_ONCE = 1 << 19
_MOST_CAPTIONS_AT_ONCE = 1 << 13


class FastScorer(Scorer):
    """Scores captions of any length by their n-grams. It keeps nothing between calls, so threads can share it."""

    runs_models, chunk_rows = False, 1 << 16

    def __init__(self, state: Mapping[str, Any]) -> None:
        super().__init__(state)
        self._weights = NgramWeights.restored(state, "judge/")
        self._calibration = _calibration(state)

    @staticmethod
    def suits(state: Mapping[str, Any]) -> bool:
        """Whether a judge is a ``fast`` one that was trained on the ids that ``split_words`` gives."""
        identities = [part["identity"].get("ids") for part in state["recipe"]["parts"]]
        return state["judge"] == "fast" and identities == [WORD_IDS] and len(state["recipe"]["sides"]) == 1

    def assess_stored(self, store: Store, rows: slice | np.ndarray, own: pd.DataFrame) -> Assessment:
        if "caption" in own:
            return self.assess(own["caption"], None)
        return self._assess_values(self.recipe.read(store).take(rows))

    def word_effects(self, table: Table, images: Folders) -> Iterator[tuple[list[str], np.ndarray]]:
        """For each caption, its words as it spaces them, and each one's share of the log-odds."""
        captions = self._captions(table)
        for rows in _pieces(captions):
            spaced = [caption.split() for caption in captions[rows]]
            words = split_words(captions[rows])
            scores = self._weights.scores(words.ids, words.counts)
            slopes = np.repeat(self._slopes(scores, words.counts), words.counts, axis=0)
            effects = (self._weights.shares(words.ids, words.counts) * slopes).sum(axis=1)
            # "close-up" is one word to a reader and two to the judge.
            effects = sums_by_caption(effects, split_words([word for own in spaced for word in own]).counts)
            yield from zip(spaced, np.split(effects, np.cumsum([len(own) for own in spaced])[:-1]), strict=True)

    def _assess_captions(self, captions: list[str]) -> Assessment:
        pieces = [captions[rows] for rows in _pieces(captions)]
        alone = len(pieces) == 1 or _threads() == 1
        return Assessment.joined(
            list(map(self._of_piece, pieces) if alone else map_ahead(self._of_piece, pieces, _threads()))
        )

    def _assess_table(self, table: Table, images: Folders) -> Assessment:
        return self._assess_captions(self._captions(table))

    def _assess_values(self, X: LazyFeature) -> Assessment:
        return Assessment.joined([self._of_ids(ids, counts) for ids, counts in stored_words(X)])

    def _of_piece(self, captions: Sequence[str]) -> Assessment:
        words = split_words(captions)
        found = self._of_ids(words.ids, words.counts)
        return found.declining(self._screen.reasons(words)) if self._screen else found

    def _of_ids(self, ids: np.ndarray, counts: np.ndarray) -> Assessment:
        found = Assessment.of(self._logits(self._weights.scores(ids, counts), counts), counts)
        return found if counts.all() else found.declining((counts == 0).astype(np.uint8) * np.uint8(NO_WORDS))

    def _logits(self, scores: np.ndarray, counts: np.ndarray) -> np.ndarray:
        if isinstance(self._calibration, LengthCalibration):
            return self._calibration.logits(scores, counts)
        return self._calibration.logits(scores[:, 0] if scores.shape[1] == 1 else scores)

    def _slopes(self, scores: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """What a unit of each score adds to each caption's log-odds. Only the score that decides adds anything."""
        rows, slopes = np.arange(len(scores)), np.zeros(scores.shape)
        if isinstance(self._calibration, LengthCalibration):
            own, offsets = self._calibration.lines(counts)
            deciding = (own * scores + offsets).argmax(axis=1)
            slopes[rows, deciding] = own[rows, deciding]
            return slopes
        # A trained judge's calibration is curved, so this is its mean slope from no words to these.
        deciding = scores.argmax(axis=1)
        without = scores.copy()
        without[rows, deciding] = self._weights.intercepts[deciding]
        chosen = deciding if scores.shape[1] > 1 else deciding + 1
        rise = log_odds_of(self._logits(scores, counts), chosen) - log_odds_of(self._logits(without, counts), chosen)
        run = (scores - without)[rows, deciding]
        slopes[rows, deciding] = rise / np.where(run == 0, 1, run)
        return slopes


def _calibration(state: Mapping[str, Any]) -> LengthCalibration | Calibration:
    if "lengths/knots" in state:
        return LengthCalibration.restored(state)
    from ..classifiers._base import section
    from ..training._calibration import Calibration  # only a judge that `train` made waits for SciPy

    return Calibration.restored(section("calibration", state))


def _pieces(captions: Sequence[str]) -> Iterator[slice]:
    """Runs of captions with about ``_CHARACTERS_AT_ONCE`` characters each, going by a sample of every run."""
    start = 0
    while True:
        sample = captions[start : start + _MOST_CAPTIONS_AT_ONCE : 64]
        mean_length = sum(map(len, sample)) // max(len(sample), 1)
        size = min(_CHARACTERS_AT_ONCE // (mean_length + 1) + 1, _MOST_CAPTIONS_AT_ONCE)
        yield slice(start, start + size)
        if (start := start + size) >= len(captions):
            return


def _threads() -> int:
    """One for each core, unless the process is one of many and has been told to use fewer."""
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return min(cpu_count(), int(limit)) if limit.isdecimal() and int(limit) else cpu_count()
