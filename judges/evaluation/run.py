"""``evaluate``: check the whole request, then run it."""

import sys
import warnings
from collections.abc import Iterable
from itertools import product

from joblib import cpu_count
from sklearn.exceptions import ConvergenceWarning
from tqdm import tqdm

import embedstore
from embedstore._arrays.ranges import whole_number
from embedstore.errors import InputError
from embedstore.job.arguments import Folders, image_folders
from embedstore.store.locations import PathLike
from embedstore.store.store import Store
from embedstore.table.writing import write_csv

from ..arguments import Names, Sizes, checked_outputs, feature_names, pca_sizes
from ..classifiers.base import DEFAULT_MEMORY, memory_budget
from ..estimators import Entries, Foreign, dense_bytes, lineup
from ..recommended import default_features, default_judges
from ..selection import Where, select
from ..split_features import Inputs
from .fitting import Cell, Grid, Outcome, counting_convergence_warnings
from .inputs import Study
from .result import CellName, Evaluation, find_pairs


def evaluate(
    store: Store | PathLike,
    features: Names = None,
    judges: Entries = None,
    *,
    pca: Sizes = None,
    trials: int | None = None,
    seed: int = 0,
    target: str = "label",
    group: str | None = None,
    where: Where = None,
    split: str | None = None,
    test: Store | PathLike | None = None,
    leave_one_out: bool = False,
    compare: Iterable[tuple[CellName, CellName]] = (),
    calibrate: bool = False,
    thesis: bool = False,
    shuffle_labels: bool = False,
    predictions: PathLike | None = None,
    report: PathLike | None = None,
    images: Folders = None,
    memory: int | str = DEFAULT_MEMORY,
    jobs: int | None = None,
    progress: bool = False,
) -> Evaluation:
    """Score every feature x PCA size x judge on the same splits. The store is only read.

    >>> evaluate("stores/coco.zarr", "bert", ["dnn", "linear-svm:C=10"], pca=[None, 100])  # doctest: +SKIP

    Parameters
    ----------
    features : by default the recommended ones that the store holds.
    judges : names, with options if wanted, or scikit-learn classifiers, which are copied. A mapping gives
        them names of your own. By default, those recommended for each feature.
    pca : numbers of components, with None for the unreduced feature. Each split fits its own PCA.
    trials : each holds out a quarter of the groups. By default 5, or 1 for a split that is given.
    target : the column to predict.
    group : rows that share a value here stay on one side. By default ``image``, or without it the caption.
    where : the rows to use, as ``{"source": ["human", "blip"]}`` or ``"source=human,blip"``.
    split : a column of train, restval, val and test, to use in place of random splits.
    test : another store to test on, after training on all of this one.
    leave_one_out : also test on each generator (``source``) after training without it.
    compare : pairs of cells, named as for ``Evaluation.compare``, whose differences join the output.
    calibrate : give a calibration error to judges without ``predict_proba`` too, at five more fits a trial.
    thesis : leave classes unweighted, and standardise columns before PCA.
    shuffle_labels : a control, in which every judge should get chance.
    predictions : a CSV file to write ``Evaluation.predictions`` to.
    report : an HTML file to write, which works offline. It implies ``calibrate``.
    images : the folder or folders of the photos that the report shows.
    memory : for all arrays together, in bytes or as ``"4GB"``. Cells that need more are approximated.
    jobs : the most fits to run at once; by default, one for each core. Results do not depend on it.
    progress : show a bar on standard error.
    """
    trials = None if trials is None else whole_number("--trials", trials, 1)
    jobs = cpu_count() if jobs is None else whole_number("--jobs", jobs, 1)
    seed, sizes, memory = whole_number("--seed", seed, 0), pca_sizes(pca), memory_budget(memory)
    if split is not None and test is not None:
        raise InputError("--split and --test each say which rows to test on. Give one of them.")
    store, test = _opened(store), None if test is None else _opened(test)
    folders, read = image_folders(images), [each.path for each in (store, test) if each is not None]
    predictions, report = checked_outputs(predictions, report, folders, read)
    if report is not None:
        from ..report.page import write_report  # slow to import, so only when asked; but before the work
    features = feature_names(features) or default_features(store, test)
    selection = select(store, target, group, where, split, test)
    study = Study.plan(store, test, split, target, selection, trials, seed, shuffle_labels, leave_one_out)

    chosen, splits = lineup(judges, selection.classes, not thesis), study.splits + study.left_out
    waiting = []
    for name in features:
        prototypes = chosen or lineup(default_judges(store, name), selection.classes, not thesis)
        grid = Grid(
            sizes, prototypes, splits, selection.groups, selection.sources, seed, jobs, calibrate or report is not None
        )
        waiting.append((grid, _inputs(name, study, grid, thesis, memory)))
    cells = [Cell(*cell) for grid, inputs in waiting for cell in product([inputs.name], sizes, grid.judges)]
    pairs = find_pairs(compare, cells)
    outcomes = _fit_all(waiting, cells, len(splits), progress)

    notes = [*selection.notes, *dict.fromkeys(note for name in features for note in study.notes_on(name))]
    if thesis:
        notes.append("As in the thesis, classes are unweighted and columns are standardised before PCA.")
    if shuffle_labels:
        notes.append("The labels were shuffled, as a control: every judge should be at chance.")
    result = Evaluation(outcomes, study, notes, pairs)
    if predictions is not None:
        write_csv(result.predictions, predictions)
    if report is not None:
        write_report(result, report, folders)
    return result


def _opened(store: Store | PathLike) -> Store:
    return store if isinstance(store, Store) else embedstore.open(store)


def _inputs(name: str, study: Study, grid: Grid, standardize: bool, memory: int) -> Inputs:
    X, foreign = study.read(name), [key for key, judge in grid.judges.items() if isinstance(judge, Foreign)]
    if foreign and None in grid.sizes and (size := dense_bytes(len(X), X.n_columns)) > memory:
        raise InputError(
            f"{foreign[0]} needs '{name}' as one dense array of {size / 1e6:,.0f} MB, which is more than the "
            f"memory of {memory / 1e6:,.0f} MB. Reduce it with pca=100, or raise memory."
        )
    return Inputs(name, X, grid.splits, [size for size in grid.sizes if size], standardize, memory, grid.uses_gram)


def _fit_all(
    waiting: list[tuple[Grid, Inputs]], cells: list[Cell], n_splits: int, progress: bool
) -> dict[Cell, list[Outcome]]:
    """Empties ``waiting`` as it goes, so that each feature's Gram matrix is freed."""
    outcomes: dict[Cell, list[Outcome]] = {cell: [] for cell in cells}
    with _bar(len(cells) * n_splits, progress) as bar, counting_convergence_warnings():
        while waiting:
            grid, inputs = waiting.pop(0)
            bar.set_description(inputs.name)
            for outcome in grid.outcomes(inputs):
                outcomes[outcome.cell].append(outcome)
                bar.update()
    for cell, runs in outcomes.items():
        if not all(run.converged for run in runs):
            warnings.warn(
                f"{cell.judge} on {cell.feature} (PCA {cell.pca or 'none'}) reached its limit of iterations "
                "before converging. Raise its max_iter option.",
                ConvergenceWarning,
                stacklevel=3,
            )
    return outcomes


def _bar(fits: int, shown: bool) -> tqdm:
    interval = 0.1 if shown and sys.stderr.isatty() else 15  # a log keeps every redrawing
    return tqdm(total=fits, unit="fit", disable=not shown, leave=False, mininterval=interval, miniters=1)
