"""Gram matrices of lazy features, and the PCA scores that follow from them.

Products are taken in float64: float32 would lose the variation in ids and in data with a large mean.
"""

from collections.abc import Iterator

import numpy as np

from .._arrays.floats import as_float32, check_finite
from .._arrays.lazy import Block, LazyFeature, row_slices
from .._arrays.moments import Rescaled
from ._eigen import rounding_noise, signed, top_eigenpairs

_TILE = 512  # rows of the result computed at once
_NARROWEST, _WIDEST = 256, 2048  # columns in a panel


def gram_matrix(X: LazyFeature, memory: int, Y: LazyFeature | None = None) -> np.ndarray:
    """Return ``X @ Y.T`` for flattened rows, or without ``Y`` ``X @ X.T``, using about ``memory`` bytes beside it.

    Joins are multiplied part by part, and each part's repeated rows once, where ``memory`` allows.
    """
    Y = X if Y is None else Y
    result = np.zeros((len(X), len(Y)))
    tile = int(np.clip(memory // (128 * max(1, *result.shape)), 8, _TILE))
    pairs = [(X, Y)]
    if [part.n_columns for part in X.parts()] == [part.n_columns for part in Y.parts()]:
        pairs = list(zip(X.parts(), Y.parts(), strict=True))
    # The first part is summed in the result itself, so let it be the one with the most distinct rows.
    pairs.sort(key=lambda pair: -len(pair[0].distinct()[0]))
    for number, (left, right) in enumerate(pairs if result.size else []):
        unique_left, rows = left.distinct()
        unique_right, columns = (unique_left, rows) if Y is X else right.distinct()
        extra = 8 * len(unique_left) * len(unique_right)
        if number == 0:
            a, b = _panels(unique_left, unique_right, memory)
            _add_products(result[: len(unique_left), : len(unique_right)], a, b, memory, tile)
            _rearrange(result, a.rank[rows], b.rank[columns], tile)
        elif extra <= memory // 2:
            a, b = _panels(unique_left, unique_right, memory - extra)
            products = np.zeros((len(unique_left), len(unique_right)))
            _add_products(products, a, b, memory - extra, tile)
            for chosen in row_slices(len(result), tile):
                result[chosen] += products[a.rank[rows[chosen]]].take(b.rank[columns], axis=1)
            del products
        else:
            # No room for a second matrix: sum in the result, repeats and all.
            a, b = _panels(left, left if Y is X else right, memory)
            _rearrange(result, a.order, b.order, tile)
            _add_products(result, a, b, memory, tile)
            _rearrange(result, a.rank, b.rank, tile)
        del a, b
    return result


def pca_scores(gram: np.ndarray, train: np.ndarray, n_components: int) -> np.ndarray:
    """Return every row's scores, float64 ``(n, n_components)``, under the PCA of the rows ``train`` alone.

    The first ``k`` columns are the scores for ``k`` components. Those beyond the data's rank are zero.
    ``gram`` is only read, and may be a memmap.
    """
    values, vectors = centred_eigenpairs(gram[np.ix_(train, train)], n_components)
    weights = vectors / np.sqrt(np.where(values > 0, values, np.inf))[:, None]
    spread = np.zeros((len(gram), n_components))
    np.add.at(spread, train, weights.T)
    scores = np.asarray(gram @ spread)
    return scores - scores[train].mean(axis=0)


def centred_eigenpairs(gram: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """Centre ``gram`` in place. Return the rows' squared singular values ``(k,)`` and left vectors ``(k, n)``."""
    noise = rounding_noise(gram)
    gram -= gram.mean(axis=0)
    gram -= gram.mean(axis=1, keepdims=True)
    values, vectors = top_eigenpairs(gram, k, noise)
    return np.where(values > noise, values, 0), signed(vectors - vectors.mean(axis=1, keepdims=True))


class _ColumnPanels:
    """A reader of a feature by ranges of columns, although it is stored by rows.

    A row's ``reach`` is the column where its padding starts. Rows are sorted longest first (``order``, whose inverse
    is ``rank``), so those that reach a column are always the first few. One pass over the feature keeps as many
    columns as fit ``memory``, and asking for later ones starts another.
    """

    def __init__(self, X: LazyFeature, memory: int) -> None:
        self._X = X
        # Rescaling a panel at a time lets a pass keep the narrower stored values.
        self._raw = X.raw if isinstance(X, Rescaled) else X
        self._capacity = memory // self._raw.dtype.itemsize
        self._reach = np.zeros(len(X), np.int64)
        self._keep(0, self._capacity // max(1, len(X)))
        self.order = np.argsort(-self._reach, kind="stable")
        self.rank = np.argsort(self.order)
        self.reach = self._reach[self.order]

    def rows_reaching(self, column: int) -> int:
        return int(np.count_nonzero(self.reach > column))

    def read(self, start: int, stop: int) -> np.ndarray:
        """Return columns ``start:stop``, as float64, of the first ``rows_reaching(start)`` rows of ``order``."""
        height = self.rows_reaching(start)
        if start < self._kept.start or stop > self._kept.stop:
            self._keep(start, max(stop, start + self._capacity // max(1, height)))
        panel = np.zeros((height, stop - start))
        for rows, columns, values in _within(self._blocks, start, stop):
            values = as_float32(values) if values.dtype == np.float16 else values
            panel[self.rank[rows], columns.start - start : columns.stop - start] = values
        check_finite(panel)
        if isinstance(self._X, Rescaled):
            panel -= self._X.shift[start:stop]
            panel /= self._X.scale[start:stop]
        return panel

    def _keep(self, start: int, stop: int) -> None:
        self._kept = range(start, stop)
        self._blocks: list[Block] = []
        for block in self._raw.blocks():
            self._reach[block.rows] = np.maximum(self._reach[block.rows], block.columns.stop)
            # A view would keep its whole block alive.
            self._blocks += [piece._replace(values=piece.values.copy()) for piece in _within([block], start, stop)]


def _within(blocks: list[Block], start: int, stop: int) -> Iterator[Block]:
    """Yield what the blocks hold of the columns ``start:stop``."""
    for rows, columns, values in blocks:
        first, last = max(start, columns.start), min(stop, columns.stop)
        if first < last:
            yield Block(rows, slice(first, last), values[:, first - columns.start : last - columns.start])


def _panels(X: LazyFeature, Y: LazyFeature, memory: int) -> tuple[_ColumnPanels, _ColumnPanels]:
    if Y is X:
        panels = _ColumnPanels(X, memory * 5 // 8)
        return panels, panels
    share = memory * 5 // 8 // (len(X) + len(Y))
    return _ColumnPanels(X, share * len(X)), _ColumnPanels(Y, share * len(Y))


def _add_products(out: np.ndarray, a: _ColumnPanels, b: _ColumnPanels, memory: int, tile: int) -> None:
    """Add the products of the rows of ``a`` and ``b``, each in its own ``order``, to ``out``."""
    start, end = 0, min(a.reach[0], b.reach[0])
    while start < end:
        height = a.rows_reaching(start)
        widest = np.clip(memory // (32 * (height + (0 if b is a else b.rows_reaching(start)))), 1, _WIDEST)
        # End the panel where a tenth of its rows have ended: beyond, it would multiply their padding.
        stop = int(min(max(a.reach[height * 9 // 10], start + _NARROWEST), start + widest, end))
        left = a.read(start, stop)
        right = left if b is a else b.read(start, stop)
        for rows in row_slices(height if left.any() else 0, tile):  # padding may lie inside a row, too
            if b is a:
                out[rows, : rows.start] += left[rows] @ left[: rows.start].T
                out[rows, rows] += left[rows] @ left[rows].T
            else:
                out[rows, : len(right)] += left[rows] @ right.T
        del left, right
        start = stop
    if b is a:
        for rows in row_slices(len(out), tile):
            out[: rows.start, rows] = out[rows, : rows.start].T


def _rearrange(matrix: np.ndarray, rows: np.ndarray, columns: np.ndarray, tile: int) -> None:
    """Set ``matrix[:] = matrix[rows][:, columns]`` without making a second matrix."""
    if not np.array_equal(columns, np.arange(len(columns))):
        for chosen in row_slices(rows.max() + 1, tile):
            matrix[chosen] = matrix[chosen].take(columns, axis=1)
    if not np.array_equal(rows, np.arange(len(rows))):
        for chosen in row_slices(len(columns), tile):
            matrix[:, chosen] = matrix[rows, chosen]
