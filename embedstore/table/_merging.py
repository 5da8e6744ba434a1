"""Merging an input table into a store's rows: which rows are new, and which cells are corrected."""

from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from .._errors import InputError
from ..photos._names import has_stem, rename_images, shared_names, stems_of
from ._respelling import with_type
from ._table import Table, as_text, comparable, is_text, stack

# So many of a part's distinct labels are enough to tell what kind of labels a store has.
_MOST_LABELS = 100


@dataclass(frozen=True)
class Merged:
    """The result of `merge`."""

    # The stored rows, then the new ones.
    table: Table
    # A mask of the rows that the input holds.
    in_input: np.ndarray
    n_new: int
    # The number of stored cells that change, by column.
    corrections: dict[str, int] = field(default_factory=dict)
    # The number of stored cells that stay although the input differs, by column.
    withheld: dict[str, int] = field(default_factory=dict)


def related_rows(stored: Iterable[pd.DataFrame], inputs: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Return the few of a large store's rows that bear on reading and merging a small input.

    These are the rows that share a caption or an image with it, and some that show how the store spells its sources
    and labels. ``stored`` is the table in parts, and the result's index has the rows' numbers.
    """
    captions, sources = (
        pd.concat([pd.Series(dtype=str), *(comparable(rows[name]) for rows in inputs if name in rows)]).unique()
        for name in ("caption", "source")
    )
    stems, n_input, found, start = stems_of(inputs), sum(map(len, inputs)), [], 0
    for part in stored:
        related = has_stem(part, stems)
        related[0] = True  # so that the result has the columns' types
        if "caption" in part:
            related |= comparable(part["caption"]).isin(captions).to_numpy()
        if "source" in part:
            names = comparable(part["source"])
            related |= (names.isin(sources) & (names.groupby(names).cumcount() < n_input)).to_numpy()
        if "label" in part:
            related[np.flatnonzero(~part["label"].duplicated())[:_MOST_LABELS]] = True
        found.append(part[related].set_axis(start + np.flatnonzero(related)))
        start += len(part)
    return pd.concat(found)


def merge(
    stored: pd.DataFrame | None, table: Table, store_name: str, n_unrelated: int = 0, overwrite: bool = False
) -> Merged:
    """Merge ``table`` into the ``stored`` rows, which are None for a new store.

    A row is identified by its image, caption and source. Repeats count: the second copy of a row in the input is the
    second copy in the store. The input's other cells fill the stored ones that are blank, and replace others only
    with ``overwrite``. If ``stored`` came from `related_rows`, ``n_unrelated`` is the number of rows that it left out.
    """
    if stored is None:
        return Merged(table, np.ones(len(table.rows), bool), len(table.rows))
    if "source" in stored and "source" in table.rows:
        table = replace(table, rows=_with_stored_sources(table.rows, stored))
    # A job that goes on, or a file that has grown at its end, needs no pairing of rows.
    if not n_unrelated and table.rows[: len(stored)].equals(stored):
        return Merged(table, np.ones(len(table.rows), bool), len(table.rows) - len(stored))
    # The input takes the store's name for an image, except that a stored id gives way to a file's name.
    names = shared_names([stored, table.rows])
    corrections = Counter(image=int(as_text(stored["image"]).isin(names).sum()) if "image" in stored else 0)
    stored, table = rename_images(stored, names), replace(table, rows=rename_images(table.rows, names))
    content = [name for name in ("image", "caption") if name in table.rows]
    if content != [name for name in ("image", "caption") if name in stored]:
        raise InputError(
            f"{table.origins[0]} has the columns {', '.join(table.rows)}, and {store_name} has "
            f"{', '.join(stored)}. Both need the same of 'image' and 'caption'. Add the column, or use a new store."
        )
    shared = [name for name in table.rows if name in stored]
    old, new = (pd.DataFrame({name: as_text(f[name]) for name in shared}) for f in (stored, table.rows))
    positions = _stored_positions(old, new, table, content, store_name, len(old) + n_unrelated)
    known, fresh = np.flatnonzero(positions >= 0), np.flatnonzero(positions < 0)
    positions[fresh] = len(old) + np.arange(len(fresh))
    rows, withheld = stack([stored.drop(columns=shared), table.rows.iloc[fresh, :0]]), Counter[str]()
    for name in table.rows:
        is_taken, n_changed = np.ones(len(new), bool), len(known)
        if name in stored:
            differing = known[old[name].array[positions[known]] != new[name].array[known]]
            # A column that one file lacks says nothing about that file's rows. The stored spelling of a caption
            # stays, as the features were made from it.
            is_offered = np.full(len(new), name != "caption")
            for part, columns in table.files:
                is_offered[part] &= name in columns
            is_taken[differing] = is_offered[differing] & (overwrite | (old[name].array[positions[differing]] == ""))
            n_changed, withheld[name] = int(is_taken[differing].sum()), int((is_offered & ~is_taken).sum())
        rows[name] = with_cells(stored.filter([name]), positions[is_taken], table.rows[name][is_taken])
        if name in stored and is_text(rows[name]) and not is_text(stored[name]):
            rows[name] = _restore_dtype(rows[name], stored[name])
        corrections[name] = n_changed or corrections[name]
    rows = rows[list(dict.fromkeys([*stored, *table.rows]))]
    origins, lines = np.full(len(rows), store_name, object), np.arange(len(rows))
    origins[positions], lines[positions] = table.origins, table.lines
    table, in_input = replace(table, rows=rows, origins=origins, lines=lines, files=()), rows.index.isin(positions)
    return Merged(table, in_input, len(fresh), +corrections, +withheld)


def with_cells(stored: pd.DataFrame, numbers: np.ndarray, cells: pd.Series) -> pd.Series:
    """Return the one column of ``stored``, or a blank one if it has none, with ``cells`` in the rows ``numbers``."""
    others = stored[~stored.index.isin(numbers)].set_axis(["cells"][: stored.shape[1]], axis=1)
    column = stack([part for part in (others, cells.to_frame("cells")) if len(part)])["cells"]
    return column.set_axis(np.append(others.index, numbers)).sort_index()


def _with_stored_sources(rows: pd.DataFrame, stored: pd.DataFrame) -> pd.DataFrame:
    """Return the rows with their sources' accents composed as in the store, and with blank images if they need any."""
    old, new = (as_text(frame["source"]).drop_duplicates() for frame in (stored, rows))
    spellings, new = dict(zip(comparable(old), old, strict=True)), new[~new.isin(old)]
    if changes := {name: spellings[key] for name, key in zip(new, comparable(new), strict=True) if key in spellings}:
        rows = rows.assign(source=as_text(rows["source"]).replace(changes))
    if "image" in rows or "image" not in stored:
        return rows
    # Only a source that is new, or never had images, may come without them: any other would be stored a second time.
    same_source = as_text(stored["source"]).isin(as_text(rows["source"]))
    return rows if as_text(stored["image"])[same_source].any() else rows.assign(image="")


def _stored_positions(
    old: pd.DataFrame, new: pd.DataFrame, table: Table, content: list[str], store_name: str, n_stored: int
) -> np.ndarray:
    """Return the stored row that each input row restates, or -1 for a new row.

    Rows are paired on all their columns first, then on image, caption and source, and last on ``content`` alone.
    A looser pairing overwrites stored cells, so it is used only where the input cannot mean anything else.
    """
    if "caption" in new:
        old, new = (rows.assign(caption=comparable(rows["caption"])) for rows in (old, new))
    exact = np.full(len(new), -1)
    for part, columns in table.files:
        exact = _match(old, new.iloc[part], [name for name in new if name in columns], exact)
    keyed = _match(old, new, [*content, "source"] if "source" in new else content, exact)
    if len(new) == n_stored and ((loose := _match(old, new, content, keyed)) >= 0).all():
        return loose
    adds, identified = (keyed < 0).any(), {"image", "source"} <= set(new)
    if (keyed >= 0).sum() == n_stored or (identified and not adds):
        return keyed
    # Without an image and a source, a caption that comes again among new ones is only a repeat.
    repeats = not identified and (adds or ("source" in table.rows and "source" not in new))
    if not repeats and len(ambiguous := np.flatnonzero(keyed != exact)):
        row = ambiguous[0]
        name = next(name for name in new if new.at[row, name] != old.at[keyed[row], name])
        raise InputError(
            f"{table.where(row)}: {store_name} has this caption with another '{name}'. To correct it, give all of "
            "the store's rows. To store both, give this one a 'source' of its own."
        )
    return exact


def _match(old: pd.DataFrame, new: pd.DataFrame, columns: list[str], positions: np.ndarray) -> np.ndarray:
    """Return ``positions``, with the unpaired rows that agree in ``columns`` paired: nth repeat with nth repeat."""
    sides = []
    for frame in (new[positions[new.index] < 0], old[~old.index.isin(positions)]):
        keys = frame[columns].set_axis([f"key{n}" for n in range(len(columns))], axis=1)
        sides.append(keys.assign(repeat=keys.groupby(list(keys)).cumcount()))
    pairs = sides[0].reset_index(names="new").merge(sides[1].reset_index(names="old"), on=list(sides[0]))
    positions = positions.copy()
    positions[pairs["new"].to_numpy(int)] = pairs["old"].to_numpy(int)
    return positions


def _restore_dtype(text: pd.Series, stored: pd.Series) -> pd.Series:
    """Give a column its stored type back, if a CSV turned it to text and no cell changes by it."""
    with suppress(ValueError, TypeError):
        if as_text(typed := text.where(text != "").astype(stored.dtype)).equals(as_text(text)):
            return typed
    return with_type(text) if stored.dtype.kind in "biuf" else text
