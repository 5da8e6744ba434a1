"""The ``predict`` command: rows go with their verdicts to one CSV or Parquet file, or to a folder of shards."""

import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import fields, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import xxhash
from tqdm import tqdm

from embedstore import InputError, Store, __version__
from embedstore._io.urls import Location, locate
from embedstore.store._locations import SUFFIXES
from embedstore.table._files import COMPRESSED_SUFFIXES
from embedstore.table._reading import read_chunks
from embedstore.table._shards import Shard
from embedstore.table._table import Table
from embedstore.table._writing import csv_text, write_csv, write_parquet
from embedstore.table.formats._copying import Verdicts, copy_shard, is_parquet, parquet_tables, unclashed

from ..saved._decisions import REASONS, Assessment, declined_note
from ..saved._judge import load
from ..shipped import judge_file
from ..training._arguments import checked_output
from ._folder import OutputFolder
from ._judging import Judging, Source, absolute_folders, find_sources
from ._workers import Workers, skipped_note

_OTHER_FORMATS = (".json", ".jsonl", ".tsv", ".xlsx", ".tar", *COMPRESSED_SUFFIXES, *SUFFIXES)
_CAVEAT = "Using a shipped judge: it is for English captions, and its verdict is no evidence against a person."


def predict(
    data: Sequence[str],
    *,
    texts: Sequence[str],
    image: str | None,
    judge: str | None,
    images: Sequence[str],
    output: str | None,
    device: str,
    scheduler: str | None,
    on_error: str,
    columns: Mapping[str, str],
    **options: Any,
) -> None:
    """Write the rows of ``data``, or ``texts``, with their verdicts. ``options`` are the other fields of `Judging`."""
    if bool(data) == bool(texts or image is not None):
        raise InputError("Give either a table or a store, or `texts` (with `image` if the judge needs it).")
    if columns and not data:
        raise InputError(f'`columns={{"{min(columns)}": ...}}` names a column of a table, not of `texts`. Drop it.')
    sources = find_sources(data or _as_rows(texts, image), columns)
    shards = [source for source in sources if isinstance(source, Shard)]
    to_folder = output is not None and _is_folder(output, expands=len(shards) > len(data))
    path = None if to_folder else _checked_file(output, [*data, *(shard.path for shard in shards), judge, image])
    if to_folder and not shards:
        raise InputError("A store and `texts` have no shards. Give `output` a name that ends in .csv or .parquet.")

    judging = Judging(load(judge, device=device), absolute_folders(images), columns, **options)
    _check_options(judging, needs_photo=not data and image is None)
    if judge is None or judging.judge.declines:
        print(_CAVEAT, file=sys.stderr)

    workers, counts = Workers.of(sources, judging, scheduler, on_error), _Counts()
    if output is not None and to_folder:
        folder = OutputFolder(locate(output).absolute(), _digest(judge, judging))
        folder.check(shards, data)
        _fill(folder, shards, judging, workers, counts)
    elif path and path.suffix.lower() == ".parquet" and shards and all(is_parquet(shard.path) for shard in shards):
        write_parquet(_parquet_rows(shards, judging, workers, counts), path)
    else:
        tables = _tables(data, sources, judging, workers)
        store = next((source for source in sources if isinstance(source, Store)), None)
        _write(_with_verdicts(tables, store, judging, workers, counts), path)

    if judging.keep:
        print(f"Kept {counts.kept:,} of {counts.reasons.sum():,} captions. Declined ones are kept.", file=sys.stderr)
    for note in filter(None, [declined_note(counts.reasons), workers.skipped and skipped_note(workers.skipped)]):
        print(f"Warning: {note}", file=sys.stderr)


class _Counts:
    """How many captions were kept, and how many had each reason code."""

    def __init__(self) -> None:
        self.kept, self.reasons = 0, np.zeros(len(REASONS), int)

    def add(self, kept: int, reasons: Sequence[int] | np.ndarray) -> None:
        self.kept += kept
        self.reasons += reasons


def _as_rows(texts: Sequence[str], image: str | None) -> pd.DataFrame:
    photo = {} if image is None else {"image": os.path.expanduser(image)}
    # Half of an emoji that was cut in two is no reason to refuse the rest.
    return pd.DataFrame({**photo, "caption": [text.encode(errors="replace").decode() for text in texts or [""]]})


def _is_folder(output: str, expands: bool) -> bool:
    """Whether ``output`` names a folder. A new name without a suffix does if an input ``expands`` to several shards."""
    path = locate(output)
    is_new_name = output != "-" and not path.suffix and not path.is_file()
    return output.endswith(("/", os.sep)) or path.is_dir() or (expands and is_new_name)


def _checked_file(output: str | None, inputs: Sequence[str | Location | None]) -> Location | None:
    """The path of the one file to write, or None for standard output."""
    if output is None or output == "-":
        return None
    path = checked_output(output, inputs)
    if path.suffix.lower() in _OTHER_FORMATS:
        raise InputError(
            f"predict writes CSV or Parquet, and `output` {output} names another format. End the name in .csv or "
            ".parquet, or in / for a folder of shards in their own format."
        )
    return path


def _check_options(judging: Judging, needs_photo: bool) -> None:
    if judging.keep not in (None, *judging.rule.classes):
        classes = " or ".join(judging.rule.classes) or "no class"
        raise InputError(f"`keep` takes {classes} with this judge, not {judging.keep!r}.")
    if judging.explain:
        judging.judge._scorer.require_words()
    if needs_photo and "image" in judging.reads:
        raise InputError(f"This judge looks at the photo too ({judging.judge.feature}). Give it with `image`.")


def _tables(data: Sequence[str], sources: Sequence[Source], judging: Judging, workers: Workers) -> Iterator[Table]:
    """All rows in chunks with the same columns. Shards are read to their end first, so that faults show early."""
    if not isinstance(sources[0], Shard):
        return judging.tables(sources[0], None)
    readable: Sequence[Any] = data
    if workers.on_error == "skip" and len(sources) > 1:
        checked = workers.each_source(partial(_count_rows, judging), [(source,) for source in sources])
        readable = [shard for shard, n_rows in checked if n_rows]
        workers.require_some(len(sources))
    return read_chunks(readable, judging.judge._scorer.chunk_rows, columns=judging.columns, encoding=judging.encoding)


def _count_rows(judging: Judging, shard: Shard) -> int:
    return sum(len(table.rows) for table in judging.tables(shard, None))


def _with_verdicts(
    tables: Iterable[Table], store: Store | None, judging: Judging, workers: Workers, counts: _Counts
) -> Iterator[pd.DataFrame]:
    """The kept rows of each table, with their verdicts after their own columns."""
    if workers.scheduler:
        tables = (replace(table, folders=tuple(absolute_folders(table.folders))) for table in tables)
    with tqdm(unit="row", disable=None, leave=False, delay=1) as bar:
        for frame, reasons in workers.map(partial(_judge_table, judging, store), tables):
            counts.add(len(frame), reasons)
            bar.update(reasons.sum())
            yield frame


def _judge_table(judging: Judging, store: Store | None, table: Table) -> tuple[pd.DataFrame, np.ndarray]:
    found = judging.assess(table, store)
    added = judging.verdicts(table, found)
    own = table.rows.set_axis(unclashed(list(table.rows), list(added)), axis=1)
    return pd.concat([own, added], axis=1)[judging.kept(found)], found.reason_counts


def _write(frames: Iterator[pd.DataFrame], path: Location | None) -> None:
    if path is None:
        for number, frame in enumerate(frames):
            sys.stdout.buffer.write(csv_text(frame, header=not number).encode())
            sys.stdout.buffer.flush()
    elif path.suffix.lower() == ".parquet":
        write_parquet((pa.Table.from_pandas(frame, preserve_index=False) for frame in frames), path)
    else:
        write_csv(frames, path)


def _parquet_rows(shards: Sequence[Shard], judging: Judging, workers: Workers, counts: _Counts) -> Iterator[pa.Table]:
    """The kept rows of Parquet shards with their verdicts. They stay in Arrow, so that every type is kept."""
    work = _judge_and_check if workers.on_error == "skip" else _judge_shard
    for shard, (verdicts, own) in workers.each_source(partial(work, judging), [(each,) for each in shards]):
        counts.add(**own)
        for table in parquet_tables(shard.path, verdicts):
            # In one file, only a column can keep the split that a shard's name gave.
            if shard.split and "split" not in table.column_names:
                yield table.append_column("split", pa.repeat(shard.split, len(table)))
            else:
                yield table
    workers.require_some(len(shards))


def _judge_and_check(judging: Judging, shard: Shard) -> tuple[Verdicts, dict[str, Any]]:
    """As `_judge_shard`, but every column is read, so that a broken shard is skipped before any of it is written."""
    verdicts, counts = _judge_shard(judging, shard)
    for _ in parquet_tables(shard.path, verdicts):
        pass
    return verdicts, counts


def _judge_shard(judging: Judging, shard: Shard) -> tuple[Verdicts, dict[str, Any]]:
    """A verdict for each of a shard's records, and the arguments of `_Counts.add`."""
    # A shard without rows still gets the columns.
    nothing = judging.rule.verdicts(Assessment.of(np.zeros((1, len(judging.rule.classes) or 1))))
    nothing = nothing.assign(explanation="") if judging.explain else nothing
    schema = pa.schema((name, pa.float64() if nothing[name].dtype.kind == "f" else pa.string()) for name in nothing)
    parts, counts = [Verdicts(np.zeros(0, int), np.zeros(0, bool), schema.empty_table())], _Counts()
    for table in judging.tables(shard, for_copying=True):
        found = judging.assess(table)
        added = pa.Table.from_pandas(judging.verdicts(table, found), schema, preserve_index=False)
        parts.append(Verdicts(table.lines, judging.kept(found), added, table.origins[0]))
        counts.add(0, found.reason_counts)
    captions = Verdicts.joined(parts)
    # A record may hold several captions, and they are kept only if all of them are wanted.
    records = captions.by_record()
    kept = records.kept[np.searchsorted(records.lines, captions.lines)].sum()
    return records, {"kept": int(kept), "reasons": counts.reasons.tolist()}


def _fill(folder: OutputFolder, shards: Sequence[Shard], judging: Judging, workers: Workers, counts: _Counts) -> None:
    """Write the shards that the folder lacks."""
    with folder.locked():
        pending = []
        for shard in shards:
            if done := folder.finished(shard):
                counts.add(**done)
            else:
                pending.append((shard,))
        # All at once, so that a run that stops halfway leaves no folder that mixes two jobs.
        if stale := sum(folder.forget(shard) for (shard,) in pending):
            print(f"Replacing {stale:,} shards whose judge, options, input or output has changed.", file=sys.stderr)
        for _, done in workers.each_source(partial(_write_shard, folder, judging), pending, writes=True):
            counts.add(**done)
        if others := folder.of_other_jobs(shards):
            print(
                f"Warning: {folder.path} also holds the output of another judge, option or release, for "
                f"{len(others):,} inputs that are not named now (the first: {others[0]}).",
                file=sys.stderr,
            )
    workers.require_some(len(shards))
    before = f"; {len(shards) - len(pending):,} were done already" if len(pending) < len(shards) else ""
    written = len(pending) - len(workers.skipped)
    print(f"Wrote {written:,} of {len(shards):,} shards to {folder.path}{before}.", file=sys.stderr)


def _write_shard(folder: OutputFolder, judging: Judging, shard: Shard) -> dict[str, Any]:
    with folder.shard(shard) as (file, counts):
        verdicts, own = _judge_shard(judging, shard)
        copy_shard(shard.path, file, verdicts, judging.columns, is_filtered=judging.keep is not None)
        counts.update(own)
    return counts


def _digest(judge: str | None, judging: Judging) -> str:
    """A digest of all that decides the output, besides the input: the judge's file, the options and the release."""
    options = {field.name: getattr(judging, field.name) for field in fields(judging) if field.name != "judge"}
    options |= {"columns": sorted(judging.columns.items())}
    return xxhash.xxh3_128_hexdigest(judge_file(judge).read_bytes() + repr([options, __version__]).encode())
