"""``evaluate``: check the whole request, then run it."""

import os
import sys
import tempfile
import warnings
from collections.abc import Iterable
from itertools import product
from numbers import Integral
from pathlib import Path
from typing import Any

from joblib import cpu_count
from sklearn.exceptions import ConvergenceWarning
from tqdm import tqdm

import embedstore
from embedstore.errors import InputError
from embedstore.names import split_reduction
from embedstore.store.derived import projection_notes
from embedstore.store.store import Store
from embedstore.table.writing import write_csv

from ..classifiers.base import DEFAULT_MEMORY, memory_budget
from ..classifiers.registry import JUDGES, make_judge
from .cells import Cell, Grid, Outcome
from .inputs import Inputs
from .result import Evaluation
from .selection import Where, select
from .splits import draw_splits

RECOMMENDED_FEATURE = "bert-mean"

Names = str | Iterable[str] | None
Sizes = int | str | Iterable[int | str | None] | None


def evaluate(
    store: Store | str | os.PathLike[str],
    features: Names = None,
    judges: Names = None,
    *,
    pca: Sizes = None,
    trials: int = 5,
    seed: int = 0,
    target: str = "label",
    group: str | None = None,
    where: Where = None,
    thesis: bool = False,
    shuffle_labels: bool = False,
    predictions: str | os.PathLike[str] | None = None,
    memory: int | str = DEFAULT_MEMORY,
    jobs: int | None = None,
    progress: bool = False,
) -> Evaluation:
    """Score every feature x PCA size x judge on the same splits. The store is only read.

    >>> evaluate("stores/coco.zarr", "bert", ["dnn", "linear-svm:C=10"], pca=[None, 100])  # doctest: +SKIP

    Parameters
    ----------
    features : by default ``bert-mean`` if it is stored, or else every stored feature that is no reduction.
    judges : names, with options if wanted. By default, all of them.
    pca : numbers of components, with None for the unreduced feature. Each split fits its own PCA.
    trials : each holds out a quarter of the groups.
    target : the column to predict.
    group : rows that share a value here stay on one side. By default ``image``, or without it the caption.
    where : the rows to use, as ``{"source": ["human", "blip"]}`` or ``"source=human,blip"``.
    thesis : leave classes unweighted, and standardise columns before PCA.
    shuffle_labels : a control, in which every judge should get chance.
    predictions : a CSV file to write ``Evaluation.predictions`` to.
    memory : for all arrays together, in bytes or as ``"4GB"``. Cells that need more are approximated.
    jobs : the most fits to run at once; by default, one for each core. Results do not depend on it.
    progress : show a bar on standard error.
    """
    trials, seed = _whole("--trials", trials, 1), _whole("--seed", seed, 0)
    jobs = cpu_count() if jobs is None else _whole("--jobs", jobs, 1)
    sizes, memory = _sizes(pca), memory_budget(memory)
    prototypes = {name: make_judge(name, weighted=not thesis) for name in _names(judges) or JUDGES}
    if predictions is not None:
        _check_writable(Path(predictions))
    store = store if isinstance(store, Store) else embedstore.open(store)
    features = _names(features) or _default_features(store)
    selection = select(store, target, group, where)
    splits = draw_splits(selection.groups, selection.codes, selection.classes, trials, seed, shuffle_labels)
    reduced = [size for size in sizes if size]
    waiting = [Inputs(name, store[name].take(selection.rows), splits, reduced, thesis, memory) for name in features]

    grid = Grid(sizes, prototypes, splits, selection.groups, seed, jobs)
    outcomes: dict[Cell, list[Outcome]] = {Cell(*cell): [] for cell in product(features, sizes, prototypes)}
    with (
        _bar(len(outcomes) * trials, progress) as bar,
        warnings.catch_warnings(),
    ):
        warnings.simplefilter("ignore", ConvergenceWarning)  # said once for each cell, below
        while waiting:
            bar.set_description(waiting[0].name)
            for outcome in grid.outcomes(waiting.pop(0)):  # popped, so that its Gram matrix is freed
                outcomes[outcome.cell].append(outcome)
                bar.update()
    for cell, runs in outcomes.items():
        if not all(run.converged for run in runs):
            warnings.warn(
                f"{cell.judge} on {cell.feature} (PCA {cell.pca or 'none'}) reached its limit of iterations "
                "before converging. Raise its max_iter option.",
                ConvergenceWarning,
                stacklevel=2,
            )

    notes = [*dict.fromkeys(note for name in features for note in projection_notes(store, name))]
    if thesis:
        notes.append("As in the thesis, classes are unweighted and columns are standardised before PCA.")
    if shuffle_labels:
        notes.append("The labels were shuffled, as a control: every judge should be at chance.")
    result = Evaluation(outcomes, selection, splits, target, seed, notes)
    if predictions is not None:
        write_csv(result.predictions, predictions)
    return result


def _bar(fits: int, shown: bool) -> tqdm:
    interval = 0.1 if shown and sys.stderr.isatty() else 15  # a log keeps every redrawing
    return tqdm(total=fits, unit="fit", disable=not shown, leave=False, mininterval=interval, miniters=1)


def _names(names: Names) -> list[str]:
    listed = [names] if isinstance(names, str) or not isinstance(names, Iterable | None) else list(names or [])
    for name in listed:
        if not isinstance(name, str):
            raise InputError(f"Give features and judges by name, such as 'linear-svm:C=10', not as {name!r}.")
    return list(dict.fromkeys(listed))


def _default_features(store: Store) -> list[str]:
    if not store.features:
        raise InputError(f"{store.path} has no features yet. Store some with `embedstore embed`.")
    if RECOMMENDED_FEATURE in store.features:
        return [RECOMMENDED_FEATURE]
    return [name for name in store.features if not split_reduction(name)[1]] or store.features


def _sizes(pca: Sizes) -> list[int | None]:
    listed = pca.split(",") if isinstance(pca, str) else pca if isinstance(pca, Iterable) else [pca]
    sizes: list[int | None] = []
    for size in listed:
        text = str(size).strip().lower()
        if text != "none" and not (text.isdecimal() and int(text)):
            raise InputError(f"--pca takes numbers of components or none, like none,10,50; not '{size}'.")
        sizes.append(None if text == "none" else int(text))
    return list(dict.fromkeys(sizes)) or [None]


def _whole(flag: str, value: Any, least: int) -> int:
    if not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"{flag} must be a whole number from {least} up, not {value!r}.")
    return int(value)


def _check_writable(path: Path) -> None:
    try:
        if path.exists() and not path.is_file():
            raise InputError(f"{path} is not a plain file. Give --predictions the name of a CSV file.")
        tempfile.TemporaryFile(dir=path.parent).close()
    except OSError as error:
        raise InputError(
            f"{path} cannot be written: {error.strerror}. Give --predictions a file in a writable folder."
        ) from None
