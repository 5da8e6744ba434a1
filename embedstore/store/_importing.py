"""``import``: a user's own vectors into a store, without the rows that it has already."""

from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd
import xxhash
from tqdm import tqdm

from .._arrays.lazy import whole_rows
from .._errors import InputError
from ..table._reading import Source, Sources
from ..table._vectors import RowBatch, read_vectors
from ._locations import PathLike, exists, new_form, store_path
from ._rows import cell_digests, index_digest
from ._store import Store, open
from ._values import append_rows, feature_name, own_features
from ._writer import writing


def import_vectors(
    data: Sources,
    store: PathLike,
    *,
    rows: Source | None = None,
    name: str | None = None,
    encoding: str | None = None,
    progress: bool = False,
) -> Store:
    """Put your own vectors in a store, or add them to one, a few megabytes at a time.

    Each column of vectors becomes a feature of that name and dtype, and the other columns become the table. A row is
    not added again if the store has its vectors and its cells, as they are now or as they were imported. Repeats count.
    Ragged, missing or infinite values are refused. Then, as after a kill, the store is as it was.

    Parameters
    ----------
    data : path, table, or a list of those
        Parquet, Arrow or ``.npy`` files, folders or globs of them, or a folder from Hugging Face's ``save_to_disk``.
    store : str or path
        A name that ends in ``.zarr`` or ``.h5``.
    rows : path or table, optional
        For ``.npy``, a table with a row for each vector. By default the table has only their places, as ``input_row``.
    name : str, optional
        For ``.npy``, the feature's name. By default that of the store's only feature, or else of the file.
    encoding : str, optional
        That of ``rows``, if it is text in another encoding than UTF-8.
    progress : bool, default False
        Show progress on standard error.

    Returns
    -------
    Store
        The store, open for writing.

    Examples
    --------
    >>> import embedstore, pandas as pd
    >>> pd.DataFrame({"pet": ["cat", "dog"], "x": [[0.1, 0.2], [0.3, 0.4]]}).to_parquet("pets.parquet")
    >>> store = embedstore.import_vectors("pets.parquet", "pets.zarr")
    >>> store["x"].shape, list(store.rows)
    ((2, 2), ['pet'])
    """

    def batches(only_feature: str | None) -> Iterator[RowBatch]:
        with tqdm(unit=" rows", unit_scale=True, disable=not progress, delay=1) as bar:
            for batch in read_vectors(data, rows, name, only_feature, encoding):
                yield batch._replace(values={feature_name(key): values for key, values in batch.values.items()})
                bar.update(len(batch.rows))

    if not exists(path := store_path(store)):
        with new_form(path) as form, writing(form, is_new=True) as writer:
            writer.manifest.source_index = index_digest(data if rows is None else rows)
            append_rows(writer, batches(None))
        return open(path, "r+")
    with (opened := open(path, "r+")).writing() as writer:
        names = own_features(opened.manifest)
        append_rows(writer, _new_rows(opened, names, batches(names[0] if len(names) == 1 else None)))
        if opened.needs_tidying():  # an earlier run was killed after its commit
            writer.publish()
    return opened


def _new_rows(store: Store, names: list[str], batches: Iterable[RowBatch]) -> Iterator[RowBatch]:
    """Yield the rows that the store lacks. Refuses, at its end, an input that only gives stored rows other cells."""
    vectors, table = np.zeros(len(store), np.uint64), store.rows
    for name in names:
        for numbers, values in whole_rows(store[name]):
            vectors[numbers] += _vector_digests(values)
    keyed = [name for name in names if "item_keys" in store.records[name].arrays]
    as_imported = _Unpaired(vectors + store.reader(keyed[0]).array("item_keys") if keyed else vectors[:0])
    by_vectors, as_now = _Unpaired(vectors), dict[tuple[str, ...], _Unpaired]()
    has_new_vectors, has_stored_rows, first_new = not names, False, ""
    for batch in batches:
        if batch.values.keys() != set(names):
            yield batch  # for `append_rows` to refuse
        keys = np.zeros(len(batch.rows), np.uint64)
        for name, values in batch.values.items():
            keys += _vector_digests(values.astype(store.records[name].layout.dtype, copy=False))
        if (shared := tuple(name for name in table if name in batch.rows)) not in as_now:
            as_now[shared] = _Unpaired(vectors + cell_digests(table[list(shared)]))
        is_stored = as_imported.pair(keys + cell_digests(batch.rows))
        is_stored |= as_now[shared].pair(keys + cell_digests(batch.rows[list(shared)])) & bool(names or shared)
        has_new_vectors |= not by_vectors.pair(keys).all()
        has_stored_rows |= bool(is_stored.any())
        if not is_stored.all():
            new = ~is_stored if is_stored.any() else slice(None)  # a slice copies nothing
            yield RowBatch(batch.rows[new], {n: batch.values[n][new] for n in names}, batch.origin, batch.places[new])
            first_new = first_new or batch.where(int(is_stored.argmin()))
    if first_new and has_stored_rows and not has_new_vectors:
        raise InputError(
            f"{first_new}: {store.path} has these vectors with other cells, and the input has no new vectors. "
            "Nothing was stored. To correct cells, use `embedstore label`."
        )


def _vector_digests(values: np.ndarray) -> np.ndarray:
    rows = np.ascontiguousarray(values).reshape(len(values), -1).view(np.uint8)
    return np.fromiter((xxhash.xxh3_64_intdigest(row.data) for row in rows), np.uint64, len(rows))


class _Unpaired:
    """The digests of the stored rows that no row of the input has restated yet."""

    def __init__(self, digests: np.ndarray) -> None:
        distinct, counts = np.unique(digests, return_counts=True)
        # The last count is that of any digest which is not found.
        self._distinct, self._counts = pd.Index(distinct), np.append(counts, 0)

    def pair(self, digests: np.ndarray) -> np.ndarray:
        """Pair each of these with a stored row of its own, and return a mask of those that found one."""
        places = self._distinct.get_indexer(digests)
        is_paired = pd.Series(places).groupby(places).cumcount().to_numpy() < self._counts[places]
        np.subtract.at(self._counts, places[is_paired], 1)
        return is_paired
