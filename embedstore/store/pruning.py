"""A store as it will be without some rows. Blocks never change: only each feature's row arrays get shorter."""

from dataclasses import replace

import numpy as np
import pandas as pd

from .feature import BlockReader
from .records import ROW_ARRAYS, ArrayRecord
from .store import Store


class Pruned(Store):
    """For planning. Nothing is written until :meth:`commit`."""

    def __init__(self, store: Store, kept: np.ndarray) -> None:
        super().__init__(store._backend, writable=False)
        self._whole, self._kept = store, kept
        self._arrays: dict[str, dict[str, np.ndarray]] = {}
        records = {}
        for name, record in store._manifest.features.items():
            mine = kept[: record.n_rows]
            if mine.any():
                shortened = [array for array in ROW_ARRAYS if array in record.arrays and not mine.all()]
                arrays = self._arrays[name] = {array: store._reader(name).array(array)[mine] for array in shortened}
                records[name] = replace(
                    record, arrays=record.arrays | {n: ArrayRecord.of(a) for n, a in arrays.items()}
                )
        manifest = replace(store._manifest, n_rows=int(kept.sum()), features=records)
        self._snapshot = self._snapshot._replace(manifest=manifest)

    @property
    def rows(self) -> pd.DataFrame:
        return self._whole.rows[self._kept].reset_index(drop=True)

    def commit(self, rows: pd.DataFrame, skipped: pd.DataFrame) -> None:
        """``rows`` starts with the kept ones. The table and all features change in one step."""
        with self._whole._writing() as writer:
            records = [writer.with_arrays(r, self._arrays[name]) for name, r in self._manifest.features.items()]
            self._whole._put_rows(rows, skipped, records)

    def _reader(self, name: str) -> BlockReader:
        return BlockReader(self._backend, self._manifest.features[name], self._arrays[name])
