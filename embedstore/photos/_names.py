"""Matching the names of one image, such as ``42``, ``"000042"`` and ``COCO_val2014_000000000042.jpg``.

A name is a file or a bare id. Two files are one image only if their paths agree, or if both have COCO's own names.
An id is the image of the one file that has it for its name, or that was declared with it in an ``image_id`` column.
A name's key is a text that is equal for all the names of one image.
"""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from .._errors import InputError
from ..table._table import as_text

PHOTO_SUFFIXES = (".jpg", ".jpeg", ".jfif", ".png", ".webp", ".gif", ".bmp", ".tif", ".tiff", ".avif", ".heic", ".heif")
PHOTO_SUFFIX = rf"(?i:{'|'.join(map(re.escape, PHOTO_SUFFIXES))})"
_SPLIT = r"(?:train|val|test)201\d"
_COCO = re.compile(rf"(?:(?:https?://images\.cocodataset\.org/)?{_SPLIT}/)?(?:COCO_{_SPLIT}_)?([0-9]{{12}})\.jpg")
_FEW_STEMS = 500
_TEXT = pa.large_string()
_NUMBER = re.compile(rf"(?:COCO_{_SPLIT}_)?([0-9]{{1,40}})(?:\.0)?")


def image_keys(names: Iterable[object], ids: Iterable[object] | None = None) -> np.ndarray:
    """Return each name's key. Pass all names at once, and the ``image_id`` column as ``ids`` if there is one.

    >>> image_keys([42, "COCO_val2014_000000000042.jpg", "dog.jpg"]).tolist()
    ['coco 42', 'coco 42', 'file dog.jpg']
    """
    rows = pd.DataFrame({"image": as_text(pd.Series(list(names), dtype=object)).str.strip()})
    if ids is not None:
        rows["image_id"] = pd.Series(list(ids), dtype=object)
    keys, ambiguous_ids = keys_by_name([rows])
    if ambiguous_ids:
        raise _ambiguity_error(*next(iter(ambiguous_ids.items())))
    return rows["image"].map(keys).to_numpy(object)


def keys_by_name(tables: Sequence[pd.DataFrame]) -> tuple[dict[str, str], dict[str, list[str]]]:
    """Return the key of each name in these tables, and the files that each ambiguous id could mean.

    An id that matches several files gets a key of its own.
    """
    names = list(dict.fromkeys(name for rows in tables for name in _names(rows)))
    declared: dict[str, set[str]] = defaultdict(set)
    for rows in tables:
        if "image" in rows and "image_id" in rows:
            pairs = rows[["image", "image_id"]].apply(as_text).drop_duplicates()
            for name, number in pairs[pairs["image_id"] != ""].to_numpy():
                declared[name].add(stem(number))
    keys = {name: f"coco {stem(name)}" if is_coco(name) else f"file {plain_path(name)}" for name in names}
    by_id: dict[str, dict[str, str]] = defaultdict(dict)
    by_stem: dict[str, dict[str, str]] = defaultdict(dict)
    for name in names:
        # The last part of a web address, such as 1.jpg, is no id.
        if not is_id(name) and (name in declared or "://" not in name or is_coco(name)):
            for number in declared.get(name) or [stem(name)]:
                by_id[number].setdefault(keys[name], name)
            by_stem[stem(name)].setdefault(keys[name], name)
    ambiguous_ids = {}
    for name in filter(is_id, names):
        files = by_id.get(stem(name)) or by_stem.get(stem(name), {})
        keys[name] = next(iter(files)) if len(files) == 1 else f"id {stem(name)}"
        if len(files) > 1:
            ambiguous_ids[name] = list(files.values())
    return keys | {"": ""}, ambiguous_ids


def shared_names(tables: Sequence[pd.DataFrame]) -> dict[str, str]:
    """Map old names to new ones, so that all tables call each image by its first file name, or else its first id.

    Names that one table uses side by side stay as they are, since it may mean them to differ.
    """
    if len(tables) < 2:
        return {}
    tables = with_possible_synonyms(tables)
    names = [set(_names(rows)) for rows in tables]
    if max(map(len, names)) == len(set().union(*names)):
        return {}
    keys, ambiguous_ids = keys_by_name(tables)
    for name, files in ambiguous_ids.items():
        if not any(name in in_table and in_table.issuperset(files) for in_table in names):
            raise _ambiguity_error(name, files)
    fixed = {name for in_table in names for group in synonyms(in_table, keys) for name in group}
    best: dict[str, str] = {}
    for name in sorted(keys, key=is_id):
        best.setdefault(keys[name], name)
    return {name: best[key] for name, key in keys.items() if name != best[key] and name not in fixed}


def with_possible_synonyms(tables: Sequence[pd.DataFrame]) -> list[pd.DataFrame]:
    """Return the rows of each table whose image may go by another name too, in time and memory fit for millions."""
    if any("image_id" in rows for rows in tables):
        return list(tables)
    # Two names of one image share a stem, and one is an id, one of COCO's, or a path that `plain_path` would change.
    names = _arrow(tables, "image")
    is_file = pc.match_substring_regex(names, rf"/|{PHOTO_SUFFIX}$")
    unusual = pc.or_(pc.invert(is_file), pc.match_substring_regex(names, r"[0-9]{12}\.jpg$|^\./|\\|[^\x00-\x7f]"))
    stems = pc.unique(_rough_stems(names.filter(unusual)))
    alike = names.filter(pc.is_in(_rough_stems(names), stems)) if len(stems) else names[:0]
    counts = pc.value_counts(_rough_stems(pc.unique(alike)))
    shared = counts.field("values").filter(pc.greater(counts.field("counts"), 1))
    return [rows[has_stem(rows, shared)] if len(shared) else rows[:0] for rows in tables]


def stems_of(tables: Sequence[pd.DataFrame]) -> pa.Array:
    """Return a rough stem of each image's name and id in these tables, for `has_stem`."""
    names = _arrow(tables, "image", "image_id")
    return pc.unique(_rough_stems(names.filter(pc.not_equal(names, ""))))


def has_stem(rows: pd.DataFrame, stems: pa.Array) -> np.ndarray:
    """Return a mask of the rows whose image has one of these ``stems``. No other row can show the same image."""
    found, contains = np.zeros(len(rows), bool), ""
    if len(stems) <= _FEW_STEMS:
        # Searching the names for a few stems is several times as fast as working out each name's own.
        contains = "|".join([r"[^\x00-\x7f]", *map(re.escape, stems.to_pylist())])
    for names in (_arrow([rows], name) for name in ("image", "image_id") if name in rows):
        chosen = np.flatnonzero(pc.and_(pc.match_substring_regex(names, contains), pc.not_equal(names, "")))
        found[chosen] |= np.asarray(pc.is_in(_rough_stems(names.take(chosen)), stems))
    return found


def _rough_stems(names: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    """Return a text for each name that is equal wherever `stem` is, and now and then elsewhere."""
    bare = pc.replace_substring_regex(names, rf"(?s)^(?:.*[/\\])?(?:COCO_{_SPLIT}_)?0*", "", max_replacements=1)
    return pc.utf8_normalize(pc.list_element(pc.split_pattern(bare, ".", max_splits=1), 0), "NFD")


def _arrow(tables: Sequence[pd.DataFrame], *columns: str) -> pa.ChunkedArray:
    """Return the text of these columns end to end, from each table that has them."""
    texts = (pa.array(as_text(rows[name]), _TEXT) for rows in tables for name in columns if name in rows)
    return pa.chunked_array([part for text in texts for part in getattr(text, "chunks", [text])], _TEXT)


def rename_images(rows: pd.DataFrame, new_names: Mapping[str, str]) -> pd.DataFrame:
    """Return the rows with ``new_names`` applied to their image column."""
    if not new_names or "image" not in rows:
        return rows
    names = as_text(rows["image"])
    new = names.map(new_names)
    return rows.assign(image=as_text(new).where(new.notna(), names)) if new.notna().any() else rows


def synonyms(names: Iterable[str], keys: Mapping[str, str]) -> list[list[str]]:
    """Return the groups of two or more ``names`` that share a key."""
    groups = defaultdict(list)
    for name in names:
        groups[keys[name]].append(name)
    return [group for group in groups.values() if len(group) > 1]


def image_id(name: str) -> int | None:
    """Return the integer that a name stands for, or None."""
    number = _NUMBER.fullmatch(stem(name))
    return int(number[1]) if number else None


def plain_path(name: str) -> str:
    """Return a path with forward slashes, composed accents and no leading ``./``."""
    return unicodedata.normalize("NFC", name).replace("\\", "/").removeprefix("./")


def member_name(name: str) -> str:
    """Return the path of a file inside an archive, spelled the same however it was written."""
    if name.isascii() and "/" not in name and "\\" not in name:
        return name.strip()
    return "/".join(part for part in plain_path(name.strip()).split("/") if part not in ("", "."))


def is_photo(name: str) -> bool:
    """Return whether a file's name is that of a photo, and not of a hidden file such as macOS leaves beside one."""
    return name.lower().endswith(PHOTO_SUFFIXES) and not name.startswith(".")


def is_id(name: str) -> bool:
    """Return whether a name is a bare id, with neither a folder nor a photo's suffix."""
    return "/" not in name and "\\" not in name and not name.lower().endswith(PHOTO_SUFFIXES)


def is_coco(name: str) -> bool:
    return bool(_COCO.fullmatch(plain_path(name)))


def stem(name: str) -> str:
    """Return the id that a name stands for: the name without folder, suffix, COCO prefix or leading zeros."""
    base = plain_path(name).rpartition("/")[2]
    if base.lower().endswith(PHOTO_SUFFIXES):
        base = base.rpartition(".")[0]
    number = _NUMBER.fullmatch(base)
    return str(int(number[1])) if number else base


def _names(rows: pd.DataFrame) -> list[str]:
    return [name for name in as_text(rows["image"]).unique().tolist() if name] if "image" in rows else []


def _ambiguity_error(name: str, files: Sequence[str]) -> InputError:
    return InputError(
        f"The image id '{name}' could be '{files[0]}' or '{files[1]}', which may be different photos. "
        "Write the file's name in place of the id, or keep these tables apart."
    )
