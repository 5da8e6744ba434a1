"""``embed`` and ``encode``: the same plan and pipeline, into a store or into memory."""

import os
import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
from tqdm import tqdm

from ..encoders.registry import RECOMMENDED_IMAGE, RECOMMENDED_TEXT, Request, requests
from ..errors import InputError
from ..lazy import ArrayFeature
from ..names import canonical
from ..store.feature import unpack
from ..store.locations import PathLike, check_space, claimed, exists, store_path
from ..store.store import Store, create, open
from ..store.views import assemble
from ..table.merging import merge
from ..table.table import Source, load_table
from .engines import Engine, LocalEngine
from .messages import announcement, closing_summary
from .plan import Plan, make_plan
from .projection import fit_projections
from .runner import run_work
from .stopwatch import Stopwatch
from .work import Work

PRECISIONS = ("auto", "float32", "bfloat16", "float16")
Folders = PathLike | Sequence[PathLike] | None


def embed(
    table: Source | Sequence[Source],
    path: PathLike,
    features: str | Sequence[str] | None = None,
    *,
    images: Folders = None,
    device: str = "auto",
    precision: str = "auto",
    scheduler: str | None = None,
    normalise: bool = True,
    encoding: str | None = None,
    dry_run: bool = False,
    progress: bool = True,
) -> Store | None:
    """Store ``features`` for the rows of CSV files or DataFrames, and return the store, open for reading.

    On an existing store this adds rows and features, corrects other columns, finishes an interrupted
    job and repairs damaged blocks, encoding only what is missing. ``dry_run`` prints what would be
    written, and returns None. Memory holds the table, the models and a few batches.
    """
    watch, path, folders = Stopwatch(), store_path(path), _folders(images)
    with ExitStack() as stack:
        with watch.stage("planning"):
            starting_engine = _engine(device, precision, scheduler)
            wanted = requests(_names(features)) if features else None
            claim = stack.enter_context(ExitStack())
            if not dry_run and not exists(path):
                claim.enter_context(claimed(path))
            store = open(path, "r" if dry_run else "r+") if exists(path) else None
            if store and not dry_run:
                stack.enter_context(store._writing())
            merged = merge(store.rows if store else None, load_table(table, encoding), str(path))
            wanted = wanted or _recommended("caption" in merged.table.rows, bool(folders))
            plan = make_plan(merged, wanted, folders, normalise, store)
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
                store = create(path, merged.table.rows)
                stack.enter_context(store._writing())
                claim.close()
            elif merged.n_new or merged.corrections:
                store._put_rows(merged.table.rows)
            used = {out.name: provenance[work.encoder] for work in plan.works for out in work.outputs}
            _fill(store, plan, engine, used, watch, progress)
            stack.close()
    _say(closing_summary(plan, watch, list(provenance.values())), progress)
    return open(path)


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
            with _bar(work, progress) as bar:
                engine.run(work, writer, watch, bar.update)


def encode(
    table: Source | Sequence[Source],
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
    _check_precision(precision)
    names, merged = _names(features), merge(None, load_table(table, encoding), "")
    plan = make_plan(merged, requests(names), _folders(images), normalise, None)
    engine = LocalEngine(device, precision)
    engine.load([work.encoder for work in plan.works])
    fit_projections(plan, engine)
    arrays = {
        name: np.zeros((len(merged.table.rows), *target.record.layout.row_shape), target.record.layout.dtype)
        for name, target in plan.targets.items()
    }

    def keep(name: str, number: int, values: np.ndarray) -> None:
        record, index = plan.targets[name].record, plan.targets[name].arrays["index"]
        inside = np.flatnonzero(index[:, 0] // record.capacity == number)
        flat = arrays[name].reshape(len(index), -1)
        for block in unpack(record.layout, values, inside, index[inside] - (number * record.capacity, 0)):
            flat[block.rows, block.columns] = block.values

    for work in plan.works:
        with _bar(work, progress) as bar:
            run_work(work, engine.models[work.encoder], keep, Stopwatch(), bar.update)
    return {name: np.asarray(assemble(canonical(name), arrays, lambda n: ArrayFeature(arrays[n]))) for name in names}


def fetch(features: Sequence[str]) -> list[str]:
    """Download the features' models, for a machine without network. Returns the features' names."""
    wanted = requests(features) or _recommended(True, True)
    for request in wanted:
        request.build(normalise=True).encoder.fetch()
    return [request.name for request in wanted]


def _engine(device: str, precision: str, scheduler: str | None) -> AbstractContextManager[Engine]:
    """Checks the arguments now. A cluster starts only when the result is entered."""
    _check_precision(precision)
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


def _check_precision(precision: str) -> None:
    if precision not in PRECISIONS:
        raise InputError(f"There is no precision '{precision}'. Choose from: {', '.join(PRECISIONS)}.")


def _recommended(captions: bool, images: bool) -> list[Request]:
    return requests(RECOMMENDED_TEXT * (captions or not images) + RECOMMENDED_IMAGE * images)


def _names(features: str | Sequence[str]) -> list[str]:
    return [features] if isinstance(features, str) else list(features)


def _folders(images: Folders) -> list[Path]:
    return [Path(f).expanduser() for f in ([images] if isinstance(images, str | os.PathLike) else images or [])]


def _bar(work: Work, progress: bool) -> tqdm:
    return tqdm(total=len(work.items), desc=work.title, unit=f" {work.noun}", disable=not progress, mininterval=0.5)


def _say(text: str, progress: bool) -> None:
    if progress:
        print(text, file=sys.stderr)
