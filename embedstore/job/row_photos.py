"""The photo behind each row, checked against what the store was made from."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from ..errors import InputError
from ..store.store import Store
from ..table.photos import Photo, find_photo
from ..table.table import Table, as_text, more
from ..threads import map_ahead


def row_photos(table: Table, folders: Sequence[Path], store: Store | None, needed: np.ndarray) -> list[Photo]:
    """A photo for each row. Only the ``needed`` rows' files must be at hand; the store knows the rest."""
    for folder in folders:
        if not folder.is_dir():
            raise InputError(f"There is no image folder {folder}. Check the path given to --images.")
    codes, names = pd.factorize(as_text(table.rows["image"]).to_numpy(object))
    wanted = np.unique(codes[needed])
    # Several at once, as on a network file system each file is a wait.
    groups = np.array_split(wanted, len(wanted) // 64 + 1)
    batches = map_ahead(lambda group: [find_photo(names[code], folders) for code in group], groups, 4)
    found = dict(zip(wanted.tolist(), (photo for batch in batches for photo in batch), strict=True))
    if missing := [code for code, photo in found.items() if photo is None]:
        row = int(np.argmax(codes == missing[0]))
        name, where, stored = names[missing[0]], table.where(row), store is not None and row < len(store)
        if not name:
            raise InputError(f"{where} names no image. Fill it in, or embed only text features.")
        places = " or ".join(f"{folder}/" for folder in folders)
        raise InputError(
            f"{where}: image '{name}' is not under {places}{more(len(missing), 'are missing')}. "
            + ("URLs are never fetched: download them with img2dataset. " if "://" in name else "")
            + f"Pass the right folder with --images, or {'put the file there' if stored else 'take these rows out'}."
        )
    photos = {code: photo for code, photo in found.items() if photo}
    for row, key in _encoded_keys(store).items():
        photo = photos.setdefault(codes[row], Photo("", key))
        if photo.key != key:
            raise InputError(
                f"{table.where(row)}: the image {photo.file} has changed since it was encoded. Restore the "
                "file. To store both, give the new photo another name and rows of its own, or use a new store."
            )
    return [photos[code] for code in codes]


def key_array(photos: Sequence[Photo]) -> np.ndarray:
    return np.frombuffer(b"".join(photo.key for photo in photos), np.uint8).reshape(len(photos), -1)


def _encoded_keys(store: Store | None) -> dict[int, bytes]:
    """By row. A photo that no committed block holds, such as one that would not decode, may be replaced."""
    keys: dict[int, bytes] = {}
    for reader in map(store._reader, store.features) if store else ():
        if "image_keys" in reader.record.arrays:
            rows = reader.rows_in(reader.record.committed)
            keys.update(zip(rows.tolist(), map(bytes, reader.array("image_keys")[rows]), strict=True))
    return keys
