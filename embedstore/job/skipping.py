"""``--on-error skip``: rows whose photo cannot be used leave the table, and are listed beside it.

No feature ever has a place for such a row, so no reader needs to know of it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from ..errors import InputError, more
from ..store.parquet import REASON
from ..store.pruning import Pruned
from ..store.store import Store
from ..table.cells import as_text, is_text, stack
from ..table.merging import Merged
from .row_photos import encoded_keys, photo_faults


@dataclass(frozen=True)
class Sifted:
    """The rows that the store will have, and those that it will list as skipped."""

    merged: Merged
    skipped: pd.DataFrame
    # The store to plan on: a Pruned one, if rows that it has now must go.
    store: Store | None
    # Whether the table or the list differs from the stored one.
    changed: bool
    notes: list[str]


def known_rows(store: Store) -> pd.DataFrame:
    """The stored rows, then the skipped ones. An input is laid over both, so that it adds neither again."""
    rows, skipped = store.rows, store.skipped
    if skipped.empty:
        return rows
    # A column may have been given another type since.
    return stack(
        [rows, skipped[[name for name in rows if name in skipped and is_text(rows[name]) == is_text(skipped[name])]]]
    )


def sift(merged: Merged, store: Store | None, folders: Sequence[Path] | None, skip: bool, progress: bool) -> Sifted:
    """``merged`` lies over the known rows. ``folders`` is None for a job that reads no photo."""
    table, n_stored = merged.table, len(store) if store else 0
    earlier = store.skipped if store else pd.DataFrame({REASON: []})
    if earlier.empty and not (skip and folders):
        return Sifted(merged, earlier, store, bool(merged.n_new or merged.corrections), [])
    reasons = _reasons(merged, store, earlier[REASON].to_numpy(object), folders, skip, progress)
    kept, out = reasons == "", np.flatnonzero(reasons != "")
    first = f"{table.where(out[0])}, '{table.rows['image'][out[0]]}': {reasons[out[0]]}" if len(out) else ""
    if not kept.any():
        raise InputError(f"Every row would be skipped ({first}). Pass the right folder with --images.")
    if store and not kept[:n_stored].all():
        _check_loses_nothing(store, merged, out[out < n_stored])
        store = Pruned(store, kept[:n_stored])
    skipped = table.rows.iloc[out].assign(**{REASON: reasons[out]}).reset_index(drop=True)
    left = replace(merged, table=table.keeping(kept), given=merged.given[kept], n_new=int(kept[n_stored:].sum()))
    same_list = kept[:n_stored].all() and reasons[out].tolist() == earlier[REASON].tolist()
    notes = [f"{len(out):,} rows are skipped, and listed in the store (the first: {first})."] * bool(len(out))
    return Sifted(left, skipped, store, bool(left.n_new or merged.corrections or not same_list), notes)


def _reasons(
    merged: Merged, store: Store | None, earlier: np.ndarray, folders: Sequence[Path] | None, skip: bool, progress: bool
) -> np.ndarray:
    """Why each row stays out, or "". A skipped row is tried again when an input restates it."""
    names, n_stored = as_text(merged.table.rows["image"]), len(store) if store else 0
    listed = slice(n_stored, n_stored + len(earlier))
    faults = dict(zip(names[listed], earlier, strict=True))
    open_to_doubt = merged.given.copy()
    open_to_doubt[:n_stored] = bool(skip and folders)
    open_to_doubt[list(encoded_keys(store))] = False
    if folders:
        tried = names[open_to_doubt & (skip | names.isin(faults))].unique().tolist()
        faults = photo_faults(tried, folders, skip, progress)
    elif store and not any("image_keys" in record.arrays for record in store._manifest.features.values()):
        faults = {}
    reasons = np.full(len(names), "", object)
    reasons[listed] = earlier
    reasons[open_to_doubt] = [faults.get(name, "") for name in names[open_to_doubt]]
    return reasons


def _check_loses_nothing(store: Store, merged: Merged, rows: np.ndarray) -> None:
    for name, record in store._manifest.features.items():
        if not record.identity and not record.sources and rows[0] < record.n_rows:
            raise InputError(
                f"{merged.table.where(rows[0])}: the image '{merged.table.rows['image'][rows[0]]}' cannot be used"
                f"{more(len(rows), 'rows like it')}, and to skip it would lose its values of your own feature "
                f"'{name}'. Replace the photo, remove that feature, or embed into a new store."
            )
