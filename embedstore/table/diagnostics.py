"""What is allowed in a table, but may not be what its owner meant.

Which images each source has captions for. Sources that cover different images are not compared fairly.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from ..errors import InputError
from .columns import candidates
from .image_names import keys_by_name, synonyms
from .table import Table, as_text


def doubts(table: Table) -> list[str]:
    return [*_blanks(table), *_no_label(table), *_two_names(table)]


def _blanks(table: Table) -> Iterator[str]:
    for name in ("label", "image"):
        if name in table.rows and len(blank := np.flatnonzero(as_text(table.rows[name]) == "")):
            yield f"{len(blank):,} of the rows have no {name} (the first: {table.where(blank[0])})."


def _no_label(table: Table) -> Iterator[str]:
    if "caption" in table.rows and "label" not in table.rows:
        cure = "Give the files with --human and --machine, or name a column with --label-column."
        for name in candidates(table.rows, "label")[:1]:
            values = ", ".join(map(repr, as_text(table.rows[name]).unique()[:4]))
            cure = f"If '{name}' ({values}) is the label, pass --label-column {name}, and --machine-label if needed."
        yield f"The rows have no label, which a judge needs. {cure}"


def _two_names(table: Table) -> Iterator[str]:
    keys, _ = keys_by_name([table.rows])
    if groups := synonyms(keys, keys):
        yield (
            f"{len(groups):,} of the images seem to have two names in one file, such as '{groups[0][0]}' and "
            f"'{groups[0][1]}'. They count as different images unless you write them alike."
        )


_MOST_LISTED = 30


def common_rows(rows: pd.DataFrame) -> np.ndarray:
    """Marks the rows whose image every source covers."""
    if "image" not in rows or "source" not in rows:
        raise InputError(
            "--common-images needs each row's image and source. Give the files with --human and --machine, "
            "or name the columns with --image-column and --source-column."
        )
    images, sources = as_text(rows["image"]), as_text(rows["source"])
    common = _common(images, sources)
    if not common.any():
        raise InputError(f"No image is covered by every source. {_naming_advice(images, sources)}")
    return common


def coverage_lines(rows: pd.DataFrame) -> list[str]:
    """Nothing for a single source."""
    if "image" not in rows or "source" not in rows or (sources := as_text(rows["source"])).nunique() < 2:
        return []
    images = as_text(rows["image"])
    named = images.where(images != "")
    counts = named.groupby(sources.replace("", "(none)"), sort=False).agg(["nunique", "size"])
    total, common = named.nunique(), images[_common(images, sources)].nunique()
    width = max(map(len, ["source", *counts.index[:_MOST_LISTED]]))
    lines = [f"{len(counts):,} sources cover {total:,} image{'s' * (total != 1)}, {common:,} in common:"]
    lines.append(f"  {'source':<{width}}  {'images':>9}  {'rows':>9}")
    for source, covered, size in counts[:_MOST_LISTED].itertuples():
        lines.append(f"  {source:<{width}}  {covered:>9,}  {size:>9,}")
    if len(counts) > _MOST_LISTED:
        lines.append(f"  and {len(counts) - _MOST_LISTED:,} more")
    elif 0 < common < total:
        lines.append("  --common-images would keep only the images that all of this command's sources cover.")
    elif (counts["nunique"] > 0).sum() > 1 and counts["nunique"].sum() == total:
        lines.append(f"  No two share an image. {_naming_advice(named.dropna(), sources)}")
    return lines


def _naming_advice(images: pd.Series, sources: pd.Series) -> str:
    examples = ", ".join(f"{name!r} in {source!r}" for source, name in images.groupby(sources).first()[:4].items())
    return f"Check that they name images alike: {examples}."


def _common(images: pd.Series, sources: pd.Series) -> np.ndarray:
    return ((sources.groupby(images).transform("nunique") == sources.nunique()) & (images != "")).to_numpy()
