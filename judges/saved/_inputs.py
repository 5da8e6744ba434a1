"""The forms of input that a saved judge takes, each brought to one: captions, and a way to the feature's values.

The first verdict of the judge ``fast`` must not wait for pandas, so only the paths that need it import it.
"""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from embedstore import InputError
from embedstore._arrays.lazy import LazyFeature, as_lazy, row_slices
from embedstore.text._surrogates import without_surrogates

if TYPE_CHECKING:
    import pandas as pd

    from embedstore import Store
    from embedstore._recipe import Recipe, RecipeEncoder
    from embedstore.photos._photos import Folders
    from embedstore.table._table import Table

_VALUES_AT_ONCE = 1 << 25  # encoded, and dense
_MOST_ROWS_AT_ONCE = 4096


class JudgedRows(NamedTuple):
    """Rows to judge, with their ``captions`` if these are known and the judge reads them.

    ``values(numbers, captions)`` yields the feature of some of the rows, in chunks. Where it has to be encoded,
    the rows are given those captions, if any, in place of their own.
    """

    n_rows: int
    captions: list[str] | None
    values: Callable[[np.ndarray, Sequence[str] | None], Iterable[LazyFeature]]


class RowReader:
    """Reads a judge's input by the recipe of its feature. No feature is read or encoded until it is asked for."""

    def __init__(self, state: Mapping[str, Any], device: str) -> None:
        self._state, self._device = state, device

    @cached_property
    def recipe(self) -> Recipe:
        from embedstore._recipe import Recipe

        return Recipe.from_json(self._state["recipe"])

    @cached_property
    def chunk_rows(self) -> int:
        """How many rows are encoded at once."""
        return min(max(1, _VALUES_AT_ONCE // self.recipe.n_encoded_columns), _MOST_ROWS_AT_ONCE)

    def read(self, X: Any, images: Folders) -> JudgedRows:
        """The rows of captions, a Table, a DataFrame, a store, or the feature's values."""
        if (captions := _caption_list(X)) is not None:
            return JudgedRows(len(captions), captions, lambda *asked: self._encoded(_table(captions), images, *asked))
        from embedstore import Store
        from embedstore.table._inputs import Inputs
        from embedstore.table._table import Table, as_frame, is_frame

        if isinstance(X, Store):
            return self.stored(X, np.arange(len(X.rows)), X.rows)
        if is_frame(X) and len(X := as_frame(X)) and not _holds_values(X):
            X = Inputs(X, check_labels=False).table()
        if isinstance(X, Table):
            return JudgedRows(len(X.rows), self._captions(X.rows), partial(self._encoded, X, images))
        if not (values := X if isinstance(X, LazyFeature) else np.asarray(X)).ndim:
            raise InputError(f"Give captions in a list, a DataFrame, a store or an array; not {type(X).__name__}.")
        return JudgedRows(len(values), None, lambda numbers, _: [self._checked(as_lazy(values)).take(numbers)])

    def stored(self, store: Store, rows: np.ndarray, own: pd.DataFrame) -> JudgedRows:
        """Some rows of a store, whose columns are ``own``."""
        return JudgedRows(len(own), self._captions(own), lambda some, _: [self.recipe.read(store).take(rows[some])])

    def _captions(self, rows: pd.DataFrame) -> list[str] | None:
        from embedstore.table._table import as_text

        return as_text(rows["caption"]).tolist() if "caption" in rows and "caption" in self.recipe.columns else None

    @cached_property
    def _encoder(self) -> RecipeEncoder:
        return self.recipe.encoder(self._device)

    def _encoded(
        self, table: Table, images: Folders, numbers: np.ndarray, captions: Sequence[str] | None
    ) -> Iterator[LazyFeature]:
        for chunk in row_slices(len(numbers), self.chunk_rows):
            own = numbers[chunk]
            rows = table.rows.iloc[own].reset_index(drop=True)
            if captions is not None:
                rows["caption"] = list(map(without_surrogates, captions[chunk]))
            piece = replace(table, rows=rows, origins=table.origins[own], lines=table.lines[own], files=())
            yield self._encoder(piece, images)
        if captions is not None and len(cut := np.unique(numbers[self._encoder.cut(captions)])):
            warnings.warn(
                f"{len(cut):,} of {len(table.rows):,} captions are too long for the judge's feature, and only their "
                f"start is read (the first: {table.where(cut[0])}).",
                stacklevel=2,
            )

    def _checked(self, X: LazyFeature) -> LazyFeature:
        if X.ndim < 2 or X.n_columns != self.recipe.n_columns or X.dtype.kind not in "biuf":
            raise InputError(
                f"This judge takes captions, or rows of '{self.recipe.feature}', each {self.recipe.n_columns:,} "
                f"numbers before any PCA; but X is {X.shape} of {X.dtype}. Give a row of it for each caption."
            )
        self.recipe.check(X)
        return X


def _table(captions: Sequence[str]) -> Table:
    import pandas as pd

    from embedstore.table._inputs import Inputs

    return Inputs(pd.DataFrame({"caption": list(map(without_surrogates, captions))})).table()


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
