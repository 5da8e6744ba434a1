"""A judge with a command's options, and the sources that it reads: shards, a store or a DataFrame."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import xxhash

import embedstore
from embedstore import InputError, Store
from embedstore._io.urls import Location
from embedstore.photos._photos import Folders, image_folders
from embedstore.table._reading import as_list, find_shards, read_pieces
from embedstore.table._shards import Shard
from embedstore.table._table import Table, as_frame, is_frame
from embedstore.table.formats._base import ReadOptions
from embedstore.table.formats._copying import RecordVerdicts

from ..saved._decisions import JUDGED, REASONS, Assessment, DecisionRule, NumberRule
from ..saved._judge import SavedJudge
from ..training._arguments import is_store, open_store

Source: TypeAlias = Shard | Store | pd.DataFrame
# The key under which kept rows are counted. Each row is also counted under its entry of REASONS.
KEPT = "kept"
_STORED_ROWS_AT_ONCE = 1 << 16


def find_sources(data: Any, columns: Mapping[str, str]) -> Sequence[Source]:
    """The shards that ``data`` names, or else the one store or DataFrame that it is."""
    named = [data] if isinstance(data, Store) else as_list(data)
    whole = [each for each in named if isinstance(each, Store) or is_frame(each) or is_store(str(each))]
    if not whole:
        return find_shards(named)
    if len(named) > 1:
        raise InputError("A store or a DataFrame is judged alone. Give `data` only that, or only files and folders.")
    if is_frame(whole[0]):
        return [as_frame(whole[0])]
    if columns:
        raise InputError(f'`columns={{"{min(columns)}": ...}}` names a column of a table, not of a store. Drop it.')
    return [open_store(whole[0])]


def absolute_folders(images: Folders) -> list[Location]:
    """The folders of photos, as a worker with another working folder can find them."""
    return [folder.absolute() for folder in image_folders(images)]


@dataclass(frozen=True)
class Judging:
    """All that decides a row's verdict, and whether it is kept. It is pickled to each worker."""

    judge: SavedJudge
    images: list[Location]
    reading: ReadOptions
    prior: float | None = None
    max_fpr: float | None = None
    explain: bool = False
    keep: str | None = None

    def __post_init__(self) -> None:
        if self.keep not in (None, *self.rule.classes):
            classes = " or ".join(self.rule.classes) or "no class"
            raise InputError(f"`keep` takes {classes} with this judge, not {self.keep!r}.")
        if self.explain:
            self.judge.require_words()

    @cached_property
    def rule(self) -> DecisionRule | NumberRule:
        return self.judge.rule(self.prior, self.max_fpr)

    @cached_property
    def digest(self) -> str:
        """A digest of all that decides the output, besides the input: the judge, the options and the release."""
        options = {field.name: getattr(self, field.name) for field in fields(self)}
        options |= {
            "judge": self.judge.digest,
            "reading": (sorted(self.reading.columns.items()), self.reading.encoding),
        }
        return xxhash.xxh3_128_hexdigest(repr([options, embedstore.__version__]).encode())

    @cached_property
    def verdict_schema(self) -> pa.Schema:
        """The columns that are added to the rows. Even a shard without rows gets them."""
        added = self.rule.verdicts(Assessment.of(np.zeros((1, len(self.rule.classes) or 1))))
        fields = [(name, pa.float64() if added[name].dtype.kind == "f" else pa.string()) for name in added]
        return pa.schema(fields + [("explanation", pa.string())] * self.explain)

    def tables(self, source: Source, also: Sequence[str] | None = (), for_copying: bool = False) -> Iterator[Table]:
        """A source's rows in chunks, with the judge's columns and ``also``, or with all if that is None."""
        if not isinstance(source, Store):
            only = None if also is None else [*self.judge.columns, *also]
            options = replace(self.reading, chunk_size=self.judge.chunk_rows, only=only, for_copying=for_copying)
            yield from (Table.of([piece]) for piece in read_pieces(source, options))
        else:
            for start in range(0, len(source.rows), _STORED_ROWS_AT_ONCE):
                own = source.rows.iloc[start : start + _STORED_ROWS_AT_ONCE].reset_index(drop=True)
                yield Table(own, np.full(len(own), str(source.path), object), start + np.arange(len(own)), (Path(),))

    def count_rows(self, source: Source) -> int:
        return sum(len(table.rows) for table in self.tables(source))

    def assess(self, table: Table, source: Source | None = None) -> Assessment:
        """Judge some rows. Those of a store are judged by its stored feature."""
        if isinstance(source, Store):
            return self.judge.assess_stored(source, table.lines, table.rows)
        return self.judge.assess(table, self.images)

    def judged(
        self, source: Source, counts: Counter[str], also: Sequence[str] | None = (), for_copying: bool = False
    ) -> Iterator[tuple[Table, pd.DataFrame, np.ndarray]]:
        """Yield each of `tables` with its verdicts and the mask of its kept rows, and add it to ``counts``."""
        for table in self.tables(source, also, for_copying):
            found = self.assess(table, source)
            added, kept = self.rule.verdicts(found), np.ones(len(table.rows), bool)
            if self.explain:
                added["explanation"] = self.judge.explanations(table, self.images, found)
            if self.keep is not None:
                kept = (found.reasons != JUDGED) | (self.rule.predictions(found) == self.keep)
            counts.update(dict(zip(REASONS, found.reason_counts.tolist(), strict=True)) | {KEPT: int(kept.sum())})
            yield table, added, kept

    def record_verdicts(self, shard: Shard, counts: Counter[str]) -> RecordVerdicts:
        """A verdict for each of a shard's records, with which it can be copied."""
        lines, masks, origin = [np.zeros(0, int)], [np.zeros(0, bool)], None
        columns = [self.verdict_schema.empty_table()]
        for table, added, kept in self.judged(shard, counts, for_copying=True):
            lines.append(table.lines)
            masks.append(kept)
            columns.append(pa.Table.from_pandas(added, self.verdict_schema, preserve_index=False))
            origin = table.origins[0]
        joined = np.concatenate(lines), np.concatenate(masks), pa.concat_tables(columns)
        captions = RecordVerdicts(*joined, self.keep is not None, True, origin)
        # A record may hold several captions, and they are kept only if all of them are wanted.
        records = captions.by_record()
        counts[KEPT] = int(records.kept[np.searchsorted(records.lines, captions.lines)].sum())
        return records
