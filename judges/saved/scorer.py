"""Logits for whatever a saved judge is given: captions, a table, a store, or the feature's values."""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from embedstore._arrays.lazy import LazyFeature, as_lazy
from embedstore.errors import InputError
from embedstore.job.arguments import Folders
from embedstore.recipe import Recipe
from embedstore.store.store import Store
from embedstore.table.captions import normalise
from embedstore.table.cells import as_text
from embedstore.table.table import Table, load_table

from .model import Model

VALUES_AT_ONCE = 1 << 25  # encoded, and dense
MOST_ROWS_AT_ONCE = 4096


@dataclass(frozen=True, eq=False)
class Scorer:
    """Logits are ``(n, classes)``, at even odds. Those of a blank caption are NaN."""

    recipe: Recipe
    model: Model
    device: str

    def logits(self, X: Any, images: Folders) -> np.ndarray:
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
            return np.empty((0, len(self.model.judge.classes_)))
        if isinstance(X, np.ndarray) and X.ndim == 1 and X.dtype.kind in "OUT":
            X = pd.DataFrame({"caption": _captions(X)})
        if isinstance(X, pd.DataFrame) and not _holds_values(X):
            return self.table_logits(load_table(X, check_labels=False), images)
        return self.model.logits(self._checked(as_lazy(X)))

    def stored_logits(self, X: LazyFeature, rows: pd.DataFrame) -> np.ndarray:
        return self._without_blanks(self.model.logits(X), rows)

    def table_logits(self, table: Table, images: Folders) -> np.ndarray:
        numbers = np.arange(len(table.rows))
        pieces = (rows_of(table, numbers[start : start + self.step]) for start in numbers[:: self.step])
        logits = np.concatenate([self.model.logits(self._encode(piece, images)) for piece in pieces])
        return self._without_blanks(logits, table.rows)

    @cached_property
    def step(self) -> int:
        """How many rows to encode at once."""
        return min(max(1, VALUES_AT_ONCE // self.recipe.n_columns), MOST_ROWS_AT_ONCE)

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


def rows_of(table: Table, numbers: np.ndarray) -> Table:
    """These rows, which still know their files and lines."""
    rows = table.rows.iloc[numbers].reset_index(drop=True)
    return replace(table, rows=rows, origins=table.origins[numbers], lines=table.lines[numbers], files=())


def blank_note(count: int) -> str:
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
    return not {"caption", "image"} & set(frame) and all(dtype.kind in "biuf" for dtype in frame.dtypes)
