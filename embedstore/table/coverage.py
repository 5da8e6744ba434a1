"""Which images each source has captions for. Sources that cover different images are not compared fairly."""

import numpy as np
import pandas as pd

from ..errors import InputError
from .cells import as_text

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
