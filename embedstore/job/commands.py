"""``embed`` stores features, ``encode`` returns them in memory, and ``fetch`` downloads their models."""

import sys
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from .._arrays.lazy import ArrayFeature
from ..encoders.interface import Encoder
from ..encoders.registry import RECOMMENDED_IMAGE, RECOMMENDED_TEXT, Request, requests
from ..errors import InputError
from ..names import canonical
from ..store.backends import check_space
from ..store.catalogue import PrunedCatalogue
from ..store.locations import PathLike, claimed, exists, store_path
from ..store.reader import unpack
from ..store.store import Store, catalogue_of, open, start
from ..store.views import assemble
from ..table.merging import merge
from ..table.photos import Folders, image_folders
from ..table.reading import NamedSources, Sources, load_table
from ..table.table import Table
from ._messages import announcement, closing_summary, progress_bar
from ._photos import KeptRows, known_rows, skip_bad_rows
from .arguments import check_precision, feature_names
from .plan import Plan, make_plan
from .run import Engine, LocalEngine, Stopwatch, fit_projections, run_work


def embed(
    table: Sources,
    path: PathLike,
    features: str | Sequence[str] | None = None,
    *,
    images: Folders = None,
    human: NamedSources = (),
    machine: NamedSources = (),
    columns: Mapping[str, str] | None = None,
    machine_label: str | int | None = None,
    common_images: bool = False,
    on_error: str = "stop",
    device: str = "auto",
    precision: str = "auto",
    scheduler: str | None = None,
    normalise: bool = True,
    encoding: str | None = None,
    dry_run: bool = False,
    progress: bool = True,
) -> Store | None:
    """Encode captions and photos, and store their features.

    On an existing store this adds rows and features, corrects other columns, finishes an interrupted job and repairs
    damaged blocks, encoding only what is missing. Memory holds the table, the models and a few batches.

    Parameters
    ----------
    table : path, DataFrame or a list of them
        The rows, which are read as by :func:`read_table`. With only ``human`` and ``machine``, pass ``[]``.
    path : path
        The store, ending in ``.zarr`` or ``.h5``.
    features : str or list of str, optional
        Names with any options, such as ``"bert-mean:layer=6"``. The default is ``style`` and ``bert-mean``, and with
        ``images`` also ``style-and-fit`` and ``resnet18``.
    images : path or list of paths, optional
        The folders of the photos. By default they are looked for beside the table.
    human, machine, columns, machine_label, common_images, encoding
        As in :func:`read_table`.
    on_error : {"stop", "skip"}, default "stop"
        What to do at a photo that cannot be used. ``"skip"`` leaves its rows out, and lists them in ``store.skipped``.
    device : str, default "auto"
        ``"cpu"``, ``"mps"``, ``"cuda:0"``, or several, as in ``"cuda:0,cuda:1"``. ``"auto"`` prefers a GPU.
    precision : {"auto", "float32", "bfloat16", "float16"}, default "auto"
        What the models compute in. ``"auto"`` is the fastest that the device has.
    scheduler : str, optional
        The address of a Dask cluster to run on. Its workers must see the store and the photos.
    normalise : bool, default True
        Whether to hide the captions' case, spacing and punctuation from the models.
    dry_run : bool, default False
        Check everything, print what would be written, and write nothing.
    progress : bool, default True
        Whether to print the plan, progress bars and a summary to standard error.

    Returns
    -------
    Store or None
        The store, open for reading, or None for a dry run.

    Examples
    --------
    >>> import pandas as pd, embedstore
    >>> table = pd.DataFrame({"caption": ["a dog on a beach", "a red bus"], "label": ["human", "machine"]})
    >>> store = embedstore.embed(table, "captions.zarr", "ngrams:width=64", progress=False)
    >>> store["ngrams:width=64"].shape
    (2, 64)
    """
    watch, path, folders = Stopwatch(), store_path(path), image_folders(images)
    if on_error not in ("stop", "skip"):
        raise InputError(f'`on_error` is "stop" or "skip", not {on_error!r}.')
    with ExitStack() as stack:
        with watch.stage("planning"):
            # 1. Check the arguments, and keep other jobs away from the store.
            engine_context = _engine(device, precision, scheduler)
            wanted = requests(feature_names(features)) if features else None
            claim = stack.enter_context(ExitStack())
            store = _open_and_lock(path, dry_run, stack, claim)

            # 2. Read the rows, merge them with the stored ones, and set aside those whose photo is bad.
            known = known_rows(store) if store else None
            loaded = load_table(
                table,
                encoding,
                human=human,
                machine=machine,
                columns=columns,
                machine_label=machine_label,
                common_images=common_images,
                stored=known,
            )
            wanted = wanted or _recommended("caption" in loaded.rows, bool(folders))
            merged = merge(known, loaded, str(path))
            kept = skip_bad_rows(merged, store, _photo_folders(loaded, wanted, folders), on_error == "skip", progress)

            # 3. Lay out every block, and say what will be done.
            plan = make_plan(kept.merged, wanted, folders, normalise, kept.store)
            plan.notes += kept.notes
            if not scheduler:
                _check_devices(plan, device)
            plan_text = announcement(plan, path, store, check_space(path, plan.nbytes))
        if dry_run:
            print(plan_text)
            return None
        _say(plan_text, progress)

        # 4. Load the models, so that a fault in one shows before anything is written.
        with watch.stage("loading"):
            engine = stack.enter_context(engine_context) if plan.works else LocalEngine(device, precision)
            provenance = engine.load([work.encoder for work in plan.works])
        with watch.stage("model"):
            fit_projections(plan, engine)

        # 5. Write the rows, then encode and commit the missing blocks.
        with watch.stage("writing"):
            if store is None:
                store = start(path, kept.merged.table.rows, kept.skipped)
                stack.enter_context(catalogue_of(store).writing())
                claim.close()
            else:
                _update_rows(store, kept)
            _fill(store, plan, engine, provenance, watch, progress)
            stack.close()
    _say(closing_summary(plan, watch, list(provenance.values())), progress)
    return open(path)


def encode(
    table: Sources,
    features: str | Sequence[str],
    *,
    images: Folders = None,
    device: str = "auto",
    precision: str = "auto",
    normalise: bool = True,
    encoding: str | None = None,
    progress: bool = False,
) -> dict[str, np.ndarray]:
    """Encode captions and photos, and return the features that :func:`embed` would store.

    Parameters
    ----------
    table : path, DataFrame or a list of them
        The rows, which are read as by :func:`read_table`. They need only the columns that the features read.
    features : str or list of str
        Names with any options, such as ``"bert-mean:layer=6"``. Joins such as ``"ngrams+surface"`` work too.
    images, precision, normalise, encoding
        As in :func:`embed`.
    device : str, default "auto"
        One device, such as ``"cpu"`` or ``"cuda:0"``.
    progress : bool, default False
        Whether to show progress bars.

    Returns
    -------
    dict of str to ndarray
        An array of shape ``(n_rows, ...)`` for each name in ``features``. Sequences are padded to their full length,
        and everything is held in memory, so use :func:`embed` for large tables.

    Examples
    --------
    >>> import pandas as pd, embedstore
    >>> arrays = embedstore.encode(pd.DataFrame({"caption": ["a dog on a beach", "a red bus"]}), "surface")
    >>> arrays["surface"][:, 0].tolist()  # the first column counts words
    [5.0, 3.0]
    """
    check_precision(precision)
    names, engine = feature_names(features), LocalEngine(device, precision)
    loaded = load_table(table, encoding, check_labels=False)
    arrays = encode_requests(loaded, requests(names), images, normalise, engine, progress)
    return {name: np.asarray(assemble(canonical(name), arrays, lambda n: ArrayFeature(arrays[n]))) for name in names}


def encode_requests(
    table: Table, wanted: Sequence[Request], images: Folders, normalise: bool, engine: LocalEngine, progress: bool
) -> dict[str, np.ndarray]:
    """Each request's values for the table, by its stored name. ``engine`` keeps the models for the next call."""
    plan = make_plan(merge(None, table, ""), wanted, image_folders(images), normalise, None)
    engine.load([work.encoder for work in plan.works])
    fit_projections(plan, engine)
    arrays = {
        name: np.zeros((len(table.rows), *target.record.layout.row_shape), target.record.layout.dtype)
        for name, target in plan.targets.items()
    }

    def keep(name: str, number: int, values: np.ndarray) -> None:
        record, index = plan.targets[name].record, plan.targets[name].arrays["index"]
        inside = np.flatnonzero(index[:, 0] // record.capacity == number)
        flat = arrays[name].reshape(len(index), -1)
        for block in unpack(record.layout, values, inside, index[inside] - (number * record.capacity, 0)):
            flat[block.rows, block.columns] = block.values

    for work in plan.works:
        with progress_bar(work, progress) as bar:
            run_work(work, engine.models[work.encoder], keep, Stopwatch(), bar.update)
    return arrays


def fetch(features: Sequence[str]) -> list[str]:
    """Download the features' models, for a machine without network. Returns the features' names."""
    wanted = requests(features) or _recommended(True, True)
    for request in wanted:
        request.build(normalise=True).encoder.fetch()
    return [request.name for request in wanted]


def _engine(device: str, precision: str, scheduler: str | None) -> AbstractContextManager[Engine]:
    """A context that gives the engine. The arguments are checked now, and a cluster starts only on entering it."""
    check_precision(precision)
    devices = _devices(device)
    if not scheduler and len(devices) == 1:
        return nullcontext(LocalEngine(device, precision))
    if scheduler and len(devices) > 1:
        raise InputError("With `scheduler`, name one device, and give each worker its own by CUDA_VISIBLE_DEVICES.")
    try:
        from .cluster import cluster_engine
    except ImportError:
        raise InputError('Several workers need Dask: run pip install ".[dask]" in the embedstore folder.') from None
    return cluster_engine(scheduler, devices, precision)


def _devices(device: str) -> list[str]:
    return [name.strip() for name in device.split(",")]


def _open_and_lock(path: Path, dry_run: bool, stack: ExitStack, claim: ExitStack) -> Store | None:
    """The store, if it exists, locked until ``stack`` closes. A new one's path is reserved until ``claim`` closes."""
    if not dry_run and not exists(path):
        claim.enter_context(claimed(path))
    store = open(path, "r" if dry_run else "r+") if exists(path) else None
    if store and not dry_run:
        stack.enter_context(catalogue_of(store).writing())
    return store


def _recommended(captions: bool, images: bool) -> list[Request]:
    if not captions:
        return [request for request in requests(RECOMMENDED_IMAGE) if "caption" not in request.columns]
    return requests(RECOMMENDED_TEXT + RECOMMENDED_IMAGE if images else RECOMMENDED_TEXT)


def _photo_folders(table: Table, wanted: Sequence[Request], folders: Sequence[Path]) -> Sequence[Path] | None:
    """Where to look for photos, or None if the job reads none."""
    if "image" in table.rows and any("image" in request.columns for request in wanted):
        return folders or table.folders
    return None


def _check_devices(plan: Plan, device: str) -> None:
    for work, name in product(plan.works, _devices(device)):
        work.encoder.check_device(name)


def _update_rows(store: Store, kept: KeptRows) -> None:
    planned = catalogue_of(store if kept.store is None else kept.store)
    if isinstance(planned, PrunedCatalogue):
        planned.commit(kept.merged.table.rows, kept.skipped)
    elif kept.changed:
        catalogue_of(store).put_rows(kept.merged.table.rows, kept.skipped)


def _fill(
    store: Store,
    plan: Plan,
    engine: Engine,
    provenance: dict[Encoder, dict[str, Any]],
    watch: Stopwatch,
    progress: bool,
) -> None:
    """Publish the planned features, then fill their missing blocks."""
    used = {output.name: provenance[work.encoder] for work in plan.works for output in work.outputs}
    with catalogue_of(store).writing() as writer:
        records = []
        for name, target in plan.targets.items():
            record = writer.with_arrays(target.record, target.arrays) if target.arrays else target.record
            if name in used and used[name] not in record.provenance:
                record = replace(record, provenance=[*record.provenance, used[name]])
            if record != writer.manifest.features.get(name):
                records.append(record)
        # With nothing new, this still completes a job that died in its last steps.
        if records or plan.nbytes or catalogue_of(store).needs_tidying():
            writer.publish(*records)
        for name, target in plan.targets.items():
            for number in target.unused:
                writer.put_block(name, number, target.record.empty_block())
        for work in plan.works:
            with progress_bar(work, progress) as bar:
                engine.run(work, writer, watch, bar.update)


def _say(text: str, progress: bool) -> None:
    if progress:
        print(text, file=sys.stderr)
