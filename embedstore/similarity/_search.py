"""``search``: the rows nearest to some queries, found exactly in one pass over a feature."""

import os
from collections.abc import Iterator, Mapping, Set
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from .._arrays.floats import first_not_finite
from .._arrays.lazy import LazyFeature, whole_rows
from .._arrays.ranges import whole_number
from .._arrays.threads import cpu_count, map_ahead, one_blas_thread
from .._errors import InputError, warn
from .._io.extras import needing
from .._io.urls import locate
from .._recipe import Part, Recipe
from ..encoders._files import ModelFiles
from ..encoders._registry import stored_request
from ..photos._names import PHOTO_SUFFIXES
from ..store._locations import PathLike
from ..store._store import Store, open
from ..table._where import Where, matching_rows
from ._vectors import real_feature, unit, with_scales

_TILE = 1 << 20  # similarities that a thread holds at once
_MOST_THREADS = 8  # more would only wait for the reads
# The features that put photos and texts in one space.
_OTHER_TOWER = {"siglip-image": "siglip-text", "siglip-text": "siglip-image"}
_NOUNS = {"image": "a photo", "caption": "a text"}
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
        For ``sentence``, a text gets the model's prompt for queries if it names one, or e5's for ``"passage: "``.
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


def query_vectors(store: Store, feature: str, queries: Any, device: str) -> np.ndarray:
    """The queries as float32 ``(n_queries, n_columns)``, each of length 1."""
    if isinstance(queries, Mapping | Set):
        raise InputError(f"`queries` takes a list or a DataFrame, not a {type(queries).__name__}.")
    queries = list(queries) if isinstance(queries, Iterator | pd.Series) else queries
    if (table := _as_table(queries)) is not None:
        queries = _recipe(store, feature, table).encoder(device)(table)
    vectors = _as_vectors(queries, store[feature], feature)
    if (number := first_not_finite(vectors)) is not None:
        raise InputError(f"Query {number} holds NaN or infinity. Replace those values, or leave it out.")
    if len(zeros := np.flatnonzero(~vectors.any(axis=1))):
        raise InputError(f"Query {zeros[0]} is all zeros in '{feature}', so it has no nearest rows. Leave it out.")
    return unit(vectors)


def _as_table(queries: Any) -> pd.DataFrame | None:
    """Texts and photos as a table of ``caption`` or ``image``. None if the queries are neither."""
    if isinstance(queries, pd.DataFrame):
        table = queries.filter(list(_NOUNS))
        if "image" in table:
            table = table.assign(image=table["image"].map(_photo))
        return None if table.empty else table
    listed = [queries] if isinstance(queries, str | os.PathLike) else queries
    is_list = pd.api.types.is_list_like(listed) and not isinstance(listed, LazyFeature) and len(listed)
    if not is_list or not all(isinstance(query, str | os.PathLike) for query in listed):
        return None
    are_photos = {not isinstance(query, str) or query.lower().endswith(PHOTO_SUFFIXES) for query in listed}
    if len(are_photos) > 1:
        raise InputError("`queries` has both texts and photos. Search for each kind in a call of its own.")
    return _as_table(pd.DataFrame({"image" if are_photos.pop() else "caption": list(listed)}))


def _photo(name: Any) -> str:
    if not isinstance(path := locate(str(name)), Path) or not path.is_file():
        raise InputError(f"There is no photo {path} on this machine to search with. Check its path, or download it.")
    return str(path.absolute())


def _recipe(store: Store, feature: str, table: pd.DataFrame) -> Recipe:
    """How to encode the table's rows so that they can be compared with the feature."""
    recipe = Recipe.of(store, feature)
    if not recipe.encodable:
        raise InputError(
            f"'{feature}' is an added array, a stored projection or the work of an encoder that is not registered "
            "here, so a text or photo cannot be put in its space. Search with a row, or in another feature."
        )
    if set(recipe.columns) <= set(table):
        asked = {part.name: _with_query_prompt(part) for part in recipe.parts}
        return Recipe(
            feature, [asked[side].name if side in asked else side for side in recipe.sides], [*asked.values()]
        )
    if len(recipe.parts) == 1 and recipe.parts[0].identity["feature"] in _OTHER_TOWER:
        return _other_tower(recipe.parts[0])
    raise InputError(
        f"'{feature}' is computed from {' and '.join(_NOUNS[name] for name in recipe.columns)}, and the query is only "
        f"{_NOUNS[table.columns[0]]}. To match texts with photos, embed and search siglip-image or siglip-text."
    )


def _with_query_prompt(part: Part) -> Part:
    """A ``sentence`` part with the prompt that its model wants before a query, where that is known."""
    if part.identity["feature"] != "sentence":
        return part
    request, own = stored_request(part.name, part.identity), part.identity["prompt"]
    with needing("embed", f"'{part.name}'"):
        files = ModelFiles.find(request.options.get("model", part.identity["model"]), part.identity["revision"])
    named = files.settings("config_sentence_transformers.json").get("prompts") or {}
    prompt = named.get("query") or ("query: " if own == "passage: " else own)  # e5's files name no prompts
    return Part(request.spelled(prompt=prompt), part.shape, part.identity | {"prompt": prompt})


def _other_tower(part: Part) -> Recipe:
    """The recipe of the text tower that belongs to this image tower, or the other way round."""
    own = stored_request(part.name, part.identity)
    request = replace(
        own,
        kind=_OTHER_TOWER[own.kind],
        options={key: value for key, value in own.options.items() if key == "model"},
        defaults={key: own.defaults[key] for key in ("model", "revision")},
        continues=None,
    )
    # With the stored revision, a local folder whose weights have changed since is refused.
    identity = request.build(normalise=True).identity | {"revision": part.identity["revision"]}
    return Recipe(name := request.spelled(), [name], [Part(name, part.shape, identity)])


def _as_vectors(queries: Any, X: LazyFeature, feature: str) -> np.ndarray:
    """Row numbers or values as ``(n_queries, n_columns)``."""
    try:
        array = np.asarray(queries)
    except ValueError:
        raise InputError(f"The vectors in `queries` differ in length. Each needs {X.n_columns:,} values.") from None
    if array.dtype.kind not in "biuf" or not array.size:
        raise InputError("`queries` takes one or more texts, paths of photos, row numbers or vectors, all of one kind.")
    is_one_vector = array.shape in (X.shape[1:], (X.n_columns,))
    if array.dtype.kind in "iu" and array.ndim <= 1 and not (array.ndim and is_one_vector and array.dtype == X.dtype):
        rows = [whole_number("A row to search with", row, 0, len(X)) for row in array.reshape(-1).tolist()]
        if is_one_vector and len(rows) > 1:
            warn(f"`queries` is taken as {len(rows):,} row numbers. If it is one vector, pass it as floats.")
        array = X[rows]
    elif not is_one_vector and (not array.ndim or array.shape[1:] not in (X.shape[1:], (X.n_columns,))):
        raise InputError(f"`queries` has the shape {array.shape}, and a row of '{feature}' has {X.shape[1:]}.")
    return array.reshape(-1, X.n_columns)
