"""What the user is told about a table: likely mistakes in it, and which images each source covers."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from .._errors import InputError
from .._io.text_tables import aligned
from ..photos._names import keys_by_name, synonyms, with_possible_synonyms
from ._table import Table, as_text, column_argument

_MOST_LISTED = 30


def table_warnings(table: Table) -> Iterator[str]:
    """Yield a sentence for each thing that is allowed in a table, but may not be what its owner meant."""
    yield from table.changes
    rows = table.rows
    for name in ("label", "image"):
        if name in rows and len(blank := np.flatnonzero(as_text(rows[name]) == "")):
            yield f"{len(blank):,} of the rows have no {name} (the first: {table.where(blank[0])})."
    if "caption" in rows and "label" not in rows:
        yield (
            "The rows have no label. Unless a judge gets another target, give the files as `human` and `machine`, or "
            f"name one of their columns ({', '.join(rows.columns[:10])}) with {column_argument('label')}."
        )
    if "caption" in rows and len(rows) > 1 and (rows["caption"] == (first := rows["caption"].iloc[0])).all():
        yield f"Every row has the caption {first[:60]!r}. Name the right column with {column_argument('caption')}."
    if "label" in rows:
        labels = as_text(rows["label"].drop_duplicates()).sort_values(key=lambda words: words.str.casefold())
        if len(alike := labels[labels.str.casefold().duplicated(keep=False) & (labels != "")].tolist()):
            yield f"The labels {alike[0]!r} and {alike[1]!r} count as two classes unless you write them alike."
    keys, _ = keys_by_name(with_possible_synonyms([rows]))
    if groups := synonyms(keys, keys):
        yield (
            f"{len(groups):,} of the images seem to have two names in one file, such as '{groups[0][0]}' and "
            f"'{groups[0][1]}'. They count as different images unless you write them alike."
        )


def coverage_lines(rows: pd.DataFrame) -> list[str]:
    """Return the lines of a table of each source's images and rows, or no lines if there is only one source."""
    if "image" not in rows or "source" not in rows or (sources := as_text(rows["source"])).nunique() < 2:
        return []
    images = as_text(rows["image"])
    named = images.where(images != "")
    counts = named.groupby(sources.replace("", "(none)"), sort=False).agg(["nunique", "size"])
    total, common = named.nunique(), images[_common(images, sources)].nunique()
    cells = [[source, f"{covered:,}", f"{size:,}"] for source, covered, size in counts[:_MOST_LISTED].itertuples()]
    lines = [f"{len(counts):,} sources cover {total:,} {'image' if total == 1 else 'images'}, {common:,} in common:"]
    lines += [f"  {line}" for line in aligned([["source", "images", "rows"], *cells])]
    if len(counts) > _MOST_LISTED:
        lines.append(f"  and {len(counts) - _MOST_LISTED:,} more")
    elif 0 < common < total:
        lines.append("  `common_images` would keep only the images that all of this command's sources cover.")
    elif (counts["nunique"] > 0).sum() > 1 and counts["nunique"].sum() == total:
        lines.append(f"  No two share an image. {_naming_advice(named.dropna(), sources)}")
    return lines


def with_common_images(table: Table) -> Table:
    """Return the rows whose image every source covers, so that sources can be compared fairly."""
    for column in ("image", "source"):
        table.require(column, "`common_images`")
    images, sources = as_text(table.rows["image"]), as_text(table.rows["source"])
    if not (common := _common(images, sources)).any():
        raise InputError(f"No image is covered by every source. {_naming_advice(images, sources)}")
    note = (
        f"`common_images` keeps {images[common].nunique():,} of {images.nunique():,} images, "
        f"and {common.sum():,} of {len(common):,} rows"
    )
    return replace(table.keeping(common), notes=(*table.notes, note))


def _naming_advice(images: pd.Series, sources: pd.Series) -> str:
    examples = ", ".join(f"{name!r} in {source!r}" for source, name in images.groupby(sources).first()[:4].items())
    return f"Check that they name images alike: {examples}."


def _common(images: pd.Series, sources: pd.Series) -> np.ndarray:
    return ((sources.groupby(images).transform("nunique") == sources.nunique()) & (images != "")).to_numpy()
