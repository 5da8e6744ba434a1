"""One feature of vectors, with its rows, as files that any program reads."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from ..errors import InputError
from .store import Store

_STEP_BYTES = 128 << 20


def export_size(store: Store, name: str) -> int:
    feature = store[name]
    if feature.ndim > 2:
        raise InputError(
            f"'{name}' is a sequence, of shape {feature.shape}, and only vectors can be exported. "
            "Export a reduction of it, or copy it to a .zarr or .h5 store."
        )
    return len(feature) * feature.n_columns * feature.dtype.itemsize


def _pieces(store: Store, name: str, advance: Callable[[int], object]) -> Iterator[tuple[slice, np.ndarray]]:
    feature = store[name]
    step = max(1, _STEP_BYTES // (feature.n_columns * feature.dtype.itemsize))
    for start in range(0, len(feature), step):
        yield (rows := slice(start, start + step)), (values := feature[rows])
        advance(values.nbytes)


def _npy(store: Store, name: str, draft: Path, advance: Callable[[int], object]) -> None:
    """``x.npy``, and its rows in ``x.rows.csv``."""
    from ..table.writing import write_csv

    feature = store[name]
    write_csv(store.rows, draft.with_suffix(".rows.csv"))
    with draft.open("wb") as file:
        header = {"descr": feature.dtype.str, "fortran_order": False, "shape": feature.shape}
        np.lib.format.write_array_header_1_0(file, header)
        for _, values in _pieces(store, name, advance):
            file.write(values.data)
        file.flush()
        os.fsync(file.fileno())


def _parquet(store: Store, name: str, draft: Path, advance: Callable[[int], object]) -> None:
    """The table, and the vectors as one more column."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    table, feature = pa.Table.from_pandas(store.rows, preserve_index=False), store[name]
    if name in table.column_names or feature.dtype.kind == "c":
        raise InputError(f"'{name}' is also a column's name, or is complex, which Parquet lacks. Export it as .npy.")
    vectors = pa.field(name, pa.list_(pa.from_numpy_dtype(feature.dtype), feature.n_columns))
    with draft.open("wb") as file:
        with pq.ParquetWriter(file, table.schema.append(vectors), use_dictionary=False) as writer:
            for rows, values in _pieces(store, name, advance):
                column = pa.FixedSizeListArray.from_arrays(values.reshape(-1), feature.n_columns)
                writer.write_table(table[rows].append_column(vectors, column))
        file.flush()
        os.fsync(file.fileno())


EXPORTERS = {".npy": _npy, ".parquet": _parquet}
