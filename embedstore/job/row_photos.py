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
        name, where = names[missing[0]], table.where(int(np.argmax(codes == missing[0])))
        if not name:
            raise InputError(f"{where} names no image. Fill it in, or embed only text features.")
        places = " or ".join(f"{folder}/" for folder in folders)
        raise InputError(
            f"{where}: image '{name}' is not under {places}{more(len(missing), 'are missing')}. "
            + ("URLs are never fetched: download them with img2dataset. " if "://" in name else "")
            + "Pass the right folder with --images, or take these rows out."
        )
    photos = {code: photo for code, photo in found.items() if photo}
    for row, key in enumerate(_stored_keys(store)):
        photo = photos.setdefault(codes[row], Photo("", key))
        if photo.key != key:
            raise InputError(
                f"{table.where(row)}: the image {photo.file} has changed since it was encoded. Restore the "
                "file. To store both, give the new photo another name and rows of its own, or use a new store."
            )
    return [photos[code] for code in codes]


def key_array(photos: Sequence[Photo]) -> np.ndarray:
    return np.frombuffer(b"".join(photo.key for photo in photos), np.uint8).reshape(len(photos), -1)


def _stored_keys(store: Store | None) -> list[bytes]:
    records = [r for r in store._manifest.features.values() if "image_keys" in r.arrays] if store else []
    if not store or not records:
        return []
    longest = max(records, key=lambda record: record.n_rows)
    return [key.tobytes() for key in store._reader(longest.name).array("image_keys")]
