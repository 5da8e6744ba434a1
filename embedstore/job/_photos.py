"""The photo behind each row, checked against the one that the store was made from."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import numpy as np
import pandas as pd
from tqdm import tqdm

from .._arrays.threads import cpu_count, map_ahead
from .._errors import InputError, more
from .._io.urls import Location
from ..photos._photos import (
    SKIP_ADVICE,
    BadPhotoError,
    Photo,
    PhotoFolders,
    check_folders,
    find_photo,
    quiet_decoding,
    thumbnail,
)
from ..store._store import Store
from ..table._merging import Merged
from ..table._table import Table, as_text

T = TypeVar("T")


class RowPhotos:
    """A photo for each row. Rows whose photos are identical share a number in ``codes``."""

    def __init__(self, photos: Sequence[Photo], digests: np.ndarray, of_row: np.ndarray) -> None:
        self._photos, self._digests, self._of_row = photos, digests, of_row
        # The numbers go by first appearance, which further rows do not change.
        _, first, inverse = np.unique(digests.view("S16").ravel(), return_index=True, return_inverse=True)
        self.codes = first[inverse][of_row]

    def of(self, rows: np.ndarray) -> list[Photo]:
        return [self._photos[number] for number in self._of_row[rows].tolist()]

    def digests(self, rows: np.ndarray) -> np.ndarray:
        """The digests of these rows' photos, as ``(n, 16)`` uint8."""
        return self._digests[self._of_row[rows]]


def row_photos(
    merged: Merged, folders: Sequence[Location], store: Store | None, numbers: np.ndarray, needed: np.ndarray
) -> RowPhotos:
    """Find the photos. Only the ``needed`` rows' files must be at hand, as the store knows the others' digests.

    Those that the input names, if they are there, must be the ones that were encoded. ``numbers`` has the store's
    number for each row.
    """
    table, places = merged.table, _existing_folders(folders)
    of_row, names = pd.factorize(as_text(table.rows["image"]))
    encoded, stored = encoded_digests(store, numbers)
    digests, found = np.zeros((len(names), 16), np.uint8), np.zeros(len(names), bool)
    digests[of_row[encoded]] = stored[encoded]
    # No model reads a photo that is not looked for, or not found.
    photos = [Photo("", b"")] * len(names)
    sought = np.unique(of_row[needed | merged.in_input])
    with quiet_decoding():
        results = _each(lambda name: find_photo(name, places), names[sought].tolist())
        for number, photo in zip(sought.tolist(), results, strict=True):
            if photo:
                photos[number], digests[number], found[number] = photo, np.frombuffer(photo.key, np.uint8), True
    if len(missing := np.flatnonzero(needed & ~found[of_row])):
        raise _not_found(table, missing, folders, encoded[missing[0]])
    if len(changed := np.flatnonzero(encoded & (digests[of_row] != stored).any(axis=1))):
        raise InputError(
            f"{table.where(changed[0])}: the image {photos[of_row[changed[0]]].file} has changed since it was encoded. "
            "Restore the file. To store both, give the new photo another name and rows of its own, or use a new store."
        )
    return RowPhotos(photos, digests, of_row)


def encoded_digests(store: Store | None, numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A mask of the rows ``numbers`` whose photo is in a committed block, and their digests.

    Any other row's photo may still be replaced.
    """
    encoded, digests = np.zeros(len(numbers), bool), np.zeros((len(numbers), 16), np.uint8)
    for reader in map(store.reader, store.features) if store else ():
        if "image_keys" in reader.record.arrays:
            rows = np.flatnonzero((numbers < reader.record.n_rows) & ~encoded)
            rows = rows[reader.record.holds(reader.take("index", numbers[rows])[:, 0])]
            encoded[rows], digests[rows] = True, reader.take("image_keys", numbers[rows])
    return encoded, digests


def photo_faults(names: Sequence[str], folders: Sequence[Location], skip: bool, progress: bool) -> dict[str, str]:
    """Decode these photos, and say what is wrong with each bad one. Without ``skip``, a bad file is an error."""
    places = _existing_folders(folders)

    def fault(name: str) -> str:
        try:
            if photo := find_photo(name, places):
                thumbnail(photo, 8)
        except BadPhotoError as error:
            if not skip:
                raise
            return error.reason
        return "" if photo or not skip else "it was not found" if name else "the row names no image"

    with quiet_decoding():
        faults = tqdm(_each(fault, names), "Checking", len(names), unit=" photos", disable=not progress, delay=2)
        return {name: reason for name, reason in zip(names, faults, strict=True) if reason}


def _existing_folders(folders: Sequence[Location]) -> PhotoFolders:
    check_folders(folders)
    return PhotoFolders(folders)


def _each(work: Callable[[str], T], names: Sequence[str]) -> Iterator[T]:
    """Call ``work`` on each name in threads, because on a network file system each file is a wait."""
    groups = (names[start : start + 64] for start in range(0, len(names), 64))
    for results in map_ahead(lambda group: [work(name) for name in group], groups, min(max(4, cpu_count()), 16)):
        yield from results


def _not_found(table: Table, rows: np.ndarray, folders: Sequence[Location], was_encoded: bool) -> InputError:
    names, where = as_text(table.rows["image"]).iloc[rows].unique(), table.where(rows[0])
    if not names[0]:
        return InputError(f"{where} names no image. Fill it in, or embed only text features. {SKIP_ADVICE}")
    places = " or ".join(f"{folder}/" for folder in folders)
    cure = "Pass the right folder as `images`, or put the file there."
    if "://" in names[0]:
        cure = "URLs are never fetched: download them with img2dataset, and give its folder in place of the table."
    return InputError(
        f"{where}: image '{names[0]}' is not under {places}{more(len(names), 'are missing')}. {cure} "
        + ("The store holds this photo's features, so its rows cannot be skipped." if was_encoded else SKIP_ADVICE)
    )
