"""Where ``predict`` writes: a folder of shards that can be resumed, or one file, DataFrame or printed table.

A worker calls an output's ``write`` for each source. The command passes what that returns to ``add``, and ends with
``finish``.
"""

import filecmp
import io
import json
import os
import pickle
import shutil
import sys
import tempfile
import weakref
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import xxhash

from embedstore import InputError
from embedstore._errors import warn
from embedstore._io.atomic import whole_file
from embedstore._io.locks import locked
from embedstore._io.urls import Location, Url, locate
from embedstore.store._locations import SUFFIXES
from embedstore.table._files import COMPRESSED_SUFFIXES, format_suffix, stamp, walk
from embedstore.table._shards import Shard
from embedstore.table._table import stack
from embedstore.table._writing import csv_text
from embedstore.table.formats._base import unclashed
from embedstore.table.formats._choosing import copy_shard
from embedstore.table.formats._parquet import kept_rows, with_class_names

from ..training._arguments import is_store
from ._deciding import Deciding
from ._judging import Source

# Hidden, so that no reader of the data set takes what it holds for a shard.
_RECORDS = ".embedstore"
_WRITTEN, _DONE, _EMPTIED = "were written", "were done already", "kept no row, and are left out"
_OTHER_FORMATS = (".json", ".jsonl", ".tsv", ".xlsx", ".tar", *COMPRESSED_SUFFIXES, *SUFFIXES)


class OutputFolder:
    """A folder with one output for each input shard. ``job`` is a digest of the judge and the options.

    A shard is done if its record names this job, and both the input and the output are still the files that it
    describes. Output that came from anything else is replaced only with ``overwrite``, and only by a whole shard.
    """

    def __init__(self, path: Location, job: str, shards: Sequence[Shard], data: Sequence[Any]) -> None:
        _check_folder(path, shards, data)
        self._path, self._job, self._shards, self._outcomes = path, job, shards, Counter[str]()
        # The folders and globs that were named, and what they stood for. Files that are named singly are no data set.
        self._data_set = sorted(str(each.absolute()) for each in {*map(locate, data)} - {s.path for s in shards})
        self._listing = _hash(*(shard.name for shard in shards))
        self._drafts = path / _RECORDS / ".drafts" if isinstance(path, Path) else None

    @contextmanager
    def opened(self, overwrite: bool) -> Iterator[None]:
        """Keep other commands out while the folder is filled, and clear away the drafts of one that was killed."""
        with ExitStack() as cleanup:
            if self._drafts:  # a bucket has no locks, and an upload leaves no draft
                self._drafts.parent.mkdir(parents=True, exist_ok=True)
                cleanup.enter_context(locked(self._drafts.with_name("lock"), str(self._path)))
                shutil.rmtree(self._drafts, ignore_errors=True)
                self._drafts.mkdir(exist_ok=True)
                cleanup.callback(shutil.rmtree, self._drafts, ignore_errors=True)
            self._read_records(overwrite)
            yield

    def remembered(self, learn: Callable[[], dict[str, Any]]) -> dict[str, Any]:
        """The arrays with which this job's shards here were judged, or if it has none yet, what ``learn`` returns."""
        name = f"{_RECORDS}/.learned-{self._job}"
        if (self._done or any(each["of"]["job"] == self._job for each in self._others)) and _stamp(self._path / name):
            return dict(np.load(io.BytesIO((self._path / name).read_bytes())))
        state = learn()
        with self._drafting(name) as draft, draft.open("wb") as file:
            np.savez(file, **state)
        return state

    def write(self, deciding: Deciding, shard: Shard) -> tuple[Counter[str], str]:
        """Write a shard's kept records with their verdicts, unless that is done. Returns its counts and its outcome."""
        if shard.name in self._done:
            return Counter(self._done[shard.name]["counts"]), _DONE
        counts, target = Counter[str](), self._path / shard.name
        # A shard is read more than once, so one at a URL is downloaded first.
        with shard.path.downloaded() if isinstance(shard.path, Url) else nullcontext(shard.path) as path:
            shard = shard._replace(path=path)
            # The input is described before it is read, so that one that changes meanwhile is not taken for done.
            record = {"name": shard.name, "of": self._describe(shard), "data": self._data_set, "listing": self._listing}
            verdicts = deciding.record_verdicts(shard, counts)
            # Hugging Face's readers refuse these formats without rows, and with one such shard the whole data set.
            needs_rows = (".tar", ".csv", ".tsv", ".json") if len(self._shards) > 1 else (".tar",)
            if is_emptied := format_suffix(shard.name) in needs_rows and not verdicts.kept.any():
                with suppress(FileNotFoundError):
                    target.unlink()
            else:
                with self._drafting(shard.name) as draft:
                    copy_shard(shard, draft, verdicts)
                    # After a kill between the shard and its record, the shard must not look like a file of the user's.
                    self._save_record(shard, {})
        self._save_record(shard, record | {"output": _stamp(target), "counts": counts})
        return counts, _EMPTIED if is_emptied else _WRITTEN

    def add(self, outcome: Any) -> None:
        self._outcomes[outcome] += 1

    def finish(self, added: Sequence[str]) -> None:
        """Delete what this run supersedes, if all of it has been written, and warn of any other output that stays."""
        stale = [each["name"] for each in self._others if each["of"]["job"] != self._job]
        for record in self._superseded:
            if self._outcomes.total() < len(self._shards):
                stale.append(record["name"])
                continue
            if record["output"]:
                (self._path / record["name"]).unlink()
            (self._path / _RECORDS / _hash(record["name"])).unlink()
        if stale:
            warn(f"{self._path} also holds {len(stale):,} shards of another job (the first: {min(stale)}).")

    def summary(self) -> str:
        rest = "".join(f"; {self._outcomes[each]:,} {each}" for each in (_DONE, _EMPTIED) if self._outcomes[each])
        others = f" It also holds {len(self._others):,} from other inputs." if self._others else ""
        return f"Wrote {self._outcomes[_WRITTEN]:,} of {len(self._shards):,} shards to {self._path}{rest}.{others}"

    def _read_records(self, overwrite: bool) -> None:
        """Sort the folder's shards into those that are done, that this run replaces or supersedes, and the others."""
        path, present = self._path, set(walk(self._path))
        keys = set(walk(path / _RECORDS)) - {"lock"}
        records = {key: json.loads((path / _RECORDS / key).read_bytes() or "{}") for key in keys}
        # A data set is outdated if its rows may now be under other names, as after resharding.
        self._done, replaced, outdated = dict[str, Any](), [], []
        for shard in self._shards:
            if (record := records.pop(_hash(shard.name), None)) is None and shard.name in present:
                raise InputError(f"{path / shard.name} exists, and `predict` has no record of it. Move or delete it.")
            if record and record["of"] == (now := self._describe(shard)):
                if record["output"] == _stamp(path / shard.name):
                    self._done[shard.name] = record
            elif record and shard.name in present and now["stamp"]:
                replaced.append(record)
                if record["of"] | {"job": self._job} != now:
                    outdated.append(record.get("data"))
        others = [each for each in records.values() if each and (each["name"] in present or not each["output"])]
        # One that has only lost the inputs that are done, as when a disk is freed, is still the same.
        own = [each for each in others if each.get("data") == self._data_set]
        listing = _hash(*(shard.name for shard in self._shards), *(each["name"] for each in own))
        if all(each["listing"] != listing for each in own):
            outdated.append(self._data_set)
        self._superseded = [each for each in others if self._data_set and each.get("data") and each["data"] in outdated]
        self._others = [each for each in others if each["output"] and each not in self._superseded]
        if (old := replaced + self._superseded) and not overwrite:
            raise InputError(
                f"{path} holds {len(old):,} shards that were made from another input, judge, option or release, such "
                f"as {old[0]['name']} from {old[0]['of']['input']}. To keep them, choose another `output`, such as a "
                "subfolder for each batch. To delete them all, and have this run's in their place, pass `overwrite`."
            )

    def _describe(self, shard: Shard) -> dict[str, str | None]:
        return {"job": self._job, "input": str(shard.path.resolve()), "stamp": _stamp(shard.path)}

    def _save_record(self, shard: Shard, record: dict[str, Any]) -> None:
        with self._drafting(f"{_RECORDS}/{_hash(shard.name)}") as draft:
            draft.write_text(json.dumps(record))

    def _drafting(self, name: str) -> AbstractContextManager[Path]:
        if not self._drafts:
            return whole_file(self._path / name)
        if not self._drafts.is_dir():
            raise OSError(f"A worker cannot see {self._path}. Put it on a file system that all workers share.")
        Path(self._path, name).parent.mkdir(parents=True, exist_ok=True)
        return whole_file(self._path / name, self._drafts / os.urandom(8).hex())


class OutputFile:
    """Gathers the rows of all sources, and writes them to the file ``path`` or, without one, returns or prints them."""

    def __init__(self, path: Location | None, sources: Sequence[Source], prints: bool, may_replace: bool) -> None:
        if (suffix := path.suffix.lower() if path else "") in _OTHER_FORMATS:
            raise InputError(
                f"predict writes CSV or Parquet, and `output` {path} names another format. End the name in .csv or "
                ".parquet, or in / for a folder of shards in their own format."
            )
        self._path, self._prints, self._may_replace, self._is_parquet = path, prints, may_replace, suffix == ".parquet"
        # From Parquet to Parquet the rows stay in Arrow, so that every type is kept.
        formats = {format_suffix(source.path.name) if isinstance(source, Shard) else "" for source in sources}
        self._copies = self._is_parquet and formats == {".parquet"}
        # The rows wait until all of their columns are known.
        self._rows, self._layouts = _Spool([], path), list[Any]()

    def write(self, deciding: Deciding, source: Any) -> tuple[Counter[str], "_Spool"]:
        """A source's counts, and its kept rows with their verdicts. A broken source fails before any row is used."""
        counts = Counter[str]()
        if self._copies:
            tables = kept_rows(source.path, deciding.record_verdicts(source, counts), source.columns)
            return counts, _Spool(tables, self._path)
        frames = (
            pd.concat([table.rows.set_axis(unclashed(list(table.rows), list(added)), axis=1), added], axis=1)[kept]
            for table, added, kept in deciding.judged(source, counts, also=None)
        )
        as_arrow = partial(pa.Table.from_pandas, preserve_index=False)
        return counts, _Spool(map(as_arrow, frames) if self._is_parquet else frames, self._path)

    def add(self, tables: Any) -> None:
        for table in tables:
            self._layouts.append(table.schema if self._is_parquet else list(table))
            self._rows.append(table)

    def finish(self, added: Sequence[str]) -> pd.DataFrame | None:
        """Write all rows as one table, which ends with the columns ``added``."""
        if not self._layouts:
            raise InputError("`data` has no rows. Check the path.")
        names = [*dict.fromkeys(name for layout in self._layouts for name in layout if name not in added), *added]
        csv = (csv_text(frame.reindex(columns=names), not number).encode() for number, frame in enumerate(self._rows))
        if self._prints:
            for text in csv:
                sys.stdout.buffer.write(text)
            sys.stdout.buffer.flush()
        elif not self._path:
            return stack(list(self._rows))[names].reset_index(drop=True)
        else:
            with whole_file(self._path) as draft:
                with draft.open("wb") as file:
                    _write_parquet(self._rows, self._layouts, file) if self._is_parquet else file.writelines(csv)
                # No record says what made one file, so only its bytes can show that this is the same job again.
                is_filled = not self._may_replace and self._path.is_file() and stamp(self._path)[0]
                if is_filled and not (isinstance(self._path, Path) and filecmp.cmp(draft, self._path, shallow=False)):
                    raise InputError(f"{self._path} holds other rows. Pass `overwrite`, or choose another `output`.")
        return None


class _Spool:
    """DataFrames or Arrow tables that wait in a temporary file, on the disk of ``output``, which has room for them."""

    def __init__(self, tables: Iterable[Any], output: Location | None = None) -> None:
        folder = output.parent if isinstance(output, Path) and output.parent.is_dir() else None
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
        return _Spool, (list(self),)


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
    column = table[field.name] if field.name in table.column_names else pa.nulls(len(table), field.type)
    try:
        # Even a cast to the same type spoils a list of structs with a field of nulls.
        return column if column.type == field.type else column.cast(field.type)
    except pa.ArrowException:
        raise InputError(f"The shards' types of '{field.name}' do not fit one file. Give `output` a folder.") from None


def _check_folder(path: Location, shards: Sequence[Shard], data: Sequence[Any]) -> None:
    """Refuse to write over an input, or where the output would be read as input."""
    if isinstance(path, Url):
        path.require_bucket()
    if not shards or any(not shard.path.is_file() and shard.path.exists() for shard in shards):
        raise InputError("There are no shards to write, as `data` is not files of rows. Give `output` a file's name.")
    [(name, count)] = Counter(shard.name for shard in shards).most_common(1)
    if count > 1:
        raise InputError(f"{count} inputs are named {name}, as their outputs would be. Give their common folder.")
    if any(map(is_store, [path, *path.parents])):
        raise InputError(f"`output` {path} is, or is in, a store. Choose another folder.")
    inside, inputs = {path.resolve(), *path.resolve().parents}, {shard.path.resolve() for shard in shards}
    if folder := next((each for each in map(locate, data) if each.resolve() in inside), None):
        raise InputError(f"`output` {path} would write into the input {folder}. Choose a folder outside it.")
    for shard in shards:
        if ".." in shard.name.split("/"):
            raise InputError(f"{shard.name} would be written outside {path}. Write the glob without '..'.")
        if (target := path / shard.name).resolve() in inputs:
            raise InputError(f"`output` {path} would write over the input {target}. Choose another folder.")


def _stamp(path: Location) -> str | None:
    with suppress(FileNotFoundError):
        return str(stamp(path))
    return None


def _hash(*names: str) -> str:
    return xxhash.xxh3_128_hexdigest(os.fsencode("\0".join(sorted(names))))
