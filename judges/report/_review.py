"""The page on which a person picks the classes of a review's rows, and saves them as its CSV."""

import io
import json

import pandas as pd
import xxhash

from embedstore._io.urls import Location
from embedstore.photos._photos import PhotoFolders
from embedstore.table._where import column_text
from embedstore.table._writing import csv_text

from ._html import photo_url, write_page


def write_review_page(
    found: pd.DataFrame, classes: list[str], path: Location, folders: list[Location], store: str, table: Location | None
) -> None:
    """Write the page for what ``review`` returned, whose last columns are the target and the suggestion."""
    photos = PhotoFolders(folders)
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
