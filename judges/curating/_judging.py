"""A judge with a command's options, and the sources that it reads: shards, a store or a DataFrame."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import pandas as pd

from embedstore import InputError, Store
from embedstore._io.urls import Location
from embedstore.photos._photos import Folders, image_folders
from embedstore.table._reading import as_list, find_shards, read_pieces
from embedstore.table._shards import Shard
from embedstore.table._table import Table, as_frame, as_text, is_frame
from embedstore.table.formats._base import ReadOptions

from ..saved._decisions import Assessment, DecisionRule
from ..saved._judge import SavedJudge
from ..training._arguments import is_store, open_store

if TYPE_CHECKING:
    from ._contrast import Contrast

Source: TypeAlias = Shard | Store | pd.DataFrame
_STORED_ROWS_AT_ONCE = 1 << 16


def listed(data: Any) -> list[Any]:
    """One source, several or none as a list. What comes in no fixed order, as from `Path.glob`, is sorted."""
    if isinstance(data, Iterator | set):
        return sorted(data)
    return [] if data is None else [data] if isinstance(data, Store) else as_list(data)


def find_sources(data: Any, columns: Mapping[str, str]) -> Sequence[Source]:
    """The shards that ``data`` names, or else the one store or DataFrame that it is."""
    named = listed(data)
    whole = [each for each in named if isinstance(each, Store) or is_frame(each) or is_store(str(each))]
    if not named:
        raise InputError("No table was given. Name a file or a folder.")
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
    """A judge, and how it reads its sources. It is pickled to each worker."""

    judge: SavedJudge
    images: list[Location]
    reading: ReadOptions
    # What was learned from a reference of people alone.
    contrast: "Contrast | None" = None

    def two_classes(self, what: str) -> list[str]:
        """The judge's classes as text, of which ``what`` needs there to be two."""
        rule = self.judge.rule()
        if not isinstance(rule, DecisionRule) or len(rule.classes) != 2:
            predicted = ", ".join(map(str, rule.classes)) or "a number"
            raise InputError(f"{what} needs a `judge` of two classes, and this one predicts {predicted}.")
        return [str(each) for each in rule.classes]

    def tables(
        self, source: Source, also: Sequence[str] | None = (), for_copying: bool = False, rows: np.ndarray | None = None
    ) -> Iterator[Table]:
        """A source's rows in chunks: all, or those with the numbers ``rows``.

        They have the judge's columns and ``also``, or all columns if that is None.
        """
        if isinstance(source, Store):
            tables = _stored_rows(source)
        else:
            only = None if also is None else [*self.judge.columns, *also]
            options = replace(self.reading, chunk_size=self.judge.chunk_rows, only=only, for_copying=for_copying)
            tables = (Table.of([piece]) for piece in read_pieces(source, options))
        start = 0
        for table in tables:
            chosen = table if rows is None else table.keeping(np.isin(start + np.arange(len(table.rows)), rows))
            start += len(table.rows)
            if len(chosen.rows):
                yield chosen

    def count_rows(self, source: Source) -> int:
        return sum(len(table.rows) for table in self.tables(source))

    def assess(self, table: Table, source: Source) -> Assessment:
        """Judge some rows. Those of a store are judged by its stored feature."""
        if isinstance(source, Store):
            found = self.judge.assess_stored(source, table.lines, table.rows)
        else:
            found = self.judge.assess(table, self.images)
        return self.contrast.assess(as_text(table.rows["caption"]).tolist(), found) if self.contrast else found


def _stored_rows(store: Store) -> Iterator[Table]:
    for start in range(0, len(store.rows), _STORED_ROWS_AT_ONCE):
        own = store.rows.iloc[start : start + _STORED_ROWS_AT_ONCE].reset_index(drop=True)
        yield Table(own, np.full(len(own), str(store.path), object), start + np.arange(len(own)), (Path(),))
