"""``encode``: features as arrays in memory, with no store."""

import warnings
from collections.abc import Sequence
from functools import partial

import numpy as np
from tqdm import tqdm

from .._arrays.lazy import ArrayFeature
from .._names import canonical
from ..encoders._interface import Model
from ..encoders._registry import Request, build_features, requests
from ..photos._photos import Folders, check_folders, image_folders, quiet_decoding
from ..store._reader import unpack
from ..store._views import assemble
from ..table._inputs import Inputs
from ..table._reading import Sources
from ..table._table import Table
from ._batches import Stopwatch, Work, check_values, encoded_batches, entry_counts
from ._engines import LocalEngine
from ._items import RowPhotos, TableItems, require_columns

_REPEATS_AT_ONCE = 256


def encode(
    table: Sources,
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
    table : path, DataFrame or a list of them
        The rows, which are read as by :func:`read_table`. They need only the columns that the features read.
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
    >>> import pandas as pd, embedstore
    >>> arrays = embedstore.encode(pd.DataFrame({"caption": ["a dog on a beach", "a red bus"]}), "surface")
    >>> arrays["surface"][:, 0].tolist()  # the first column counts words
    [5.0, 3.0]
    """
    names, engine = [features] if isinstance(features, str) else list(features), LocalEngine(device, precision)
    rows = Inputs(table, encoding=encoding, check_labels=False).table()
    items = _table_items(rows, requests(names), images, normalise)
    arrays = _encoded(items, engine, progress)
    for note in items.caption_notes(with_blank=False):
        warnings.warn(note, stacklevel=2)
    return {name: np.asarray(assemble(canonical(name), arrays, lambda n: ArrayFeature(arrays[n]))) for name in names}


def encode_requests(
    table: Table, wanted: Sequence[Request], images: Folders, normalise: bool, engine: LocalEngine, progress: bool
) -> dict[str, np.ndarray]:
    """Each request's values for the table, by its stored name. ``engine`` keeps the models for the next call."""
    return _encoded(_table_items(table, wanted, images, normalise), engine, progress)


def _table_items(table: Table, wanted: Sequence[Request], images: Folders, normalise: bool) -> TableItems:
    photos = None
    if require_columns(table, wanted):
        folders, every = check_folders(image_folders(images) or table.folders), np.ones(len(table.rows), bool)
        photos = RowPhotos(table, folders, np.zeros((len(every), 16), np.uint8), every, every)
    return TableItems(table, photos, wanted, build_features(wanted, normalise, {}))


def _encoded(items: TableItems, engine: LocalEngine, progress: bool) -> dict[str, np.ndarray]:
    items.fit_projections(engine)
    rows, arrays = np.arange(len(items.table.rows)), {}
    for encoder, features in items.features.items():
        distinct = items.distinct(encoder, rows)
        for name, feature in features.items():
            arrays[name] = np.zeros((len(rows), *feature.layout.row_shape), feature.layout.dtype)
        work = Work(encoder, features, distinct.items, distinct.first_rows)
        has_entries = np.any([entry_counts(feature, work.items) for feature in features.values()], axis=0)
        engine.call(encoder, partial(_fill, arrays, work.take(np.flatnonzero(has_entries)), progress))
        originals = distinct.first_rows[distinct.of_row]
        repeats = np.flatnonzero(originals != rows)
        for some in np.split(repeats, range(_REPEATS_AT_ONCE, len(repeats), _REPEATS_AT_ONCE)):
            for name in features:
                arrays[name][some] = arrays[name][originals[some]]
    return arrays


def _fill(arrays: dict[str, np.ndarray], work: Work, progress: bool, model: Model) -> None:
    """Put each item's values into the first row that has it."""
    counts = {name: entry_counts(feature, work.items) for name, feature in work.features.items()}
    with tqdm(total=len(work.items), desc=", ".join(work.features), disable=not progress) as bar, quiet_decoding():
        for batch, results in encoded_batches(work, model, Stopwatch()):
            for (name, feature), values in zip(work.features.items(), results, strict=True):
                rows, lengths, flat = work.rows[batch], counts[name][batch], arrays[name].reshape(len(arrays[name]), -1)
                starts = lengths.cumsum() - lengths
                check_values(name, values, rows, starts)
                for part in unpack(feature.layout, values, rows, np.stack([starts, lengths], axis=1)):
                    flat[part.rows, part.columns] = part.values
            bar.update(batch.stop - batch.start)
