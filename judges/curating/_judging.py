"""A judge with a command's options, and the sources that it reads: shards, a store or a DataFrame."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

import embedstore
from embedstore import InputError, Store
from embedstore._io.urls import Location
from embedstore.photos._photos import Folders, image_folders
from embedstore.table._reading import find_shards, read_chunks, read_shard
from embedstore.table._shards import Shard
from embedstore.table._table import Table

from ..saved._decisions import JUDGED, Assessment, DecisionRule, NumberRule
from ..saved._judge import SavedJudge
from ..training._arguments import is_store

Source: TypeAlias = Shard | Store | pd.DataFrame
_STORED_ROWS_AT_ONCE = 1 << 16


def find_sources(data: Any, columns: Mapping[str, str]) -> Sequence[Source]:
    """The shards that ``data`` names, or else the one store or DataFrame that it is."""
    named = list(data) if isinstance(data, list | tuple) else [data]
    whole = [each for each in named if isinstance(each, Store | pd.DataFrame) or _names_store(each)]
    if not whole:
        return find_shards(named)
    if len(named) > 1:
        raise InputError("A store or a DataFrame is judged alone. Give `data` only that, or only files and folders.")
    if columns and not isinstance(whole[0], pd.DataFrame):
        raise InputError(f'`columns={{"{min(columns)}": ...}}` names a column of a table, not of a store. Drop it.')
    return [embedstore.open(whole[0]) if _names_store(whole[0]) else whole[0]]


def absolute_folders(images: Folders) -> list[Location]:
    """The folders of photos, as a worker with another working folder can find them."""
    return [folder.absolute() for folder in image_folders(images)]


@dataclass(frozen=True)
class Judging:
    """All that decides a row's verdict, and whether it is kept. It is pickled to each worker."""

    judge: SavedJudge
    images: list[Location]
    columns: Mapping[str, str]
    encoding: str | None
    prior: float | None = None
    max_fpr: float | None = None
    explain: bool = False
    keep: str | None = None

    @cached_property
    def rule(self) -> DecisionRule | NumberRule:
        return self.judge.rule(self.prior, self.max_fpr)

    @property
    def reads(self) -> Sequence[str]:
        """The columns that the judge needs: ``caption``, ``image`` or both."""
        return list(self.judge.columns)

    def tables(self, source: Source, also: Sequence[str] | None = (), for_copying: bool = False) -> Iterator[Table]:
        """A source's rows in chunks, with the judge's columns and ``also``, or with all if that is None."""
        only, size = None if also is None else [*self.reads, *also], self.judge.chunk_rows
        if isinstance(source, Shard):
            yield from read_shard(
                source, size, only=only, columns=self.columns, encoding=self.encoding, for_copying=for_copying
            )
        elif isinstance(source, pd.DataFrame):
            yield from read_chunks(source, size, columns=self.columns)
        else:
            for start in range(0, len(source.rows), _STORED_ROWS_AT_ONCE):
                own = source.rows.iloc[start : start + _STORED_ROWS_AT_ONCE].reset_index(drop=True)
                yield Table(own, np.full(len(own), str(source.path), object), start + np.arange(len(own)), (Path(),))

    def assess(self, table: Table, source: Source | None = None) -> Assessment:
        """Judge some rows. Those of a store are judged by its stored feature."""
        if isinstance(source, Store):
            return self.judge.assess_stored(source, table.lines, table.rows)
        return self.judge.assess(table, self.images)

    def verdicts(self, table: Table, found: Assessment) -> pd.DataFrame:
        """The columns that ``predict`` adds to these rows."""
        added = self.rule.verdicts(found)
        if self.explain:
            added["explanation"] = self.judge.explanations(table, self.images, found)
        return added

    def kept(self, found: Assessment) -> np.ndarray:
        """Whether each row is written. One that the judge declines always is."""
        if self.keep is None:
            return np.ones(len(found.reasons), bool)
        return (found.reasons != JUDGED) | (self.rule.predictions(found) == self.keep)


def _names_store(source: object) -> bool:
    return isinstance(source, str | Path) and is_store(source)
