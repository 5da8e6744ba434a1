"""Repairing a store: writing again each file whose right contents follow from the rest, and nothing else.

Every file is replaced by a rename, and only with bytes that match a checksum, so a kill does no harm.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

from ._backends import LocalBackend
from ._copies import WrongCopy, wrong_copies, wrong_manifests
from ._forms import FolderForm
from ._inspection import Fault, StoreReport, verify
from ._locations import PathLike, open_form, store_location
from ._manifest import JOURNAL, MANIFEST, MIRROR, intact_lines, sealed_json
from ._writer import Staging


def repair(path: PathLike, *, progress: bool = False) -> StoreReport:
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
    StoreReport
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
        report = verify(path, progress=progress)
        if report.damage:
            report.advice[:] = [
                "This store is read-only, so it cannot be repaired. Copy it again from where it came, "
                "or take its intact features with `embedstore copy`."
            ]
        return report
    # Checked before the lock is taken, which would make a folder of records in what may not be a store.
    if not any(sealed_json(form.record_or_none(name) or b"") for name in (MANIFEST, f"{MIRROR}/{MANIFEST}")):
        return StoreReport(
            [Fault(f"{form.address} has no intact manifest, so nothing was changed.")],
            advice=[
                f"Copy {form.records}/{MANIFEST} again from where the store came. Without it, any Parquet reader "
                "opens the table beside it, and plain zarr or h5py reads the finished features but checks nothing."
            ],
        )
    with form.backend.lock(f"{form.records}/lock", form.address):
        staging = Staging(form, form.backend)
        try:
            staging.clear()
            for key, right, _ in _wrong_files(form):
                staging.replace_files({key: [right]})
                restored.append(key)
        finally:
            form.backend.delete(staging.folder)
        return replace(verify(path, progress=progress), restored=restored)


def _wrong_files(form: FolderForm) -> Iterator[WrongCopy]:
    """Yield the files to write. Each step relies on the earlier ones having been written."""
    yield from wrong_manifests(form, may_lag=False)
    manifest = form.read_manifest()
    journals = {f"{form.records}/{name}": form.record_or_none(name) for name in manifest.copies(JOURNAL)}
    if manifest.interrupted:
        intact = sorted((intact_lines(data or b"") for data in journals.values()), key=len, reverse=True)
        right = b"".join(line + b"\n" for line in dict.fromkeys(chain(*intact)))
        yield from (WrongCopy(key, right) for key, data in journals.items() if data != right)
    yield from wrong_copies(form, manifest, may_lag=False)
