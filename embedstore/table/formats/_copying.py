"""Writing a shard again in its own format, with some records left out and with verdicts added to the others.

A record is copied as it is stored, and never by way of a DataFrame, so nothing else in it changes. What reads is a
generator, and what writes stays outside it, so that a full disk is not reported as a broken shard.
"""

import codecs
import csv
import json
import tarfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from itertools import chain, compress, tee
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ..._errors import InputError
from ..._io.urls import Location
from .._files import compression_of, format_suffix, is_decompressed, open_input, temporary_copy
from .._table import Origin
from .._writing import quote_formula
from . import _parquet as parquet
from . import _tar as tar
from ._base import CSV, ReadOptions, TextFile
from ._delimited import Header, delimited_header, dialect_of
from ._json import parse_json

VERDICT_MEMBER = "verdict.json"
_COPY_BYTES = 1 << 20
_BATCH_BYTES = 1 << 26
_ROWS_AT_ONCE = 1 << 16
_PARQUET_CODECS = {"UNCOMPRESSED": "none", "LZ4_RAW": "lz4"}


class Verdicts(NamedTuple):
    """For the records at the rising positions ``lines`` of a shard: whether each is kept, and the columns to add.

    A record that is not listed has no caption. It is kept, as one that is declined would be.
    """

    lines: np.ndarray
    kept: np.ndarray
    columns: pa.Table
    # None if the shard has no rows.
    origin: Origin | None = None

    def by_record(self) -> "Verdicts":
        """Return one verdict for a record with several captions: of one that is not kept, or else the highest."""
        if (np.diff(self.lines) > 0).all():
            return self
        scores = [column for column in self.columns.columns if pa.types.is_floating(column.type)][-1]
        order = np.lexsort((-scores.to_numpy(), self.kept, self.lines))
        rows = order[np.unique(self.lines[order], return_index=True)[1]]
        return self._replace(lines=self.lines[rows], kept=self.kept[rows], columns=self.columns.take(rows))

    def records(self) -> Iterator[tuple[int, bool, dict[str, Any]]]:
        """Yield each record's position, whether it is kept, and its new cells."""
        cells = (row for batch in self.columns.to_batches(_ROWS_AT_ONCE) for row in batch.to_pylist())
        return zip(self.lines, self.kept, cells, strict=True)


def unclashed(names: Sequence[str], added: Sequence[str]) -> list[str]:
    """Return a table's column names, with ``input_`` before any that is among those to be ``added``."""
    renamed = list(names)
    for number, name in enumerate(names):
        while name in added or (name != names[number] and name in renamed):
            name = f"input_{name}"
        renamed[number] = name
    return renamed


def is_parquet(path: Location) -> bool:
    """Return whether a file's name says that it is Parquet."""
    return format_suffix(path.name) == ".parquet" and not path.is_dir()


def copy_shard(path: Location, draft: Path, verdicts: Verdicts, named: Mapping[str, str], is_filtered: bool) -> None:
    """Write a shard's kept records to ``draft``, compressed as the shard is. ``named`` is the user's ``columns``.

    A format that has no place for a verdict is written only if it ``is_filtered``, and a filtered tar gains none.
    """
    with pa.output_stream(draft, compression_of(path), _COPY_BYTES) as sink:
        if (verdicts.origin.form == parquet.FORM) if verdicts.origin else is_parquet(path):
            tables = parquet_tables(path, verdicts)
            first = next(tables)
            with pq.ParquetWriter(sink, first.schema, compression=_parquet_codec(path)) as writer:
                for table in filter(len, chain([first], tables)):
                    writer.write_table(table)
            return
        for piece in _pieces(path, verdicts, named, is_filtered):
            sink.write(piece)


def parquet_tables(path: Location, verdicts: Verdicts) -> Iterator[pa.Table]:
    """Yield the kept rows of a Parquet file with their verdicts: an empty table first, and then each row group's."""
    with _parquet_file(path) as file:
        (own, ids), added = _with_named_range(file), verdicts.columns.schema
        fields = [field.with_name(name) for field, name in zip(own, unclashed(own.names, added.names), strict=True)]
        schema, start = pa.schema([*fields, *added], own.metadata), 1
        yield schema.empty_table()
        for group in range(file.num_row_groups):
            about = file.metadata.row_group(group)
            size = min(max(1, _BATCH_BYTES * about.num_rows // (about.total_byte_size + 1)), _ROWS_AT_ONCE)
            for batch in file.iter_batches(size, [group], use_threads=False):
                first, last = np.searchsorted(verdicts.lines, [start, start + len(batch)])
                rows, listed = np.full(len(batch), -1), verdicts.lines[first:last] - start
                rows[listed] = np.arange(last - first)
                kept = np.ones(len(batch), bool)
                kept[listed] = verdicts.kept[first:last]
                cells = verdicts.columns[first:last].take(pa.array(rows[kept], mask=rows[kept] < 0))
                index = [] if ids is None else [pa.array(ids[start - 1 :][: len(batch)], pa.int64()).filter(kept)]
                own = [_filtered(column, kept) for column in batch.columns]
                yield pa.Table.from_arrays([*own, *index, *cells.columns], schema=schema)
                start += len(batch)


def _with_named_range(file: pq.ParquetFile) -> tuple[pa.Schema, range | None]:
    """Return the schema with a column for a named index of consecutive ids, if it has one, and those ids.

    pandas saves such an index only as its first and last number, which would not outlast the loss of a row.
    """
    schema = file.schema_arrow
    about = schema.pandas_metadata or {}
    match about.get("index_columns"):
        case [{"kind": "range", "name": str(name), "start": start, "stop": stop, "step": step}]:
            if name not in schema.names and len(ids := range(start, stop, step)) == file.metadata.num_rows:
                column = {"name": name, "field_name": name, "pandas_type": "int64", "numpy_type": "int64"}
                about |= {"index_columns": [name], "columns": [*about["columns"], column | {"metadata": None}]}
                metadata = schema.metadata | {b"pandas": json.dumps(about)}
                return schema.append(pa.field(name, pa.int64())).with_metadata(metadata), ids
    return schema, None


def _filtered(column: pa.Array, kept: np.ndarray) -> pa.Array:
    try:
        return column.filter(kept)
    except pa.ArrowNotImplementedError:  # Arrow cannot filter every type, such as string views
        return pa.array(compress(column, kept), column.type)


@contextmanager
def _parquet_file(path: Location) -> Iterator[pq.ParquetFile]:
    with (
        open_input(path) as raw,
        temporary_copy(raw) if is_decompressed(raw) else raw as binary,
        parquet.opened(path, binary) as file,
    ):
        yield file


def _parquet_codec(path: Location) -> str:
    """Return the compression of a Parquet file's pages."""
    with _parquet_file(path) as file:
        codec = file.metadata.row_group(0).column(0).compression if file.num_row_groups else "snappy"
    return _PARQUET_CODECS.get(codec, codec)


def _pieces(path: Location, verdicts: Verdicts, named: Mapping[str, str], is_filtered: bool) -> Iterator[bytes]:
    """Yield the bytes of the new shard, in any format but Parquet."""
    with open_input(path) as binary:
        if not (origin := verdicts.origin):
            yield from iter(lambda: binary.read(_COPY_BYTES), b"")
        elif origin.form == tar.FORM:
            yield from _tar_pieces(binary, origin.samples, verdicts, is_filtered)
        elif not origin.encoding:
            raise _cannot_write(origin)
        else:
            with closing(TextFile(path, binary, origin.encoding)) as file:
                yield from codecs.iterencode(_text_pieces(file, origin, verdicts, named, is_filtered), origin.encoding)


def _tar_pieces(
    binary: BinaryIO, samples: Sequence[Mapping[str, tar.Member]], verdicts: Verdicts, is_filtered: bool
) -> Iterator[bytes]:
    """Yield the tar without the members of dropped samples. Nothing is unpacked, so a member's name is only a name."""
    # Each edit replaces a range of the tar's bytes.
    edits = [
        (each.start, each.end, b"") for line in verdicts.lines[~verdicts.kept] for each in samples[line - 1].values()
    ]
    for line, _, cells in () if is_filtered else verdicts.records():
        extension, last = max(samples[line - 1].items(), key=lambda item: item[1].start)
        if old := samples[line - 1].get(VERDICT_MEMBER):
            edits.append((old.start, old.end, b""))
        edits.append(
            (last.end, last.end, _member(last.spelling[: -len(extension)] + VERDICT_MEMBER, json.dumps(cells)))
        )
    position = 0
    for start, end, replacement in sorted(edits):
        if start > position:
            binary.seek(position)
            yield from (binary.read(min(_COPY_BYTES, start - at)) for at in range(position, start, _COPY_BYTES))
        if replacement:
            yield replacement
        position = end
    binary.seek(position)
    yield from iter(lambda: binary.read(_COPY_BYTES), b"")


def _member(name: str, text: str) -> bytes:
    header, content = tarfile.TarInfo(name), text.encode()
    header.size = len(content)
    return header.tobuf() + content + bytes(-len(content) % tarfile.BLOCKSIZE)


def _text_pieces(
    file: TextFile, origin: Origin, verdicts: Verdicts, named: Mapping[str, str], is_filtered: bool
) -> Iterator[str]:
    if origin.unit != "line":
        return iter([_json_document(file, origin, verdicts)])
    header = delimited_header(file.head(), ReadOptions(None, named)) if origin.form.startswith(CSV) else None
    if header and header.line < verdicts.lines[0]:
        return _csv_rows(file, header, verdicts)
    is_json = origin.form.startswith("JSON Lines")
    if not is_json and not is_filtered:
        raise _cannot_write(origin, "has no place for a verdict. Pass `keep` to filter it, or")
    return _lines(file, verdicts, is_json)


def _lines(file: TextFile, verdicts: Verdicts, is_json: bool) -> Iterator[str]:
    """Yield the kept lines of a file with a record on each. A JSON object gains the verdict's keys at its end."""
    records = verdicts.records()
    line, kept, cells = next(records)
    for number, text in enumerate(file.lines(), 1):
        if number != line:
            yield text
            continue
        if kept and is_json and (body := text.rstrip()).endswith("}"):
            record = parse_json(body.lstrip("\ufeff"), file, number)
            if not record or record.keys() & cells.keys():
                yield json.dumps(_with_cells(record, cells)) + text[len(body) :]
            else:
                yield f"{body[:-1]}, {json.dumps(cells)[1:]}{text[len(body) :]}"
        elif kept:
            yield text
        line, kept, cells = next(records, (0, False, {}))


def _csv_rows(file: TextFile, header: Header, verdicts: Verdicts) -> Iterator[str]:
    """Yield the kept rows of a delimited file, with the verdict's cells after their own."""
    dialect = dialect_of(file, header)
    separator = f"{header.separator} " if dialect["skipinitialspace"] else header.separator

    def joined(cells: Iterable[Any]) -> str:
        texts = ("" if cell is None else str(cell) for cell in cells)
        special = {header.separator, '"', "\r", "\n"}
        return separator.join('"' + text.replace('"', '""') + '"' if special & set(text) else text for text in texts)

    lines, records, names = file.lines(), verdicts.records(), verdicts.columns.column_names
    *title, top = (next(lines) for _ in range(header.line))
    own = next(csv.reader([top], **dialect))
    yield from title
    yield joined([*unclashed(own, names), *names]) + top[len(top.rstrip("\r\n")) :]

    parsed, raw = tee(lines)
    reader = csv.reader(parsed, **dialect)
    (line, kept, added), done = next(records), 0
    for cells in reader:
        text = "".join(next(raw) for _ in range(reader.line_num - done))
        # Any other row is blank, or the header again.
        if header.line + done + 1 == line:
            if kept:
                body, missing = text.rstrip("\r\n"), len(own) - len(cells)
                own_cells = body + separator * missing if missing >= 0 else joined(cells[: len(own)])
                yield own_cells + separator + joined(map(quote_formula, added.values())) + text[len(body) :]
            line, kept, added = next(records, (0, False, {}))
        done = reader.line_num


def _json_document(file: TextFile, origin: Origin, verdicts: Verdicts) -> str:
    """Return a JSON list of records, or COCO's annotations, with only the kept ones."""
    document = parse_json(file.read(), file, 1)
    records = document["annotations"] if origin.unit == "annotation" else document
    if not isinstance(records, list):
        raise _cannot_write(origin)
    for line, _, cells in verdicts.records():
        if isinstance(records[line - 1], dict):
            records[line - 1] = _with_cells(records[line - 1], cells)
    dropped = set(verdicts.lines[~verdicts.kept].tolist())
    records[:] = [record for line, record in enumerate(records, 1) if line not in dropped]
    return json.dumps(document)


def _with_cells(record: dict[str, Any], cells: dict[str, Any]) -> dict[str, Any]:
    return dict(zip(unclashed(list(record), list(cells)), record.values(), strict=True)) | cells


def _cannot_write(origin: Origin, fault: str = "cannot be written again as a shard. Instead") -> InputError:
    return InputError(f"{origin} ({origin.form}) {fault} give `output` a name that ends in .csv or .parquet.")
