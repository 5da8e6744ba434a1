"""From rows to an encoder's distinct items.

An item is what a model reads of a row: its normalised caption, its photo, or both. Its *key* is a 128-bit digest of
those. A store keeps each row's key, so a later job finds what is encoded already without reading a stored caption.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
import xxhash

from ..encoders._interface import Encoder, Items
from ..store._format import checksum
from ..table._table import Table, as_text
from ..text._captions import normalise
from ._photos import RowPhotos

# A key as one NumPy string, which can be sorted and searched. In a store it is 16 uint8.
_KEY = "S16"
# Merging takes three times a run's memory, so longer runs stay as they are.
_LONGEST_MERGED_RUN = 1 << 20


class DistinctItems(NamedTuple):
    """The distinct items of some rows, in the order in which they run."""

    items: Items
    keys: np.ndarray
    # The first row of each item, and the item of each row.
    first_rows: np.ndarray
    of_row: np.ndarray
    # Masks of the items whose caption has no words, and of those that the tokenizer cut short.
    blank: np.ndarray
    cut: np.ndarray


class ItemSource:
    """The captions and photos of a table's rows. With ``shared``, several encoders will ask for the same captions."""

    def __init__(self, table: Table, photos: RowPhotos | None, shared: bool) -> None:
        self.table, self.photos, self._shared = table, photos, shared
        self._normalised: dict[str, tuple[pd.Series, np.ndarray]] = {}

    def characters(self) -> np.ndarray:
        """The length of each row's caption."""
        if "caption" not in self.table.rows:
            return np.zeros(len(self.table.rows), np.int64)
        return as_text(self.table.rows["caption"]).str.len().to_numpy(np.int64)

    def keys(self, encoder: Encoder, columns: tuple[str, ...], rows: np.ndarray) -> np.ndarray:
        """The key of each row's item, as ``(n, 16)`` uint8."""
        return self._read(encoder, columns, rows)[1]

    def distinct(self, encoder: Encoder, columns: tuple[str, ...], rows: np.ndarray) -> DistinctItems:
        """Normalise, deduplicate and tokenise these rows.

        Long captions come first, so that batches need little padding. With photos, the items of a photo are
        neighbours instead, so that it is decoded once. Further rows never change the order of these rows' items.
        """
        captions, keys = self._read(encoder, columns, rows)
        _, first, of_row = np.unique(as_strings(keys), return_index=True, return_inverse=True)
        if captions is None:
            items, cut, blank = Items.of([[]] * len(first)), np.zeros(len(first), bool), np.zeros(len(first), bool)
        else:
            texts = captions.take(first).tolist()
            (items, cut), blank = encoder.tokenise(texts), np.array([not text.strip() for text in texts], bool)
        photos = self.photos if "image" in columns else None
        order = np.lexsort((first, photos.codes[rows[first]] if photos else -items.counts))
        first = first[order]
        items = replace(items.take(order), photos=photos.of(rows[first]) if photos else ())
        return DistinctItems(items, keys[first], rows[first], np.argsort(order)[of_row], blank[order], cut[order])

    def _read(
        self, encoder: Encoder, columns: tuple[str, ...], rows: np.ndarray
    ) -> tuple[pd.Series | None, np.ndarray]:
        """The rows' captions as the encoder reads them, if it does, and their items' keys."""
        captions, keys = None, np.zeros((len(rows), 16), np.uint8)
        if "caption" in columns:
            captions, keys = self._captions(rows, encoder.normalise)
        if "image" in columns and self.photos:
            keys = keys ^ self.photos.digests(rows)
        return captions, keys

    def _captions(self, rows: np.ndarray, normalised: bool) -> tuple[pd.Series, np.ndarray]:
        """The rows' captions, and a digest of each."""
        if normalised and (known := self._normalised.get(checksum(rows))):
            return known
        # Taking rows from a column of Arrow chunks first joins all its chunks, so the column is cut to size.
        start, stop = (rows[0], rows[-1] + 1) if len(rows) else (0, 0)
        texts = as_text(self.table.rows["caption"].iloc[start:stop].take(rows - start)).tolist()
        if normalised:
            texts = list(map(normalise, texts))
        digests = b"".join([xxhash.xxh3_128_digest(text.encode("utf-8", "surrogatepass")) for text in texts])
        captions = pd.Series(texts, dtype=str), np.frombuffer(digests, np.uint8).reshape(len(rows), 16)
        if normalised and self._shared:
            self._normalised[checksum(rows)] = captions
        return captions


class Places:
    """The offset and length in a feature's values of each item that has a place, by its key, in 32 bytes an item."""

    def __init__(self) -> None:
        # Sorted runs of keys with their places. Runs of like length are merged, so there are few.
        self._runs: list[tuple[np.ndarray, np.ndarray]] = []

    def add(self, keys: np.ndarray, places: np.ndarray) -> None:
        """Note the ``(n, 2)`` places of ``(n, 16)`` keys."""
        keys = as_strings(keys)
        while self._runs and len(self._runs[-1][0]) <= min(2 * len(keys), _LONGEST_MERGED_RUN):
            older_keys, older_places = self._runs.pop()
            keys, places = np.concatenate([older_keys, keys]), np.concatenate([older_places, places])
        if len(keys):
            order = np.argsort(keys, kind="stable")  # which merges sorted stretches in linear time
            self._runs.append((keys[order], places[order]))

    def find(self, keys: np.ndarray) -> np.ndarray:
        """The place of each key, or (-1, -1) if it has none."""
        found = np.full((len(keys), 2), -1, np.int64)
        order = np.argsort(as_strings(keys))  # sorted keys are found with fewer cache misses
        sought = as_strings(keys)[order]
        for run_keys, places in self._runs:
            nearest = np.searchsorted(run_keys, sought).clip(max=len(run_keys) - 1)
            same = run_keys[nearest] == sought
            found[order[same]] = places[nearest[same]]
        return found


def as_strings(keys: np.ndarray) -> np.ndarray:
    """View ``(n, 16)`` uint8 keys as ``n`` strings."""
    return np.ascontiguousarray(keys).view(_KEY).reshape(len(keys))
