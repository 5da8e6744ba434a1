"""``score``: results and references from any table that we read, matched by image."""

import warnings
from collections.abc import Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import pandas as pd

from ..errors import InputError
from ..store.store import Store, as_store
from ..table.columns import meanings
from ..table.formats.base import Wanted
from ..table.image_names import image_keys, is_id
from ..table.reading import check_columns
from ..table.sources import Naming, Source, folder_of, pieces_of
from ..table.table import Origin, Piece, Table, as_text
from .metrics import caption_scores

Captions: TypeAlias = Source | Store | Mapping[Any, str | Sequence[str]]
_MOST_NAMED = 5


class Matched(NamedTuple):
    results: pd.DataFrame  # image and caption
    references: list[list[str]]
    folders: tuple[Path, ...]  # those of the two files

    def scores(self) -> dict[str, float]:
        if len(self.references) == 1:
            warnings.warn("CIDEr weighs words by their rarity among the images, so for one it is 0.", stacklevel=3)
        return {"n_images": len(self.results), **caption_scores(self.results["caption"].tolist(), self.references)}


def score(results: Captions, references: Captions) -> dict[str, float]:
    """``n_images``, ``bleu_1`` to ``bleu_4``, ``rouge_l`` and ``cider``, as the COCO evaluation defines them.

    Each argument is a file, a store, a DataFrame with ``image`` and ``caption``, or a mapping from image to captions.
    ``results`` has one caption for each image. References labelled ``machine``, or of other images, are left out.

    >>> score("results.json", "captions_val2017.json")["cider"]
    """
    return match(results, references).scores()


def match(
    results: Captions, references: Captions, columns: Mapping[str, str] | None = None, encoding: str | None = None
) -> Matched:
    ours, theirs = _read([results, references], Wanted(encoding, columns or {}))
    both = pd.concat([table.rows.filter(["image", "image_id"]).astype(object) for table in (ours, theirs)])
    keys = image_keys(both["image"], both.get("image_id"))
    rows, known = ours.rows.assign(key=keys[: len(ours.rows)]), theirs.rows.assign(key=keys[len(ours.rows) :])

    if len(again := rows[rows["key"].duplicated()].drop_duplicates("key")):
        raise InputError(
            f"{ours.where(again.index[0])}: more than one result is given for {_named(again['image'])}. "
            "Keep one caption for each image, and score each generator by itself."
        )
    known = known[_human(theirs) & (known["caption"].str.strip() != "") & (known["key"] != "")]
    if len(alone := rows[~rows["key"].isin(known["key"])]):
        raise InputError(
            f"{ours.where(alone.index[0])}: {theirs.origins[0]} has no human reference for {_named(alone['image'])}. "
            "Give the references of these images, or remove their results."
        )
    groups: dict[str, list[str]] = {}
    for key, caption in zip(known["key"].tolist(), known["caption"].tolist(), strict=True):
        groups.setdefault(key, []).append(caption)
    # A judge that looks at photos needs a file's name, and results often have only an id.
    files = rows["key"].map(known.drop_duplicates("key").set_index("key")["image"])
    named = pd.DataFrame({"image": files.where(rows["image"].map(is_id), rows["image"]), "caption": rows["caption"]})
    return Matched(named, [groups[key] for key in rows["key"].tolist()], (*ours.folders, *theirs.folders))


def _read(given: Sequence[Captions], wanted: Wanted) -> list[Table]:
    """A column that the user names may be in either file."""
    read, folders = zip(*(_pieces(data, wanted) for data in given), strict=True)
    for piece, _ in chain(*read):
        for column in ("image", "caption"):
            if column not in piece.rows:
                raise InputError(
                    f"{piece.origin} has no '{column}' column. Name one with --{column}-column: "
                    f"{', '.join(piece.rows.columns)}."
                )
            piece.rows[column] = as_text(piece.rows[column])
    check_columns(wanted.columns, [*chain(*read)])
    return [Table.of([piece for piece, _ in read[n]], [folder]) for n, folder in enumerate(folders)]


def _pieces(data: Any, wanted: Wanted) -> tuple[list[tuple[Piece, dict[str, str]]], Path]:
    """As ``pieces_of``, also for a mapping or a store, and the folder that may hold the photos."""
    if isinstance(data, Mapping):
        data = pd.DataFrame({"image": list(data), "caption": list(data.values())}).explode("caption")
    if (store := as_store(data)) is None:
        return list(pieces_of(data, wanted, Naming())), folder_of(data)
    origin = Origin(str(store.path), "a store", "row")
    return [(piece._replace(origin=origin), roles) for piece, roles in pieces_of(store.rows, wanted, Naming())], Path()


def _human(table: Table) -> pd.Series | bool:
    if "label" not in table.rows:
        return True
    labels = meanings(table.rows["label"])
    if n_neither := labels.isna().sum():
        warnings.warn(
            f"Rows labelled neither 'human' nor 'machine' count as references: {n_neither:,} in {table.origins[0]}.",
            stacklevel=4,
        )
    return labels != "machine"


def _named(images: pd.Series) -> str:
    rest = f" and {len(images) - _MOST_NAMED:,} more" if len(images) > _MOST_NAMED else ""
    return f"image{'s' * (len(images) > 1)} {', '.join(map(repr, images[:_MOST_NAMED]))}{rest}"
