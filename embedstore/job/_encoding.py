"""``encode``: features as arrays in memory, with no store."""

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image
from tqdm import tqdm

from .._arrays.lazy import ArrayFeature
from .._errors import InputError, warn
from .._names import canonical
from ..encoders._interface import Model
from ..encoders._registry import Request, build_features, requests
from ..photos._photos import Folders, are_photos, image_folders, quiet_decoding
from ..store._reader import unpack
from ..store._views import assemble
from ..table._files import format_suffix
from ..table._inputs import Inputs
from ..table._reading import Sources
from ..table._table import DATAFRAME, Piece, Table, as_frame, is_frame
from ..text._surrogates import without_surrogates
from ._batches import Stopwatch, Work, check_values, encoded_batches, entry_counts
from ._engines import LocalEngine
from ._items import RowPhotos, TableItems, require_columns


def encode(
    table: Sources | Iterable[str | bytes | Image.Image],
    features: str | Sequence[str],
    *,
    images: Folders = None,
    device: str = "auto",
    precision: str = "auto",
    normalise: bool = True,
    encoding: str | None = None,
    progress: bool = False,
) -> dict[str, np.ndarray]:
    """Encode captions and photos, and return the features that :func:`embed` would store.

    Parameters
    ----------
    table : sequence of texts or photos, DataFrame or path
        The texts in a list, an array or a column, or likewise Pillow images or the bytes of photos' files. Or else
        rows, which are read as by :func:`read_table`; give several files as a glob or a list of ``Path``. A
        DataFrame's ``image`` column may hold photos in place of their names.
    features : str or list of str
        Names with any options, such as ``"bert-mean:layer=6"``. Joins such as ``"ngrams+surface"`` work too.
    images, precision, normalise, encoding
        As in :func:`embed`.
    device : str, default "auto"
        One device, such as ``"cpu"`` or ``"cuda:0"``.
    progress : bool, default False
        Whether to show progress bars.

    Returns
    -------
    dict of str to ndarray
        An array of shape ``(n_rows, ...)`` for each name in ``features``. Sequences are padded to their full length,
        and everything is held in memory, so use :func:`embed` for large tables.

    Examples
    --------
    >>> import embedstore
    >>> arrays = embedstore.encode(["a dog on a beach", "a red bus"], "surface")
    >>> arrays["surface"][:, 0].tolist()  # the first column counts words
    [5.0, 3.0]
    """
    names, engine = feature_names(features), LocalEngine(device, precision)
    wanted = requests(names)
    rows = as_table(table, encoding, any("caption" in request.columns for request in wanted))
    arrays, items = encode_requests(rows, wanted, images, normalise, engine, progress)
    for note in items.caption_notes(with_blank=False):
        warn(note)
    lazy = partial(assemble, stored=arrays, read=lambda name: ArrayFeature(arrays[name]))
    return {name: arrays[own] if (own := canonical(name)) in arrays else np.asarray(lazy(own)) for name in names}


def feature_names(features: str | Sequence[str]) -> list[str]:
    names = [features] if isinstance(features, str) else list(features)
    if not names or not all(name and isinstance(name, str) for name in names):
        raise InputError(f'`features` names no feature in {features!r}. Give one or more, such as "ngrams".')
    return names


def as_table(data: Any, encoding: str | None = None, texts: bool = True) -> Table:
    """The rows that `encode`'s first argument stands for. Unless ``texts`` are read, strings in a list are paths."""
    if is_frame(data) and are_photos((rows := as_frame(data)).get("image")):
        # The other columns are read as usual, with each photo's number standing in for it.
        table = Inputs(rows.assign(image=np.arange(len(rows))), check_labels=False).table()
        table.rows["image"] = rows["image"].to_numpy()[table.rows["image"].astype(int)]
        return table
    if isinstance(data, Iterable) and not isinstance(data, str | bytes | Mapping) and not is_frame(data):
        data = data.to_pylist() if hasattr(data, "to_pylist") else list(data)
        if are_photos(data) or not (data or texts):
            return _table_of("image", pd.Series(data, dtype=object))
        if texts and not (data and (isinstance(data[0], os.PathLike) or is_frame(data[0]))):
            return _table_of("caption", pd.Series(_texts(data), dtype=str))
    return Inputs(data, encoding=encoding, check_labels=False).table()


def _table_of(name: str, column: pd.Series) -> Table:
    return Table.of([Piece(column.to_frame(name), np.arange(len(column)), DATAFRAME)])


def _texts(cells: list[Any]) -> list[str]:
    """The cells as well-formed text. A missing one is blank."""
    if cells and all(isinstance(cell, str) and format_suffix(cell) and os.path.isfile(cell) for cell in cells):
        raise InputError(f"'{cells[0]}' is a file. Give files as `Path` objects, or such texts in a DataFrame.")
    for row, cell in enumerate(cells):
        if not isinstance(cell, str) and pd.isna(cell) is not True:
            raise InputError(f"Text {row} is {type(cell).__name__}. Give strings, Pillow images or bytes.")
    return [without_surrogates(cell) if isinstance(cell, str) else "" for cell in cells]


def encode_requests(
    table: Table, wanted: Sequence[Request], images: Folders, normalise: bool, engine: LocalEngine, progress: bool
) -> tuple[dict[str, np.ndarray], TableItems]:
    """Each request's values by its stored name, and the rows as they were read. ``engine`` keeps the models loaded."""
    rows, folders, photos, arrays = np.arange(len(table.rows)), image_folders(images), None, {}
    if require_columns(table, wanted):
        photos = RowPhotos(table, folders, np.zeros((len(rows), 16), np.uint8), needed=rows >= 0, named=rows >= 0)
    items = TableItems(table, photos, wanted, build_features(wanted, normalise, {}))
    items.fit_projections(engine)
    for encoder, features in items.features.items():
        for name, feature in features.items():
            arrays[name] = np.zeros((len(rows), *feature.layout.row_shape), feature.layout.dtype)
        if not len(rows):
            continue
        distinct = items.distinct(encoder, rows)
        work = Work(encoder, features, distinct.items, distinct.first_rows)
        has_entries = np.any([entry_counts(feature, work.items) for feature in features.values()], axis=0)
        _fill(arrays, work.take(np.flatnonzero(has_entries)), progress, engine.model(encoder))
        originals = distinct.first_rows[distinct.of_row]
        for name, row in product(features, np.flatnonzero(originals != rows).tolist()):
            arrays[name][row] = arrays[name][originals[row]]
    return arrays, items


def _fill(arrays: dict[str, np.ndarray], work: Work, progress: bool, model: Model) -> None:
    """Put each item's values into the first row that has it."""
    counts = {name: entry_counts(feature, work.items) for name, feature in work.features.items()}
    quiet = quiet_decoding() if work.encoder.framing else nullcontext()
    with tqdm(total=len(work.items), desc=", ".join(work.features), disable=not progress) as bar, quiet:
        for batch, results in encoded_batches(work, model, Stopwatch()):
            for (name, feature), values in zip(work.features.items(), results, strict=True):
                rows, lengths, flat = work.rows[batch], counts[name][batch], arrays[name].reshape(len(arrays[name]), -1)
                starts = lengths.cumsum() - lengths
                check_values(name, values, rows, starts)
                for part in unpack(feature.layout, values, rows, np.stack([starts, lengths], axis=1)):
                    flat[part.rows, part.columns] = part.values
            bar.update(batch.stop - batch.start)
