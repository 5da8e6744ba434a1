"""The folder that ``predict`` fills with shards, and its records of which of them are done."""

import json
import os
import shutil
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, BinaryIO

import xxhash
from filelock import FileLock, Timeout

from embedstore import InputError
from embedstore._io.atomic import whole_file
from embedstore._io.urls import Location, Url, locate
from embedstore.table._files import stamp, walk
from embedstore.table._shards import Shard

from ..training._arguments import is_store

# Hidden, so that no reader of the data set takes what it holds for a shard.
_RECORDS = ".embedstore"


@dataclass(frozen=True)
class OutputFolder:
    """A folder with one output for each input shard. ``job`` is a digest of the judge and the options.

    A shard counts as done only if its record names this job, and both the input and the output are still the files
    that the record describes.
    """

    path: Location
    job: str

    def check(self, shards: Sequence[Shard], data: Sequence[str]) -> None:
        """Refuse to write over an input or a file of the user's, or where the output would be read as input."""
        for name, count in Counter(shard.name for shard in shards).most_common(1):
            if count > 1:
                raise InputError(
                    f"{count} inputs are named {name}, as their outputs would be. Give their common folder."
                )
        if any(map(is_store, [self.path, *self.path.parents])):
            raise InputError(f"`output` {self.path} is, or is in, a store. Choose another folder.")
        inside = {self.path.resolve(), *self.path.resolve().parents}
        if folder := next((each for each in map(locate, data) if each.resolve() in inside), None):
            raise InputError(f"`output` {self.path} would write into the input {folder}. Choose a folder outside it.")
        inputs = {shard.path.resolve() for shard in shards}
        for shard in shards:
            target = self.path / shard.name
            if shard.path.exists() and not shard.path.is_file():
                raise InputError(
                    f"{shard.path} is not a file, so it has no shard to write. Give `output` a name that ends in "
                    ".csv or .parquet."
                )
            if ".." in shard.name.split("/"):
                raise InputError(f"{shard.name} would be written outside {self.path}. Write the glob without '..'.")
            if target.resolve() in inputs:
                raise InputError(f"`output` {self.path} would write over the input {target}. Choose another folder.")
            if self._stamp(shard.name) and self._read(_record_name(shard)) is None:
                raise InputError(
                    f"{target} exists, and `predict` has no record of it. Delete it, or choose another `output`."
                )

    def finished(self, shard: Shard) -> dict[str, Any] | None:
        """The counts of a shard that this job has written already, or else None."""
        try:
            record = json.loads(self._read(_record_name(shard)) or "{}")
            is_same = record["of"] == self._describe(shard) and record["output"] == self._stamp(shard.name)
            return record["counts"] if is_same else None
        except (ValueError, KeyError, TypeError):
            return None

    def of_other_jobs(self, shards: Sequence[Shard]) -> list[str]:
        """The names of the outputs that another job left here, and that none of ``shards`` replaces."""
        records = {f"{_RECORDS}/{name}" for name in walk(self.path / _RECORDS) if name != "lock"}
        names = []
        for name in records - set(map(_record_name, shards)):
            with suppress(ValueError, KeyError, TypeError):  # a kill can leave a record empty
                record = json.loads(self._read(name) or "{}")
                if record["of"]["job"] != self.job and record["output"] == self._stamp(record["name"]):
                    names.append(record["name"])
        return sorted(names)

    def forget(self, shard: Shard) -> bool:
        """Delete the output of another judge, option or input under a shard's name. Returns whether there was one."""
        # Without its input, an output could not be made again.
        if found := shard.path.is_file() and bool(self._stamp(shard.name)):
            (self.path / shard.name).unlink()
        return found

    @contextmanager
    def shard(self, shard: Shard) -> Iterator[tuple[BinaryIO, dict[str, Any]]]:
        """Yield the file to write, and a dict to fill with its counts. The shard appears when the block ends."""
        # The input is described before it is read, so that one that changes meanwhile is not taken for done.
        described, counts = self._describe(shard), dict[str, Any]()
        with self._writing(shard.name) as file:
            yield file, counts
            # After a kill between the shard and its record, the shard must not look like a file of the user's.
            self._record(shard, {})
        self._record(shard, {"name": shard.name, "of": described, "output": self._stamp(shard.name), "counts": counts})

    def _describe(self, shard: Shard) -> dict[str, str | None]:
        return {"job": self.job, "input": str(shard.path.resolve()), "stamp": _stamp_of(shard.path)}

    def _record(self, shard: Shard, record: dict[str, Any]) -> None:
        with self._writing(_record_name(shard)) as file:
            file.write(json.dumps(record).encode())

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other commands out of the folder, and clear away the drafts of one that was killed."""
        # A bucket has no locks, and an upload leaves no draft.
        if isinstance(self.path, Url):
            self.path.require_bucket()
            yield
            return
        try:
            (self.path / _RECORDS).mkdir(parents=True, exist_ok=True)
            lock = FileLock(self.path / _RECORDS / "lock").acquire(blocking=False)
        except Timeout:
            raise InputError(f"Another command is writing to {self.path}. Wait, or choose another `output`.") from None
        except OSError as error:
            raise InputError(f"{self.path} cannot be written: {error.strerror}. Choose another `output`.") from None
        with lock:
            shutil.rmtree(self.path / _RECORDS / "drafts", ignore_errors=True)
            (self.path / _RECORDS / "drafts").mkdir(exist_ok=True)
            try:
                yield
            finally:
                shutil.rmtree(self.path / _RECORDS / "drafts", ignore_errors=True)

    @contextmanager
    def _writing(self, name: str) -> Iterator[BinaryIO]:
        local_draft = None
        if not isinstance(self.path, Url):
            local_draft = self.path / _RECORDS / "drafts" / os.urandom(8).hex()
            if not local_draft.parent.is_dir():
                raise OSError(f"A worker cannot see {self.path}. Put it on a file system that all workers share.")
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
        with whole_file(self.path / name, local_draft) as draft, draft.open("wb") as file:
            yield file

    def _read(self, name: str) -> bytes | None:
        return (self.path / name).read_bytes() if (self.path / name).is_file() else None

    def _stamp(self, name: str) -> str | None:
        return _stamp_of(self.path / name)


def _stamp_of(path: Location) -> str | None:
    return str(stamp(path)) if path.exists() else None


def _record_name(shard: Shard) -> str:
    return f"{_RECORDS}/{xxhash.xxh3_128_hexdigest(os.fsencode(shard.name))}"
