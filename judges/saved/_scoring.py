"""Judging tables, stores and a feature's values, by the judge's recipe; and explaining a verdict word by word."""

import os
import re
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from embedstore import InputError, Store
from embedstore._arrays.lazy import LazyFeature, as_lazy
from embedstore._arrays.products import project
from embedstore._recipe import Recipe, RecipeEncoder
from embedstore.photos._photos import Folders
from embedstore.table._reading import load_table
from embedstore.table._table import Table, as_text
from embedstore.text._captions import normalise
from embedstore.text._words import split_words

from ._decisions import JUDGED, NO_WORDS, Assessment
from ._declining import EnglishScreen
from ._fast import FastScorer, log_odds_of
from ._lengths import LengthCalibration

_VALUES_AT_ONCE = 1 << 25  # encoded, and dense
_MOST_ROWS_AT_ONCE = 4096
_FAST_ROWS_AT_ONCE = 1 << 16
_WORKSPACE = 64 << 20
_SLOW_WORDS = 12_000  # which the default judge's models read in about two minutes of one core
_MOST_WORDS = 200  # the work of an explanation grows with the square of a caption's length
_CHARACTERS_AT_ONCE = 1 << 20
_WORDS_SHOWN = 10
_SURROGATE = re.compile("[\ud800-\udfff]")


class Scorer:
    """Encodes rows, or finds their feature in a store, and has ``model`` assess the values.

    ``screen`` declines captions before they are encoded. A judge with a ``fast`` scorer needs no encoding.
    """

    def __init__(
        self,
        recipe: Recipe,
        model: Callable[[LazyFeature], Assessment],
        n_classes: int,
        device: str,
        screen: EnglishScreen | None = None,
        fast: FastScorer | None = None,
    ) -> None:
        self.recipe, self._model, self._n_classes, self._device = recipe, model, n_classes, device
        self._screen, self._fast, self._said_slow = screen, fast, False

    def assess(self, X: Any, images: Folders) -> Assessment:
        """Judge a Table, a DataFrame, a store, or the feature's values."""
        if isinstance(X, Store):
            return self.assess_stored(X, slice(None))
        if not isinstance(X, LazyFeature | pd.DataFrame | Table):
            if not np.ndim(values := np.asarray(X)):
                raise InputError(f"Give captions in a list, a DataFrame, a store or an array; not {type(X).__name__}.")
            X = values
        if not len(X.rows if isinstance(X, Table) else X):
            return self._unknown(0)
        if isinstance(X, Table) or (isinstance(X, pd.DataFrame) and not _holds_values(X)):
            return self._assess_table(load_table(X, check_labels=False), images)
        return self._model(self._checked(as_lazy(X)))

    def assess_stored(self, store: Store, rows: slice | np.ndarray, own: pd.DataFrame | None = None) -> Assessment:
        """Judge some rows of a store. ``own`` is their columns, if these have been read already."""
        own = store.rows.iloc[rows] if own is None else own
        if self._fast and "caption" in own:
            return self._fast.assess(as_text(own["caption"]).tolist())
        found = self._model(self.recipe.read(store).take(rows))
        return found.declining(self._reasons(own)) if "caption" in own else found

    @cached_property
    def chunk_rows(self) -> int:
        """How many rows to judge at once."""
        if self._fast:
            return _FAST_ROWS_AT_ONCE
        return min(max(1, _VALUES_AT_ONCE // self.recipe.n_encoded_columns), _MOST_ROWS_AT_ONCE)

    def word_effects(self, table: Table, images: Folders) -> Iterator[tuple[list[str], np.ndarray]]:
        """For each row, its words and their effects. Each word is left out in turn, unless the judge is ``fast``."""
        self.require_words()
        captions = self._captions(table)
        if self._fast:
            yield from self._fast.word_effects(captions)
            return
        sizes = np.array([len(caption) * min(len(caption.split()), _MOST_WORDS) for caption in captions])
        batches = np.cumsum(sizes) // _CHARACTERS_AT_ONCE
        for rows in np.split(np.arange(len(captions)), np.flatnonzero(np.diff(batches)) + 1):
            variants = [_variants(captions[row]) for row in rows]
            counts = [len(texts) for texts in variants]
            batch = _rows_of(table, np.repeat(rows, counts))
            batch.rows["caption"] = [text for texts in variants for text in texts]
            logits = self._encoded(batch, images).logits
            numeric = self._n_classes == 1  # the one column is the number predicted
            if not numeric:
                logits[_blank(batch.rows)] = 0  # without its only word, a caption is at even odds
            for row, own in zip(rows, np.split(logits, np.cumsum(counts)[:-1]), strict=True):
                odds = own[:, 0] if numeric else log_odds_of(own, 1 if self._n_classes == 2 else own[0].argmax())
                yield captions[row].split()[:_MOST_WORDS], odds[0] - odds[1:]

    def explanations(self, table: Table, images: Folders, found: Assessment) -> np.ndarray:
        """A cell for each row, with its strongest words as in ``sitting +1.20; a -0.41``. A declined row's is empty."""
        cells, judged = np.full(len(table.rows), "", object), np.flatnonzero(found.reasons == JUDGED)
        if len(judged):
            cells[judged] = [_strongest(*row) for row in self.word_effects(_rows_of(table, judged), images)]
        return cells

    def require_words(self) -> None:
        """Refuse to explain a judge that does not encode captions."""
        if not self.recipe.encodable:
            raise InputError(
                f"An explanation encodes each caption again, and '{self.recipe.feature}' cannot be computed here. "
                "Train on a feature that `embed` made, with `pca` in place of a stored projection."
            )
        if "caption" not in self.recipe.columns:
            raise InputError(f"'{self.recipe.feature}' reads no caption, so no word moves it. Use a text judge.")

    def _assess_table(self, table: Table, images: Folders) -> Assessment:
        if self._fast:
            return self._fast.assess(self._captions(table))
        if not self._screen:
            found = self._encoded(table, images)
            self._warn_if_cut(table)
            return found.declining(self._reasons(table.rows))
        table.require("caption", self.recipe.feature)
        found, reasons = self._unknown(len(table.rows)), self._reasons(table.rows)
        if len(judged := np.flatnonzero(reasons == JUDGED)):
            found.logits[judged], found.words[judged], _ = self._encoded(_rows_of(table, judged), images)
            self._warn_if_cut(_rows_of(table, judged))
        return found.declining(reasons)

    def _encoded(self, table: Table, images: Folders) -> Assessment:
        """Encode and judge a table's captions and photos, a chunk at a time."""
        numbers = np.arange(len(table.rows))
        pieces = (_rows_of(table, numbers[start : start + self.chunk_rows]) for start in numbers[:: self.chunk_rows])
        try:
            if self._screen:
                self._warn_if_slow(table)
            return Assessment.joined([self._model(self._encode(piece, images)) for piece in pieces])
        except InputError as error:
            if self._screen and "[embed]" in str(error):
                raise InputError(f"{error} Or use the judge 'fast', which needs neither torch nor models.") from None
            raise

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

    def _warn_if_slow(self, table: Table) -> None:
        words = sum(min(len(caption.split()), _MOST_WORDS) for caption in self._captions(table))
        if words > _SLOW_WORDS and self._device in ("auto", "cpu") and not self._said_slow:
            self._said_slow = True
            warnings.warn(
                "The default judge runs three language models, and without a GPU this will take minutes or more. "
                "The judge 'fast' reads the same captions in a moment, and needs no torch.",
                stacklevel=2,
            )

    def _captions(self, table: Table) -> list[str]:
        table.require("caption", self.recipe.feature)
        return as_text(table.rows["caption"]).tolist()

    def _reasons(self, rows: pd.DataFrame) -> np.ndarray:
        """Each row's reason for being declined. A judge that reads no caption declines none."""
        if self._screen:
            captions, step = as_text(rows["caption"]).tolist(), _MOST_ROWS_AT_ONCE
            pieces = (split_words(captions[start : start + step]) for start in range(0, len(captions), step))
            return np.concatenate([self._screen.reasons(words) for words in pieces])
        blank = _blank(rows) if "caption" in self.recipe.columns else np.zeros(len(rows), bool)
        return np.where(blank, NO_WORDS, JUDGED).astype(np.uint8)

    def _unknown(self, n_rows: int) -> Assessment:
        return Assessment.of(np.full((n_rows, self._n_classes), np.nan))

    def _checked(self, X: LazyFeature) -> LazyFeature:
        if X.ndim < 2 or X.n_columns != self.recipe.n_columns or X.dtype.kind not in "biuf":
            raise InputError(
                f"This judge takes captions, or rows of '{self.recipe.feature}', each {self.recipe.n_columns:,} "
                f"numbers before any PCA; but X is {X.shape} of {X.dtype}. Give a row of it for each caption."
            )
        self.recipe.check(X)
        return X


class LinearByLength:
    """The default judge's model: linear scores of a feature, calibrated by a length that one column gives.

    That column is the logarithm of the caption's number of tokens, so an array is judged just as its captions are.
    """

    def __init__(self, state: Mapping[str, Any]) -> None:
        self._axes, self._intercepts = state["judge/axes"], state["judge/intercepts"]
        self._calibration = LengthCalibration.restored(state)
        self._tokens_per_word = state["lengths/tokens_per_word"]
        self._length_axis = np.eye(1, self._axes.shape[1], state["lengths/column"])

    def __call__(self, X: LazyFeature) -> Assessment:
        outputs = project(X, np.vstack([self._axes, self._length_axis]), _WORKSPACE)
        words = np.rint(np.exp(outputs[:, -1].clip(0, 20)) / self._tokens_per_word).astype(np.int64)
        return Assessment.of(self._calibration.logits(outputs[:, :-1] + self._intercepts, words), words)


def caption_table(captions: Sequence[str], image: str | os.PathLike[str] | None = None) -> Table:
    """A table of these captions, which all describe one photo or none."""
    photo = {} if image is None else {"image": os.path.expanduser(image)}
    # Half of an emoji that was cut in two is no word, and no reason to refuse the rest.
    whole = [caption if caption.isascii() else _SURROGATE.sub(" ", caption) for caption in captions]
    return load_table(pd.DataFrame({**photo, "caption": whole}), check_labels=False)


def _rows_of(table: Table, numbers: np.ndarray) -> Table:
    """A table of these rows, which still know their files and lines."""
    rows = table.rows.iloc[numbers].reset_index(drop=True)
    return replace(table, rows=rows, origins=table.origins[numbers], lines=table.lines[numbers], files=())


def _blank(rows: pd.DataFrame) -> np.ndarray:
    return np.array([not normalise(caption) for caption in as_text(rows["caption"])], bool)


def _holds_values(frame: pd.DataFrame) -> bool:
    """Whether a DataFrame holds a feature's numbers, and not captions or photos to encode."""
    return not {"caption", "image"} & set(frame) and all(dtype.kind in "biuf" for dtype in frame.dtypes)


def _strongest(words: list[str], effects: np.ndarray) -> str:
    """The words with the largest effects, as one cell of a table."""
    order = np.argsort(-np.abs(effects), kind="stable")[:_WORDS_SHOWN]
    return "; ".join(f"{words[place]} {effects[place]:+z.2f}" for place in order)


def _variants(caption: str) -> list[str]:
    """The caption itself, followed by the caption without each of its words."""
    words = caption.split()
    return [caption, *(" ".join(words[:place] + words[place + 1 :]) for place in range(min(len(words), _MOST_WORDS)))]
