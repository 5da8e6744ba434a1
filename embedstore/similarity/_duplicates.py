"""``duplicates``: clusters of rows that are near-copies of each other."""

from collections.abc import Iterator
from numbers import Real

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from tqdm import tqdm

from .._arrays.lazy import LazyFeature, whole_rows
from .._arrays.ranges import parse_size
from .._errors import InputError
from ..store._locations import PathLike
from ..store._store import Store, open
from ._vectors import read_units, real_feature, unit

EXACT_ROWS = 100_000
_TILE = 1024  # rows on each side of one product
_WAITING_LINKS = 1 << 20
# In float32, a vector's cosine with its own copy may fall this far short of 1.
_ROUNDING = 1e-5


def duplicates(
    store: Store | PathLike,
    feature: str,
    threshold: float = 0.98,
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
    threshold : float, default 0.98
        Above 0, and at most 1.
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
    if isinstance(threshold, bool) or not isinstance(threshold, Real) or not 0 < float(threshold) <= 1:
        raise InputError(f"`threshold` is a cosine above 0 and at most 1, such as 0.98, not {threshold!r}.")
    store = store if isinstance(store, Store) else open(store, "r" if save is None else "r+")
    _check_columns(store, across, save, overwrite)
    X = real_feature(store, feature)
    most_rows = max(1, parse_size(memory) // (4 * X.n_columns))
    labels = _cluster_labels(X, min(float(threshold), 1 - _ROUNDING), most_rows, progress)

    has_twin = np.bincount(labels)[labels] > 1
    order = np.argsort(~has_twin, kind="stable")
    clusters = np.empty(len(X), np.int64)
    clusters[order] = pd.factorize(labels[order])[0]
    found = pd.DataFrame({"row": np.flatnonzero(has_twin), "cluster": clusters[has_twin]})
    if across is not None:
        cells = store.read_columns([across])[across][has_twin]
        sides = cells.astype(str).where(cells.notna() & (cells.astype(str) != ""))
        found = found[sides.groupby(clusters[has_twin]).transform("nunique").to_numpy() > 1]
    if save is not None:
        store.set_column(save, clusters)
    return found.sort_values(["cluster", "row"], ignore_index=True)


def _check_columns(store: Store, across: str | None, save: str | None, overwrite: bool) -> None:
    """Refuse, before the long work, a column that cannot be read or written."""
    columns = store.columns()
    if across is not None and across not in columns:
        raise InputError(f"{store.path} has no column '{across}'. Give `across` one of: {', '.join(columns)}.")
    if save is None:
        return
    if not isinstance(save, str) or not save.strip():
        raise InputError(f"`save` takes the name of a column, such as 'cluster', not {save!r}.")
    if save in columns and not overwrite:
        raise InputError(f"{store.path} has a column '{save}'. Give `save` another name, or pass `overwrite=True`.")
    with store.writing():
        pass


class _Clusters:
    """The connected components of rows, as twins are found. Pairs are not kept, since copies can make billions."""

    def __init__(self, n_rows: int, threshold: float) -> None:
        self._labels, self._threshold = np.arange(n_rows), threshold
        self._links: list[np.ndarray] = []
        self._n_links = 0

    def compare(self, rows: np.ndarray, units: np.ndarray, later_rows: np.ndarray, later_units: np.ndarray) -> None:
        """Link the twins in which one of ``rows``, which rise, comes before one of ``later_rows``."""
        for later in range(0, len(later_rows), _TILE):
            right = slice(later, later + _TILE)
            end = int(np.searchsorted(rows, later_rows[right].max()))
            for start in range(0, end, _TILE):
                left = slice(start, min(start + _TILE, end))
                labels, later_labels = self._labels[rows[left]], self._labels[later_rows[right]]
                if (labels == later_labels[0]).all() and (later_labels == labels[0]).all():
                    continue
                n_joined = self._link(labels, units[left], later_labels, later_units[right])
                # Applied at once, the links of near-equal rows spare them the products with the tiles that follow.
                if self._n_links >= _WAITING_LINKS or (n_joined > _TILE // 8 and end - start > 8 * _TILE):
                    self.labels()

    def _link(self, labels: np.ndarray, units: np.ndarray, later_labels: np.ndarray, later_units: np.ndarray) -> int:
        """Link the twins of two tiles. Returns how many later rows join a cluster that most of the first tile is in."""
        inside, joined = labels == (common := np.sort(labels)[len(labels) // 2]), later_labels[:0]
        if 2 * np.count_nonzero(inside) > len(labels):
            # One twin in that cluster is enough for a row, and the rows that are in it need none.
            outside = later_labels != common
            joined = later_labels[outside][(units @ later_units[outside].T >= self._threshold)[inside].any(axis=0)]
            labels, units = labels[~inside], units[~inside]
        twins = np.divmod(np.flatnonzero(units @ later_units.T >= self._threshold), len(later_labels))
        links = np.stack(
            [np.append(labels[twins[0]], np.full(len(joined), common)), np.append(later_labels[twins[1]], joined)]
        )
        if n_new := int(np.count_nonzero(is_new := links[0] != links[1])):
            self._links.append(links[:, is_new])
            self._n_links += n_new
        return len(joined)

    def labels(self) -> np.ndarray:
        """Apply the links that wait, and return for each row a number that its whole cluster shares."""
        if self._n_links:
            ends = tuple(np.concatenate(self._links, axis=1))
            graph = coo_array((np.ones(self._n_links, bool), ends), (len(self._labels),) * 2)
            self._labels = connected_components(graph, directed=False)[1][self._labels]
        self._links, self._n_links = [], 0
        return self._labels


def _cluster_labels(X: LazyFeature, threshold: float, most_rows: int, progress: bool) -> np.ndarray:
    """For each row, a number that its whole cluster shares."""
    distinct, inverse = X.distinct()
    if len(distinct) <= EXACT_ROWS:
        groups = [np.arange(len(distinct))]
    else:
        from ._cells import cells

        groups = cells(distinct, threshold, most_rows)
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
