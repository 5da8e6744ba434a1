"""Output files that appear whole, and CSV in which text stays text when a spreadsheet opens it."""

import os
import re
import tempfile
from collections.abc import Iterable

import pandas as pd
import pyarrow as pa

from .._errors import InputError
from .._io.atomic import whole_file

# A cell that a spreadsheet would run, behind any number of protecting quotes.
_FORMULA = re.compile(r"'*\s*[=+@-]|'*[\t\r]")
_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?")


def write_csv(frames: pd.DataFrame | Iterable[pd.DataFrame], path: str | os.PathLike[str]) -> None:
    """Write one table, or its chunks as they come, in UTF-8."""
    with whole_file(path) as draft, draft.open("w", encoding="utf-8", newline="") as file:
        for number, frame in enumerate([frames] if isinstance(frames, pd.DataFrame) else frames):
            file.write(csv_text(frame, header=not number))


def write_parquet(tables: Iterable[pa.Table], path: str | os.PathLike[str]) -> None:
    """Write one or more tables as one file. A column that a table lacks is null, and one of clashing types is text."""
    import pyarrow.parquet as pq

    # The types are known only after the last table, so the tables wait in a temporary file.
    with whole_file(path) as draft, tempfile.TemporaryFile(dir=draft.parent) as waiting:
        types: dict[str, pa.Field] = {}
        starts: list[int] = []
        metadata = None
        for table in tables:
            for field in table.schema:
                types[field.name] = _common_field(types.get(field.name, field), field)
            metadata = metadata if starts else table.schema.metadata
            starts.append(waiting.tell())
            with pa.ipc.new_stream(waiting, table.schema, options=pa.ipc.IpcWriteOptions(compression="lz4")) as stream:
                stream.write_table(table)
        # What pandas noted of the first table's types may not hold for all.
        notes = {key: value for key, value in (metadata or {}).items() if key != b"pandas"}
        schema = pa.schema([field.with_nullable(True) for field in types.values()], notes)
        with pq.ParquetWriter(draft, schema) as writer:
            for start in starts:
                waiting.seek(start)
                if len(table := pa.ipc.open_stream(waiting).read_all()):
                    writer.write_table(pa.table([_column_as(field, table) for field in schema], schema))


def _common_field(first: pa.Field, second: pa.Field) -> pa.Field:
    try:
        return pa.unify_schemas([pa.schema([first]), pa.schema([second])], promote_options="permissive")[0]
    except pa.ArrowException:
        return first.with_type(pa.large_string())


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


def csv_text(frame: pd.DataFrame, header: bool = True) -> str:
    """Return a table as CSV, with ``'`` before any text that would run as a formula."""
    safe = frame.copy()
    for name in safe.columns:
        if not pd.api.types.is_numeric_dtype(safe[name]):
            safe[name] = safe[name].astype(object).map(quote_formula)
    return safe.rename(columns=quote_formula).to_csv(index=False, header=header, lineterminator="\r\n")


def quote_formula(cell: object) -> object:
    """Put ``'`` before text that a spreadsheet would run as a formula."""
    runs = isinstance(cell, str) and _FORMULA.match(cell) and not _NUMBER.fullmatch(cell)
    return f"'{cell}" if runs else cell


def unquote_formula(cell: str) -> str:
    """Remove a leading ``'``, but only where `csv_text` would have put it."""
    return cell[1:] if cell.startswith("'") and quote_formula(cell[1:]) == cell else cell


def unquote_formulas(rows: pd.DataFrame) -> pd.DataFrame:
    """Apply `unquote_formula` to the header and the cells of a table of text."""
    rows = rows.set_axis([unquote_formula(name) for name in rows], axis=1)
    for number in range(rows.shape[1]):
        if (quoted := rows.iloc[:, number].str.startswith("'").to_numpy()).any():
            rows.iloc[quoted, number] = [unquote_formula(cell) for cell in rows.iloc[quoted, number]]
    return rows
