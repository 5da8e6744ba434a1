"""``embed`` and ``fetch``.

``encode``: the plan and pipeline of ``embed``, into memory.
"""

import sys
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import replace
from itertools import product

import numpy as np

from .._arrays.lazy import ArrayFeature
from ..encoders.registry import RECOMMENDED_IMAGE, RECOMMENDED_TEXT, Request, requests
from ..errors import InputError
from ..names import canonical
from ..store.locations import PathLike, check_space, claimed, exists, store_path
from ..store.reader import unpack
from ..store.store import Pruned, Store, open, start
from ..store.views import assemble
from ..table.merging import merge
from ..table.reading import NamedSources, Sources, load_table
from ..table.table import Table
from ._messages import announcement, closing_summary, progress_bar
from ._photos import Sifted, known_rows, sift
from .arguments import Folders, check_precision, feature_names, image_folders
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
    """Store ``features`` for the rows of files, folders or DataFrames, and return the store, open for reading.

    They are read as by :func:`read_table`; with only ``human`` and ``machine``, pass ``[]`` as the table.
    ``on_error="skip"`` leaves out the rows whose photo cannot be used, and lists them in ``store.skipped``.

    On an existing store this adds rows and features, corrects other columns, finishes an interrupted
    job and repairs damaged blocks, encoding only what is missing. ``dry_run`` prints what would be
    written, and returns None. Memory holds the table, the models and a few batches.
    """
    watch, path, folders = Stopwatch(), store_path(path), image_folders(images)
    if on_error not in ("stop", "skip"):
        raise InputError(f"on_error is 'stop' or 'skip', not {on_error!r}.")
    with ExitStack() as stack:
        with watch.stage("planning"):
            starting_engine = _engine(device, precision, scheduler)
            wanted = requests(feature_names(features)) if features else None
            claim = stack.enter_context(ExitStack())
            if not dry_run and not exists(path):
                claim.enter_context(claimed(path))
            store = open(path, "r" if dry_run else "r+") if exists(path) else None
            if store and not dry_run:
                stack.enter_context(store._writing())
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
            reads_photos = "image" in loaded.rows and any("image" in request.columns for request in wanted)
            places = (folders or loaded.folders) if reads_photos else None
            sifted = sift(merge(known, loaded, str(path)), store, places, on_error == "skip", progress)
            plan = make_plan(sifted.merged, wanted, folders, normalise, sifted.store)
            plan.notes += sifted.notes
            for work, name in product(plan.works, [] if scheduler else _devices(device)):
                work.encoder.check_device(name)
            plan_text = announcement(plan, path, store, check_space(path, plan.nbytes))
        if dry_run:
            print(plan_text)
            return None
        _say(plan_text, progress)
        with watch.stage("loading"):
            engine = stack.enter_context(starting_engine) if plan.works else LocalEngine(device, precision)
            provenance = engine.load([work.encoder for work in plan.works])
        with watch.stage("model"):
            fit_projections(plan, engine)
        with watch.stage("writing"):
            if store is None:
                store = start(path, sifted.merged.table.rows, sifted.skipped)
                stack.enter_context(store._writing())
                claim.close()
            else:
                _update_rows(store, sifted)
            used = {out.name: provenance[work.encoder] for work in plan.works for out in work.outputs}
            _fill(store, plan, engine, used, watch, progress)
            stack.close()
    _say(closing_summary(plan, watch, list(provenance.values())), progress)
    return open(path)


def _update_rows(store: Store, sifted: Sifted) -> None:
    if isinstance(sifted.store, Pruned):
        sifted.store.commit(sifted.merged.table.rows, sifted.skipped)
    elif sifted.changed:
        store._put_rows(sifted.merged.table.rows, sifted.skipped)


def _fill(
    store: Store,
    plan: Plan,
    engine: Engine,
    used: dict[str, dict[str, object]],
    watch: Stopwatch,
    progress: bool,
) -> None:
    with store._writing() as writer:
        records = []
        for name, target in plan.targets.items():
            record = writer.with_arrays(target.record, target.arrays) if target.arrays else target.record
            if name in used and used[name] not in record.provenance:
                record = replace(record, provenance=[*record.provenance, used[name]])
            if record != writer.manifest.features.get(name):
                records.append(record)
        # With nothing new, this still completes a job that died in its last steps.
        if records or plan.nbytes or store._snapshot.interrupted or writer.backend.outside_problems(writer.manifest):
            writer.publish(*records)
        for name, target in plan.targets.items():
            for number in target.unused:
                writer.commit(name, writer.backend.stage(target.record.block(number), target.record.empty_block()))
        for work in plan.works:
            with progress_bar(work, progress) as bar:
                engine.run(work, writer, watch, bar.update)


def fetch(features: Sequence[str]) -> list[str]:
    """Download the features' models, for a machine without network. Returns the features' names."""
    wanted = requests(features) or _recommended(True, True)
    for request in wanted:
        request.build(normalise=True).encoder.fetch()
    return [request.name for request in wanted]


def _engine(device: str, precision: str, scheduler: str | None) -> AbstractContextManager[Engine]:
    """Checks the arguments now. A cluster starts only when the result is entered."""
    check_precision(precision)
    devices = _devices(device)
    if not scheduler and len(devices) == 1:
        return nullcontext(LocalEngine(device, precision))
    if scheduler and len(devices) > 1:
        raise InputError("With --scheduler, name one device, and give each worker its own by CUDA_VISIBLE_DEVICES.")
    try:
        from .cluster import cluster_engine
    except ImportError:
        raise InputError('Several workers need Dask: run pip install ".[dask]" in the embedstore folder.') from None
    return cluster_engine(scheduler, devices, precision)


def _devices(device: str) -> list[str]:
    return [name.strip() for name in device.split(",")]


def _recommended(captions: bool, images: bool) -> list[Request]:
    if not captions:
        return [request for request in requests(RECOMMENDED_IMAGE) if "caption" not in request.columns]
    return requests(RECOMMENDED_TEXT + RECOMMENDED_IMAGE * images)


def _say(text: str, progress: bool) -> None:
    if progress:
        print(text, file=sys.stderr)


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
    """What :func:`embed` would store, as a dense ``(n_rows, ...)`` array for each name in ``features``."""
    check_precision(precision)
    names, engine = feature_names(features), LocalEngine(device, precision)
    loaded = load_table(table, encoding, check_labels=False)
    arrays = encode_requests(loaded, requests(names), images, normalise, engine, progress)
    return {name: np.asarray(assemble(canonical(name), arrays, lambda n: ArrayFeature(arrays[n]))) for name in names}


def encode_requests(
    table: Table, wanted: Sequence[Request], images: Folders, normalise: bool, engine: LocalEngine, progress: bool
) -> dict[str, np.ndarray]:
    """By stored name. ``engine`` keeps the models for the next call."""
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
