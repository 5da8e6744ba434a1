"""What the user is told about a table: likely mistakes in it, and which images each source covers."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from .._errors import InputError
from .._io.text_tables import aligned
from ..photos._names import keys_by_name, synonyms, with_possible_synonyms
from ._columns import candidates
from ._table import Table, as_text, column_argument

_MOST_LISTED = 30


def table_warnings(table: Table) -> Iterator[str]:
    """Yield a sentence for each thing that is allowed in a table, but may not be what its owner meant."""
    rows = table.rows
    for name in ("label", "image"):
        if name in rows and len(blank := np.flatnonzero(as_text(rows[name]) == "")):
            yield f"{len(blank):,} of the rows have no {name} (the first: {table.where(blank[0])})."
    if "caption" in rows and "label" not in rows:
        advice = f"Give the files as `human` and `machine`, or name a column with {column_argument('label')}."
        if names := candidates(rows, "label"):
            name, values = names[0], ", ".join(map(repr, as_text(rows[names[0]]).unique()[:4]))
            argument = f"`columns={{'label': {name!r}}}`"
            advice = f"If '{name}' ({values}) is the label, pass {argument}, and `machine_label` if needed."
        yield f"The rows have no label, which a judge needs. {advice}"
    if "caption" in rows and len(rows) > 1 and (rows["caption"] == (first := rows["caption"].iloc[0])).all():
        yield f"Every row has the caption {first[:60]!r}. Name the right column with {column_argument('caption')}."
    if "label" in rows:
        yield from _label_warnings(as_text(rows["label"].drop_duplicates()), "caption" in rows)
    keys, _ = keys_by_name(with_possible_synonyms([rows]))
    if groups := synonyms(keys, keys):
        yield (
            f"{len(groups):,} of the images seem to have two names in one file, such as '{groups[0][0]}' and "
            f"'{groups[0][1]}'. They count as different images unless you write them alike."
        )


def _label_warnings(labels: pd.Series, has_captions: bool) -> Iterator[str]:
    """Yield what may be amiss in the distinct values of a label column that holds the user's own classes."""
    labels = labels[labels != ""]
    if len(twins := labels[labels.str.casefold().duplicated(keep=False)].sort_values(key=lambda s: s.str.casefold())):
        yield f"The labels {twins.iloc[0]!r} and {twins.iloc[1]!r} count as two classes unless you write them alike."
    if has_captions and set(labels.str.lower()) in ({"0", "1"}, {"false", "true"}):
        yield (
            f"The labels {' and '.join(sorted(labels))} are kept as two classes. If they stand for human and machine, "
            "say which is the machine's, as in `machine_label=1`."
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


def common_rows(rows: pd.DataFrame) -> np.ndarray:
    """Return a mask of the rows whose image every source covers, so that sources can be compared fairly."""
    if "image" not in rows or "source" not in rows:
        raise InputError(
            "`common_images` needs each row's image and source. Give the files as `human` and `machine`, "
            f"or name the columns with {column_argument('image')} and {column_argument('source')}."
        )
    images, sources = as_text(rows["image"]), as_text(rows["source"])
    common = _common(images, sources)
    if not common.any():
        raise InputError(f"No image is covered by every source. {_naming_advice(images, sources)}")
    return common


def _naming_advice(images: pd.Series, sources: pd.Series) -> str:
    examples = ", ".join(f"{name!r} in {source!r}" for source, name in images.groupby(sources).first()[:4].items())
    return f"Check that they name images alike: {examples}."


def _common(images: pd.Series, sources: pd.Series) -> np.ndarray:
    return ((sources.groupby(images).transform("nunique") == sources.nunique()) & (images != "")).to_numpy()
