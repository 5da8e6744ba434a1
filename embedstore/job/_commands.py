"""``embed`` stores features, and ``fetch`` downloads their models."""

import sys
import threading
import warnings
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from itertools import product
from operator import attrgetter

from tqdm import tqdm

from .._errors import DataWarning, InputError
from ..encoders._registry import RECOMMENDED_IMAGE, RECOMMENDED_TEXT, Request, requests
from ..photos._photos import Folders, are_photos, image_folders
from ..store._locations import PathLike, claimed, exists, store_path
from ..store._store import Store, open, start
from ..store._writer import Writer
from ..table._inputs import Inputs, NamedSources
from ..table._reading import Sources
from ._batches import Stopwatch
from ._encoding import feature_names
from ._engines import Engine, LocalEngine, cluster_engine
from ._plan import JobRows, Plan
from ._waves import Commits, EncoderTask, publish_first_waves


def embed(
    table: Sources,
    path: PathLike | Store,
    features: str | Sequence[str] | None = None,
    *,
    images: Folders = None,
    human: NamedSources = (),
    machine: NamedSources = (),
    columns: Mapping[str, str] | None = None,
    machine_label: str | int | None = None,
    common_images: bool = False,
    on_error: str = "stop",
    overwrite: bool = False,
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
    path : path or Store
        The store, ending in ``.zarr`` or ``.h5``.
    features : str or list of str, optional
        Names with any options, such as ``"bert-mean:layer=6"``. The default is ``style``, and with ``images`` also
        ``style-and-fit``.
    images : path or list of paths, optional
        The folders of the photos. By default they are looked for beside the table.
    human, machine, columns, machine_label, common_images, encoding
        As in :func:`read_table`.
    overwrite : bool, default False
        Whether the input's labels and other cells replace those of stored rows. Otherwise it only fills blanks.
    on_error : {"stop", "skip"}, default "stop"
        What to do at a photo that cannot be used. ``"skip"`` leaves its rows out, and lists them in ``store.skipped``.
    device : str, default "auto"
        ``"cpu"``, ``"mps"``, ``"cuda:0"``, or several, as in ``"cuda:0,cuda:1"``. ``"auto"`` prefers a GPU.
    precision : {"auto", "float32", "bfloat16", "float16"}, default "auto"
        What the models compute in. ``"auto"`` is that of the stored rows if the device has it, or else its fastest.
    scheduler : str, optional
        The address of a Dask cluster to run on. Its workers must see the store and the photos.
    normalise : bool, default True
        Whether to hide the captions' case, spacing and punctuation from the models.
    dry_run : bool, default False
        Check everything, print what would be written, and write nothing.
    progress : bool, default True
        Whether to print the plan, progress bars and a summary to standard error. Without them, what is amiss in the
        data comes as a :class:`DataWarning`.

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
    path = store_path(path.path if isinstance(path, Store) else path)
    watch, folders = Stopwatch(), image_folders(images)
    if on_error not in ("stop", "skip"):
        raise InputError(f'`on_error` is "stop" or "skip", not {on_error!r}.')
    if are_photos(getattr(table, "image", None)):
        raise InputError("A store's rows name their photos. Save these as files, or use `embedstore.encode`.")
    if scheduler and "," in device:
        raise InputError("With `scheduler`, name one device, and give each worker its own by CUDA_VISIBLE_DEVICES.")
    local, wanted = LocalEngine(device, precision), None if features is None else requests(feature_names(features))
    with ExitStack() as stack, ExitStack() as reservation:
        with watch.stage("planning"):
            # 1. Keep other jobs away from the store, or from the path of a new one.
            if not dry_run and not exists(path):
                reservation.enter_context(claimed(path))
            store = open(path, "r" if dry_run else "r+") if exists(path) else None
            if store is not None and not dry_run:
                stack.enter_context(store.writing())

            # 2. Read the rows, merge them with the stored ones, and set aside those whose photo is bad.
            inputs = Inputs(
                table,
                encoding=encoding,
                human=human,
                machine=machine,
                columns=columns,
                machine_label=machine_label,
                common_images=common_images,
                stored_columns=store.columns() if store else (),
            )
            wanted = wanted or _recommended(inputs.has("caption"), bool(folders))
            rows = JobRows(store, wanted, folders, on_error == "skip", progress)
            rows.read(inputs, overwrite)
            del inputs  # a large table is held only once

            # 3. Check the features, the photos, the devices and the disk, and say what will be done.
            plan = Plan(rows, normalise)
            tasks = [t for t in plan.tasks if t.n_later_rows or any(new.blocks for new in t.first.appends.values())]
            for task, name in product(tasks, [] if scheduler else local.devices):
                task.encoder.check_device(name)
            announcement, noted = plan.announce(path, exact=dry_run), plan.warnings()
        if dry_run:
            print(*announcement, *noted, sep="\n")
            return None
        _say(announcement, noted, progress)

        # 4. Load the models, so that a fault in one shows before anything is written.
        with watch.stage("loading"):
            local.stored_precisions = {task.encoder: task.stored_precision for task in tasks}
            on_cluster = tasks and (scheduler or len(local.devices) > 1)
            engine: Engine = stack.enter_context(cluster_engine(scheduler, local)) if on_cluster else local
            provenance = {task.encoder: engine.call(task.encoder, attrgetter("provenance")) for task in tasks}
        places = {f"Running on {p['device']} in {p['precision']}." for p in provenance.values() if "precision" in p}
        mixed = [
            f"'{', '.join(task.features)}' has rows in {task.stored_precision}, and goes on in {used}."
            for task in tasks
            if task.stored_precision not in ("", used := provenance[task.encoder].get("precision"))
        ]
        _say(sorted(places), mixed, progress)
        with watch.stage("model"):
            plan.items.fit_projections(engine)

        # 5. Write the rows, then pass them through each model in waves, and commit the blocks as they fill.
        with watch.stage("writing"):
            if store is None:
                store = start(path, rows.table.rows, rows.skipped, table)
            else:
                rows.write(store)
            writer = stack.enter_context(store.writing())
            reservation.close()  # the store exists now, and its own lock takes over
            publish_first_waves(writer, plan.tasks, provenance, store.needs_tidying())
            # What needs only the cores runs beside the device's models. A user's cluster has more cores than we do.
            has_device = not scheduler and any(used.get("device", "cpu") != "cpu" for used in provenance.values())
            beside = [task for task in tasks if has_device and engine.call(task.encoder, attrgetter("threads")) > 1]
            _run_tasks([task for task in tasks if task not in beside], beside, engine, writer, watch, progress)
            stack.close()
    summary = watch.summary(plan.n_to_do) if tasks else ["Nothing needed encoding."]
    _say(summary, [note for note in plan.items.caption_notes() if note not in noted], progress)
    return open(path)


def fetch(features: Sequence[str]) -> list[str]:
    """Download the features' models, for a machine without network. Returns the features' names."""
    wanted = requests(features) or _recommended(True, True)
    for request in wanted:
        request.build(normalise=True).encoder.fetch()
    return [request.name for request in wanted]


def _recommended(captions: bool, images: bool) -> list[Request]:
    if not captions:
        return [request for request in requests(RECOMMENDED_IMAGE) if "caption" not in request.columns]
    return requests(RECOMMENDED_TEXT + RECOMMENDED_IMAGE if images else RECOMMENDED_TEXT)


def _run_tasks(
    tasks: list[EncoderTask], beside: list[EncoderTask], engine: Engine, writer: Writer, watch: Stopwatch, shown: bool
) -> None:
    """Run the ``tasks`` in turn, and meanwhile those ``beside`` them on this machine's cores."""
    lock, stopped = threading.Lock(), threading.Event()

    def run(task: EncoderTask, engine: Engine, watch: Stopwatch) -> None:
        commits, n_rows = Commits(writer, task, lock), len(task.first.distinct.of_row) + task.n_later_rows
        bar = tqdm(total=n_rows, desc=", ".join(task.features), unit=" rows", disable=not shown, mininterval=0.5)
        watch.advance = bar.update
        with bar, closing(task.works(commits, watch, stopped)) as works:
            engine.run(task.encoder, works, writer.staging, commits.add_block, watch)

    with ThreadPoolExecutor(1) as thread:
        try:
            others = thread.map(lambda task: run(task, LocalEngine("cpu", "auto"), Stopwatch()), beside)
            for task in tasks:
                run(task, engine, watch)
            list(others)
        finally:
            stopped.set()


def _say(lines: list[str], notes: list[str], progress: bool) -> None:
    """Print lines on the job's progress, and ``notes`` on what is amiss. Those are never hidden."""
    for line in [*lines, *notes] if progress else []:
        print(line, file=sys.stderr)
    for note in [] if progress else notes:
        warnings.warn(note, DataWarning, stacklevel=3)
