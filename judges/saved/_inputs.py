"""The forms of input that a saved judge takes, each brought to one: captions, and a way to the feature's values.

The first verdict of the judge ``fast`` must not wait for pandas, so only the paths that need it import it.
"""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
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
        """The rows of captions, photos, a Table, a DataFrame, a store, or the feature's values."""
        if isinstance(X, os.PathLike) or (isinstance(X, str) and os.path.splitext(X)[1][1:] and os.path.exists(X)):
            raise InputError(
                f"{X} is a path, and would be judged as a caption. Give embedstore.open(path) for a store, "
                "embedstore.read_table(path) for a table, or captions in a list."
            )
        X = [X] if isinstance(X, str) else X
        kinds = set(map(type, X)) if isinstance(X, list) else set()
        if isinstance(X, list) and all(issubclass(kind, str) for kind in kinds):
            return JudgedRows(len(X), X, partial(self._encoded, X, images))
        from embedstore import Store
        from embedstore.job._encoding import as_table
        from embedstore.photos._photos import are_photos
        from embedstore.table._table import Table, as_frame, is_frame

        if isinstance(X, Store):
            return self.stored(X, np.arange(len(X.rows)), X.rows)
        if isinstance(X, list) and isinstance(X[0], os.PathLike) and self.recipe.columns == ("image",):
            return self.read(list(map(str, X)), images)
        if is_frame(X) and len(X := as_frame(X)):
            holds_values = not {"caption", "image"} & set(X) and all(dtype.kind in "biuf" for dtype in X.dtypes)
            X = X if holds_values else as_table(X)
        elif kinds and (are_photos(X) or any(issubclass(kind, str | None) for kind in kinds)):
            X = as_table(X)  # of photos, or of captions of which some are missing
        if isinstance(X, Table):
            return JudgedRows(len(X.rows), self._caption_column(X.rows), partial(self._encoded, X, images))
        is_column = getattr(X, "ndim", 1) == 1 and isinstance(X, Iterable)
        if is_column and not isinstance(X, list | LazyFeature | Set | Mapping | bytes):
            # These are the methods of Arrow, of polars and pandas, and of NumPy.
            to_list = [getattr(X, name) for name in ("to_pylist", "to_list", "tolist") if hasattr(X, name)]
            return self.read(to_list[0]() if to_list else list(X), images)
        if not (values := X if isinstance(X, LazyFeature) else np.asarray(X)).ndim:
            raise InputError(f"Give captions in a list, a DataFrame, a store or an array; not {type(X).__name__}.")
        return JudgedRows(len(values), None, lambda numbers, _: [self._checked(as_lazy(values)).take(numbers)])

    def stored(self, store: Store, rows: np.ndarray, own: pd.DataFrame) -> JudgedRows:
        """Some rows of a store, whose columns are ``own``."""
        return JudgedRows(len(own), self._caption_column(own), lambda at, _: [self.recipe.read(store).take(rows[at])])

    def _caption_column(self, rows: pd.DataFrame) -> list[str] | None:
        from embedstore.table._table import as_text

        return as_text(rows["caption"]).tolist() if "caption" in rows and "caption" in self.recipe.columns else None

    @cached_property
    def _encoder(self) -> RecipeEncoder:
        return self.recipe.encoder(self._device, state=self._state)

    def _encoded(
        self, table: Table | list[str], images: Folders, numbers: np.ndarray, captions: Sequence[str] | None
    ) -> Iterator[LazyFeature]:
        import pandas as pd

        from embedstore.job._encoding import as_table

        if isinstance(table, list):  # of captions, or of the names of photos for a judge that reads nothing else
            column = "image" if self.recipe.columns == ("image",) else "caption"
            table = as_table(pd.DataFrame({column: list(map(without_surrogates, table))}))
        is_cut = np.zeros(len(numbers), bool)
        for chunk in row_slices(len(numbers), self.chunk_rows):
            own = numbers[chunk]
            rows = table.rows.iloc[own].reset_index(drop=True)
            if captions is not None:
                rows["caption"] = list(map(without_surrogates, captions[chunk]))
            piece = replace(table, rows=rows, origins=table.origins[own], lines=table.lines[own], files=())
            values, is_cut[chunk] = self._encoder.encode(piece, images)
            yield values
        if captions is not None and len(cut := np.unique(numbers[is_cut])):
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
