"""The files that a store keeps twice, and which of the copies are wrong. ``verify`` and ``repair`` both ask."""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from ._backends import BadBytes
from ._forms import FolderForm, Form, Snapshot
from ._manifest import MANIFEST, MIRROR, Manifest, sealed_json


class WrongCopy(NamedTuple):
    """A file, the bytes that it should have, and the feature that it belongs to, if any."""

    key: str
    data: bytes
    feature: str | None = None


def wrong_copies(form: FolderForm, manifest: Manifest, in_place: bool = True) -> Iterator[WrongCopy]:
    """Yield the files of the table and the small arrays that differ from an intact copy.

    Without ``in_place``, a small chunk need only be in the mirror, as during a job.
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
            if in_place and not form.has_chunk(chunk, values):
                yield WrongCopy(form.chunk_key(chunk), b"".join(form.encode(chunk, values)), names[chunk.folder])
            mirrored, data = f"{form.records}/{MIRROR}/{digest}", values.tobytes()
            if manifest.version > 1 and not form.has_bytes(mirrored, data):
                yield WrongCopy(mirrored, data, names[chunk.folder])


def copy_faults(form: Form, snapshot: Snapshot) -> list[tuple[str, str | None]]:
    """The name and the feature of each file that is wrong while its other copy is right."""
    manifest, interrupted = snapshot
    if not isinstance(form, FolderForm):
        return []
    faults = [(copy.key, copy.feature) for copy in wrong_copies(form, manifest, in_place=not interrupted)]
    bodies = {name: sealed_json(form.record_or_none(name) or b"") for name in manifest.copies(MANIFEST)}
    newest = max((body["generation"] for body in bodies.values() if body), default=0)
    for name, body in bodies.items():
        if not body or (body["generation"] < newest and not interrupted):
            faults.append((f"{form.records}/{name}", None))
    if newest > manifest.generation and form.snapshot().manifest.generation > manifest.generation:
        return []  # a running job has moved on, and deleted files that this manifest lists
    return [(key.partition("/")[2], feature) for key, feature in dict.fromkeys(faults)]
