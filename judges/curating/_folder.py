"""The folder that ``predict`` fills with shards, and its records of which of them are done."""

import io
import json
import os
import shutil
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from embedstore import InputError
from embedstore._io.atomic import whole_file
from embedstore._io.locks import locked
from embedstore._io.urls import Location, Url, locate
from embedstore.table._files import format_suffix, stamp, walk
from embedstore.table._shards import Shard
from embedstore.table.formats._choosing import copy_shard

from ..training._arguments import is_store
from ._deciding import Deciding

# Hidden, so that no reader of the data set takes what it holds for a shard.
_RECORDS = ".embedstore"
_WRITTEN, _DONE, _EMPTIED = "were written", "were done already", "kept no row, and are left out"


class OutputFolder:
    """A folder with one output for each input shard. ``job`` is a digest of the judge and the options.

    A shard is done if its record names this job, and both the input and the output are still the files that it
    describes. Output that came from anything else is replaced only with ``overwrite``, and only by a whole shard.
    """

    def __init__(self, path: Location, job: str, shards: Sequence[Shard], data: Sequence[Any], overwrite: bool) -> None:
        self._path, self._job, self._n_shards, self._outcomes = path, job, len(shards), Counter[str]()
        names, files = [shard.name for shard in shards], {shard.path for shard in shards}
        # The folders and globs that were named, and what they stood for. Files that are named singly are no data set.
        self._data_set = sorted(str(each.absolute()) for each in map(locate, data) if each not in files)
        self._listing, present = _hash(*sorted(names)), set(walk(path))
        records = {key: json.loads((path / _RECORDS / key).read_bytes() or "{}") for key in _record_keys(path)}
        # The counts of each shard that is done, by its name.
        self._done, clashes = dict[str, Counter[str]](), []
        for shard in shards:
            if (record := records.pop(_hash(shard.name), None)) is None and shard.name in present:
                raise InputError(
                    f"{path / shard.name} exists, and `predict` has no record of it. Delete it, or choose another "
                    "`output`."
                )
            if record and record["of"] != (now := self._describe(shard)):
                clashes += [(record, now)] if shard.name in present and now["stamp"] else []
            elif record and record["output"] == _stamp(path / shard.name):
                self._done[shard.name] = Counter(record["counts"])
        others = [each for each in records.values() if each and (each["name"] in present or not each["output"])]
        self._superseded = self._superseded_among(others, clashes, names)
        self._others = [each for each in others if each not in self._superseded and each["output"]]
        if (old := [record for record, _ in clashes] + self._superseded) and not overwrite:
            raise InputError(
                f"{path} holds {len(old):,} shards that were made from another input, judge, option or release, such "
                f"as {old[0]['name']} from {old[0]['of']['input']}. To keep them, choose another `output`, such as a "
                "subfolder for each batch. To have this run's shards in their place, pass `overwrite`."
            )

    def remembered(self, learn: Callable[[], dict[str, Any]]) -> dict[str, Any]:
        """The arrays with which this job's shards here were judged, or if it has none yet, what ``learn`` returns."""
        name = f"{_RECORDS}/.learned-{self._job}"
        if (self._done or any(each["of"]["job"] == self._job for each in self._others)) and _stamp(self._path / name):
            return dict(np.load(io.BytesIO((self._path / name).read_bytes())))
        state = learn()
        with self._drafting(name) as draft, draft.open("wb") as file:
            np.savez(file, **state)
        return state

    def write(self, deciding: Deciding, shard: Shard) -> tuple[Counter[str], str]:
        """Write a shard's kept records with their verdicts, unless that is done. Returns its counts and its outcome."""
        if shard.name in self._done:
            return self._done[shard.name], _DONE
        counts, key, target = Counter[str](), f"{_RECORDS}/{_hash(shard.name)}", self._path / shard.name
        with _fetched(shard) as shard:
            # The input is described before it is read, so that one that changes meanwhile is not taken for done.
            record = {"name": shard.name, "of": self._describe(shard), "data": self._data_set, "listing": self._listing}
            verdicts = deciding.record_verdicts(shard, counts)
            # Hugging Face's readers refuse these formats without rows, and with one such shard the whole data set.
            needs_rows = (".tar", ".csv", ".tsv", ".json") if self._n_shards > 1 else (".tar",)
            if is_emptied := format_suffix(shard.name) in needs_rows and not verdicts.kept.any():
                with suppress(FileNotFoundError):
                    target.unlink()
            else:
                with self._drafting(shard.name) as draft:
                    copy_shard(shard, draft, verdicts)
                    # After a kill between the shard and its record, the shard must not look like a file of the user's.
                    self._save(key, {})
        self._save(key, record | {"output": _stamp(target), "counts": counts})
        return counts, _EMPTIED if is_emptied else _WRITTEN

    def add(self, written: Any) -> None:
        self._outcomes[written] += 1

    def finish(self, added: Sequence[str]) -> None:
        """Delete what this run supersedes, if all of it has been written, and warn of any other output that stays."""
        is_whole = self._outcomes.total() == self._n_shards
        for record in self._superseded if is_whole else ():
            if record["output"]:
                (self._path / record["name"]).unlink()
            (self._path / _RECORDS / _hash(record["name"])).unlink()
        strange = [each for each in self._others if each["of"]["job"] != self._job] + self._superseded * (not is_whole)
        if names := sorted(each["name"] for each in strange):
            warnings.warn(
                f"{self._path} also holds {len(names):,} shards of another input, judge, option or release (the first: "
                f"{names[0]}).",
                stacklevel=3,
            )

    def summary(self) -> str:
        rest = [f"; {self._outcomes[each]:,} {each}" for each in (_DONE, _EMPTIED) if self._outcomes[each]]
        others = f" It also holds {len(self._others):,} from other inputs." if self._others else ""
        return (
            f"Wrote {self._outcomes[_WRITTEN]:,} of {self._n_shards:,} shards to {self._path}{''.join(rest)}.{others}"
        )

    def _superseded_among(self, others: list[Any], clashes: list[Any], names: list[str]) -> list[Any]:
        """Those of the records under ``others`` names whose rows this run may write again, as after resharding."""
        if not self._data_set:
            return []
        moved = [old.get("data") for old, new in clashes if old["of"]["input"] != new["input"]]
        own = [each for each in others if each.get("data") == self._data_set]
        # A data set that has only lost the inputs that are done, as when a disk is freed, is the same one.
        listing = _hash(*sorted(names + [each["name"] for each in own]))
        is_same = any(each["listing"] == listing for each in own)
        is_same &= all(old["of"]["stamp"] == new["stamp"] for old, new in clashes)
        return [each for each in others if each.get("data") and (not is_same if each in own else each["data"] in moved)]

    def _describe(self, shard: Shard) -> dict[str, str | None]:
        return {"job": self._job, "input": str(shard.path.resolve()), "stamp": _stamp(shard.path)}

    def _save(self, name: str, record: dict[str, Any]) -> None:
        with self._drafting(name) as draft:
            draft.write_text(json.dumps(record))

    @contextmanager
    def _drafting(self, name: str) -> Iterator[Path]:
        local_draft = None
        if not isinstance(self._path, Url):
            local_draft = self._path / _RECORDS / ".drafts" / os.urandom(8).hex()
            if not local_draft.parent.is_dir():
                raise OSError(f"A worker cannot see {self._path}. Put it on a file system that all workers share.")
            (self._path / name).parent.mkdir(parents=True, exist_ok=True)
        with whole_file(self._path / name, local_draft) as draft:
            yield draft


@contextmanager
def output_folder(
    path: Location, job: str, shards: Sequence[Shard], data: Sequence[Any], overwrite: bool
) -> Iterator[OutputFolder]:
    """Keep other commands out of the folder while it is filled, and clear away the drafts of one that was killed."""
    _check(path, shards, data)
    # A bucket has no locks, and an upload leaves no draft.
    if isinstance(path, Url):
        path.require_bucket()
        yield OutputFolder(path, job, shards, data, overwrite)
        return
    drafts = path / _RECORDS / ".drafts"
    drafts.parent.mkdir(parents=True, exist_ok=True)
    with locked(path / _RECORDS / "lock", path):
        shutil.rmtree(drafts, ignore_errors=True)
        drafts.mkdir(exist_ok=True)
        try:
            yield OutputFolder(path, job, shards, data, overwrite)
        finally:
            shutil.rmtree(drafts, ignore_errors=True)


def shards_outside(path: Location, shards: list[Shard], data: Sequence[Any]) -> list[Shard]:
    """The shards less those that a glob found in the output folder, which would otherwise stop the job's resuming."""
    named, folder = set(map(str, data)), path.resolve()
    return [each for each in shards if str(each.path) in named or folder not in each.path.resolve().parents] or shards


def _check(path: Location, shards: Sequence[Shard], data: Sequence[str]) -> None:
    """Refuse to write over an input, or where the output would be read as input."""
    if not shards:
        raise InputError("A store and `texts` have no shards. Give `output` a name that ends in .csv or .parquet.")
    [(name, count)] = Counter(shard.name for shard in shards).most_common(1)
    if count > 1:
        raise InputError(f"{count} inputs are named {name}, as their outputs would be. Give their common folder.")
    if any(map(is_store, [path, *path.parents])):
        raise InputError(f"`output` {path} is, or is in, a store. Choose another folder.")
    inside = {path.resolve(), *path.resolve().parents}
    if folder := next((each for each in map(locate, data) if each.resolve() in inside), None):
        raise InputError(f"`output` {path} would write into the input {folder}. Choose a folder outside it.")
    inputs = {shard.path.resolve() for shard in shards}
    for shard in shards:
        if not shard.path.is_file() and shard.path.exists():
            raise InputError(
                f"{shard.path} is not a file, so it has no shard to write. Give `output` a name that ends in .csv or "
                ".parquet."
            )
        if ".." in shard.name.split("/"):
            raise InputError(f"{shard.name} would be written outside {path}. Write the glob without '..'.")
        if (target := path / shard.name).resolve() in inputs:
            raise InputError(f"`output` {path} would write over the input {target}. Choose another folder.")


def _stamp(path: Location) -> str | None:
    try:
        return str(stamp(path))
    except FileNotFoundError:
        return None


@contextmanager
def _fetched(shard: Shard) -> Iterator[Shard]:
    """A shard is read more than once, so one at a URL is downloaded first."""
    with shard.path.downloaded() if isinstance(shard.path, Url) else nullcontext(shard.path) as path:
        yield shard._replace(path=path)


def _record_keys(path: Location) -> set[str]:
    return set(walk(path / _RECORDS)) - {"lock"}


def _hash(*names: str) -> str:
    return xxhash.xxh3_128_hexdigest(os.fsencode("\0".join(names)))
