"""The running mean and scatter matrix of rows that arrive in batches."""

from collections.abc import Iterable, Iterator

import numpy as np

from .floats import as_float32, check_finite

_BATCH_BYTES = 12 << 20


class Scatter:
    """Sums ``(x - mean)(x - mean)'`` in float64, with the same result for any batches in any order.

    ``dtype`` is the precision of one batch's products. Each batch is centred on its own mean first,
    so float32 loses nothing to a large mean.
    """

    def __init__(self, width: int, dtype: type = np.float64) -> None:
        self.count = 0
        self.mean = np.zeros(width)
        self.matrix = np.zeros((width, width))
        self._batch_rows = max(width // 2, _BATCH_BYTES // (width * np.dtype(dtype).itemsize))
        self._dtype = dtype

    def add(self, rows: np.ndarray) -> None:
        """Take in one or more rows, ``(k, width)``."""
        for batch in np.array_split(rows, max(1, round(len(rows) / self._batch_rows))):
            self._add(batch)

    def _add(self, rows: np.ndarray) -> None:
        size = len(rows)
        batch: np.ndarray = (as_float32(rows) if rows.dtype == np.float16 else rows).astype(
            self._dtype, copy=rows.dtype != np.float16
        )
        weights: np.ndarray = np.full(size, 1 / size, self._dtype)
        with np.errstate(invalid="ignore", over="ignore"):
            # Near the mean, and exactly on it in a constant column.
            origin = batch[0] + (batch[:: max(1, size // 64)] - batch[0]).mean(axis=0)
            batch -= origin
            offset = (weights @ batch).astype(np.float64)
            products = batch.T @ batch
        check_finite(products.diagonal())
        step = origin - self.mean + offset
        total = self.count + size
        self.matrix += products
        del products
        self.matrix += np.stack([step * (self.count * size / total), -size * offset], axis=1) @ [step, offset]
        self.mean += step * (size / total)
        self.count = total


def gathered(batches: Iterable[np.ndarray], least: int = 1024) -> Iterator[np.ndarray]:
    """Small batches joined, since each costs an update of the whole matrix."""
    waiting: list[np.ndarray] = []
    count = 0
    for batch in batches:
        if len(batch) >= least:
            yield batch
            continue
        waiting.append(batch.copy())  # the caller may reuse its buffer
        count += len(batch)
        if count >= least:
            yield np.concatenate(waiting)
            waiting, count = [], 0
    if count:
        yield np.concatenate(waiting)
