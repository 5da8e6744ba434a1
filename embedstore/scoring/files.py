"""Scoring generated captions: results and references are read from any table, and matched by image."""

import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import pandas as pd

from ..errors import InputError
from ..store.store import Store, as_store
from ..table.columns import label_meanings
from ..table.formats.base import ReadOptions
from ..table.image_names import image_keys, is_id
from ..table.sources import ColumnGuessing, Source, check_columns, folder_of, read_source
from ..table.table import Origin, Piece, Table, column_argument
from .metrics import caption_scores

Captions: TypeAlias = Source | Store | Mapping[Any, str | Sequence[str]]
_MOST_NAMED = 5


def score(results: Captions, references: Captions) -> dict[str, float]:
    """Score generated captions against human ones, by BLEU, ROUGE-L and CIDEr-D as the COCO evaluation defines them.

    Parameters
    ----------
    results : path, Store, DataFrame or mapping
        One caption for each image. A table needs the columns ``image`` and ``caption``. A mapping goes from an image's
        name or id to its caption.
    references : path, Store, DataFrame or mapping
        At least one human caption for each of those images. Rows labelled ``machine``, and other images, are left out.

    Returns
    -------
    dict
        ``n_images``, ``bleu_1`` to ``bleu_4``, ``rouge_l`` and ``cider``.

    Examples
    --------
    >>> results = {1: "a dog runs", 2: "two cats sleep"}
    >>> references = {1: ["A dog runs.", "A puppy on grass."], 2: ["Two cats play."]}
    >>> scores = score(results, references)
    >>> scores["n_images"], round(scores["bleu_1"], 2)
    (2, 0.83)
    """
    return match(results, references).scores()


class Matched(NamedTuple):
    """One generated caption for each image, beside that image's reference captions."""

    results: pd.DataFrame  # image and caption
    references: list[list[str]]
    folders: tuple[Path, ...]  # those of the two files

    def scores(self) -> dict[str, float]:
        if len(self.references) == 1:
            warnings.warn("CIDEr weighs words by their rarity among the images, so for one it is 0.", stacklevel=3)
        return {"n_images": len(self.results), **caption_scores(self.results["caption"].tolist(), self.references)}


def match(
    results: Captions, references: Captions, columns: Mapping[str, str] | None = None, encoding: str | None = None
) -> Matched:
    """Read results and references, and pair them by image. Every result needs a human reference."""
    result_table, reference_table = _read(results, references, ReadOptions(encoding, columns or {}))
    both = pd.concat(
        [table.rows.filter(["image", "image_id"]).astype(object) for table in (result_table, reference_table)]
    )
    keys = image_keys(both["image"], both.get("image_id"))
    rows = result_table.rows.assign(key=keys[: len(result_table.rows)])
    known = reference_table.rows.assign(key=keys[len(result_table.rows) :])

    if len(repeated := rows[rows["key"].duplicated()].drop_duplicates("key")):
        raise InputError(
            f"{result_table.where(repeated.index[0])}: more than one result is given for "
            f"{_list_images(repeated['image'])}. Keep one caption for each image, and score each generator by itself."
        )
    known = known[_is_reference(reference_table) & (known["caption"].str.strip() != "") & (known["key"] != "")]
    if len(unmatched := rows[~rows["key"].isin(known["key"])]):
        raise InputError(
            f"{result_table.where(unmatched.index[0])}: {reference_table.origins[0]} has no human reference for "
            f"{_list_images(unmatched['image'])}. Give the references of these images, or remove their results."
        )
    groups: dict[str, list[str]] = {}
    for key, caption in zip(known["key"].tolist(), known["caption"].tolist(), strict=True):
        groups.setdefault(key, []).append(caption)
    # A judge that looks at photos needs a file's name, and results often have only an id.
    files = rows["key"].map(known.drop_duplicates("key").set_index("key")["image"])
    named = pd.DataFrame({"image": files.where(rows["image"].map(is_id), rows["image"]), "caption": rows["caption"]})
    return Matched(
        named, [groups[key] for key in rows["key"].tolist()], (*result_table.folders, *reference_table.folders)
    )


def _read(results: Captions, references: Captions, options: ReadOptions) -> tuple[Table, Table]:
    """Read both inputs. A column that the user names may be in either one."""
    (result_pieces, result_folder), (pieces, folder) = _pieces(results, options), _pieces(references, options)
    for piece in result_pieces + pieces:
        for column in ("image", "caption"):
            if column not in piece.rows:
                raise InputError(
                    f"{piece.origin} has no '{column}' column. Its columns are: {', '.join(piece.rows.columns)}. "
                    f"Rename one, or name it with {column_argument(column)}."
                )
    check_columns(options.columns, result_pieces + pieces)
    return Table.of(result_pieces, [result_folder]), Table.of(pieces, [folder])


def _pieces(data: Any, options: ReadOptions) -> tuple[list[Piece], Path]:
    """Read a table, a mapping or a store. Returns its pieces, and the folder that may hold its photos."""
    if isinstance(data, Mapping):
        data = pd.DataFrame({"image": list(data), "caption": list(data.values())}).explode("caption")
    store = as_store(data)
    if store is None:
        return list(read_source(data, options, ColumnGuessing())), folder_of(data)
    origin = Origin(str(store.path), "a store", "row")
    return [piece._replace(origin=origin) for piece in read_source(store.rows, options, ColumnGuessing())], Path()


def _is_reference(table: Table) -> pd.Series | bool:
    """Return a mask of the rows that are not labelled machine, or True if there are no labels."""
    if "label" not in table.rows:
        return True
    labels = label_meanings(table.rows["label"])
    if n_neither := labels.isna().sum():
        warnings.warn(
            f"Rows labelled neither 'human' nor 'machine' count as references: {n_neither:,} in {table.origins[0]}.",
            stacklevel=4,
        )
    return labels != "machine"


def _list_images(images: pd.Series) -> str:
    rest = f" and {len(images) - _MOST_NAMED:,} more" if len(images) > _MOST_NAMED else ""
    return f"{'images' if len(images) > 1 else 'image'} {', '.join(map(repr, images[:_MOST_NAMED]))}{rest}"
