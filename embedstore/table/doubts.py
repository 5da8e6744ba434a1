"""What is allowed in a table, but may not be what its owner meant."""

from collections.abc import Iterator

import numpy as np

from .cells import as_text
from .columns import candidates
from .image_ids import keys_by_name, synonyms
from .table import Table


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
