"""The photo behind each row, checked against the one that the store was made from.

With ``on_error="skip"``, rows whose photo cannot be used leave the table and are listed beside it. No feature ever
has a place for such a row, so no reader needs to know of it.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

import numpy as np
import pandas as pd
from tqdm import tqdm

from .._arrays.threads import cpu_count, map_ahead
from ..errors import InputError, more
from ..store.catalogue import PrunedCatalogue
from ..store.rows import REASON
from ..store.store import Store, catalogue_of
from ..table.merging import Merged
from ..table.photos import (
    SKIP_ADVICE,
    BadPhotoError,
    Photo,
    PhotoFolders,
    check_folders,
    find_photo,
    quiet_decoding,
    thumbnail,
)
from ..table.table import Table, as_text, is_text, stack

T = TypeVar("T")


def row_photos(
    table: Table, folders: Sequence[Path], store: Store | None, needed: np.ndarray, compared: np.ndarray
) -> list[Photo]:
    """A photo for each row. Only the ``needed`` rows' files must be at hand; the store knows the rest.

    Those of the ``compared`` rows, if they are there, must be the ones that were encoded.
    """
    places = _existing_folders(folders)
    codes, names = pd.factorize(as_text(table.rows["image"]).to_numpy(object))
    wanted = np.unique(codes[needed | compared])
    with quiet_decoding():
        found = zip(wanted.tolist(), _each(lambda name: find_photo(name, places), names[wanted].tolist()), strict=True)
        photos = {code: photo for code, photo in found if photo}
    encoded = _encoded_keys(store)
    if len(missing := np.flatnonzero(needed & ~np.isin(codes, list(photos)))):
        raise _not_found(table, missing, folders, missing[0] in encoded)
    for row, key in encoded.items():
        photo = photos.setdefault(codes[row], Photo("", key))
        if photo.key != key:
            raise InputError(
                f"{table.where(row)}: the image {photo.file} has changed since it was encoded. Restore the "
                "file. To store both, give the new photo another name and rows of its own, or use a new store."
            )
    return [photos[code] for code in codes]


def _photo_faults(names: Sequence[str], folders: Sequence[Path], skip: bool, progress: bool) -> dict[str, str]:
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


def key_array(photos: Sequence[Photo]) -> np.ndarray:
    return np.frombuffer(b"".join(photo.key for photo in photos), np.uint8).reshape(len(photos), -1)


def _encoded_keys(store: Store | None) -> dict[int, bytes]:
    """The digest of each row's photo, where a committed block holds it. Any other row's photo may be replaced."""
    keys: dict[int, bytes] = {}
    for reader in map(catalogue_of(store).reader, store.features) if store else ():
        if "image_keys" in reader.record.arrays:
            rows = np.setdiff1d(reader.rows_in(reader.record.committed), reader.lacking())
            keys.update(zip(rows.tolist(), map(bytes, reader.array("image_keys")[rows]), strict=True))
    return keys


def _existing_folders(folders: Sequence[Path]) -> PhotoFolders:
    check_folders(folders)
    return PhotoFolders(folders)


def _each(work: Callable[[str], T], names: Sequence[str]) -> Iterator[T]:
    """Call ``work`` on each name in threads, because on a network file system each file is a wait."""
    groups = (names[start : start + 64] for start in range(0, len(names), 64))
    for results in map_ahead(lambda group: [work(name) for name in group], groups, min(max(4, cpu_count()), 16)):
        yield from results


def _not_found(table: Table, rows: np.ndarray, folders: Sequence[Path], was_encoded: bool) -> InputError:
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


@dataclass(frozen=True)
class KeptRows:
    """The rows that the store will have, and those that it will list as skipped."""

    merged: Merged
    skipped: pd.DataFrame
    # The store to plan on: a pruned one, if rows that it has now must go.
    store: Store | None
    # Whether the table or the list differs from the stored one.
    changed: bool
    notes: list[str]


def known_rows(store: Store) -> pd.DataFrame:
    """The stored rows, then the skipped ones. An input is laid over both, so that it adds neither again."""
    rows, skipped = store.rows, store.skipped
    if skipped.empty:
        return rows
    # A column may have been given another type since.
    return stack(
        [rows, skipped[[name for name in rows if name in skipped and is_text(rows[name]) == is_text(skipped[name])]]]
    )


def skip_bad_rows(
    merged: Merged, store: Store | None, folders: Sequence[Path] | None, skip: bool, progress: bool
) -> KeptRows:
    """Split the merged rows into those to keep and those to skip. ``folders`` is None if the job reads no photo."""
    table, n_stored = merged.table, len(store) if store else 0
    earlier = store.skipped if store else pd.DataFrame({REASON: []})
    if earlier.empty and not (skip and folders):
        return KeptRows(merged, earlier, store, bool(merged.n_new or merged.corrections), [])
    reasons = _reasons(merged, store, earlier[REASON].to_numpy(object), folders, skip, progress)
    kept, out = reasons == "", np.flatnonzero(reasons != "")
    first = f"{table.where(out[0])}, '{table.rows['image'][out[0]]}': {reasons[out[0]]}" if len(out) else ""
    if not kept.any():
        raise InputError(f"Every row would be skipped ({first}). Pass the right folder as `images`.")
    if store and not kept[:n_stored].all():
        _check_loses_nothing(store, merged, out[out < n_stored])
        store = Store(PrunedCatalogue(catalogue_of(store), kept[:n_stored]))
    skipped = table.rows.iloc[out].assign(**{REASON: reasons[out]}).reset_index(drop=True)
    left = replace(merged, table=table.keeping(kept), in_input=merged.in_input[kept], n_new=int(kept[n_stored:].sum()))
    same_list = kept[:n_stored].all() and reasons[out].tolist() == earlier[REASON].tolist()
    notes = [f"{len(out):,} rows are skipped, and listed in the store (the first: {first})."] if len(out) else []
    return KeptRows(left, skipped, store, bool(left.n_new or merged.corrections or not same_list), notes)


def _reasons(
    merged: Merged, store: Store | None, earlier: np.ndarray, folders: Sequence[Path] | None, skip: bool, progress: bool
) -> np.ndarray:
    """Why each row stays out, or "". A skipped row is tried again when an input restates it."""
    names, n_stored = as_text(merged.table.rows["image"]), len(store) if store else 0
    listed = slice(n_stored, n_stored + len(earlier))
    faults = dict(zip(names[listed], earlier, strict=True))
    recheck = merged.in_input.copy()
    recheck[:n_stored] = bool(skip and folders)
    recheck[list(_encoded_keys(store))] = False
    if folders:
        tried = names[recheck & (skip | names.isin(faults))].unique().tolist()
        faults = _photo_faults(tried, folders, skip, progress)
    elif store and not any("image_keys" in record.arrays for record in catalogue_of(store).records.values()):
        faults = {}
    reasons = np.full(len(names), "", object)
    reasons[listed] = earlier
    reasons[recheck] = [faults.get(name, "") for name in names[recheck]]
    return reasons


def _check_loses_nothing(store: Store, merged: Merged, rows: np.ndarray) -> None:
    for name, record in catalogue_of(store).records.items():
        if not record.identity and not record.sources and rows[0] < record.n_rows:
            raise InputError(
                f"{merged.table.where(rows[0])}: the image '{merged.table.rows['image'][rows[0]]}' cannot be used"
                f"{more(len(rows), 'rows like it')}, and to skip it would lose its values of your own feature "
                f"'{name}'. Replace the photo, remove that feature, or embed into a new store."
            )
