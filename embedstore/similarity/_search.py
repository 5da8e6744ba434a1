"""``search``: the rows nearest to some queries, found exactly in one pass over a feature."""

from typing import Any

import numpy as np
import pandas as pd

from .._arrays.lazy import LazyFeature, whole_rows
from .._arrays.ranges import whole_number
from .._arrays.threads import cpu_count, map_ahead, one_blas_thread
from ..store._locations import PathLike
from ..store._store import Store, open
from ..table._where import Where, matching_rows
from ._queries import query_vectors
from ._vectors import real_feature, with_scales

_TILE = 1 << 20  # similarities that a thread holds at once
_MOST_THREADS = 8  # more would only wait for the reads
_MATCH = np.dtype([("query", np.int64), ("row", np.int64), ("similarity", np.float32)])


def search(
    store: Store | PathLike, feature: str, queries: Any, k: int = 10, *, where: Where = None, device: str = "auto"
) -> pd.DataFrame:
    """Find the ``k`` rows that are nearest to each query by cosine similarity.

    The result is exact. The feature is read once for all the queries, a few megabytes at a time.

    Parameters
    ----------
    store : Store or path
        It is only read.
    feature : str
        A stored feature, a view or a join. Its rows are flattened.
    queries : str, path, int, array, or a list of one of those
        Texts, paths of photos, row numbers, or vectors of shape ``(n_queries, ...)`` or of one row's shape. A string
        that ends as a photo's name does is a path. A DataFrame of ``caption``, ``image`` or both says which is meant.
        Texts and photos are encoded as the feature was, or by the other tower of a SigLIP or CLIP model.
    k : int, default 10
        The number of rows for each query. A smaller store gives all of its rows.
    where : str, list, dict or array of bool, optional
        Conditions such as ``"split!=test"``, or a mask. Only these rows are found, though any row may be a query.
    device : str, default "auto"
        Where texts and photos are encoded.

    Returns
    -------
    pandas.DataFrame
        The columns ``query`` (its position, from 0), ``row`` and ``similarity``. Each query's best row comes first,
        and equal ones come in the store's order. A row that is used as a query finds itself too.

    Examples
    --------
    >>> import embedstore, pandas as pd
    >>> store = embedstore.create("pets.zarr", pd.DataFrame({"caption": ["a cat", "a dog", "a kitten"]}))
    >>> store.add("vectors", [[1.0, 0.0], [0.0, 1.0], [4.0, 3.0]])
    >>> embedstore.search(store, "vectors", [[2.0, 0.0]], k=2)
       query  row  similarity
    0      0    0         1.0
    1      0    2         0.8
    """
    k = whole_number("`k`", k, 1)
    store = store if isinstance(store, Store) else open(store)
    X = real_feature(store, feature)
    rows = np.arange(len(X)) if where is None else np.flatnonzero(matching_rows(store.rows, where))
    matches = _nearest(X.take(rows), query_vectors(store, feature, queries, device), min(k, len(rows)))
    return pd.DataFrame(matches).assign(row=rows[matches["row"]], similarity=matches["similarity"].clip(-1, 1))


def _nearest(X: LazyFeature, queries: np.ndarray, k: int) -> np.ndarray:
    """The ``k`` best matches of each of these unit vectors, in order."""
    # What a row must reach to be among each query's best so far. It only rises, so a thread may see an old value.
    floors = np.full(len(queries), -np.inf, np.float32)

    def candidates(block: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
        rows, (vectors, scales) = block[0], with_scales(block[1])
        found, step = [], max(1, _TILE // len(rows))
        for start in range(0, len(queries), step):
            similarities, floor = vectors @ queries[start : start + step].T, floors[start : start + step]
            similarities *= scales[:, None]
            if len(rows) > k and np.isinf(floor).any():
                floor = np.partition(similarities, -k, axis=0)[-k]
            places, numbers = np.divmod(np.flatnonzero(similarities >= floor), similarities.shape[1])
            matches = np.empty(len(places), _MATCH)
            matches["query"], matches["row"] = start + numbers, rows[places]
            matches["similarity"] = similarities[places, numbers]
            found.append(matches)
        return np.concatenate(found)

    kept, n_new = [], 0
    with one_blas_thread():
        for matches in map_ahead(candidates, whole_rows(X), min(cpu_count(), _MOST_THREADS)):
            kept.append(matches)
            if (n_new := n_new + len(matches)) >= k * len(queries):
                kept, n_new = [_best(np.concatenate(kept), k)], 0
                if len(kept[0]) == k * len(queries):
                    floors = kept[0]["similarity"][k - 1 :: k].copy()
    return _best(np.concatenate(kept), k)


def _best(matches: np.ndarray, k: int) -> np.ndarray:
    """Each query's first ``k`` matches, by falling similarity and then by row."""
    matches = matches[np.lexsort((matches["row"], -matches["similarity"], matches["query"]))]
    ranks = np.arange(len(matches)) - np.searchsorted(matches["query"], matches["query"])
    return matches[ranks < k]
