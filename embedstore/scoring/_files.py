"""Scoring generated captions: results and references are read from any table, and matched by image."""

import re
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from .._errors import InputError, MissingColumnError
from .._io.urls import Location
from ..photos._names import image_keys, is_id
from ..store._store import Store, as_store
from ..table._columns import label_meanings
from ..table._nested import written_lists
from ..table._reading import Source, check_columns, read_pieces
from ..table._table import Origin, Piece, Table, as_frame, as_text, column_argument, is_frame
from ..table.formats._base import ReadOptions
from ._metrics import caption_scores
from ._treebank import lacks_spaces

Captions: TypeAlias = Source | Store | Mapping[Any, str | Sequence[str]]
_MOST_NAMED = 5
# The keys of `columns` that name the references' own columns, and the roles that those have.
_REFERENCE_ROLES = {"reference": "caption", "reference_image": "image"}
_NUMBERED_COLUMN = re.compile(r"(caption|reference|ref|sentence|text)[ _.-]?\d+", re.IGNORECASE)
# VizWiz marks canned sentences and spam with these, and its evaluation leaves them out.
_FLAGS = ("is_precanned", "is_rejected")


def score(results: Captions, references: Captions) -> dict[str, float]:
    """Score generated captions against human ones, by BLEU, ROUGE-L and CIDEr-D as the COCO evaluation defines them.

    For several systems, for intervals or for each image's scores, use :func:`compare_systems`.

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
    if isinstance(results, list | tuple):
        raise InputError("`results` is one system's captions. Pass several systems to embedstore.compare_systems.")
    matched = match([results], references)
    scores = caption_scores(matched.results[0], matched.references, matched.by_character)
    return {"n_images": len(matched.images), **scores}


class Matched(NamedTuple):
    """The images that every system has captioned, with each system's captions and the references in that order."""

    images: list[str]
    results: list[list[str]]  # a list for each system
    references: list[list[str]]  # a list for each image
    n_left_out: list[int]  # for each system, its results for images that another system lacks
    n_unshared: int  # the number of those images
    folders: tuple[Location, ...]  # those of the files
    by_character: bool = False  # whether the captions have no spaces to tell their words by


def match(
    results: Sequence[Captions],
    references: Captions,
    columns: Mapping[str, str] | None = None,
    encoding: str | None = None,
) -> Matched:
    """Read each system's results and the references, and pair them by image. A shared image needs a human reference."""
    *result_tables, reference_table = tables = _read(results, references, columns or {}, encoding)
    *systems, known = _with_image_keys(tables)
    for table, rows in zip(result_tables, systems, strict=True):
        if len(repeated := rows[rows["key"].duplicated()].drop_duplicates("key")):
            raise InputError(
                f"{table.where(repeated.index[0])}: more than one result is given for "
                f"{_list_images(repeated['image'])}. Keep one caption for each image, and one generator in each file."
            )
    shared = _shared_images(result_tables, systems)

    known = known[_is_reference(reference_table) & (known["caption"].str.strip() != "") & (known["key"] != "")]
    known, shared = _without_flagged(known, shared, reference_table)
    if len(unmatched := shared[~shared["key"].isin(known["key"])]):
        raise InputError(
            f"{result_tables[0].where(unmatched.index[0])}: {reference_table.origins[0]} has no human reference for "
            f"{_list_images(unmatched['image'])}. Give the references of these images, or remove their results."
        )
    if len(shared) == 1:
        warnings.warn("CIDEr weighs words by their rarity among the images, so for one it is 0.", stacklevel=3)
    groups: dict[str, list[str]] = {}
    for key, caption in zip(known["key"].tolist(), known["caption"].tolist(), strict=True):
        groups.setdefault(key, []).append(caption)
    if len(known) == len(groups):
        _warn_of_unread_references(known["caption"], reference_table)
    if by_character := any(lacks_spaces(rows["caption"].tolist()) for rows in (*systems, known)):
        warnings.warn(
            "These captions have no spaces between their words, so they are scored by character. To score Chinese or "
            "Japanese by word, put spaces between the words of the results and of the references.",
            stacklevel=3,
        )
    # A photo is found by its file's name, and results often have only an id.
    files = shared["key"].map(known.drop_duplicates("key").set_index("key")["image"])
    return Matched(
        files.where(shared["image"].map(is_id), shared["image"]).tolist(),
        [shared["key"].map(rows.set_index("key")["caption"]).tolist() for rows in systems],
        [groups[key] for key in shared["key"].tolist()],
        [len(rows) - len(shared) for rows in systems],
        pd.concat([rows["key"] for rows in systems]).nunique() - len(shared),
        tuple(folder for table in tables for folder in table.folders),
        by_character,
    )


def _without_flagged(known: pd.DataFrame, shared: pd.DataFrame, table: Table) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Leave out the references that are flagged, and the results for images that have no other."""
    flags = [as_text(known[name]).str.lower().isin(["true", "1", "1.0"]) for name in _FLAGS if name in known]
    if not flags or not (flagged := np.any(flags, axis=0)).any():
        return known, shared
    lost = shared["key"].isin(set(known["key"][flagged]) - set(known["key"][~flagged]))
    images = f", and so are the results for {_list_images(shared['image'][lost])}, with no other" if lost.any() else ""
    warnings.warn(
        f"{flagged.sum():,} references in {table.origins[0]} are flagged {' or '.join(_FLAGS)}. They are left out, as "
        f"in VizWiz's evaluation{images}.",
        stacklevel=4,
    )
    return known[~flagged], shared if lost.all() else shared[~lost]


def _warn_of_unread_references(captions: pd.Series, table: Table) -> None:
    """Warn if the images' only references have others beside them: in more columns, or on more lines of the cell."""
    if others := [name for name in table.rows if _NUMBERED_COLUMN.fullmatch(name)]:
        warnings.warn(
            f"Each image in {table.origins[0]} has one reference, as the columns {', '.join(others)} are not read. "
            "If they hold references too, give each a row of its own.",
            stacklevel=4,
        )
    # A folder's reader has warned of lines already.
    if table.origins[0].unit != "photo" and 2 * captions.str.strip().str.contains("\n").sum() > len(captions):
        warnings.warn(
            f"Each image in {table.origins[0]} has one reference, and most have several lines. If each line is a "
            "reference of its own, give it a row of its own.",
            stacklevel=4,
        )


def _with_image_keys(tables: Sequence[Table]) -> list[pd.DataFrame]:
    """Return each table's rows with a column ``key``, which is equal for all the names of one image."""
    names = pd.concat([table.rows.filter(["image", "image_id"]).astype(object) for table in tables])
    keys = np.split(image_keys(names["image"], names.get("image_id")), np.cumsum([len(t.rows) for t in tables[:-1]]))
    return [table.rows.assign(key=own) for table, own in zip(tables, keys, strict=True)]


def _shared_images(tables: Sequence[Table], systems: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Return the first system's rows for the images that every system has."""
    shared = systems[0]
    for table, rows in zip(tables[1:], systems[1:], strict=True):
        if not (in_both := shared["key"].isin(rows["key"])).any():
            raise InputError(
                f"{table.origins[0]} has none of the images of the results before it: it names "
                f"{_list_images(rows['image'])}, and they {_list_images(shared['image'])}. "
                "Compare systems that captioned the same images."
            )
        # Sorted, so that the resamples do not depend on the order of the files or of their rows.
        shared = shared[in_both].sort_values("key")
    return shared


def _read(
    results: Sequence[Captions], references: Captions, columns: Mapping[str, str], encoding: str | None
) -> list[Table]:
    """Read the results and the references. A column that is named for both may be in any of them."""
    common = {role: name for role, name in columns.items() if role not in _REFERENCE_ROLES}
    own = {role: columns[key] for key, role in _REFERENCE_ROLES.items() if key in columns}
    read = [_pieces(data, common, encoding) for data in results]
    try:
        read.append(_pieces(references, common | own, encoding))
        if not own:
            _require_images_and_captions(read[-1])
    except MissingColumnError as error:
        flags = " and ".join(map(column_argument, _REFERENCE_ROLES))
        raise MissingColumnError(f"{error} For the references alone, use {flags}.") from None
    check_columns(own, read[-1], {role: key for key, role in _REFERENCE_ROLES.items()})
    all_pieces = [piece for pieces in read for piece in pieces]
    _require_images_and_captions(all_pieces)
    check_columns(common, all_pieces)
    return [Table.of(pieces) for pieces in read]


def _require_images_and_captions(pieces: Sequence[Piece]) -> None:
    for piece in pieces:
        for column in ("image", "caption"):
            if column not in piece.rows:
                raise MissingColumnError(
                    f"{piece.origin} has no '{column}' column. Its columns are: {', '.join(piece.rows.columns)}. "
                    f"Rename one, or name it with {column_argument(column)}."
                )


def _pieces(data: Any, columns: Mapping[str, str], encoding: str | None) -> list[Piece]:
    """Read a table, a mapping or a store."""
    if isinstance(data, Mapping):
        data = pd.DataFrame({"image": list(data), "caption": list(data.values())}).explode("caption")
    elif is_frame(data):
        # A DataFrame that was read from a CSV has its lists of references as text.
        data = as_frame(data).reset_index(drop=True).apply(written_lists)
    options = ReadOptions(encoding, columns, may_lack_columns=True, label_column="known")
    if (store := as_store(data)) is None:
        return list(read_pieces(data, options))
    origin = Origin(str(store.path), "a store", "row")
    return [piece._replace(origin=origin) for piece in read_pieces(store.rows, options)]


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
