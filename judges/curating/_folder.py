"""The folder that ``predict`` fills with shards, and its records of which of them are done."""

import json
import os
import shutil
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import xxhash

from embedstore import InputError
from embedstore._io.atomic import whole_file
from embedstore._io.locks import locked
from embedstore._io.urls import Location, Url, locate
from embedstore.table._files import stamp, walk
from embedstore.table._shards import Shard
from embedstore.table.formats._choosing import copy_shard

from ..training._arguments import is_store
from ._judging import Judging

# Hidden, so that no reader of the data set takes what it holds for a shard.
_RECORDS = ".embedstore"


class OutputFolder:
    """A folder with one output for each input shard.

    A shard counts as done only if its record names this judge and these options, and both the input and the output
    are still the files that the record describes.
    """

    def __init__(self, path: Location, judging: Judging, shards: Sequence[Shard]) -> None:
        self._path, self._judging, self._job, self._n_shards = path, judging, judging.digest, len(shards)
        names = set(walk(path / _RECORDS)) - {"lock"}
        records = {name: json.loads((path / _RECORDS / name).read_bytes() or "{}") for name in names}
        present = set(walk(path))
        # The counts of each shard that is done, by its name.
        self._done: dict[str, Counter[str]] = {}
        for shard in (shard for shard in shards if shard.name in present):
            if (record := records.pop(_record_name(shard), None)) is None:
                raise InputError(
                    f"{path / shard.name} exists, and `predict` has no record of it. Delete it, or choose another "
                    "`output`."
                )
            if record.get("of") == self._describe(shard) and record["output"] == _stamp(path / shard.name):
                self._done[shard.name] = Counter(record["counts"])
        others = (each for each in records.values() if each.get("name") in present)
        self._of_other_jobs = sorted(each["name"] for each in others if each["of"]["job"] != self._job)

    def write(self, shard: Shard) -> Counter[str]:
        """Write a shard's kept records with their verdicts, unless that is done, and return its counts."""
        if shard.name in self._done:
            return self._done[shard.name]
        # The input is described before it is read, so that one that changes meanwhile is not taken for done.
        described, counts, record = self._describe(shard), Counter[str](), f"{_RECORDS}/{_record_name(shard)}"
        verdicts = self._judging.record_verdicts(shard, counts)
        with self._drafting(shard.name) as draft:
            copy_shard(shard, draft, verdicts)
            # After a kill between the shard and its record, the shard must not look like a file of the user's.
            self._save(record, {})
        output = _stamp(self._path / shard.name)
        self._save(record, {"name": shard.name, "of": described, "output": output, "counts": counts})
        return counts

    def finish(self, written: Iterable[Counter[str]]) -> Counter[str]:
        """Wait for what `write` gives for each shard, say what the folder holds, and add up the counts."""
        counts = list(written)
        if others := self._of_other_jobs:
            print(
                f"Warning: {self._path} also holds the output of another judge, option or release, for "
                f"{len(others):,} inputs that are not named now (the first: {others[0]}).",
                file=sys.stderr,
            )
        new, before = len(counts) - len(self._done), f"; {len(self._done):,} were done already" * bool(self._done)
        print(f"Wrote {new:,} of {self._n_shards:,} shards to {self._path}{before}.", file=sys.stderr)
        return sum(counts, Counter())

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
    output: str, judging: Judging, shards: Sequence[Shard], data: Sequence[str]
) -> Iterator[OutputFolder]:
    """Keep other commands out of the folder while it is filled, and clear away the drafts of one that was killed."""
    path = locate(output).absolute()
    _check(path, shards, data)
    # A bucket has no locks, and an upload leaves no draft.
    if isinstance(path, Url):
        path.require_bucket()
        yield OutputFolder(path, judging, shards)
        return
    drafts = path / _RECORDS / ".drafts"
    drafts.parent.mkdir(parents=True, exist_ok=True)
    with locked(path / _RECORDS / "lock", path):
        shutil.rmtree(drafts, ignore_errors=True)
        drafts.mkdir(exist_ok=True)
        try:
            yield OutputFolder(path, judging, shards)
        finally:
            shutil.rmtree(drafts, ignore_errors=True)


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


def _record_name(shard: Shard) -> str:
    return xxhash.xxh3_128_hexdigest(os.fsencode(shard.name))
