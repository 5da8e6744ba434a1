"""From rows to an encoder's distinct items.

An item is what a model reads of a row: its normalised caption, its photo, or both. Its *key* is a 128-bit digest of
those. A store keeps each row's key, so a later job finds what is encoded already without reading a stored caption.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import xxhash

from .._errors import InputError, more
from .._io.urls import Location
from ..encoders._interface import Encoder, Feature, Items, Model
from ..encoders._registry import Request
from ..photos._photos import SKIP_ADVICE, Photo, PhotoInMemory, are_photos, check_folders, each_photo, identify
from ..table._table import Table, as_text
from ..text._captions import normalise
from ._batches import Stopwatch, Work, encoded_batches
from ._engines import Engine

# So many rows' photos are read before the model starts.
FIRST_WAVE_PHOTOS = 256
# The projection of a `NAME@tokensN` feature is fitted on about so many tokens, from at most so many rows.
_SAMPLE_TOKENS, _SAMPLE_ROWS = 1 << 17, 1 << 14


class DistinctItems(NamedTuple):
    """The distinct items of some rows, in the order in which they run."""

    items: Items
    keys: np.ndarray
    # The first row of each item, and the item of each row.
    first_rows: np.ndarray
    of_row: np.ndarray


class RowPhotos:
    """Each row's photo. All are looked up at once, and each is read and hashed only when its digest is asked for.

    ``stored`` has the digest with which a store encoded each row's photo, or zeros. So only the ``needed`` rows'
    files must be at hand. Those of the ``named`` rows, if they are there, must be the ones that were encoded.
    """

    def __init__(
        self, table: Table, folders: Sequence[Location], stored: np.ndarray, needed: np.ndarray, named: np.ndarray
    ) -> None:
        self._table, self._folders = table, check_folders(folders or table.folders)
        encoded, in_memory = np.count_nonzero(stored, axis=1) > 0, are_photos(table.rows["image"])
        self._of_row, names = pd.factorize(np.arange(len(table.rows)) if in_memory else as_text(table.rows["image"]))
        self._names, self._digests = names.tolist(), np.zeros((len(names), 16), np.uint8)
        self._digests[self._of_row[encoded]] = stored[encoded]
        # No model reads a photo that is not looked for, or not found.
        self._photos = [Photo(Path(), b"")] * len(names)
        sought = np.unique(self._of_row[needed | named]).tolist()
        files = map(self._in_memory, sought) if in_memory else each_photo(self._folders.files, names[sought].tolist())
        self._unread = {number: some for number, some in zip(sought, files, strict=True) if some}
        if len(missing := np.flatnonzero(needed & ~np.isin(self._of_row, list(self._unread)))):
            self.digests(np.arange(missing[0])[:FIRST_WAVE_PHOTOS])  # a fault in the first rows is named first
            raise self._not_found(missing, encoded[missing[0]])
        self.digests(np.flatnonzero(named & ~needed))

    def digests(self, rows: np.ndarray) -> np.ndarray:
        """The digests of these rows' photos, as ``(n, 16)`` uint8."""
        numbers = [number for number in pd.unique(self._of_row[rows]).tolist() if number in self._unread]
        for number, photo in zip(numbers, each_photo(self._read, numbers), strict=True):
            self._photos[number], self._digests[number] = photo, np.frombuffer(photo.key, np.uint8)
            del self._unread[number]
        return self._digests[self._of_row[rows]]

    def of(self, rows: np.ndarray) -> list[Photo]:
        """The photos of rows whose digests have been asked for."""
        return [self._photos[number] for number in self._of_row[rows].tolist()]

    def _in_memory(self, row: int) -> Sequence[PhotoInMemory]:
        if not are_photos([photo := self._table.rows["image"].iat[row]]):
            raise InputError(f"{self._table.where(row)}: {type(photo).__name__} is no Pillow image, nor bytes.")
        return [PhotoInMemory(photo, f"the photo in {self._table.where(row)}")]

    def _read(self, number: int) -> Photo:
        photo = identify(self._names[number], self._unread[number])
        if self._digests[number].tobytes() not in (photo.key, bytes(16)):
            raise InputError(
                f"{self._table.where(int(np.argmax(self._of_row == number)))}: the image {photo.file} has changed "
                "since it was encoded. Restore the file. To store both, give the new photo another name and rows of "
                "its own, or use a new store."
            )
        return photo

    def _not_found(self, rows: np.ndarray, was_encoded: bool) -> InputError:
        name, where = self._names[self._of_row[rows[0]]], self._table.where(rows[0])
        if not name:
            return InputError(f"{where} names no image. Fill it in, or embed only text features. {SKIP_ADVICE}")
        others = more(len(np.unique(self._of_row[rows])), "are missing")
        cure = "Pass the right folder as `images`, or put the file there."
        if "://" in name:
            cure = "URLs are never fetched: download them with img2dataset, and give its folder in place of the table."
        return InputError(
            f"{where}: image '{name}' is not under {self._folders}{others}. {cure} "
            + ("The store holds this photo's features, so its rows cannot be skipped." if was_encoded else SKIP_ADVICE)
        )


class TableItems:
    """The captions and photos of a table's rows, as the ``features`` that the ``wanted`` requests built read them."""

    def __init__(
        self, table: Table, photos: RowPhotos | None, wanted: Sequence[Request], features: Mapping[str, Feature]
    ) -> None:
        self.table, self.photos = table, photos
        # The features that each encoder makes in one pass, and the table's columns that it reads.
        self.features: dict[Encoder, dict[str, Feature]] = {}
        self.columns = {features[request.name].encoder: request.columns for request in wanted}
        for name, feature in features.items():
            self.features.setdefault(feature.encoder, {})[name] = feature
        self._is_blank, self.is_cut = np.zeros((2, len(table.rows)), bool)

    def characters(self) -> np.ndarray:
        """The length of each row's caption."""
        if "caption" not in self.table.rows:
            return np.zeros(len(self.table.rows), np.int64)
        return as_text(self.table.rows["caption"]).str.len().to_numpy(np.int64)

    def distinct(self, encoder: Encoder, rows: np.ndarray) -> DistinctItems:
        """Normalise, deduplicate and tokenise these rows.

        Long captions come first, so that batches need little padding. With photos, the items of a photo are
        neighbours instead, so that it is decoded once. Further rows never change the order of these rows' items.
        """
        captions, keys = self.read(encoder, rows)
        first, of_row = _first_of_each(keys)
        items = Items(np.zeros(0, np.int32), np.zeros(len(first), np.int64))
        if captions is not None:
            texts = [captions[row] for row in first.tolist()]
            items, cut = encoder.tokenise(texts)
            self.is_cut[rows[cut[of_row]]] = True
            self._is_blank[rows[np.array([not text.strip() for text in texts], bool)[of_row]]] = True
        rank = -items.counts
        if self.photos and "image" in self.columns[encoder]:
            first_of_photo, photo_of_row = _first_of_each(self.photos.digests(rows))
            items, rank = replace(items, photos=self.photos.of(rows[first])), first_of_photo[photo_of_row[first]]
        order = np.lexsort((first, rank))
        return DistinctItems(items.take(order), keys[first[order]], rows[first[order]], np.argsort(order)[of_row])

    def caption_notes(self, with_blank: bool = True) -> list[str]:
        """How many of the captions that were tokenised so far have no words, and how many are cut short."""
        blank = self._is_blank & with_blank
        faults = {"have no words": blank, "are too long, and only their start is encoded": self.is_cut}
        return [
            f"{rows.sum():,} of the captions {what} (the first: {self.table.where(int(rows.argmax()))})."
            for what, rows in faults.items()
            if rows.any()
        ]

    def fit_projections(self, engine: Engine) -> None:
        """Give each new ``NAME@tokensN`` its projection. A stored one came with its own."""
        for encoder, features in self.features.items():
            for name, feature in features.items():
                if "token dimensions" in feature.identity and feature.projection is None:
                    # The items come from all over the table, and are of all lengths, as it may be sorted by source.
                    items, _, rows, _ = self.distinct(encoder, _spread(len(self.table.rows), _SAMPLE_ROWS))
                    chosen = _spread(len(items), int(_SAMPLE_TOKENS / encoder.lengths(items).mean()) + 1)
                    fit = partial(_projection, Work(encoder, {name: feature}, items, rows).take(chosen))
                    features[name] = replace(feature, projection=engine.call(encoder, fit))

    def read(self, encoder: Encoder, rows: np.ndarray) -> tuple[list[str] | None, np.ndarray]:
        """The rows' captions as the encoder reads them, if it does, and their items' keys as ``(n, 16)`` uint8."""
        captions, keys = None, np.zeros((len(rows), 16), np.uint8)
        if "caption" in self.columns[encoder]:
            # Taking rows from a column of Arrow chunks first joins all its chunks, so the column is cut to size.
            start, stop = (rows[0], rows[-1] + 1) if len(rows) else (0, 0)
            captions = as_text(self.table.rows["caption"].iloc[start:stop].take(rows - start)).tolist()
            captions = list(map(normalise, captions)) if encoder.normalise else captions
            digests = b"".join([xxhash.xxh3_128_digest(text.encode("utf-8", "surrogatepass")) for text in captions])
            keys = np.frombuffer(digests, np.uint8).reshape(keys.shape)
        if self.photos and "image" in self.columns[encoder]:
            keys = keys ^ self.photos.digests(rows)
        return captions, keys


def require_columns(table: Table, wanted: Sequence[Request]) -> bool:
    """Refuse a table that lacks a column which a feature reads. Returns whether any feature reads photos."""
    for request in wanted:
        for column in request.columns:
            table.require(column, request.name)
    return any("image" in request.columns for request in wanted)


def as_strings(keys: np.ndarray) -> np.ndarray:
    """View ``(n, 16)`` uint8 keys as ``n`` NumPy strings, which can be sorted and searched."""
    return np.ascontiguousarray(keys).view("S16").reshape(len(keys))


def _first_of_each(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where each distinct key first stands, and which of those each key is."""
    return np.unique(as_strings(keys), return_index=True, return_inverse=True)[1:]


def _spread(n: int, most: int) -> np.ndarray:
    """At most ``most`` of the numbers below ``n``, evenly spaced."""
    return np.linspace(0, n - 1, min(n, most)).astype(np.int64)


def _projection(sample: Work, model: Model) -> tuple[np.ndarray, np.ndarray]:
    from ..pca._tokens import fit_tokens

    (feature,) = sample.features.values()
    tokens = (values for _, (values,) in encoded_batches(sample, model, Stopwatch()))
    fitted = fit_tokens(tokens, feature.identity["token dimensions"])
    return fitted.mean, fitted.components
