"""A ``fast`` judge on raw captions: no table, no encoder, and no library slower to import than NumPy."""

import os
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from embedstore._arrays.lazy import sized_slices
from embedstore._arrays.threads import cpu_count, map_ahead
from embedstore.text._words import Words, split_words, sums_by_caption, with_punctuation

from ..classifiers._ngrams import NgramWeights, stored_words
from ._decisions import BOILERPLATE_LOG_ODDS, NO_WORDS, Assessment, Rescore, log_odds_of
from ._declining import EnglishScreen, without_markers
from ._inputs import JudgedRows
from ._lengths import LengthCalibration

# Enough to make each NumPy call worth its overhead, and few enough that a thread's arrays stay near its cache.
_CHARACTERS_AT_ONCE = 1 << 19
_USUAL_LENGTH = 1000  # of the feature `words`


class FastScorer:
    """Scores captions of any length by their n-grams. It keeps nothing between calls, so threads can share it."""

    def __init__(self, state: Mapping[str, Any]) -> None:
        self._screen = EnglishScreen(state) if "english/ids" in state else None
        self._weights = NgramWeights.restored(state, "judge/")
        self._reads_punctuation = state.get("punctuation", False)
        self._length = state["recipe"]["parts"][0]["identity"]["length"]
        self._by_length = LengthCalibration(state) if "lengths/knots" in state else None
        if not self._by_length:
            from ..classifiers._base import section
            from ..training._calibration import Calibration  # only a judge that `train` made waits for SciPy

            self._calibration = Calibration(**section("calibration", state))

    def assess(self, rows: JudgedRows, rescore: Rescore) -> Assessment:
        if rows.captions is None:
            [X] = rows.values(np.arange(rows.n_rows), None)
            return Assessment.joined([self._of_ids(ids, counts, counts) for ids, counts in stored_words(X)])
        pieces, work = _pieces(rows.captions), partial(self._of_captions, rescore)
        threads = _threads() if len(pieces) > 1 else 1
        return Assessment.joined(list(map(work, pieces) if threads == 1 else map_ahead(work, pieces, threads)))

    def word_effects(
        self, rows: JudgedRows, numbers: np.ndarray, captions: list[str]
    ) -> Iterator[tuple[list[str], np.ndarray]]:
        """Each caption's words as it spaces them, and their exact shares of its log-odds."""
        for piece in _pieces(without_markers(captions) if self._screen else captions):
            spaced = [caption.split() for caption in piece]
            words = split_words(piece)
            ids, counts, sizes = self._tokens(words)
            slopes = np.repeat(self._slopes(self._weights.scores(ids, counts), words.counts), counts, axis=0)
            effects = sums_by_caption((self._weights.shares(ids, counts) * slopes).sum(axis=1), sizes)
            if self._screen:
                # Boilerplate alone decides, and its last word stands for it.
                stock, lasts = self._screen.stock_phrases(words)
                effects[np.isin(np.repeat(np.arange(len(piece)), words.counts), stock)] = 0
                np.add.at(effects, lasts, BOILERPLATE_LOG_ODDS / np.bincount(stock)[stock])
            # "close-up" is one word to a reader and two to the judge.
            effects = sums_by_caption(effects, split_words([word for own in spaced for word in own]).counts)
            yield from zip(spaced, np.split(effects, np.cumsum([len(own) for own in spaced])[:-1]), strict=True)

    def _of_captions(self, rescore: Rescore, captions: Sequence[str]) -> Assessment:
        words = split_words(without_markers(captions) if self._screen else captions)
        ids, counts, _ = self._tokens(words)
        found = self._of_ids(ids, counts, words.counts)
        found = found.screened(self._screen.reasons(words)) if self._screen else found
        return rescore(words, found) if rescore else found

    def _tokens(self, words: Words) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The ids that the judge weighs, each caption's number of them, and each word's."""
        if self._reads_punctuation:
            return with_punctuation(words)
        # The usual length only bounds a store's rows. Any other was chosen, and is what the judge learned from.
        if self._length == _USUAL_LENGTH:
            return words.ids, words.counts, np.ones_like(words.ids)
        read = np.arange(len(words.ids)) - np.repeat(words.counts.cumsum() - words.counts, words.counts) < self._length
        return words.ids[read], np.minimum(words.counts, self._length), read.astype(np.intp)

    def _of_ids(self, ids: np.ndarray, counts: np.ndarray, lengths: np.ndarray) -> Assessment:
        found = Assessment.of(self._logits(self._weights.scores(ids, counts), lengths), lengths)
        return found if counts.all() else found.screened((counts == 0).astype(np.uint8) * np.uint8(NO_WORDS))

    def _logits(self, scores: np.ndarray, counts: np.ndarray) -> np.ndarray:
        if self._by_length:
            return self._by_length.logits(scores, counts)
        return self._calibration.logits(scores[:, 0] if scores.shape[1] == 1 else scores)

    def _slopes(self, scores: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """What a unit of each score adds to each caption's log-odds. Only the score that decides adds anything."""
        rows, slopes = np.arange(len(scores)), np.zeros(scores.shape)
        if self._by_length:
            own, offsets = self._by_length.lines(counts)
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


def _pieces(captions: Sequence[str]) -> list[Sequence[str]]:
    lengths = np.fromiter(map(len, captions), np.int64, len(captions))
    return [captions[rows] for rows in sized_slices(lengths, _CHARACTERS_AT_ONCE)]


def _threads() -> int:
    """One for each core, unless the process is one of many and has been told to use fewer."""
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return min(cpu_count(), int(limit)) if limit.isdecimal() and int(limit) else cpu_count()
