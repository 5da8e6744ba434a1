"""``encode``: the plan and pipeline of ``embed``, into memory."""

from collections.abc import Sequence

import numpy as np

from .._arrays.lazy import ArrayFeature
from ..encoders.registry import Request, requests
from ..names import canonical
from ..store.feature import unpack
from ..store.views import assemble
from ..table.labelled import Sources
from ..table.merging import merge
from ..table.table import Table, load_table
from .arguments import Folders, check_precision, feature_names, image_folders
from .engines import LocalEngine
from .messages import progress_bar
from .plan import make_plan
from .projection import fit_projections
from .runner import run_work
from .stopwatch import Stopwatch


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
