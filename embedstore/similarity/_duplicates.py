"""``duplicates``: clusters of rows that are near-copies of each other.

Where there are too many rows to compare every pair, k-means divides the space into *cells*, and each row is listed in
its nearest few. Two rows that are alike then nearly always share a cell, so only the rows within a cell are compared.
"""

import math
from collections.abc import Iterator
from numbers import Real

import numpy as np
import pandas as pd
from scipy.sparse import coo_array, csr_array
from scipy.sparse.csgraph import connected_components
from tqdm import tqdm

from .._arrays.lazy import LazyFeature, row_slices, whole_rows
from .._arrays.ranges import parse_size
from .._errors import InputError
from .._recipe import Recipe
from ..store._locations import PathLike
from ..store._store import Store, open
from ..table._table import as_text
from ._vectors import read_units, real_feature, unit, with_scales

# Resizing moves a photo's vector further than a changed word may move a text's.
_PHOTO_THRESHOLD, _OTHER_THRESHOLD = 0.95, 0.98
EXACT_ROWS = 100_000
_TILE = 1024  # rows on each side of one product
_WAITING_LINKS = 1 << 20
# In float32, a vector's cosine with its own copy may fall this far short of 1.
_ROUNDING = 1e-5
_ROWS_PER_CENTROID = 32  # to train on
_ROUNDS = 3  # of k-means
_TRIAL_PAIRS = 2000
_RECALL = 0.99  # of the trial pairs, which are the hardest to find: they lie just at the threshold


def duplicates(
    store: Store | PathLike,
    feature: str,
    threshold: float | None = None,
    *,
    across: str | None = None,
    save: str | None = None,
    overwrite: bool = False,
    memory: int | str = "1GB",
    progress: bool = False,
) -> pd.DataFrame:
    """Find the clusters of near-copies. Two rows are twins if their cosine similarity reaches ``threshold``.

    A cluster is all the rows that a chain of twins connects. Up to 100,000 distinct rows, every pair is compared.
    Beyond that an index chooses the pairs to compare, so that about one pair in a hundred may be missed.

    Parameters
    ----------
    store : Store or path
        It is only read, unless ``save`` is passed.
    feature : str
        A stored feature, a view or a join. Its rows are flattened. A row of zeros has no twin.
    threshold : float, optional
        Above 0, and at most 1. The default is 0.95 for a feature of photos alone, and 0.98 for any other.
    across : str, optional
        A column, such as ``split``. Only the clusters whose rows differ in it are returned. Blank cells do not count.
    save : str, optional
        A new column for every row's cluster, to pass as ``group`` to an evaluation. A row without a twin gets a number
        of its own. It has all the clusters, whatever ``across`` is.
    overwrite : bool, default False
        Whether ``save`` may replace a column that the store has.
    memory : int or str, default "1GB"
        The room for vectors. With less, the feature is read more often.
    progress : bool, default False
        Whether to show a progress bar on a terminal.

    Returns
    -------
    pandas.DataFrame
        The columns ``row`` and ``cluster``, for the rows that have a twin, sorted by cluster and then by row.
        Clusters are numbered from 0, in the order of their first rows.

    Examples
    --------
    >>> import embedstore, pandas as pd
    >>> store = embedstore.create("pets.zarr", pd.DataFrame({"split": ["train", "train", "test"]}))
    >>> store.add("vectors", [[1.0, 0.0], [0.0, 1.0], [0.1, 3.0]])
    >>> embedstore.duplicates(store, "vectors", across="split", save="cluster")
       row  cluster
    0    1        0
    1    2        0
    >>> store.rows["cluster"].tolist()
    [1, 0, 0]
    """
    store = store if isinstance(store, Store) else open(store, "r" if save is None else "r+")
    X = real_feature(store, feature)
    if threshold is None:
        threshold = _PHOTO_THRESHOLD if Recipe.of(store, feature).columns == ("image",) else _OTHER_THRESHOLD
    if isinstance(threshold, bool) or not isinstance(threshold, Real) or not 0 < float(threshold) <= 1:
        raise InputError(f"`threshold` is a cosine above 0 and at most 1, such as 0.98, not {threshold!r}.")
    if across not in [None, *(columns := store.columns())]:
        raise InputError(f"{store.path} has no column '{across}'. Give `across` one of: {', '.join(columns)}.")
    if save is not None:
        if not isinstance(save, str) or not save.strip():
            raise InputError(f"`save` takes the name of a column, such as 'cluster', not {save!r}.")
        with store.writing():  # so that a store which cannot be written is refused before the long work
            if save in columns and not overwrite:
                raise InputError(f"{store.path} has a column '{save}'. Choose another, or pass `overwrite=True`.")
    most_rows = max(1, parse_size(memory) // (4 * X.n_columns))
    labels = _cluster_labels(X, min(float(threshold), 1 - _ROUNDING), most_rows, progress)

    has_twin = np.bincount(labels)[labels] > 1
    order = np.argsort(~has_twin, kind="stable")
    clusters = np.empty(len(X), np.int64)
    clusters[order] = pd.factorize(labels[order])[0]
    found = pd.DataFrame({"row": np.flatnonzero(has_twin), "cluster": clusters[has_twin]})
    if across is not None:
        sides = as_text(store.read_columns([across])[across][has_twin]).replace("", None)
        found = found[sides.groupby(clusters[has_twin]).transform("nunique").to_numpy() > 1]
    if save is not None:
        store.set_column(save, clusters)
    return found.sort_values(["cluster", "row"], ignore_index=True)


class _Clusters:
    """The connected components of rows, as twins are found. Pairs are not kept, since copies can make billions."""

    def __init__(self, n_rows: int, threshold: float) -> None:
        self._labels, self._threshold = np.arange(n_rows), threshold
        self._links: list[np.ndarray] = []
        self._n_links = 0

    def compare(self, rows: np.ndarray, units: np.ndarray, later_rows: np.ndarray, later_units: np.ndarray) -> None:
        """Link the twins in which one of ``rows``, which rise, comes before one of ``later_rows``."""
        for right in row_slices(len(later_rows), _TILE):
            # With the last row too, a tile can meet itself, and a symmetric product takes half the time.
            for left in (tiles := row_slices(int(np.searchsorted(rows, later_rows[right].max(), "right")), _TILE)):
                labels, later_labels = self._labels[rows[left]], self._labels[later_rows[right]]
                n_joined = self._link(labels, units[left], later_labels, later_units[right])
                # Applied at once, the links of near-equal rows spare them the products with the tiles that follow.
                if self._n_links >= _WAITING_LINKS or (n_joined > _TILE // 8 and left in tiles[:-8]):
                    self.labels()

    def _link(self, labels: np.ndarray, units: np.ndarray, later_labels: np.ndarray, later_units: np.ndarray) -> int:
        """Link the twins of two tiles. Returns how many later rows join a cluster that most of the first tile is in."""
        common = np.sort(labels)[len(labels) // 2]  # if most rows share a label, it is the median
        inside, joined = labels == common, later_labels[:0]
        if 2 * np.count_nonzero(inside) > len(labels):
            # One twin in that cluster is enough for a row, and the rows that are in it need none.
            outside = later_labels != common
            joined = later_labels[outside][(units @ later_units[outside].T >= self._threshold)[inside].any(axis=0)]
            labels, units = labels[~inside], units[~inside]
        first, second = np.divmod(np.flatnonzero(units @ later_units.T >= self._threshold), len(later_labels))
        ends = np.append(labels[first], np.full(len(joined), common)), np.append(later_labels[second], joined)
        if (links := np.stack(ends)[:, ends[0] != ends[1]]).size:
            self._links.append(links)
            self._n_links += links.shape[1]
        return len(joined)

    def labels(self) -> np.ndarray:
        """Apply the links that wait, and return for each row a number that its whole cluster shares."""
        if self._links:
            ends = tuple(np.concatenate(self._links, axis=1))
            graph = coo_array((np.ones(self._n_links, bool), ends), (len(self._labels),) * 2)
            self._labels = connected_components(graph, directed=False)[1][self._labels]
        self._links, self._n_links = [], 0
        return self._labels


def _cluster_labels(X: LazyFeature, threshold: float, most_rows: int, progress: bool) -> np.ndarray:
    """For each row, a number that its whole cluster shares."""
    distinct, inverse = X.distinct()
    groups = [np.arange(len(distinct))] if len(distinct) <= EXACT_ROWS else cells(distinct, threshold, most_rows)
    clusters = _Clusters(len(distinct), threshold)
    n_pairs = sum(len(group) * (len(group) - 1) // 2 for group in groups)
    with tqdm(total=n_pairs, unit=" pairs", unit_scale=True, disable=None if progress else True) as bar:
        for rows, units, later_rows, later_units in _comparisons(distinct, groups, most_rows):
            clusters.compare(rows, units, later_rows, later_units)
            bar.update(int(np.searchsorted(rows, later_rows).sum()))
            del units  # so that the next rows have their room
    labels = clusters.labels()[inverse]

    # Rows that share their stored values are twins without being compared, unless those values are zeros.
    repeated = np.flatnonzero(np.bincount(inverse) > 1)
    for rows, values in whole_rows(distinct.take(repeated)):
        if len(zeros := repeated[rows[~values.any(axis=1)]]):
            labels = np.where(np.isin(inverse, zeros), len(distinct) + np.arange(len(X)), labels)
    return labels


def _comparisons(X: LazyFeature, groups: list[np.ndarray], most_rows: int) -> Iterator[tuple[np.ndarray, ...]]:
    """Yield arguments for ``_Clusters.compare`` that cover every pair within each group of rising rows."""
    small = [group for group in groups if 1 < len(group) <= most_rows // 8]
    # One pass over the feature reads many small groups.
    passes = np.cumsum([len(group) for group in small]) // max(1, most_rows * 3 // 4)
    for number in np.unique(passes):
        together = [small[place] for place in np.flatnonzero(passes == number)]
        rows = np.unique(np.concatenate(together))
        units = read_units(X.take(rows))
        for group in together:
            yield (group, units[np.searchsorted(rows, group)]) * 2
        del units
    # A large group is held a part at a time, while its later rows stream past.
    for group in (group for group in groups if len(group) > max(1, most_rows // 8)):
        for start in range(0, len(group), most_rows):
            rows, later = group[start : start + most_rows], group[start:]
            units = read_units(X.take(rows))
            for places, values in whole_rows(X.take(later)):
                yield rows, units, later[places], unit(values)
            del units


def cells(X: LazyFeature, threshold: float, most_rows: int) -> list[np.ndarray]:
    """The rows of each cell, in rising order. No more than ``most_rows`` are read into memory at once."""
    random = np.random.default_rng(0)
    # With this many cells, finding the rows' cells takes about as long as comparing the rows within them.
    n_cells = max(1, min(2 * math.isqrt(len(X)), min(len(X), most_rows) // _ROWS_PER_CENTROID))
    sample = read_units(X.take(random.choice(len(X), min(len(X), n_cells * _ROWS_PER_CENTROID), replace=False)))
    # The first rows get trial twins just at the threshold, in directions in which rows differ.
    trial = sample[:_TRIAL_PAIRS].copy()
    steps = np.subtract(*sample[random.integers(len(sample), size=(2, len(trial)))])
    twins = threshold * trial + math.sqrt(1 - threshold**2) * unit(steps - trial * np.vecdot(steps, trial)[:, None])
    # Embeddings often share one large direction, which tells no rows apart.
    mean = sample.mean(axis=0)
    sample -= mean
    # The rows that moved a centroid are unusually sure of their cell, so the trial's rows are left out.
    centroids = _centroids(sample[min(_TRIAL_PAIRS, len(sample) // 2) :], n_cells)
    del sample

    # Each row is listed in as many cells as it takes for nearly all the trial pairs to meet.
    ranks = [np.argsort(np.argsort((mean - side) @ centroids.T)) for side in (trial, twins)]
    n_listings = int(np.quantile(np.maximum(*ranks).min(axis=1), _RECALL, method="higher")) + 1
    if n_listings**2 >= n_cells:  # the rows are so alike that the cells would hold every pair, many times over
        return [np.arange(len(X))]
    listed, shifts = np.empty((len(X), n_listings), np.int32), centroids @ mean
    for rows, values in whole_rows(X):
        for part in row_slices(len(rows), _TILE):
            vectors, scales = with_scales(values[part])
            scores = vectors @ centroids.T * scales[:, None] - shifts
            for turn in range(n_listings):  # which is quicker than a partition
                best = scores.argmax(axis=1)
                listed[rows[part], turn] = np.where(scales, best, n_cells)  # zeros go nowhere
                scores[np.arange(len(best)), best] = -np.inf
    starts = np.arange(0, listed.size + 1, n_listings, dtype=np.int32 if listed.size < 1 << 31 else np.int64)
    by_cell = csr_array((np.ones(listed.size, bool), listed.ravel(), starts), (len(X), n_cells + 1)).tocsc()
    return np.split(by_cell.indices, by_cell.indptr[1:])[:n_cells]


def _centroids(sample: np.ndarray, n_cells: int) -> np.ndarray:
    """The centroids of spherical k-means. Those of scikit-learn vary in length, so a few would draw most rows."""
    centroids, rows = unit(sample[:n_cells]), np.arange(len(sample))
    for _ in range(_ROUNDS):
        nearest = np.concatenate([(sample[part] @ centroids.T).argmax(axis=1) for part in row_slices(len(rows), _TILE)])
        centroids = unit(csr_array((np.ones(len(rows), np.float32), (nearest, rows)), (n_cells, len(rows))) @ sample)
    return centroids
