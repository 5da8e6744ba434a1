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
        likely = candidates(table.rows, "label")
        cure = f"--label-column {likely[0]} --machine-label VALUE" if likely else "--human FILE and --machine FILE"
        yield f"The rows have no label, which a judge needs. Give them one with {cure}."


def _two_names(table: Table) -> Iterator[str]:
    keys, _ = keys_by_name([table.rows])
    if groups := synonyms(keys, keys):
        yield (
            f"{len(groups):,} of the images seem to have two names in one file, such as '{groups[0][0]}' and "
            f"'{groups[0][1]}'. They count as different images unless you write them alike."
        )
