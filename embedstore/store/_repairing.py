"""Repairing a store: writing again each file whose right contents follow from the rest, and nothing else.

Every file is replaced by a rename, and only with bytes that match a checksum, so a kill does no harm.
"""

from collections.abc import Iterator
from dataclasses import replace

from ._backends import BadBytes, LocalBackend
from ._copies import wrong_copies
from ._format import checksum
from ._forms import FolderForm
from ._guessing import corrected, corrected_manifest
from ._inspection import Fault, Verdict, verify
from ._locations import PathLike, open_form, store_location
from ._lost_chunks import recovered_chunk
from ._manifest import JOURNAL, MANIFEST, MIRROR, Manifest, intact_lines, sealed_json
from ._writer import Staging

# A key, and the bytes that it should have.
File = tuple[str, bytes]


def repair(path: PathLike, *, progress: bool = False) -> Verdict:
    """Restore a store's damaged or lost files from the rest of it, and then verify it.

    This needs no model and no input. Any one file other than a block of values is restored exactly. In a format 1
    store, which keeps no second copies, or after worse damage, it restores what a checksum can prove and leaves the
    rest as it is. It never deletes a feature.

    Parameters
    ----------
    path : str or path
        The store. A packed HDF5 file cannot be changed, and is only verified.
    progress : bool, default False
        Show progress on standard error.

    Returns
    -------
    Verdict
        As from :func:`verify`, for the repaired store. Its ``restored`` names the files that were written, and its
        ``damage`` lists what could not be.

    Examples
    --------
    >>> import embedstore, os, pandas as pd
    >>> embedstore.create("pets.zarr", pd.DataFrame({"caption": ["a cat", "a dog"]})).add("weight", [4.5, 20.0])
    >>> os.remove("pets.zarr/records/manifest.json")
    >>> print(embedstore.repair("pets.zarr"))
    Restored pets.zarr/records/manifest.json.
    Every block is intact.
    """
    form, restored = open_form(store_location(path)), []
    if not (isinstance(form, FolderForm) and isinstance(form.backend, LocalBackend)):
        verdict = verify(path, progress=progress)
        if verdict.damage:
            verdict.advice[:] = [
                "This store is read-only, so it cannot be repaired. Copy it again from where it came, "
                "or take its intact features with `embedstore copy`."
            ]
        return verdict
    if not form.backend.list(form.records):
        return _without_manifest(form)
    with form.backend.lock(f"{form.records}/lock", form.address):
        if not (data := _right_manifest(form)):
            return _without_manifest(form)
        staging = Staging(form, form.backend)
        try:
            staging.clear()
            for key, right in _right_files(form, data):
                if not form.has_bytes(key, right):
                    staging.replace_files({key: [right]})
                    restored.append(key)
        finally:
            form.backend.delete(staging.folder)
        return replace(verify(path, progress=progress), restored=restored)


def _right_manifest(form: FolderForm) -> bytes | None:
    """The newest intact copy of the manifest, or else one that can be corrected."""
    copies = [data for name in (MANIFEST, f"{MIRROR}/{MANIFEST}") if (data := form.record_or_none(name))]
    if intact := [data for data in copies if sealed_json(data)]:
        return max(intact, key=lambda data: Manifest.from_bytes(data, form.address).generation)
    return next(filter(None, map(corrected_manifest, copies)), None)


def _right_files(form: FolderForm, manifest_data: bytes) -> Iterator[File]:
    """Yield the files that may need writing. Each step relies on the earlier ones having been written."""
    copies = Manifest.from_bytes(manifest_data, form.address).copies
    yield from ((f"{form.records}/{name}", manifest_data) for name in reversed(copies(MANIFEST)))
    journals = [intact_lines(data) for name in copies(JOURNAL) if (data := form.record_or_none(name)) is not None]
    if journals:
        lines = dict.fromkeys(line for journal in sorted(journals, key=len, reverse=True) for line in journal)
        yield from ((f"{form.records}/{name}", b"".join(line + b"\n" for line in lines)) for name in copies(JOURNAL))
    manifest = form.snapshot().manifest
    yield from _parts_without_a_copy(form, manifest)
    yield from _chunks_without_a_copy(form, manifest)
    yield from ((copy.key, copy.data) for copy in wrong_copies(form, manifest))
    yield from form.outdated_metadata(manifest).items()


def _parts_without_a_copy(form: FolderForm, manifest: Manifest) -> Iterator[File]:
    for part in manifest.parts:
        try:
            form.read_part(part)
        except BadBytes:
            remains = filter(None, map(form.record_or_none, manifest.copies(part.file)))
            if data := next(filter(None, (corrected(data, part.checksum) for data in remains)), None):
                yield f"{form.records}/{part.file}", data


def _chunks_without_a_copy(form: FolderForm, manifest: Manifest) -> Iterator[File]:
    for record in manifest.features.values():
        for chunk, digest in (item for name in record.arrays for item in record.array_chunks(name).items()):
            try:
                form.read_small(chunk, digest, manifest.version)
            except BadBytes:
                if (values := recovered_chunk(form, record, chunk, digest)) is not None:
                    yield form.chunk_key(chunk), b"".join(form.encode(chunk, values))


def _without_manifest(form: FolderForm) -> Verdict:
    """What is left of a store that has lost the checksums of its values."""
    verdict = Verdict([Fault(f"{form.address} has no manifest that can be restored, so nothing was changed.")])
    for name in sorted(form.backend.list(form.records)):
        if name.endswith(".parquet") and checksum(form.record_or_none(name) or b"") in name:
            verdict.advice.append(f"{form.records}/{name} is intact, and any Parquet reader opens it.")
    for folder in sorted(form.backend.list(form.features)):
        if form.backend.list(f"{form.features}/{folder}/values"):
            verdict.damage.append(Fault(f"The values in {form.features}/{folder} cannot be checked.", folder))
    verdict.advice.append(
        f"Copy {form.records}/{MANIFEST} again from where the store came. "
        "Without it, plain zarr or h5py can read the finished features, but checks nothing."
    )
    return verdict
