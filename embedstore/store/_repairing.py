"""Repairing a store: writing again each file whose right contents follow from the rest, and nothing else.

Every file is replaced by a rename, and only with bytes that match a checksum, so a kill does no harm.
"""

from collections.abc import Iterator
from dataclasses import replace

from ._backends import LocalBackend
from ._copies import wrong_copies
from ._format import checksum
from ._forms import FolderForm
from ._inspection import Fault, Verdict, verify
from ._locations import PathLike, open_form, store_location
from ._manifest import JOURNAL, MANIFEST, MIRROR, Manifest, intact_lines, sealed_json
from ._writer import Staging

# A key, and the bytes that it should have.
File = tuple[str, bytes]


def repair(path: PathLike, *, progress: bool = False) -> Verdict:
    """Restore a store's damaged or lost files from the rest of it, and then verify it.

    This needs no model and no input. Any one file other than a block of values is restored exactly, from its
    second copy, which a store in format 1 lacks. It never deletes a feature.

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
        if not (data := _newest_manifest(form)):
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


def _newest_manifest(form: FolderForm) -> bytes | None:
    """The newest intact copy of the manifest, if there is one."""
    copies = [form.record_or_none(name) or b"" for name in (MANIFEST, f"{MIRROR}/{MANIFEST}")]
    return max(
        filter(sealed_json, copies), key=lambda data: Manifest.from_bytes(data, form.address).generation, default=None
    )


def _right_files(form: FolderForm, manifest_data: bytes) -> Iterator[File]:
    """Yield the files that may need writing. Each step relies on the earlier ones having been written."""
    copies = Manifest.from_bytes(manifest_data, form.address).copies
    yield from ((f"{form.records}/{name}", manifest_data) for name in reversed(copies(MANIFEST)))
    journals = [intact_lines(data) for name in copies(JOURNAL) if (data := form.record_or_none(name)) is not None]
    if journals:
        lines = dict.fromkeys(line for journal in sorted(journals, key=len, reverse=True) for line in journal)
        yield from ((f"{form.records}/{name}", b"".join(line + b"\n" for line in lines)) for name in copies(JOURNAL))
    manifest = form.snapshot().manifest
    yield from ((copy.key, copy.data) for copy in wrong_copies(form, manifest))
    yield from form.outdated_metadata(manifest).items()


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
