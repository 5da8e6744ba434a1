"""The one CSV or Parquet file, or the standard output, in which ``predict`` gathers the rows of all sources."""

import pickle
import sys
import tempfile
import weakref
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from embedstore import InputError
from embedstore._io.atomic import whole_file
from embedstore._io.urls import Location
from embedstore.store._locations import SUFFIXES
from embedstore.table._files import COMPRESSED_SUFFIXES, format_suffix
from embedstore.table._shards import Shard
from embedstore.table._writing import csv_text, write_csv
from embedstore.table.formats._copying import unclashed
from embedstore.table.formats._parquet import kept_rows

from ._judging import Judging, Source

_OTHER_FORMATS = (".json", ".jsonl", ".tsv", ".xlsx", ".tar", *COMPRESSED_SUFFIXES, *SUFFIXES)


class Spool:
    """DataFrames or Arrow tables that wait in a temporary file, under ``folder`` if there is one."""

    def __init__(self, tables: Iterable[Any], folder: Path | None = None) -> None:
        self._file, self._count = tempfile.TemporaryFile(dir=folder), 0  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        for table in tables:
            pickle.dump(table, self._file, pickle.HIGHEST_PROTOCOL)
            self._count += 1

    def __iter__(self) -> Iterator[Any]:
        self._file.seek(0)
        return (pickle.load(self._file) for _ in range(self._count))

    def __reduce__(self) -> tuple[type, tuple[list[Any]]]:
        """From a cluster's worker, the tables themselves travel."""
        return Spool, (list(self),)


class OutputFile:
    """Writes to ``path``, or without one to standard output. The columns are known only after the last source."""

    def __init__(self, path: Location | None, judging: Judging, sources: Sequence[Source]) -> None:
        suffix = path.suffix.lower() if path else ""
        if suffix in _OTHER_FORMATS:
            raise InputError(
                f"predict writes CSV or Parquet, and `output` {path} names another format. End the name in .csv or "
                ".parquet, or in / for a folder of shards in their own format."
            )
        self._path, self._judging, self._is_parquet = path, judging, suffix == ".parquet"
        # From Parquet to Parquet the rows stay in Arrow, so that every type is kept.
        formats = {format_suffix(source.path.name) if isinstance(source, Shard) else "" for source in sources}
        self._copies = self._is_parquet and formats == {".parquet"}

    def write(self, source: Any) -> tuple[Spool, Counter[str]]:
        """A source's kept rows with their verdicts, and its counts. A broken source fails before any row is used."""
        counts = Counter[str]()
        if not self._copies:
            return self._spool(self._read(source, counts)), counts
        verdicts = self._judging.record_verdicts(source, counts)
        return self._spool(kept_rows(source.path, verdicts, source.columns)), counts

    def finish(self, written: Iterable[tuple[Spool, Counter[str]]]) -> Counter[str]:
        """Write what `write` gave for each source as one table, and add up their counts."""
        total, layouts = Counter[str](), dict[Any, None]()

        def tables() -> Iterator[Any]:
            for spool, counts in written:
                total.update(counts)
                for table in spool:
                    layouts[table.schema if self._is_parquet else tuple(table)] = None
                    yield table

        rows = self._spool(tables())
        if not layouts:
            raise InputError("`data` has no rows. Check the path.")
        if self._path and self._is_parquet:
            _write_parquet(rows, list(layouts), self._path)
            return total
        added = self._judging.verdict_schema.names
        names = [*dict.fromkeys(name for layout in layouts for name in layout if name not in added), *added]
        frames = (frame.reindex(columns=names) for frame in rows)
        if self._path:
            write_csv(frames, self._path)
        else:
            sys.stdout.buffer.writelines(csv_text(frame, header=not n).encode() for n, frame in enumerate(frames))
            sys.stdout.buffer.flush()
        return total

    def _spool(self, tables: Iterable[Any]) -> Spool:
        # The output's own disk is the one that has room for it.
        is_here = isinstance(self._path, Path) and self._path.parent.is_dir()
        return Spool(tables, Path(self._path or "").parent if is_here else None)

    def _read(self, source: Source, counts: Counter[str]) -> Iterator[pd.DataFrame | pa.Table]:
        for table, added, kept in self._judging.judged(source, counts, also=None):
            own = table.rows.set_axis(unclashed(list(table.rows), list(added)), axis=1)
            frame = pd.concat([own, added], axis=1)[kept]
            yield pa.Table.from_pandas(frame, preserve_index=False) if self._is_parquet else frame


def _write_parquet(tables: Iterable[pa.Table], schemas: Sequence[pa.Schema], path: Location) -> None:
    """Write tables as one file. A column that a table lacks is null, and one of clashing types is text."""
    fields: dict[str, pa.Field] = {}
    for field in (field for schema in schemas for field in schema):
        pair = [pa.schema([fields.get(field.name, field)]), pa.schema([field])]
        try:
            fields[field.name] = pa.unify_schemas(pair, promote_options="permissive")[0].with_nullable(True)
        except pa.ArrowException:
            fields[field.name] = pa.field(field.name, pa.large_string())
    # What pandas noted of the first table's types may not hold for all.
    notes = {key: value for key, value in (schemas[0].metadata or {}).items() if key != b"pandas"}
    schema = pa.schema(fields.values(), notes)
    with whole_file(path) as draft, pq.ParquetWriter(draft, schema) as writer:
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
