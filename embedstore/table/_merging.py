"""Merging an input table into a store's rows: which rows are new, and which cells are corrected."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from .._errors import InputError
from ..photos._names import has_stem, rename_images, shared_names, stems_of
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
    corrections: dict[str, int]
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
        return Merged(table, np.ones(len(table.rows), bool), len(table.rows), {})
    # A job that goes on, or a file that has grown at its end, needs no pairing of rows.
    if not n_unrelated and table.rows[: len(stored)].equals(stored) and _adds_no_spelling(stored, table.rows):
        return Merged(table, np.ones(len(table.rows), bool), len(table.rows) - len(stored), {})
    stored, table, corrections = _align_names(stored, table)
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
    incoming = table.rows.copy()
    withheld: dict[str, int] = {}
    corrections |= {name: len(known) for name in table.rows if name not in stored and len(known)}
    for name in shared:
        # A column that one file lacks says nothing about that file's rows.
        is_given = np.ones(len(new), bool)
        for part, columns in table.files:
            is_given[part] = name in columns
        differing = known[old[name].array[positions[known]] != new[name].array[known]]
        # The stored spelling of a caption stays, as the features were made from it.
        is_offered = is_given[differing] & (name != "caption")
        is_taken = is_offered & (overwrite | np.asarray(old[name].array[positions[differing]] == ""))
        if not is_taken.all():
            taken = np.arange(len(new))
            taken[differing[~is_taken]] = len(new) + positions[differing[~is_taken]]
            incoming[name] = stack([incoming[[name]], stored[[name]]])[name].array[taken]
        corrections |= {name: int(is_taken.sum())} if is_taken.any() else {}
        withheld |= {name: int((is_offered & ~is_taken).sum())} if (is_offered & ~is_taken).any() else {}

    positions[fresh] = len(old) + np.arange(len(fresh))
    in_input = np.zeros(len(old) + len(fresh), bool)
    in_input[positions] = True
    # The input's cells where it has them, and the stored ones elsewhere.
    updated = incoming.iloc[known].set_axis(positions[known]).join(stored.drop(columns=shared))
    pieces = [stored[~in_input[: len(old)]], updated, incoming.iloc[fresh]]
    order = np.argsort(np.concatenate([np.flatnonzero(~in_input), positions[known], positions[fresh]]))
    rows = stack([piece for piece in pieces if len(piece)]).iloc[order].reset_index(drop=True)
    rows = rows.reindex(columns=list(dict.fromkeys([*stored, *table.rows])))
    for name in shared:
        if is_text(rows[name]) and not is_text(stored[name]):
            rows[name] = _restore_dtype(rows[name], stored[name])
    origins, lines = np.full(len(rows), store_name, object), np.arange(len(rows))
    origins[positions], lines[positions] = table.origins, table.lines
    return Merged(
        replace(table, rows=rows, origins=origins, lines=lines, files=()), in_input, len(fresh), corrections, withheld
    )


def _adds_no_spelling(stored: pd.DataFrame, rows: pd.DataFrame) -> bool:
    """Return whether ``rows`` spell each stored source as the store does."""
    return "source" not in rows or _stored_spelling(rows["source"], stored["source"]).equals(rows["source"])


def _align_names(stored: pd.DataFrame, table: Table) -> tuple[pd.DataFrame, Table, dict[str, int]]:
    """Give both tables the same names for their images and sources. Returns both, and the corrections to the store.

    The input takes the store's name for an image, except that a stored id gives way to a file's name.
    """
    rows = table.rows
    if "image" in stored and "image" not in rows and "source" in stored and "source" in rows:
        # Only a source that is new, or never had images: any other would be stored a second time.
        same_source = as_text(stored["source"]).isin(as_text(rows["source"]))
        rows = rows if as_text(stored["image"])[same_source].any() else rows.assign(image="")
    if "source" in stored and "source" in rows:
        rows = rows.assign(source=_stored_spelling(rows["source"], stored["source"]))
    names = shared_names([stored, rows])
    changed = int(as_text(stored["image"]).isin(names).sum()) if names and "image" in stored else 0
    corrections = {"image": changed} if changed else {}
    return rename_images(stored, names), replace(table, rows=rename_images(rows, names)), corrections


def _stored_spelling(sources: pd.Series, stored: pd.Series) -> pd.Series:
    """Respell each source that differs from a stored one only in how its accents are composed."""
    old, new = (as_text(column).drop_duplicates() for column in (stored, sources))
    spellings, new = dict(zip(comparable(old), old, strict=True)), new[~new.isin(old)]
    changes = {name: spellings[key] for name, key in zip(new, comparable(new), strict=True) if key in spellings}
    return as_text(sources).replace(changes) if changes else sources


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
    try:
        typed = text.astype(stored.dtype) if (text != "").all() else text.replace("", None).astype(stored.dtype)
    except (ValueError, TypeError):
        return text
    return typed if as_text(typed).equals(as_text(text)) else text
