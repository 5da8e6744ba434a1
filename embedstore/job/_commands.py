"""``embed`` stores features, ``encode`` returns them in memory, and ``fetch`` downloads their models."""

import sys
import warnings
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import product
from pathlib import Path

import numpy as np
from tqdm import tqdm

from .._arrays.lazy import ArrayFeature
from .._errors import InputError
from .._names import canonical
from ..encoders._registry import RECOMMENDED_IMAGE, RECOMMENDED_TEXT, Request, requests
from ..photos._photos import Folders, image_folders
from ..store._backends import check_space
from ..store._locations import PathLike, claimed, exists, store_path
from ..store._reader import unpack
from ..store._store import Store, open, start
from ..store._views import assemble
from ..store._writer import Writer
from ..table._reading import NamedSources, Sources, load_table, read_inputs
from ..table._table import Table
from ._arguments import check_precision, device_names, feature_names
from ._batches import Block, Stopwatch, run_works
from ._commits import Commits, publish_first_waves
from ._engines import Engine, LocalEngine, choose_engine
from ._messages import announcement, closing_summary, progress_bar
from ._plan import Plan, Task, make_plan
from ._projections import fit_projections
from ._rows import JobRows, Skipping, job_rows
from ._work import Work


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
    damaged blocks, encoding only what is missing. The rows pass through the models in waves, so
    memory holds little more than the table's text and the models.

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
            engine_context = choose_engine(device, precision, scheduler)
            wanted = requests(feature_names(features)) if features else None
            reservation = stack.enter_context(ExitStack())
            store = _open_and_lock(path, dry_run, stack, reservation)

            # 2. Read the rows, merge them with the stored ones, and set aside those whose photo is bad.
            inputs = read_inputs(
                table,
                encoding,
                human=human,
                machine=machine,
                columns=columns,
                machine_label=machine_label,
                common_images=common_images,
                stored_columns=store.columns() if store else (),
            )
            wanted = wanted or _recommended(inputs.has("caption"), bool(folders))
            reads_photos = inputs.has("image") and any("image" in request.columns for request in wanted)
            rows = job_rows(inputs, store, wanted, Skipping(reads_photos, folders, on_error == "skip", progress))
            del inputs  # a large table is held only once

            # 3. Check the features, the photos, the devices and the disk, and say what will be done.
            plan = make_plan(rows, wanted, folders, normalise)
            encoders = [task.stream.encoder for task in plan.tasks if task.needs_model]
            for encoder, name in product(encoders, [] if scheduler else device_names(device)):
                encoder.check_device(name)
            # An estimate of the size will do only where the disk has room to spare.
            if plan.is_estimate and (dry_run or 2 * plan.nbytes > check_space(path, 0)):
                plan.count_exactly()
            plan_text = announcement(plan, path, store, check_space(path, plan.nbytes))
        if dry_run:
            print(plan_text)
            return None
        _say(plan_text, progress)

        # 4. Load the models, so that a fault in one shows before anything is written.
        with watch.stage("loading"):
            engine = stack.enter_context(engine_context) if encoders else LocalEngine(device, precision)
            provenance = engine.load(encoders)
        with watch.stage("model"):
            fit_projections(plan, engine)

        # 5. Write the rows, then pass them through each model in waves, and commit the blocks as they fill.
        with watch.stage("writing"):
            if store is None:
                store = start(path, rows.table.rows, rows.skipped)
            else:
                rows.write(store)
            writer = stack.enter_context(store.writing())
            reservation.close()  # the store exists now, and its own lock takes over
            publish_first_waves(writer, plan, provenance, store.needs_tidying())
            for task in plan.tasks:
                if task.needs_model:
                    _run_task(task, plan, engine, writer, watch, progress)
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
    plan = _plan_in_memory(loaded, requests(names), images, normalise)
    for note in plan.notes.lines(only_cut=True):
        warnings.warn(note, stacklevel=2)
    arrays = _run_in_memory(plan, engine, progress)
    return {name: np.asarray(assemble(canonical(name), arrays, lambda n: ArrayFeature(arrays[n]))) for name in names}


def encode_requests(
    table: Table, wanted: Sequence[Request], images: Folders, normalise: bool, engine: LocalEngine, progress: bool
) -> dict[str, np.ndarray]:
    """Each request's values for the table, by its stored name. ``engine`` keeps the models for the next call."""
    return _run_in_memory(_plan_in_memory(table, wanted, images, normalise), engine, progress)


def fetch(features: Sequence[str]) -> list[str]:
    """Download the features' models, for a machine without network. Returns the features' names."""
    wanted = requests(features) or _recommended(True, True)
    for request in wanted:
        request.build(normalise=True).encoder.fetch()
    return [request.name for request in wanted]


def _open_and_lock(path: Path, dry_run: bool, stack: ExitStack, reservation: ExitStack) -> Store | None:
    """The store, if it exists, locked until ``stack`` closes. ``reservation`` holds the path of a new one."""
    if not dry_run and not exists(path):
        reservation.enter_context(claimed(path))
    store = open(path, "r" if dry_run else "r+") if exists(path) else None
    if store and not dry_run:
        stack.enter_context(store.writing())
    return store


def _recommended(captions: bool, images: bool) -> list[Request]:
    if not captions:
        return [request for request in requests(RECOMMENDED_IMAGE) if "caption" not in request.columns]
    return requests(RECOMMENDED_TEXT + RECOMMENDED_IMAGE if images else RECOMMENDED_TEXT)


def _run_task(task: Task, plan: Plan, engine: Engine, writer: Writer, watch: Stopwatch, progress: bool) -> None:
    """Run one encoder's waves. Each is planned on another thread, while the model runs the one before it."""
    commits, later = Commits(writer, task.first, plan.rows.n_rows), plan.later_waves(task)

    def works(planner: ThreadPoolExecutor, bar: tqdm) -> Iterator[Work]:
        work = task.first.work
        while True:
            upcoming = planner.submit(next, later, None)
            if work.outputs:
                yield work
            with watch.stage("planning"):
                wave = upcoming.result()
            if wave is None:
                return
            commits.add_wave(wave)
            bar.update(wave.n_rows - len(wave.work.items))  # the repeats need no model
            work = wave.work

    with ThreadPoolExecutor(1) as planner, progress_bar(task, progress) as bar:
        engine.run(task.stream.encoder, works(planner, bar), commits, watch, bar.update)


def _plan_in_memory(table: Table, wanted: Sequence[Request], images: Folders, normalise: bool) -> Plan:
    """A plan with all rows in one wave, as their values are all held at once anyway."""
    return make_plan(JobRows.of(table), wanted, image_folders(images), normalise, first_size=len(table.rows))


def _run_in_memory(plan: Plan, engine: LocalEngine, progress: bool) -> dict[str, np.ndarray]:
    engine.load([task.stream.encoder for task in plan.tasks])
    fit_projections(plan, engine)
    indexes = {growth.name: growth.arrays["index"] for task in plan.tasks for growth in task.first.growths}
    arrays = {
        name: np.zeros((plan.rows.n_rows, *target.record.layout.row_shape), target.record.layout.dtype)
        for name, target in plan.targets.items()
    }

    def keep(block: Block, values: np.ndarray) -> None:
        output, index = block.output, indexes[block.output.name]
        first = block.number * output.capacity
        inside = np.flatnonzero((first <= index[:, 0]) & (index[:, 0] < first + output.capacity))
        flat = arrays[output.name].reshape(len(index), -1)
        for part in unpack(output.feature.layout, values, inside, index[inside] - (first, 0)):
            flat[part.rows, part.columns] = part.values

    for task in plan.tasks:
        with progress_bar(task, progress) as bar:
            run_works([task.first.work], engine.models[task.stream.encoder], keep, Stopwatch(), bar.update)
    return arrays


def _say(text: str, progress: bool) -> None:
    if progress:
        print(text, file=sys.stderr)
