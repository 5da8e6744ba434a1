"""Scoring generated captions: results and references are read from any table, and matched by image."""

import re
from collections.abc import Mapping, Sequence
from itertools import chain, product
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from .._errors import InputError, MissingColumnError, warn
from .._io.urls import Location
from ..photos._names import image_keys, is_id
from ..store._store import Store, as_store
from ..table._columns import candidates, label_meanings
from ..table._nested import written_lists
from ..table._reading import Source, check_columns, read_pieces
from ..table._table import Origin, Piece, Table, as_frame, as_text, column_argument, is_frame
from ..table.formats._base import ReadOptions
from ._metrics import caption_scores
from ._treebank import lacks_spaces, split_characters

Captions: TypeAlias = Source | Store | Mapping[Any, str | Sequence[str]]
_MOST_NAMED = 5
# The keys of `columns` that name the references' own columns, and the roles that those have.
_REFERENCE_ROLES = {"reference": "caption", "reference_image": "image"}
_NUMBERED_COLUMN = re.compile(r"(caption|reference|ref|sentence|text)[ _.-]?\d+", re.IGNORECASE)
# VizWiz marks canned sentences and spam with these, and its evaluation leaves them out.
_FLAGS = ("is_precanned", "is_rejected")
# Besides the spellings of the label itself, these may mark a machine's captions, which would inflate the scores.
_MACHINE_MARKS = ("auto", "automatic", "bot", "computer", "fake", "generated", "model", "synthetic")
_YES, _NO = ("true", "1", "1.0", "yes"), ("false", "0", "0.0", "no")


def score(results: Captions, references: Captions) -> dict[str, float]:
    """Score generated captions against human ones, by BLEU, ROUGE-L and CIDEr-D as the COCO evaluation defines them.

    For several systems, for intervals or for each image's scores, use :func:`compare_systems`.

    Parameters
    ----------
    results : path, Store, DataFrame or mapping
        One caption for each image. A table needs the columns ``image`` and ``caption``. A mapping goes from an image's
        name or id to its caption.
    references : path, Store, DataFrame or mapping
        At least one human caption for each of those images. Rows marked as a machine's are left out.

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
    return {"n_images": len(matched.images), **caption_scores(matched.results[0], matched.references)}


class Matched(NamedTuple):
    """The images that every system has captioned, with each system's captions and the references in that order."""

    images: list[str]
    rows: pd.DataFrame  # the image and the caption of every result as it was given, one system after another
    results: list[list[str]]  # a list for each system
    references: list[list[str]]  # a list for each image
    n_left_out: list[int]  # for each system, its results for images that another system lacks
    n_unshared: int  # the number of those images
    folders: tuple[Location, ...]  # those of the files


def match(
    results: Sequence[Captions],
    references: Captions,
    columns: Mapping[str, str] | None = None,
    encoding: str | None = None,
) -> Matched:
    """Read each system's results and the references, and pair them by image. A shared image needs a human reference."""
    *result_tables, reference_table = tables = _read(results, references, columns or {}, encoding)
    origin = reference_table.origins[0]
    # The key is equal for all the names of one image.
    names = pd.concat([table.rows.filter(["image", "image_id"]).astype(object) for table in tables])
    keys = np.split(image_keys(names["image"], names.get("image_id")), np.cumsum([len(t.rows) for t in result_tables]))
    *systems, known = (table.rows.assign(key=own) for table, own in zip(tables, keys, strict=True))
    known, shared = _usable_references(_without_machines(known, origin), _shared_images(result_tables, systems), origin)
    if len(unmatched := shared[~shared["key"].isin(known["key"])]):
        place, listed = result_tables[0].where(unmatched.index[0]), _list_images(unmatched["image"])
        raise InputError(f"{place}: {origin} has no human reference for {listed}. Add some, or remove these results.")
    if len(shared) == 1:
        warn("CIDEr weighs words by their rarity among the images, so for one it is 0.")
    if known["key"].is_unique:
        _warn_of_unread_references(known, origin)
    # A photo is found by its file's name, and results often have only an id.
    files = shared["key"].map(known.drop_duplicates("key").set_index("key")["image"])
    images = files.where(shared["image"].map(is_id), shared["image"]).tolist()
    captions = [shared["key"].map(rows.set_index("key")["caption"]).tolist() for rows in systems]
    given = pd.DataFrame({"image": images * len(systems), "caption": [*chain(*captions)]})
    if any(lacks_spaces(rows["caption"].tolist()) for rows in (*systems, known)):
        warn(
            "These captions have no spaces between their words, so they are scored by character. To score Chinese or "
            "Japanese by word, put spaces between the words of the results and of the references."
        )
        captions = [[split_characters(caption) for caption in own] for own in captions]
        known = known.assign(caption=known["caption"].map(split_characters))
    groups: dict[str, list[str]] = {}
    for key, caption in zip(known["key"].tolist(), known["caption"].tolist(), strict=True):
        groups.setdefault(key, []).append(caption)
    return Matched(
        images,
        given,
        captions,
        [groups[key] for key in shared["key"].tolist()],
        [len(rows) - len(shared) for rows in systems],
        pd.concat([rows["key"] for rows in systems]).nunique() - len(shared),
        tuple(folder for table in tables for folder in table.folders),
    )


def _without_machines(known: pd.DataFrame, origin: Origin) -> pd.DataFrame:
    """Leave out the references that the label, the source, or a column such as ``type`` marks as a machine's."""
    if "label" in known:
        known = known[label_meanings(known["label"]) != "machine"]
    for name in known.filter(["label", "source", *candidates(known, "label")]):
        marks = as_text(known[name]).str.strip().str.lower()
        answers = (_NO if "human" in name.lower() else _YES) if name.lower().startswith("is") else ()  # as in is_ai
        if (by_machine := marks.isin(_MACHINE_MARKS + answers) | label_meanings(marks).eq("machine")).any():
            warn(
                f"References whose '{name}' is {marks[by_machine].iloc[0]!r} are left out as a machine's: "
                f"{by_machine.sum():,} in {origin}. If that is a class of your own, rename the column."
            )
            known = known[~by_machine]
    if "label" in known and (count := label_meanings(known["label"]).isna().sum()):
        warn(f"Rows labelled neither 'human' nor 'machine' count as references: {count:,} in {origin}.")
    return known


def _usable_references(known: pd.DataFrame, shared: pd.DataFrame, origin: Origin) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Leave out the references that are blank or flagged, and the results that have only flagged ones."""
    known = known[(known["caption"].str.strip() != "") & (known["key"] != "")]
    flags = [as_text(known[name]).str.lower().isin(["true", "1", "1.0"]) for name in _FLAGS if name in known]
    if not flags or not (flagged := np.any(flags, axis=0)).any():
        return known, shared
    lost = shared["key"].isin(set(known["key"][flagged]) - set(known["key"][~flagged]))
    images = f", and so are the results for {_list_images(shared['image'][lost])}, with no other" if lost.any() else ""
    warn(f"{flagged.sum():,} references in {origin} are flagged. They are left out, as in VizWiz's evaluation{images}.")
    return known[~flagged], shared if lost.all() else shared[~lost]


def _warn_of_unread_references(rows: pd.DataFrame, origin: Origin) -> None:
    """Warn if the images' only references have others beside them: in more columns, or on more lines of the cell."""
    advice = "If those are references too, give each a row of its own."
    if others := ", ".join(name for name in rows if _NUMBERED_COLUMN.fullmatch(name)):
        warn(f"Each image in {origin} has one reference, as the columns {others} are not read. {advice}")
    # A folder's reader has warned of lines already.
    if origin.unit != "photo" and 2 * rows["caption"].str.strip().str.contains("\n").sum() > len(rows):
        warn(f"Each image in {origin} has one reference, and most have several lines. {advice}")


def _shared_images(tables: Sequence[Table], systems: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Return the first system's rows for the images that every system has. None may have an image twice."""
    shared = systems[0]
    for table, rows in zip(tables, systems, strict=True):
        if len(repeated := rows[rows["key"].duplicated()].drop_duplicates("key")):
            raise InputError(
                f"{table.where(repeated.index[0])}: more than one result is given for "
                f"{_list_images(repeated['image'])}. Keep one caption for each image, and one generator in each file."
            )
        if not (in_both := shared["key"].isin(rows["key"])).any():
            raise InputError(
                f"{table.origins[0]} has none of the images of the results before it: it names "
                f"{_list_images(rows['image'])}, and they {_list_images(shared['image'])}. Check their names."
            )
        shared = shared[in_both]
    # Sorted, so that the resamples do not depend on the order of the files or of their rows.
    return shared.sort_values("key") if systems[1:] else shared


def _read(
    results: Sequence[Captions], references: Captions, columns: Mapping[str, str], encoding: str | None
) -> list[Table]:
    """Read the results and the references. A column that is named for both may be in any of them."""
    common = {role: name for role, name in columns.items() if role not in _REFERENCE_ROLES}
    own = {role: columns[key] for key, role in _REFERENCE_ROLES.items() if key in columns}
    read = [_pieces(data, common, encoding) for data in results]
    try:
        read.append(_pieces(references, common | own, encoding))
        check_columns(own, read[-1])
    except MissingColumnError as error:
        flags = " and ".join(map(column_argument, _REFERENCE_ROLES))
        raise MissingColumnError(f"{error} For the references alone, use {flags}.") from None
    check_columns(common, [*chain(*read)])
    return [Table.of(pieces) for pieces in read]


def _pieces(data: Any, columns: Mapping[str, str], encoding: str | None) -> list[Piece]:
    """Read a table, a mapping or a store."""
    if isinstance(data, Mapping):
        data = pd.DataFrame({"image": list(data), "caption": list(data.values())}).explode("caption")
    elif is_frame(data):
        # A DataFrame that was read from a CSV has its lists of references as text.
        data = as_frame(data).reset_index(drop=True).apply(written_lists)
    options = ReadOptions(encoding, columns, may_lack_columns=True, label_column="known")
    store = as_store(data)
    pieces = list(read_pieces(data if store is None else store.rows, options))
    if store is not None:
        pieces = [piece._replace(origin=Origin(str(store.path), "a store", "row")) for piece in pieces]
    for piece, column in product(pieces, ("image", "caption")):
        Table.of([piece]).require(column, "score")
    return pieces


def _list_images(images: pd.Series) -> str:
    rest = f" and {len(images) - _MOST_NAMED:,} more" if len(images) > _MOST_NAMED else ""
    return f"{'images' if len(images) > 1 else 'image'} {', '.join(map(repr, images[:_MOST_NAMED]))}{rest}"
