"""Files that are labelled as a whole: ``--human [NAME=]FILE`` and ``--machine [NAME=]FILE``."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, TypeAlias

import pandas as pd

from ..errors import InputError
from .cells import as_text, comparable
from .formats.pieces import Piece
from .labels import check_agrees, understood
from .sources import Source

Sources: TypeAlias = Source | Sequence[Source]
NamedSources: TypeAlias = Sources | Mapping[str, Source]


class Given(NamedTuple):
    source: Source
    label: str | None = None
    name: str | None = None

    @property
    def default_name(self) -> str | None:
        return self.label if isinstance(self.source, pd.DataFrame) else Path(self.source).absolute().stem


def listed(sources: Sources) -> list[Source]:
    if isinstance(sources, pd.DataFrame | str | os.PathLike) or not hasattr(sources, "__iter__"):
        return [sources]
    return list(sources)


def given_as(label: str, sources: NamedSources) -> list[Given]:
    if isinstance(sources, Mapping):
        return [Given(source, label, str(name)) for name, source in sources.items()]
    return [_parsed(source, label) for source in listed(sources)]


def labelled(piece: Piece, given: Given) -> Piece:
    """The source is the NAME, or else what the file says, or else the file's name."""
    rows = piece.rows
    if given.label and "label" in rows:
        check_agrees(rows["label"], given.label, piece.where)
        if "original_label" not in rows and not understood(rows["label"]):
            rows = rows.assign(original_label=rows["label"])
    source = given.name or given.default_name
    if not given.name and "source" in rows:
        source = as_text(rows["source"]).replace("", source)
    return piece._replace(rows=rows.assign(label=given.label, source=source))


def with_split(rows: pd.DataFrame, tables: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """A results file names no split, and a judge needs its rows on the same side as their references."""
    known = [table[["image", "split"]].apply(as_text) for table in tables if {"image", "split"} <= set(table)]
    if "split" in rows or "image" not in rows or not known:
        return rows
    pairs = pd.concat(known).drop_duplicates()
    splits = pairs[(pairs != "").all(axis=1)].set_index("image")["split"]
    return rows.assign(split=as_text(rows["image"].map(splits))) if splits.index.is_unique else rows


def check_names(read: Sequence[tuple[Given, Piece]]) -> None:
    """blip/results.json and ofa/results.json must not become one source unasked."""
    first: dict[str | None, Given] = {}
    for given, piece in read:
        if _named_by_file(given, piece) and first.setdefault(given.default_name, given) is not given:
            raise InputError(
                f"{first[given.default_name].source} and {given.source} would both be the source "
                f"'{given.default_name}'. Name them, alike or not: --{given.label} NAME={given.source}"
            )


def check_stored_name(given: Given, piece: Piece, rows: pd.DataFrame, stored: pd.DataFrame) -> None:
    """Nor may they in two commands. ``rows`` are the piece's, with the store's names for their images."""
    if not _named_by_file(given, piece) or not {"source", "caption"} <= set(stored) & set(rows):
        return
    old, new = stored[as_text(stored["source"]) == given.default_name], rows
    if "image" in old and "image" in new:
        old, new = old[old["image"].isin(new["image"])], new[new["image"].isin(old["image"])]
    if 2 * comparable(new["caption"]).isin(comparable(old["caption"])).sum() < min(len(old), len(new)):
        raise InputError(
            f"{given.source} would be the source '{given.default_name}', which the store has with other captions. "
            f"Name it, alike or not: --{given.label} NAME={given.source}"
        )


def _named_by_file(given: Given, piece: Piece) -> bool:
    return bool(given.label) and not (given.name or "source" in piece.rows or isinstance(given.source, pd.DataFrame))


def _parsed(source: Source, label: str) -> Given:
    if isinstance(source, str) and not os.path.exists(source) and (named := re.fullmatch(r"([^=]+)=(.+)", source)):
        return Given(named[2], label, named[1].strip())
    return Given(source, label)
