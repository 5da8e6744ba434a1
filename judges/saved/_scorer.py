"""What a saved judge asks of its scorer, and the forms of input that every scorer takes.

The first verdict of the judge ``fast`` must not wait for pandas, so only the paths that need it import it.
"""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from embedstore import InputError
from embedstore._arrays.lazy import LazyFeature, as_lazy
from embedstore.text._surrogates import without_surrogates

from ._decisions import Assessment
from ._declining import EnglishScreen

if TYPE_CHECKING:
    import pandas as pd

    from embedstore import Store
    from embedstore._recipe import Recipe
    from embedstore.photos._photos import Folders
    from embedstore.table._table import Table


class Scorer(ABC):
    """Assesses rows. ``FastScorer`` reads their captions itself, and ``FeatureScorer`` has them encoded."""

    runs_models: bool
    chunk_rows: int

    def __init__(self, state: Mapping[str, Any]) -> None:
        self._state, self._screen = state, EnglishScreen.restored(state)

    @cached_property
    def recipe(self) -> Recipe:
        from embedstore._recipe import Recipe

        return Recipe.from_json(self._state["recipe"])

    def assess(self, X: Any, images: Folders) -> Assessment:
        """Judge captions, a Table, a DataFrame, a store, or the feature's values."""
        if (captions := _caption_list(X)) is not None:
            return self._assess_captions(captions) if captions else self._unknown(0)
        import pandas as pd

        from embedstore import Store
        from embedstore.table._inputs import Inputs
        from embedstore.table._table import Table

        if isinstance(X, Store):
            return self.assess_stored(X, slice(None), X.rows)
        if isinstance(X, Table) or (isinstance(X, pd.DataFrame) and not _holds_values(X)):
            if not len(X.rows if isinstance(X, Table) else X):
                return self._unknown(0)
            return self._assess_table(X if isinstance(X, Table) else Inputs(X, check_labels=False).table(), images)
        if not (values := X if isinstance(X, LazyFeature) else np.asarray(X)).ndim:
            raise InputError(f"Give captions in a list, a DataFrame, a store or an array; not {type(X).__name__}.")
        return self._assess_values(self._checked(as_lazy(values))) if len(values) else self._unknown(0)

    @abstractmethod
    def assess_stored(self, store: Store, rows: slice | np.ndarray, own: pd.DataFrame) -> Assessment:
        """Judge some rows of a store, whose columns are ``own``."""

    @abstractmethod
    def word_effects(self, table: Table, images: Folders) -> Iterator[tuple[list[str], np.ndarray]]:
        """For each row, its words as it spaces them, and each one's effect on the verdict."""

    @abstractmethod
    def _assess_captions(self, captions: list[str]) -> Assessment: ...

    @abstractmethod
    def _assess_table(self, table: Table, images: Folders) -> Assessment: ...

    @abstractmethod
    def _assess_values(self, X: LazyFeature) -> Assessment: ...

    def _captions(self, table: Table) -> list[str]:
        from embedstore.table._table import as_text

        table.require("caption", self.recipe.feature)
        return as_text(table.rows["caption"]).tolist()

    def _unknown(self, n_rows: int) -> Assessment:
        return Assessment.of(np.full((n_rows, len(self._state["classes"]) or 1), np.nan))

    def _checked(self, X: LazyFeature) -> LazyFeature:
        if X.ndim < 2 or X.n_columns != self.recipe.n_columns or X.dtype.kind not in "biuf":
            raise InputError(
                f"This judge takes captions, or rows of '{self.recipe.feature}', each {self.recipe.n_columns:,} "
                f"numbers before any PCA; but X is {X.shape} of {X.dtype}. Give a row of it for each caption."
            )
        self.recipe.check(X)
        return X


def caption_table(captions: Sequence[str], image: str | os.PathLike[str] | None = None) -> Table:
    """A table of these captions, which all describe one photo or none."""
    import pandas as pd

    from embedstore.table._inputs import Inputs

    photo = {} if image is None else {"image": os.path.expanduser(image)}
    return Inputs(pd.DataFrame({**photo, "caption": list(map(without_surrogates, captions))})).table()


def log_odds_of(logits: np.ndarray, classes: np.ndarray | int) -> np.ndarray:
    """Each row's log-odds of one class against all the others."""
    rows, others = np.arange(len(logits)), logits.copy()
    others[rows, classes] = -np.inf
    return logits[rows, classes] - np.logaddexp.reduce(others, axis=1)


def _holds_values(frame: pd.DataFrame) -> bool:
    """Whether a DataFrame holds a feature's numbers, and not captions or photos to encode."""
    return not {"caption", "image"} & set(frame) and all(dtype.kind in "biuf" for dtype in frame.dtypes)


def _caption_list(X: Any) -> list[str] | None:
    """``X`` as a list of strings, if it is one caption or a column of them. Missing ones become blank."""
    if isinstance(X, os.PathLike) or (isinstance(X, str) and os.path.splitext(X)[1][1:] and os.path.exists(X)):
        raise InputError(
            f"{X} is a path, and would be judged as a caption. Give embedstore.open(path) for a store, "
            "embedstore.read_table(path) for a table, or captions in a list."
        )
    if isinstance(X, str):
        return [X]
    if hasattr(X, "to_pylist") and hasattr(X, "null_count"):  # an Arrow array
        X = X.to_pylist()
    elif getattr(X, "ndim", 0) == 1 and getattr(getattr(X, "dtype", None), "kind", "") in tuple("OUT"):
        X = X.tolist()
    elif not isinstance(X, list | tuple) or (X and not any(cell is None or isinstance(cell, str) for cell in X)):
        return None
    if set(map(type, X)) <= {str}:
        return X if isinstance(X, list) else list(X)
    return [cell if isinstance(cell, str) else _blank(row, cell) for row, cell in enumerate(X)]


def _blank(row: int, cell: Any) -> str:
    """The empty caption that a missing cell stands for."""
    if cell is not None:
        import pandas as pd

        if pd.isna(cell) is not True:
            raise InputError(f"Caption {row} is {type(cell).__name__}, not text. Give a list of strings.")
    return ""
