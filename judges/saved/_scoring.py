"""Scoring rows by their feature's values, and explaining a verdict by leaving out each word."""

from collections.abc import Iterator

import numpy as np

from embedstore._arrays.lazy import LazyFeature, row_slices, sized_slices
from embedstore._arrays.products import project
from embedstore.text._captions import normalise
from embedstore.text._words import split_words

from ..classifiers._base import Estimator, State
from ..training._pipeline import Pipeline
from ._decisions import BOILERPLATE, JUDGED, NO_WORDS, Assessment, Rescore, log_odds_of
from ._declining import EnglishScreen, without_markers
from ._inputs import JudgedRows
from ._lengths import LengthCalibration

_SCREENED_AT_ONCE = 4096
_MOST_WORDS = 200  # the work of an explanation grows with the square of a caption's length
_CHARACTERS_AT_ONCE = 1 << 20


class FeatureScorer:
    """Scores a feature's values. A row that is declined is never encoded."""

    def __init__(self, state: State, n_columns: int, classifier: Estimator | None) -> None:
        self._screen = EnglishScreen(state) if "english/ids" in state else None
        self._n_classes, self._competing = len(state["classes"]), state["classes"] and not state.get("multilabel")
        self._state, self._by_length = state, LengthCalibration(state) if "lengths/knots" in state else None
        if not self._by_length:
            self._pipeline = Pipeline.restored(state, n_columns, state["classes"], classifier)

    def assess(self, rows: JudgedRows, rescore: Rescore) -> Assessment:
        if rows.captions is None:
            return self._assess(rows, np.arange(rows.n_rows), None)
        captions = without_markers(rows.captions) if self._screen else rows.captions
        found, reasons = Assessment.of(np.zeros((rows.n_rows, self._n_classes or 1))), self._reasons(captions)
        if len(judged := np.flatnonzero(reasons == JUDGED)):
            own = self._assess(rows, judged, [captions[row] for row in judged])
            found.logits[judged], found.words[judged] = own.logits, own.words
        found = found.screened(reasons)
        return rescore(split_words(captions), found) if rescore else found

    def word_effects(
        self, rows: JudgedRows, numbers: np.ndarray, captions: list[str]
    ) -> Iterator[tuple[list[str], np.ndarray]]:
        """For the rows of these numbers and captions, the words as each spaces them, and their effects."""
        captions = without_markers(captions) if self._screen else captions
        spaced = [caption.split() for caption in captions]
        counts = np.array([min(len(words), _MOST_WORDS) + 1 for words in spaced])
        for batch in sized_slices(counts * [len(caption) for caption in captions], _CHARACTERS_AT_ONCE):
            texts = []  # each caption, followed by the caption without each of its words
            for caption, words, count in zip(captions[batch], spaced[batch], counts[batch], strict=True):
                texts += [caption, *(" ".join(words[:place] + words[place + 1 :]) for place in range(count - 1))]
            found, reasons = self._assess(rows, np.repeat(numbers[batch], counts[batch]), texts), self._reasons(texts)
            logits = found.screened(np.where(reasons == BOILERPLATE, BOILERPLATE, JUDGED)).logits
            if self._n_classes:
                logits[reasons == NO_WORDS] = 0  # without its only word, a caption is at even odds
            for words, own in zip(spaced[batch], np.split(logits, counts[batch].cumsum()[:-1]), strict=True):
                chosen = 1 if self._competing and self._n_classes == 2 else own[0].argmax()
                odds = log_odds_of(own, chosen) if self._competing else own[:, chosen]
                yield words[:_MOST_WORDS], odds[0] - odds[1:]

    def _assess(self, rows: JudgedRows, numbers: np.ndarray, captions: list[str] | None) -> Assessment:
        return Assessment.joined([self._of_values(X) for X in rows.values(numbers, captions)])

    def _of_values(self, X: LazyFeature) -> Assessment:
        if not self._by_length:
            return Assessment.of(self._pipeline.logits(X))
        # The heavy shipped judge has linear scores, calibrated by length. One column is the logarithm of the
        # caption's number of tokens, so an array is judged just as its captions are.
        state = self._state
        outputs = project(X, np.vstack([state["judge/axes"], np.eye(1, X.n_columns, state["lengths/column"])]))
        words = np.rint(np.exp(outputs[:, -1].clip(0, 20)) / state["lengths/tokens_per_word"]).astype(np.int64)
        return Assessment.of(self._by_length.logits(outputs[:, :-1] + state["judge/intercepts"], words), words)

    def _reasons(self, captions: list[str]) -> np.ndarray:
        if not self._screen:
            return np.array([JUDGED if normalise(caption) else NO_WORDS for caption in captions], np.uint8)
        pieces = row_slices(len(captions), _SCREENED_AT_ONCE)
        return np.concatenate([self._screen.reasons(split_words(captions[piece])) for piece in pieces])
