"""Finding the files of a data set, its shards, from the file, folder or glob that a user names."""

import os
import re
from collections.abc import Iterator, Sequence
from itertools import product
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from .._errors import InputError, more, warn
from .._io.urls import Location, locate
from ..photos._names import is_photo
from ._columns import split_in_name
from ._files import format_suffix, matching, uncompressed_name, walk

METADATA_FILES = ("metadata.jsonl", "metadata.csv", "metadata.parquet")
ARCHIVE_SUFFIXES = (".tar", ".parquet")
_TABLE_SUFFIXES = (*ARCHIVE_SUFFIXES, ".jsonl", ".ndjson", ".csv", ".tsv", ".xlsx", ".xls", ".ods")
# Files with these suffixes hold notes and settings more often than rows, unless they are compressed.
_DOUBTFUL_SUFFIXES = (".json", ".txt")
# These are never taken for shards, but are likely to hold rows.
_UNREAD_SUFFIXES = (".xz", ".bz2", ".zip", ".arrow", ".tfrecord", ".pq", ".parq")
# What img2dataset, Hugging Face, Spark and Excel leave beside the shards.
_NO_SHARD = re.compile(
    r"(?i)(^|/)([_~][^/]*|(readme|licen[cs]e)(\.[^/]*)?|([^/]*_stats|dataset_(infos?|dict)|state|sizes)\.json)$"
)
# Folders that were set aside, as Spark's _temporary/ is, a NAS's thumbnails and bins, and stores.
_NO_DATA_FOLDER = re.compile(
    r"(?i)(^|/)(_[^/=]*|@eaDir|[@#]recycle|#snapshot|\$recycle\.bin)/|\.(zarr|h5\.blocks)(\.partial)?/"
)
# What marks a table whose log says which of its Parquet files and rows still count.
_LOGS = {"_delta_log": "a Delta", ".hoodie": "a Hudi", "metadata/*.metadata.json": "an Iceberg"}
_PARTITION = re.compile(r"([^/=]+)=([^/]*)/")
_WILDCARD = re.compile(r"[*?[]")
_RANGE = re.compile(r"\{(\d{1,9})\.\.(\d{1,9})\}")


class Shard(NamedTuple):
    """One file of a data set, or a whole folder of photos."""

    path: Location
    # The shard's path relative to `folder`, which is the folder that the user named or the fixed part of a glob.
    name: str
    folder: Location
    # The split that the name gives, in a data set whose shards are of several splits.
    split: str = ""

    @property
    def columns(self) -> dict[str, str | int | None]:
        """The columns that the shard's path gives its rows: the split, and Hive's folders such as ``lang=en/``."""
        columns: dict[str, str | int | None] = {"split": self.split} if self.split else {}
        # As in pyarrow, a Parquet file is in its partition even where the user names no more than that.
        path = str(self.path).replace(os.sep, "/")
        for key, value in _PARTITION.findall(path if format_suffix(path) == ".parquet" else self.name):
            is_integer, is_null = re.fullmatch(r"0|-?[1-9]\d{0,17}", value), value == "__HIVE_DEFAULT_PARTITION__"
            columns[unquote(key)] = int(value) if is_integer else None if is_null else unquote(value)
        return columns


def shards_of(source: str | os.PathLike[str]) -> list[Shard]:
    """Return the shards of a file, a folder or a glob, sorted by name."""
    try:
        path, folder = locate(source), root_folder(source)
    except OSError as error:
        raise InputError(f"Cannot read {str(source)[:200]}: {error.strerror}. Check the path.") from None
    if path.is_dir():
        names = _in_folder(path)
    else:
        names = _matches(folder, path.relative_to(folder).as_posix(), source) if is_pattern(source) else []
    _refuse_logged_tables(folder, names or [path.name], is_listed=bool(names))
    if not names:
        return [Shard(path, path.name, folder)]
    splits = [split_in_name(_PARTITION.sub("", name)) for name in names]
    several = len(set(splits) - {""}) > 1
    return [Shard(folder / n, n, folder, split if several else "") for n, split in zip(names, splits, strict=True)]


def data_files(folder: Location) -> list[str]:
    """Return the sorted names of the files under a folder, except in subfolders such as _old/ and @eaDir/."""
    return sorted(name for name in walk(folder) if not _NO_DATA_FOLDER.search(name))


def is_pattern(source: str | os.PathLike[str]) -> bool:
    """Return whether a name is a glob or a range such as ``{00..99}.tar``. A file that has this very name wins."""
    path = locate(source)
    return bool(_WILDCARD.search(str(path)) or _RANGE.search(str(path))) and not path.is_file() and not path.is_dir()


def root_folder(source: str | os.PathLike[str]) -> Location:
    """Return the folder itself, the folder of a file, or the fixed part of a glob."""
    path = locate(source)
    if path.is_dir():
        return path
    return next(folder for folder in path.parents if not is_pattern(folder))


def with_distinct_names(paths: Sequence[str | os.PathLike[str]]) -> list[Shard] | None:
    """Name files such as train/0.tar and test/0.tar from their common folder. Returns None if no two share a name."""
    files = [locate(path).absolute() for path in paths]
    if len({file.name for file in files}) == len(set(files)) or not all(file.is_file() for file in files):
        return None
    folder = next((each for each in files[0].parents if all(each in file.parents for file in files)), None)
    pairs = zip(map(locate, paths), files, strict=True)
    return [Shard(path, file.relative_to(folder).as_posix(), folder) for path, file in pairs] if folder else None


def _refuse_logged_tables(folder: Location, names: Sequence[str], is_listed: bool) -> None:
    """Refuse the Parquet files of a Delta table or its like, since they still hold the rows that were deleted."""
    files = [folder.absolute() / name for name in names if format_suffix(name) == ".parquet"]
    # Each look at a bucket costs a request, so there only the folder that was listed is asked about.
    places = {p for file in files for p in file.parents if isinstance(p, Path) or (is_listed and p == folder)}
    for place, (mark, kind) in product(places, _LOGS.items()):
        if any(place.glob(mark)) if isinstance(place, Path) else (place / mark).is_dir():
            raise InputError(
                f"{place} is {kind} table, whose files also hold deleted rows and old versions. Export its present "
                "rows to Parquet in another folder, and give that."
            )


def _in_folder(folder: Location) -> list[str]:
    """Return the names of a folder's shards, or none if it is a folder of photos."""
    names = data_files(folder)
    metadata = [name for name in names if name.count("/") < 2 and name.rpartition("/")[2] in METADATA_FILES]
    archives = [name for name in names if format_suffix(name) in ARCHIVE_SUFFIXES and name not in metadata]
    archives = [name for name in archives if not _NO_SHARD.search(name)]
    # A published data set may have a few pictures for its README.
    if sum(map(is_photo, names)) > len(archives):
        return []
    if metadata:
        _warn_unread(folder, archives, f"the rows are those that {metadata[0]} lists")
        return []
    if tables := _tables(names, folder):
        return tables
    raise InputError(f"{folder} holds no photo, and no shard such as a .tar or a .jsonl. Name a file in it.")


def _matches(folder: Location, pattern: str, source: object) -> list[str]:
    """Return the names of the shards that a glob matches. A folder that it matches stands for the files in it."""
    found = set()
    for each in _expand_ranges(pattern):
        # A file that a range names must exist, and reading it says so.
        matches = matching(folder, each) if _WILDCARD.search(each) else {each: (folder / each).is_dir()}
        for name, is_folder in matches.items():
            found |= {f"{name}/{inner}" for inner in walk(folder / name)} if is_folder else {name}
    if not found:
        raise InputError(f"No file matches {source}. Check the path.")
    names = sorted(name for name in found if not _NO_DATA_FOLDER.search(name)) or sorted(found)
    if format_suffix(pattern)[1:].isalnum():
        return [name for name in names if is_photo(name) or not _NO_SHARD.search(name)] or names
    return [name for name in names if is_photo(name)] or _tables(names, folder) or names


def _expand_ranges(pattern: str) -> Iterator[str]:
    """Yield a pattern for each number of WebDataset's ``{000..099}``."""
    if not (numbers := _RANGE.search(pattern)):
        yield pattern
        return
    for number in range(int(numbers[1]), int(numbers[2]) + 1):
        yield from _expand_ranges(_RANGE.sub(str(number).zfill(len(numbers[1])), pattern, count=1))


def _tables(names: Sequence[str], folder: Location) -> list[str]:
    """Return those of ``names`` that are shards, and warn of others that may be."""
    # img2dataset lists each tar's rows again in a Parquet file of the same name, with the downloads that failed.
    repeats = {f"{uncompressed_name(name)[:-4]}.parquet" for name in names if format_suffix(name) == ".tar"}
    names = [name for name in names if name not in repeats and not _NO_SHARD.search(name)]
    doubtful = [name for name in names if name.lower().endswith(_DOUBTFUL_SUFFIXES)]
    known = (*_TABLE_SUFFIXES, *_DOUBTFUL_SUFFIXES)
    certain = [name for name in names if format_suffix(name) in known and not name.lower().endswith(_DOUBTFUL_SUFFIXES)]
    shards = certain or doubtful
    unread = [name for name in names if format_suffix(name) in _UNREAD_SUFFIXES] + (doubtful if certain else [])
    _warn_unread(folder, unread if shards else [], "it does not look like a shard")
    tables = [name for name in shards if format_suffix(name) != ".tar"]
    if 0 < len(tables) < len(shards):
        warn(
            f"{folder} holds both tars and tables, such as {tables[0]}, and all are read. If the tables list the "
            "tars' samples again, name only one kind, with a glob such as '**/*.tar'."
        )
    return shards


def _warn_unread(folder: Location, names: Sequence[str], why: str) -> None:
    if names:
        first = f"{folder / names[0]} is not read{more(len(names), 'like it')}"
        warn(f"{first}, as {why}. If it holds rows, name it, or give a glob.")
