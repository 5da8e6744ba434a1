"""Scoring rows by their feature's values, and explaining a verdict by leaving out each word."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from embedstore._arrays.lazy import LazyFeature, row_slices
from embedstore._arrays.products import project
from embedstore.text._captions import normalise
from embedstore.text._words import split_words

from ..classifiers._base import Estimator, State
from ..training._pipeline import Pipeline
from ._boilerplate import without_markers
from ._decisions import BOILERPLATE, JUDGED, NO_WORDS, Assessment, log_odds_of
from ._declining import EnglishScreen
from ._inputs import JudgedRows
from ._lengths import LengthCalibration

_SCREENED_AT_ONCE = 4096
_MOST_WORDS = 200  # the work of an explanation grows with the square of a caption's length
_CHARACTERS_AT_ONCE = 1 << 20


class FeatureScorer:
    """Scores a feature's values. A row that is declined is never encoded."""

    runs_models = True

    def __init__(self, state: State, n_columns: int, classifier: Estimator | None) -> None:
        self._screen, self._n_classes = EnglishScreen.restored(state), len(state["classes"])
        self._competing = self._n_classes and not state.get("multilabel")
        if "lengths/knots" in state:
            self._model = LinearByLength(state).assess
        else:
            pipeline = Pipeline.restored(state, n_columns, state["classes"], classifier)
            self._model = lambda X: Assessment.of(pipeline.logits(X))

    def assess(self, rows: JudgedRows) -> Assessment:
        if rows.captions is None:
            return self._assess(rows, np.arange(rows.n_rows), None)
        captions = without_markers(rows.captions) if self._screen else rows.captions
        found, reasons = Assessment.blank(rows.n_rows, self._n_classes), self._reasons(captions)
        if len(judged := np.flatnonzero(reasons == JUDGED)):
            own = self._assess(rows, judged, [captions[row] for row in judged])
            found.logits[judged], found.words[judged] = own.logits, own.words
        found = found.screened(reasons)
        return rows.rescore(split_words(captions), found) if rows.rescore else found

    def word_effects(
        self, rows: JudgedRows, numbers: np.ndarray, captions: list[str]
    ) -> Iterator[tuple[list[str], np.ndarray]]:
        sizes = np.array([len(caption) * min(len(caption.split()), _MOST_WORDS) for caption in captions])
        batches = np.cumsum(sizes) // _CHARACTERS_AT_ONCE
        for batch in np.split(np.arange(len(captions)), np.flatnonzero(np.diff(batches)) + 1):
            variants = [_variants(captions[row]) for row in batch]
            counts, texts = [len(own) for own in variants], [text for own in variants for text in own]
            found, reasons = self._assess(rows, np.repeat(numbers[batch], counts), texts), self._reasons(texts)
            logits = found.screened(np.where(reasons == BOILERPLATE, BOILERPLATE, JUDGED)).logits
            if self._n_classes:
                logits[reasons == NO_WORDS] = 0  # without its only word, a caption is at even odds
            for row, own in zip(batch, np.split(logits, np.cumsum(counts)[:-1]), strict=True):
                likeliest = own[0].argmax()
                odds = (
                    log_odds_of(own, 1 if self._n_classes == 2 else likeliest) if self._competing else own[:, likeliest]
                )
                yield captions[row].split()[:_MOST_WORDS], odds[0] - odds[1:]

    def _assess(self, rows: JudgedRows, numbers: np.ndarray, captions: list[str] | None) -> Assessment:
        return Assessment.joined([self._model(X) for X in rows.values(numbers, captions)])

    def _reasons(self, captions: list[str]) -> np.ndarray:
        if not self._screen:
            return np.array([JUDGED if normalise(caption) else NO_WORDS for caption in captions], np.uint8)
        pieces = row_slices(len(captions), _SCREENED_AT_ONCE)
        return np.concatenate([self._screen.reasons(split_words(captions[piece])) for piece in pieces])


class LinearByLength:
    """The heavy shipped judge's model: linear scores of a feature, calibrated by a length that one column gives.

    That column is the logarithm of the caption's number of tokens, so an array is judged just as its captions are.
    """

    def __init__(self, state: Mapping[str, Any]) -> None:
        self._axes, self._intercepts = state["judge/axes"], state["judge/intercepts"]
        self._calibration = LengthCalibration.restored(state)
        self._tokens_per_word = state["lengths/tokens_per_word"]
        self._length_axis = np.eye(1, self._axes.shape[1], state["lengths/column"])

    def assess(self, X: LazyFeature) -> Assessment:
        outputs = project(X, np.vstack([self._axes, self._length_axis]))
        words = np.rint(np.exp(outputs[:, -1].clip(0, 20)) / self._tokens_per_word).astype(np.int64)
        return Assessment.of(self._calibration.logits(outputs[:, :-1] + self._intercepts, words), words)


def _variants(caption: str) -> list[str]:
    """The caption itself, followed by the caption without each of its words."""
    words = caption.split()
    return [caption, *(" ".join(words[:place] + words[place + 1 :]) for place in range(min(len(words), _MOST_WORDS)))]
