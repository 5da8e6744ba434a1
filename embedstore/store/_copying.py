"""Copying a store, or some of its features, to another store or to a file that any program reads."""

import json
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from tqdm import tqdm

from .._arrays.lazy import row_slices
from .._arrays.ranges import format_size
from .._errors import InputError
from .._io.atomic import whole_file
from .._io.urls import Location, locate
from ..table._vectors import SHAPES_KEY
from ..table._writing import write_csv
from ._backends import check_space
from ._format import Chunk, checksum
from ._forms import ChunkSource
from ._locations import SUFFIXES, PathLike, new_form, require_absent
from ._manifest import Manifest
from ._reader import BlockReader
from ._store import Store, open
from ._upgrading import BlockSource, compacted, upgraded

_EXPORT_STEP_BYTES = 64 << 20

# Some rows, and their values for each feature.
_Batches = Iterator[tuple[slice, list[np.ndarray]]]


def copy(
    source: PathLike,
    destination: PathLike,
    features: str | Sequence[str] | None = None,
    *,
    writable: bool = False,
    progress: bool = False,
) -> int:
    """Copy a store, checking every block. The destination appears only when it is whole.

    Every value is copied bit for bit. The copy is in the newest format, and a store in an older one is compacted.

    Parameters
    ----------
    source : str or path
        The store to read. Like ``destination``, it may be at a URL.
    destination : str or path
        A new name. It ends in ``.zarr``; in ``.h5``, for one read-only file; in ``.parquet``, for the table with a
        column of vectors for each feature; or in ``.npy``, for one feature with its table beside it.
    features : str or list of str, optional
        The features to copy, by default all. A view brings the features that it is made of. With an empty list, only
        the table is copied, which for Parquet is also the default if the store has several features.
    writable : bool, default False
        For ``.h5``, write the form with a folder of blocks, which can be changed later.
    progress : bool, default False
        Show progress on standard error.

    Returns
    -------
    int
        The size of the table and the values, in bytes.

    Examples
    --------
    >>> import embedstore, numpy as np, pandas as pd
    >>> store = embedstore.create("pets.zarr", pd.DataFrame({"caption": ["a cat", "a dog"]}))
    >>> store.add("sounds", np.eye(2))
    >>> size = embedstore.copy("pets.zarr", "pets.h5")
    >>> embedstore.open("pets.h5").features
    ['sounds']
    >>> size = embedstore.copy("pets.h5", "sounds.npy", "sounds")
    >>> np.load("sounds.npy").shape
    (2, 2)
    """
    store, path = open(source), locate(destination).absolute()
    export = {".npy": _export_npy, ".parquet": _export_parquet}.get(path.suffix)
    if not export and path.suffix not in SUFFIXES:
        raise InputError(f"{path}: a copy's name ends in {', '.join(SUFFIXES)}, .npy or .parquet.")
    names = [features] if isinstance(features, str) else list(dict.fromkeys(features or []))
    for name in names:
        store[name]  # refuses a stale reduction, which without its source would pass for current
    if features is None and (path.suffix != ".parquet" or len(store.features) == 1):
        names = store.features
    if path.suffix == ".npy" and len(names) != 1:
        raise InputError(f"A .npy file holds one feature. Name one with `features`: {', '.join(store.features)}.")
    parts = list(dict.fromkeys(part for name in names for part in store.parts(name)))
    for part in parts:
        store.reader(part).require_finished()
    exported = {name: store[name] for name in names if export}
    if sequences := [name for name, feature in exported.items() if feature.ndim > 2]:
        raise InputError(f"'{sequences[0]}' is a sequence, and only vectors can be exported. Reduce or pool it first.")
    manifest, read_chunk = _contents(store, [] if export else parts)
    row_bytes = sum(feature.n_columns * feature.dtype.itemsize for feature in exported.values())
    table_size = sum(len(store.part_bytes(part)) for part in manifest.parts)
    size = table_size + row_bytes * len(store) + sum(record.nbytes for record in manifest.features.values())
    if isinstance(path, Path):
        check_space(path, size)
        path.parent.mkdir(parents=True, exist_ok=True)
    if progress:
        print(f"Writing {format_size(size)} to {path}: {', '.join(parts) or 'only the table'}", file=sys.stderr)
    with tqdm(total=size, initial=table_size, unit="B", unit_scale=True, disable=not progress, delay=1) as bar:

        def counted(values: np.ndarray) -> np.ndarray:
            bar.update(values.nbytes)
            return values

        if export:
            require_absent(path)
            steps = row_slices(len(store), _EXPORT_STEP_BYTES // max(1, row_bytes))
            export(store, names, path, ((rows, [counted(X[rows]) for X in exported.values()]) for rows in steps))
        else:
            with new_form(path, packed=not writable, contents=checksum(manifest.to_bytes()), size=size) as form:
                form.write_new(manifest, store.part_bytes, lambda chunk: counted(read_chunk(chunk)))
    return size


def _contents(store: Store, names: Sequence[str]) -> tuple[Manifest, ChunkSource]:
    """The manifest of a copy with these features, in the newest format, and the function that gives its chunks."""
    manifest = replace(store.manifest, features={name: store.records[name] for name in names})
    blocks: dict[str, BlockSource] = {name: store.reader(name).block for name in names}
    if manifest.version == 1:
        manifest = upgraded(store.form, manifest)
        for name, record in manifest.features.items():
            manifest.features[name], blocks[name] = compacted(store.form, store.records[name], record)
    readers = {record.folder: BlockReader(store.form, record) for record in manifest.features.values()}

    def read_chunk(chunk: Chunk) -> np.ndarray:
        reader = readers[chunk.folder]
        if chunk.array == "values":
            return blocks[reader.record.name](chunk.number)
        return reader.array(chunk.array, chunk.start, chunk.start + chunk.capacity)

    return manifest, read_chunk


def _export_npy(store: Store, names: list[str], path: Location, batches: _Batches) -> None:
    """Write the vectors to ``x.npy``, and the table to ``x.rows.csv``."""
    feature = store[names[0]]
    with whole_file(path) as draft, draft.open("wb") as file:
        header = {"descr": feature.dtype.str, "fortran_order": False, "shape": feature.shape}
        np.lib.format.write_array_header_1_0(file, header)
        for _, (values,) in batches:
            file.write(values.data)
        with whole_file(table := path.with_name(f"{path.name.removesuffix('.npy')}.rows.csv")) as table_draft:
            write_csv(store.rows, table_draft)
            # A run that was killed between the two files has left the same table.
            if table.is_file() and table.read_bytes() != table_draft.read_bytes():
                require_absent(table)


def _export_parquet(store: Store, names: list[str], path: Location, batches: _Batches) -> None:
    """Write the table, with each feature's vectors as one more column."""
    table = pa.Table.from_pandas(store.rows, preserve_index=False)
    shapes = json.dumps({name: store[name].shape[1:] for name in names})
    schema = table.schema.with_metadata(table.schema.metadata | {SHAPES_KEY: shapes})
    for name in names:
        if name in table.column_names or (feature := store[name]).dtype.kind == "c":
            raise InputError(f"'{name}' is also a column's name, or is complex. Export it as .npy.")
        schema = schema.append(pa.field(name, pa.list_(pa.from_numpy_dtype(feature.dtype), feature.n_columns)))
    with whole_file(path) as draft, pq.ParquetWriter(draft, schema, use_dictionary=False) as file:
        for rows, arrays in batches:
            vectors = [pa.FixedSizeListArray.from_arrays(each.reshape(-1), each[0].size) for each in arrays]
            file.write_table(pa.table(table[rows].columns + vectors, schema=schema))
