"""The one file, DataFrame or printed table in which ``predict`` gathers the rows of all sources."""

import filecmp
import pickle
import sys
import tempfile
import weakref
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from embedstore import InputError
from embedstore._io.atomic import whole_file
from embedstore._io.urls import Location
from embedstore.store._locations import SUFFIXES
from embedstore.table._files import COMPRESSED_SUFFIXES, format_suffix, stamp
from embedstore.table._shards import Shard
from embedstore.table._table import stack
from embedstore.table._writing import csv_text
from embedstore.table.formats._base import unclashed
from embedstore.table.formats._parquet import kept_rows, with_class_names

from ._deciding import Deciding
from ._judging import Source

_OTHER_FORMATS = (".json", ".jsonl", ".tsv", ".xlsx", ".tar", *COMPRESSED_SUFFIXES, *SUFFIXES)


class Spool:
    """DataFrames or Arrow tables that wait in a temporary file, under ``folder`` if there is one."""

    def __init__(self, tables: Iterable[Any], folder: Path | None = None) -> None:
        self._file, self._count = tempfile.TemporaryFile(dir=folder), 0  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        for table in tables:
            self.append(table)

    def append(self, table: Any) -> None:
        pickle.dump(table, self._file, pickle.HIGHEST_PROTOCOL)
        self._count += 1

    def __iter__(self) -> Iterator[Any]:
        self._file.seek(0)
        return (pickle.load(self._file) for _ in range(self._count))

    def __reduce__(self) -> tuple[type, tuple[list[Any]]]:
        """From a cluster's worker, the tables themselves travel."""
        return Spool, (list(self),)


class OutputFile:
    """Writes to ``path``, or else returns a DataFrame or prints. The columns are known only after the last source."""

    def __init__(self, path: Location | None, sources: Sequence[Source], returns: bool, may_replace: bool) -> None:
        suffix = path.suffix.lower() if path else ""
        if suffix in _OTHER_FORMATS:
            raise InputError(
                f"predict writes CSV or Parquet, and `output` {path} names another format. End the name in .csv or "
                ".parquet, or in / for a folder of shards in their own format."
            )
        self._path, self._is_parquet = path, suffix == ".parquet"
        self._returns, self._may_replace = returns, may_replace
        # From Parquet to Parquet the rows stay in Arrow, so that every type is kept.
        formats = {format_suffix(source.path.name) if isinstance(source, Shard) else "" for source in sources}
        self._copies = self._is_parquet and formats == {".parquet"}
        self._rows, self._layouts = self._spool([]), list[Any]()

    def remembered(self, learn: Callable[[], dict[str, Any]]) -> dict[str, Any]:
        """One file is never resumed, so it remembers nothing."""
        return learn()

    def write(self, deciding: Deciding, source: Any) -> tuple[Counter[str], Spool]:
        """A source's counts, and its kept rows with their verdicts. A broken source fails before any row is used."""
        counts = Counter[str]()
        if self._copies:
            return counts, self._spool(kept_rows(source.path, deciding.record_verdicts(source, counts), source.columns))
        frames = (
            pd.concat([table.rows.set_axis(unclashed(list(table.rows), list(added)), axis=1), added], axis=1)[kept]
            for table, added, kept in deciding.judged(source, counts, also=None)
        )
        as_arrow = partial(pa.Table.from_pandas, preserve_index=False)
        return counts, self._spool(map(as_arrow, frames) if self._is_parquet else frames)

    def add(self, written: Any) -> None:
        for table in written:
            self._layouts.append(table.schema if self._is_parquet else list(table))
            self._rows.append(table)

    def finish(self, added: Sequence[str]) -> pd.DataFrame | None:
        """Write all rows as one table, which ends with the columns ``added``."""
        if not self._layouts:
            raise InputError("`data` has no rows. Check the path.")
        names = [*dict.fromkeys(name for layout in self._layouts for name in layout if name not in added), *added]
        if self._returns:
            return stack(list(self._rows))[names].reset_index(drop=True)
        csv = (csv_text(frame.reindex(columns=names), not number).encode() for number, frame in enumerate(self._rows))
        if not self._path:
            sys.stdout.buffer.writelines(csv)
            sys.stdout.buffer.flush()
            return None
        with whole_file(self._path) as draft:
            with draft.open("wb") as file:
                _write_parquet(self._rows, self._layouts, file) if self._is_parquet else file.writelines(csv)
            # No record says what made one file, so only its bytes can show that this is the same job again.
            is_filled = not self._may_replace and self._path.is_file() and stamp(self._path)[0]
            if is_filled and not (isinstance(self._path, Path) and filecmp.cmp(draft, self._path, shallow=False)):
                raise InputError(f"{self._path} holds other rows. Pass `overwrite`, or choose another `output`.")
        return None

    def summary(self) -> str:
        return ""

    def _spool(self, tables: Iterable[Any]) -> Spool:
        # The output's own disk is the one that has room for it.
        is_here = isinstance(self._path, Path) and self._path.parent.is_dir()
        return Spool(tables, Path(self._path or "").parent if is_here else None)


def _write_parquet(tables: Iterable[pa.Table], schemas: Sequence[pa.Schema], file: BinaryIO) -> None:
    """Write tables as one file. A column that a table lacks is null, and one of clashing types is text."""
    # What pandas noted of the first table's types may not hold for all, and nor may its numbers for classes.
    notes = {key: value for key, value in (schemas[0].metadata or {}).items() if key != b"pandas"}
    if len({(schema.metadata or {}).get(b"huggingface") for schema in schemas}) > 1:
        notes.pop(b"huggingface", None)
        schemas = [with_class_names(schema.empty_table(), schema).schema for schema in schemas]
        tables = (with_class_names(table, table.schema) for table in tables)
    fields: dict[str, pa.Field] = {}
    for field in (field for schema in schemas for field in schema):
        pair = [pa.schema([fields.get(field.name, field)]), pa.schema([field])]
        try:
            fields[field.name] = pa.unify_schemas(pair, promote_options="permissive")[0].with_nullable(True)
        except pa.ArrowException:
            fields[field.name] = pa.field(field.name, pa.large_string())
    schema = pa.schema(fields.values(), notes)
    with pq.ParquetWriter(file, schema) as writer:
        for table in filter(len, tables):
            writer.write_table(pa.table([_column_as(field, table) for field in schema], schema))


def _column_as(field: pa.Field, table: pa.Table) -> pa.Array | pa.ChunkedArray:
    if field.name not in table.column_names:
        return pa.nulls(len(table), field.type)
    column = table[field.name]
    try:
        # Even a cast to the same type spoils a list of structs with a field of nulls.
        return column if column.type == field.type else column.cast(field.type)
    except pa.ArrowException:
        raise InputError(
            f"The column '{field.name}' is {column.type} in one shard, and of another type in another, so "
            "one file cannot hold it. Give `output` a folder."
        ) from None
