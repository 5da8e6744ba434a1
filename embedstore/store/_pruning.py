"""Taking rows out of a store. Blocks never change: only the table and each feature's row arrays get shorter."""

import copy
from dataclasses import replace

import numpy as np
import pandas as pd

from ._format import ROW_ARRAYS
from ._rows import table_parts
from ._store import Store


class PrunedStore(Store):
    """A store as it will be with only the ``kept`` rows, for a job to plan on. :meth:`commit` makes it so."""

    def __init__(self, whole: Store, kept: np.ndarray) -> None:
        super().__init__(copy.deepcopy(whole.form))
        self._whole, records = whole, {}
        for name, record in whole.records.items():
            if (mask := kept[: record.n_rows]).any():
                arrays = {key: whole.reader(name).array(key)[mask] for key in ROW_ARRAYS if key in record.arrays}
                record = replace(record, planned_rows=int(kept[: record.planned_rows].sum()))
                records[name] = record.with_arrays(arrays, self.form.unwritten)
        table = table_parts(whole.rows[kept], self.form.unwritten)
        self._manifest = replace(whole.manifest, table=table, features=records)

    def commit(self, rows: pd.DataFrame, skipped: pd.DataFrame) -> None:
        """Change the whole store's table and features in one step. ``rows`` starts with the kept ones."""
        with self._whole.writing() as writer:
            records = [
                writer.with_arrays(record, {key: self.reader(name).array(key) for key in record.arrays})
                for name, record in self.records.items()
            ]
            table, listed = writer.put_parts(rows), writer.put_parts(skipped, "skipped")
            writer.publish(*records, without=set(self._whole.records) - set(self.records), table=table, skipped=listed)
