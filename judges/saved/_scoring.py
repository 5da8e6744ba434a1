"""Logits for whatever a saved judge is given (captions, a table, a store or a feature's values), and their explanation.

A verdict is explained by leaving out each word in turn, and encoding and judging the caption again.
"""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import logsumexp

from embedstore import InputError, Store
from embedstore._arrays.lazy import LazyFeature, as_lazy
from embedstore.recipe import Recipe
from embedstore.table.captions import normalise
from embedstore.table.photos import Folders
from embedstore.table.reading import load_table
from embedstore.table.table import Table, as_text

from ..pipeline import Pipeline

_VALUES_AT_ONCE = 1 << 25  # encoded, and dense
_MOST_ROWS_AT_ONCE = 4096
_MOST_WORDS = 200  # the work grows with the square of a caption's length
_CHARACTERS_AT_ONCE = 1 << 20
_WORDS_SHOWN = 10


@dataclass(frozen=True, eq=False)
class Scorer:
    """Encodes and scores rows. Logits are ``(n, classes)``, at even odds; a blank caption's are NaN."""

    recipe: Recipe
    pipeline: Pipeline
    device: str

    def logits(self, X: Any, images: Folders) -> np.ndarray:
        """The logits of ``X``, in any of the forms that ``SavedJudge`` lists."""
        if isinstance(X, Store):
            return self.stored_logits(self.recipe.read(X), X.rows)
        if isinstance(X, os.PathLike) or (isinstance(X, str) and os.path.splitext(X)[1][1:] and os.path.exists(X)):
            raise InputError(
                f"{X} is a path, and would be judged as a caption. Give embedstore.open(path) for a store, "
                "embedstore.read_table(path) for a table, or captions in a list."
            )
        if not isinstance(X, LazyFeature | pd.DataFrame):
            X = _array([X] if isinstance(X, str) else X)
        if not len(X):
            return np.empty((0, len(self.pipeline.classifier.classes_)))
        if isinstance(X, np.ndarray) and X.ndim == 1 and X.dtype.kind in "OUT":
            X = pd.DataFrame({"caption": _captions(X)})
        if isinstance(X, pd.DataFrame) and not _holds_values(X):
            return self.table_logits(load_table(X, check_labels=False), images)
        return self.pipeline.logits(self._checked(as_lazy(X)))

    def stored_logits(self, X: LazyFeature, rows: pd.DataFrame) -> np.ndarray:
        """The logits of a stored feature, whose ``rows`` show which captions are blank."""
        return self._without_blanks(self.pipeline.logits(X), rows)

    def table_logits(self, table: Table, images: Folders) -> np.ndarray:
        """The logits of a table's captions and photos, which are encoded a chunk at a time."""
        numbers = np.arange(len(table.rows))
        pieces = (_rows_of(table, numbers[start : start + self.chunk_rows]) for start in numbers[:: self.chunk_rows])
        logits = np.concatenate([self.pipeline.logits(self._encode(piece, images)) for piece in pieces])
        return self._without_blanks(logits, table.rows)

    @cached_property
    def chunk_rows(self) -> int:
        """How many rows to encode at once."""
        return min(max(1, _VALUES_AT_ONCE // self.recipe.n_columns), _MOST_ROWS_AT_ONCE)

    @cached_property
    def _encode(self) -> Callable[..., LazyFeature]:
        return self.recipe.encoder(self.device)

    def _without_blanks(self, logits: np.ndarray, rows: pd.DataFrame) -> np.ndarray:
        if "caption" in self.recipe.columns:
            logits[[not normalise(caption) for caption in as_text(rows["caption"])]] = np.nan
        return logits

    def _checked(self, X: LazyFeature) -> LazyFeature:
        if X.ndim < 2 or X.n_columns != self.recipe.n_columns or X.dtype.kind not in "biuf":
            raise InputError(
                f"This judge takes captions, or rows of '{self.recipe.feature}', each {self.recipe.n_columns:,} "
                f"numbers before any PCA; but X is {X.shape} of {X.dtype}. Give a row of it for each caption."
            )
        self.recipe.check(X)
        return X


def _rows_of(table: Table, numbers: np.ndarray) -> Table:
    """A table of these rows, which still know their files and lines."""
    rows = table.rows.iloc[numbers].reset_index(drop=True)
    return replace(table, rows=rows, origins=table.origins[numbers], lines=table.lines[numbers], files=())


def blank_note(count: int) -> str:
    """The warning that so many captions are blank."""
    subject = "1 caption has no words, and gets" if count == 1 else f"{count:,} captions have no words, and get"
    return f"{subject} no verdict: the probability is the prior, and the prediction is empty."


def _array(X: Any) -> np.ndarray:
    # As objects, captions are not padded to the longest, and a NaN among them does not become "nan".
    texts = isinstance(X, list | tuple) and any(isinstance(item, str) for item in X)
    array = np.asarray(X, object if texts else None)
    if not array.ndim:
        raise InputError(f"Give captions in a list, a DataFrame, a store or an array; not {type(X).__name__}.")
    return array


def _captions(cells: np.ndarray) -> pd.Series:
    captions = pd.Series(cells, dtype=object)
    for row, cell in captions.dropna().items():
        if not isinstance(cell, str):
            raise InputError(f"Caption {row} is {type(cell).__name__}, not text. Give a list of strings.")
    return as_text(captions)


def _holds_values(frame: pd.DataFrame) -> bool:
    """Whether a DataFrame holds a feature's numbers, and not captions or photos to encode."""
    return not {"caption", "image"} & set(frame) and all(dtype.kind in "biuf" for dtype in frame.dtypes)


def word_effects(scorer: Scorer, table: Table, images: Folders) -> Iterator[tuple[list[str], np.ndarray]]:
    """For each row, its words, and how much higher the log-odds are with each than without it."""
    require_words(scorer)
    table.require("caption", scorer.recipe.feature)
    captions = table.rows["caption"].to_numpy(object)
    sizes = np.array([len(caption) * min(len(caption.split()), _MOST_WORDS) for caption in captions])
    batches = np.cumsum(sizes) // _CHARACTERS_AT_ONCE
    for rows in np.split(np.arange(len(captions)), np.flatnonzero(np.diff(batches)) + 1):
        variants = [_variants(caption) for caption in captions[rows]]
        counts = [len(texts) for texts in variants]
        batch = _rows_of(table, np.repeat(rows, counts))
        batch.rows["caption"] = [text for texts in variants for text in texts]
        # Without its only word, a caption is at even odds.
        logits = np.nan_to_num(scorer.table_logits(batch, images), nan=0)
        for caption, own in zip(captions[rows], np.split(logits, np.cumsum(counts)[:-1]), strict=True):
            odds = _log_odds(own)
            yield caption.split()[:_MOST_WORDS], odds[0] - odds[1:]


def require_words(scorer: Scorer) -> None:
    """Refuse to explain a judge that does not encode captions."""
    if not scorer.recipe.encodable:
        raise InputError(
            f"An explanation encodes each caption again, and '{scorer.recipe.feature}' cannot be computed here. "
            "Train on a feature that `embed` made, with `pca` in place of a stored projection."
        )
    if "caption" not in scorer.recipe.columns:
        raise InputError(f"'{scorer.recipe.feature}' reads no caption, so no word moves it. Use a text judge.")


def strongest_words(words: list[str], effects: np.ndarray) -> str:
    """The words with the largest effects, as one cell of a table: ``sitting +1.20; a -0.41``."""
    order = np.argsort(-np.abs(effects), kind="stable")[:_WORDS_SHOWN]
    return "; ".join(f"{words[place]} {effects[place]:+z.2f}" for place in order)


def _variants(caption: str) -> list[str]:
    """The caption itself, followed by the caption without each of its words."""
    words = caption.split()
    return [caption, *(" ".join(words[:place] + words[place + 1 :]) for place in range(min(len(words), _MOST_WORDS)))]


def _log_odds(logits: np.ndarray) -> np.ndarray:
    """Each row's log-odds of the second of two classes, or else of the first row's likeliest class."""
    chosen = 1 if logits.shape[1] == 2 else logits[0].argmax()
    return logits[:, chosen] - logsumexp(np.delete(logits, chosen, axis=1), axis=1)
