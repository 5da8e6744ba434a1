"""The files that follow from the rest of a store, and which of them are wrong, for ``verify`` and ``repair``."""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from ._backends import BadBytes
from ._forms import FolderForm
from ._manifest import MANIFEST, MIRROR, Manifest, sealed_json


class WrongCopy(NamedTuple):
    """A file, the bytes that it should have, and the feature that it belongs to, if any."""

    key: str
    data: bytes
    feature: str | None = None


def wrong_manifests(form: FolderForm, may_lag: bool) -> list[WrongCopy]:
    """The copies of the manifest that differ from the newest intact one. With ``may_lag``, only the damaged ones."""
    copies = {name: form.record_or_none(name) or b"" for name in (MANIFEST, f"{MIRROR}/{MANIFEST}")}
    intact = {data: Manifest.from_bytes(data, form.address) for data in copies.values() if sealed_json(data)}
    if not intact:
        return []
    newest = max(intact, key=lambda data: intact[data].generation)
    names = [name for name in intact[newest].copies(MANIFEST) if copies[name] not in (intact if may_lag else [newest])]
    return [WrongCopy(f"{form.records}/{name}", newest) for name in reversed(names)]


def wrong_copies(form: FolderForm, manifest: Manifest, may_lag: bool) -> Iterator[WrongCopy]:
    """Yield the files of the table, the small arrays and the metadata for plain readers that are not as they should be.

    With ``may_lag``, as during a job, the metadata may be old and a small chunk need only be in the mirror.
    """
    for part in manifest.parts:
        with suppress(BadBytes):
            data = form.read_part(part)
            keys = [f"{form.records}/{name}" for name in manifest.copies(part.file)]
            yield from (WrongCopy(key, data) for key in keys if not form.has_bytes(key, data))
    names = {record.folder: name for name, record in manifest.features.items()}
    for chunk, digest in manifest.small_chunks().items():
        with suppress(BadBytes):
            values = form.read_small(chunk, digest, manifest.version)
            if not may_lag and not form.has_chunk(chunk, values):
                yield WrongCopy(form.chunk_key(chunk), b"".join(form.encode(chunk, values)), names[chunk.folder])
            mirrored, data = f"{form.records}/{MIRROR}/{digest}", values.tobytes()
            if manifest.version > 1 and not form.has_bytes(mirrored, data):
                yield WrongCopy(mirrored, data, names[chunk.folder])
    if not may_lag:
        yield from (WrongCopy(key, data) for key, data in form.outdated_metadata(manifest).items())
