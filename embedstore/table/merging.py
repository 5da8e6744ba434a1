"""An input table laid over a store's: which rows are new, and which are corrected."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from ..errors import InputError
from .image_names import renamed, shared_names
from .table import Table, as_text, comparable, is_text, stack


@dataclass(frozen=True)
class Merged:
    """``table`` is the stored rows, then the new ones. ``given`` marks those that the input holds."""

    table: Table
    given: np.ndarray
    n_new: int
    corrections: dict[str, int]


def merge(stored: pd.DataFrame | None, table: Table, store_name: str) -> Merged:
    """A row is known by its image, caption and source, and repeats are counted."""
    if stored is None:
        return Merged(table, np.ones(len(table.rows), bool), len(table.rows), {})
    stored, table, corrections = _named_alike(stored, table)
    content = [name for name in ("image", "caption") if name in table.rows]
    if content != [name for name in ("image", "caption") if name in stored]:
        raise InputError(
            f"{table.origins[0]} has the columns {', '.join(table.rows)}, and {store_name} has "
            f"{', '.join(stored)}. Both need the same of 'image' and 'caption'. Add the column, or use a new store."
        )
    shared = [name for name in table.rows if name in stored]
    old, new = (pd.DataFrame({name: as_text(f[name]) for name in shared}) for f in (stored, table.rows))
    places = _places(_keys(old), _keys(new), table, content, store_name)
    known, fresh = np.flatnonzero(places >= 0), np.flatnonzero(places < 0)
    incoming = table.rows.copy()
    if "caption" in shared:
        # The stored spelling stays, as the features were made from it.
        new.loc[known, "caption"] = old["caption"].to_numpy()[places[known]]
        incoming["caption"] = new["caption"]
    for part, columns in table.files:
        # A column that one file lacks says nothing about that file's rows.
        mine = known[(known >= part.start) & (known < part.stop)]
        for name in set(shared) - set(columns):
            new.loc[mine, name] = old[name].to_numpy()[places[mine]]
            incoming[name] = new[name]
    corrections |= {name: len(known) for name in table.rows if name not in stored and len(known)}
    for name in shared:
        if changed := int((old[name].to_numpy()[places[known]] != new[name].to_numpy()[known]).sum()):
            corrections[name] = changed

    places[fresh] = len(old) + np.arange(len(fresh))
    given = np.zeros(len(old) + len(fresh), bool)
    given[places] = True
    # The input's cells where it has them, and the stored ones elsewhere.
    updated = incoming.iloc[known].set_axis(places[known]).join(stored.drop(columns=shared))
    pieces = [stored[~given[: len(old)]], updated, incoming.iloc[fresh]]
    order = np.argsort(np.concatenate([np.flatnonzero(~given), places[known], places[fresh]]))
    rows = stack([piece for piece in pieces if len(piece)]).iloc[order].reset_index(drop=True)
    rows = rows.reindex(columns=list(dict.fromkeys([*stored, *table.rows])))
    for name in shared:
        if is_text(rows[name]) and not is_text(stored[name]):
            rows[name] = _like(rows[name], stored[name])
    origins, lines = np.full(len(rows), store_name, object), np.arange(len(rows))
    origins[places], lines[places] = table.origins, table.lines
    return Merged(Table(rows, origins, lines, table.folders, notes=table.notes), given, len(fresh), corrections)


def _named_alike(stored: pd.DataFrame, table: Table) -> tuple[pd.DataFrame, Table, dict[str, int]]:
    """The input takes the store's name for an image, except that a stored id gives way to a file's name."""
    rows = table.rows
    if "image" in stored and "image" not in rows and "source" in stored and "source" in rows:
        # Only a source that is new, or never had images: any other would be stored a second time.
        theirs = as_text(stored["source"]).isin(as_text(rows["source"]))
        rows = rows if as_text(stored["image"])[theirs].any() else rows.assign(image="")
    if "source" in stored and "source" in rows:
        rows = rows.assign(source=_spelled_as(rows["source"], stored["source"]))
    names = shared_names([stored, rows])
    changed = int(as_text(stored["image"]).isin(names).sum()) if names and "image" in stored else 0
    return renamed(stored, names), replace(table, rows=renamed(rows, names)), {"image": changed} if changed else {}


def _spelled_as(given: pd.Series, stored: pd.Series) -> pd.Series:
    """A source whose accents are composed the other way is the store's own."""
    theirs, mine = (as_text(column).drop_duplicates() for column in (stored, given))
    spellings, mine = dict(zip(comparable(theirs), theirs, strict=True)), mine[~mine.isin(theirs)]
    changes = {name: spellings[key] for name, key in zip(mine, comparable(mine), strict=True) if key in spellings}
    return as_text(given).replace(changes) if changes else given


def _keys(rows: pd.DataFrame) -> pd.DataFrame:
    return rows.assign(caption=comparable(rows["caption"])) if "caption" in rows else rows


def _places(old: pd.DataFrame, new: pd.DataFrame, table: Table, content: list[str], store_name: str) -> np.ndarray:
    """The stored row that each input row restates, or -1. A stored cell is overwritten only beyond doubt."""
    exact = np.full(len(new), -1)
    for part, columns in table.files:
        exact = _match(old, new.iloc[part], [name for name in new if name in columns], exact)
    keyed = _match(old, new, content + ["source"] * ("source" in new), exact)
    if len(new) == len(old) and ((loose := _match(old, new, content, keyed)) >= 0).all():
        return loose
    adds, identified = (keyed < 0).any(), {"image", "source"} <= set(new)
    if (keyed >= 0).sum() == len(old) or (identified and not adds):
        return keyed
    # Without an image and a source, a caption that comes again among new ones is only a repeat.
    repeats = not identified and (adds or ("source" in table.rows and "source" not in new))
    if not repeats and len(doubtful := np.flatnonzero(keyed != exact)):
        row = doubtful[0]
        name = next(name for name in new if new.at[row, name] != old.at[keyed[row], name])
        raise InputError(
            f"{table.where(row)}: {store_name} has this caption with another '{name}'. To correct it, give all of "
            "the store's rows. To store both, give this one a 'source' of its own."
        )
    return exact


def _match(old: pd.DataFrame, new: pd.DataFrame, columns: list[str], places: np.ndarray) -> np.ndarray:
    """Pair the rows that are still free and agree in ``columns``: the nth repeat with the nth."""
    sides = []
    for frame in (new[places[new.index] < 0], old[~old.index.isin(places)]):
        keys = frame[columns].set_axis([f"key{n}" for n in range(len(columns))], axis=1)
        sides.append(keys.assign(repeat=keys.groupby(list(keys)).cumcount()))
    pairs = sides[0].reset_index(names="new").merge(sides[1].reset_index(names="old"), on=list(sides[0]))
    places = places.copy()
    places[pairs["new"].to_numpy(int)] = pairs["old"].to_numpy(int)
    return places


def _like(text: pd.Series, stored: pd.Series) -> pd.Series:
    """Give a column its stored type back, if a CSV turned it to text and no cell is the worse for it."""
    try:
        typed = text.astype(stored.dtype) if (text != "").all() else text.replace("", None).astype(stored.dtype)
    except (ValueError, TypeError):
        return text
    return typed if as_text(typed).equals(as_text(text)) else text
