"""Copying a store, or some of its features, to another store or to a plain file.

One feature of vectors, with its rows, as files that any program reads.
"""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from tqdm import tqdm

from .._arrays.ranges import format_size
from .._arrays.threads import map_ahead
from ..errors import InputError
from ._hdf5 import pack
from .format import Chunk, Manifest
from .locations import PathLike, appearing, check_space, folder_backend
from .reader import BlockReader
from .store import Store, open
from .writer import writing


def copy(
    source: PathLike,
    destination: PathLike,
    features: str | Sequence[str] | None = None,
    *,
    writable: bool = False,
    progress: bool = False,
) -> int:
    """Copy bit for bit, checking every block, and return the size. The destination appears only when it is whole.

    It ends in ``.zarr``; in ``.h5``, for one read-only file (``writable`` gives the form with a
    folder of blocks); or, for one feature of vectors, in ``.npy`` or ``.parquet``.
    """
    store, path = open(source), Path(destination).expanduser().absolute()
    names = [features] if isinstance(features, str) else list(features or [])
    if path.suffix not in (".zarr", ".h5", *EXPORTERS):
        raise InputError(f"{path}: a copy's name ends in .zarr, .h5, .npy or .parquet.")
    for name in names:
        store[name]  # a stale reduction must not travel, as only its source shows that it is stale
    table, exporting = store._table(), path.suffix in EXPORTERS
    if exporting and len(names := names or store.features) != 1:
        raise InputError(f"A {path.suffix} file holds one feature. Name one with -f: {', '.join(store.features)}.")
    parts = dict.fromkeys(part for name in names or store.features for part in store._parts(name))
    readers = [store._reader(part) for part in parts]
    for reader in readers:
        reader.require(list(range(len(reader.record.blocks))))
    size = len(table) + (export_size(store, names[0]) if exporting else sum(r.record.nbytes for r in readers))
    check_space(path, size)
    with appearing(path) as draft:
        if progress:
            print(f"Writing {format_size(size)} to {path}: {', '.join(parts) or 'the table'}", file=sys.stderr)
        with tqdm(total=size, initial=len(table), unit="B", unit_scale=True, disable=not progress, delay=1) as bar:
            if exporting:
                EXPORTERS[path.suffix](store, names[0], draft, bar.update)
            else:
                _copy_store(store, readers, draft, path.suffix == ".h5" and not writable, bar)
    return size


def _copy_store(store: Store, readers: list[BlockReader], draft: Path, packed: bool, bar: tqdm) -> None:
    def chunks() -> Iterator[tuple[Chunk, np.ndarray]]:
        for reader in readers:
            record = reader.record
            yield from ((record.array(name), reader.array(name)) for name in record.arrays)
            for number, values in enumerate(map_ahead(reader.block, range(len(record.blocks)), 2)):
                yield record.block(number), values
                bar.update(values.nbytes)

    records = {reader.record.name: reader.record for reader in readers}
    if packed:
        pack(draft, replace(store._manifest, features=records), store._table(), chunks())
    else:
        with writing(folder_backend(draft), Manifest(0, "")) as writer:
            writer.put_table(store._table(), len(store))
            writer.put_chunks(chunks())
            writer.publish(*records.values())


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
