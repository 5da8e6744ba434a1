"""Judging rows by a feature that is encoded for them or found in a store, and explaining a verdict word by word."""

import warnings
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from embedstore import Store
from embedstore._arrays.lazy import LazyFeature
from embedstore._arrays.products import project
from embedstore._recipe import RecipeEncoder
from embedstore.photos._photos import Folders
from embedstore.table._table import Table, as_text
from embedstore.text._captions import normalise
from embedstore.text._words import split_words

from ..classifiers._base import Estimator
from ..training._pipeline import Pipeline
from ._decisions import JUDGED, NO_WORDS, Assessment
from ._lengths import LengthCalibration
from ._scorer import Scorer, caption_table, log_odds_of

_VALUES_AT_ONCE = 1 << 25  # encoded, and dense
_MOST_ROWS_AT_ONCE = 4096
_WORKSPACE = 64 << 20
_MOST_WORDS = 200  # the work of an explanation grows with the square of a caption's length
_CHARACTERS_AT_ONCE = 1 << 20


class FeatureScorer(Scorer):
    """Scores a feature's values. A row that is declined is never encoded."""

    runs_models = True

    def __init__(self, state: Mapping[str, Any], device: str, classifier: Estimator | None) -> None:
        super().__init__(state)
        self._device = device
        self.chunk_rows = min(max(1, _VALUES_AT_ONCE // self.recipe.n_encoded_columns), _MOST_ROWS_AT_ONCE)
        if "lengths/knots" in state:
            self._model = LinearByLength(state).assess
        else:
            pipeline = Pipeline.restored(dict(state), self.recipe.n_columns, state["classes"], classifier)
            self._model = lambda X: Assessment.of(pipeline.logits(X))

    def assess_stored(self, store: Store, rows: slice | np.ndarray, own: pd.DataFrame) -> Assessment:
        return self._model(self.recipe.read(store).take(rows)).declining(self._reasons(own))

    def word_effects(self, table: Table, images: Folders) -> Iterator[tuple[list[str], np.ndarray]]:
        """Each word is left out in turn."""
        captions, n_classes = self._captions(table), len(self._state["classes"])
        sizes = np.array([len(caption) * min(len(caption.split()), _MOST_WORDS) for caption in captions])
        batches = np.cumsum(sizes) // _CHARACTERS_AT_ONCE
        for rows in np.split(np.arange(len(captions)), np.flatnonzero(np.diff(batches)) + 1):
            variants = [_variants(captions[row]) for row in rows]
            counts = [len(texts) for texts in variants]
            batch = _rows_of(table, np.repeat(rows, counts))
            batch.rows["caption"] = [text for texts in variants for text in texts]
            logits = self._encoded(batch, images).logits
            if n_classes:
                logits[_blank(batch.rows)] = 0  # without its only word, a caption is at even odds
            for row, own in zip(rows, np.split(logits, np.cumsum(counts)[:-1]), strict=True):
                odds = log_odds_of(own, 1 if n_classes == 2 else own[0].argmax()) if n_classes else own[:, 0]
                yield captions[row].split()[:_MOST_WORDS], odds[0] - odds[1:]

    def _assess_captions(self, captions: list[str]) -> Assessment:
        return self._assess_table(caption_table(captions), None)

    def _assess_table(self, table: Table, images: Folders) -> Assessment:
        found, reasons = self._unknown(len(table.rows)), self._reasons(table.rows)
        if len(judged := np.flatnonzero(reasons == JUDGED)):
            table = _rows_of(table, judged)
            found.logits[judged], found.words[judged], _ = self._encoded(table, images)
            self._warn_if_cut(table)
        return found.declining(reasons)

    def _assess_values(self, X: LazyFeature) -> Assessment:
        return self._model(X)

    def _encoded(self, table: Table, images: Folders) -> Assessment:
        """Encode and judge a table's captions and photos, a chunk at a time."""
        numbers = np.arange(len(table.rows))
        pieces = (_rows_of(table, numbers[start : start + self.chunk_rows]) for start in numbers[:: self.chunk_rows])
        return Assessment.joined([self._model(self._encode(piece, images)) for piece in pieces])

    @cached_property
    def _encode(self) -> RecipeEncoder:
        return self.recipe.encoder(self._device)

    def _warn_if_cut(self, table: Table) -> None:
        if "caption" in self.recipe.columns and len(rows := np.flatnonzero(self._encode.cut(self._captions(table)))):
            warnings.warn(
                f"{len(rows):,} of {len(table.rows):,} captions are too long for the judge's feature, and only their "
                f"start is read (the first: {table.where(rows[0])}).",
                stacklevel=2,
            )

    def _reasons(self, rows: pd.DataFrame) -> np.ndarray:
        """Each row's reason for being declined. A judge that reads no caption declines none."""
        if "caption" not in rows or "caption" not in self.recipe.columns:
            return np.full(len(rows), JUDGED, np.uint8)
        if not self._screen:
            return np.where(_blank(rows), NO_WORDS, JUDGED).astype(np.uint8)
        captions, step = as_text(rows["caption"]).tolist(), _MOST_ROWS_AT_ONCE
        pieces = (split_words(captions[start : start + step]) for start in range(0, len(captions), step))
        return np.concatenate([self._screen.reasons(words) for words in pieces])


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
        outputs = project(X, np.vstack([self._axes, self._length_axis]), _WORKSPACE)
        words = np.rint(np.exp(outputs[:, -1].clip(0, 20)) / self._tokens_per_word).astype(np.int64)
        return Assessment.of(self._calibration.logits(outputs[:, :-1] + self._intercepts, words), words)


def _rows_of(table: Table, numbers: np.ndarray) -> Table:
    """A table of these rows, which still know their files and lines."""
    rows = table.rows.iloc[numbers].reset_index(drop=True)
    return replace(table, rows=rows, origins=table.origins[numbers], lines=table.lines[numbers], files=())


def _blank(rows: pd.DataFrame) -> np.ndarray:
    return np.array([not normalise(caption) for caption in as_text(rows["caption"])], bool)


def _variants(caption: str) -> list[str]:
    """The caption itself, followed by the caption without each of its words."""
    words = caption.split()
    return [caption, *(" ".join(words[:place] + words[place + 1 :]) for place in range(min(len(words), _MOST_WORDS)))]
