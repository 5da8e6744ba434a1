"""The photos that a captioner is asked to describe, as vectors."""

from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from ..errors import InputError
from ..job.arguments import Folders
from ..recipe import Recipe
from ..store.given import as_store
from ..store.store import Store
from ..table.cells import as_text
from ..table.image_ids import keys_by_name
from ..table.sources import Source
from ..table.table import Table, load_table
from .vectors import image_vectors, rows_with_images

Photos: TypeAlias = Store | Source
_ENCODED_AT_ONCE, _READ_AT_ONCE = 128, 8192


class PhotoVectors:
    """``rows`` has one line for each distinct image, and ``chunks`` yields their vectors.

    ``n_seen`` counts the photos that are among ``seen``, under any of their names. ``unseen`` leaves those out.
    """

    def __init__(self, photos: Photos, seen: Sequence[str], unseen: bool) -> None:
        store = as_store(photos)
        self._source = _table(photos) if store is None else store
        rows = rows_with_images(self._source) if isinstance(self._source, Store) else self._source.rows
        rows = rows.drop_duplicates("image")
        keys, _ = keys_by_name([rows, pd.DataFrame({"image": seen})])
        known = rows["image"].map(keys).isin({keys[name] for name in seen})
        self.rows, self.n_seen = rows[~known] if unseen else rows, int(known.sum())
        if self.rows.empty:
            raise InputError(
                "The captioner was trained or validated on all these photos. Give others, or drop --unseen; "
                "`captioner train --test-share` sets some aside."
            )

    def chunks(self, recipe: Recipe, images: Folders, device: str) -> Iterator[np.ndarray]:
        if isinstance(self._source, Store):
            for start in range(0, len(self.rows), _READ_AT_ONCE):
                yield image_vectors(recipe, self._source, self.rows.iloc[start : start + _READ_AT_ONCE])
            return
        encode, numbers = recipe.encoder(device), np.arange(len(self._source.rows))
        for start in range(0, len(self.rows), _ENCODED_AT_ONCE):
            chunk = self._source.keeping(np.isin(numbers, self.rows.index[start : start + _ENCODED_AT_ONCE]))
            yield np.asarray(encode(chunk, images), np.float32)


def _table(photos: Any) -> Table:
    table = load_table(photos, check_labels=False)
    if "image" not in table.rows:
        raise InputError(f"{table.origins[0]} has no 'image' column. Give a store, a folder, a photo, or such a table.")
    table.rows["image"] = as_text(table.rows["image"])
    return table


def as_results(rows: pd.DataFrame, captions: list[str], source: str) -> pd.DataFrame:
    """In the layout that ``embed`` reads."""
    results = rows.reset_index(drop=True).assign(caption=captions, label="machine", source=source)
    return results.filter(["image", "caption", "label", "source", "image_id", "split"])
