"""Filling this folder's templates, and the page of a review, which needs no Matplotlib: that is slow to import."""

import base64
import io
import json

import pandas as pd
import xxhash
from jinja2 import Environment, PackageLoader, StrictUndefined

from embedstore import InputError
from embedstore._io.atomic import whole_file
from embedstore._io.urls import Location
from embedstore.photos._photos import PhotoFolders, find_photo, quiet_decoding, thumbnail
from embedstore.table._where import column_text
from embedstore.table._writing import csv_text

THUMBNAIL = 280  # pixels


def write_page(template: str, path: Location, **values: object) -> None:
    """Fill one of this folder's templates, in which all text is escaped, and write the page whole or not at all."""
    templates = Environment(
        loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    page = templates.get_template(template).render(values)
    with whole_file(path) as draft:
        draft.write_text(page, encoding="utf-8", errors="replace")


def photo_url(name: str, folders: PhotoFolders) -> str | None:
    """Return a thumbnail's data URL, or None for a missing or unreadable photo, which is no reason to lose a page."""
    try:
        if (photo := find_photo(name, folders)) is None:
            return None
        with quiet_decoding():
            image = thumbnail(photo, THUMBNAIL)
    except (InputError, OSError):
        return None
    data = io.BytesIO()
    image.save(data, "JPEG", quality=75)
    return f"data:image/jpeg;base64,{base64.b64encode(data.getvalue()).decode()}"


def write_review_page(
    found: pd.DataFrame, classes: list[str], path: Location, photos: PhotoFolders, store: str, table: Location | None
) -> None:
    """Write the page for what ``review`` returned, whose last columns are the target and the suggestion."""
    texts = zip(*(column_text(found, column) for column in found), strict=True)
    review = {
        "columns": list(found),
        "rows": [*map(list, texts)],
        "photos": [photo_url(name, photos) for name in column_text(found, "image")] if "image" in found else [],
        "classes": classes,
        # The page changes only the target's cells in these, so that it saves the very file that `output` would be.
        "cells": pd.read_csv(io.StringIO(csv_text(found)), header=None, dtype=str, na_filter=False).to_numpy().tolist(),
        "file": table.name if table else f"{path.stem}.csv",
    }
    # The browser keeps the picks under this key, so another review does not inherit them.
    key = xxhash.xxh3_64_hexdigest(json.dumps([store, review["cells"]]).encode())
    write_page("review.html", path, target=found.columns[-2], review=review | {"key": key})
